"""A network and a saved baseline behind one interface, so that `predict` and `evaluate` take either."""

import copy
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, Self

from transformers import PreTrainedModel

from hf_pretrain.data.sources import Source
from hf_pretrain.encoding.codec import Codec, TaskCodec
from hf_pretrain.encoding.loading import codec_for, open_checkpoint
from hf_pretrain.inference.int8 import quantized
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.task import Prediction, Task
from hf_pretrain.training.checkpoint import Checkpoint, is_baseline
from hf_pretrain.training.recipe import Recipe, Settings


class Predictor(Protocol):
    @property
    def task(self) -> Task[Any] | None:
        """None for a network with no task head."""

    @property
    def settings(self) -> TaskSettings: ...

    @property
    def segment(self) -> Callable[[str], str]: ...

    def read(self, source: Source) -> Iterator[Any]: ...

    def predict(self, rows: list[Any], top_k: int | None = None) -> list[Prediction]: ...

    def predictions(self, rows: Iterable[Any]) -> Iterator[tuple[Any, Prediction]]: ...

    def evaluate(self, rows: Iterable[Any]) -> dict[str, Any]: ...

    def report_truncation(self, what: str) -> int: ...

    def using(self, recipe: Recipe) -> Self:
        """The same weights, with the recipe's `data` settings."""

    def in_int8(self) -> Self: ...


@dataclass(frozen=True)
class Network:
    codec: Codec[Any]
    model: PreTrainedModel
    checkpoint: Checkpoint | None = None

    @property
    def task(self) -> Task[Any] | None:
        return self.codec.task if isinstance(self.codec, TaskCodec) else None

    @property
    def settings(self) -> TaskSettings:
        return self.codec.settings

    @property
    def segment(self) -> Callable[[str], str]:
        return self.codec.segment

    def read(self, source: Source) -> Iterator[Any]:
        return self.codec.read(source)

    def predict(self, rows: list[Any], top_k: int | None = None) -> list[Prediction]:
        return self.codec.predict(self.model, rows, top_k)

    def predictions(self, rows: Iterable[Any]) -> Iterator[tuple[Any, Prediction]]:
        return self.codec.predictions(self.model, rows)

    def evaluate(self, rows: Iterable[Any]) -> dict[str, Any]:
        assert isinstance(self.codec, TaskCodec)
        return self.codec.evaluate(self.model, rows)

    def report_truncation(self, what: str) -> int:
        """And of text that the tokenizer does not know."""
        self.codec.report_unknown(what)
        return self.codec.report_truncation(what)

    def using(self, recipe: Recipe) -> Self:
        codec = codec_for(self.codec.config, self.codec.tokenizer, recipe, self.checkpoint)
        return type(self)(codec, self.model, self.checkpoint)

    def in_int8(self) -> Self:
        return type(self)(copy.copy(self.codec), quantized(self.model), self.checkpoint)


def open_predictor(checkpoint: Checkpoint, settings: Settings | None) -> Predictor:
    if is_baseline(checkpoint):
        from hf_pretrain.baselines.saving import open_baseline  # a network need not wait for scikit-learn

        return open_baseline(checkpoint, settings)
    return Network(*open_checkpoint(checkpoint, settings), checkpoint)
