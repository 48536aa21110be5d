"""A model's guesses beside the right answers: the metric that suits them, and how far its scores can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, TypeVar, cast

import numpy as np

from hf_pretrain.messages import UserError, log
from hf_pretrain.training.results import Results

if TYPE_CHECKING:
    from hf_pretrain.tasks.metrics import Metric, Options

Guess = TypeVar("Guess")
Gold = TypeVar("Gold")

_BINS = 15
_PRECISIONS = (0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Scoring(Generic[Guess, Gold]):
    metric: "Metric[Guess, Gold]"
    guesses: list[Guess]
    labels: list[Gold]  # in the model's own names
    constant: list[Guess]  # the best guesses that ignore the text
    names: Sequence[str] | None = None  # of the figures, the main one first; None for all that the metric has
    note: str | None = None
    options: "Options" = field(default_factory=lambda: cast("Options", {}))
    withheld: frozenset[int] = frozenset()  # the places of the given rows that are left out here
    confidences: list[list[float]] | None = None  # the scores of what each guess claims

    def __post_init__(self) -> None:
        if not self.labels:
            raise UserError("No row has a label, so there is nothing to score. `predict` takes unlabelled data.")

    def metrics(self) -> dict[str, float]:
        return self._figures(self.guesses)

    def baseline(self) -> dict[str, float]:
        return self._figures(self.constant)

    def report(self) -> Results:
        """Report the metrics beside those of the constant guesses, with the main one's interval."""
        if self.metric.is_constant(self.guesses) and not self.metric.is_constant(self.labels):
            log.warning("The model gives every row the same answer: it has not learned the task. Compare the baseline.")
        metrics = self.metrics()
        main = next(iter(metrics))
        return {
            "metrics": metrics,
            "rows": len(self.labels),
            "baseline": self.baseline(),
            "interval": {main: interval(self.resampled(main), metrics[main], len(self.labels), least_value(main))},
            "per_class": self.per_class(),
            "note": self.note,
            **reliability(*self.scores_and_correct()),
        }

    def scores_and_correct(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the score of each class, entity or answer that was given, and whether it was right."""
        scores, right = [], []
        for guess, label, own in zip(self.guesses, self.labels, self.confidences or (), strict=False):
            if own and len(verdicts := self.metric.verdicts(guess, label, **self.options)) == len(own):
                scores += own
                right += verdicts
        return np.array(scores), np.array(right, bool)

    def per_class(self) -> dict[str, dict[str, float]]:
        return self.metric.per_class(self.guesses, self.labels, **self.options)

    def resampled(self, name: str) -> np.ndarray:
        return self.metric.resampled(name, self.guesses, self.labels, **self.options)

    def _figures(self, guesses: list[Guess]) -> dict[str, float]:
        figures = self.metric.figures(guesses, self.labels, **self.options)
        return {name: figures[name] for name in self.names or figures}


def least_value(metric: str) -> float:
    """Return the worst that a main metric can be. The best is always 1."""
    return -1.0 if metric in ("pearson", "spearmanr", "matthews_correlation") else 0.0


def interval(resampled: np.ndarray, value: float, rows: int, least: float) -> list[float]:
    """Return the 95% percentile-bootstrap interval of a figure from `least` to 1, widened for what the rows may lack.

    The bootstrap knows only the rows that it has, so five right answers would prove an accuracy of 1. But a kind of row
    can be common and still be missing from a few, and each end moves outward by a share of such rows. For an accuracy
    the result is close to Clopper and Pearson's exact interval, and equal to it where there is no error.
    """
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    missing = 1 - 0.025 ** (1 / rows)  # the largest share that so many rows could well have missed
    return [
        min(low - missing / 2 * (low - least), value - missing * (value - least)),
        max(high + missing / 2 * (1 - high), value + missing * (1 - value)),
    ]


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
