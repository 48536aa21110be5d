"""How familiar a text is to a classifier, and whether to answer it.

Two signs are added up, since each fails where the other holds. A text of a kindred class is near the known ones but
leaves the model in doubt, and a text about something else may get a sure answer but lies far from all of them.
"""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from .classes import Prediction, softmax

FILE = "familiarity.npz"


def directions(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)


def closeness(vectors: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Return the cosine of each text's vector with the nearest centroid."""
    return (directions(vectors) @ centroids.T).max(1)


def confidence(logits: np.ndarray, multi_label: bool) -> np.ndarray:
    """Return the logarithm of the probability of each row's likeliest class."""
    return -np.logaddexp(0, -logits.max(1)) if multi_label else np.log(softmax(logits, axis=1).max(1))


class Familiarity(NamedTuple):
    """What a classifier keeps of the texts that are in its scope. None of it is a single row's."""

    origin: np.ndarray  # [width] of the vectors: zero, unless an export has moved them all
    centroids: np.ndarray  # [groups, width] the direction of each small group of like rows
    weights: np.ndarray  # [2] of closeness and of confidence
    in_scope: np.ndarray  # [rows] the sorted scores of rows that the model has not learned

    @classmethod
    def load(cls, path: Path) -> Self:
        with path.open("rb") as file, np.load(file) as stored:
            return cls(*(stored[name] for name in cls._fields))

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, **self._asdict())

    def scores(self, logits: np.ndarray, vectors: np.ndarray, multi_label: bool) -> np.ndarray:
        """Score texts by their `logits` [rows, classes] and `vectors` [rows, width]. Higher is more familiar."""
        return self.weights @ [closeness(vectors - self.origin, self.centroids), confidence(logits, multi_label)]

    def threshold(self, share: float) -> float:
        """Return the score that `share` of new in-scope texts are expected to fall under."""
        return float(np.quantile(self.in_scope, share, method="weibull")) if share else -np.inf

    def abstain(self, predictions: list[Prediction], scores: np.ndarray, share: float) -> list[Prediction]:
        """Return the predictions, with no label for the texts that are less familiar than all but `share`."""
        unfamiliar = scores < self.threshold(share)
        return [each | {"label": None} if out else each for each, out in zip(predictions, unfamiliar, strict=True)]
