"""A word's tag is read from its first token. A long sentence is covered by overlapping windows."""

import re
import unicodedata
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from tokenizers import Encoding
from tokenizers.models import BPE

from .feeder import Feeder, Outputs
from .inputs import Features, Inputs, Place
from .kinds import Answers
from .letters import lone_letters
from .messages import UserError
from .rows import TaggedSentence
from .tags import word_starts
from .tokenizing import Truncation, with_overflows

# In raw text a quote or a bracket clings to the next word, and would be the token that its tag is read from.
_OPENING = re.compile(r"""^(["(\[{“‘«]+(?=\w)|'(?=[A-Z][a-z]))""")
SECTION_WORDS, _CONTEXT_WORDS = 8192, 128
_MOST_SIGNS = 8  # on one letter, with which a normaliser may compose a sign that is a word of its own
_composed = partial(unicodedata.normalize, "NFKC")


class _WordPlace(NamedTuple):
    """Where a window has a word. The least is the best: the word's very first token, with the most context."""

    character: int
    lack_of_context: int
    window: int
    position: int
    end: int  # the position after its last token


class TagFeeder(Feeder[TaggedSentence]):
    def inputs(self, rows: list[TaggedSentence]) -> Iterator[Inputs]:
        stand_alone = self.look_up is not None and not self.tokenizing.facts.letter_pattern
        long = [i for i, row in enumerate(rows) if not stand_alone or len(row.words) > self.max_length]
        if self.look_up is not None and (short := sorted(set(range(len(rows))).difference(long))):
            packed, cut = self.look_up.encode([rows[i].words for i in short], self.max_length)
            long += [short[i] for i in cut]
            whole = sorted(set(range(len(short))).difference(cut))
            features = [packed[i] for i in whole] if cut else packed
            numbers = [short[i] for i in whole]
            places = list(map(Place, numbers, self.look_up.positions([rows[i].words for i in numbers])))
            yield Inputs(features, self.count(features), places)
        if usual := [(i, 0) for i in long if len(rows[i].words) <= SECTION_WORDS]:
            yield self._in_windows(rows, usual)
        for i in long:
            if len(rows[i].words) > SECTION_WORDS:
                yield from (self._in_windows(rows, [(i, at)]) for at in range(0, len(rows[i].words), SECTION_WORDS))

    def _in_windows(self, rows: list[TaggedSentence], sections: list[tuple[int, int]]) -> Inputs:
        """Encode the sections that start at these rows and words, each with some of its neighbours' words."""
        firsts = [max(start - _CONTEXT_WORDS, 0) for _, start in sections]
        features, found = self.windows(
            [
                section_of(rows[i], first, start + SECTION_WORDS + _CONTEXT_WORDS)
                for (i, start), first in zip(sections, firsts, strict=True)
            ]
        )
        read: dict[int, list[tuple[int, int, int]]] = defaultdict(list)  # by window: a word's row, position and number
        for (i, start), first, places in zip(sections, firsts, found, strict=True):
            for word, place in enumerate(places[start - first :][:SECTION_WORDS], start):
                read[place.window].append((i, place.position, word))
        columns = [np.transpose(words) for words in read.values()]
        features = [features[window] for window in read]
        return Inputs(
            features, self.count(features), [Place(i[0], positions, words) for i, positions, words in columns]
        )

    def by_row(self, task: Answers[TaggedSentence], rows: list[TaggedSentence], outputs: Outputs) -> list[np.ndarray]:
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
        tags = next((own.shape[1] for own in logits.values()), len(task.classes))
        no_words = np.empty((0, tags), np.float32)
        return [logits.get(row, no_words) for row in range(len(rows))]

    def windows(self, rows: list[TaggedSentence]) -> tuple[list[Features], list[list[_WordPlace]]]:
        """Return the windows of all rows, and the place of each word."""
        sentences = list(map(self._spaced, rows))
        stride = min(self.settings.stride, (self.max_length - 2) // 2)
        backend = self.tokenizing.backend(Truncation(self.max_length, stride))
        lead = " " if isinstance(backend.model, BPE) else ""  # such a word starts with a space
        texts = [lead + "".join(words).removesuffix(" ") for words in sentences]
        starts = [list(accumulate(map(len, words), initial=len(lead))) for words in sentences]
        best: list[dict[int, _WordPlace]] = [{} for _ in rows]
        features: list[Features] = []
        for number, encoding in with_overflows(backend.encode_batch(texts)):
            for word, place in _first_tokens(encoding, len(features), starts[number]):
                best[number][word] = min(best[number].get(word, place), place)
            features.append(self.tokenizing.features(encoding, (texts[number],)))
        places = []
        for row, found in zip(rows, best, strict=True):
            if len(found) < len(row.words):
                raise UserError(f"{row.where}: the tokenizer gives no token of its own to one of the words. Remove it.")
            places.append([found[word] for word in range(len(row.words))])
        return features, places

    def _spaced(self, row: TaggedSentence) -> list[str]:
        """Put a space after each word, but for where the text has none and the tokenizer cuts of itself."""
        words, pattern = list(map(self.tokenizable, row.words)), self.tokenizing.facts.letter_pattern
        if not pattern or row.raw is None:
            return [f"{word} " for word in words]
        starts, lone = word_starts(row.words, row.raw), lone_letters(row.raw, pattern)
        spans = [(start, start + len(word)) for start, word in zip(starts, row.words, strict=True)]
        for i, (own, following) in enumerate(pairwise(spans)):
            is_cut = own[1] == following[0] and (own in lone.items() or following in lone.items())
            before, after = row.raw[max(own[1] - _MOST_SIGNS, 0) : own[1]], words[i + 1][0]
            survives = after.isalnum() or (after.isprintable() and _composed(after) == after)
            if not (is_cut and survives and _composed(before + after) == _composed(before) + _composed(after)):
                words[i] += " "
        return words

    def tokenizable(self, word: str) -> str:
        """Replace a word that the tokenizer would drop, such as a zero-width space, since its tag needs a token."""
        word = _OPENING.sub("", word)
        if word.isalnum() or self.tokenizing.backend().encode(word, add_special_tokens=False).ids:
            return word
        return "?"


def section_of(row: TaggedSentence, start: int, end: int) -> TaggedSentence:
    """Return some of a sentence's words, with their tags and their own part of its text."""
    if start == 0 and end >= len(row.words):
        return row
    starts = word_starts(row.words[: end + 1], row.raw) if row.raw else []
    raw = row.raw and row.raw[starts[start] : starts[end] if end < len(starts) else None]
    return TaggedSentence(row.words[start:end], row.tags and row.tags[start:end], row.where, raw=raw)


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
