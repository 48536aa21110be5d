"""GloVe's loops: counting one stripe of the co-occurrence matrix, and AdaGrad over one tile of it."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import njit

from hf_pretrain.pretraining.kernels.rows import FAST, LANES, exp, fold, load, prefetch, scratch, sqrt, store, total
from hf_pretrain.text.corpus import Boundary

CELL = np.dtype([("word", np.int32), ("context", np.int32), ("log_count", np.float32)])

_LINE = int(Boundary.LINE)
_RUN_BITS = 4
_AHEAD = 4  # cells
_CLIP = 100  # on a cell's weighted error, as in the authors' program


@njit(inline="always")
def _stripe_of(word: int, stripes: int) -> int:
    """Words are dealt to the stripes in runs. Rows that lie apart would crowd a few sets of the cache, and threads
    would share the cache lines of the biases. `stripes` is a power of two."""
    return (word >> _RUN_BITS) & (stripes - 1)


@njit(nogil=True, cache=True)
def count_stripe(
    tokens: np.ndarray, opens: np.ndarray, counts: np.ndarray, window: int, stripe: int, stripes: int
) -> tuple[np.ndarray, np.ndarray]:
    """The cells of one stripe's words, by tile, and where each tile starts.

    A word's row is summed in one dense array by visiting its occurrences, so there is no hash table and no sort.
    """
    ends, occurrences = np.zeros(len(counts), np.int64), 0  # of each word's positions, once they are filled in
    members = np.array([word for word in range(len(counts)) if _stripe_of(word, stripes) == stripe], np.int64)
    for word in members:
        ends[word], occurrences = occurrences, occurrences + counts[word]
    positions = np.empty(occurrences, np.int64)
    for position in range(len(tokens)):
        if _stripe_of(tokens[position], stripes) == stripe:
            positions[ends[tokens[position]]] = position
            ends[tokens[position]] += 1

    row, touched = np.zeros(len(counts)), np.empty(len(counts) + 1, np.int32)
    nearness = 1 / np.maximum(np.arange(window + 1), 1)
    cells, size = np.empty(np.minimum(2 * window * counts[members], len(counts)).sum(), CELL), 0
    for word in members:
        distinct = 0
        for position in positions[ends[word] - counts[word] : ends[word]]:
            start, end = position, position + 1
            while position - start < window and start > 0 and opens[start] < _LINE:
                start -= 1
            while end - position <= window and end < len(tokens) and opens[end] < _LINE:
                end += 1
            for near in range(start, end):
                if near != position:
                    touched[distinct] = tokens[near]
                    distinct += row[tokens[near]] == 0
                    row[tokens[near]] += nearness[abs(near - position)]
        for context in touched[:distinct]:
            cells[size].word, cells[size].context, cells[size].log_count = word, context, np.log(row[context])
            row[context] = 0
            size += 1

    # Deal the cells to their tiles, each to a random place among those dealt so far: a shuffle from the inside out.
    bounds = np.zeros(stripes + 1, np.int64)
    for i in range(size):
        bounds[_stripe_of(cells[i].context, stripes) + 1] += 1
    bounds = np.cumsum(bounds)
    tiled, dealt, state = np.empty(size, CELL), np.zeros(stripes, np.int64), np.uint64(stripe)
    for i in range(size):
        tile = _stripe_of(cells[i].context, stripes)
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        place = bounds[tile] + np.int64(((state >> np.uint64(32)) * np.uint64(dealt[tile] + 1)) >> np.uint64(32))
        tiled[bounds[tile] + dealt[tile]] = tiled[place]
        tiled[place] = cells[i]
        dealt[tile] += 1
    return tiled, bounds


@cache
def updater(width: int) -> Callable[..., float]:
    """The training loop for vectors `width` wide. It is compiled once for each width and then cached on disk.

    With g the gradient of half a cell's loss: `sum += (rate g)^2; weight -= rate g / sqrt(sum)`. The sums start at 1.
    """

    @njit(nogil=True, cache=True, fastmath=FAST, error_model="numpy")
    def update(
        cells: np.ndarray,
        weights: tuple[np.ndarray, ...],
        sums: tuple[np.ndarray, ...],
        log_x_max: np.float32,
        alpha: np.float32,
        rate: np.float32,
    ) -> float:
        words, contexts, word_biases, context_biases = weights
        word_sums, context_sums, word_bias_sums, context_bias_sums = sums
        weight_rows = scratch(len(cells) // LANES + 1, LANES)
        importances = weight_rows.reshape(-1)  # f(X) of each cell
        for n in range(len(cells)):
            importances[n] = alpha * min(cells[n].log_count - log_x_max, np.float32(0))
        for n in range(len(weight_rows)):
            store(weight_rows, n, exp(load(weight_rows, n, LANES)))
        loss = 0.0
        for n in range(len(cells)):
            coming = cells[min(n + _AHEAD, len(cells) - 1)]
            prefetch(words, coming.word, width)
            prefetch(word_sums, coming.word, width)
            prefetch(contexts, coming.context, width)
            prefetch(context_sums, coming.context, width)

            i, j, target = cells[n].word, cells[n].context, cells[n].log_count
            word, context = load(words, i, width), load(contexts, j, width)
            error = total(fold(word * context)) + word_biases[i] + context_biases[j] - target
            weighted = importances[n] * error
            loss += weighted * error
            push = rate * min(max(weighted, np.float32(-_CLIP)), np.float32(_CLIP))

            step = push * context
            squares = load(word_sums, i, width) + step * step
            store(word_sums, i, squares)
            store(words, i, word - step / sqrt(squares))
            step = push * word
            squares = load(context_sums, j, width) + step * step
            store(context_sums, j, squares)
            store(contexts, j, context - step / sqrt(squares))
            word_bias_sums[i] += push * push
            word_biases[i] -= push / np.sqrt(word_bias_sums[i])
            context_bias_sums[j] += push * push
            context_biases[j] -= push / np.sqrt(context_bias_sums[j])
        return loss

    return update
