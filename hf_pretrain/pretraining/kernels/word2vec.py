"""word2vec's loops: `draw` makes every random choice for a stretch of text, and `updater`'s function learns from it."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from hf_pretrain.models.word2vec import ROOT
from hf_pretrain.pretraining.kernels.rows import (
    FAST,
    LANES,
    compiled,
    exp,
    fold,
    load,
    maximum,
    minimum,
    prefetch,
    scratch,
    store,
    sums,
    total,
)
from hf_pretrain.text.corpus import Boundary

_LINE = int(Boundary.LINE)
_AHEAD = 2  # centres whose rows are fetched while this one is worked on

_SHARED_NODES = 8  # those nearest the root serve many words, and stay in the cache
# Under CBOW, threads can spend longer fighting over the tree's top than on the arithmetic. So each works on a copy of
# these last nodes, and writes it back when it ends. They see so much text that the other threads' updates can be lost.
_COPIED_NODES = 64
_DEEPEST = 100  # a Huffman tree this deep needs more tokens than an int64 can count
_FIRST_LANES = np.tril(np.ones((LANES + 1, LANES), np.float32), -1)  # row n has n ones


class Sampling(NamedTuple):
    keep: np.ndarray  # [vocab] chances to survive subsampling
    continues: np.ndarray  # [vocab] whether a token is a later piece of its word
    fragment_share: float  # a further chance to survive, for the first piece of such a word
    stay: np.ndarray  # [vocab], with `alias` Walker's table of the noise distribution
    alias: np.ndarray
    window: int
    shrink_windows: bool
    negatives: int


@compiled()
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


@compiled()
def tree_paths(leaf_links: np.ndarray, node_links: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each word's links, from its leaf to the root, end to end; and [vocab + 1] where each word's start.

    Following the links while training would leave the CPU waiting for each in turn.
    """
    paths, starts = [], np.zeros(len(leaf_links) + 1, np.int32)
    for word, link in enumerate(leaf_links):
        while link != ROOT:
            paths.append(link)
            link = node_links[link >> 1]
        starts[word + 1] = len(paths)
    return np.array(paths).astype(np.uint32), starts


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


