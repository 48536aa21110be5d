"""Answering a question with a span of its passage."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Self

import numpy as np

from hf_pretrain.data.readers.examples import Example, Question
from hf_pretrain.data.readers.questions import read_questions
from hf_pretrain.data.sources import Source
from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime.classes import Prediction
from hf_pretrain.runtime.kinds import ANSWER_TOKENS, SpanAnswers
from hf_pretrain.runtime.spans import WindowLogits
from hf_pretrain.tasks.scoring import Scoring
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.task import Task
from hf_pretrain.training.results import Results

if TYPE_CHECKING:
    from transformers import PreTrainedConfig


def located_answers(rows: Iterable[Example]) -> list[str]:
    """Return the answers that lie in their passages."""
    answers = (answer for row in rows if isinstance(row, Question) for answer in row.answers or ())
    return [answer.text for answer in answers if answer.start is not None]


class QuestionAnswering(Task[Question], SpanAnswers):
    @classmethod
    def learn(cls, settings: TaskSettings, rows: list[Question]) -> Self:
        if not located_answers(rows):
            raise UserError("No training answer is in its passage. Check the file, or data.label_column.")
        if settings.no_answer is None:
            settings = dataclasses.replace(settings, no_answer=any(row.answers == [] for row in rows))
        return cls(settings, ["start", "end"], lenient=True)

    def with_max_answer_length(self, answer_lengths: list[int]) -> Self:
        """Return this task with room for nearly all answers of these lengths, unless the user has set the limit."""
        longest = self.settings.max_answer_length or max(ANSWER_TOKENS, int(np.quantile(answer_lengths or 0, 0.99)))
        return self.with_settings(max_answer_length=longest)

    def fits_head(self, config: "PreTrainedConfig") -> bool:
        return True  # a span head means the same whatever it was trained on

    @classmethod
    def read(cls, source: Source, settings: TaskSettings) -> Iterator[Question]:
        return read_questions(source, settings.reading, labelled=True)

    def read_unlabelled(self, source: Source, segment: Callable[[str], str]) -> Iterator[Question]:
        return read_questions(source, self.settings.reading, labelled=False)

    @staticmethod
    def label(row: Question, settings: TaskSettings) -> list[str] | None:
        return None if row.answers is None else [answer.text for answer in row.answers]

    @staticmethod
    def text(row: Question) -> Hashable:
        return row.question, row.context

    @classmethod
    def group(cls, row: Question) -> Hashable:
        return row.context

    def trainable(self, rows: list[Question]) -> list[Question]:
        return [row for row in rows if not row.answers or located_answers([row])]

    def scaled(self, logits: list[list[WindowLogits]], factor: float) -> list[list[WindowLogits]]:
        return [[window._replace(logits=factor * window.logits) for window in windows] for windows in logits]

    def guess(self, prediction: Prediction) -> str:
        return prediction["answer"]

    def any_guess(self, label: object) -> str:
        return ""

    def scoring(self, guesses: list[str], labels: list[list[str]]) -> Scoring[str, list[str]]:
        from hf_pretrain.tasks.metrics import AnswerMetric, are_chinese

        in_chinese = are_chinese(labels)
        note = f"The baseline never answers. Answers are scored as in {'CMRC 2018' if in_chinese else 'SQuAD'}."
        silence = [""] * len(labels)
        return Scoring(
            AnswerMetric(), guesses, labels, silence, ("f1", "exact_match"), note, {"in_chinese": in_chinese}
        )

    def report(self, scoring: Scoring) -> Results:
        if [] in scoring.labels and not self.settings.no_answer:
            log.warning("Some questions have no answer, but the model always gives one. See data.no_answer.")
        return scoring.report()
