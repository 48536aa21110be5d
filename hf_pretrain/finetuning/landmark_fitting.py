"""Fitting a head to the vectors of the classes' names and of unlabelled texts, beside those of any labelled rows.

    1. Kernel ridge regression on the names and the labelled rows guesses the class of each unlabelled text.
    2. Each text takes on the guesses of its nearest neighbours, since texts that lie together share a class.
    3. The regression is fitted again with those texts too, and steps 2 and 3 are repeated once.

    logits = log shares + a (fitted head's logits - its prior) + b regression + c u . centroids + d u . names

Here u is the text's direction, and a centroid is that of a class's name and labelled rows. The last three terms become
the head's `LandmarkPath`, so the model needs no corpus. The labels choose the four factors: all of this is done again
without each fold of them. So a name or a corpus that misleads counts for little. The shares come from shares.py.
"""

import copy
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize, sparse
from scipy.special import softmax
from torch import Tensor

from hf_pretrain.finetuning.convex import LINKS, Block, LinearFit, fit_linear, fit_with_folds
from hf_pretrain.finetuning.corpus_shape import (
    center_among_classes,
    moved_toward_texts,
    neighbour_graph,
    shares_by_name,
    spread_guesses,
)
from hf_pretrain.finetuning.shares import GUESS_SHARPNESS, SharesPrior, corpus_shift, skipped_share
from hf_pretrain.models.layer_landmarks import LandmarkPath, nearness
from hf_pretrain.runtime.familiarity import directions

_MOST_LANDMARKS, _TEXTS_A_LANDMARK = 1000, 5
_JUDGED_LANDMARKS = 400  # of those, in the fits that only choose the factors, which take most of the time
_SMALLEST_GROUP = 3  # of texts, so that no landmark is a text's own vector
_ROUNDS = 2
_KERNEL_PENALTY, _LINEAR_PENALTY = 0.3, 3.0
_JITTER = 1e-3  # keeps the weights of landmarks that lie close together small
_TEXT_WEIGHT = 0.3  # of an unlabelled text, where a name or a labelled row has 1
LEAST_LABELS = 8  # that can judge anything
_LEAST_ERRORS = 0.1  # the rate to expect of a class that has only a name
# A normal prior on a, b, c and d: its means with a corpus and without one, and its deviations.
_WITH_CORPUS, _WITHOUT_CORPUS, _DEVIATIONS = np.array([[0.2, 8, 0, 0], [0.2, 4, 8, 0], [0.25, 8, 6, 3]])


class _Corpus(NamedTuple):
    path: LandmarkPath  # with no weights yet
    features: Tensor  # [texts, features]
    products: Tensor  # [features, features]
    graph: sparse.csr_array  # [texts, texts], of neighbours


