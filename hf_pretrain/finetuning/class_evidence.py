"""What a sentence encoder can tell of the classes beside their labelled rows: from their names, and from a corpus.

    1. Kernel ridge regression on the names and the labelled rows guesses the class of each unlabelled text.
    2. Each text takes on the guesses of its nearest neighbours, since texts that lie together share a class.
    3. The regression is fitted again with those texts too, and steps 2 and 3 are repeated once.

    logits = log shares + a (fitted head's logits - its prior) + b regression + c u . centroids + d u . names

Here u is the text's direction, and a centroid is that of a class's name and labelled rows. The last three terms become
the head's `LandmarkPath`, so the model needs no corpus. The labels choose the four factors: all of this is done again
without each fold of them. So a name or a corpus that misleads counts for little.
"""

import copy
import re
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize, sparse
from scipy.special import softmax
from torch import Tensor

from hf_pretrain.data.readers.examples import TextExample
from hf_pretrain.encoding.vector_cache import cached_vectors
from hf_pretrain.finetuning.convex import LINKS, Block, LinearFit, fit_linear, fit_with_folds
from hf_pretrain.finetuning.corpus_shape import NEIGHBOURS, neighbour_graph, shares_by_name, spread
from hf_pretrain.finetuning.self_training import class_shares
from hf_pretrain.messages import log
from hf_pretrain.models.layer_landmarks import LandmarkPath, nearness
from hf_pretrain.runtime import chinese
from hf_pretrain.training.checkpoint import Checkpoint

_CHARACTERS, _CHARACTERS_A_TEXT = 1_500_000, 1000  # of the corpus that the encoder reads
_MOST_LANDMARKS, _TEXTS_A_LANDMARK = 1000, 5
_SMALLEST_GROUP = 3  # of texts, so that no landmark is a text's own vector
_ROUNDS = 2
_KERNEL_PENALTY, _LINEAR_PENALTY = 0.3, 3.0
_JITTER = 1e-3  # keeps the weights of landmarks that lie close together small
_LEAD = 6.0  # of a typical text's likeliest class over its average one, in logits
_TEXT_WEIGHT = 0.3  # of an unlabelled text, where a name or a labelled row has 1
_LEAST_LABELS = 8  # that can judge anything
# A normal prior on a, b, c and d: its means with a corpus and without one, and its deviations.
_WITH_CORPUS, _WITHOUT_CORPUS, _DEVIATIONS = np.array([[0.2, 8, 0, 0], [0.2, 4, 8, 0], [0.25, 8, 6, 3]])


