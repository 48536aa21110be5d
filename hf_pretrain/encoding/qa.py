"""The windows over a question's passage, with where each has the answer."""

import numpy as np

from hf_pretrain.encoding.codec import Codec
from hf_pretrain.messages import log
from hf_pretrain.runtime.feeder_questions import QuestionFeeder
from hf_pretrain.runtime.inputs import Counts, Features, Place
from hf_pretrain.runtime.rows import Question
from hf_pretrain.tasks.task import Task


class QuestionAnsweringCodec(Codec[Question], QuestionFeeder):
    auto_class = "AutoModelForQuestionAnswering"
    usual_length = 384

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
