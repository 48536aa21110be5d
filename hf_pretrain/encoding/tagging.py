"""A word's tag is read from its first token. A long sentence is covered by overlapping windows."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, compress, islice
from typing import NamedTuple, Self

import numpy as np
from tokenizers import Encoding
from tokenizers.models import BPE
from torch import nn
from transformers import BatchEncoding, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.data.readers import TaggedSentence
from hf_pretrain.encoding.codec import Features, TaskCodec, chunks_of
from hf_pretrain.encoding.token_cache import splits_at_spaces
from hf_pretrain.encoding.word_cache import WordCache
from hf_pretrain.messages import UserError
from hf_pretrain.models.base import IGNORED
from hf_pretrain.models.head_token import TokenHead
from hf_pretrain.models.layer_word_table import WordTableConfig
from hf_pretrain.models.spelling import NO_WORD
from hf_pretrain.tasks.schemes import parse_tag
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.tasks.task import Task
from hf_pretrain.text.phrases import has_phrases
from hf_pretrain.text.spelling import with_spelling

# In raw text a quote or a bracket clings to the next word, and would be the token that its tag is read from.
_OPENING = re.compile(r"""^(["(\[{“‘«]+(?=\w)|'(?=[A-Z][a-z]))""")
_SECTION_WORDS, _CONTEXT_WORDS = 8192, 128
_ENCODED_TOGETHER = 64  # rows
_WINDOWS_TO_FIT = 256  # a few thousand words, which settle a mean and a deviation


class Place(NamedTuple):
    """Where a window has a word. The least is the best: the word's very first token, with the most context."""

    character: int
    lack_of_context: int
    window: int
    position: int
    end: int  # the position after its last token


class TaggingCodec(TaskCodec[TaggedSentence]):
    task: Tagging
    auto_class = "AutoModelForTokenClassification"

    @classmethod
    def for_training(
        cls,
        task: Task[TaggedSentence],
        tokenizer: PreTrainedTokenizerFast,
        config: PreTrainedConfig,
        rows: list[TaggedSentence],
    ) -> Self:
        if has_phrases(tokenizer):
            raise UserError("A model with phrases cannot tag words. Pre-train one without tokenizer.phrase_threshold.")
        if _tags_words(config):
            tokenizer = with_spelling(tokenizer)
        return super().for_training(task, tokenizer, config, rows)

    @property
    def tokens_in_a_batch(self) -> int:
        """A table costs so little that the steps of the LSTM and the CRF set the time, and wide steps are fewer."""
        return 4096 if isinstance(self.config, WordTableConfig) else super().tokens_in_a_batch

    def prepare(self, model: PreTrainedModel, rows: list[TaggedSentence]) -> list[Features]:
        features = super().prepare(model, rows)
        if not isinstance(model, TokenHead):
            return features
        if model.crf is not None and self.has_new_labels:
            nn.init.zeros_(model.crf.transitions)
        if _tags_words(self.config) and not model.standardizer.is_fitted:  # a trained head relies on its own fit
            sample = features[:: math.ceil(len(features) / _WINDOWS_TO_FIT)]
            model.eval()
            model.fit_standardizer([batch for _, batch in self.batches(sample, model.device)])
        return features

    def encode(self, rows: list[TaggedSentence]) -> list[Features]:
        sections = list(_sections_of_all(rows))
        labels = iter(self.task.label_ids(sections))  # matched together, since they are judged as a whole
        chunks = chunks_of(sections, _ENCODED_TOGETHER)
        return [item for chunk in chunks for item in self._encode(chunk, list(islice(labels, len(chunk))))]

    def _encode(self, rows: list[TaggedSentence], labels: list[list[int]]) -> list[Features]:
        features, places = self._windows(rows)
        for window in features:
            window["labels"] = np.full(len(window["input_ids"]), IGNORED)
        inner_labels = _inner_labels(self.task.classes) if _tags_words(self.config) else {}
        for ids, row_places in zip(labels, places, strict=True):
            for label, place in zip(ids, row_places, strict=True):
                window = features[place.window]
                if label in inner_labels:
                    tokens = slice(place.position, place.end)
                    window["labels"][tokens][window["spelling_ids"][tokens, 0] != 0] = inner_labels[label]
                window["labels"][place.position] = label
        return features

    def logits(self, model: PreTrainedModel, rows: list[TaggedSentence]) -> list[np.ndarray]:
        """[words, tags] for each row."""
        usual = iter(self._logits(model, [row for row in rows if len(row.words) <= _SECTION_WORDS]))
        return [next(usual) if len(row.words) <= _SECTION_WORDS else self._by_section(model, row) for row in rows]

    def _by_section(self, model: PreTrainedModel, row: TaggedSentence) -> np.ndarray:
        """A very long row is tokenised a section at a time, each with some of its neighbours' words."""
        parts = []
        for start in range(0, len(row.words), _SECTION_WORDS):
            first = max(start - _CONTEXT_WORDS, 0)
            section = TaggedSentence(row.words[first : start + _SECTION_WORDS + _CONTEXT_WORDS], None, row.where)
            [logits] = self._logits_in_windows(model, [section])
            parts.append(logits[start - first :][:_SECTION_WORDS])
        return np.concatenate(parts)

    def _logits(self, model: PreTrainedModel, rows: list[TaggedSentence]) -> list[np.ndarray]:
        if self._word_cache is None:
            return self._logits_in_windows(model, rows)
        features, positions = self._word_cache.encode([row.words for row in rows])
        fits = [len(item["input_ids"]) <= self.max_length for item in features]
        whole = iter(self.run(model, list(compress(features, fits)), lambda output, _: output.logits))
        long = iter(self._logits_in_windows(model, [row for row, fit in zip(rows, fits, strict=True) if not fit]))
        return [next(whole)[places] if fit else next(long) for places, fit in zip(positions, fits, strict=True)]

    @cached_property
    def _word_cache(self) -> WordCache | None:
        return WordCache(self.tokenizer, self._tokenizable) if splits_at_spaces(self.tokenizer) else None

    def _logits_in_windows(self, model: PreTrainedModel, rows: list[TaggedSentence]) -> list[np.ndarray]:
        if not rows:
            return []
        features, places = self._windows(rows)
        logits = self.run(model, features, lambda output, _: output.logits)
        by_word = [[logits[place.window][place.position] for place in row_places] for row_places in places]
        return [np.reshape(row, (-1, len(self.task.classes))) for row in by_word]

    def _windows(self, rows: list[TaggedSentence]) -> tuple[list[Features], list[list[Place]]]:
        """The windows of all rows, and the place of each word."""
        sentences = [list(map(self._tokenizable, row.words)) for row in rows]
        lead = " " if isinstance(self.tokenizer.backend_tokenizer.model, BPE) else ""  # such a word starts with a space
        encoded = self.tokenize(
            [lead + " ".join(words) for words in sentences],
            truncation=True,
            stride=min(self.settings.stride, (self.max_length - 2) // 2),
            return_overflowing_tokens=True,
        )
        starts = [list(accumulate((len(word) + 1 for word in words), initial=len(lead))) for words in sentences]
        best: list[dict[int, Place]] = [{} for _ in rows]
        for window, row_number in enumerate(encoded["overflow_to_sample_mapping"]):
            for word, place in _first_tokens(encoded.encodings[window], window, starts[row_number]):
                best[row_number][word] = min(best[row_number].get(word, place), place)
        places = []
        for row, found in zip(rows, best, strict=True):
            if len(found) < len(row.words):
                raise UserError(f"{row.where}: the tokenizer gives no token of its own to one of the words. Remove it.")
            places.append([found[word] for word in range(len(row.words))])
        return self.features(encoded), places

    def features(self, encoded: BatchEncoding) -> list[Features]:
        features = super().features(encoded)
        for window in features:
            if "spelling_ids" in window and window["spelling_ids"].ndim == 1:  # the filler of an input with no tokens
                window["spelling_ids"] = np.array([NO_WORD], np.int32)
        return features

    def _tokenizable(self, word: str) -> str:
        """A word that the tokenizer would drop, such as a zero-width space, still needs a token to carry its tag."""
        word = _OPENING.sub("", word)
        if word.isalnum() or self.tokenizer.backend_tokenizer.encode(word, add_special_tokens=False).ids:
            return word
        return "?"


def _sections_of_all(rows: list[TaggedSentence]) -> Iterator[TaggedSentence]:
    for row in rows:
        for start in range(0, max(len(row.words), 1), _SECTION_WORDS):
            section = slice(start, start + _SECTION_WORDS)
            yield TaggedSentence(row.words[section], row.tags and row.tags[section], row.where)


def _tags_words(config: PreTrainedConfig) -> bool:
    return getattr(config, "spelling_features", False)


def _inner_labels(classes: list[str]) -> dict[int, int]:
    """For a word's label, that of its later parts, where the tags can say it. `pipeline` reads `U.S.` as four words."""
    parsed = [parse_tag(tag) for tag in classes]
    marks_ends = any(place in "ES" for place, _ in parsed)
    inner = {}
    for label, (place, kind) in enumerate(parsed):
        if place == "O":
            inner[label] = label
        elif not marks_ends and ("I", kind) in parsed:
            inner[label] = parsed.index(("I", kind))
    return inner


def _first_tokens(encoding: Encoding, window: int, starts: list[int]) -> Iterator[tuple[int, Place]]:
    """Each word of a window, with its place there. `starts` are the words' first characters in the sentence."""
    firsts: dict[int, tuple[int, int]] = {}  # the character and the position
    ends: dict[int, int] = {}
    for position, ((start, end), part) in enumerate(zip(encoding.offsets, encoding.sequence_ids, strict=True)):
        word = bisect_right(starts, end - 1) - 1  # by its end: a token may include the space before
        if part is not None and end > max(start, starts[0]):
            firsts.setdefault(word, (start, position))
            ends[word] = position + 1
    for word, (start, position) in firsts.items():
        yield word, Place(start, -min(position, len(encoding) - position), window, position, ends[word])
