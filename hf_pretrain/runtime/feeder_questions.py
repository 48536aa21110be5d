"""A question is paired with its passage. A long passage is covered by overlapping windows."""

from collections.abc import Iterator

import numpy as np

from .feeder import Feeder, Outputs
from .inputs import Inputs, Place
from .kinds import Answers
from .messages import UserError
from .rows import Question
from .spans import WindowLogits
from .tokenizing import Truncation, with_overflows

_QUESTION_TOKENS = 64  # all that the span scorer reads
_ENCODED_TOGETHER = 256  # rows
_LONGEST_PASSAGE = 1_000_000  # characters: a long novel


class QuestionFeeder(Feeder[Question]):
    truncation = "have a question that was cut, to leave room for the passage"

    def inputs(self, rows: list[Question]) -> Iterator[Inputs]:
        question_room = min(_QUESTION_TOKENS, self.max_length // 3)
        passage_room = self.max_length - question_room - self.tokenizing.backend().num_special_tokens_to_add(True)
        stride = min(self.settings.stride, passage_room // 2)
        backend = self.tokenizing.backend(Truncation(self.max_length, stride, "only_second"))
        for start in range(0, len(rows), _ENCODED_TOGETHER):
            chunk = rows[start : start + _ENCODED_TOGETHER]
            if long := next((row for row in chunk if len(row.context) > _LONGEST_PASSAGE), None):
                raise UserError(f"{long.where}: a passage may have {_LONGEST_PASSAGE:,} characters. Cut it in parts.")
            passages = [self.segment(row.context) for row in chunk]
            questions = [self.segment(row.question.strip()) for row in chunk]
            fitted = self.shortened(questions, question_room)  # the tokenizer panics if less than the stride is left
            pairs = list(zip(fitted, passages, strict=True))
            features, places = [], []
            for row, encoding in with_overflows(backend.encode_batch(pairs)):
                features.append(self.tokenizing.features(encoding, pairs[row]))
                positions = [position for position, part in enumerate(encoding.sequence_ids) if part == 1]
                offsets = np.array(encoding.offsets, int).reshape(-1, 2)[positions]
                if len(passages[row]) != len(chunk[row].context) and positions:
                    offsets = _before_segmenting(offsets, passages[row], chunk[row].context)
                places.append(Place(start + row, positions, offsets))
            truncated = sum(map(str.__ne__, fitted, questions))
            yield Inputs(features, self.count(features, truncated, questions), places)

    def by_row(self, task: Answers[Question], rows: list[Question], outputs: Outputs) -> list[list[WindowLogits]]:
        by_row: list[list[WindowLogits]] = [[] for _ in rows]
        for places, found in outputs:
            for (row, positions, offsets), logits in zip(places, found, strict=True):
                assert offsets is not None
                by_row[row].append(WindowLogits(logits, positions[0] if len(positions) else 0, offsets))
        return by_row


def _before_segmenting(offsets: np.ndarray, segmented: str, original: str) -> np.ndarray:
    """Map offsets back to the original text. A segmenter only adds spaces, so all other characters pair up."""
    after = np.flatnonzero([character != " " for character in segmented])
    before = np.flatnonzero([character != " " for character in original])
    first = np.minimum(np.searchsorted(after, offsets[:, 0]), len(before) - 1)
    last = np.searchsorted(after, offsets[:, 1]) - 1
    return np.stack([before[first], before[last] + 1], axis=1)
