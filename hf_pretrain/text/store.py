"""The token store: a corpus encoded once into memory-mapped arrays that keep its sentences, lines and documents."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import models
from transformers import PreTrainedTokenizerFast

from hf_pretrain.messages import UserError, log
from hf_pretrain.text import chinese
from hf_pretrain.text.cache import cached
from hf_pretrain.text.corpus import Boundary, Corpus, Passage
from hf_pretrain.text.sentences import split_sentences
from hf_pretrain.text.tokenizer import (
    blocks,
    chunker,
    fingerprint,
    keeps_chinese_words,
    our_fields,
    plain_backend,
    split_words,
)

_CACHED_CHUNKS = 1 << 21
_STRETCH_TOKENS = 256  # text is held out in stretches of whole sentences, at least this long


class TokenStore:
    """`tokens[i]` is a token's id and `opens[i]` the `Boundary` that begins at it.

    The tokenizer's separator ends each document, as a line of its own. Ids from the tokenizer's size up index
    `unknown_words`, which are kept for a tokenizer that spells.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tokens = np.memmap(folder / "tokens.int32", np.int32, mode="r").view(np.ndarray)
        self.opens = np.memmap(folder / "opens.uint8", np.uint8, mode="r").view(np.ndarray)
        self.counts = np.load(folder / "counts.npy")  # [vocab]
        facts = json.loads((folder / "facts.json").read_text())
        self.words: int = facts["words"]
        self.bytes: int = facts["bytes"]

    def __len__(self) -> int:
        return len(self.tokens)

    def __reduce__(self) -> tuple[Any, ...]:
        return TokenStore, (self.folder,)  # a data-loading process maps the files again

    @property
    def unknown_words(self) -> list[str]:
        return json.loads((self.folder.parent / "unknown_words.json").read_text())


def encode_corpus(
    corpus: Corpus, tokenizer: PreTrainedTokenizerFast, hold_out: bool = False
) -> tuple[TokenStore, TokenStore | None]:
    """The corpus's store and, if `hold_out` is set and there is text to spare, a second with the text held out."""
    keep_unknown = "char_ids" in tokenizer.model_input_names  # a model that reads spellings needs every word's

    def build(folder: Path) -> None:
        log.info(f"Encoding {corpus.name}.")
        encoder = _Encoder(tokenizer, keep_unknown)
        with ExitStack() as files:
            kept, held = (_Writer(folder / name, tokenizer, files) for name in ("kept", "held_out"))
            last = None
            for stretch, held_out in _stretches(encoder.sentences(corpus)):
                writer = held if hold_out and held_out else kept
                writer.add(stretch, follows=writer is last)
                last = writer
            if last is None:
                raise UserError(f"{corpus.name} has no words in it. Pass some text to --data.")
        (folder / "unknown_words.json").write_text(json.dumps(encoder.unknown_words()))

    folder = cached("tokens", (corpus.fingerprint, fingerprint(tokenizer), hold_out, keep_unknown), build)
    store, held_out = TokenStore(folder / "kept"), folder / "held_out"
    loses_words = tokenizer.unk_token_id not in (None, end_token(tokenizer)) and not keep_unknown
    if loses_words and (unknown := store.counts[tokenizer.unk_token_id] / len(store)) > 0.02:
        log.warning(f"{unknown:.1%} of the tokens of {corpus.name} are unknown to the tokenizer.")
    return store, TokenStore(held_out) if (held_out / "facts.json").exists() else None


def start_token(tokenizer: PreTrainedTokenizerFast) -> int:
    return tokenizer.bos_token_id if tokenizer.cls_token_id is None else tokenizer.cls_token_id


def end_token(tokenizer: PreTrainedTokenizerFast) -> int:
    return tokenizer.eos_token_id if tokenizer.sep_token_id is None else tokenizer.sep_token_id


