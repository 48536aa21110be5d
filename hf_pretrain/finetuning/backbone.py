"""Pre-training for a task: the stages before fine-tuning, which `finetune`, `distill` and `compare` share.

| the task            | what is pre-trained                                                         |
| any                 | the backbone, by its family's own objective; a checkpoint is adapted by it  |
| on one whole text   | also a table on whole texts, with the backbone's tokens, for the head       |
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from transformers import PreTrainedConfig

from hf_pretrain.finetuning.corpus import DomainText, Unlabelled
from hf_pretrain.messages import UserError, log
from hf_pretrain.models import family_of
from hf_pretrain.models.base import HEAD_FIELDS
from hf_pretrain.models.layer_transformer import TransformerConfig
from hf_pretrain.models.layer_word_table import WordTableConfig
from hf_pretrain.pretraining import plan as pretraining
from hf_pretrain.pretraining.families import can_be_continued, stock_objective
from hf_pretrain.pretraining.run import pretrain
from hf_pretrain.storage import FORMAT_VERSION
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.text.cache import require_writable_cache
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import FOR_EVERY_STAGE
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.migrations import read_record, read_run
from hf_pretrain.training.model_kinds import kind_of
from hf_pretrain.training.recipe import EMBEDDING, Recipe, Settings
from hf_pretrain.training.results import Results
from hf_pretrain.training.sentence_modules import read_encoder

# The folders of the two stages.
PRETRAINED, WHOLE_TEXTS = "pretrained", "embedding"

_CHARACTERS, _MOST_EPOCHS = 5_000_000, 10  # that a language model reads, unless it is given minutes
_MOST_EPOCHS_BY_THE_CLOCK = 20  # in more, it would learn a small corpus by heart
_WHOLE_TEXT_SHARE = 0.3  # of the minutes
_ADDED_WORDS = 20_000  # of the corpus, at most, to a table of word vectors
_MIN_COUNT = 5  # of a word that is a token of its own
_LEAST_TEXTS = 32  # among which a half has to find its other half
_CHARACTERS_TO_ADAPT = 800_000  # a published model. On less, it has been seen to lose accuracy.


class Backbone(NamedTuple):
    checkpoint: Checkpoint
    unlabelled: Unlabelled
    results: Results  # of its pre-training, with the `seconds` of both stages


def config_for_task(model: Checkpoint, settings: Settings) -> PreTrainedConfig:
    """Return the config that pre-training will give a family or a checkpoint. A mistake in either is found now."""
    if checkpoints.is_family(model):
        return pretraining.resolve(Recipe.load(str(model)), _shape(settings)).config
    if not can_be_continued(config := checkpoints.load_config(model)):
        raise UserError(f"--corpus adapts a masked or a causal language model, and {model} is neither. Leave it out.")
    return config


def reason_not_to_adapt(model: Checkpoint, config: PreTrainedConfig, text: DomainText) -> str | None:
    """Say why a published model is better fine-tuned as it is, or return None if the text is likely to help it."""
    is_published = family_of(config) is None or (isinstance(config, TransformerConfig) and config.paper_heads)
    if checkpoints.is_family(model) or not is_published:
        return None
    if read_encoder(model) is not None:
        return "it is a sentence encoder, whose vectors would get worse"
    if config.architectures and kind_of(config.architectures[0]).pipeline_tag not in ("fill-mask", "text-generation"):
        return "it has no language-model head"
    if text.characters < _CHARACTERS_TO_ADAPT:
        return (
            f"that seldom pays on under {_CHARACTERS_TO_ADAPT:,} characters, and there are {text.characters:,}. "
            "`compare --corpus` measures whether it does on yours"
        )
    return None


def require_inputs(models: Iterable[Checkpoint]) -> None:
    """Open all that the stages of a run will need, before `--overwrite` removes anything."""
    for checkpoint in models:
        if not checkpoints.is_family(checkpoint):
            checkpoints.load_tokenizer(checkpoint)
            checkpoints.load_model("AutoModel", checkpoint)
    require_writable_cache()


def pretrain_for_task(
    model: Checkpoint, text: DomainText, task: TaskSettings, folder: Path, settings: Settings, minutes: float | None
) -> Backbone:
    """Pre-train a family, or adapt a checkpoint, in the way that pays for a task.

    Args:
        model: The name of a family, or a checkpoint.
        text: What to pre-train on.
        task: The settings of the task, as its data has settled them.
        folder: Where each stage gets a folder of its own, from which it resumes.
        settings: The user's. `model.*` and `tokenizer.*` shape a family, and the hardware's hold for all.
        minutes: The time that the stages may take together. None for as long as the text needs.
    """
    config, is_new = config_for_task(model, settings), checkpoints.is_family(model)
    is_table = isinstance(config, WordTableConfig)
    is_stock = family_of(config) is None
    is_encoder = not (is_new or is_stock) and read_encoder(model) is not None
    has_paper_head = is_stock or settings.get("model.paper_heads", config.paper_heads)
    counts_terms = not has_paper_head and settings.get("model.tfidf_features", True)
    reads_whole_texts = task.task in ("classification", "regression") and not task.pair and counts_terms
    learns_table = reads_whole_texts and text.count >= _LEAST_TEXTS and not (is_table and is_encoder)
    shared = {key: settings[key] for key in FOR_EVERY_STAGE if key in settings and key.startswith("training.")}

    own = dict(shared)
    if minutes is not None:
        own["training.max_minutes"] = minutes * (1 - _WHOLE_TEXT_SHARE * learns_table)
    if family_of(config) not in ("word2vec", "glove") and not is_encoder:  # which choose their own epochs
        epochs = round(min(_CHARACTERS / text.characters, _MOST_EPOCHS), 4)
        own["training.num_train_epochs"] = epochs if minutes is None else _MOST_EPOCHS_BY_THE_CLOCK
    if is_new:
        has_table = getattr(config, "token_input", None) != "characters"
        if max(text.words.values(), default=0) < _MIN_COUNT:  # as in a list of names: only pieces of words recur
            own |= {"tokenizer.kind": "subword", "tokenizer.min_count": 2} if has_table else {"tokenizer.min_count": 1}
        elif reads_whole_texts and has_table:  # the head counts words, not pieces
            own |= {"tokenizer.kind": "word_first", "tokenizer.min_count": _MIN_COUNT}
        if text.is_by_character and "tokenizer.segmenter" not in settings:
            own["tokenizer.chinese"] = "characters"  # a segmented corpus's words would never turn up
        own |= _shape(settings)
    elif is_table and not is_encoder:
        own["tokenizer.add_words"] = _ADDED_WORDS
    log.info(f"\n{'Pre-training' if is_new else 'Adapting'} {model} on {text.count:,} texts.")
    backbone, recipe = (
        folder / PRETRAINED,
        EMBEDDING if is_encoder else family_of(config) or stock_objective(config).family,
    )
    # An earlier release had other settings for this stage. What it finished stands, since later stages build on that.
    is_outdated = (run := read_run(backbone)) is not None and run.written_in < FORMAT_VERSION
    results = (is_outdated and read_record(backbone / "results.json")) or pretrain(
        recipe, text.parts, backbone, start_from=None if is_new else model, settings=own, overwrite=is_outdated
    )
    if not learns_table:
        return Backbone(backbone, Unlabelled(text.sample if reads_whole_texts else []), results)

    log.info("\nPre-training a table on whole texts.")
    time = {} if minutes is None else {"training.max_minutes": minutes * _WHOLE_TEXT_SHARE}
    of_table = pretrain(EMBEDDING, text.parts, folder / WHOLE_TEXTS, tokenizer=backbone, settings=shared | time)
    seconds = results["seconds"] + of_table["seconds"]
    return Backbone(
        backbone, Unlabelled(text.sample, whole_text_vectors(folder / WHOLE_TEXTS)), results | {"seconds": seconds}
    )


def whole_text_vectors(checkpoint: Checkpoint) -> np.ndarray | None:
    """Return the table [vocab, width] of a checkpoint whose plain mean is a text's vector; None for any other."""
    if not isinstance(checkpoints.load_config(checkpoint), WordTableConfig) or read_encoder(checkpoint) is None:
        return None
    model = checkpoints.load_model("AutoModel", checkpoint)
    return model.word_vectors(torch.arange(model.config.vocab_size)).detach().numpy()


def for_the_head(recipe: Recipe, model: Checkpoint) -> Recipe:
    """Return the recipe without the settings of the tokenizer that a family has been built with."""
    if not checkpoints.is_family(model):
        return recipe
    kept = {key: value for key, value in recipe.sections["tokenizer"].items() if key == "segmenter"}
    return replace(recipe, sections=recipe.sections | {"tokenizer": kept})


def _shape(settings: Settings) -> Settings:
    heads = {f"model.{name}" for name in HEAD_FIELDS}
    return {
        key: value for key, value in settings.items() if key.startswith(("model.", "tokenizer.")) and key not in heads
    }
