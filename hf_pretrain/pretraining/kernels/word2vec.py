"""word2vec's loops: `draw` makes every random choice for a stretch of text, and `updater`'s function learns from it."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import njit

from hf_pretrain.models.word2vec import ROOT
from hf_pretrain.pretraining.kernels.rows import FAST, dot, load, prefetch, scratch, store
from hf_pretrain.text.corpus import Boundary

_LINE = int(Boundary.LINE)
_AHEAD = 2  # centres whose rows are fetched while this one is worked on

# For a signed score s, the table holds sigmoid(-s), which is the size of the gradient, and the loss -log sigmoid(s).
_LIMIT, _STEPS = 8, 2048
_STEPS_A_UNIT = np.float32(_STEPS / (2 * _LIMIT))
_SCORES = (np.arange(_STEPS) + 0.5) / _STEPS_A_UNIT - _LIMIT
_TABLE = np.stack([1 / (1 + np.exp(_SCORES)), np.logaddexp(0, -_SCORES)], axis=1).astype(np.float32)


class Sampling(NamedTuple):
    keep: np.ndarray  # [vocab] chances to survive subsampling
    stay: np.ndarray  # [vocab], with `alias` Walker's table of the noise distribution
    alias: np.ndarray
    window: int
    shrink_windows: bool
    negatives: int


@njit(cache=True)
def alias_table(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """To draw by `weights`: take a uniform slot, keep it with chance `stay[slot]`, and otherwise take its alias."""
    stay, alias = weights * (len(weights) / weights.sum()), np.arange(len(weights)).astype(np.int32)
    small, large = list(np.flatnonzero(stay < 1)), list(np.flatnonzero(stay >= 1))
    while small and large:
        slot = small.pop()
        alias[slot] = large[-1]
        stay[large[-1]] -= 1 - stay[slot]
        if stay[large[-1]] < 1:
            small.append(large.pop())
    return stay.astype(np.float32), alias


@njit(inline="always")
def _random(state: np.uint64) -> tuple[np.uint64, np.uint64, np.float32]:
    """SplitMix64: the next state, 32 random bits, and an independent number in [0, 1)."""
    state += np.uint64(0x9E3779B97F4A7C15)
    bits = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return state, bits >> np.uint64(32), np.float32(np.int32(bits & np.uint64(0xFFFFFF))) * np.float32(2.0**-24)


@njit(inline="always")
def _below(bits: np.uint64, limit: int) -> np.int64:
    return np.int64((bits * np.uint64(limit)) >> np.uint64(32))


@njit(nogil=True, cache=True)
def draw(
    tokens: np.ndarray, opens: np.ndarray, starts: np.ndarray, length: int, sampling: Sampling, state: np.uint64
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The blocks at `starts` as the words that survive, their windows [words, 2] and their negatives [words, k]."""
    keep, stay, alias, window, shrink_windows, count = sampling
    words = np.empty(len(starts) * length + 1, np.int32)
    windows = np.empty((len(words), 2), np.int32)
    size = 0
    for start in starts:
        end, line = min(start + length, len(tokens)), size
        for position in range(start, end):
            state, _, chance = _random(state)
            words[size] = tokens[position]
            size += chance < keep[tokens[position]]
            if position + 1 == end or opens[position + 1] >= _LINE:  # no window crosses the end of a line
                for centre in range(line, size):
                    state, bits, _ = _random(state)
                    reach = 1 + _below(bits, window) if shrink_windows else window
                    windows[centre, 0], windows[centre, 1] = max(line, centre - reach), min(size, centre + reach + 1)
                line = size
    negatives = np.empty(size * count, np.int32)
    for i in range(len(negatives)):
        state, bits, chance = _random(state)
        slot = _below(bits, len(stay))
        other = alias[slot]
        negatives[i] = other + (slot - other) * (chance < stay[slot])  # no branch: it could not be predicted
    return words[:size], windows[:size], negatives.reshape(size, count)


@cache
def updater(width: int) -> Callable[..., float]:
    """The training loop for vectors `width` wide. It is compiled once for each width and then cached on disk."""

    @njit(nogil=True, cache=True, fastmath=FAST, error_model="numpy")
    def update(
        inputs: np.ndarray,
        outputs: np.ndarray,
        words: np.ndarray,
        windows: np.ndarray,
        negatives: np.ndarray,
        leaf_links: np.ndarray,
        node_links: np.ndarray,
        cbow: bool,
        mean: bool,
        input_rate: np.float32,
        output_rate: np.float32,
    ) -> float:
        widest = 1
        for centre in range(len(words)):
            widest = max(widest, windows[centre, 1] - windows[centre, 0])
        hidden, descent = scratch(widest, width), scratch(widest, width)
        zero = load(descent, 0, width)
        loss = 0.0
        for centre in range(len(words)):
            word, start, end = words[centre], windows[centre, 0], windows[centre, 1]
            if centre + _AHEAD < len(words):
                prefetch(inputs, words[min(centre + _AHEAD + widest // 2, len(words) - 1)], width)
                if not len(leaf_links):
                    prefetch(outputs, words[centre + _AHEAD], width)
                    for i in range(negatives.shape[1]):
                        prefetch(outputs, negatives[centre + _AHEAD, i], width)
            contexts = end - start - 1
            if contexts == 0:
                continue

            # The vectors h that predict this word: each neighbour's, or their one sum or mean.
            share = np.float32(1 / contexts if cbow and mean else 1)
            if cbow:
                total = zero
                for i in range(contexts):
                    total = total + load(inputs, words[start + i + (start + i >= centre)], width)
                store(hidden, 0, share * total)
                store(descent, 0, zero)
            else:
                for i in range(contexts):
                    store(hidden, i, load(inputs, words[start + i + (start + i >= centre)], width))
                    store(descent, i, zero)

            # Each decision meets every h while its output vector is in registers.
            link, drawn, centre_loss = leaf_links[word] if len(leaf_links) else ROOT, -1, np.float32(0)
            while link != ROOT if len(leaf_links) else drawn < negatives.shape[1]:
                if len(leaf_links):
                    row, sign = link >> 1, np.float32(1 - 2 * (link & 1))
                    link = node_links[row]
                else:
                    row, sign = (word, np.float32(1)) if drawn < 0 else (negatives[centre, drawn], np.float32(-1))
                    drawn += 1
                    if sign < 0 and row == word:
                        continue
                output, change = load(outputs, row, width), zero
                for i in range(1 if cbow else contexts):
                    h = load(hidden, i, width)
                    score = sign * dot(h, output)
                    slot = min(max(int((score + np.float32(_LIMIT)) * _STEPS_A_UNIT), 0), _STEPS - 1)
                    centre_loss += _TABLE[slot, 1] + max(-score - np.float32(_LIMIT), np.float32(0))
                    pull = sign * _TABLE[slot, 0]
                    change = change + pull * h
                    store(descent, i, load(descent, i, width) + pull * output)
                store(outputs, row, output + output_rate * change)
            loss += float(centre_loss)

            for i in range(contexts):
                context = words[start + i + (start + i >= centre)]
                step = load(descent, 0 if cbow else i, width)
                store(inputs, context, load(inputs, context, width) + (input_rate * share) * step)
        return loss

    return update
