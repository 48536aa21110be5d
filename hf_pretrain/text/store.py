"""The token store: a corpus encoded once into memory-mapped arrays that keep its sentences, lines and documents."""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike
from transformers import PreTrainedTokenizerFast

from hf_pretrain.messages import UserError, log
from hf_pretrain.text.cache import cached
from hf_pretrain.text.corpus import Boundary, Corpus, VerbatimCorpus
from hf_pretrain.text.encoder import Encoder, Sentences
from hf_pretrain.text.tokenizer import fingerprint
from hf_pretrain.text.verbatim import verbatim_sentences

_PART = 1 << 20
_STRETCH_TOKENS = 256  # text is held out in stretches of whole sentences, at least this long
_WARN_UNKNOWN = 0.02  # the fraction of the tokens


def mapped(path: Path, dtype: DTypeLike) -> np.ndarray:
    """Map a file as a read-only array. An empty one cannot be mapped."""
    if path.stat().st_size == 0:
        return np.frombuffer(b"", dtype)
    return np.memmap(path, dtype, mode="r").view(np.ndarray)


def parts(length: int, size: int | None = None) -> Iterator[slice]:
    """Yield slices of a mapped array that are small enough to compute with."""
    size = size or _PART
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


class TokenStore:
    """`tokens[i]` is a token's id and `boundaries[i]` the `Boundary` that begins at it.

    The tokenizer's separator ends each document, as a line of its own. Ids from the tokenizer's size up index
    `unknown_words`, which are kept for a tokenizer that spells.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.cache_key = folder.parts[-2:]
        self.tokens = mapped(folder / "tokens.int32", np.int32)
        self.boundaries = mapped(folder / "opens.uint8", np.uint8)
        self.counts = np.load(folder / "counts.npy")  # [vocab]
        facts = json.loads((folder / "facts.json").read_text())
        self.words: int = facts["words"]
        self.bytes: int = facts["bytes"]

    def __len__(self) -> int:
        return len(self.tokens)

    def __reduce__(self) -> tuple[type["TokenStore"], tuple[Path]]:
        return TokenStore, (self.folder,)  # a data-loading process maps the files again

    def index(self, key: object, numbers: Callable[[], Iterable[np.ndarray]]) -> np.ndarray:
        """Join the parts that `numbers` gives into one array of integers, which is cached and mapped from disk."""

        def build(folder: Path) -> None:
            with (folder / "index.int64").open("wb") as file:
                file.writelines(np.asarray(part, np.int64).tobytes() for part in numbers())

        return mapped(cached("index", (self.cache_key, key), build) / "index.int64", np.int64)

    def positions(self, boundary: Boundary) -> np.ndarray:
        """Return the positions of the tokens that open at least `boundary`, and then that of the store's end."""
        found = (part.start + np.flatnonzero(self.boundaries[part] >= boundary) for part in parts(len(self)))
        return self.index(int(boundary), lambda: chain(found, [np.array([len(self)])]))

    @property
    def unknown_words(self) -> list[str]:
        return json.loads((self.folder.parent / "unknown_words.json").read_text())


def encode_corpus(
    corpus: Corpus, tokenizer: PreTrainedTokenizerFast, hold_out: bool = False, sparingly: bool = False
) -> tuple[TokenStore, TokenStore | None]:
    """Return the corpus's store and, if `hold_out` is set and there is text to spare, that of a held-out part.

    `sparingly` holds out less of a large corpus, for a model that would take minutes to score it.
    """
    keep_unknown = "char_ids" in tokenizer.model_input_names  # a model that reads spellings needs every word's

    def build(folder: Path) -> None:
        log.info(f"Encoding {corpus.name}.")
        encoder = Encoder(tokenizer, keep_unknown)
        blocks = (
            verbatim_sentences(corpus, tokenizer) if isinstance(corpus, VerbatimCorpus) else encoder.sentences(corpus)
        )
        with ExitStack() as files:
            train_writer = _Writer(folder / "kept", tokenizer, files)
            held_out_writer = _Writer(folder / "held_out", tokenizer, files)
            previous = None
            for sentences, may_hold_out in _holding_out(blocks, corpus.kept_whole, sparingly):
                writer = held_out_writer if hold_out and may_hold_out else train_writer
                writer.add(sentences, follows=writer is previous)
                previous = writer
            if previous is None:
                raise UserError(f"{corpus.name} has no words in it. Pass some text to --data.")
        (folder / "unknown_words.json").write_text(json.dumps(encoder.unknown_words()))

    key = (corpus.fingerprint, fingerprint(tokenizer), hold_out and ("sparingly" if sparingly else True), keep_unknown)
    folder = cached("tokens", key, build)
    store = TokenStore(folder / "kept")
    loses_words = tokenizer.unk_token_id not in (None, end_token(tokenizer)) and not keep_unknown
    if loses_words and (unknown := store.counts[tokenizer.unk_token_id] / len(store)) > _WARN_UNKNOWN:
        log.warning(f"{unknown:.1%} of the tokens of {corpus.name} are unknown to the tokenizer.")
    if not (folder / "held_out" / "facts.json").exists():
        return store, None
    return store, TokenStore(folder / "held_out")


