"""A penalised linear model on several blocks of features, which finds its penalties from the training rows.

It is a blend of two convex fits. Ridge regression does best on sparse features, and its leave-one-out error, which has
a closed form, weighs the blocks against each other. The task's own loss does best on dense features and many classes;
cross-validation finds its strength, and then the blend. The searches work on the blocks' kernels, so their cost does
not grow with the features.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize, sparse
from scipy.special import expit, log_expit, log_softmax, logit, softmax

_LEAST_SPREAD = 1e-3  # of its mean, at which a feature is scaled, so that rounding is not taken for a difference
_LEAST_SIZE = 0.1  # a block whose rows differ by less in squared length is not magnified any further
_SEARCHED_ROWS = 1000
_FOLDS = 4
_STRENGTHS = (1, 5, 25, 100)  # scikit-learn's C, for rows of unit length
_SPARSE_DIVISORS = (4, 16)  # of the sparse blocks' strengths: with many classes, ridge underrates the dense ones
_BLEND_BOUNDS = ((0, 3), (0, 20))  # of the two fits' factors, which rows that are told apart easily would drive up
_MOST_ITERATIONS = 400
_LOSS_RATIO_TO_GO_ON = 0.999  # a weaker penalty must take the held-out loss below this much of the last
_LOG_STRENGTH_PENALTY = 0.5  # the pull of the blocks' log strengths toward each other


class Link(NamedTuple):
    """What makes the model a multinomial, a binary or a linear regression."""

    predict: Callable[[np.ndarray], np.ndarray]
    inverse: Callable[[np.ndarray], np.ndarray]
    loss: Callable[[np.ndarray, np.ndarray], np.ndarray]
    curvature: float  # the most that the loss has


LINKS = {
    "single_label_classification": Link(
        predict=partial(softmax, axis=-1),
        inverse=lambda means: np.log(means.clip(1e-4)),
        loss=lambda logits, targets: -targets * log_softmax(logits, axis=-1),
        curvature=0.5,
    ),
    "multi_label_classification": Link(
        predict=expit,
        inverse=lambda means: logit(means.clip(1e-4, 1 - 1e-4)),
        loss=lambda logits, targets: -log_expit(logits * (2 * targets - 1)),
        curvature=0.25,
    ),
    "regression": Link(
        predict=lambda values: values,
        inverse=lambda means: means,
        loss=lambda values, targets: (values - targets) ** 2 / 2,
        curvature=1.0,
    ),
}
_RIDGE = LINKS["regression"]


@dataclass
class Block:
    """The features `values @ basis`. The weights are for `values` alone, so nobody needs the basis afterwards."""

    values: np.ndarray | sparse.csr_array  # [rows, width]
    basis: sparse.csr_matrix | None = None  # [width, features]; None for the identity
    centered: bool = True

    @cached_property
    def mean(self) -> np.ndarray:
        mean = np.asarray(self.values.mean(0), np.float32).ravel()
        return mean if self.centered else np.zeros_like(mean)

    def kernel(self, rows: np.ndarray) -> np.ndarray:
        features = self.values[rows] if self.basis is None else self.values[rows] @ self.basis
        if sparse.issparse(features):
            products = (features @ features.T).toarray()
        else:  # beside a large mean, float32 would lose the differences
            products = features.astype(np.float64) @ features.T
        if self.centered:
            products = products - products.mean(0) - products.mean(1, keepdims=True) + products.mean()
        return products.astype(np.float32)

    def weights(self, duals: np.ndarray) -> np.ndarray:
        """[rows, outputs] -> [width, outputs]."""
        weights = self.values.T @ duals - np.outer(self.mean, duals.sum(0))
        return weights if self.basis is None else self.basis @ (self.basis.T @ weights)

    def outputs(self, weights: np.ndarray) -> np.ndarray:
        return self.values @ weights - self.mean @ weights


def dense_block(values: np.ndarray, centered: bool = True, least_scale: float = 1e-6) -> tuple[Block, np.ndarray]:
    """The block, and what its weights are to be divided by. A feature that hardly varies is not blown up."""
    mean = values.mean(0) if centered else np.zeros(values.shape[1], np.float32)
    variances = ((values - mean) ** 2).mean(0)
    scale = np.sqrt(variances + 0.1 * np.median(variances) + (_LEAST_SPREAD * mean) ** 2).clip(least_scale)
    return Block(values / scale, centered=centered), scale[:, None]


class LinearFit(NamedTuple):
    weights: list[np.ndarray]  # [width, outputs] for each block
    bias: np.ndarray  # [outputs]; zeros if the blocks are not centred


class FoldFit(NamedTuple):
    held_out: np.ndarray  # the numbers of the rows that it has not seen
    fit: LinearFit


def fit_linear(blocks: Sequence[Block], targets: np.ndarray, link: Link) -> LinearFit:
    """Fit `targets` [rows, outputs], with classes as 0 and 1. The rows should be in no particular order."""
    _, units, parts = _choose_parts(blocks, targets, link)
    return _fit_all_rows(blocks, targets, link, units, parts)


def fit_with_folds(blocks: Sequence[Block], targets: np.ndarray, link: Link) -> tuple[LinearFit, list[FoldFit]]:
    """Fit as `fit_linear` does, and once more without each fold of the searched rows. The blocks must be centred."""
    kernels, units, parts = _choose_parts(blocks, targets, link)
    searched, means = targets[:_SEARCHED_ROWS], targets.mean(0)
    folds = _folds(searched)
    trained = folds[:, None] != range(_FOLDS + 1)
    duals = np.zeros((len(blocks), len(targets), _FOLDS + 1, targets.shape[1]), np.float32)  # the last lacks no fold
    for part in parts:
        times_kernel = partial(np.matmul, np.tensordot(part.strengths, kernels, 1).astype(np.float32))
        solved = _solve(times_kernel, searched, _fold_priors(searched, trained, part.link), part.link, trained)
        duals[:, : len(searched)] += np.multiply.outer(part.factor * part.strengths * units, solved)
    *of_folds, whole = (
        _with_bias(blocks, [block.weights(own[:, fold]) for block, own in zip(blocks, duals, strict=True)], means, link)
        for fold in range(_FOLDS + 1)
    )
    if len(targets) > len(searched):
        whole = _fit_all_rows(blocks, targets, link, units, parts)
    return whole, [FoldFit(np.flatnonzero(folds == fold), fit) for fold, fit in enumerate(of_folds)]


def _choose_parts(
    blocks: Sequence[Block], targets: np.ndarray, link: Link
) -> tuple[np.ndarray, np.ndarray, list["_Part"]]:
    """Return the searched rows' kernels at unit length, the factors that made them so, and the fits to blend."""
    rows = np.arange(min(len(targets), _SEARCHED_ROWS))
    kernels = np.stack([block.kernel(rows) for block in blocks])
    sizes = kernels.diagonal(axis1=1, axis2=2).mean(1)
    units = np.where(sizes > 1e-4, 1 / sizes.clip(_LEAST_SIZE), 0)  # 0 for what is constant
    kernels = kernels * units[:, None, None]
    is_dense = np.array([not sparse.issparse(block.values) for block in blocks])
    means = targets.mean(0) if blocks[0].centered else None
    return kernels, units, _search(kernels, is_dense, targets[rows], means, link)


