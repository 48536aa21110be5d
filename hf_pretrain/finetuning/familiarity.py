"""Learning what is in a classifier's scope, so that it can abstain: where its rows lie, and how unseen ones score."""

import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple, Self, cast

import numpy as np

from hf_pretrain import storage
from hf_pretrain.data.readers.examples import Example, TextExample
from hf_pretrain.data.splitting import row_key, sample
from hf_pretrain.runtime.familiarity import FILE, Familiarity, closeness, confidence, directions
from hf_pretrain.runtime.runner import Abstainer
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.training.processes import on_main_process

_SMALLEST_GROUP = 3  # of distinct rows, so that no centroid is a row's own vector
_LARGEST_GROUP = 8
_ROWS_A_CLASS = 30
_FEWEST_ROWS, _MOST_ROWS = 200, 2000  # to make centroids of, where there are that many
_LEAST_UNSEEN = 20  # rows: fewer cannot show where the last 5% begin
_CONFIDENCE_WEIGHT = 0.4  # against that of closeness, with both in standard deviations
_FOLDS = 10


class Placed(NamedTuple):
    """Some rows, as a model sees them."""

    keys: np.ndarray  # [rows]
    logits: np.ndarray  # [rows, classes]
    vectors: np.ndarray  # [rows, width]
    nearness: np.ndarray | None = None  # [rows] their closeness, if that model's vectors are not the final one's

    @classmethod
    def of(cls, model: Abstainer[Example], rows: list[Example]) -> Self:
        return cls(np.array(list(map(row_key, rows)), np.uint64), *model.run_with_vectors(rows)[0])

    @classmethod
    def of_sample(cls, model: Abstainer[Example], rows: list[Example]) -> Self:
        """Place a sample of the distinct rows, in which a rare class is as well represented as a common one."""
        by_label = defaultdict(list)
        for row in {row_key(row): row for row in rows}.values():
            by_label[cast(TextExample, row).label].append(row)
        each = max(_ROWS_A_CLASS * len(model.task.classes), _FEWEST_ROWS) // len(by_label) + 1
        chosen = [row for own in by_label.values() for row in sample(own, each, seed=0)]
        return cls.of(model, sample(chosen, _MOST_ROWS, seed=0))

    def where(self, kept: np.ndarray) -> "Placed":
        return Placed(*(None if values is None else values[kept] for values in self))  # type: ignore[arg-type]

    def near(self, learned: "Placed") -> "Placed":
        """Return these rows with their closeness to the `learned` ones. Any that are both are left out in turn."""
        turns = max(1, math.ceil(_FOLDS * np.isin(learned.keys, self.keys).mean()))
        nearness = np.zeros(len(self.keys))
        for turn in range(turns):
            others = learned.where(~np.isin(learned.keys, self.keys[turn::turns]))
            if len(others.keys) >= _SMALLEST_GROUP:
                nearness[turn::turns] = closeness(self.vectors[turn::turns], others.centroids())
        return self._replace(nearness=nearness)

    def centroids(self) -> np.ndarray:
        """Return [groups, width]: the mean directions of small groups, each of like rows of one class.

        No row is in two groups, or the difference of their centroids could give it away.
        """
        units, classes = directions(self.vectors), self.logits.argmax(1)
        groups = [group for each in np.unique(classes) for group in _halved(units[classes == each])]
        sums, sizes = np.stack([group.sum(0) for group in groups]), np.array(list(map(len, groups)))
        while sizes.min() < _SMALLEST_GROUP:  # a rare class joins its nearest neighbour
            own, size = sums[rare := sizes.argmin()], sizes[rare]
            sums, sizes = np.delete(sums, rare, axis=0), np.delete(sizes, rare)
            nearest = (directions(sums) @ own).argmax()
            sums[nearest] += own
            sizes[nearest] += size
        return directions(sums)


def _halved(vectors: np.ndarray) -> list[np.ndarray]:
    """Cut vectors in two across their principal axis, again and again until each group is small."""
    if len(vectors) <= _LARGEST_GROUP:
        return [vectors]
    offsets = vectors - vectors.mean(0)
    places = np.linalg.eigh(offsets @ offsets.T)[1][:, -1]
    cut = np.clip((places < 0).sum(), _SMALLEST_GROUP, len(vectors) - _SMALLEST_GROUP)
    return [group for half in np.split(vectors[places.argsort()], [cut]) for group in _halved(half)]


def fit_familiarity(
    model: Abstainer[Example], rows: list[Example], unseen: list[Placed], is_frozen: bool
) -> Familiarity | None:
    """Find what a classifier needs to abstain, or None if too few rows are new to it.

    Args:
        model: The calibrated model.
        rows: Those that it learned from.
        unseen: In-scope rows, as this model or a fold's sees them, with calibrated logits.
        is_frozen: Whether training left the backbone alone. The learned rows are then new to its vectors, and their
            closeness to one another can set the thresholds where too few are `unseen`.
    """
    assert isinstance(model.task, Classification)
    has_unseen = sum(len(part.keys) for part in unseen) >= _LEAST_UNSEEN
    if not (rows and (has_unseen or is_frozen)):
        return None
    learned = Placed.of_sample(model, rows)
    if len(learned.keys) < (_SMALLEST_GROUP if has_unseen else _LEAST_UNSEEN):
        return None
    unseen = [part.near(learned) if part.nearness is None else part for part in (unseen if has_unseen else [learned])]
    nearness = np.concatenate([part.nearness for part in unseen if part.nearness is not None])
    logits = np.concatenate([part.logits for part in unseen])
    signs = np.stack([nearness, confidence(logits, model.task.multi_label)])
    weights = np.array([1, _CONFIDENCE_WEIGHT * has_unseen]) / np.maximum(signs.std(1), 1e-4)
    return Familiarity(np.zeros_like(learned.vectors[0]), learned.centroids(), weights, np.sort(weights @ signs))


@on_main_process
def save_familiarity(familiarity: Familiarity | None, folder: Path) -> None:
    if familiarity is None:
        storage.discard(folder / FILE)  # that of a model which was lost
        return
    with storage.atomic_update(folder) as scratch:
        familiarity.save(scratch / FILE)
