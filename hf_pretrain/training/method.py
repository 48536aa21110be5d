"""A training method: the loss of a batch. Each pre-training objective and each task is one."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from torch import Tensor, nn
from transformers import PreTrainedModel

from hf_pretrain.models.base import IGNORED, HfpPreTrainedModel


class Step(NamedTuple):
    """What the batches of one optimiser step have in common, in every process."""

    seed: int
    num_items_in_batch: Tensor | None  # the labels of them all; None where the loss is a mean over its own batch


class Method:
    unit: ClassVar[str] = "tokens"  # what the progress display counts

    def count_labels(self, model: PreTrainedModel, inputs: Mapping[str, Tensor]) -> Tensor | None:
        """Return this batch's part of `Step.num_items_in_batch`, by which `loss` must then divide its sum.

        None if `loss` is a mean over its own batch. The trainer then weighs the batches of a step by their rows.
        """
        if "labels" not in inputs or not isinstance(model, HfpPreTrainedModel):  # stock task heads ignore the count
            return None
        labels = inputs["labels"]
        if model.loss_type == "ForCausalLM":  # nothing predicts the first token
            labels = labels[..., 1:]
        return (labels != IGNORED).sum()

    def loss(self, model: nn.Module, inputs: Mapping[str, Tensor], step: Step) -> Tensor:
        """Return the loss, by default the model's own. `model` may be wrapped, for processes or mixed precision.

        `inputs` are what the collator made, on the device. Keys that are not for the model, such as a teacher's
        logits, are the method's to leave out.
        """
        if step.num_items_in_batch is None:
            return model(**inputs).loss
        return model(**inputs, num_items_in_batch=step.num_items_in_batch).loss
