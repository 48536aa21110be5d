"""A linear layer over sparse features, and the ways to fit one."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import log_expit, log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC

_LOGISTIC_C = 10  # rows of unit length need a weaker penalty than scikit-learn's default
_CERTAIN = 1e4  # the margin of a class that every training row has; its negative, of one that none has
_FOLDS = 5
_CALIBRATION_ROWS = 500  # one number is fitted to them, so further folds would add only time
_INVERSE_TEMPERATURES = (0.01, 50)


class Linear(NamedTuple):
    weights: np.ndarray  # [features, outputs]
    bias: np.ndarray  # [outputs]

    def __call__(self, features: sparse.csr_matrix) -> np.ndarray:
        return (features @ self.weights).astype(float) + self.bias


def fit_ridge(features: sparse.csr_matrix, values: np.ndarray) -> Linear:
    """Fit a ridge regression from `features` [rows, features] to `values` [rows]."""
    mean = values.mean()  # taken out here, since float32 would lose the spread of values such as years
    linear = _fit_each(Ridge(), features, [values - mean])
    return Linear(linear.weights, linear.bias + mean)


def fit_logistic(features: sparse.csr_matrix, targets: np.ndarray) -> Linear:
    """Fit a logistic regression to each column of the boolean `targets` [rows, outputs]."""
    weights = dict.fromkeys([False, True], _LOGISTIC_C)  # the same as C, which scikit-learn is renaming
    return _fit_each(LogisticRegression(class_weight=weights, max_iter=300), features, targets.T)


def fit_svm(
    features: sparse.csr_matrix, targets: np.ndarray, c: float, multi_label: bool = False, calibrated: bool = True
) -> Linear:
    """Fit one-vs-rest SVMs, and turn their margins into logits by temperature scaling on held-out folds.

    Args:
        features: [rows, features].
        targets: [rows, classes], true where a row has a class.
        c: scikit-learn's C, the inverse of the penalty.
        multi_label: Whether a row may have any number of classes.
        calibrated: False leaves the margins as they are. They give the same classes, with no fits to folds.
    """
    svm = LinearSVC(C=c, dual=True, tol=1e-2, random_state=0)
    features = features.astype(float)  # or liblinear would convert them for each class
    if not calibrated:
        return _fit_each(svm, features, targets.T)
    shuffled = np.random.default_rng(0).permutation(len(targets))
    held_out: list[int] = []
    margins = []
    for fold in np.array_split(shuffled, min(_FOLDS, len(targets))):
        rest = np.setdiff1d(shuffled, fold)
        margins.append(_fit_each(svm, features[rest], targets[rest].T)(features[fold]))
        held_out.extend(fold)
        if len(held_out) >= _CALIBRATION_ROWS:
            break
    scale = _inverse_temperature(np.concatenate(margins), targets[held_out], multi_label)
    linear = _fit_each(svm, features, targets.T)
    return Linear(linear.weights * scale, linear.bias * scale)


def _inverse_temperature(margins: np.ndarray, targets: np.ndarray, multi_label: bool) -> float:
    """Find the factor on `margins` with the least log loss. Smoothed targets keep few rows from giving certainty."""
    smoothing = 2 / (len(targets) + 2)
    margins = np.clip(margins, -3, 3)  # a class that a fold lacks would outweigh all others

    def log_loss(scale: float) -> float:
        if multi_label:
            right = log_expit(scale * np.where(targets, margins, -margins))
            every = log_expit(scale * np.stack([margins, -margins]))
        else:
            every = log_softmax(scale * margins, axis=1)
            right = every[targets]
        return -(1 - smoothing) * right.mean() - smoothing * every.mean()

    return float(minimize_scalar(log_loss, bounds=_INVERSE_TEMPERATURES).x)


def _fit_each(
    estimator: Ridge | LogisticRegression | LinearSVC, features: sparse.csr_matrix, outputs: Iterable[np.ndarray]
) -> Linear:
    """Fit `estimator` to the targets of each output in turn, and join the fits in one layer."""
    weights, biases = [], []
    for targets in outputs:
        if targets.dtype == bool and (targets.all() or not targets.any()):
            weights.append(np.zeros(features.shape[1], np.float32))
            biases.append(_CERTAIN if targets.all() else -_CERTAIN)
            continue
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # of the last digits
            estimator.fit(features, targets)
        weights.append(estimator.coef_.ravel().astype(np.float32))
        biases.append(np.ravel(estimator.intercept_)[0])
    return Linear(np.stack(weights, axis=1), np.array(biases, float))
