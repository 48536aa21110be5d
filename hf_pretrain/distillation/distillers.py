"""How each kind of task is taught. An answer owes nothing to a tokenizer, so any two models can share it.

| task             | a row's answer                                        | the student's label      |
| classes          | the logits, [classes]                                 | their probabilities      |
| a number         | it, [1]                                               | it                       |
| tags             | the logits of each word, [words, tags]                | the likeliest sequence   |
| a span           | its first and last character, and its probability     | that span                |
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any, ClassVar, Generic, NamedTuple

import numpy as np
import torch.nn.functional as F
from scipy.special import softmax
from torch import Tensor, nn
from transformers import PreTrainedModel

from hf_pretrain.data.readers.examples import Answer, Question, Row, TaggedSentence, TextExample
from hf_pretrain.encoding.network import Network
from hf_pretrain.finetuning.convex import LINKS
from hf_pretrain.runtime.inputs import Features
from hf_pretrain.runtime.schemes import parse_tag
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.labels import WITHHELD
from hf_pretrain.tasks.qa import QuestionAnswering
from hf_pretrain.tasks.regression import Regression
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.tasks.task import Task
from hf_pretrain.training.method import Method, Step

Answers = Sequence[np.ndarray]  # one for each row

_FACTORS = np.linspace(0, 1.5, 16)  # of logits, which also undo a model's overconfidence
_FRACTIONS = np.linspace(0, 1, 21)
_LEAST_PROBABILITY = 1e-3  # of the right span, where neither model has found it


class Weights(NamedTuple):
    teacher: float
    untaught: float


class TaskDistiller(ABC, Generic[Row]):
    """`task` has the student's classes. All rows that a distiller returns are labelled in those very names."""

    in_half_precision: ClassVar[bool] = True  # whether three digits are enough for an answer
    candidates: ClassVar[list[Weights]] = [Weights(*pair) for pair in product(_FACTORS, _FACTORS)]

    def __init__(self, task: Task[Row]) -> None:
        self.task = task

    def ask(self, network: Network[Row], rows: list[Row]) -> Answers:
        """Return a network's logits in our classes. One that it has never met is as unlikely as its least likely."""
        logits, theirs = network.logits(rows), network.task.classes
        if theirs == self.task.classes:
            return logits
        meanings = self.task.matcher.class_of(theirs)
        columns = [meanings.index(name) if name in meanings else len(theirs) for name in self.task.classes]
        return [np.concatenate([row, row.min(-1, keepdims=True)], axis=-1)[..., columns] for row in logits]

    @abstractmethod
    def labelled(self, row: Row, answer: np.ndarray) -> Row:
        """Return the row with the answer as its label."""

    def with_canonical_labels(self, rows: list[Row]) -> list[Row]:
        """Return the user's labelled rows under the names of `task`'s classes."""
        return rows

    @abstractmethod
    def log_likelihoods(self, of_teacher: Answers, of_untaught: Answers, rows: list[Row]) -> list[float]:
        """Return the log-likelihood of the rows' canonical labels under each of the `candidates`."""

    def blend(self, weights: Weights, of_teacher: np.ndarray, of_untaught: np.ndarray) -> np.ndarray:
        return weights.teacher * of_teacher + weights.untaught * of_untaught

    def student_task(self, rows: list[Row]) -> Task[Row]:
        """Return the student's task, given some of the rows that it learns from."""
        return self.task

    def with_soft_labels(self, features: list[Features], rows: list[Row], answers: Answers | None) -> list[Features]:
        """Return the examples of labelled `rows` as the student learns them, given the `answers` behind the labels."""
        return features

    def method(self) -> Method:
        return Method()

    def _blend_log_likelihoods(
        self, problem_type: str, first: np.ndarray, second: np.ndarray, targets: np.ndarray
    ) -> list[float]:
        loss = LINKS[problem_type].loss
        return [-loss(self.blend(weights, first, second), targets).sum() for weights in self.candidates]


class SoftLabels(Method):
    """Cross-entropy with a probability for each class, after Hinton, Vinyals and Dean (2015)."""

    def count_labels(self, model: PreTrainedModel, inputs: Mapping[str, Tensor]) -> None:
        return None

    def loss(self, model: nn.Module, inputs: Mapping[str, Tensor], step: Step) -> Tensor:
        logits = model(**{name: values for name, values in inputs.items() if name != "labels"}).logits
        return F.cross_entropy(logits.float(), inputs["labels"])


class ClassDistiller(TaskDistiller[TextExample]):
    task: Classification

    def labelled(self, row: TextExample, answer: np.ndarray) -> TextExample:
        return self._with_classes(row, np.flatnonzero(answer > 0) if self.task.multi_label else [int(answer.argmax())])

    def with_canonical_labels(self, rows: list[TextExample]) -> list[TextExample]:
        known = self.task.trainable(rows)
        return list(map(self._with_classes, known, self.task.label_ids(known)))

    def _with_classes(self, row: TextExample, ids: Iterable[int]) -> TextExample:
        names = tuple(self.task.classes[i] for i in ids)
        return replace(row, label=names if self.task.multi_label else names[0])

    def _indicators(self, rows: list[TextExample]) -> np.ndarray:
        labels = [row.label if isinstance(row.label, tuple) else (str(row.label),) for row in rows]
        return self.task.indicators([[self.task.class_ids[name] for name in names] for names in labels])

    def log_likelihoods(self, of_teacher: Answers, of_untaught: Answers, rows: list[TextExample]) -> list[float]:
        first, second = np.stack(of_teacher), np.stack(of_untaught)
        return self._blend_log_likelihoods(str(self.task.problem_type), first, second, self._indicators(rows))

    def with_soft_labels(
        self, features: list[Features], rows: list[TextExample], answers: Answers | None
    ) -> list[Features]:
        link = LINKS[str(self.task.problem_type)]
        targets = self._indicators(rows) if answers is None else link.predict(np.stack(answers))
        return [item | {"labels": target} for item, target in zip(features, targets, strict=True)]

    def method(self) -> Method:
        return Method() if self.task.multi_label else SoftLabels()  # the head's binary loss takes probabilities itself


