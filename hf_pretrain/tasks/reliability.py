"""How far a model's scores can be trusted: whether they match how often it is right, and where to draw the line."""

from typing import Any

import numpy as np

_BINS = 15
_PRECISIONS = (0.9, 0.95, 0.99)


def reliability(scores: np.ndarray, right: np.ndarray) -> dict[str, Any]:
    """For the results. There is nothing to say where nothing has a score, as in regression."""
    if not len(scores):
        return {"calibration_error": None, "mean_score": None, "coverage": []}
    return {
        "calibration_error": calibration_error(scores, right),
        "mean_score": float(scores.mean()),
        "coverage": [coverage(scores, right, precision) for precision in _PRECISIONS],
    }


def calibration_error(scores: np.ndarray, right: np.ndarray) -> float:
    """The mean gap between score and accuracy, within bins of equal width: Guo et al. (2017)."""
    bins = np.minimum(scores * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, weights=scores - right)).sum() / len(scores))


def coverage(scores: np.ndarray, right: np.ndarray, precision: float) -> dict[str, Any]:
    """The lowest threshold at which the answers that score at least that have `precision`; None if there is none."""
    order = np.argsort(-scores, kind="stable")
    scores, right = scores[order], right[order]
    precisions = right.cumsum() / np.arange(1, len(right) + 1)
    ends_a_tie = np.append(scores[1:] < scores[:-1], True)  # no threshold can part equal scores
    enough = np.flatnonzero((precisions >= precision) & ends_a_tie)
    answered = int(enough[-1]) + 1 if len(enough) else 0
    threshold = float(scores[answered - 1]) if answered else None
    return {"precision": precision, "threshold": threshold, "answered": answered, "share": answered / len(scores)}