@compiled()
def draw(
    tokens: np.ndarray, boundaries: np.ndarray, starts: np.ndarray, length: int, sampling: Sampling, state: np.uint64
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draw the words of the blocks at `starts` that survive, their windows [words, 2] and negatives [words, k]."""
    keep, continues, fragment_share, stay, alias, window, shrink_windows, count = sampling
    words = np.empty(len(starts) * length + 1, np.int32)
    windows = np.empty((len(words), 2), np.int32)
    size = 0
    for start in starts:
        end, line = min(start + length, len(tokens)), size
        for position in range(start, end):
            state, _, chance = _random(state)
            words[size] = tokens[position]
            opens_pieces = continues[tokens[min(position + 1, len(tokens) - 1)]] > continues[tokens[position]]
            size += chance < keep[tokens[position]] * (fragment_share if opens_pieces else 1.0)
            if position + 1 == end or boundaries[position + 1] >= _LINE:  # no window crosses the end of a line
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


@njit(inline="always")
def _pulls_and_losses(scores: Any) -> tuple[Any, Any]:
    """For signed scores s, return sigmoid(-s), which is the size of the gradient, and -log sigmoid(s)."""
    pulls = 1 / (1 + exp(scores))
    small = minimum(1 - pulls, pulls)
    beyond_hinge = small * (0.9994 + small * (0.5213 + small * (0.1616 + 0.6803 * small)))  # -log(1 - small)
    return pulls, maximum(0, 0 - scores) + beyond_hinge


@njit
def _nodes_to_copy(nodes: int, paths: np.ndarray) -> int:
    """The top of a Huffman tree is its last nodes, unless words have been added since it was built."""
    root_is_last = len(paths) > 0 and paths[-1] >> 1 == nodes - 1
    return min(_COPIED_NODES, nodes // 8) if root_is_last else 0


@cache
def updater(width: int, cbow: bool) -> Callable[..., float]:
    """Return the training loop for vectors `width` wide. It is compiled once for each kind, and cached on disk.

    A centre's work is three small matrix products, on copies of its rows: the scores of its vectors h against its
    decisions' vectors u, and the two gradients. Going pair by pair instead leaves the CPU waiting on each sigmoid.
    """

    @compiled(fastmath=FAST, error_model="numpy")
    def update(
        inputs: np.ndarray,
        outputs: np.ndarray,
        words: np.ndarray,
        windows: np.ndarray,
        negatives: np.ndarray,
        paths: np.ndarray,
        path_starts: np.ndarray,
        mean: bool,
        rate: np.float32,
    ) -> float:
        widest, most = 1, _DEEPEST if len(paths) else 1 + negatives.shape[1]
        for centre in range(len(words)):
            widest = max(widest, windows[centre, 1] - windows[centre, 0])
        context_words, links = np.empty(widest, np.uint32), np.empty(most, np.uint32)
        hidden, signed = scratch(widest, width), scratch(most, width)
        products, pull_rows = scratch(widest * most + LANES, LANES), scratch(widest * most // LANES + 1, LANES)
        pulls, zero, no_loss = pull_rows.reshape(-1), load(hidden, 0, width), load(products, 0, LANES)
        first_copied = len(outputs) - (_nodes_to_copy(len(outputs), paths) if cbow else 0)
        top = outputs[first_copied:].copy()
        loss = 0.0
        for centre in range(len(words)):
            coming = min(centre + _AHEAD, len(words) - 1)
            prefetch(inputs, words[min(coming + widest // 2, len(words) - 1)], width)
            word, start, decisions = words[centre], windows[centre, 0], 0
            if len(paths):  # a decision is a link: twice its row, plus 1 if its sign is negative
                for i in range(path_starts[words[coming]], path_starts[words[coming] + 1] - _SHARED_NODES):
                    prefetch(outputs, paths[np.uint64(i)] >> 1, width)
                decisions = min(path_starts[word + 1] - path_starts[word], most)
                for i in range(decisions):
                    links[i] = paths[np.uint64(path_starts[word] + i)]
            else:
                prefetch(outputs, words[coming], width)
                links[0], decisions = 2 * word, 1
                for i in range(negatives.shape[1]):
                    prefetch(outputs, negatives[coming, i], width)
                    links[decisions] = 2 * negatives[centre, i] + 1
                    decisions += negatives[centre, i] != word
            contexts = windows[centre, 1] - start - 1
            if contexts == 0:
                continue

            # The vectors h that predict this word: each neighbour's, or their one sum or mean.
            vectors = 1 if cbow else contexts
            scale = np.float32(1 / contexts if cbow and mean else 1)
            pooled = zero
            for i in range(contexts):
                context_words[i] = words[start + i + (start + i >= centre)]
                if cbow:
                    pooled = pooled + load(inputs, context_words[i], width)
                else:
                    store(hidden, i, load(inputs, context_words[i], width))
            if cbow:
                store(hidden, 0, scale * pooled)

            for j in range(decisions):
                row = np.int64(links[j] >> 1)
                is_copied = cbow and row >= first_copied
                output = load(top, row - first_copied, width) if is_copied else load(outputs, row, width)
                output = np.float32(1 - 2 * np.int32(links[j] & 1)) * output
                if not cbow:
                    store(signed, j, output)
                for i in range(vectors):
                    store(products, j * vectors + i, fold(load(hidden, i, width) * output))
            losses = no_loss
            for first in range(0, decisions * vectors, LANES):
                some_pulls, some_losses = _pulls_and_losses(sums(products, first))
                store(pull_rows, first // LANES, some_pulls)
                losses = losses + some_losses * load(_FIRST_LANES, min(decisions * vectors - first, LANES), LANES)
            loss += total(losses)

            if cbow:  # one h stays in registers, and needs no copies
                h, step = load(hidden, 0, width), zero
                for j in range(decisions):
                    pull, row = -pulls[j] if links[j] & 1 else pulls[j], np.int64(links[j] >> 1)
                    if row >= first_copied:
                        output = load(top, row - first_copied, width)
                        store(top, row - first_copied, output + (rate * pull) * h)
                    else:
                        output = load(outputs, row, width)
                        store(outputs, row, output + (rate * pull) * h)
                    step = step + pull * output
                # A mean's gradient would be divided among the context's words. As in gensim and the C program it is
                # not: users' rates assume that, and dividing favours the narrow windows, which costs analogies.
                step = rate * step
                for i in range(contexts):
                    store(inputs, context_words[i], load(inputs, context_words[i], width) + step)
                continue
            for j in range(decisions):
                step = zero
                for i in range(vectors):
                    step = step + pulls[np.uint64(j * vectors + i)] * load(hidden, i, width)
                signed_rate = -rate if links[j] & 1 else rate
                store(outputs, links[j] >> 1, load(outputs, links[j] >> 1, width) + signed_rate * step)
            for i in range(contexts):
                step = zero
                for j in range(decisions):
                    step = step + pulls[np.uint64(j * vectors + i)] * load(signed, j, width)
                store(inputs, context_words[i], load(inputs, context_words[i], width) + rate * step)
        for i in range(len(top)):
            store(outputs, first_copied + i, load(top, i, width))
        return loss

    return update
