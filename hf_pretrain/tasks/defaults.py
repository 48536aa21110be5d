"""Fine-tuning settings by kind of backbone and of task, for whatever the recipe leaves unset."""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from hf_pretrain.models.base import HfpConfig
from hf_pretrain.models.elmo import HfpElmoConfig
from hf_pretrain.models.sentence_encoder import HfpSentenceEncoderConfig
from hf_pretrain.models.transformer import TransformerConfig
from hf_pretrain.tasks.plan import FinetuningPlan, changed_config
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.training import processes

BackboneKind = Literal["table", "elmo", "laptop", "sentence", "narrow", "wide"]

_BATCH = 32
_LEAST_STEPS, _LEAST_EPOCHS = 100, 2
_WIDE = 512


class Schedule(NamedTuple):
    fit_head: bool
    learning_rate: float  # the backbone's; a Transformer's is for a width of 128, and falls as it widens
    head_learning_rate: float | None  # None for the backbone's
    table_rate: float | None  # embedding_learning_rate over the table's standard deviation; None for the backbone's
    steps: int  # the epochs are those that come nearest to this many steps
    max_epochs: int


# fmt: off
_SCHEDULES: dict[tuple[BackboneKind, str], Schedule] = {
    #                                   fit    rate  head  table   steps epochs
    ("table",    "sequence"): Schedule(True,  2e-3, 2e-3, 1 / 256, 1500,  5),
    ("table",    "tagging"):  Schedule(False, 8e-3, 8e-3, 1 / 64,  1500, 12),
    ("table",    "qa"):       Schedule(False, 2e-3, 2e-3, 1 / 64,  1500, 12),
    ("elmo",     "sequence"): Schedule(True,  1e-3, 2e-3, 1 / 256, 1500,  5),
    ("elmo",     "tagging"):  Schedule(False, 8e-3, 8e-3, 1 / 64,  1500, 12),
    ("elmo",     "qa"):       Schedule(False, 2e-3, 2e-3, 1 / 64,  1500, 12),
    ("laptop",   "sequence"): Schedule(True,  1e-3, 1e-3, 1 / 256,  800,  5),
    ("laptop",   "tagging"):  Schedule(False, 4e-3, 4e-3, 1 / 64,  1500, 12),
    ("laptop",   "qa"):       Schedule(False, 4e-3, 4e-3, None,     800,  5),
    ("sentence", "sequence"): Schedule(True,  3e-4, 2e-3, None,     800,  4),
    ("narrow",   "sequence"): Schedule(True,  3e-4, None, None,     800, 10),
    ("narrow",   "tagging"):  Schedule(True,  3e-4, None, None,    1500, 12),
    ("narrow",   "qa"):       Schedule(False, 3e-4, 2e-3, None,     800,  5),
    ("narrow",   "glue"):     Schedule(False, 3e-4, None, None,     800,  5),
    ("wide",     "sequence"): Schedule(True,  3e-4, None, None,    1000,  6),
    ("wide",     "tagging"):  Schedule(True,  3e-4, None, None,    1000,  6),
    ("wide",     "qa"):       Schedule(False, 3e-4, 2e-3, None,    1000,  3),
    ("wide",     "glue"):     Schedule(False, 3e-4, None, None,    1000,  3),
}
# fmt: on

# The switches of a new head. A model with `paper_heads` gets none.
_TFIDF = {"tfidf_features": True, "word_dropout": 0.1}
_HEADS: dict[tuple[BackboneKind, str], dict[str, Any]] = {
    ("table", "sequence"): _TFIDF,
    ("elmo", "sequence"): _TFIDF,
    ("laptop", "sequence"): _TFIDF,
    ("sentence", "sequence"): _TFIDF,
}


def backbone_kind(config: PreTrainedConfig, data: TaskSettings) -> BackboneKind:
    """A Transformer is of the `laptop` kind if it is built as our laptop recipes build it; else it is narrow or wide."""
    if isinstance(config, HfpElmoConfig):
        return "elmo"
    if isinstance(config, HfpSentenceEncoderConfig):
        if _task_kind(data) == "sequence":
            return "sentence"
    elif isinstance(config, TransformerConfig):
        if config.positions == "rotary" or config.neighbor_mixing:
            return "laptop"
    elif isinstance(config, HfpConfig):
        return "table"
    return "wide" if _width(config) >= _WIDE else "narrow"


def _width(config: PreTrainedConfig) -> int:
    return config.get_text_config().hidden_size


def _task_kind(data: TaskSettings) -> str:
    return data.task if data.task in ("tagging", "qa") else "sequence"


def model_defaults(plan: FinetuningPlan) -> dict[str, Any]:
    """For a new head."""
    config = changed_config(plan.config, (plan.pooling or {}) | plan.model)
    backbone, task = backbone_kind(config, plan.data), _task_kind(plan.data)
    switches = {} if getattr(config, "paper_heads", False) else _HEADS.get((backbone, task), {})
    if backbone == "sentence":
        return (plan.pooling or {}) | switches
    if backbone == "elmo" and (task == "qa" or plan.frozen):  # its own layers cannot then bring the tokens together
        return {"task_encoder": True} | switches
    return dict(switches)


def training_defaults(
    model: PreTrainedModel, data: TaskSettings, given: Mapping[str, Any], inputs: int, new_head: bool
) -> dict[str, Any]:
    backbone, task = backbone_kind(model.config, data), _task_kind(data)
    if data.glue and (backbone, "glue") in _SCHEDULES and not given.get("freeze_backbone"):
        task = "glue"
    schedule = _SCHEDULES[backbone, task]
    defaults: dict[str, Any] = {"per_device_train_batch_size": _BATCH, "warmup_steps": 0.1, "weight_decay": 0.01}
    defaults["fit_head"] = schedule.fit_head and new_head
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
