"""Whether int8 answers as float32 does, where there are no labels to score both on."""

from collections.abc import Iterator

import numpy as np

from hf_pretrain.data.readers.examples import Row
from hf_pretrain.encoding.predictor import Predictor
from hf_pretrain.inference.answering import lacks_text
from hf_pretrain.inference.words.space import unit
from hf_pretrain.messages import log
from hf_pretrain.tasks.regression import Regression
from hf_pretrain.tasks.sequence import Embedding

_CHECKED_ROWS = 32
_ENOUGH = 0.9


def checking_agreement(
    rounded: Predictor[Row], exact: Predictor[Row], chunks: Iterator[list[Row]]
) -> Iterator[list[Row]]:
    """Yield the same chunks, and say how far the two models agree on the first rows."""
    if first := next(chunks, None):
        if rows := [row for row in first if not lacks_text(row, exact.task.settings)][:_CHECKED_ROWS]:
            with exact.in_use():
                measure, value = _agreement(rounded, exact, rows)
            remedy = "" if value >= _ENOUGH else " Leave out int8, or score it with `evaluate --int8`."
            report = log.info if value >= _ENOUGH else log.warning
            report(f"On the first {len(rows)} rows, int8's {measure} with float32 is {value:.2f}.{remedy}")
        yield first
    yield from chunks


def _agreement(rounded: Predictor[Row], exact: Predictor[Row], rows: list[Row]) -> tuple[str, float]:
    task = exact.task
    if isinstance(task, Embedding):
        return "mean cosine", float((unit(rounded.logits(rows)) * unit(exact.logits(rows))).sum(1).mean())
    first, second = (list(map(task.guess, model.predict(rows))) for model in (rounded, exact))
    if isinstance(task, Regression):
        ours, theirs = np.array([first, second], float)
        return "R²", float(1 - np.square(ours - theirs).mean() / (np.var(theirs) or np.square(theirs).mean() or 1))
    return "agreement", float(np.mean([ours == theirs for ours, theirs in zip(first, second, strict=True)]))
