"""A whole text or a pair as one input: for classes, for a number, or just for its vector."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
from tokenizers import Encoding

from .feeder import Feeder, Outputs
from .inputs import Inputs, Place
from .kinds import Answers
from .rows import TextExample
from .tokenizing import Truncation
from .windows import TokenizedText, join_logits, windows_of

_WINDOWS_AT_ONCE = 256


class SequenceFeeder(Feeder[TextExample]):
    """Training reads the start of a long text. With `data.windows`, predicting reads all of it."""

    def first_windows(self, rows: list[TextExample]) -> tuple[Inputs, list[int]]:
        """Encode each row as one input, and return the numbers of those that were cut too."""
        if self.look_up is None or _has_pairs(rows):
            return self._tokenized(rows)[:2]
        texts = self._prepared([row.text for row in rows])
        # Other white space is for the tokenizer to judge.
        packed, cut = self.look_up.encode([text.split(" ") for text in texts], self.max_length)
        return Inputs(packed, self.count(packed, len(cut), texts)), cut

    def _prepared(self, texts: list[str]) -> list[str]:
        return self.clipped(texts) if self.segment is str else list(map(self.segment, self.clipped(texts)))

    def _tokenized(self, rows: list[TextExample]) -> tuple[Inputs, list[int], list[Encoding]]:
        texts = self._prepared([row.text for row in rows])
        parts = [texts]
        if _has_pairs(rows):  # shortened, or each overflow is paired with each other
            pairs = self._prepared([row.pair or "" for row in rows])
            parts = [self.shortened(part, self.max_length) for part in (texts, pairs)]
        given = list(zip(*parts, strict=True))
        backend = self.tokenizing.backend(Truncation(self.max_length))
        encodings = backend.encode_batch(given if len(parts) == 2 else texts)
        features = list(map(self.tokenizing.features, encodings, given))
        cut = [i for i, encoding in enumerate(encodings) if encoding.overflowing]
        return Inputs(features, self.count(features, len(cut), texts)), cut, encodings

    def inputs(self, rows: list[TextExample]) -> Iterator[Inputs]:
        first, cut = self.first_windows(rows)
        if not (cut and self.settings.windows):
            yield first
            return
        yield first._replace(counts=first.counts._replace(truncated=0))
        windows = ((Place(i), window) for i in cut for window in self._windows(rows[i]))
        while some := list(islice(windows, _WINDOWS_AT_ONCE)):
            inputs, _ = self.first_windows([window for _, window in some])
            yield Inputs(inputs.features, inputs.counts._replace(truncated=0), [place for place, _ in some])

    def _windows(self, row: TextExample) -> Iterator[TextExample]:
        parts, untruncated = [row.text] if row.pair is None else [row.text, row.pair], self.tokenizing.untruncated
        texts = [TokenizedText.of(self.segment(part), lambda text: untruncated([text])[0]) for part in parts]
        # [CLS] and [SEP], and any prompt
        added = len(self.tokenizing.backend().encode("a", None if row.pair is None else "a")) - len(parts)
        for text, *pair in windows_of(texts, max(self.max_length - added, len(parts)), self.settings.stride):
            yield TextExample(text, pair[0] if pair else None, None, row.where, None)

    def by_row(self, task: Answers[TextExample], rows: list[TextExample], outputs: Outputs) -> np.ndarray:
        logits = np.asarray(outputs[0][1])  # [rows, labels]
        if len(outputs) == 1:
            return logits
        windows = defaultdict(list)
        for places, found in outputs[1:]:
            for place, own in zip(places, found, strict=True):
                windows[place.row].append(own)
        problem_type = "regression" if logits.shape[1] == 1 else task.problem_type
        for row, each in windows.items():
            logits[row] = join_logits(np.stack(each), problem_type) if len(each) > 1 else logits[row]
        return logits


class VectorFeeder(SequenceFeeder):
    """A text's vector is pooled from its own tokens, without the added [CLS] and [SEP].

    A sentence encoder has a `prompt`, if only an empty one, and pools every token as sentence-transformers does.
    """

    prompt: str | None = None

    def inputs(self, rows: list[TextExample]) -> Iterator[Inputs]:
        if self.prompt is None:
            inputs, _, encodings = self._tokenized(rows)
            pooled = [np.flatnonzero(np.equal(encoding.special_tokens_mask, 0)) for encoding in encodings]
        else:
            inputs, _ = self.first_windows([replace(row, text=self.prompt + row.text) for row in rows])
            pooled = [np.arange(len(item["input_ids"])) for item in inputs.features]
        yield inputs._replace(places=[Place(row, positions) for row, positions in enumerate(pooled)])


def _has_pairs(rows: list[TextExample]) -> bool:
    return [row.pair for row in rows].count(None) < len(rows)
