"""The five kinds of answer. Each knows what it is asked with, and turns a model's logits into predictions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Generic

import numpy as np

from .classes import Prediction, decode_classes, decode_numbers, decode_vectors
from .rows import Question, Row, TaggedSentence, TextExample
from .settings import AnswerSettings
from .spans import WindowLogits, decode_answer
from .tags import TagDecoder
from .words import Tagger, text_of

Logits = Any  # an item for each row: a row of an array, an array for its words, or a list of windows

ANSWER_TOKENS = 31


class Answers(ABC, Generic[Row]):
    kind: ClassVar[str]  # its name in an export
    ranks: ClassVar[bool] = False  # whether it has next best answers to give
    usual_problem_type: ClassVar[str | None] = None  # for the many published configs that name none

    def __init__(self, settings: AnswerSettings, classes: Sequence[str], problem_type: str | None = None) -> None:
        self.settings = settings
        self.classes = list(classes)
        self.problem_type = problem_type or self.usual_problem_type  # as transformers names it

    @property
    def takes_pairs(self) -> bool | None:
        """Whether an input is two texts. None where the checkpoint does not say, as someone else's does not."""
        return True if self.settings.task == "nli" else self.settings.pair

    @abstractmethod
    def decode(self, rows: list[Row], logits: Logits, top_k: int | None = None) -> list[Prediction]:
        """Turn each row's item of `logits` into its prediction. `top_k` is for a task that `ranks`."""


class ClassAnswers(Answers[TextExample]):
    kind = "classes"
    ranks = True
    usual_problem_type = "single_label_classification"

    @property
    def multi_label(self) -> bool:
        return self.problem_type == "multi_label_classification"

    def decode(self, rows: list[TextExample], logits: np.ndarray, top_k: int | None = None) -> list[Prediction]:
        return decode_classes(logits, self.classes, self.multi_label, top_k)


class NumberAnswers(Answers[TextExample]):
    kind = "number"
    offset, scale = 0.0, 1.0  # from the head's output to the labels' units, until training folds them into the head

    def decode(self, rows: list[TextExample], logits: np.ndarray, top_k: int | None = None) -> list[Prediction]:
        return decode_numbers(logits.astype(float) * self.scale + self.offset)


class VectorAnswers(Answers[TextExample]):
    """What a model with no task head gives. A text's vector stands for its logits."""

    kind = "vector"
    takes_pairs = None

    def decode(self, rows: list[TextExample], logits: np.ndarray, top_k: int | None = None) -> list[Prediction]:
        return decode_vectors(logits)


class TagAnswers(Answers[TaggedSentence]):
    kind = "tags"
    takes_pairs = False

    @cached_property
    def decoder(self) -> TagDecoder:
        return TagDecoder(self.classes, bool(self.settings.well_formed))

    def tagger(self, segment: Callable[[str], str]) -> Tagger:
        return Tagger(self.classes, self.settings.chinese, segment, bool(self.decoder.parsed), self.settings.units)

    def decode(
        self, rows: list[TaggedSentence], logits: list[np.ndarray], top_k: int | None = None
    ) -> list[Prediction]:
        return self.decoder.decode(logits, [row.words for row in rows], list(map(text_of, rows)))


class SpanAnswers(Answers[Question]):
    kind = "span"
    ranks = True
    takes_pairs = True

    def decode(
        self, rows: list[Question], logits: list[list[WindowLogits]], top_k: int | None = None
    ) -> list[Prediction]:
        longest, may_refuse = self.settings.max_answer_length or ANSWER_TOKENS, bool(self.settings.no_answer)
        return [
            decode_answer(windows, row.context, longest, may_refuse, top_k)
            for row, windows in zip(rows, logits, strict=True)
        ]
