"""What a sentence encoder can tell of the classes beside their labelled rows: from their names, and from a corpus.

    1. Kernel ridge regression on the names and the labelled rows guesses the class of each unlabelled text.
    2. Each text takes on the guesses of its nearest neighbours, since texts that lie together share a class.
    3. A class's centroid is the mean direction of its texts.

    logits = log shares + a (fitted head's logits - its prior) + b x . centroids + c x . names

That is linear in a text's vector x, so it goes into the head's output layer, and the model needs no corpus. The labels
choose a, b and c: all of this is done again without each fold of them. So a name that misleads counts for little.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from scipy import optimize, sparse
from scipy.special import log_softmax, softmax

from hf_pretrain.data import chinese
from hf_pretrain.data.readers.examples import TextExample
from hf_pretrain.encoding.vector_cache import cached_vectors
from hf_pretrain.finetuning.convex import LINKS, Block, LinearFit, fit_linear, fit_with_folds
from hf_pretrain.finetuning.self_training import class_shares
from hf_pretrain.messages import log
from hf_pretrain.training.checkpoint import Checkpoint

_CHARACTERS, _CHARACTERS_A_TEXT = 1_500_000, 1000  # of the corpus that the encoder reads
_NEIGHBOURS, _NEIGHBOURS_SHARE, _ROUNDS = 10, 0.8, 8
_RIDGE_PENALTY = 0.5
_LEAD = 6.0  # of a typical text's likeliest class over its average one, in logits
_ROW_WEIGHT = 3.0  # of a name or a labelled row in a centroid, where an unlabelled text has 1
_LEAST_LABELS = 8  # that can judge anything
_USUAL_FACTORS, _FACTORS_SPREAD = np.array([0.5, 15.0, 0.0]), np.array([0.5, 10.0, 5.0])  # a normal prior on a, b and c


def name_as_text(name: str) -> str:
    """Return the words of a class's name, or nothing for a name such as `3`, `B` or `LABEL_1`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_./:-]+", " ", name.removeprefix("__label__")).split()
    rest = re.sub(r"(?i)\b(label|class|category|cluster|topic)(?=\b|\d)|[\W\d]", "", " ".join(words))
    return " ".join(words) if len(rest) > 1 or re.search(f"[{chinese.HAN}]", rest) else ""


class ClassEvidence:
    """The names of a task's classes and its unlabelled texts, as one sentence encoder sees them.

    Args:
        encoder: The checkpoint whose vectors the head reads.
        classes: The names, in the order of the head's outputs.
        descriptions: Of those classes that have one.
        corpus: A shuffled sample of the unlabelled texts, which may be empty.
        has_labels: Whether there is any labelled row.
    """

    def __init__(
        self,
        encoder: Checkpoint,
        classes: Sequence[str],
        descriptions: Mapping[str, str],
        corpus: list[TextExample],
        has_labels: bool = True,
    ) -> None:
        self.encoder, self.classes, self.has_labels = encoder, classes, has_labels
        self.names = [": ".join(filter(None, [name_as_text(name), descriptions.get(name)])) for name in classes]
        texts = [row.text[:_CHARACTERS_A_TEXT] for row in corpus]
        texts = texts[: np.cumsum(list(map(len, texts))).searchsorted(_CHARACTERS)]
        self.texts = texts if len(texts) > _NEIGHBOURS else []

    @property
    def name_rows(self) -> list[TextExample]:
        """The names as labelled rows, which stand in where there are no others."""
        return [
            TextExample(text, None, name, "--classes", None)
            for text, name in zip(self.names, self.classes, strict=True)
        ]

    @cached_property
    def _name_directions(self) -> np.ndarray:
        """[classes, width], with zeros for a name that says nothing. Names are centred on their own mean."""
        vectors, is_named = cached_vectors(self.encoder, self.names), np.array(list(map(bool, self.names)))
        return _unit(vectors - vectors[is_named].sum(0) / max(is_named.sum(), 1)) * is_named[:, None]

    @cached_property
    def _corpus(self) -> tuple[np.ndarray, sparse.csr_array]:
        """The texts' vectors, and the matrix that averages over each text's neighbours."""
        log.info(f"Reading {len(self.texts):,} unlabelled texts with the encoder.")
        vectors = cached_vectors(self.encoder, self.texts)
        directions = torch.from_numpy(_unit(vectors - vectors.mean(0)))
        nearest = torch.cat([(part @ directions.T).topk(_NEIGHBOURS + 1).indices for part in directions.split(1000)])
        places = np.arange(len(vectors)).repeat(_NEIGHBOURS + 1), nearest.flatten().numpy()
        edges = sparse.csr_array((np.ones(nearest.numel(), np.float32), places), shape=(len(vectors),) * 2)
        edges = edges + edges.T
        return vectors, sparse.diags_array(1 / edges.sum(1)) @ edges

    def fit(self, blocks: list[Block], vectors: np.ndarray, scale: np.ndarray, targets: np.ndarray) -> LinearFit:
        """Fit a head to the labelled rows, of which there may be none, and to this evidence.

        Args:
            blocks: The rows' features, of which the first are their `vectors` divided by `scale`.
            vectors: [rows, width].
            scale: [width, 1].
            targets: [rows, classes], with a 1 at each row's class.
        """
        named = cached_vectors(self.encoder, list(filter(None, self.names)))
        known = self._corpus[0] if self.texts else np.vstack([vectors, named])
        center = known.mean(0)
        length = max(np.linalg.norm(known - center, axis=1).mean(), 1e-6)
        rows = (vectors - center) / length
        log_shares = np.log(class_shares(np.vstack([targets, np.eye(targets.shape[1])])))
        link, factors = LINKS["single_label_classification"], _USUAL_FACTORS

        head = LinearFit(
            [np.zeros((block.values.shape[1], targets.shape[1]), np.float32) for block in blocks], 0 * log_shares
        )
        if len(targets) >= _LEAST_LABELS and targets.any(0).sum() > 1:
            head, folds = fit_with_folds(blocks, targets, link)
            parts = []
            for held_out, fit in folds:
                others = np.setdiff1d(np.arange(len(targets)), held_out)
                of_head = sum(block.outputs(own)[held_out] for block, own in zip(blocks, fit.weights, strict=True))
                centroids = self._centroids(rows[others], targets[others], center)
                parts.append([of_head, rows[held_out] @ centroids.T, rows[held_out] @ self._name_directions.T])
            truth = targets[np.concatenate([fold.held_out for fold in folds])]
            factors = _best_factors(np.concatenate(parts, axis=1), log_shares, truth)
        elif targets.any(0).sum() > 1:
            head = fit_linear(blocks, targets, link)

        a, b, c = factors.tolist()
        directions = (b * self._centroids(rows, targets, center) + c * self._name_directions).T / length
        weights = [a * own for own in head.weights]
        bias = (
            log_shares - center @ directions - sum(block.mean @ own for block, own in zip(blocks, weights, strict=True))
        )
        weights[0] += directions * scale
        return LinearFit(weights, bias)

    def _centroids(self, rows: np.ndarray, targets: np.ndarray, center: np.ndarray) -> np.ndarray:
        """Return [classes, width], from the names, the centred labelled `rows` and the corpus."""
        is_named, of_names = self._name_directions.any(1), np.eye(len(self.names), dtype=np.float32)
        examples = np.vstack([self._name_directions[is_named], _unit(rows)])
        wanted = np.vstack([of_names[is_named], targets])
        sums = _ROW_WEIGHT * wanted.T @ examples
        if self.texts and wanted.any(0).sum() > 1:
            vectors, averaging = self._corpus
            texts = _unit(vectors - center)
            shares = class_shares(np.vstack([targets, of_names]))
            sums += _spread(_guesses(examples, wanted, texts), averaging, shares).T @ texts
        return _unit(sums)


