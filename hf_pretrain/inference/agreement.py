"""Whether int8 answers as float32 does, where there are no labels to score both on."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hf_pretrain.inference.blanks import lacks_text
from hf_pretrain.inference.loaded import LoadedModel
from hf_pretrain.inference.words.space import unit
from hf_pretrain.messages import log
from hf_pretrain.tasks.regression import Regression

_CHECKED_ROWS = 32
_ENOUGH = 0.9


def checking_agreement(rounded: LoadedModel, exact: LoadedModel, chunks: Iterator[list[Any]]) -> Iterator[list[Any]]:
    """The same chunks, with a word about the first rows."""
    if first := next(chunks, None):
        if rows := [row for row in first if not lacks_text(row, exact.predictor.settings)][:_CHECKED_ROWS]:
            measure, value = _agreement(rounded.using({}), exact, rows)  # a copy, or rows that are cut count twice
            remedy = "" if value >= _ENOUGH else " Leave out int8, or score it with `evaluate --int8`."
            report = log.info if value >= _ENOUGH else log.warning
            report(f"On the first {len(rows)} rows, int8's {measure} with float32 is {value:.2f}.{remedy}")
        yield first
    yield from chunks


def _agreement(rounded: LoadedModel, exact: LoadedModel, rows: list[Any]) -> tuple[str, float]:
    task = exact.predictor.task
    if task is None:
        return "mean cosine", float((unit(rounded.vectors_of(rows)) * unit(exact.vectors_of(rows))).sum(1).mean())
    first, second = ([task.guess(each) for each in model.predict(rows, None)] for model in (rounded, exact))
    if isinstance(task, Regression):
        error = np.square(np.subtract(first, second)).mean()
        return "R²", float(1 - error / (np.var(second) or np.square(second).mean() or 1))
    return "agreement", float(np.mean([ours == theirs for ours, theirs in zip(first, second, strict=True)]))
