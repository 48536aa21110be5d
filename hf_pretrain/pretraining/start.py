"""The model that a run starts from: a new one as the recipe describes it, or a checkpoint's."""

import copy
import dataclasses

import torch
import transformers
from transformers import AutoModelForPreTraining, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.messages import log
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.spelling import without_spelling
from hf_pretrain.text.store import end_token, start_token
from hf_pretrain.text.tokenizer import TokenizerSettings, add_frequent_words
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.checkpoint import Checkpoint

_WITH_HEAD = "AutoModelForPreTraining"


def require_memory(config: PreTrainedConfig, arguments: RunArguments, vocab_size: int) -> None:
    sized = copy.copy(config)
    sized.vocab_size = vocab_size
    copies = 2 if arguments.kernels else 4  # the weights, their gradients and the optimiser's two moments
    checkpoints.require_memory(AutoModelForPreTraining, sized, copies, arguments.device)


def new_model(
    config: PreTrainedConfig, tokenizer: PreTrainedTokenizerFast, arguments: RunArguments, auto_class: str = _WITH_HEAD
) -> PreTrainedModel:
    require_memory(config, arguments, len(tokenizer))
    config = copy.deepcopy(config)
    config.vocab_size = len(tokenizer)
    config.pad_token_id = tokenizer.pad_token_id
    config.bos_token_id = start_token(tokenizer)
    config.eos_token_id = end_token(tokenizer)
    return getattr(transformers, auto_class).from_config(config)


def continued_model(
    checkpoint: Checkpoint,
    config: PreTrainedConfig,
    corpus: Corpus,
    tokenizer_settings: TokenizerSettings,
    auto_class: str = _WITH_HEAD,
) -> tuple[PreTrainedModel, PreTrainedTokenizerFast]:
    tokenizer = without_spelling(checkpoints.load_tokenizer(checkpoint))
    tokenizer.init_kwargs.pop("split_special_tokens", None)  # a task's, under which [MASK] would be text
    model = checkpoints.load_model(auto_class, checkpoint, config, new_head=auto_class == _WITH_HEAD)
    architectures = checkpoints.load_config(checkpoint).architectures
    if auto_class == _WITH_HEAD and not (architectures and architectures[0].endswith(("ForPreTraining", "LM"))):
        log.warning(f"{checkpoint} has no pre-training head, so that starts from random weights.")
    if len(tokenizer) == len(tokenizer.all_special_tokens) and not tokenizer_settings.add_words:
        # An imported ELMo reads characters, and may come with no words to predict.
        tokenizer_settings = dataclasses.replace(tokenizer_settings, add_words=tokenizer_settings.vocab_size or 50_000)
    if tokenizer_settings.add_words and (spellings := add_frequent_words(tokenizer, corpus, tokenizer_settings)):
        _add_rows(model, len(tokenizer), spellings)
    return model, tokenizer


@torch.no_grad()
def _add_rows(model: PreTrainedModel, vocab_size: int, spellings: list[list[int]]) -> None:
    """Start each new word as the mean of the pieces that used to spell it, in every table that has a row for it."""
    with checkpoints.quiet_transformers():
        model.resize_token_embeddings(vocab_size, mean_resizing=False)
    new_rows = slice(vocab_size - len(spellings), vocab_size)
    for name, weight in model.named_parameters():
        if name.removeprefix("backbone.").startswith(("embeddings.", "context_embeddings.", "lm_head.")):
            weight[new_rows] = torch.stack([weight[pieces].mean(0) for pieces in spellings])
