"""Text as chunks that recur and that no token spans, so that each is tokenised once. Arrow cuts it, on every core."""

import pickle
import string
import tempfile
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer, models, pre_tokenizers

from hf_pretrain.messages import log
from hf_pretrain.runtime import chinese
from hf_pretrain.text.cache import cache_root
from hf_pretrain.text.corpus import Boundary, Corpus, Passage
from hf_pretrain.text.sentences import split_sentences

_BLOCK_CHARACTERS = 1 << 21
_MOST_THREADS = 8  # one thread reads for them all, and cannot feed more
_SECONDS_BETWEEN_LINES = 20
_ASCII_PUNCTUATION = r"[!-/:-@\[-`{-~]"
_FIRST_CHINESE_LEAD_BYTE = 0xE3  # in UTF-8. Other scripts follow Chinese, so a count of these is an upper bound.

_KEPT: weakref.WeakKeyDictionary[Corpus, tuple[dict[str, object], IO[bytes]]] = weakref.WeakKeyDictionary()

Result = TypeVar("Result")


def blocks(passages: Iterable[Passage], segmenter: str | None = None) -> Iterator[list[Passage]]:
    """Yield the passages a few megabytes at a time, segmented if that is asked for."""
    segment = chinese.segmenter(segmenter)
    block: list[Passage] = []
    size = 0
    for passage in passages:
        block.append(passage if segmenter is None else passage._replace(text=segment(passage.text)))
        size += len(passage.text)
        if size >= _BLOCK_CHARACTERS:
            yield block
            block, size = [], 0
    if block:
        yield block


def map_blocks(
    work: Callable[[list[Passage]], Result], passages: Iterable[Passage], segmenter: str | None
) -> Iterator[Result]:
    """Map `work` over the blocks, in order. Threads keep only a few ahead, so memory does not grow with the text."""
    threads = min(pa.cpu_count(), _MOST_THREADS)
    pending: deque[Future[Result]] = deque()
    reported = time.monotonic()
    with ThreadPoolExecutor(threads) as pool:
        for number, block in enumerate(blocks(passages, segmenter)):
            if time.monotonic() - reported > _SECONDS_BETWEEN_LINES:
                log.info(f"  {number * _BLOCK_CHARACTERS / 1e6:,.0f} million characters so far.")
                reported = time.monotonic()
            pending.append(pool.submit(work, block))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def split_words(backend: Tokenizer, text: str) -> list[str]:
    """Return the words that the tokenizer sees in `text`, before it looks them up."""
    if backend.normalizer:
        text = backend.normalizer.normalize_str(text)
    if not backend.pre_tokenizer:
        return [text]
    return [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(text)]


def keeps_chinese_words(backend: Tokenizer) -> bool:
    return len(split_words(backend, "中文")) == 1


class Chunked(NamedTuple):
    distinct: pa.Array  # of strings
    sequence: np.ndarray  # all the sentences, as indices into `distinct`
    bounds: np.ndarray  # [sentences + 1] where each starts in `sequence`
    boundaries: np.ndarray  # [sentences] the `Boundary` that each begins
    words: np.ndarray  # [sentences] counted between spaces, or by character in unsegmented Chinese
    bytes: np.ndarray  # [sentences]
    unsegmented: float  # the fraction of the text that is Chinese without spaces


