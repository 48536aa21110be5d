"""The model that a run starts from: a new one as the recipe describes it, or a checkpoint's."""

import copy
import dataclasses
from typing import NamedTuple

import torch
import transformers
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.messages import UserError, log
from hf_pretrain.models import family_of
from hf_pretrain.pretraining.families import stock_objective
from hf_pretrain.pretraining.settings import CorpusSettings
from hf_pretrain.pretraining.stock_start import load_stock
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.new_words import add_frequent_words
from hf_pretrain.text.spelling import without_spelling
from hf_pretrain.text.store import end_token, start_token
from hf_pretrain.text.tokenizer import TokenizerSettings
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.checkpoint import Checkpoint

_WITH_HEAD = "AutoModelForPreTraining"


class Continued(NamedTuple):
    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerFast
    needs_head: bool  # whether it is a stock model with a head that is yet to be fitted


def require_memory(config: PreTrainedConfig, arguments: RunArguments, vocab_size: int) -> None:
    sized, auto_class = copy.copy(config), _WITH_HEAD
    if family_of(config) is None:
        auto_class = stock_objective(config).auto_class
    else:
        sized.vocab_size = vocab_size
    copies = 2 if arguments.kernels else 4  # the weights, their gradients and the optimiser's two moments
    checkpoints.require_memory(getattr(transformers, auto_class), sized, copies, arguments.device)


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
) -> Continued:
    tokenizer = without_spelling(checkpoints.load_tokenizer(checkpoint))
    tokenizer.init_kwargs.pop("split_special_tokens", None)  # a task's, under which [MASK] would be text
    if family_of(config) is None:
        model, needs_head = load_stock(checkpoint, config)
        checkpoints.require_rows_for(tokenizer, config.get_text_config().vocab_size)
        stock_objective(config)(model, tokenizer, CorpusSettings()).require_usable(checkpoint)
    else:
        model, needs_head = checkpoints.load_model(auto_class, checkpoint, config, auto_class == _WITH_HEAD), False
    architectures = checkpoints.load_config(checkpoint).architectures
    if auto_class == _WITH_HEAD and not (architectures and architectures[0].endswith(("ForPreTraining", "LM"))):
        log.warning(f"{checkpoint} has no pre-training head, so that starts from random weights.")
    if len(tokenizer) == len(tokenizer.all_special_tokens) and not tokenizer_settings.add_words:
        # An imported ELMo reads characters, and may come with no words to predict.
        tokenizer_settings = dataclasses.replace(tokenizer_settings, add_words=tokenizer_settings.vocab_size or 50_000)
    if tokenizer_settings.add_words and (spellings := add_frequent_words(tokenizer, corpus, tokenizer_settings)):
        _add_rows(model, len(tokenizer), spellings)
    return Continued(model, tokenizer, needs_head)


@torch.no_grad()
def _add_rows(model: PreTrainedModel, vocab_size: int, spellings: list[list[int]]) -> None:
    """Start each new word as the mean of the pieces that used to spell it, in every table that has a row for it."""
    rows, is_stock = model.config.get_text_config().vocab_size, family_of(model.config) is None
    if is_stock and getattr(model.get_output_embeddings(), "out_features", None) != rows:
        raise UserError("transformers cannot add rows to this model's output layer. Leave tokenizer.add_words at 0.")
    with checkpoints.quiet_transformers():  # a stock table may have rows to spare
        model.resize_token_embeddings(max(vocab_size, rows * is_stock), mean_resizing=False)
    if is_stock:
        tables = {*model.get_input_embeddings().parameters(), *model.get_output_embeddings().parameters()}
    else:
        names = ("embeddings.", "context_embeddings.", "lm_head.")
        tables = {each for name, each in model.named_parameters() if name.removeprefix("backbone.").startswith(names)}
    new_rows = slice(vocab_size - len(spellings), vocab_size)
    for weight in tables:
        weight[new_rows] = torch.stack([weight[pieces].mean(0) for pieces in spellings])
