"""The model that fine-tuning starts from: a checkpoint's backbone under the task's head."""

from pathlib import Path
from typing import Any

import torch
from tokenizers import normalizers
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from hf_pretrain import storage
from hf_pretrain.encoding.codec import Features, TaskCodec
from hf_pretrain.encoding.sentence_encoders import SentenceEncoder, load_wrapped, read_encoder
from hf_pretrain.finetuning.plan import FinetuningPlan, changed_config
from hf_pretrain.messages import UserError, log
from hf_pretrain.models.base import HfpConfig, HfpPreTrainedModel
from hf_pretrain.tasks.task import Task
from hf_pretrain.text.spelling import without_spelling
from hf_pretrain.text.tokenizer import with_normalizer
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.model_kinds import kind_of


def load_for_training(
    plan: FinetuningPlan, checkpoint: Checkpoint, changes: dict[str, Any], task: Task[Any], rows: list[Any]
) -> tuple[TaskCodec[Any], PreTrainedModel]:
    """`changes` are to the checkpoint's config. With `pooling` among them, it is a sentence encoder to be wrapped."""
    tokenizer = without_spelling(checkpoints.load_tokenizer(checkpoint))  # a tagger's codec adds it again
    tokenizer.init_kwargs.update(plan.tokenizer)
    config = changed_config(plan.config, changes)
    if isinstance(config, HfpConfig):
        config.format_version = storage.FORMAT_VERSION  # an earlier release could not run today's heads
        config.logit_scale = 1.0  # it was calibrated for other weights
    encoder = read_encoder(checkpoint) or SentenceEncoder()
    tokenizer = encoder.adapt(tokenizer)
    is_wrapped = config.model_type != plan.config.model_type
    if is_wrapped:
        config.dense, config.unpooled_tokens = encoder.dense, encoder.unpooled_tokens(tokenizer)
        if encoder.prompt:  # in the tokenizer, so that every program that loads the model gives it
            tokenizer = with_normalizer(tokenizer, normalizers.Prepend(encoder.prompt))
    codec = plan.kind.codec.for_training(task, tokenizer, config, rows)
    if is_wrapped:
        if task.settings.max_length is None and encoder.max_length:
            codec.max_length = config.hfp_data["max_length"] = min(codec.max_length, encoder.max_length)
        return codec, load_wrapped(codec.auto_class, checkpoint, config, encoder)
    return codec, checkpoints.load_model(codec.auto_class, checkpoint, config, new_head=True)


def has_its_head(config: PreTrainedConfig, codec: type[TaskCodec[Any]], task: Task[Any]) -> bool:
    """Whether the checkpoint of `config` was fine-tuned for this very task, so that training goes on from there."""
    if kind_of((config.architectures or [""])[0]).auto_class != codec.auto_class:
        return False
    return codec.fits_head_of(task, config)


def start_head(
    model: PreTrainedModel,
    codec: TaskCodec[Any],
    features: list[Features],
    rows: list[Any],
    arguments: RunArguments,
    resume_from: Path | None,
) -> None:
    """Ready a new head for `features`, the inputs of `rows`. One that is about to be resumed needs only its shapes."""
    from hf_pretrain.finetuning.head_fitting import add_terms, fit_head  # which imports scikit-learn

    char_ngrams = add_terms(model, codec, features, rows, resume_from)
    if not arguments.fit_head:
        return
    if "labels" not in features[0]:
        raise UserError("training.fit_head is for classes, numbers and tags, not for answers. Leave it out.")
    if not isinstance(model, HfpPreTrainedModel):
        _switch_off_head_dropout(model)
    if arguments.freeze_backbone:  # its dropout would only lead the head away from the features that it was fitted to
        model.base_model.register_forward_pre_hook(_in_evaluation_mode)
    if resume_from is None:
        log.info("Fitting the head first, with the backbone as it is.")
        fit_head(model.to(arguments.device), codec, features, char_ngrams, arguments)


def _in_evaluation_mode(module: nn.Module, inputs: Any) -> None:
    module.eval()


def _switch_off_head_dropout(model: PreTrainedModel) -> None:
    """A stock head's features differ little between texts, and a fitted layer would magnify the noise in them."""
    in_backbone = set(model.base_model.modules())
    for module in model.modules():
        if isinstance(module, nn.Dropout) and module not in in_backbone:
            module.p = 0.0


def freeze_tables(model: PreTrainedModel) -> None:
    """At a rate of 0 they would not move, and their gradients are dense and slow."""
    for module in model.base_model.modules():
        if isinstance(module, nn.Embedding):
            module.requires_grad_(False)


def freeze_backbone(model: PreTrainedModel, device: torch.device) -> None:
    model.base_model.requires_grad_(False)
    if device.type == "mps" and not isinstance(model, HfpPreTrainedModel):
        model.set_attn_implementation("eager")  # without gradients, MPS's fused attention refuses dropout