class NumberDistiller(TaskDistiller[TextExample]):
    in_half_precision = False
    candidates: ClassVar = [Weights(fraction, 1 - fraction) for fraction in _FRACTIONS]

    def ask(self, network: Network[TextExample], rows: list[TextExample]) -> Answers:
        return [np.array([prediction["label"]]) for prediction in network.predict(rows)]

    def labelled(self, row: TextExample, answer: np.ndarray) -> TextExample:
        return replace(row, label=float(answer[0]))

    def log_likelihoods(self, of_teacher: Answers, of_untaught: Answers, rows: list[TextExample]) -> list[float]:
        """Assume normal errors, of the variance that suits each candidate best."""
        values = np.array([[row.label] for row in rows])
        errors = -np.array(
            self._blend_log_likelihoods("regression", np.stack(of_teacher), np.stack(of_untaught), values)
        )
        return list(-len(rows) / 2 * np.log(errors + 1e-30))

    def student_task(self, rows: list[TextExample]) -> Task[TextExample]:
        return Regression.learn(self.task.settings, rows)  # with their mean and deviation


class TagDistiller(TaskDistiller[TaggedSentence]):
    task: Tagging

    def labelled(self, row: TaggedSentence, answer: np.ndarray) -> TaggedSentence:
        return self._with_tags(row, [self.task.classes[i] for i in self.task.decoder.best_ids(answer)])

    def with_canonical_labels(self, rows: list[TaggedSentence]) -> list[TaggedSentence]:
        tags = ([self.task.classes[i] if i >= 0 else WITHHELD for i in ids] for ids in self.task.label_ids(rows))
        return list(map(self._with_tags, rows, tags))

    def _with_tags(self, row: TaggedSentence, tags: list[str]) -> TaggedSentence:
        """Tag a row. An entity that opens with I- gets its B-, so a teacher and a file of two schemes teach alike."""
        opened, previous = [], ("O", "")
        for tag in tags:
            place, kind = parse_tag(tag)
            continues = previous[0] != "O" and previous[1] == kind
            opened.append(self._openings.get(kind, tag) if place == "I" and not continues else tag)
            previous = place, kind
        return replace(row, tags=opened)

    @cached_property
    def _openings(self) -> dict[str, str]:
        """The B- tag of each kind of entity, where the tags do not mark ends."""
        parsed = {tag: parse_tag(tag) for tag in self.task.classes}
        if any(place in "ES" for place, _ in parsed.values()):
            return {}
        return {kind: tag for tag, (place, kind) in parsed.items() if place == "B"}

    def log_likelihoods(self, of_teacher: Answers, of_untaught: Answers, rows: list[TaggedSentence]) -> list[float]:
        ids = np.array([self.task.class_ids.get(tag, -1) for row in rows for tag in row.tags or ()])
        indicators = (ids[:, None] == np.arange(len(self.task.classes))).astype(np.float32)
        first, second = np.concatenate(of_teacher), np.concatenate(of_untaught)
        return self._blend_log_likelihoods("single_label_classification", first, second, indicators)


class SpanDistiller(TaskDistiller[Question]):
    candidates = NumberDistiller.candidates

    def ask(self, network: Network[Question], rows: list[Question]) -> Answers:
        return [np.array([found["start"], found["end"], found["score"]]) for found in network.predict(rows)]

    def labelled(self, row: Question, answer: np.ndarray) -> Question:
        start, end = int(answer[0]), int(answer[1])
        return replace(row, answers=[Answer(row.context[start:end], start)] if end > start else [])

    def blend(self, weights: Weights, of_teacher: np.ndarray, of_untaught: np.ndarray) -> np.ndarray:
        """Choose the likelier span under the mixture of the two."""
        return of_teacher if weights.teacher * of_teacher[2] >= weights.untaught * of_untaught[2] else of_untaught

    def log_likelihoods(self, of_teacher: Answers, of_untaught: Answers, rows: list[Question]) -> list[float]:
        first, second = self._chances(of_teacher, rows), self._chances(of_untaught, rows)
        return [np.log(a * first + b * second + _LEAST_PROBABILITY).sum() for a, b in self.candidates]

    def _chances(self, answers: Answers, rows: list[Question]) -> np.ndarray:
        """Return the probability that a model gives the right span, where that is its best, and otherwise 0."""
        chances = []
        for row, answer in zip(rows, answers, strict=True):
            right = [each.text.strip() for each in row.answers or ()] or [""]
            chances.append(answer[2] * (row.context[int(answer[0]) : int(answer[1])] in right))
        return np.array(chances)


DISTILLERS: dict[type[Task[Any]], type[TaskDistiller[Any]]] = {
    Classification: ClassDistiller,
    Regression: NumberDistiller,
    Tagging: TagDistiller,
    QuestionAnswering: SpanDistiller,
}


def fit_blend(distiller: TaskDistiller[Row], of_teacher: Answers, of_untaught: Answers, rows: list[Row]) -> Weights:
    """Average the candidates under their posterior. With few rows that stays near an even blend, unlike the best."""
    posterior = softmax(distiller.log_likelihoods(of_teacher, of_untaught, rows))
    return Weights(*(posterior @ np.array(distiller.candidates)).tolist())
