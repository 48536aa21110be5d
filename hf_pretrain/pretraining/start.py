"""The model that a run starts from: a new one as the recipe describes it, or a checkpoint's."""

import copy
import dataclasses
from typing import Any

import torch
from transformers import AutoModelForPreTraining, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.messages import UserError, log, suggest
from hf_pretrain.models import FAMILIES
from hf_pretrain.models.transformer import TransformerConfig
from hf_pretrain.pretraining import sizing
from hf_pretrain.pretraining.objective import objective_for
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.store import end_token, start_token
from hf_pretrain.text.tokenizer import TokenizerSettings, add_frequent_words
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.recipe import Recipe, Settings


def read_config(
    plan: Recipe, start_from: Checkpoint | None, settings: Settings
) -> tuple[PreTrainedConfig, dict[str, Any]]:
    """The recipe's model, or the checkpoint's changed only by the settings given by hand; and the recipe's fields."""
    model_types = {backbone.config_class.model_type: backbone.config_class for backbone in FAMILIES.values()}
    model_type = plan.sections["model"].pop("model_type", None)
    if model_type is None:
        raise UserError(f"{plan.name} sets no model.model_type, so it is not a pre-training recipe. Try `finetune`.")
    if str(model_type) not in model_types:
        raise UserError(f"There is no model.model_type {model_type}. {suggest(str(model_type), model_types)}")
    fields = checkpoints.read_model_settings(plan, model_types[model_type])
    if start_from is None:
        least = sizing.SIZES[0].fields if issubclass(model_types[model_type], TransformerConfig) else {}
        return checkpoints.build_config(model_types[model_type], least | fields), fields
    earlier = checkpoints.load_config(start_from)
    objective_for(earlier)
    if earlier.model_type != model_type:
        raise UserError(
            f"{start_from} is an {earlier.model_type} model, but the recipe {plan.name} is for {model_type}."
        )
    kept = {field.name: getattr(earlier, field.name) for field in dataclasses.fields(earlier)}
    changes = {name: value for name, value in fields.items() if f"model.{name}" in settings}
    if unused := [f"model.{name}" for name, value in fields.items() if value != (kept | changes)[name]]:
        log.info(f"The checkpoint's {', '.join(unused)} stay as they are, not as in the recipe. --set changes them.")
    config = checkpoints.build_config(type(earlier), kept | changes)
    if _shapes(config) != _shapes(earlier):
        changed = ", ".join(f"model.{name}" for name, value in changes.items() if value != kept[name])
        raise UserError(f"The weights of {start_from} do not fit the new {changed}. Keep the checkpoint's own.")
    return config, fields


def _shapes(config: PreTrainedConfig) -> dict[str, torch.Size]:
    """The weights that a config calls for, but for the next-sentence task's, which may be added or dropped."""
    with torch.device("meta"):
        weights = AutoModelForPreTraining.from_config(config).named_parameters()
    return {name: weight.shape for name, weight in weights if not name.startswith(("pooler.", "next_sentence."))}


def require_memory(config: PreTrainedConfig, arguments: RunArguments, vocab_size: int) -> None:
    sized = copy.copy(config)
    sized.vocab_size = vocab_size
    copies = 2 if arguments.kernels else 4  # the weights, their gradients and the optimiser's two moments
    checkpoints.require_memory(AutoModelForPreTraining, sized, copies, arguments.device)


def new_model(config: PreTrainedConfig, tokenizer: PreTrainedTokenizerFast, arguments: RunArguments) -> PreTrainedModel:
    require_memory(config, arguments, len(tokenizer))
    config.vocab_size, config.pad_token_id = len(tokenizer), tokenizer.pad_token_id
    config.bos_token_id, config.eos_token_id = start_token(tokenizer), end_token(tokenizer)
    return AutoModelForPreTraining.from_config(config)


def continued_model(
    checkpoint: Checkpoint, config: PreTrainedConfig, corpus: Corpus, tokenizer_settings: TokenizerSettings
) -> tuple[PreTrainedModel, PreTrainedTokenizerFast]:
    tokenizer = checkpoints.load_tokenizer(checkpoint)
    model = checkpoints.load_model("AutoModelForPreTraining", checkpoint, config, new_head=True)
    if not (checkpoints.load_config(checkpoint).architectures or [""])[0].endswith(("ForPreTraining", "LM")):
        log.warning(f"{checkpoint} has no pre-training head, so that starts from random weights.")
    if len(tokenizer) == len(tokenizer.all_special_tokens) and not tokenizer_settings.add_words:
        # An imported ELMo reads characters, and may come with no words to predict.
        tokenizer_settings = dataclasses.replace(tokenizer_settings, add_words=tokenizer_settings.vocab_size or 50_000)
    if tokenizer_settings.add_words and (spellings := add_frequent_words(tokenizer, corpus, tokenizer_settings)):
        first = len(tokenizer) - len(spellings)
        with checkpoints.quiet_transformers(), torch.no_grad():
            model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
            # A new word starts as the mean of the pieces that used to spell it, in every table that has a row for it.
            for name, weight in model.named_parameters():
                if name.startswith(("backbone.embeddings.", "backbone.context_embeddings.", "lm_head.")):
                    weight[first : len(tokenizer)] = torch.stack([weight[pieces].mean(0) for pieces in spellings])
    return model, tokenizer
