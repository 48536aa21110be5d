"""A training method: the loss of a batch. Each pre-training objective and each task is one."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn


class Step(NamedTuple):
    """What the batches of one optimiser step have in common, in every process."""

    seed: int
    num_items_in_batch: Tensor | None  # the labels of them all; None where the loss is a mean over its own batch


class Method:
    unit: ClassVar[str] = "tokens"  # what the progress display counts

    def loss(self, model: nn.Module, inputs: Mapping[str, Any], step: Step) -> Tensor:
        """By default the model's own. `model` may be wrapped, for several processes or for mixed precision."""
        counted = {} if step.num_items_in_batch is None else {"num_items_in_batch": step.num_items_in_batch}
        return model(**inputs, **counted).loss