def start_token(tokenizer: PreTrainedTokenizerFast) -> int:
    return tokenizer.bos_token_id if tokenizer.cls_token_id is None else tokenizer.cls_token_id


def end_token(tokenizer: PreTrainedTokenizerFast) -> int:
    return tokenizer.eos_token_id if tokenizer.sep_token_id is None else tokenizer.sep_token_id


def filler_token(tokenizer: PreTrainedTokenizerFast) -> int:
    """Return the token to pad with. Many published models have none for it, and under a mask any will do."""
    return (end_token(tokenizer) or 0) if tokenizer.pad_token_id is None else tokenizer.pad_token_id


def _holding_out(
    blocks: Iterator[Sentences], kept_whole: Boundary, sparingly: bool
) -> Iterator[tuple[Sentences, bool]]:
    """Yield runs of sentences, and whether each may be held out.

    The k-th stretch to be held out is number 25k + k²/4. That samples the whole corpus without knowing its length:
    nothing under 6,000 tokens, 4% of a small text, and a fraction that falls as the text grows.
    `sparingly` adds k³/16, which leaves a fifth as much of ten million tokens.
    """
    stretches = 0
    k = 1
    for block in blocks:
        cuts = np.union1d(0, np.flatnonzero(block.boundaries >= kept_whole))  # sentences at which a stretch may begin
        bounds = block.bounds[cuts].tolist()
        sentence_count = len(block.boundaries)
        yielded = 0  # sentences of this block
        start = 0
        while (end := bisect_left(bounds, bounds[start] + _STRETCH_TOKENS, start)) < len(cuts):
            stretches += 1
            if stretches >= 25 * k + k**2 // 4 + sparingly * k**3 // 16:
                if yielded < cuts[start]:
                    yield block.part(yielded, cuts[start]), False
                yield block.part(cuts[start], cuts[end]), True
                yielded = cuts[end]
                k += 1
            start = end
        yield block.part(yielded, sentence_count), False


class _Writer:
    def __init__(self, folder: Path, tokenizer: PreTrainedTokenizerFast, files: ExitStack) -> None:
        folder.mkdir()
        self.folder = folder
        self.unknown = tokenizer.unk_token_id
        self.separator = end_token(tokenizer)
        self.token_file = files.enter_context((folder / "tokens.int32").open("wb"))
        self.boundary_file = files.enter_context((folder / "opens.uint8").open("wb"))
        files.push(lambda error, *_: None if error else self._finish())
        self.counts = np.zeros(len(tokenizer), np.int64)
        self.facts = {"words": 0, "bytes": 0}

    @property
    def is_empty(self) -> bool:
        return self.token_file.tell() == 0

    def add(self, sentences: Sentences, follows: bool) -> None:
        """Append sentences. Unless they follow the last ones in the text, they begin a document."""
        tokens = sentences.codes >> 1
        boundaries = (sentences.codes & 1).astype(np.uint8)  # WORD or NONE
        boundaries[sentences.bounds[:-1]] = sentences.boundaries
        if not follows:
            boundaries[0] = Boundary.DOCUMENT
        document_ends = np.flatnonzero(boundaries == Boundary.DOCUMENT)
        if self.is_empty:  # no document ends before the first
            document_ends = document_ends[1:]
        if self.separator is not None:  # GPT-1 has none
            tokens = np.insert(tokens, document_ends, self.separator)
            boundaries = np.insert(boundaries, document_ends, Boundary.LINE)
        self._write(tokens, boundaries)
        self.facts["words"] += int(sentences.words.sum())
        self.facts["bytes"] += int(sentences.bytes.sum())

    def _write(self, tokens: np.ndarray, boundaries: np.ndarray) -> None:
        self.token_file.write(tokens.tobytes())
        self.boundary_file.write(boundaries.tobytes())
        if tokens.max() >= len(self.counts):
            tokens = np.where(tokens < len(self.counts), tokens, self.unknown)
        np.add.at(self.counts, tokens, 1)

    def _finish(self) -> None:
        if not self.is_empty:
            if self.separator is not None:
                self._write(np.array([self.separator], np.int32), np.array([Boundary.LINE], np.uint8))
            np.save(self.folder / "counts.npy", self.counts)
            (self.folder / "facts.json").write_text(json.dumps(self.facts))