class _Corpus(NamedTuple):
    path: LandmarkPath  # with no weights yet
    vectors: Tensor  # [texts, width]
    features: Tensor  # [texts, features]
    products: Tensor  # [features, features]
    graph: sparse.csr_array  # [texts, texts], of neighbours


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
        self.texts = texts if len(texts) > NEIGHBOURS else []

    @property
    def name_rows(self) -> list[TextExample]:
        """The names as labelled rows, which stand in where there are no others."""
        return [
            TextExample(text, None, name, "--classes", None)
            for text, name in zip(self.names, self.classes, strict=True)
        ]

    @cached_property
    def _name_directions(self) -> np.ndarray:
        """[names that say something, width]. They are centred on their own mean, since names are unlike texts."""
        vectors = cached_vectors(self.encoder, list(filter(None, self.names)))
        return _unit(vectors - vectors.sum(0) / max(len(vectors), 1))

    @cached_property
    def _corpus(self) -> _Corpus:
        log.info(f"Reading {len(self.texts):,} unlabelled texts with the encoder.")
        vectors = cached_vectors(self.encoder, self.texts)
        path = self._path_among(vectors)
        features = path.features(torch.from_numpy(vectors))
        graph = neighbour_graph(features[:, : vectors.shape[1]].contiguous())
        exact = features.double().numpy()
        products = torch.from_numpy(exact.T @ exact)  # NumPy computes only half of a symmetric product
        return _Corpus(path, torch.from_numpy(vectors), features, products, graph)

    def _path_among(self, vectors: np.ndarray) -> LandmarkPath:
        """Return a path whose landmarks are the names, and the centres of groups of these texts."""
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning

        distinct, landmarks = np.unique(vectors, axis=0), self._name_directions
        center = distinct.mean(0) if len(distinct) >= _SMALLEST_GROUP else np.zeros(vectors.shape[1], np.float32)
        if count := min(len(distinct) // _TEXTS_A_LANDMARK, _MOST_LANDMARKS):
            directions = _unit(distinct - center)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                groups = KMeans(count, init="random", n_init=1, max_iter=5, random_state=0).fit_predict(directions)
            members = sparse.csr_array(np.equal.outer(range(count), groups))
            landmarks = np.vstack([landmarks, _unit(members @ directions)[members.sum(1) >= _SMALLEST_GROUP]])
        landmarks = np.vstack([np.zeros_like(center), landmarks])  # the first is as near to every text: a bias
        path = LandmarkPath(len(center), len(landmarks), len(self.classes))
        path.center, path.landmarks = torch.from_numpy(center), torch.from_numpy(landmarks)
        return path

    @cached_property
    def _shares_by_name(self) -> np.ndarray:
        """Estimate the classes' shares of the corpus from their names alone."""
        is_named = np.array(list(map(bool, self.names)))
        shares = np.full(len(is_named), 1 / len(is_named), np.float32)
        if self.texts and is_named.sum() > 1:
            corpus, names = self._corpus, torch.from_numpy(self._name_directions)
            shares[is_named] = is_named.mean() * shares_by_name(corpus.vectors, names, corpus.graph).numpy()
        return shares

    def _shares(self, targets: np.ndarray) -> np.ndarray:
        """Estimate the classes' shares from the labels, with one row more for each class as the names suggest."""
        expected = self._shares_by_name
        if _skips_classes(targets):
            return expected
        return class_shares(np.vstack([targets, np.tile(expected, (len(expected), 1))]), expected)

    def fit(self, blocks: list[Block], vectors: np.ndarray, targets: np.ndarray) -> tuple[LinearFit, LandmarkPath]:
        """Fit a head and its path from landmarks to this evidence, and to the labelled rows if there are any.

        Args:
            blocks: The rows' features for the head.
            vectors: [rows, width].
            targets: [rows, classes], with a 1 at each row's class.
        """
        path = copy.deepcopy(self._corpus.path) if self.texts else self._path_among(vectors)
        features = path.features(torch.from_numpy(vectors)).numpy()
        log_shares = np.log(self._shares(targets))
        link, factors = LINKS["single_label_classification"], _WITH_CORPUS if self.texts else _WITHOUT_CORPUS

        head = LinearFit(
            [np.zeros((block.values.shape[1], targets.shape[1]), np.float32) for block in blocks], 0 * log_shares
        )
        is_judged = targets.any(0).sum() > 1 and not _skips_classes(targets)
        if is_judged and len(targets) >= _LEAST_LABELS:
            head, folds = fit_with_folds(blocks, targets, link)
            parts = []
            for held_out, fit in folds:
                others = np.setdiff1d(np.arange(len(targets)), held_out)
                of_head = sum(block.outputs(own)[held_out] for block, own in zip(blocks, fit.weights, strict=True))
                parts.append([of_head, *features[held_out] @ self._terms(path, features[others], targets[others])])
            truth = targets[np.concatenate([fold.held_out for fold in folds])]
            factors = _best_factors(np.concatenate(parts, axis=1), log_shares, truth, factors)
        elif is_judged:
            head = fit_linear(blocks, targets, link)

        path.weights = torch.from_numpy(np.tensordot(factors[1:], self._terms(path, features, targets), 1)).float()
        weights = [float(factors[0]) * own for own in head.weights]
        bias = log_shares - sum(block.mean @ own for block, own in zip(blocks, weights, strict=True))
        return LinearFit(weights, bias), path

    def _terms(self, path: LandmarkPath, features: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return the weights [3, features, classes] of the regression, of the centroids and of the names."""
        names = torch.from_numpy(self._name_directions)
        named = np.eye(len(self.names), dtype=np.float32)[list(map(bool, self.names))]
        features = np.vstack([torch.cat([names, nearness(names, path.landmarks)], dim=1), features])
        wanted, width = np.vstack([named, targets]), names.shape[1]
        terms = np.zeros((3, features.shape[1], len(self.names)), np.float32)
        terms[0] = self._regression(path, *map(torch.from_numpy, (features, wanted, self._shares(targets))))
        terms[1, :width] = _unit(wanted.T @ features[:, :width]).T
        terms[2, :width] = self._name_directions.T @ named
        return terms

    def _regression(self, path: LandmarkPath, features: Tensor, wanted: Tensor, shares: Tensor) -> Tensor:
        """Return weights [features, classes] that fit the names' and rows' `wanted` classes, and then the corpus."""
        features, width = features.double(), len(path.center)
        products = features.T @ features
        products[width:, width:] += _KERNEL_PENALTY * nearness(path.landmarks, path.landmarks)
        products.diagonal()[:width] += _LINEAR_PENALTY
        products.diagonal().add_(_JITTER)
        sums, counts = features.T @ (wanted - wanted.mean(0)).double(), wanted.sum(0)

        def solved(factor: Tensor, sums: Tensor, counts: Tensor) -> Tensor:
            """Solve the regression so that it favours no large class."""
            return torch.cholesky_solve(sums, factor).float() / (counts.clip(1) / counts.mean()).sqrt()

        weights = solved(torch.linalg.cholesky(products), sums, counts)
        if self.texts and wanted.any(0).sum() > 1:
            corpus = self._corpus
            factor = torch.linalg.cholesky(products.add_(corpus.products, alpha=_TEXT_WEIGHT))
            of_first = scores = _with_unit_lead(corpus.features @ weights)
            for number in range(_ROUNDS):
                if number:
                    scores = _with_unit_lead(of_first + _with_unit_lead(corpus.features @ weights))
                guesses = _TEXT_WEIGHT * spread((_LEAD * scores).softmax(1), corpus.graph, shares)
                of_texts = corpus.features.T @ (guesses - guesses.mean(0))
                weights = solved(factor, sums + of_texts, counts + guesses.sum(0))
        return weights


def _skips_classes(targets: np.ndarray) -> bool:
    """Tell whether more classes lack a row than chance explains, which would leave about as many with just one.

    The rows then say nothing of the shares, and held-out ones would teach never to answer with those classes.
    """
    counts = targets.sum(0)
    return (counts == 0).sum() > 3 * (counts == 1).sum() + 2 and counts.sum() > 3 * (counts > 0).sum()


def _with_unit_lead(scores: Tensor) -> Tensor:
    """Scale `scores` [texts, classes] so that a typical text's best class leads its average one by 1."""
    return scores / (scores.amax(1) - scores.mean(1)).mean().clip(1e-9)


def _best_factors(outputs: np.ndarray, prior: np.ndarray, targets: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Return factors near the `usual` ones that give held-out `outputs` [4, rows, classes] the best Brier score.

    The log loss would trade right answers for a better order among the unlikely classes.
    """

    def loss_and_gradient(factors: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities = softmax(np.tensordot(factors, outputs, 1) + prior, axis=1)
        errors, departure = probabilities - targets, (factors - usual) / _DEVIATIONS
        of_logits = 4 * probabilities * (errors - (errors * probabilities).sum(1, keepdims=True))
        loss = 2 * np.square(errors).sum() + departure @ departure / 2
        return loss, np.tensordot(outputs, of_logits, 2) + departure / _DEVIATIONS

    return optimize.minimize(loss_and_gradient, usual, jac=True, bounds=[(0, None)] * len(usual)).x


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-6)