def _fit_all_rows(
    blocks: Sequence[Block], targets: np.ndarray, link: Link, units: np.ndarray, parts: list["_Part"]
) -> LinearFit:
    means = targets.mean(0) if blocks[0].centered else None
    weights = [np.zeros((block.values.shape[1], targets.shape[1]), np.float32) for block in blocks]
    for part in parts:
        for total, fitted in zip(weights, _fit(blocks, part.strengths * units, targets, means, part.link), strict=True):
            total += part.factor * fitted
    return _with_bias(blocks, weights, means, link)


def _with_bias(blocks: Sequence[Block], weights: list[np.ndarray], means: np.ndarray | None, link: Link) -> LinearFit:
    offset = np.sum([block.mean @ each for block, each in zip(blocks, weights, strict=True)], axis=0)
    return LinearFit(weights, _prior(means, link) - offset)


def _folds(targets: np.ndarray) -> np.ndarray:
    """Return each row's fold, so that each fold has its part of every class."""
    return np.argsort(np.argsort(targets.argmax(1), kind="stable")) % _FOLDS


def _prior(means: np.ndarray | None, link: Link) -> np.ndarray | float:
    """The outputs for an average row."""
    return 0.0 if means is None else link.inverse(means)


def _fold_priors(targets: np.ndarray, trained: np.ndarray, link: Link) -> np.ndarray:
    """Return [folds, outputs]: the outputs for an average one of the rows that each fold is `trained` on.

    With the average of all rows, a fold would learn to favour a class in the direction of its held-out rows.
    """
    return link.inverse((trained.T @ targets / trained.sum(0).clip(1)[:, None]).astype(np.float32))


def _fit(
    blocks: Sequence[Block], strengths: np.ndarray, targets: np.ndarray, means: np.ndarray | None, link: Link
) -> list[np.ndarray]:
    def all_weights(duals: np.ndarray) -> list[np.ndarray]:
        return [strength * block.weights(duals) for block, strength in zip(blocks, strengths, strict=True)]

    def times_kernel(duals: np.ndarray) -> np.ndarray:
        return np.sum([block.outputs(each) for block, each in zip(blocks, all_weights(duals), strict=True)], axis=0)

    every_row = np.ones((len(targets), 1), bool)
    return all_weights(_solve(times_kernel, targets, _prior(means, link), link, every_row)[:, 0])


class _Part(NamedTuple):
    """One of the fits that are blended."""

    link: Link
    strengths: np.ndarray  # of each block's kernel
    factor: float


