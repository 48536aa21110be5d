"""From passages to the tokens of their sentences, a block at a time."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
from tokenizers import models
from transformers import PreTrainedTokenizerFast

from hf_pretrain.messages import log
from hf_pretrain.text import chinese
from hf_pretrain.text.chunks import Chunked, Chunker, map_blocks, split_words
from hf_pretrain.text.corpus import Boundary, Corpus, Passage
from hf_pretrain.text.sentences import split_sentences
from hf_pretrain.text.tokenizer import our_fields, plain_backend

_CACHED_CHUNKS = 1 << 20


class Sentences(NamedTuple):
    codes: np.ndarray  # of all their tokens: 2 * id + (whether it begins a word)
    bounds: np.ndarray  # [sentences + 1] where each starts in `codes`
    opens: np.ndarray  # [sentences]
    words: np.ndarray  # [sentences]
    bytes: np.ndarray  # [sentences]

    def part(self, start: int, end: int) -> Self:
        bounds, facts = self.bounds[start : end + 1], (values[start:end] for values in self[2:])
        return type(self)(self.codes[bounds[0] : bounds[-1]], bounds - bounds[0], *facts)


class Encoder:
    """Tokenises each distinct chunk of text once, and after that looks it up."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast, keep_unknown: bool) -> None:
        self.backend = plain_backend(tokenizer)
        self.backend.encode_special_tokens = True  # "[MASK]" in a corpus is text
        self.segmenter = our_fields(tokenizer).get("segmenter")
        self.chunker = Chunker(self.backend)
        self.codes: dict[str, bytes] = {}
        self.splits_at_spaces = isinstance(self.backend.model, models.WordPiece | models.WordLevel)
        self.splits_punctuation = len(split_words(self.backend, "。。")) > 1
        tokens = [token or "" for token in tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))]
        self.continues = np.array([token.startswith("##") for token in tokens])
        self.is_han = np.array([chinese.is_han(token) for token in tokens])
        keep_unknown = keep_unknown and isinstance(self.backend.model, models.WordLevel)
        self.open_vocabulary = self.backend.get_vocab() if keep_unknown else None

    def unknown_words(self) -> list[str]:
        return list(self.open_vocabulary or [])[len(self.continues) :]

    def sentences(self, corpus: Corpus) -> Iterator[Sentences]:
        """Those that have tokens. What an empty one opened passes to the next."""
        expects_spaces, lost = self.splits_at_spaces and not self.chunker.by_character, 0
        for chunked, opens in map_blocks(self._chunk, corpus, self.segmenter):
            if expects_spaces and chunked.unsegmented > 0.1:
                log.warning(f"The tokenizer expects segmented Chinese, but {corpus.name} has some that is not.")
                expects_spaces = False
            codes, bounds = self._look_up(chunked)
            kept = np.flatnonzero(np.diff(bounds))
            sizes = chunked.bytes + (opens >= Boundary.LINE)
            opens[0] = max(opens[0], lost)
            opens = np.maximum.reduceat(np.append(opens, 0), np.append(0, kept + 1))
            lost = opens[-1]
            if len(kept):
                yield Sentences(
                    codes, np.append(bounds[kept], len(codes)), opens[:-1], chunked.words[kept], sizes[kept]
                )

    def _chunk(self, block: list[Passage]) -> tuple[Chunked, np.ndarray]:
        """The block's sentences, and the boundary that each opens."""
        if not self.splits_at_spaces:  # byte-pair tokens include the spaces, so a chunk is a whole line
            lines, numbers = pa.array([f"{passage.text}\n" for passage in block]), np.arange(len(block) + 1)
            chunked = self.chunker([passage.text for passage in block])
            chunked = chunked._replace(distinct=lines, sequence=numbers[:-1], bounds=numbers)
            return chunked, np.array([passage.opens for passage in block], np.uint8)
        sentences: list[str] = []
        firsts = []
        for passage in block:
            firsts.append(len(sentences))
            sentences += self._sentences_of(passage.text)
        opens = np.full(len(sentences), Boundary.SENTENCE, np.uint8)
        opens[firsts] = [passage.opens for passage in block]
        return self.chunker(sentences), opens

    def _look_up(self, chunked: Chunked) -> tuple[np.ndarray, np.ndarray]:
        if len(self.codes) > _CACHED_CHUNKS or not self.splits_at_spaces:  # whole lines seldom recur
            self.codes.clear()
        distinct = chunked.distinct.to_pylist()
        codes = list(map(self.codes.get, distinct))
        new = [i for i, found in enumerate(codes) if found is None]
        self._learn([distinct[i] for i in new])
        for i in new:
            codes[i] = self.codes[distinct[i]]
        spelt = pa.array(codes, pa.binary()).take(chunked.sequence)
        _, offsets, data = spelt.buffers()
        bounds = np.frombuffer(offsets, np.int32)[chunked.bounds] // 4
        return np.frombuffer(data or b"", np.int32, bounds[-1]), bounds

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
