"""The parts of pre-training that are offered on their own: the tokenizer, and data for a user's own loop."""

import os

from transformers import PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain import storage
from hf_pretrain.data.sources import Source
from hf_pretrain.messages import UserError
from hf_pretrain.pretraining.families import objective_for
from hf_pretrain.pretraining.settings import CorpusSettings
from hf_pretrain.text.phrases import learn_with_phrases
from hf_pretrain.text.store import encode_corpus
from hf_pretrain.text.tokenizer import TokenizerSettings, fingerprint
from hf_pretrain.training.batches import Collator, Examples
from hf_pretrain.training.checkpoint import load_tokenizer, save_tokenizer
from hf_pretrain.training.ownership import our_files
from hf_pretrain.training.recipe import Recipe, Settings


def train_tokenizer(
    data: Source,
    output: str | os.PathLike[str] | None = None,
    *,
    settings: Settings | None = None,
    overwrite: bool = False,
) -> PreTrainedTokenizerFast:
    """Train a WordPiece tokenizer on `data` and, given `output`, save it there for `AutoTokenizer`.

    Args:
        data: The text: paths, globs, a Hub dataset id, a `datasets.Dataset` or an iterable of lines.
        output: The folder to save it in.
        settings: `tokenizer.*` and `data.*`, as `{"section.key": value}`.
        overwrite: Whether to replace a different tokenizer in `output`.
    """
    recipe = Recipe.of("tokenizer", settings or {})
    recipe.refuse("model", "training", because="a tokenizer takes tokenizer.* and data.* settings")
    tokenizer_settings = TokenizerSettings(**recipe.read("tokenizer", TokenizerSettings, without=["add_words"]))
    output = None if output is None else storage.output_path(output)
    if output is not None and output.is_file():
        raise UserError(f"{output} is a file. Give --output a folder.")
    tokenizer = learn_with_phrases(CorpusSettings(**recipe.read("data", CorpusSettings)).open(data), tokenizer_settings)
    if output is not None:
        if (output / "config.json").exists():
            raise UserError(f"{output} holds a model, which needs the tokenizer that it has. Choose another --output.")
        taken = our_files(output, ["tokenizer.json", "tokenizer_config.json"])
        if taken and not overwrite and fingerprint(load_tokenizer(output)) != fingerprint(tokenizer):
            raise UserError(f"{output} holds a different tokenizer. Choose another --output, or add --overwrite.")
        with storage.atomic_update(output) as scratch:
            save_tokenizer(tokenizer, scratch)
    return tokenizer


def tokenizer_for(model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast) -> PreTrainedTokenizerFast:
    """Adapt a tokenizer to a model: a text is left open for GPT and NNLM, and spelt for a character ELMo.

    Args:
        model: A model of one of the six families.
        tokenizer: The tokenizer whose tokens the result keeps.
    """
    return objective_for(model.config).adapt_tokenizer(tokenizer, model.config)


def examples_for(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, data: Source, *, max_length: int = 128
) -> Examples:
    """Turn a text into the examples that a model pre-trains on: a dataset for `Trainer` or a `DataLoader`.

    Args:
        model: A new one takes its token counts from `data`: word2vec for its negatives, others for `unigram_bias`.
        tokenizer: The model's tokenizer.
        data: The text: paths, globs, a Hub dataset id, a `datasets.Dataset` or an iterable of lines.
        max_length: The most tokens in an example.
    """
    corpus_settings = CorpusSettings(max_length)
    store, _ = encode_corpus(corpus_settings.open(data, objective_for(model.config).corpus_class), tokenizer)
    if model.config.vocab_size < len(tokenizer):
        raise UserError(f"The model has {model.config.vocab_size} tokens. Set its vocab_size to len(tokenizer).")
    objective = objective_for(model.config)(model, tokenizer, corpus_settings)
    if getattr(model, "needs_token_counts", False):
        model.set_token_counts(objective.target_counts(store))
    return objective.examples(store)


def collator_for(model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast) -> Collator:
    """Return the collator that turns examples into a model's pre-training batches.

    Args:
        model: The model, whose config sets the collator up.
        tokenizer: The model's tokenizer.
    """
    return objective_for(model.config)(model, tokenizer, CorpusSettings()).collator()
