"""Self-training: a classifier guesses the classes of unlabelled texts, and a second one learns from those guesses.

The second, the student, is a ridge regression on counts. It gives weights to all the words that no labelled row has.

    logits = prior + a (first classifier's logits - prior + balance) + b student

`balance` gives each class the share of the unlabelled texts that it has of the labels, which a classifier from a few
labels is far from doing. The labels choose a and b: all of this is done again without each fold of them, and judged by
its loss on that fold. Where the guesses teach nothing, as where a few cue words decide, b is 0.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize, sparse
from scipy.special import log_softmax, softmax

from hf_pretrain.finetuning.shares import class_shares
from hf_pretrain.messages import log
from hf_pretrain.training.sparse_products import ridge

_LEAST_LABELS, _MOST_LABELS = 16, 2000
_SHARPNESS = 2.0  # of the guesses' logits
_SINKHORN_ITERATIONS = 8
_RIDGE_ITERATIONS = 8
_BOUNDS = ((0, 3), (0, 30))  # of a and b
_MOST_SHIFT = 4  # times what sampling explains, between the labelled and the unlabelled texts' mean predictions


class FoldLogits(NamedTuple):
    """What a classifier says that has not seen one fold of the labelled rows. All are [texts, classes]."""

    held_out: np.ndarray  # the numbers of those rows
    own: np.ndarray  # its logits for them
    guessed: np.ndarray  # the same from only the features that the unlabelled texts have too
    unlabelled: np.ndarray


class Lesson(NamedTuple):
    """How the first classifier is to change."""

    factor: float  # of all its weights and its bias
    bias: np.ndarray  # [classes], to be added
    weights: np.ndarray  # [terms, classes], to be added


def self_trains(problem_type: str | None, labelled: int, unlabelled: int) -> bool:
    """Tell whether it is worth trying: for one class a text, from labels that are few but enough to judge it by."""
    is_few = _LEAST_LABELS <= labelled <= _MOST_LABELS
    return problem_type == "single_label_classification" and is_few and unlabelled >= labelled


def self_train(
    targets: np.ndarray,
    labelled: sparse.csr_array,
    unlabelled: sparse.csr_array,
    logits: np.ndarray,
    folds: Sequence[FoldLogits],
) -> Lesson:
    """Find what the unlabelled texts can teach a classifier.

    Args:
        targets: [rows, classes], with a 1 at each row's class.
        labelled: [rows, terms], the rows' TF-IDF.
        unlabelled: [texts, terms], that of the unlabelled texts.
        logits: [texts, classes], the classifier's for those texts.
        folds: What it says when it has not seen each fold of the rows.
    """
    known = np.flatnonzero(targets.any(0))  # nothing can be guessed of a class that has no row
    own_targets, prior = targets[:, known], np.log(targets.mean(0).clip(1e-4))
    shares = class_shares(own_targets) if _are_alike(folds) else None
    if shares is None:
        log.info("The corpus is unlike the labelled rows, so its classes are not taken to have the same shares.")
    counts = sparse.vstack([labelled, unlabelled], "csr", np.float32)

    def learn(rows: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the balance and the student's weights, from some of the labelled `rows` and a classifier's logits."""
        balance, weights = np.zeros(len(prior), np.float32), np.zeros((counts.shape[1], len(prior)), np.float32)
        logits = logits[:, known]
        if shares is not None:
            balance[known] = balancing_bias(logits, shares, _SINKHORN_ITERATIONS)
        sharp = _SHARPNESS * (logits + balance[known])
        if shares is not None:
            sharp += balancing_bias(sharp, shares, 2 * _SINKHORN_ITERATIONS)
        wanted = np.vstack([own_targets[rows], softmax(sharp, axis=1)])
        features = counts[np.concatenate([rows, np.arange(len(targets), counts.shape[0])])]
        weights[:, known] = ridge(
            features, torch.from_numpy(wanted - wanted.mean(0)).float(), _RIDGE_ITERATIONS
        ).numpy()
        return balance, weights

    every_row, parts = np.arange(len(targets)), []
    for fold in folds:
        balance, weights = learn(np.setdiff1d(every_row, fold.held_out), fold.unlabelled)
        parts.append([fold.own - prior + balance, labelled[fold.held_out] @ weights])
    outputs = np.concatenate(parts, axis=1)  # [2, held-out rows, classes]
    truth = targets[np.concatenate([fold.held_out for fold in folds])]

    def loss_and_gradient(factors: np.ndarray) -> tuple[float, np.ndarray]:
        blended = np.tensordot(factors, outputs, 1) + prior
        return -(truth * log_softmax(blended, axis=1)).sum(), np.tensordot(outputs, softmax(blended, axis=1) - truth, 2)

    a, b = optimize.minimize(loss_and_gradient, np.array([1.0, 0.0]), jac=True, bounds=_BOUNDS).x.tolist()
    balance, weights = learn(every_row, logits)
    return Lesson(a, (1 - a) * prior + a * balance, b * weights)


def balancing_bias(logits: np.ndarray, shares: np.ndarray, iterations: int) -> np.ndarray:
    """Find what to add to `logits` [texts, classes] for the mean probabilities to be `shares`, as Sinkhorn does."""
    probabilities, factors = softmax(logits, axis=1), np.ones_like(shares)
    for _ in range(iterations):
        factors = shares * len(logits) / (probabilities.T @ (1 / (probabilities @ factors)) + 1e-9)
    return np.log(factors)


def _are_alike(folds: Sequence[FoldLogits]) -> bool:
    """Tell whether the labelled rows could be a sample of the corpus, by what classifiers that saw neither predict.

    They are not where the labels were picked evenly from uneven classes, or where the corpus is of another domain.
    """
    gaps = np.concatenate([softmax(fold.guessed, axis=1) - softmax(fold.unlabelled, axis=1).mean(0) for fold in folds])
    of_sampling = gaps.var(0).sum() * (1 / len(gaps) + 1 / len(folds[0].unlabelled))
    return bool(np.square(gaps.mean(0)).sum() <= _MOST_SHIFT * of_sampling)
