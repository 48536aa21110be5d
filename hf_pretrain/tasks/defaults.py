"""Fine-tuning settings that suit the backbone and the amount of data, for whatever the recipe leaves unset."""

import math
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from hf_pretrain.models import FAMILIES, family_of
from hf_pretrain.models.base import Backbone
from hf_pretrain.models.readers import SeparateReader
from hf_pretrain.models.transformer import Transformer
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.training import processes

_BATCH = 32
_LARGE_TABLE = 0.15  # a deviation well above a stock BERT's, which a higher rate only harms
_WIDE = 512  # from this width up, a Transformer gets BERT's own settings


def _our_backbone(config: PreTrainedConfig) -> type[Backbone] | None:
    return FAMILIES[family] if (family := family_of(config)) else None


def _reads_pairs_apart(config: PreTrainedConfig) -> bool:
    backbone = _our_backbone(config)
    return backbone is not None and isinstance(backbone.reader, SeparateReader)


def model_defaults(config: PreTrainedConfig, data: TaskSettings, frozen: bool) -> dict[str, Any]:
    """ELMo's span head needs a task encoder to bring question and passage together, and so does frozen ELMo."""
    backbone = _our_backbone(config)
    like_elmo = backbone is not None and backbone.reader == SeparateReader(contextual=True)
    return {"task_encoder": True} if like_elmo and (data.task == "qa" or frozen) else {}


@torch.no_grad()
def enlarge_small_outputs(model: PreTrainedModel, task: str | None, frozen: bool) -> None:
    """Scale a Transformer's last norm up to a gain of 1, for a new head that scores each token.

    Pre-training can leave that gain far below 1, and a new head on such small vectors underfits.
    """
    backbone, has_its_head = model.base_model, type(model).__name__ in (model.config.architectures or ())
    if task not in ("tagging", "qa") or frozen or has_its_head or not isinstance(backbone, Transformer):
        return
    if isinstance(norm := backbone.final_norm, nn.LayerNorm) and 0 < (gain := norm.weight.square().mean().sqrt()) < 1:
        norm.weight.div_(gain)
        norm.bias.div_(gain)


def training_defaults(model: PreTrainedModel, given: dict[str, Any], inputs: int, task: str | None) -> dict[str, Any]:
    config = model.config
    width = config.get_text_config().hidden_size
    # Rare tags, and a Transformer's spans, are far from learned after a few hundred steps at a classifier's rate.
    if _reads_pairs_apart(config):
        rate, steps, most_passes = 8e-3 if task == "tagging" and width < _WIDE else 2e-3, 1500, 12
    elif width >= _WIDE:
        rate, steps, most_passes = 3e-5 * min(1, 768 / width), 1000, 3
    else:  # narrower Transformers take higher rates, and those that we pre-train have larger weights than stock ones
        ours = 4e-3 if task in ("tagging", "qa") else 1e-3
        rate = (ours if getattr(config, "zero_init_outputs", False) else 3e-4) * min(1, 128 / width) ** 1.3
        steps, most_passes = 800, 5
    if given.get("freeze_backbone"):
        rate, most_passes = 2e-3, 12
    if task == "tagging" and width < _WIDE:
        steps, most_passes = 1500, 12
    batches = given.get("gradient_accumulation_steps", 1) * processes.count()  # in a step
    per_pass = math.ceil(inputs / batches / given.get("per_device_train_batch_size", _BATCH))
    # A few dozen rows make a pass of one or two steps, and would learn nothing in the usual number of passes.
    passes = max(2, min(round(steps / per_pass), most_passes), math.ceil(100 / per_pass))
    defaults = {
        "per_device_train_batch_size": _BATCH,
        "learning_rate": float(f"{rate:.2g}"),
        "warmup_steps": 0.1,
        "weight_decay": 0.01,
    }
    tables = [module.weight for module in model.base_model.modules() if isinstance(module, nn.Embedding)]
    spread = max(tables, key=len).std().item()
    transformer_qa = task == "qa" and not _reads_pairs_apart(config)  # which scores worse with a faster table
    if width < _WIDE and spread > _LARGE_TABLE and "learning_rate" not in given and not transformer_qa:
        # Adam's steps do not grow with the weights, and a table trained at a high rate is too large for them to move.
        defaults["embedding_learning_rate"] = float(f"{max(rate, spread / 64):.2g}")
    return defaults if given.get("max_steps", -1) > 0 else defaults | {"num_train_epochs": float(passes)}
