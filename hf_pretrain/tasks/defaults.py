"""Fine-tuning settings by kind of backbone and of task, for whatever the recipe leaves unset."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from hf_pretrain.models.base import HfpConfig
from hf_pretrain.models.elmo import HfpElmoConfig
from hf_pretrain.models.transformer import TransformerConfig
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.training import processes

BackboneKind = Literal["table", "elmo", "laptop", "narrow", "wide"]

_BATCH = 32
_LEAST_STEPS, _LEAST_EPOCHS = 100, 2
_WIDE = 512


class Schedule(NamedTuple):
    learning_rate: float  # the backbone's; a Transformer's is for a width of 128, and falls as it widens
    head_learning_rate: float | None  # None for the backbone's
    table_rate: float | None  # embedding_learning_rate over the table's standard deviation; None for the backbone's
    steps: int  # the epochs are those that come nearest to this many steps
    max_epochs: int


# fmt: off
_SCHEDULES: dict[tuple[BackboneKind, str], Schedule] = {
    #                                 rate  head  table   steps  epochs
    ("table",  "sequence"): Schedule(2e-3, 2e-3, 1 / 64, 1500,  12),
    ("table",  "tagging"):  Schedule(8e-3, 8e-3, 1 / 64, 1500,  12),
    ("table",  "qa"):       Schedule(2e-3, 2e-3, 1 / 64, 1500,  12),
    ("elmo",   "sequence"): Schedule(2e-3, 2e-3, 1 / 64, 1500,  12),
    ("elmo",   "tagging"):  Schedule(8e-3, 8e-3, 1 / 64, 1500,  12),
    ("elmo",   "qa"):       Schedule(2e-3, 2e-3, 1 / 64, 1500,  12),
    ("laptop", "sequence"): Schedule(1e-3, 1e-3, 1 / 64,  800,   5),
    ("laptop", "tagging"):  Schedule(4e-3, 4e-3, 1 / 64, 1500,  12),
    ("laptop", "qa"):       Schedule(4e-3, 4e-3, None,    800,   5),
    ("narrow", "sequence"): Schedule(3e-4, None, None,    800,   5),
    ("narrow", "tagging"):  Schedule(3e-4, None, None,   1500,  12),
    ("narrow", "qa"):       Schedule(3e-4, None, None,    800,   5),
    ("wide",   "sequence"): Schedule(3e-4, None, None,   1000,   3),
    ("wide",   "tagging"):  Schedule(3e-4, None, None,   1000,   3),
    ("wide",   "qa"):       Schedule(3e-4, None, None,   1000,   3),
}
# fmt: on

# The switches of the head. A model with `paper_heads` gets none.
_HEADS: dict[tuple[BackboneKind, str], dict[str, Any]] = {
    ("elmo", "qa"): {"task_encoder": True},
}


def backbone_kind(config: PreTrainedConfig) -> BackboneKind:
    """A Transformer is of the `laptop` kind if it departs from the paper's; else it is narrow or wide."""
    if isinstance(config, HfpElmoConfig):
        return "elmo"
    if isinstance(config, TransformerConfig):
        if config.positions == "rotary" or config.neighbor_mixing or config.pair_matching or config.mean_pooling:
            return "laptop"
    elif isinstance(config, HfpConfig):
        return "table"
    return "wide" if _width(config) >= _WIDE else "narrow"


def _width(config: PreTrainedConfig) -> int:
    return config.get_text_config().hidden_size


def _task_kind(data: TaskSettings) -> str:
    return data.task if data.task in ("tagging", "qa") else "sequence"


def model_defaults(config: PreTrainedConfig, data: TaskSettings, frozen: bool) -> dict[str, Any]:
    backbone = backbone_kind(config)
    switches = _HEADS.get((backbone, _task_kind(data)), {})
    return switches | {"task_encoder": True} if backbone == "elmo" and frozen else dict(switches)


def training_defaults(
    model: PreTrainedModel, data: TaskSettings, given: Mapping[str, Any], inputs: int
) -> dict[str, Any]:
    backbone = backbone_kind(model.config)
    schedule = _SCHEDULES[backbone, _task_kind(data)]
    defaults: dict[str, Any] = {"per_device_train_batch_size": _BATCH, "warmup_steps": 0.1, "weight_decay": 0.01}
    if "learning_rate" not in given:  # which, if it is, holds for all weights
        defaults |= _rates(model, backbone, schedule)
    if given.get("max_steps", -1) < 0:
        defaults["num_train_epochs"] = float(_epochs(schedule, defaults | dict(given), inputs))
    return defaults


def _rates(model: PreTrainedModel, backbone: BackboneKind, schedule: Schedule) -> dict[str, float | None]:
    rate = schedule.learning_rate
    if backbone not in ("table", "elmo"):
        rate *= min(1, 128 / _width(model.config)) ** 1.3
    rates = {"learning_rate": rate, "head_learning_rate": schedule.head_learning_rate}
    if schedule.table_rate is not None:
        # Adam's steps do not grow with the weights, and the size of a table depends on how it was trained.
        tables = [module.weight for module in model.base_model.modules() if isinstance(module, nn.Embedding)]
        rates["embedding_learning_rate"] = schedule.table_rate * max(tables, key=len).std().item()
    return {name: None if value is None else float(f"{value:.2g}") for name, value in rates.items()}


def _epochs(schedule: Schedule, training: Mapping[str, Any], inputs: int) -> int:
    batches_in_a_step = training.get("gradient_accumulation_steps", 1) * processes.count()
    steps_in_an_epoch = math.ceil(inputs / batches_in_a_step / training["per_device_train_batch_size"])
    epochs = min(round(schedule.steps / steps_in_an_epoch), schedule.max_epochs)
    # A few dozen rows make an epoch of one or two steps, and would learn nothing in the usual number of epochs.
    return max(epochs, _LEAST_EPOCHS, math.ceil(_LEAST_STEPS / steps_in_an_epoch))
