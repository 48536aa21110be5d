"""Answers, from the logits of each window over a passage."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .classes import Prediction, softmax


class WindowLogits(NamedTuple):
    """A model's verdict on all or part of a passage. Position 0 stands for no answer."""

    logits: np.ndarray  # [positions, 2]: for the start and for the end
    first: int  # the position of the passage's first token
    offsets: np.ndarray  # [passage tokens, 2]: where each starts and ends in the passage as given


def decode_answer(
    windows: list[WindowLogits], passage: str, longest: int, may_refuse: bool, top_k: int | None
) -> Prediction:
    """Find the best span of any window, of at most `longest` tokens, and with `top_k` that many distinct ones.

    If the model `may_refuse`, the empty answer competes with the least logit that any window gives it.
    """
    candidates, refusals = [], []  # each a logit and its answer
    for window in windows:
        probabilities = softmax(window.logits, axis=0)
        refusals.append((window.logits[0].sum(), float(probabilities[0].prod())))
        for logit, first, last in _best_spans(window, longest, top_k or 1):
            score = probabilities[window.first + first, 0] * probabilities[window.first + last, 1]
            start, end = int(window.offsets[first, 0]), int(window.offsets[last, 1])
            candidates.append((logit, _answer(passage, start, end, float(score))))
    if may_refuse and refusals:
        logit, score = min(refusals)
        candidates.append((logit, _answer(passage, 0, 0, score)))
    distinct: dict[tuple[int, int], Prediction] = {}
    for _, answer in sorted(candidates, key=lambda candidate: -candidate[0]):
        distinct.setdefault((answer["start"], answer["end"]), answer)
    answers = list(distinct.values())[: top_k or 1] or [_answer(passage, 0, 0, 0.0)]
    return answers[0] | {"top_k": answers} if top_k else answers[0]


def _best_spans(window: WindowLogits, longest: int, count: int) -> Iterator[tuple[float, int, int]]:
    """Yield the logit of each of the best spans, and its first and last token, counted within the passage."""
    if not len(window.offsets):
        return
    starts, ends = window.logits[window.first : window.first + len(window.offsets)].T
    reachable = sliding_window_view(np.append(ends, [-np.inf] * (longest - 1)), longest)
    sums = starts[:, None] + reachable  # [first token, further tokens]
    for _ in range(count):
        first, further = divmod(int(sums.argmax()), longest)
        if sums[first, further] == -np.inf:
            return
        yield sums[first, further], first, first + further
        sums[first, further] = -np.inf


def _answer(passage: str, start: int, end: int, score: float) -> Prediction:
    answer = passage[start:end].lstrip()  # a token may include its space
    return {"answer": answer, "start": end - len(answer), "end": end, "score": score}