# A sentence: its tokens as int32 codes, `2 * id + (whether it begins a word)`; what it opens; its words; its bytes.
_Sentence = tuple[bytes, Boundary, int, int]


class _Encoder:
    """Tokenises each distinct chunk of text once, and after that looks it up."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast, keep_unknown: bool) -> None:
        self.backend = plain_backend(tokenizer)
        self.backend.encode_special_tokens = True  # "[MASK]" in a corpus is text
        self.segmenter = our_fields(tokenizer).get("segmenter")
        self.codes: dict[str, bytes] = {}
        # Byte-pair tokens include the spaces, so for those a chunk is a whole line.
        self.splits_at_spaces = isinstance(self.backend.model, models.WordPiece | models.WordLevel)
        self.splits_punctuation = len(split_words(self.backend, "。。")) > 1
        tokens = [token or "" for token in tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))]
        self.continues = np.array([token.startswith("##") for token in tokens])
        self.is_han = np.array([chinese.is_han(token) for token in tokens])
        keep_unknown = keep_unknown and isinstance(self.backend.model, models.WordLevel)
        self.open_vocabulary = self.backend.get_vocab() if keep_unknown else None

    def unknown_words(self) -> list[str]:
        return list(self.open_vocabulary or [])[len(self.continues) :]

    def sentences(self, corpus: Corpus) -> Iterator[_Sentence]:
        warned = False
        for block in blocks(corpus, self.segmenter):
            text = "\n".join(passage.text for passage in block)
            if not warned and self.splits_at_spaces and keeps_chinese_words(self.backend):
                found = chinese.census(text)
                if warned := found.unsegmented and found.share > 0.1:
                    log.warning(f"The tokenizer expects segmented Chinese, but {corpus.name} has some that is not.")
            yield from self._encode(block, text)

    def _encode(self, block: list[Passage], text: str) -> Iterator[_Sentence]:
        split = chunker(text, self.backend)
        if self.splits_at_spaces:
            parts = [
                (split(sentence), Boundary.SENTENCE if position else passage.opens, sentence)
                for passage in block
                for position, sentence in enumerate(self._sentences_of(passage.text))
            ]
        else:
            parts = [([f"{passage.text}\n"], passage.opens, passage.text) for passage in block]
        if len(self.codes) > _CACHED_CHUNKS:
            self.codes.clear()
        distinct = dict.fromkeys(chain.from_iterable(chunks for chunks, _, _ in parts))
        self._learn([chunk for chunk in distinct if chunk not in self.codes])
        for chunks, opens, sentence in parts:
            words = len(chunks if self.splits_at_spaces else split(sentence))
            size = len(sentence.encode()) + (opens >= Boundary.LINE)
            yield b"".join(map(self.codes.__getitem__, chunks)), opens, words, size

    def _sentences_of(self, text: str) -> list[str]:
        """A Chinese sentence ends with no space, perhaps inside what the tokenizer takes for a word. That is no cut."""
        sentences = split_sentences(text)
        if self.splits_punctuation:
            return sentences
        joined = sentences[:1]
        for sentence in sentences[1:]:
            if joined[-1][-1].isspace() or len(split_words(self.backend, joined[-1][-1] + sentence[0])) > 1:
                joined.append(sentence)
            else:
                joined[-1] += sentence
        return joined

    def _learn(self, chunks: list[str]) -> None:
        if (vocabulary := self.open_vocabulary) is not None:
            for chunk in chunks:
                ids = [vocabulary.setdefault(word, len(vocabulary)) for word in split_words(self.backend, chunk)]
                self.codes[chunk] = (2 * np.array(ids, np.int32) + 1).tobytes()
            return
        groups = [chunks[start : start + 500] for start in range(0, len(chunks), 500)]
        encodings = self.backend.encode_batch(groups, is_pretokenized=True, add_special_tokens=False)
        for group, encoding in zip(groups, encodings, strict=True):
            tokens, owners = np.array(encoding.ids, np.int32), np.array(encoding.word_ids, np.int32)
            continues, han = self.continues[tokens], self.is_han[tokens]
            continues[1:] |= han[1:] & han[:-1] & (owners[1:] == owners[:-1])  # a segmented word, read by character
            codes = (2 * tokens + ~continues).astype(np.int32).tobytes()
            ends = (4 * np.searchsorted(owners, np.arange(len(group) + 1))).tolist()
            self.codes.update(zip(group, map(codes.__getitem__, map(slice, ends, ends[1:])), strict=True))


def _stretches(sentences: Iterator[_Sentence]) -> Iterator[tuple[list[_Sentence], bool]]:
    """Runs of sentences, and whether each may be held out.

    The k-th to be held out is number 25k + k²/4. That samples the whole corpus without knowing its length: nothing
    under 6,000 tokens, 4% of a small text, and a share that falls as the text grows.
    """
    stretch: list[_Sentence] = []
    size, number, held = 0, 0, 1
    lost = Boundary.NONE  # what a sentence with no tokens opened
    for sentence in sentences:
        if not sentence[0]:
            lost = max(lost, sentence[1])
            continue
        if size >= 4 * _STRETCH_TOKENS:
            number += 1
            held_out = number >= 25 * held + held**2 // 4
            yield stretch, held_out
            stretch, size, held = [], 0, held + held_out
        stretch.append((sentence[0], max(lost, sentence[1]), *sentence[2:]) if lost else sentence)
        size, lost = size + len(sentence[0]), Boundary.NONE
    if stretch:
        yield stretch, False


class _Writer:
    def __init__(self, folder: Path, tokenizer: PreTrainedTokenizerFast, files: ExitStack) -> None:
        folder.mkdir()
        self.folder, self.unknown = folder, tokenizer.unk_token_id
        self.separator: _Sentence = (np.int32(2 * end_token(tokenizer) + 1).tobytes(), Boundary.LINE, 0, 0)
        self.tokens, self.opens = (
            files.enter_context((folder / name).open("wb")) for name in ("tokens.int32", "opens.uint8")
        )
        files.push(lambda error, *_: None if error else self._finish())
        self.pending: list[_Sentence] = []
        self.counts = np.zeros(len(tokenizer), np.int64)
        self.facts = {"words": 0, "bytes": 0}
        self.started = False

    def add(self, stretch: list[_Sentence], follows: bool) -> None:
        """Append sentences. Unless they follow the last ones in the text, they begin a document."""
        if not follows:
            stretch[0] = (stretch[0][0], Boundary.DOCUMENT, *stretch[0][2:])
        for sentence in stretch:
            if sentence[1] == Boundary.DOCUMENT and self.started:
                self.pending.append(self.separator)
            self.pending.append(sentence)
            self.started = True
        if len(self.pending) > 20_000 or sum(len(sentence[0]) for sentence in stretch) > 20_000:
            self._flush()

    def _flush(self) -> None:
        encoded, boundaries, words, sizes = zip(*self.pending, strict=True)
        codes = np.frombuffer(b"".join(encoded), np.int32)
        tokens, opens = codes >> 1, (codes & 1).astype(np.uint8)
        opens[np.cumsum([0, *map(len, encoded[:-1])]) // 4] = boundaries
        self.tokens.write(tokens.tobytes())
        self.opens.write(opens.tobytes())
        if tokens.max() >= len(self.counts):
            tokens = np.where(tokens < len(self.counts), tokens, self.unknown)
        self.counts += np.bincount(tokens, minlength=len(self.counts))
        self.facts["words"] += sum(words)
        self.facts["bytes"] += sum(sizes)
        self.pending = []

    def _finish(self) -> None:
        if self.started:
            self.pending.append(self.separator)
            self._flush()
            np.save(self.folder / "counts.npy", self.counts)
            (self.folder / "facts.json").write_text(json.dumps(self.facts))