def _search(
    kernels: np.ndarray, is_dense: np.ndarray, targets: np.ndarray, means: np.ndarray | None, link: Link
) -> list[_Part]:
    """The parts with the least held-out loss. Strength and divisor each go on rising until that stops paying."""
    ridge = _ridge_strengths(kernels, targets)
    of_ridge = _held_out(np.tensordot(ridge, kernels, 1), targets, means, _RIDGE)
    best: list[_Part] = []
    least_loss = np.inf

    def improves(strengths: np.ndarray) -> bool:
        nonlocal best, least_loss
        own = _held_out(np.tensordot(strengths, kernels, 1), targets, means, link)
        loss, factors = _blend(np.stack([own, of_ridge]), targets, _prior(means, link), link)
        if loss >= _LOSS_RATIO_TO_GO_ON * least_loss:
            return False
        best, least_loss = [_Part(link, strengths, factors[0]), _Part(_RIDGE, ridge, factors[1])], loss
        return True

    proportions = ridge / ridge.sum()
    for strength in _STRENGTHS:
        if not improves(strength * proportions):
            break
    even = best[0].strengths
    if is_dense.any() and not is_dense.all():
        for divisor in _SPARSE_DIVISORS:
            if not improves(np.where(is_dense, even, even / divisor)):
                break
    return [part for part in best if part.factor > 0]


@torch.enable_grad()
def _ridge_strengths(kernels: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Of each kernel: those that give ridge regression the least leave-one-out error."""
    matrices, wanted = torch.from_numpy(kernels), torch.from_numpy(targets - targets.mean(0))
    logs = torch.full((len(kernels),), -1.0, requires_grad=True)
    optimizer = torch.optim.LBFGS([logs], max_iter=8, max_eval=10, line_search_fn="strong_wolfe")

    def strengths() -> torch.Tensor:
        return logs.clamp(-10, 3).exp()

    def objective() -> torch.Tensor:
        optimizer.zero_grad()
        kernel = torch.tensordot(strengths(), matrices, 1) + 1  # the 1 is an intercept
        inverse = torch.linalg.inv(kernel + torch.eye(len(kernel)))
        errors = inverse @ wanted / inverse.diagonal()[:, None]
        loss = len(kernel) / 2 * (errors.square().sum() + 1e-9).log()
        loss = loss + _LOG_STRENGTH_PENALTY * (logs - logs.mean()).square().sum()
        loss.backward()
        return loss

    optimizer.step(objective)
    return strengths().detach().numpy()


def _held_out(kernel: np.ndarray, targets: np.ndarray, means: np.ndarray | None, link: Link) -> np.ndarray:
    """[rows, outputs]: what a fit to the other folds adds to each row's prior."""
    rows = np.arange(len(targets))
    folds = _folds(targets)
    trained = folds[:, None] != np.arange(_FOLDS)  # [rows, folds]
    priors = 0.0 if means is None else _fold_priors(targets, trained, link)
    duals = _solve(partial(np.matmul, kernel), targets, priors, link, trained)
    return np.tensordot(kernel, duals, 1)[rows, folds]


def _blend(
    outputs: np.ndarray, targets: np.ndarray, prior: np.ndarray | float, link: Link
) -> tuple[float, list[float]]:
    """The least loss of a weighted sum of `outputs` [fits, rows, outputs], and its factors."""

    def loss_and_gradient(factors: np.ndarray) -> tuple[float, np.ndarray]:
        blended = np.tensordot(factors, outputs, 1) + prior
        errors = link.predict(blended) - targets
        return link.loss(blended, targets).sum(), np.tensordot(outputs, errors, 2)

    found = optimize.minimize(loss_and_gradient, np.array([1.0, 0.0]), jac=True, bounds=_BLEND_BOUNDS)
    return float(found.fun), found.x.tolist()


def _solve(
    times_kernel: Callable[[np.ndarray], np.ndarray],
    targets: np.ndarray,
    prior: np.ndarray | float,
    link: Link,
    trained: np.ndarray,
) -> np.ndarray:
    """The duals [rows, folds, outputs] that minimise the loss plus half the squared weights, by Nesterov's method.

    Each fold is a model of its own, fitted to the rows where `trained` [rows, folds] is true.
    """
    condition = link.curvature * _largest_eigenvalue(times_kernel, len(targets)) + 1
    most_momentum = (condition**0.5 - 1) / (condition**0.5 + 1)
    duals = lookahead = np.zeros((*trained.shape, targets.shape[1]), np.float32)
    for iteration in range(min(5 + int(4 * condition**0.5), _MOST_ITERATIONS)):
        momentum = min(iteration / (iteration + 3), most_momentum)
        outputs = times_kernel(lookahead.reshape(len(lookahead), -1)).reshape(lookahead.shape) + prior
        errors = (link.predict(outputs) - targets[:, None]) * trained[..., None]
        stepped = lookahead - (errors + lookahead) / condition
        duals, lookahead = stepped, stepped + momentum * (stepped - duals)
    return duals


def _largest_eigenvalue(times_kernel: Callable[[np.ndarray], np.ndarray], rows: int) -> float:
    vector = np.random.default_rng(0).standard_normal((rows, 1), np.float32)
    for _ in range(15):
        vector = times_kernel(vector / max(float(np.linalg.norm(vector)), 1e-12))
    return 1.1 * float(np.linalg.norm(vector))  # the power method comes from below
