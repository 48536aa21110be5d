"""What the tasks on a whole text or a pair of texts share: classification, regression, and just a vector."""

import dataclasses
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, ClassVar, Literal, NoReturn

import numpy as np

from hf_pretrain.data.readers.examples import TextExample
from hf_pretrain.data.readers.texts import read_texts
from hf_pretrain.data.sources import Source
from hf_pretrain.messages import UserError
from hf_pretrain.runtime.classes import Prediction
from hf_pretrain.runtime.kinds import VectorAnswers
from hf_pretrain.tasks.glue import GLUE
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.task import Task

LabelKind = Literal["class", "number"]

_NO_HEAD = "This checkpoint has no task's head, so labels cannot score it. Fine-tune it first."


class SequenceTask(Task[TextExample]):
    label_kind: ClassVar[LabelKind]

    @classmethod
    def read(cls, source: Source, settings: TaskSettings, labelled: bool = True) -> Iterator[TextExample]:
        pair = True if settings.task == "nli" else settings.pair
        return read_texts(source, settings.reading, label=cls.label_kind, pair=pair, labelled=labelled)

    def read_unlabelled(self, source: Source, segment: Callable[[str], str]) -> Iterator[TextExample]:
        return self.read(source, self.settings, labelled=False)

    @abstractmethod
    def targets(self, rows: list[TextExample]) -> Sequence[int | float | np.ndarray]:
        """Return each row's label, as the head's loss takes it."""

    def scaled(self, logits: np.ndarray, factor: float) -> np.ndarray:
        return factor * logits

    @classmethod
    def settings_after(cls, settings: TaskSettings, rows: list[TextExample]) -> TaskSettings:
        """Let the first data to be read also settle whether there are two texts."""
        settings = super().settings_after(settings, rows)
        if settings.pair is None and rows:
            return dataclasses.replace(settings, pair=rows[0].pair is not None)
        return settings

    @staticmethod
    def label(row: TextExample, settings: TaskSettings) -> Any:
        return row.label

    @staticmethod
    def text(row: TextExample) -> Hashable:
        return row.text, row.pair

    def guess(self, prediction: Prediction) -> str | list[str] | float:
        return prediction["label"]

    @property
    def official_metrics(self) -> tuple[str, ...] | None:
        return GLUE[self.settings.glue].metrics if self.settings.glue in GLUE else None


class Embedding(SequenceTask, VectorAnswers):
    """What a checkpoint with no task head does. There are no labels."""

    label_kind = "class"

    @classmethod
    def learn(cls, settings: TaskSettings, rows: list[TextExample]) -> NoReturn:
        raise UserError(_NO_HEAD)

    def targets(self, rows: list[TextExample]) -> NoReturn:
        raise UserError(_NO_HEAD)

    def scoring(self, guesses: Sequence[object], labels: Sequence[object]) -> NoReturn:
        raise UserError(_NO_HEAD)
