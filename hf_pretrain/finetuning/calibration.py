"""Temperature scaling, after Guo et al. (2017): one factor on the logits, which changes scores and no answer."""

import math

import numpy as np
from scipy.optimize import minimize_scalar

from hf_pretrain.finetuning.cross_validation import HeldOutLogits
from hf_pretrain.finetuning.splits import ENOUGH_TO_SCORE
from hf_pretrain.messages import log

_PRIOR_DEVIATION = 0.7  # of the factor's logarithm. Without it, a model with no mistakes here would become certain.
_LOG_FACTORS = range(-4, 2)  # tried first, since the loss is flat where every score rounds to 1
_LEAST_PROBABILITY = 1e-6


def fit_temperature(held_out: HeldOutLogits) -> float | None:
    """Find the temperature at which a score is the chance that its class, entity or answer is right.

    There is none for numbers, which have no scores, or where the predictions are too few to tell.
    """
    if held_out.task.problem_type == "regression":
        return None

    def scores_and_correct(log_factor: float) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(over="ignore"):  # padding has the least number that there is
            return held_out.task.score(held_out.predictions(math.exp(-log_factor))).scores_and_correct()

    def loss(log_factor: float) -> float:
        scores, right = scores_and_correct(log_factor)
        chances = np.where(right, scores, 1 - scores).clip(min=_LEAST_PROBABILITY)
        return -np.log(chances).sum() + (log_factor / _PRIOR_DEVIATION) ** 2 / 2

    if not held_out.parts or len(scores_and_correct(0)[0]) < ENOUGH_TO_SCORE:
        log.info(f"The scores are not calibrated: that takes {ENOUGH_TO_SCORE} scored predictions for unseen rows.")
        return None
    near = min(_LOG_FACTORS, key=loss)
    return math.exp(-minimize_scalar(loss, bounds=(near - 1, near + 1), options={"xatol": 0.03}).x)