class LandmarkFitter:
    """Fits heads to any labelled rows, and does only once what depends on the names and the corpus alone.

    Args:
        names: [classes, width], their vectors.
        is_named: [classes], true for those whose name is to be used.
        texts: [texts, width], the vectors of the corpus, of which there may be none.
    """

    def __init__(self, names: np.ndarray, is_named: np.ndarray, texts: np.ndarray) -> None:
        self._name_vectors, self._texts, self._has_corpus = names, texts, len(texts) > 0
        self._named = np.eye(len(names), dtype=np.float32)[is_named]  # [names used, classes], a 1 at each one's class
        # [names used, width]. They are centred on the mean of all, since names are unlike texts.
        self._name_directions = directions(self._named @ (names - names.mean(0)))

    @cached_property
    def _corpus(self) -> _Corpus:
        vectors = self._texts
        path = self._path_among(vectors)
        features = path.features(torch.from_numpy(vectors))
        graph = neighbour_graph(features[:, : vectors.shape[1]].contiguous())
        exact = features.double().numpy()
        products = torch.from_numpy(exact.T @ exact)  # NumPy computes only half of a symmetric product
        return _Corpus(path, features, products, graph)

    def _path_among(self, vectors: np.ndarray, are_of_one_class: bool = False) -> LandmarkPath:
        """Return a path whose landmarks are the names, and the centres of groups of these texts."""
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning

        distinct, landmarks = np.unique(vectors, axis=0), self._name_directions
        center = distinct.mean(0) if len(distinct) >= _SMALLEST_GROUP else np.zeros(vectors.shape[1], np.float32)
        if are_of_one_class and center.any():  # their own mean would leave that class no direction
            center = (center + self._name_vectors.mean(0)) / 2
        elif self._has_corpus and center.any():
            center = center_among_classes(torch.from_numpy(distinct), torch.from_numpy(landmarks)).numpy()
        if count := min(len(distinct) // _TEXTS_A_LANDMARK, _MOST_LANDMARKS):
            units = directions(distinct - center)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                groups = KMeans(count, init="random", n_init=1, max_iter=5, random_state=0).fit_predict(units)
            members = sparse.csr_array(np.equal.outer(range(count), groups))
            landmarks = np.vstack([landmarks, directions(members @ units)[members.sum(1) >= _SMALLEST_GROUP]])
        landmarks = np.vstack([np.zeros_like(center), landmarks])  # the first is as near to every text: a bias
        path = LandmarkPath(len(center), len(landmarks), len(self._name_vectors))
        path.center, path.landmarks = torch.from_numpy(center), torch.from_numpy(landmarks)
        return path

    @cached_property
    def _shares_by_name(self) -> np.ndarray:
        """The classes' shares, as far as the corpus and the names alone tell."""
        is_named = self._named.sum(0) > 0
        shares = np.full(len(is_named), 1 / len(is_named), np.float32)
        if self._has_corpus and is_named.sum() > 1:
            vectors, names = map(torch.from_numpy, (self._texts, self._name_directions))
            shares[is_named] = is_named.mean() * shares_by_name(vectors, names, self._corpus.graph).numpy()
        return shares

    @cached_property
    def _class_directions(self) -> np.ndarray:
        """The names' directions, each moved toward its texts in the corpus."""
        if not self._has_corpus or len(self._named) < 2:
            return self._name_directions
        names, shares = map(torch.from_numpy, (self._name_directions, self._named @ self._shares_by_name))
        return moved_toward_texts(names, self._corpus.features[:, : names.shape[1]], shares).numpy()

    @cached_property
    def _classifier_by_name(self) -> tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]:
        """What gives the classes of some features from the corpus and no label, and those that it gives the texts."""
        texts, shares = self._corpus.features.numpy(), self._shares_by_name
        weights = _WITH_CORPUS[1] * self._terms(self._corpus.path, texts[:0], self._named[:0], shares)[0]

        def classify(features: np.ndarray) -> np.ndarray:
            return (features @ weights.astype(np.float32) + np.log(shares)).argmax(1)

        return classify, classify(texts)

    def _prior(self, vectors: np.ndarray, features: np.ndarray, targets: np.ndarray) -> SharesPrior:
        """Find whether the rows leave some classes out, or else how the corpus's shares differ from theirs."""
        counts, expected = targets.sum(0), self._shares_by_name
        if counts.any() and not counts.all():
            guesses = None
            if self._has_corpus:
                classify, of_texts = self._classifier_by_name
                guesses = classify(features), of_texts
            if share := skipped_share(counts, guesses):
                return SharesPrior(expected, counts == 0, share)
        prior = SharesPrior(expected, np.zeros(len(counts), bool))
        if not self._has_corpus or len(targets) < LEAST_LABELS:
            return prior
        return prior._replace(shift=corpus_shift(vectors, targets, self._texts, self._class_directions, self._named))

    def fit(self, blocks: list[Block], vectors: np.ndarray, targets: np.ndarray) -> tuple[LinearFit, LandmarkPath]:
        """Fit a head and its path from landmarks to this evidence, and to the labelled rows if there are any.

        Args:
            blocks: The rows' features for the head.
            vectors: [rows, width].
            targets: [rows, classes], with a 1 at each row's class.
        """
        has_two_classes = bool(targets.any(0).sum() > 1)
        path = copy.deepcopy(self._corpus.path) if self._has_corpus else self._path_among(vectors, not has_two_classes)
        features = path.features(torch.from_numpy(vectors)).numpy()
        prior = self._prior(vectors, features, targets)
        shares = prior.shares_given(targets)
        link, factors = LINKS["single_label_classification"], _WITH_CORPUS if self._has_corpus else _WITHOUT_CORPUS

        bias = np.log(shares)
        head = LinearFit([np.zeros((block.values.shape[1], len(bias)), np.float32) for block in blocks], 0 * bias)
        if has_two_classes and len(targets) >= LEAST_LABELS:
            head, folds = fit_with_folds(blocks, targets, link)
            parts, coarse = [], features[:, : len(path.center) + len(self._named) + _JUDGED_LANDMARKS]
            for held_out, fit in folds:
                others = np.setdiff1d(np.arange(len(targets)), held_out)
                of_head = sum(block.outputs(own)[held_out] for block, own in zip(blocks, fit.weights, strict=True))
                terms = self._terms(path, coarse[others], targets[others], prior.shares_given(targets[others]))
                parts.append([of_head, *coarse[held_out] @ terms])
            outputs, truth = np.concatenate(parts, axis=1), targets[np.concatenate([fold.held_out for fold in folds])]
            # The rows would teach never to answer with a class that was skipped, so it takes no part.
            factors = _best_factors(outputs, np.where(prior.skipped, -np.inf, bias), truth, factors)
            if prior.skipped_share:
                bias[prior.skipped] += _lift_for_skipped(np.tensordot(factors, outputs, 1) + bias, truth, prior)
        elif has_two_classes:
            head = fit_linear(blocks, targets, link)

        terms = self._terms(path, features, targets, shares)
        path.weights = torch.from_numpy(np.tensordot(factors[1:], terms, 1)).float()
        weights = [float(factors[0]) * own for own in head.weights]
        offset = sum(block.mean @ own for block, own in zip(blocks, weights, strict=True))
        return LinearFit(weights, bias - offset), path

    def _terms(self, path: LandmarkPath, features: np.ndarray, targets: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Return the weights [3, features, classes] of the regression, of the centroids and of the names.

        The rows' `features` may lack those of the last landmarks, which are then left out.
        """
        names, width = torch.from_numpy(self._class_directions), len(path.center)
        landmarks = path.landmarks[: features.shape[1] - width]
        features = np.vstack([torch.cat([names, nearness(names, landmarks)], dim=1), features])
        wanted = np.vstack([self._named, targets])
        terms = np.zeros((3, features.shape[1], len(self._name_vectors)), np.float32)
        terms[0] = self._regression(landmarks, *map(torch.from_numpy, (features, wanted, shares)))
        terms[1, :width] = directions(wanted.T @ features[:, :width]).T
        terms[2, :width] = self._class_directions.T @ self._named
        return terms

    def _regression(self, landmarks: Tensor, features: Tensor, wanted: Tensor, shares: Tensor) -> Tensor:
        """Return weights [features, classes] that fit the names' and rows' `wanted` classes, and then the corpus."""
        features, size, width = features.double(), features.shape[1], landmarks.shape[1]
        products = features.T @ features
        products[width:, width:] += _KERNEL_PENALTY * nearness(landmarks, landmarks)
        products.diagonal()[:width] += _LINEAR_PENALTY
        products.diagonal().add_(_JITTER)
        sums, counts = features.T @ (wanted - wanted.mean(0)).double(), wanted.sum(0)

        def solved(factor: Tensor, sums: Tensor, counts: Tensor) -> Tensor:
            """Solve the regression so that it favours no large class."""
            return torch.cholesky_solve(sums, factor).float() / (counts.clip(1) / counts.mean()).sqrt()

        weights = solved(torch.linalg.cholesky(products), sums, counts)
        if self._has_corpus and wanted.any(0).sum() > 1:
            corpus = self._corpus
            texts = corpus.features[:, :size]
            factor = torch.linalg.cholesky(products.add_(corpus.products[:size, :size], alpha=_TEXT_WEIGHT))
            of_first = scores = _with_unit_lead(texts @ weights)
            for number in range(_ROUNDS):
                if number:
                    scores = _with_unit_lead(of_first + _with_unit_lead(texts @ weights))
                guesses = _TEXT_WEIGHT * spread_guesses((GUESS_SHARPNESS * scores).softmax(1), corpus.graph, shares)
                of_texts = texts.T @ (guesses - guesses.mean(0))
                weights = solved(factor, sums + of_texts, counts + guesses.sum(0))
        return weights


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


def _lift_for_skipped(logits: np.ndarray, targets: np.ndarray, prior: SharesPrior) -> float:
    """Return what to add to the skipped classes, so that they are as often wrongly given as others of their share.

    `logits` [rows, classes] are those of held-out rows, none of which is of such a class.
    """
    of_others = np.where(prior.skipped, -np.inf, logits)
    errors = max(np.mean(of_others.argmax(1) != targets.argmax(1)), _LEAST_ERRORS)
    return float(np.quantile(of_others.max(1) - logits[:, prior.skipped].max(1), errors * prior.skipped_share))
