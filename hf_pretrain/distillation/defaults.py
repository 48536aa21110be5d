"""A student's training settings, for whatever the recipe leaves unset."""

from collections.abc import Mapping
from typing import Any

from transformers import PreTrainedModel

from hf_pretrain.tasks import defaults
from hf_pretrain.tasks.settings import TaskSettings


def training_defaults(
    model: PreTrainedModel, data: TaskSettings, given: Mapping[str, Any], inputs: int, new_head: bool
) -> dict[str, Any]:
    return defaults.training_defaults(model, data, given, inputs, new_head)


def embedding_defaults(model: PreTrainedModel, given: Mapping[str, Any], inputs: int) -> dict[str, Any]:
    return {"per_device_train_batch_size": 64, "learning_rate": 1e-2, "num_train_epochs": 10.0, "warmup_steps": 0.1}
