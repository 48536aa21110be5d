"""What the baselines share. A task decodes their logits as it does a network's, so the results have one shape."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, Self

from hf_pretrain.baselines.linear import Linear
from hf_pretrain.baselines.tfidf import Tfidf
from hf_pretrain.files.sources import Source
from hf_pretrain.messages import log
from hf_pretrain.tasks.task import Prediction, Row, Task

_ROWS_AT_ONCE = 512


@dataclass
class Baseline(ABC, Generic[Row]):
    """These fields are all that a baseline knows, and all that is saved."""

    task: Task[Row]
    vocabularies: dict[str, Tfidf]
    linear: Linear
    pair: bool = False  # whether it reads two texts
    segmenter: str | None = None  # which splits raw Chinese into the words that get tags

    @classmethod
    @abstractmethod
    def fit(cls, task: Any, rows: list[Row]) -> Self: ...

    @abstractmethod
    def read(self, source: Source) -> Iterator[Row]:
        """The rows to predict, which need no labels."""

    @abstractmethod
    def predict(self, rows: list[Row]) -> list[Prediction]: ...

    @property
    def parameters(self) -> int:
        return self.linear.weights.size + self.linear.bias.size

    def predictions(self, rows: Iterable[Row]) -> Iterator[tuple[Row, Prediction]]:
        remaining = iter(rows)
        while chunk := list(islice(remaining, _ROWS_AT_ONCE)):
            yield from zip(chunk, self.predict(chunk), strict=True)

    def evaluate(self, rows: Iterable[Row]) -> dict[str, Any]:
        """The same results as a network's."""
        total = 0

        def counted() -> Iterator[Row]:
            nonlocal total
            for row in rows:
                total += 1
                yield row

        scoring = self.task.score(self.predictions(counted()))
        if unlabelled := total - len(scoring.labels):
            log.warning(f"{unlabelled:,} of {total:,} rows have no label, and are not scored.")
        return self.task.report(scoring) | {"unlabelled": unlabelled, "truncated": 0}

    def report_truncation(self, what: str) -> int:
        """A baseline reads a text of any length."""
        return 0
