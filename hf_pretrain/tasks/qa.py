"""Answering a question with a span of its passage."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import log_softmax

from hf_pretrain.data.readers import Question, read_questions
from hf_pretrain.data.sources import Source
from hf_pretrain.messages import UserError, log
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
    ranks = True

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

    def read_unlabelled(self, source: Source, segment: Callable[[str], str]) -> Iterator[Question]:
        return read_questions(source, self.settings.reading, labelled=False)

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

    def decode(
        self, rows: list[Question], logits: list[list[WindowLogits]], top_k: int | None = None
    ) -> list[Prediction]:
        predictions = []
        for row, windows in zip(rows, logits, strict=True):
            answers = self._best_answers(row, windows, top_k or 1)
            predictions.append(answers[0] | {"top_k": answers} if top_k else answers[0])
        return predictions

    def _best_answers(self, row: Question, windows: list[WindowLogits], count: int) -> list[Prediction]:
        """The best distinct spans of any window. No answer competes with the least logit that any gives it."""
        candidates, refusals = [], []  # each a logit and its answer
        for window in windows:
            probabilities = np.exp(log_softmax(window.logits, axis=0))
            refusals.append((window.logits[0].sum(), float(probabilities[0].prod())))
            for logit, first, last in self._best_spans(window, count):
                score = probabilities[window.first + first, 0] * probabilities[window.first + last, 1]
                start, end = int(window.offsets[first, 0]), int(window.offsets[last, 1])
                candidates.append((logit, _answer(row.context, start, end, float(score))))
        if self.settings.no_answer and refusals:
            logit, score = min(refusals)
            candidates.append((logit, _no_answer(score)))
        distinct: dict[tuple[int, int], Prediction] = {}
        for _, answer in sorted(candidates, key=lambda candidate: -candidate[0]):
            distinct.setdefault((answer["start"], answer["end"]), answer)
        return list(distinct.values())[:count] or [_no_answer(0.0)]

    def _best_spans(self, window: WindowLogits, count: int) -> Iterator[tuple[float, int, int]]:
        """Each one's logit, and its first and last token, counted within the passage."""
        if not len(window.offsets):
            return
        longest = self.settings.max_answer_length or _ANSWER_TOKENS
        starts, ends = window.logits[window.first : window.first + len(window.offsets)].T
        reachable = sliding_window_view(np.append(ends, [-np.inf] * (longest - 1)), longest)
        sums = starts[:, None] + reachable  # [first token, further tokens]
        for _ in range(count):
            first, further = divmod(int(sums.argmax()), longest)
            if sums[first, further] == -np.inf:
                return
            yield sums[first, further], first, first + further
            sums[first, further] = -np.inf

    def scaled(self, logits: list[list[WindowLogits]], factor: float) -> list[list[WindowLogits]]:
        return [[window._replace(logits=factor * window.logits) for window in windows] for windows in logits]

    def guess(self, prediction: Prediction) -> Any:
        return prediction["answer"]

    def any_guess(self, label: Any) -> Any:
        return ""

    def scoring(self, guesses: list[Any], labels: list[Any]) -> Scoring:
        from hf_pretrain.tasks.metrics import AnswerMetric, are_chinese

        options = {"in_chinese": are_chinese(labels)}
        note = (
            f"The baseline never answers. Answers are scored as in {'CMRC 2018' if options['in_chinese'] else 'SQuAD'}."
        )
        return Scoring(AnswerMetric(), guesses, labels, [""] * len(labels), ("f1", "exact_match"), note, options)

    def report(self, scoring: Scoring) -> dict[str, Any]:
        if [] in scoring.labels and not self.settings.no_answer:
            log.warning("Some questions have no answer, but the model always gives one. See data.no_answer.")
        return scoring.report()


def _answer(context: str, start: int, end: int, score: float) -> Prediction:
    answer = context[start:end].lstrip()  # a token may include its space
    return {"answer": answer, "start": end - len(answer), "end": end, "score": score}


def _no_answer(score: float) -> Prediction:
    return {"answer": "", "start": 0, "end": 0, "score": score}
