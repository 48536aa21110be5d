"""From passages to the tokens of their sentences, a block at a time."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from hf_pretrain.messages import log
from hf_pretrain.runtime import chinese
from hf_pretrain.runtime.token_cache import TokenCache
from hf_pretrain.text.chunks import Chunked, Chunker, split_words
from hf_pretrain.text.corpus import Boundary, Corpus
from hf_pretrain.text.tokenizer import our_fields, plain_backend

_CACHED_BYTES = 128 << 20
_BLOCKS_PER_GROUP = 8  # which share most of their chunks, so that Python looks up half as many
_CODE_BYTES = 4  # int32
_WARN_UNSEGMENTED = 0.1  # the fraction of a block


class Sentences(NamedTuple):
    codes: np.ndarray  # of all their tokens: 2 * id + (whether it begins a word)
    bounds: np.ndarray  # [sentences + 1] where each starts in `codes`
    boundaries: np.ndarray  # [sentences] the `Boundary` that each begins
    words: np.ndarray  # [sentences]
    bytes: np.ndarray  # [sentences]

    def part(self, start: int, end: int) -> Self:
        bounds = self.bounds[start : end + 1]
        return type(self)(
            codes=self.codes[bounds[0] : bounds[-1]],
            bounds=bounds - bounds[0],
            boundaries=self.boundaries[start:end],
            words=self.words[start:end],
            bytes=self.bytes[start:end],
        )


class Encoder:
    """Tokenises each distinct chunk of text once, and after that looks it up."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast, keep_unknown: bool) -> None:
        self.backend = plain_backend(tokenizer)
        self.backend.encode_special_tokens = True  # "[MASK]" in a corpus is text
        self.bare_backend = Tokenizer(self.backend.model)  # for words that need no normalising or splitting
        self.chunker = Chunker(self.backend, our_fields(tokenizer).get("segmenter"))
        self.cache = TokenCache(0 if self.chunker.spans_spaces else _CACHED_BYTES)  # whole sentences seldom recur
        tokens = [token or "" for token in tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))]
        self.is_continuation = np.array([token.startswith("##") for token in tokens])
        self.is_han = np.array([chinese.is_han(token) for token in tokens])
        keep_unknown = keep_unknown and isinstance(self.backend.model, models.WordLevel)
        self.open_vocabulary = self.backend.get_vocab() if keep_unknown else None

    def unknown_words(self) -> list[str]:
        vocab_size = len(self.is_continuation)
        return list(self.open_vocabulary or [])[vocab_size:]

    def sentences(self, corpus: Corpus) -> Iterator[Sentences]:
        """Yield the sentences that have tokens. The boundary of an empty one moves to the next."""
        expects_spaces = not (self.chunker.by_line or self.chunker.by_character)
        carried = 0  # the boundary of the empty sentences that ended the last block
        for chunked, codes, bounds in self._encoded(corpus):
            boundaries = chunked.boundaries
            if expects_spaces and chunked.unsegmented > _WARN_UNSEGMENTED:
                log.warning(f"The tokenizer expects segmented Chinese, but {corpus.name} has some that is not.")
                expects_spaces = False
            kept = np.flatnonzero(np.diff(bounds))
            sizes = np.where(boundaries >= Boundary.LINE, chunked.bytes + 1, chunked.bytes)  # with the line feed
            boundaries[0] = max(boundaries[0], carried)
            # The strongest boundary up to each kept sentence, and last that of the empty ones after them all.
            strongest = np.maximum.reduceat(np.append(boundaries, 0), np.append(0, kept + 1))
            carried = strongest[-1]
            if len(kept):
                bounds = np.append(bounds[kept], len(codes))
                yield Sentences(codes, bounds, strongest[:-1], chunked.words[kept], sizes[kept])

    def _encoded(self, corpus: Corpus) -> Iterator[tuple[Chunked, np.ndarray, np.ndarray]]:
        """Yield each block, the codes of all its sentences, and where each sentence starts in them."""
        blocks = self.chunker.read(corpus)
        while group := list(islice(blocks, _BLOCKS_PER_GROUP)):
            shared = pa.chunked_array([chunked.distinct for chunked in group]).dictionary_encode()
            codes = self._look_up(shared.chunks[0].dictionary)
            for chunked, own in zip(group, shared.chunks, strict=True):
                # Arrow lays the chunks' codes end to end, so its buffers are the result.
                _, offsets, data = codes.take(own.indices).take(chunked.sequence).buffers()
                bounds = np.frombuffer(offsets, np.int32)[chunked.bounds] // _CODE_BYTES
                yield chunked, np.frombuffer(data or b"", np.int32, bounds[-1]), bounds

    def _look_up(self, chunks: pa.Array) -> pa.Array:
        """Return the codes of each chunk, as bytes."""
        self.cache.make_room()
        distinct, known = chunks.to_pylist(), self.cache.tokens
        codes = list(map(known.get, distinct))
        new = chunks.filter(pa.array(codes, pa.binary()).is_null())
        are_words = self.chunker.are_words(new)
        self.cache.add(new.filter(are_words).to_pylist(), partial(self._codes, self.bare_backend))
        self.cache.add(new.filter(pc.invert(are_words)).to_pylist(), partial(self._codes, self.backend))
        return pa.array([found or known[chunk] for chunk, found in zip(distinct, codes, strict=True)], pa.binary())

    def _codes(self, backend: Tokenizer, groups: list[list[str]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        if (vocabulary := self.open_vocabulary) is not None:
            for group in groups:
                words = [split_words(self.backend, chunk) for chunk in group]
                ids = np.array([vocabulary.setdefault(word, len(vocabulary)) for word in chain(*words)], np.int32)
                yield 2 * ids + 1, np.arange(len(group)).repeat(list(map(len, words)))  # each token begins a word
            return
        for encoding in backend.encode_batch(groups, is_pretokenized=True, add_special_tokens=False):
            tokens, chunk_ids = np.array(encoding.ids, np.int32), np.array(encoding.word_ids, np.int32)
            continues, is_han = self.is_continuation[tokens], self.is_han[tokens]
            same_chunk = chunk_ids[1:] == chunk_ids[:-1]
            continues[1:] |= is_han[1:] & is_han[:-1] & same_chunk  # a segmented word, read by character
            yield 2 * tokens + ~continues, chunk_ids
