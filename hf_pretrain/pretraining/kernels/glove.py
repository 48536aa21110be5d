"""GloVe's loops: counting one stripe of the co-occurrence matrix, and AdaGrad over one tile of it."""

from collections.abc import Callable
from functools import cache

import numpy as np

from hf_pretrain.pretraining.kernels.rows import (
    FAST,
    LANES,
    compiled,
    exp,
    fold,
    load,
    prefetch,
    scratch,
    sqrt,
    store,
    total,
)
from hf_pretrain.text.corpus import Boundary

CELL = np.dtype([("word", np.int32), ("context", np.int32), ("log_count", np.float32)])

_LINE = int(Boundary.LINE)
_AHEAD = 4  # cells
_CLIP = 100  # on a cell's weighted error, as in the authors' program


@compiled()
def count_cells(
    tokens: np.ndarray,
    boundaries: np.ndarray,
    counts: np.ndarray,
    window: int,
    words: np.ndarray,
    positions: np.ndarray,
    cells: np.ndarray,
) -> int:
    """Write the cells of `words` to `cells`, and return their number. `positions` has room for each occurrence.

    A word's row is summed in one dense array by visiting its occurrences, so there is no hash table and no sort.
    """
    wanted, ends = np.zeros(len(counts), np.bool_), np.zeros(len(counts), np.int64)
    wanted[words], ends[words] = True, np.cumsum(counts[words]) - counts[words]  # the ends, once they are filled in
    for position in range(len(tokens)):
        if wanted[np.uint32(tokens[position])]:
            positions[ends[tokens[position]]] = position
            ends[tokens[position]] += 1

    row, touched, size = np.zeros(len(counts)), np.empty(len(counts) + 1, np.int32), 0
    nearness = 1 / np.maximum(np.arange(window + 1), 1)
    for word in words:
        distinct = 0
        for position in positions[ends[word] - counts[word] : ends[word]]:
            start, end = position, position + 1
            while position - start < window and start > 0 and boundaries[start] < _LINE:
                start -= 1
            while end - position <= window and end < len(tokens) and boundaries[end] < _LINE:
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
    return size


@compiled()
def deal_to_tiles(
    cells: np.ndarray, tiled: np.ndarray, stripe_of: np.ndarray, stripes: int, state: np.uint64
) -> np.ndarray:
    """Fill `tiled` with the cells by their context's stripe, shuffled, and return where each tile starts."""
    bounds, dealt = np.zeros(stripes + 1, np.int64), np.zeros(stripes, np.int64)
    for i in range(len(cells)):
        bounds[stripe_of[cells[i].context] + 1] += 1
    bounds = np.cumsum(bounds)
    for i in range(len(cells)):  # each to a random place among those dealt so far: a shuffle from the inside out
        tile = stripe_of[cells[i].context]
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        place = bounds[tile] + np.int64(((state >> np.uint64(32)) * np.uint64(dealt[tile] + 1)) >> np.uint64(32))
        tiled[bounds[tile] + dealt[tile]] = tiled[place]
        tiled[place] = cells[i]
        dealt[tile] += 1
    return bounds


@cache
def updater(width: int) -> Callable[..., float]:
    """Return the training loop for vectors `width` wide. It is compiled once for each width, and cached on disk.

    With g the gradient of half a cell's loss: `sum += (rate g)^2; weight -= rate g / sqrt(sum)`. The sums start at 1.
    """

    @compiled(fastmath=FAST, error_model="numpy")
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
