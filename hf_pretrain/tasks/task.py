"""A task without a model: its rows, its labels, and how guesses are scored."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from hf_pretrain.data.readers.examples import Row
from hf_pretrain.data.sources import Source
from hf_pretrain.messages import log
from hf_pretrain.runtime.classes import Prediction
from hf_pretrain.runtime.kinds import Answers
from hf_pretrain.runtime.kinds import Logits as Logits
from hf_pretrain.tasks.labels import LabelMatcher
from hf_pretrain.tasks.scoring import Scoring
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.training.results import Results

if TYPE_CHECKING:  # an export is predicted without transformers
    from transformers import PreTrainedConfig


class Task(Answers[Row]):
    """The class reads rows. An instance has labels too: `learn` takes them from rows, and `from_config` from a model.

    A `lenient` task scores labels that it lacks as errors, however many there are.
    """

    settings: TaskSettings

    def __init__(
        self, settings: TaskSettings, classes: Sequence[str], problem_type: str | None = None, lenient: bool = False
    ) -> None:
        super().__init__(settings, classes, problem_type)
        self.lenient = lenient

    @classmethod
    def from_config(cls, settings: TaskSettings, config: "PreTrainedConfig") -> Self:
        return cls(settings, [config.id2label[i] for i in range(config.num_labels)], config.problem_type)

    @classmethod
    @abstractmethod
    def learn(cls, settings: TaskSettings, rows: list[Row]) -> Self:
        """Make the task of these labelled rows, with the settings that follow from them."""

    @classmethod
    @abstractmethod
    def read(cls, source: Source, settings: TaskSettings) -> Iterator[Row]:
        """Read the rows of a file that has labels."""

    @classmethod
    def read_whole(cls, source: Source, settings: TaskSettings) -> tuple[list[Row], TaskSettings]:
        """Read one split of a run, and return with it the settings that read the other splits alike."""
        rows = list(cls.read(source, settings))
        return rows, cls.settings_after(settings, rows)

    @abstractmethod
    def read_unlabelled(self, source: Source, segment: Callable[[str], str]) -> Iterator[Row]:
        """Read the rows to predict. `segment` is the model's own segmenter of Chinese."""

    @classmethod
    def settings_after(cls, settings: TaskSettings, rows: list[Row]) -> TaskSettings:
        """Return the settings that read the other splits from the same columns as these rows, where they have them."""
        if settings.trained_columns is None and rows:
            return replace(settings, trained_columns=getattr(rows[0], "columns", None) or None)
        return settings

    @staticmethod
    @abstractmethod
    def label(row: Row, settings: TaskSettings) -> Any:
        """Return what the row is scored against, or None if it has nothing."""

    @staticmethod
    @abstractmethod
    def text(row: Row) -> Hashable:
        """Return what a model sees of the row."""

    @classmethod
    def group(cls, row: Row) -> Hashable:
        """Return the row's group. Rows of one group stay on one side of a split."""
        return cls.text(row)

    @staticmethod
    def stratum(row: Row) -> float | list[str]:
        """Return a sortable value whose distribution a split keeps."""
        return 0

    def with_settings(self, **changes: object) -> Self:
        """Return the same task under other `data` settings."""
        changed = copy.copy(self)
        changed.settings = replace(self.settings, **changes)  # type: ignore[arg-type]
        vars(changed).pop("decoder", None)
        if changed.settings.label_map != self.settings.label_map:  # or it would say again what it has said
            vars(changed).pop("matcher", None)
        return changed

    def fits_head(self, config: "PreTrainedConfig") -> bool:
        """Tell whether a head of this kind that was saved with `config` means the same as one for this task."""
        return self.classes == self.from_config(self.settings, config).classes

    def trainable(self, rows: list[Row]) -> list[Row]:
        """Return those of the labelled rows that a model can learn from."""
        return rows

    @cached_property
    def matcher(self) -> LabelMatcher:
        return LabelMatcher(self.classes, self.settings.label_map)

    @cached_property
    def class_ids(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.classes)}

    def scaled(self, logits: Logits, factor: float) -> Logits:
        return [factor * own for own in logits]

    def confidences(self, prediction: Prediction) -> list[float]:
        """Return the score of each thing that the prediction claims, in the order of the metric's `verdicts`."""
        return [prediction["score"]]

    @abstractmethod
    def guess(self, prediction: Prediction) -> str | list[str] | float:
        """Return the part of a prediction that is scored."""

    @abstractmethod
    def scoring(self, guesses: list[Any], labels: list[Any]) -> Scoring: ...

    def score(self, predicted: Iterable[tuple[Row, Prediction]]) -> Scoring:
        guesses, labels, confidences = [], [], []
        for row, prediction in predicted:
            if (label := self.label(row, self.settings)) is not None:
                guesses.append(self.guess(prediction))
                labels.append(label)
                confidences.append(self.confidences(prediction))
        scoring = self.scoring(guesses, labels)
        return replace(scoring, confidences=[own for i, own in enumerate(confidences) if i not in scoring.withheld])

    def evaluate(self, predicted: Iterable[tuple[Row, Prediction]]) -> Results:
        """Score the predictions as results.json reports them, and warn of rows that have no label."""
        total = 0

        def counted() -> Iterator[tuple[Row, Prediction]]:
            nonlocal total
            for pair in predicted:
                total += 1
                yield pair

        scoring = self.score(counted())
        if unlabelled := total - len(scoring.labels):
            log.warning(f"{unlabelled:,} of {total:,} rows have no label, and are not scored.")
        return self.report(scoring) | {"unlabelled": unlabelled}

    def dry_run(self, rows: Iterable[Row]) -> Scoring:
        """Score arbitrary guesses, so that labels that do not fit are found now, rather than after training."""
        labels = [label for row in rows if (label := self.label(row, self.settings)) is not None]
        return self.scoring([self.any_guess(label) for label in labels], labels)

    def any_guess(self, label: object) -> object:
        """Return some guess of the right shape for a row with this label."""
        return label

    def report(self, scoring: Scoring) -> Results:
        return scoring.report()
