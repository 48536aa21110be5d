"""Answering a question with a span of its passage."""

import dataclasses
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import log_softmax

from hf_pretrain.files.sources import Source
from hf_pretrain.messages import UserError, log
from hf_pretrain.tasks.readers import Question, read_questions
from hf_pretrain.tasks.scoring import Scoring
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.task import Prediction, Task

_ANSWER_TOKENS = 31


class WindowLogits(NamedTuple):
    """A model's verdict on all or part of a passage. Position 0 stands for no answer."""

    logits: np.ndarray  # [positions, 2]: for the start and for the end
    first: int  # the position of the passage's first token
    offsets: np.ndarray  # [passage tokens, 2]: where each starts and ends in the passage as given


def located_answers(rows: Iterable[Question]) -> list[str]:
    return [answer.text for row in rows for answer in row.answers or () if answer.start is not None]


class QuestionAnswering(Task[Question]):
    @classmethod
    def learn(cls, settings: TaskSettings, rows: list[Question]) -> Self:
        if not located_answers(rows):
            raise UserError("No training answer is in its passage. Check the file, or data.label_column.")
        if settings.no_answer is None:
            settings = dataclasses.replace(settings, no_answer=any(row.answers == [] for row in rows))
        return cls(settings, ["start", "end"], lenient=True)

    def allowing(self, answer_lengths: list[int]) -> Self:
        """This task with room for nearly all such answers, unless the user has set the limit."""
        longest = self.settings.max_answer_length or max(_ANSWER_TOKENS, int(np.quantile(answer_lengths or 0, 0.99)))
        settings = dataclasses.replace(self.settings, max_answer_length=longest)
        return type(self)(settings, self.classes, lenient=self.lenient)

    @classmethod
    def read(cls, source: Source, settings: TaskSettings) -> Iterator[Question]:
        return read_questions(source, settings.reading, labelled=True)

    @staticmethod
    def label(row: Question, settings: TaskSettings) -> Any:
        return None if row.answers is None else [answer.text for answer in row.answers]

    @staticmethod
    def text(row: Question) -> Hashable:
        return row.question, row.context

    @classmethod
    def group(cls, row: Question) -> Hashable:
        return row.context

    def trainable(self, rows: list[Question]) -> list[Question]:
        return [row for row in rows if not row.answers or located_answers([row])]

    def decode(self, row: Question, windows: list[WindowLogits]) -> Prediction:
        """The best span of any window; or none, if every window prefers no answer."""
        best_logit, best = -np.inf, _no_answer(0.0)
        refusal = (np.inf, 0.0)  # the least logit for no answer, and its probability
        for window in windows:
            probabilities = np.exp(log_softmax(window.logits, axis=0))
            refusal = min(refusal, (window.logits[0].sum(), float(probabilities[0].prod())))
            if not len(window.offsets):
                continue
            logit, first, last = self._best_span(window)
            if logit > best_logit:
                score = probabilities[window.first + first, 0] * probabilities[window.first + last, 1]
                best_logit = logit
                best = _answer(row.context, int(window.offsets[first, 0]), int(window.offsets[last, 1]), float(score))
        if self.settings.no_answer and refusal[0] > best_logit:
            return _no_answer(refusal[1])
        return best

    def _best_span(self, window: WindowLogits) -> tuple[float, int, int]:
        """Its logit, and its first and last token, counted within the passage."""
        longest = self.settings.max_answer_length or _ANSWER_TOKENS
        starts, ends = window.logits[window.first : window.first + len(window.offsets)].T
        reachable = sliding_window_view(np.append(ends, [-np.inf] * (longest - 1)), longest)
        sums = starts[:, None] + reachable  # [first token, further tokens]
        first, further = divmod(int(sums.argmax()), longest)
        return sums.max(), first, first + further

    def guess(self, prediction: Prediction) -> Any:
        return prediction["answer"]

    def any_guess(self, label: Any) -> Any:
        return ""

    def scoring(self, guesses: list[Any], labels: list[Any]) -> Scoring:
        from hf_pretrain.tasks.metrics import AnswerMetric

        note = "The baseline never answers. Chinese is scored by character."
        return Scoring(AnswerMetric(), guesses, labels, [""] * len(labels), ("f1", "exact_match"), note)

    def report(self, scoring: Scoring) -> dict[str, Any]:
        if [] in scoring.labels and not self.settings.no_answer:
            log.warning("Some questions have no answer, but the model always gives one. See data.no_answer.")
        return scoring.report()


def _answer(context: str, start: int, end: int, score: float) -> Prediction:
    answer = context[start:end].lstrip()  # a token may include its space
    return {"answer": answer, "start": end - len(answer), "end": end, "score": score}


def _no_answer(score: float) -> Prediction:
    return {"answer": "", "start": 0, "end": 0, "score": score}
