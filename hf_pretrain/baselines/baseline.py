"""What the baselines share. A task decodes their logits as it does a network's, so the results have one shape."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, Self

from hf_pretrain.baselines.linear import Linear
from hf_pretrain.baselines.tfidf import Tfidf
from hf_pretrain.data import chinese
from hf_pretrain.data.sources import Source
from hf_pretrain.encoding.codec import chunks_of
from hf_pretrain.messages import UserError
from hf_pretrain.tasks.settings import TRAINING_ONLY, TaskSettings
from hf_pretrain.tasks.task import Prediction, Row, Task
from hf_pretrain.training.recipe import Recipe

_ROWS_AT_ONCE = 512


@dataclass
class Baseline(ABC, Generic[Row]):
    """These fields are all that a baseline knows, and all that is saved."""

    task: Task[Row]
    vocabularies: dict[str, Tfidf]
    linear: Linear
    pair: bool = False  # whether it reads two texts
    segmenter: str | None = None  # which splits raw Chinese into the words that get tags

    @classmethod
    @abstractmethod
    def fit(cls, task: Any, rows: list[Row]) -> Self: ...

    @abstractmethod
    def logits(self, rows: list[Row]) -> Any:
        """In the form that the task decodes."""

    @property
    def parameters(self) -> int:
        return self.linear.weights.size + self.linear.bias.size

    @property
    def settings(self) -> TaskSettings:
        return self.task.settings

    @property
    def segment(self) -> Callable[[str], str]:
        return chinese.segmenter(self.segmenter)

    def read(self, source: Source) -> Iterator[Row]:
        return self.task.read_unlabelled(source, self.segment)

    def predict(self, rows: list[Row], top_k: int | None = None) -> list[Prediction]:
        chunks = chunks_of(rows, _ROWS_AT_ONCE)
        return [prediction for chunk in chunks for prediction in self.task.decode(chunk, self.logits(chunk), top_k)]

    def predictions(self, rows: Iterable[Row]) -> Iterator[tuple[Row, Prediction]]:
        for chunk in chunks_of(rows):
            yield from zip(chunk, self.predict(chunk), strict=True)

    def evaluate(self, rows: Iterable[Row]) -> dict[str, Any]:
        """The same results as a network's."""
        return self.task.evaluate(self.predictions(rows)) | {"truncated": 0, "unknown_tokens": None}

    def using(self, recipe: Recipe) -> Self:
        """With the recipe's `data` settings laid over those that it has."""
        task, given = self.task, recipe.read("data", TaskSettings, without=("task", *TRAINING_ONLY))
        return replace(self, task=type(task)(replace(task.settings, **given), task.classes, task.problem_type))

    def in_int8(self) -> Self:
        raise UserError("int8 is for networks, and this is a TF-IDF baseline. Leave it out.")

    def report_truncation(self, what: str) -> int:
        """A baseline reads a text of any length."""
        return 0