def _guesses(examples: np.ndarray, wanted: np.ndarray, texts: np.ndarray) -> np.ndarray:
    """Return each text's probabilities [texts, classes], by kernel ridge regression that favours no large class."""

    def kernel(directions: np.ndarray) -> np.ndarray:
        return np.exp(2 * (directions @ examples.T - 1))

    evened = wanted / np.sqrt(wanted.sum(0).clip(1))
    penalty = _RIDGE_PENALTY * np.eye(len(examples), dtype=np.float32)
    scores = kernel(texts) @ np.linalg.solve(kernel(examples) + penalty, evened - evened.mean(0))
    lead = max((scores.max(1) - scores.mean(1)).mean(), 1e-9)
    return softmax(_LEAD / lead * scores, axis=1)


def _spread(guesses: np.ndarray, averaging: sparse.csr_array, shares: np.ndarray) -> np.ndarray:
    """Return sharper `guesses` that neighbours agree on, with about the labels' `shares` of the classes.

    The labels may be few, or have been picked evenly from uneven classes, so the guesses' own shares count as much.
    """
    wanted = np.sqrt(shares * guesses.mean(0))

    def balanced(values: np.ndarray, iterations: int) -> np.ndarray:
        for _ in range(iterations):
            values = values * (wanted / values.mean(0).clip(1e-9))
            values /= values.sum(1, keepdims=True)
        return values

    own = spread = balanced(guesses, 5)
    for _ in range(_ROUNDS):
        spread = balanced(_NEIGHBOURS_SHARE * (averaging @ spread) + (1 - _NEIGHBOURS_SHARE) * own, 1)
    return balanced(spread**2, 5)


def _best_factors(outputs: np.ndarray, prior: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the likeliest factors of the held-out `outputs` [3, rows, classes]."""

    def loss_and_gradient(factors: np.ndarray) -> tuple[float, np.ndarray]:
        logits, departure = np.tensordot(factors, outputs, 1) + prior, (factors - _USUAL_FACTORS) / _FACTORS_SPREAD
        loss = departure @ departure / 2 - (targets * log_softmax(logits, axis=1)).sum()
        return loss, np.tensordot(outputs, softmax(logits, axis=1) - targets, 2) + departure / _FACTORS_SPREAD

    return optimize.minimize(loss_and_gradient, _USUAL_FACTORS, jac=True, bounds=[(0, None)] * 3).x


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-6)
