"""A number for a text or a pair."""

from typing import Any, Self

import numpy as np
import torch
from transformers import PreTrainedConfig, PreTrainedModel

from hf_pretrain.messages import UserError
from hf_pretrain.tasks.codec import Features
from hf_pretrain.tasks.readers import TextExample
from hf_pretrain.tasks.scoring import Scoring
from hf_pretrain.tasks.sequence import SequenceCodec, SequenceTask
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.task import Prediction, Task
from hf_pretrain.training.model_kinds import output_layer, scale_logits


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


class RegressionCodec(SequenceCodec):
    """Trains on standardised labels, so that prices suit the same rates as stars, and then scales the head back."""

    task: Regression
    offset, scale = 0.0, 1.0  # from the head's output to the labels' units

    @classmethod
    def fits_head_of(cls, task: Task[TextExample], config: PreTrainedConfig) -> bool:
        return False  # an earlier head has its own data's scale folded in

    def prepare(self, model: PreTrainedModel, rows: list[TextExample]) -> list[Features]:
        self.offset, self.scale = self.task.mean, self.task.deviation
        if output_layer(model).bias is None:  # as in stock GPT-2: there is nothing to fold an offset into
            self.offset, self.scale = 0.0, float(np.hypot(self.task.mean, self.task.deviation))
        return super().prepare(model, rows)

    def targets(self, rows: list[TextExample]) -> list[Any]:
        return [(self.task.label(row, self.settings) - self.offset) / self.scale for row in rows]

    @torch.no_grad()
    def finish(self, model: PreTrainedModel) -> None:
        scale_logits(model, self.scale)
        if (bias := output_layer(model).bias) is not None:
            bias.add_(self.offset)
        self.offset, self.scale = 0.0, 1.0

    def logits(self, model: PreTrainedModel, rows: list[TextExample]) -> np.ndarray:
        return super().logits(model, rows).astype(float) * self.scale + self.offset
