"""Scores from few labels: each fold's rows are predicted by a model that was trained on all the others."""

import logging
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from transformers import PreTrainedModel

from hf_pretrain.data.readers.examples import Example
from hf_pretrain.encoding.predictor import Predictor
from hf_pretrain.finetuning.familiarity import Placed
from hf_pretrain.finetuning.splits import Fold, Splits
from hf_pretrain.messages import log
from hf_pretrain.runtime.classes import Prediction
from hf_pretrain.runtime.runner import Abstainer
from hf_pretrain.storage import write_json
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.task import Logits, Task
from hf_pretrain.training.output import Workspace

# The training settings of a fold's model, which is neither watched nor kept.
UNWATCHED = {"disable_tqdm": True, "report_to": [], "save_steps": 0, "save_strategy": "no", "save_minutes": math.inf}

_CHEAP = 6e12  # multiplications and additions: about a minute of two cores
_HEAD_WEIGHTS = 200_000  # that a token meets in one of our heads, which may be all there is above a table


@dataclass
class HeldOutLogits:
    """The logits of rows that their model has not learned, from one model or from one for each fold."""

    task: Task[Example]
    parts: list[tuple[list[Example], Logits]] = field(default_factory=list)  # rows, and their logits
    placed: list[Placed] = field(default_factory=list)  # for a classifier, those of each part that are in its scope

    def add(self, model: Predictor[Example], rows: list[Example], learned: list[Example] | None = None) -> None:
        """Run a model on rows that are new to it. Give those that it `learned` if its backbone is not the final one."""
        if not (isinstance(model.task, Classification) and isinstance(model, Abstainer)):
            self.parts.append((rows, model.logits(rows)))
            return
        placed = Placed.of(model, rows)
        self.parts.append((rows, placed.logits))
        placed = placed.near(Placed.of_sample(model, learned)) if learned else placed
        verdicts = model.task.in_scope([self.task.label(row, self.task.settings) for row in rows])
        self.placed.append(placed.where(np.array([verdict is not False for verdict in verdicts])))

    def predictions(self, temperature: float = 1.0) -> Iterator[tuple[Example, Prediction]]:
        for rows, logits in self.parts:
            yield from zip(rows, self.task.decode(rows, self.task.scaled(logits, 1 / temperature)), strict=True)

    def save_predictions(self, path: Path, temperature: float) -> None:
        write_json(path, {"predictions": [prediction for _, prediction in self.predictions(temperature)]})


def operations(model: PreTrainedModel, tokens: float, trained: bool) -> float:
    """Estimate the arithmetic of running `model` over so many tokens, with the backward pass if it is `trained`."""
    return (6 if trained else 2) * tokens * (model.base_model.num_parameters(exclude_embeddings=True) + _HEAD_WEIGHTS)


def affordable_folds(splits: Splits, operations_a_fold: float, at_least: int = 1) -> list[Fold]:
    """Return as many folds as are cheap, or all if the user has asked for them. No clock decides, so a run repeats."""
    if splits.task.settings.folds:
        return splits.folds
    return splits.folds[: max(at_least, int(_CHEAP / max(operations_a_fold, 1)))]


@contextmanager
def training_for(fold: Fold, splits: Splits) -> Iterator[Workspace]:
    """Give a fold's model a place to train that is not kept. The run's own model has said what there is to warn of."""
    log.info(f"Cross-validating: fold {splits.folds.index(fold) + 1}, of {len(fold.valid):,} rows.")

    def silence(record: logging.LogRecord) -> bool:
        return False

    log.addFilter(silence)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            yield Workspace(scratch)
    finally:
        log.removeFilter(silence)
