"""How fast a model predicts on this machine, tokenising included and loading not.

The rows repeat, so their words are in the token cache, as most words are in a server that has run for a while.
"""

import time
from itertools import cycle, islice
from typing import Any

from hf_pretrain.inference.predictors import Predictor

_FIRST_ROWS = 16
_LEAST_SECONDS = 0.25


def rows_per_second(predictor: Predictor, rows: list[Any]) -> float:
    """On four times as many of `rows` in each round, until one lasts long enough. The rounds before it warm up."""
    count = _FIRST_ROWS
    while True:
        chosen = list(islice(cycle(rows[:: max(1, len(rows) // count)]), count))
        start = time.perf_counter()
        for _ in predictor.predictions(chosen):
            pass
        seconds = time.perf_counter() - start
        if seconds >= _LEAST_SECONDS and count > _FIRST_ROWS:
            return count / seconds
        count *= 4
