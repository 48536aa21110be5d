"""Temperature scaling, after Guo et al. (2017): one factor on the logits, which changes scores and no answer."""

import math
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from transformers import PreTrainedModel

from hf_pretrain.tasks.codec import TaskCodec
from hf_pretrain.tasks.splitting import sample
from hf_pretrain.training.model_kinds import scale_logits

_LEAST_PREDICTIONS = 30
_PRIOR_DEVIATION = 0.7  # of the factor's logarithm. Without it, a model with no mistakes here would become certain.
_MOST_ROWS = 1000
_LOG_FACTORS = range(-4, 2)  # tried first, since the loss is flat where every score rounds to 1
_LEAST_PROBABILITY = 1e-6


def calibrate(codec: TaskCodec[Any], model: PreTrainedModel, held_out: list[Any]) -> float | None:
    """Make each score the chance that its class, entity or answer is right. Returns the temperature, if one was set."""
    task = codec.task
    rows = sample([row for row in held_out if task.label(row, task.settings) is not None], _MOST_ROWS, seed=0)
    if not rows or task.problem_type == "regression":
        return None
    logits = codec.logits(model, rows)

    def scores_and_correct(factor: float) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(over="ignore"):  # padding has the least number that there is
            predictions = task.decode(rows, task.scaled(logits, factor))
        return task.score(zip(rows, predictions, strict=True)).scores_and_correct()

    def loss(log_factor: float) -> float:
        scores, right = scores_and_correct(math.exp(log_factor))
        chances = np.where(right, scores, 1 - scores).clip(min=_LEAST_PROBABILITY)
        return -np.log(chances).sum() + (log_factor / _PRIOR_DEVIATION) ** 2 / 2

    if len(scores_and_correct(1)[0]) < _LEAST_PREDICTIONS:
        return None
    near = min(_LOG_FACTORS, key=loss)
    factor = math.exp(minimize_scalar(loss, bounds=(near - 1, near + 1), options={"xatol": 0.03}).x)
    scale_logits(model, factor)
    return 1 / factor
