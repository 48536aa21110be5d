"""A word's tag is read from its first token. A long sentence is covered by overlapping windows."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

import numpy as np
from tokenizers import Encoding
from tokenizers.models import BPE
from transformers import BatchEncoding

from hf_pretrain.data.readers.examples import TaggedSentence
from hf_pretrain.encoding.codec import Codec, Outputs
from hf_pretrain.encoding.inputs import Counts, Features, Inputs, Place, chunks_of
from hf_pretrain.messages import UserError
from hf_pretrain.models.base import IGNORED
from hf_pretrain.models.spelling import NO_WORD
from hf_pretrain.runtime.schemes import parse_tag
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.tasks.task import Task

# In raw text a quote or a bracket clings to the next word, and would be the token that its tag is read from.
_OPENING = re.compile(r"""^(["(\[{“‘«]+(?=\w)|'(?=[A-Z][a-z]))""")
_SECTION_WORDS, _CONTEXT_WORDS = 8192, 128
_ENCODED_TOGETHER = 64  # rows


class _WordPlace(NamedTuple):
    """Where a window has a word. The least is the best: the word's very first token, with the most context."""

    character: int
    lack_of_context: int
    window: int
    position: int
    end: int  # the position after its last token


class TaggingCodec(Codec[TaggedSentence]):
    auto_class = "AutoModelForTokenClassification"

    def examples(self, task: Task[TaggedSentence], rows: list[TaggedSentence]) -> tuple[list[Features], Counts]:
        assert isinstance(task, Tagging)
        sections = [
            TaggedSentence(row.words[start:end], row.tags and row.tags[start:end], row.where)
            for row in rows
            for start, end in pairwise(range(0, max(len(row.words), 1) + _SECTION_WORDS, _SECTION_WORDS))
        ]
        labels = iter(task.label_ids(sections))  # matched together, since they are judged as a whole
        inner_labels = _inner_labels(task.classes) if getattr(self.config, "spelling_features", False) else {}
        features = []
        for chunk in chunks_of(sections, _ENCODED_TOGETHER):
            features += self._labelled(chunk, list(islice(labels, len(chunk))), inner_labels)
        return features, self.count(features)

    def _labelled(
        self, rows: list[TaggedSentence], labels: list[list[int]], inner_labels: dict[int, int]
    ) -> list[Features]:
        features, places = self._windows(rows)
        for window in features:
            window["labels"] = np.full(len(window["input_ids"]), IGNORED)
        for ids, row_places in zip(labels, places, strict=True):
            for label, place in zip(ids, row_places, strict=True):
                window = features[place.window]
                if label in inner_labels:
                    tokens = slice(place.position, place.end)
                    window["labels"][tokens][window["spelling_ids"][tokens, 0] != 0] = inner_labels[label]
                window["labels"][place.position] = label
        return features

    def inputs(self, rows: list[TaggedSentence]) -> Iterator[Inputs]:
        long = [i for i, row in enumerate(rows) if self.look_up is None or len(row.words) > self.max_length]
        if self.look_up is not None and (short := sorted(set(range(len(rows))).difference(long))):
            packed, cut = self.look_up.encode([rows[i].words for i in short], self.max_length)
            long += [short[i] for i in cut]
            whole = sorted(set(range(len(short))).difference(cut))
            features = [packed[i] for i in whole]
            places = [Place(short[i], self.look_up.positions(rows[short[i]].words)) for i in whole]
            yield Inputs(features, self.count(features), places)
        if usual := [(i, 0) for i in long if len(rows[i].words) <= _SECTION_WORDS]:
            yield self._in_windows(rows, usual)
        for i in long:
            if len(rows[i].words) > _SECTION_WORDS:
                yield from (self._in_windows(rows, [(i, at)]) for at in range(0, len(rows[i].words), _SECTION_WORDS))

    def _in_windows(self, rows: list[TaggedSentence], sections: list[tuple[int, int]]) -> Inputs:
        """Encode the sections that start at these rows and words, each with some of its neighbours' words."""
        firsts = [max(start - _CONTEXT_WORDS, 0) for _, start in sections]
        features, found = self._windows(
            [
                TaggedSentence(rows[i].words[first : start + _SECTION_WORDS + _CONTEXT_WORDS], None, rows[i].where)
                for (i, start), first in zip(sections, firsts, strict=True)
            ]
        )
        read: dict[int, list[tuple[int, int, int]]] = defaultdict(list)  # by window: a word's row, position and number
        for (i, start), first, places in zip(sections, firsts, found, strict=True):
            for word, place in enumerate(places[start - first :][:_SECTION_WORDS], start):
                read[place.window].append((i, place.position, word))
        columns = [np.transpose(words) for words in read.values()]
        features = [features[window] for window in read]
        return Inputs(
            features, self.count(features), [Place(i[0], positions, words) for i, positions, words in columns]
        )

    def by_row(self, rows: list[TaggedSentence], outputs: Outputs) -> list[np.ndarray]:
        """Return [words, tags] for each row."""
        logits: dict[int, np.ndarray] = {}
        for places, found in outputs:
            for (row, positions, words), own in zip(places, found, strict=True):
                if words is None:  # the input has them all
                    logits[row] = own[positions]
                    continue
                if row not in logits:
                    logits[row] = np.empty((len(rows[row].words), own.shape[1]), np.float32)
                logits[row][words] = own[positions]
        tags = next((own.shape[1] for own in logits.values()), self.config.num_labels)
        no_words = np.empty((0, tags), np.float32)
        return [logits.get(row, no_words) for row in range(len(rows))]

    def _windows(self, rows: list[TaggedSentence]) -> tuple[list[Features], list[list[_WordPlace]]]:
        """Return the windows of all rows, and the place of each word."""
        sentences = [list(map(self.tokenizable, row.words)) for row in rows]
        lead = " " if isinstance(self.tokenizer.backend_tokenizer.model, BPE) else ""  # such a word starts with a space
        encoded = self.tokenize(
            [lead + " ".join(words) for words in sentences],
            truncation=True,
            stride=min(self.settings.stride, (self.max_length - 2) // 2),
            return_overflowing_tokens=True,
        )
        starts = [list(accumulate((len(word) + 1 for word in words), initial=len(lead))) for words in sentences]
        best: list[dict[int, _WordPlace]] = [{} for _ in rows]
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

    def tokenizable(self, word: str) -> str:
        """Replace a word that the tokenizer would drop, such as a zero-width space, since its tag needs a token."""
        word = _OPENING.sub("", word)
        if word.isalnum() or self.tokenizer.backend_tokenizer.encode(word, add_special_tokens=False).ids:
            return word
        return "?"


def _inner_labels(classes: list[str]) -> dict[int, int]:
    """Map a word's label to that of its later parts, where the tags can say it. `pipeline` reads `U.S.` as four."""
    parsed = [parse_tag(tag) for tag in classes]
    marks_ends = any(place in "ES" for place, _ in parsed)
    inner = {}
    for label, (place, kind) in enumerate(parsed):
        if place == "O":
            inner[label] = label
        elif not marks_ends and ("I", kind) in parsed:
            inner[label] = parsed.index(("I", kind))
    return inner


def _first_tokens(encoding: Encoding, window: int, starts: list[int]) -> Iterator[tuple[int, _WordPlace]]:
    """Yield each word of a window, with its place there. `starts` are the words' first characters in the sentence."""
    firsts: dict[int, tuple[int, int]] = {}  # the character and the position
    ends: dict[int, int] = {}
    for position, ((start, end), part) in enumerate(zip(encoding.offsets, encoding.sequence_ids, strict=True)):
        word = bisect_right(starts, end - 1) - 1  # by its end: a token may include the space before
        if part is not None and end > max(start, starts[0]):
            firsts.setdefault(word, (start, position))
            ends[word] = position + 1
    for word, (start, position) in firsts.items():
        yield word, _WordPlace(start, -min(position, len(encoding) - position), window, position, ends[word])
