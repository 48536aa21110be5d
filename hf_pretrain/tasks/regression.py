"""A number for a text or a pair."""

from typing import TYPE_CHECKING, Self, cast

import numpy as np

from hf_pretrain.data.readers.examples import Label, TextExample
from hf_pretrain.messages import UserError
from hf_pretrain.runtime.classes import Prediction
from hf_pretrain.runtime.kinds import NumberAnswers
from hf_pretrain.tasks.scoring import Scoring
from hf_pretrain.tasks.sequence import SequenceTask
from hf_pretrain.tasks.settings import TaskSettings

if TYPE_CHECKING:
    from transformers import PreTrainedConfig


class Regression(SequenceTask, NumberAnswers):
    label_kind = "number"
    mean, deviation = 0.0, 1.0  # of the labels that it was learned from

    @classmethod
    def learn(cls, settings: TaskSettings, rows: list[TextExample]) -> Self:
        values = np.array([row.label for row in rows], float)
        if values.min() == values.max():
            raise UserError(f"Every training row has the value {values[0]:g}. Check the file, or data.label_column.")
        task = cls(settings, ["value"], "regression", lenient=True)
        task.mean, task.deviation = float(values.mean()), float(values.std())
        return task

    @staticmethod
    def label(row: TextExample, settings: TaskSettings) -> Label:
        return None if settings.glue and row.label == -1 else row.label  # the Hub's mark for a withheld score

    @staticmethod
    def stratum(row: TextExample) -> float:
        return cast(float, row.label)

    def standardised(self, has_bias: bool) -> Self:
        """Return the task as a head learns it, so that prices suit the same rates as stars."""
        task = self.with_settings()
        task.offset, task.scale = self.mean, self.deviation
        if not has_bias:  # as in stock GPT-2: there is nothing to fold an offset into afterwards
            task.offset, task.scale = 0.0, float(np.hypot(self.mean, self.deviation))
        return task

    def fits_head(self, config: "PreTrainedConfig") -> bool:
        return False  # an earlier head has its own data's scale folded in

    def targets(self, rows: list[TextExample]) -> list[float]:
        return [(cast(float, row.label) - self.offset) / self.scale for row in rows]

    def confidences(self, prediction: Prediction) -> list[float]:
        return []

    def scoring(self, guesses: list[float], labels: list[float]) -> Scoring[float, float]:
        from hf_pretrain.tasks.metrics import NumberMetric

        mean = [float(np.mean(labels or 0))] * len(labels)
        return Scoring(NumberMetric(), guesses, labels, mean, self.official_metrics)
