"""The fine-tuning defaults of format 1, whose runs did not record them. An interrupted one resumes under these."""

import math
from collections.abc import Mapping
from typing import Any

from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from hf_pretrain.models import family_of
from hf_pretrain.training import processes


def model_defaults(config: PreTrainedConfig, task: str | None, frozen: bool) -> dict[str, Any]:
    return {"task_encoder": True} if family_of(config) == "elmo" and (task == "qa" or frozen) else {}


def training_defaults(
    model: PreTrainedModel, task: str | None, given: Mapping[str, Any], inputs: int
) -> dict[str, Any]:
    width = model.config.get_text_config().hidden_size
    is_narrow = width < 512
    is_transformer = family_of(model.config) in ("bert", "gpt", None)
    if not is_transformer:
        rate = 8e-3 if task == "tagging" and is_narrow else 2e-3
        steps, max_epochs = 1500, 12
    elif is_narrow:
        rate = 3e-4
        if getattr(model.config, "zero_init_outputs", False):
            rate = 4e-3 if task in ("tagging", "qa") else 1e-3
        rate *= min(1, 128 / width) ** 1.3
        steps, max_epochs = (1500, 12) if task == "tagging" else (800, 5)
    else:
        rate = 3e-5 * min(1, 768 / width)
        steps, max_epochs = 1000, 3
    if given.get("freeze_backbone"):
        rate, max_epochs = 2e-3, 12

    defaults = {"per_device_train_batch_size": 32, "warmup_steps": 0.1, "weight_decay": 0.01}
    defaults["learning_rate"] = float(f"{rate:.2g}")
    tables = [module.weight for module in model.base_model.modules() if isinstance(module, nn.Embedding)]
    deviation = max(tables, key=len).std().item()
    if is_narrow and deviation > 0.15 and "learning_rate" not in given and not (is_transformer and task == "qa"):
        defaults["embedding_learning_rate"] = float(f"{max(rate, deviation / 64):.2g}")
    if given.get("max_steps", -1) < 0:
        batches = given.get("gradient_accumulation_steps", 1) * processes.count()
        per_epoch = math.ceil(inputs / batches / given.get("per_device_train_batch_size", 32))
        epochs = min(round(steps / per_epoch), max_epochs)
        defaults["num_train_epochs"] = float(max(2, epochs, math.ceil(100 / per_epoch)))
    return defaults
