"""A network and a saved baseline behind one interface, so that `predict` and `evaluate` take either."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from transformers import PreTrainedModel

from hf_pretrain.files.sources import Source
from hf_pretrain.tasks.codec import Codec, TaskCodec
from hf_pretrain.tasks.loading import open_checkpoint
from hf_pretrain.tasks.task import Prediction, Task
from hf_pretrain.training.checkpoint import Checkpoint, is_baseline
from hf_pretrain.training.recipe import Settings


class Predictor(Protocol):
    @property
    def task(self) -> Task[Any] | None:
        """None for a network with no task head."""

    def read(self, source: Source) -> Iterator[Any]: ...

    def predictions(self, rows: Iterable[Any]) -> Iterator[tuple[Any, Prediction]]: ...

    def evaluate(self, rows: Iterable[Any]) -> dict[str, Any]: ...

    def report_truncation(self, what: str) -> int: ...


@dataclass(frozen=True)
class Network:
    codec: Codec[Any]
    model: PreTrainedModel

    @property
    def task(self) -> Task[Any] | None:
        return self.codec.task if isinstance(self.codec, TaskCodec) else None

    def read(self, source: Source) -> Iterator[Any]:
        return self.codec.read(source)

    def predictions(self, rows: Iterable[Any]) -> Iterator[tuple[Any, Prediction]]:
        return self.codec.predictions(self.model, rows)

    def evaluate(self, rows: Iterable[Any]) -> dict[str, Any]:
        assert isinstance(self.codec, TaskCodec)
        return self.codec.evaluate(self.model, rows)

    def report_truncation(self, what: str) -> int:
        return self.codec.report_truncation(what)


def open_predictor(checkpoint: Checkpoint, settings: Settings | None) -> Predictor:
    if is_baseline(checkpoint):
        from hf_pretrain.baselines.saving import open_baseline  # a network need not wait for scikit-learn

        return open_baseline(checkpoint, settings)
    return Network(*open_checkpoint(checkpoint, settings))
