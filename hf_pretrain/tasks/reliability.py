"""How far a model's scores can be trusted: whether they match how often it is right, and where to draw the line."""

import numpy as np

from hf_pretrain.training.results import Results

_BINS = 15
_PRECISIONS = (0.9, 0.95, 0.99)


def reliability(scores: np.ndarray, right: np.ndarray) -> Results:
    """Report calibration and coverage. They are empty where nothing has a score, as in regression."""
    if not len(scores):
        return {"calibration_error": None, "mean_score": None, "coverage": []}
    return {
        "calibration_error": calibration_error(scores, right),
        "mean_score": float(scores.mean()),
        "coverage": [coverage(scores, right, precision) for precision in _PRECISIONS],
    }


def calibration_error(scores: np.ndarray, right: np.ndarray) -> float:
    """Return the mean gap between score and accuracy, within bins of equal width: Guo et al. (2017)."""
    bins = np.minimum(scores * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, weights=scores - right)).sum() / len(scores))


def coverage(scores: np.ndarray, right: np.ndarray, precision: float) -> dict[str, float | None]:
    """Find the lowest threshold, if any, from which the answers have `precision`, and how many reach it."""
    order = np.argsort(-scores, kind="stable")
    scores, right = scores[order], right[order]
    precisions = right.cumsum() / np.arange(1, len(right) + 1)
    ends_a_tie = np.append(scores[1:] < scores[:-1], True)  # no threshold can part equal scores
    enough = np.flatnonzero((precisions >= precision) & ends_a_tie)
    answered = int(enough[-1]) + 1 if len(enough) else 0
    threshold = float(scores[answered - 1]) if answered else None
    return {"precision": precision, "threshold": threshold, "answered": answered, "share": answered / len(scores)}
