"""A question is paired with its passage. A long passage is covered by overlapping windows."""

from collections.abc import Iterator

import numpy as np

from hf_pretrain.data.readers.examples import Question
from hf_pretrain.encoding.codec import Codec, Outputs
from hf_pretrain.encoding.inputs import Counts, Features, Inputs, Place
from hf_pretrain.messages import UserError, log
from hf_pretrain.models.layer_span_scorer import QUESTION_TOKENS
from hf_pretrain.runtime.spans import WindowLogits
from hf_pretrain.tasks.task import Task

_ENCODED_TOGETHER = 256  # rows
_LONGEST_PASSAGE = 1_000_000  # characters: a long novel


class QuestionAnsweringCodec(Codec[Question]):
    auto_class = "AutoModelForQuestionAnswering"
    usual_length = 384
    truncation = "have a question that was cut, to leave room for the passage"

    def examples(self, task: Task[Question], rows: list[Question]) -> tuple[list[Features], Counts]:
        """Encode the windows. One that lacks the whole answer points at its first token, as if there were none."""
        features, found, counts = [], set(), Counts()
        for inputs in self.inputs(rows):
            counts = counts.plus(inputs.counts)
            for item, place in zip(inputs.features, inputs.places, strict=True):
                if span := self._answer_positions(rows[place.row], place):
                    found.add(place.row)
                start, end = map(np.asarray, span or (0, 0))
                features.append(item | {"start_positions": start, "end_positions": end})
        if lost := [row for i, row in enumerate(rows) if row.answers and i not in found]:
            log.warning(
                f"{len(lost):,} training answers fit in no window (the first is {lost[0].where}). "
                "Raise data.stride or data.max_length."
            )
        return features, counts

    def _answer_positions(self, row: Question, window: Place) -> tuple[int, int] | None:
        answer = next((answer for answer in row.answers or () if answer.start is not None), None)
        if answer is None or answer.start is None or (offsets := window.units) is None:
            return None
        begins = answer.start + len(answer.text) - len(answer.text.lstrip())
        ends = answer.start + len(answer.text.rstrip())
        inside = np.flatnonzero((offsets[:, 1] > begins) & (offsets[:, 0] < ends))
        if not len(inside):
            return None
        # What the window misses of the answer may have no tokens: a zero-width space, say.
        missed = row.context[begins : offsets[0, 0]] + row.context[offsets[-1, 1] : ends]
        if missed and self.tokenizer.tokenize(missed):
            return None
        return window.positions[inside[0]], window.positions[inside[-1]]

    def inputs(self, rows: list[Question]) -> Iterator[Inputs]:
        question_room = min(QUESTION_TOKENS, self.max_length // 3)
        passage_room = self.max_length - question_room - self.tokenizer.num_special_tokens_to_add(pair=True)
        for start in range(0, len(rows), _ENCODED_TOGETHER):
            chunk = rows[start : start + _ENCODED_TOGETHER]
            if long := next((row for row in chunk if len(row.context) > _LONGEST_PASSAGE), None):
                raise UserError(f"{long.where}: a passage may have {_LONGEST_PASSAGE:,} characters. Cut it in parts.")
            passages = [self.segment(row.context) for row in chunk]
            questions = [self.segment(row.question.strip()) for row in chunk]
            fitted = self.shortened(questions, question_room)  # the tokenizer panics if less than the stride is left
            stride = min(self.settings.stride, passage_room // 2)
            encoded = self.tokenize(
                fitted, passages, truncation="only_second", stride=stride, return_overflowing_tokens=True
            )
            places = []
            for row, encoding in zip(encoded["overflow_to_sample_mapping"], encoded.encodings, strict=True):
                positions = [position for position, part in enumerate(encoding.sequence_ids) if part == 1]
                offsets = np.array(encoding.offsets, int).reshape(-1, 2)[positions]
                if len(passages[row]) != len(chunk[row].context) and positions:
                    offsets = _before_segmenting(offsets, passages[row], chunk[row].context)
                places.append(Place(start + row, positions, offsets))
            features, truncated = self.features(encoded), sum(map(str.__ne__, fitted, questions))
            yield Inputs(features, self.count(features, truncated, questions), places)

    def by_row(self, rows: list[Question], outputs: Outputs) -> list[list[WindowLogits]]:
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