class Chunker:
    def __init__(self, backend: Tokenizer, segmenter: str | None = None) -> None:
        self.backend = backend
        self.segmenter = segmenter
        self.by_character = not keeps_chinese_words(backend)
        self.by_line = not isinstance(backend.model, models.WordPiece | models.WordLevel)  # byte pairs hold spaces
        added_words = [token.content for token in backend.get_added_tokens_decoder().values() if not token.special]
        self.spans_spaces = self.by_line or any(" " in word for word in added_words)
        self.splits_stops = len(split_words(backend, "。。")) > 1
        # In ASCII, BERT's rules are few enough to apply here. That leaves the tokenizer a third as many chunks.
        splitter = backend.pre_tokenizer
        first_splitter = splitter[0] if isinstance(splitter, pre_tokenizers.Sequence) else splitter
        self.splits_punctuation = not added_words and isinstance(first_splitter, pre_tokenizers.BertPreTokenizer)
        self.lowercases = split_words(backend, "AI") == ["ai"]  # in Turkish, I becomes a dotless i
        alphanumeric = string.ascii_lowercase + string.digits
        if not self.lowercases:
            alphanumeric += string.ascii_uppercase
        self.leaves_words = self.splits_punctuation and split_words(backend, alphanumeric) == [alphanumeric]

    def are_words(self, chunks: pa.Array) -> pa.Array:
        """Tell which chunks the tokenizer is known to leave as they are."""
        return pc.and_(pc.ascii_is_alnum(chunks), self.leaves_words)

    def read(self, corpus: Corpus, keep: bool = False) -> Iterator[Chunked]:
        """Cut the corpus a block at a time. With `keep`, the next reading by the same rules gets them from the disk."""
        rules = {name: value for name, value in vars(self).items() if name != "backend"}
        kept_rules, kept = _KEPT.pop(corpus, (None, None))
        if kept is not None and kept_rules == rules:
            end = kept.tell()
            kept.seek(0)
            while kept.tell() < end:
                yield pickle.load(kept)
            kept.close()
        elif not keep:
            yield from map_blocks(self._chunk_block, corpus, self.segmenter)
        else:
            cache_root().mkdir(parents=True, exist_ok=True)
            kept = tempfile.TemporaryFile(dir=cache_root())  # noqa: SIM115 (it lasts as long as the corpus)
            weakref.finalize(corpus, kept.close)
            for chunked in map_blocks(self._chunk_block, corpus, self.segmenter):
                pickle.dump(chunked, kept)
                yield chunked
            _KEPT[corpus] = rules, kept

    def _chunk_block(self, block: list[Passage]) -> Chunked:
        sentences: list[str] = []
        passage_starts = []
        for passage in block:
            passage_starts.append(len(sentences))
            sentences += [passage.text] if self.by_line else self._sentences_of(passage.text)
        chunked = self(sentences)
        chunked.boundaries[passage_starts] = [passage.boundary for passage in block]
        if not self.spans_spaces:
            return chunked
        wholes = pa.array([f"{sentence}\n" for sentence in sentences] if self.by_line else sentences)
        bounds = np.arange(len(sentences) + 1)
        return chunked._replace(distinct=wholes, sequence=bounds[:-1], bounds=bounds)

    def _sentences_of(self, text: str) -> list[str]:
        """Split into sentences, but not inside what the tokenizer takes for a word, where Chinese may end one."""
        sentences = split_sentences(text)
        if self.splits_stops:
            return sentences
        joined = sentences[:1]
        for sentence in sentences[1:]:
            last_character = joined[-1][-1]
            if last_character.isspace() or len(split_words(self.backend, last_character + sentence[0])) > 1:
                joined.append(sentence)
            else:
                joined[-1] += sentence
        return joined

    def __call__(self, texts: list[str]) -> Chunked:
        array = pa.array(texts, pa.string())
        sizes = pc.binary_length(array).to_numpy()
        unsegmented = _unsegmented_fraction(texts, array)
        if self.by_character and unsegmented > chinese.ONLY_QUOTED:
            array = pc.replace_substring_regex(array, f"[{chinese.HAN}]", r" \0 ")
        distinct, by_text = _split(array)
        sequence = by_text.values
        bounds = by_text.offsets.to_numpy()
        words = np.diff(bounds)
        if self.splits_punctuation:
            folded = pc.ascii_lower(distinct) if self.lowercases else distinct
            spaced = pc.replace_substring_regex(folded, _ASCII_PUNCTUATION, r" \0 ")
            distinct, by_word = _split(pc.if_else(pc.string_is_ascii(distinct), spaced, distinct))
            by_occurrence = by_word.take(sequence)
            sequence = by_occurrence.values
            bounds = by_occurrence.offsets.to_numpy()[bounds]
        boundaries = np.full(len(texts), Boundary.SENTENCE, np.uint8)
        return Chunked(distinct, sequence.to_numpy(), bounds, boundaries, words, sizes, unsegmented)


def _unsegmented_fraction(texts: list[str], array: pa.Array) -> float:
    _, _, utf8 = array.buffers()
    at_most = np.count_nonzero(np.frombuffer(utf8, np.uint8) >= _FIRST_CHINESE_LEAD_BYTE)
    if at_most <= chinese.ONLY_QUOTED * sum(map(len, texts)):
        return 0.0
    census = chinese.census("\n".join(texts))
    return census.fraction if census.unsegmented else 0.0


def _split(texts: pa.Array) -> tuple[pa.Array, pa.ListArray]:
    """Return the distinct strings between white space, and for each text a list of indices into them."""
    lists = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(texts))
    encoded = lists.values.dictionary_encode()
    return encoded.dictionary, pa.ListArray.from_arrays(lists.offsets, encoded.indices)
