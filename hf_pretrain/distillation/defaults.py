"""A student's training settings, for whatever the recipe leaves unset: those of fine-tuning, but for the cases here."""

from collections.abc import Mapping
from typing import Any

from transformers import PreTrainedModel

from hf_pretrain.models.word_table import WordTableConfig
from hf_pretrain.tasks import defaults
from hf_pretrain.tasks.settings import TaskSettings

_MANY_INPUTS = 10_000
_BATCH = 64
_TABLE_RATE = 3e-3
_STEPS, _MOST_EPOCHS = 2200, 10


def training_defaults(
    model: PreTrainedModel, data: TaskSettings, given: Mapping[str, Any], inputs: int, new_head: bool
) -> dict[str, Any]:
    """With many soft labels, a word table's head gains nothing by being fitted first."""
    chosen = defaults.training_defaults(model, data, given, inputs, new_head)
    is_bag = isinstance(model.config, WordTableConfig) and data.task not in ("tagging", "qa")
    if not is_bag or inputs < _MANY_INPUTS:
        return chosen
    chosen |= {"fit_head": False} | _length(given, inputs)
    if "learning_rate" not in given:
        chosen |= {"learning_rate": _TABLE_RATE, "head_learning_rate": _TABLE_RATE}
    return chosen


def embedding_defaults(model: PreTrainedModel, given: Mapping[str, Any], inputs: int) -> dict[str, Any]:
    rate = 1e-2 if isinstance(model.config, WordTableConfig) else 1e-3 * defaults.width_factor(model.config)
    return {"learning_rate": rate, "warmup_steps": 0.1} | _length(given, inputs)


def _length(given: Mapping[str, Any], inputs: int) -> dict[str, Any]:
    chosen: dict[str, Any] = {"per_device_train_batch_size": _BATCH}
    if given.get("max_steps", -1) < 0:
        chosen["num_train_epochs"] = float(defaults.epochs_for(_STEPS, _MOST_EPOCHS, chosen | dict(given), inputs))
    return chosen
