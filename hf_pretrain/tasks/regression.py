"""A number for a text or a pair."""

from typing import Any, Self

import numpy as np

from hf_pretrain.data.readers import TextExample
from hf_pretrain.messages import UserError
from hf_pretrain.tasks.scoring import Scoring
from hf_pretrain.tasks.sequence import SequenceTask
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.task import Prediction


class Regression(SequenceTask):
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
    def label(row: TextExample, settings: TaskSettings) -> Any:
        return None if settings.glue and row.label == -1 else row.label  # the Hub's mark for a withheld score

    @staticmethod
    def stratum(row: TextExample) -> Any:
        return row.label

    def decode(self, rows: list[TextExample], logits: np.ndarray, top_k: int | None = None) -> list[Prediction]:
        return [{"label": value, "score": value} for value in logits[:, 0].tolist()]

    def confidences(self, prediction: Prediction) -> list[float]:
        return []

    def scoring(self, guesses: list[Any], labels: list[Any]) -> Scoring:
        from hf_pretrain.tasks.metrics import NumberMetric

        mean = [float(np.mean(labels or 0))] * len(labels)
        return Scoring(NumberMetric(), guesses, labels, mean, self.official_metrics)
