"""The classes' shares, from a few labels that need not be a fair sample: people pick evenly, and leave classes out."""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import softmax, xlogy

from hf_pretrain.runtime.familiarity import directions

_SKIPPED_ERRORS = 2.0  # standard errors by which the corpus must have more of the classes with no row than chance gives
_SKIPPED_LOG_ODDS = 1.5  # by which skipping must explain the labels' counts better than rare classes do
_MOST_SKIPPED = 0.95  # the labelled classes exist, even if the corpus has none of them
_SHIFT_BY_CHANCE = 3.0  # times what sampling explains, between the rows' and the texts' mean guesses
_MOST_ROWS = 1000
_LEAST_SKILL = 0.5  # a gap is divided by the guesses' skill, and one near 0 would magnify its noise
_LEAST_KEPT = 0.1  # of a class's share, after a shift
GUESS_SHARPNESS = 6.0  # the logits by which a typical text's best guess is made to lead its average one


def class_shares(targets: np.ndarray, expected: np.ndarray | None = None) -> np.ndarray:
    """Estimate the classes' shares from `targets` [rows, classes], after James and Stein.

    They are shrunk toward the `expected` ones, or else equal ones, by as much as sampling explains.
    """
    shares = targets.mean(0)
    expected = np.full(len(shares), 1 / len(shares)) if expected is None else expected
    spread, noise = np.square(shares - expected).sum(), (1 - shares @ shares) / max(len(targets) - 1, 1)
    shrinkage = min(1, noise / max(spread, 1e-9))
    return (shrinkage * expected + (1 - shrinkage) * shares).astype(np.float32)


class SharesPrior(NamedTuple):
    """What is known of the shares beside the labels' counts."""

    expected: np.ndarray  # [classes], from the names and the corpus
    skipped: np.ndarray  # [classes], true for those that have no row though they are not rare
    skipped_share: float = 0.0  # of those together
    shift: np.ndarray | float = 0.0  # [classes], from the labelled rows' shares to the corpus's

    def shares_given(self, targets: np.ndarray) -> np.ndarray:
        """Estimate the shares from `targets` [rows, classes], and from one row more for each class as expected."""
        shares, counted = self.expected.copy(), ~self.skipped
        expected = shares[counted] / shares[counted].sum()
        rows = np.vstack([targets[:, counted], np.tile(expected, (len(expected), 1))])
        shares[counted] = (1 - self.skipped_share) * class_shares(rows, expected)
        shares[self.skipped] *= self.skipped_share / max(shares[self.skipped].sum(), 1e-9)
        shares = np.maximum(shares + self.shift, _LEAST_KEPT * shares).astype(np.float32)
        return shares / shares.sum()


def skipped_share(counts: np.ndarray, guesses: tuple[np.ndarray, np.ndarray] | None) -> float:
    """Estimate the share of the classes with no row, if chance does not explain their absence. Otherwise return 0.

    Args:
        counts: [classes], of the labelled rows. Some are 0, and some are not.
        guesses: The classes that the names alone give to those rows and to the texts of a corpus, if there is one.
    """
    empty, is_implausible = counts == 0, _has_too_many_zeros(counts)
    if guesses is None:
        return float(is_implausible * empty.mean())
    of_rows, of_texts = (empty[each].mean() for each in guesses)  # no row is of such a class, so there they are wrong
    by_chance = of_rows + (1 - of_rows) * (counts == 1).sum() / counts.sum()  # after Good and Turing
    error = np.sqrt(of_texts * (1 - of_texts) / counts.sum())
    if of_texts - by_chance <= (0 if is_implausible else _SKIPPED_ERRORS * error):
        return 0.0
    return min(float((of_texts - of_rows) / (1 - of_rows)), _MOST_SKIPPED)


def _has_too_many_zeros(counts: np.ndarray) -> bool:
    """Tell whether the counts fit a negative binomial better with further zeros, however uneven it may be."""
    means, sizes = np.geomspace(0.05, counts.max(), 50)[:, None, None], np.geomspace(0.03, 100, 25)[:, None]
    empty, zeros = counts == 0, np.mean(counts == 0)
    logs = stats.nbinom.logpmf(counts, sizes, sizes / (sizes + means)).reshape(-1, len(counts))  # [fits, classes]
    of_zero = np.exp(logs[:, empty.argmax()])
    truncated = (logs[:, ~empty] - np.log1p(-of_zero)[:, None]).sum(1).max(where=of_zero <= zeros, initial=-np.inf)
    inflated = truncated + len(counts) * (xlogy(zeros, zeros) + xlogy(1 - zeros, 1 - zeros))
    return bool(inflated - logs.sum(1).max() > _SKIPPED_LOG_ODDS)


def corpus_shift(
    rows: np.ndarray, targets: np.ndarray, texts: np.ndarray, names: np.ndarray, named: np.ndarray
) -> np.ndarray:
    """Estimate how much more of each class a corpus has than the labelled rows. It is 0 where sampling explains it.

    A ridge regression guesses the texts' classes, and each row's as if it had not seen that row.

    Args:
        rows: [rows, width], their vectors, in no particular order.
        targets: [rows, classes], with a 1 at each row's class.
        texts: [texts, width].
        names: [names, width], centred and of unit length.
        named: [names, classes], with a 1 at each name's class.
    """
    rows, targets, center = rows[:_MOST_ROWS], targets[:_MOST_ROWS], rows.mean(0)
    inputs, wanted = np.vstack([directions(rows - center), names]), np.vstack([targets, named])
    wanted = (wanted - wanted.mean(0)) / np.sqrt(wanted.sum(0).clip(1))  # so that it favours no large class
    inverse = np.linalg.inv(inputs @ inputs.T + np.eye(len(inputs), dtype=np.float32))
    duals = inverse @ wanted
    held_out = (wanted - duals / inverse.diagonal()[:, None])[: len(rows)]
    scores = directions(texts - center) @ (inputs.T @ duals)
    sharpness = GUESS_SHARPNESS / (scores.max(1) - scores.mean(1)).mean().clip(1e-9)
    of_rows, of_texts = softmax(sharpness * held_out, axis=1), softmax(sharpness * scores, axis=1)
    gap, of_sampling = of_texts.mean(0) - of_rows.mean(0), of_rows.var(0).sum() * (1 / len(rows) + 1 / len(texts))
    skill = (of_rows * targets).sum(1).mean() - of_rows.mean(0) @ targets.mean(0)  # mistakes narrow the gap
    return gap / max(skill, _LEAST_SKILL) * max(0, 1 - _SHIFT_BY_CHANCE * of_sampling / max(gap @ gap, 1e-12))
