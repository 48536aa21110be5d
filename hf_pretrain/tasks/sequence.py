"""What the tasks on a whole text or a pair of texts share: classification, regression, and just a vector."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator
from typing import Any, ClassVar, Literal

import numpy as np

from hf_pretrain.data.readers import TextExample, read_texts
from hf_pretrain.data.sources import Source
from hf_pretrain.tasks.glue import GLUE
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.task import Prediction, Task

LabelKind = Literal["class", "number"]


def read_rows(source: Source, settings: TaskSettings, label: LabelKind, labelled: bool) -> Iterator[TextExample]:
    pair = True if settings.task == "nli" else settings.pair
    return read_texts(source, settings.reading, label=label, pair=pair, labelled=labelled)


class SequenceTask(Task[TextExample]):
    label_kind: ClassVar[LabelKind]

    @classmethod
    def read(cls, source: Source, settings: TaskSettings) -> Iterator[TextExample]:
        return read_rows(source, settings, cls.label_kind, labelled=True)

    def read_unlabelled(self, source: Source, segment: Callable[[str], str]) -> Iterator[TextExample]:
        return read_rows(source, self.settings, self.label_kind, labelled=False)

    def scaled(self, logits: np.ndarray, factor: float) -> np.ndarray:
        return factor * logits

    @classmethod
    def settings_after(cls, settings: TaskSettings, rows: list[TextExample]) -> TaskSettings:
        """The first data to be read settles whether there are two texts."""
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

    def guess(self, prediction: Prediction) -> Any:
        return prediction["label"]

    @property
    def official_metrics(self) -> tuple[str, ...] | None:
        return GLUE[self.settings.glue].metrics if self.settings.glue in GLUE else None
