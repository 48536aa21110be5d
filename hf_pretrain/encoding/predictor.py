"""The one way from rows to predictions and scores, for a network and for a baseline alike.

rows -> codec -> inputs -> model -> logits -> the task's decoder in runtime/ -> predictions
"""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Self

from hf_pretrain.data.readers.examples import Row
from hf_pretrain.data.sources import Source
from hf_pretrain.runtime.classes import Prediction
from hf_pretrain.runtime.inputs import Counts
from hf_pretrain.runtime.rows import chunks_of
from hf_pretrain.runtime.runner import Answerer
from hf_pretrain.tasks.task import Logits, Results, Task
from hf_pretrain.training.recipe import Recipe

_FIRST_TIMED_ROWS = 16
_LEAST_SECONDS = 0.25


@dataclass
class Predictor(Answerer[Row]):
    """Reads, predicts, scores and times, given the logits."""

    task: Task[Row]
    in_use: Callable[[], AbstractContextManager[None]] = field(default=nullcontext, kw_only=True, compare=False)

    @abstractmethod
    def using(self, recipe: Recipe) -> Self:
        """Return a predictor of the same weights, under the recipe's `data` settings."""

    @property
    @abstractmethod
    def parameters(self) -> int: ...

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """The size of all that it has learned."""

    def read(self, source: Source) -> Iterator[Row]:
        """Read the rows to predict, which need no labels."""
        return self.task.read_unlabelled(source, self.segment)

    def logits(self, rows: list[Row]) -> Logits:
        return self.run(rows)[0]

    def predict(self, rows: list[Row], top_k: int | None = None) -> list[Prediction]:
        return [each for chunk in chunks_of(rows) for each in self.task.decode(chunk, self.run(chunk)[0], top_k)]

    def metrics(self, rows: list[Row]) -> dict[str, float]:
        return self.task.score(zip(rows, self.predict(rows), strict=True)).metrics()

    def evaluate(self, rows: Iterable[Row]) -> Results:
        """Score a stream of rows, with all that results hold beside the metrics, and warn of what was not read."""
        total = Counts()

        def predicted() -> Iterator[tuple[Row, Prediction]]:
            nonlocal total
            for chunk in chunks_of(rows):
                logits, counts = self.run(chunk)
                total = total.plus(counts)
                yield from zip(chunk, self.task.decode(chunk, logits), strict=True)

        results = self.task.evaluate(predicted())
        total.warn("scored inputs")
        return results | {"truncated": total.truncated, "unknown_tokens": total.unknown_share}

    def rows_per_second(self, rows: list[Row]) -> float:
        """Time predicting, tokenising included, on four times as many rows in each round until one lasts long enough.

        The rows repeat, so their words are in the token cache, as most words are in a server that has run for a while.
        """
        count = _FIRST_TIMED_ROWS
        while True:
            chosen = list(islice(cycle(rows[:: max(1, len(rows) // count)]), count))
            start = time.perf_counter()
            self.predict(chosen)
            seconds = time.perf_counter() - start
            if seconds >= _LEAST_SECONDS and count > _FIRST_TIMED_ROWS:  # the first round warms up
                return count / seconds
            count *= 4
