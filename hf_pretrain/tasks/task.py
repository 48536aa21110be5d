"""A task without a model: its rows, its labels, and how guesses are scored. `codec.py` joins it to a model."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

from transformers import PreTrainedConfig

from hf_pretrain.files.sources import Source
from hf_pretrain.tasks.labels import LabelMatcher
from hf_pretrain.tasks.scoring import Scoring
from hf_pretrain.tasks.settings import TaskSettings

Row = TypeVar("Row")  # one of the readers' examples
Prediction = dict[str, Any]  # one line of `predict`


class Task(ABC, Generic[Row]):
    """The class reads rows. An instance has labels too: `learn` takes them from rows, and `from_config` from a model.

    A `lenient` task scores labels that it lacks as errors, however many there are.
    """

    def __init__(
        self, settings: TaskSettings, classes: Sequence[str], problem_type: str | None = None, lenient: bool = False
    ) -> None:
        self.settings = settings
        self.classes = list(classes)
        self.problem_type = problem_type  # as transformers names it
        self.lenient = lenient

    @classmethod
    def from_config(cls, settings: TaskSettings, config: PreTrainedConfig) -> Self:
        return cls(settings, [config.id2label[i] for i in range(config.num_labels)], config.problem_type)

    @classmethod
    @abstractmethod
    def learn(cls, settings: TaskSettings, rows: list[Row]) -> Self:
        """The task of these labelled rows, with the settings that follow from them."""

    @classmethod
    @abstractmethod
    def read(cls, source: Source, settings: TaskSettings) -> Iterator[Row]:
        """The rows of a file that has labels."""

    @classmethod
    def settings_after(cls, settings: TaskSettings, rows: list[Row]) -> TaskSettings:
        """How to read the other splits, once these rows have been read."""
        return settings

    @staticmethod
    @abstractmethod
    def label(row: Row, settings: TaskSettings) -> Any:
        """What the row is scored against; None if it has nothing."""

    @staticmethod
    @abstractmethod
    def text(row: Row) -> Hashable:
        """What a model sees of the row."""

    @classmethod
    def group(cls, row: Row) -> Hashable:
        """Rows of one group stay on one side of a split."""
        return cls.text(row)

    @staticmethod
    def stratum(row: Row) -> Any:
        """A sortable value whose distribution a split keeps."""
        return 0

    def trainable(self, rows: list[Row]) -> list[Row]:
        """Those of the labelled rows that a model can learn from."""
        return rows

    @cached_property
    def matcher(self) -> LabelMatcher:
        return LabelMatcher(self.classes, self.settings.label_map)

    @cached_property
    def class_ids(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.classes)}

    @abstractmethod
    def guess(self, prediction: Prediction) -> Any:
        """The part of a prediction that is scored."""

    @abstractmethod
    def scoring(self, guesses: list[Any], labels: list[Any]) -> Scoring: ...

    def score(self, predicted: Iterable[tuple[Row, Prediction]]) -> Scoring:
        guesses, labels = [], []
        for row, prediction in predicted:
            if (label := self.label(row, self.settings)) is not None:
                guesses.append(self.guess(prediction))
                labels.append(label)
        return self.scoring(guesses, labels)

    def dry_run(self, rows: Iterable[Row]) -> Scoring:
        """The rows beside arbitrary guesses. Labels that do not fit are found now, rather than after training."""
        labels = [label for row in rows if (label := self.label(row, self.settings)) is not None]
        return self.scoring([self.any_guess(label) for label in labels], labels)

    def any_guess(self, label: Any) -> Any:
        return label

    def report(self, scoring: Scoring) -> dict[str, Any]:
        return scoring.report()
