"""Pre-training from end to end: recipe, tokenizer, token store, training, held-out score, checkpoint."""

import dataclasses
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForPreTraining, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast, set_seed

from hf_pretrain.messages import UserError, log, suggest
from hf_pretrain.models import FAMILIES
from hf_pretrain.models.transformer import TransformerConfig
from hf_pretrain.pretraining.kernel_trainer import KernelTrainer
from hf_pretrain.pretraining.objective import Objective, objective_for
from hf_pretrain.text.corpus import Corpus, Source
from hf_pretrain.text.store import TokenStore, encode_corpus, end_token, start_token
from hf_pretrain.text.tokenizer import TokenizerSettings, add_frequent_words, learn_tokenizer
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import RunArguments, build_arguments, read_training, resolved_training
from hf_pretrain.training.batches import ShuffledBatches
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.output import OutputFolder, flatten
from hf_pretrain.training.recipe import Recipe, Settings
from hf_pretrain.training.trainer import RunTrainer


@dataclass(frozen=True)
class CorpusSettings:
    """The `data` section of a pre-training recipe."""

    max_length: int = 128
    text_column: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.max_length < 8:
            raise UserError(f"data.max_length must be at least 8, not {self.max_length}.")

    def check_fits(self, config: PreTrainedConfig) -> None:
        if getattr(config, "positions", None) == "learned" and self.max_length > config.max_position_embeddings:
            limit = config.max_position_embeddings
            raise UserError(f"data.max_length cannot exceed model.max_position_embeddings, which is {limit}.")

    def open(self, source: Source) -> Corpus:
        return Corpus(source, text_column=self.text_column, encoding=self.encoding)


def pretrain(
    recipe: str | os.PathLike[str],
    data: Source,
    output: str | os.PathLike[str],
    *,
    valid: Source | None = None,
    tokenizer: Checkpoint | None = None,
    start_from: Checkpoint | None = None,
    settings: Settings | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Pre-train the model of `recipe` on `data`, save it in `output`, and return what results.json holds.

    `data` and `valid` are paths, globs, a Hub dataset id, a `datasets.Dataset` or an iterable of lines. `tokenizer`
    reuses one; `start_from` continues a checkpoint. `settings` is `{"section.key": value}`, laid over the recipe.
    """
    plan = Recipe.load(recipe, settings)
    config = _config(plan, start_from, settings or {})
    objective_class = objective_for(config)
    vocabulary = TokenizerSettings(
        **objective_class.tokenizer_defaults(config) | plan.read("tokenizer", TokenizerSettings)
    )
    reading, training = CorpusSettings(**plan.read("data", CorpusSettings)), read_training(plan)
    _check_fit(config, vocabulary, reading, training, settings or {}, tokenizer, start_from)
    arguments = build_arguments(training, Path(output))
    corpus, valid_corpus = reading.open(data), None if valid is None else reading.open(valid)

    sections = {
        "model": {"model_type": config.model_type, **checkpoints.resolved_model_settings(config)},
        "tokenizer": asdict(vocabulary),
        "data": asdict(reading),
    }
    identity = flatten(sections | {"training": training}) | {
        "--data": corpus.fingerprint,
        "--valid": valid_corpus and valid_corpus.fingerprint,
        "--tokenizer": tokenizer and checkpoints.checkpoint_fingerprint(tokenizer),
        "--from": start_from and checkpoints.checkpoint_fingerprint(start_from),
    }
    folder = OutputFolder(output, identity, overwrite, reads=start_from or tokenizer)
    if finished := folder.finished():
        return finished

    set_seed(arguments.seed)
    if start_from is None:
        learned = learn_tokenizer(corpus, vocabulary) if tokenizer is None else checkpoints.load_tokenizer(tokenizer)
        model, encoder = _new_model(config, objective_class.adapt_tokenizer(learned, config))
    else:
        model, encoder = _continued_model(start_from, config, corpus, vocabulary)
    store, held_out = encode_corpus(corpus, encoder, hold_out=valid_corpus is None)
    if valid_corpus is not None:
        held_out = encode_corpus(valid_corpus, encoder)[0]
    elif held_out is None:
        log.info(
            "The corpus is too small to hold any of it out, so there will be no held-out score. --valid gives one."
        )
    if hasattr(model, "set_token_counts"):
        model.set_token_counts(torch.from_numpy(store.counts))

    model.config.hfp_data = {"max_length": reading.max_length}  # for `evaluate`
    objective = objective_class(model, encoder, reading.max_length)
    baseline = {} if held_out is None else objective.baseline(store, held_out)
    trainer = _trainer(objective, store, held_out, arguments)
    log.info(
        f"{config.model_type}: {model.num_parameters():,} parameters, {len(encoder):,} types, {len(store):,} tokens."
    )
    facts = trainer.run(folder.begin())
    metrics = {} if held_out is None else objective.validate(held_out) | baseline
    if metrics.get("loss", 0) > min(baseline.values(), default=float("inf")):
        log.warning("The held-out loss is no better than the baseline: the model needs more text, or more training.")
    results = {
        "metrics": metrics,
        "recipe": plan.name,
        "base_model": start_from and checkpoints.public_name(start_from),
        "data": {
            "train": corpus.name,
            "valid": valid_corpus.name if valid_corpus else held_out and f"a held-out part of {corpus.name}",
            "train_tokens": len(store),
            "valid_tokens": len(held_out or ()),
        },
        **facts,
    }
    return folder.finish(
        model, encoder, arguments, sections | {"training": resolved_training(arguments, training)}, results
    )


def _config(plan: Recipe, start_from: Checkpoint | None, settings: Settings) -> PreTrainedConfig:
    """The recipe's model; or the checkpoint's, changed only by the settings that were given by hand."""
    model_types = {backbone.config_class.model_type: backbone.config_class for backbone in FAMILIES.values()}
    model_type = plan.sections["model"].pop("model_type", None)
    if model_type is None:
        raise UserError(f"{plan.name} sets no model.model_type, so it is not a pre-training recipe. Try `finetune`.")
    if str(model_type) not in model_types:
        raise UserError(f"There is no model.model_type {model_type}. {suggest(str(model_type), model_types)}")
    fields = checkpoints.read_model_settings(plan, model_types[model_type])
    if start_from is None:
        return checkpoints.build_config(model_types[model_type], fields)
    earlier = checkpoints.load_config(start_from)
    objective_for(earlier)
    if earlier.model_type != model_type:
        raise UserError(
            f"{start_from} is an {earlier.model_type} model, but the recipe {plan.name} is for {model_type}."
        )
    kept = {field.name: getattr(earlier, field.name) for field in dataclasses.fields(earlier)}
    changes = {name: value for name, value in fields.items() if f"model.{name}" in settings}
    config = checkpoints.build_config(type(earlier), kept | changes)
    if _shapes(config) != _shapes(earlier):
        changed = ", ".join(f"model.{name}" for name, value in changes.items() if value != kept[name])
        raise UserError(f"The weights of {start_from} do not fit the new {changed}. Keep the checkpoint's own.")
    return config


def _shapes(config: PreTrainedConfig) -> dict[str, torch.Size]:
    """The weights that a config calls for, but for the next-sentence task's, which may be added or dropped."""
    with torch.device("meta"):
        weights = AutoModelForPreTraining.from_config(config).named_parameters()
    return {name: weight.shape for name, weight in weights if not name.startswith(("pooler.", "next_sentence."))}


def _check_fit(
    config: PreTrainedConfig,
    vocabulary: TokenizerSettings,
    reading: CorpusSettings,
    training: dict[str, Any],
    settings: Settings,
    tokenizer: Checkpoint | None,
    start_from: Checkpoint | None,
) -> None:
    """Refuse what would otherwise be ignored, or fail after the corpus has been prepared."""
    if tokenizer is not None and start_from is not None:
        raise UserError("A checkpoint keeps its own tokenizer. Leave out --tokenizer; tokenizer.add_words extends it.")
    if vocabulary.add_words and start_from is None:
        raise UserError("tokenizer.add_words extends the vocabulary of a checkpoint, so it needs --from.")
    usable = {"tokenizer.add_words", "tokenizer.min_count"} if vocabulary.add_words else {"tokenizer.add_words"}
    unusable = [key for key in settings if key.startswith("tokenizer.") and key not in usable]
    if unusable and (tokenizer is not None or start_from is not None):
        raise UserError(f"{unusable[0]} cannot change a tokenizer that is trained already. Leave the setting out.")
    reading.check_fits(config)
    checkpointing = training.get("activation_checkpointing") or training.get("gradient_checkpointing")
    if checkpointing and not isinstance(config, TransformerConfig):
        raise UserError("training.activation_checkpointing is for BERT and GPT. Leave it out.")
    if training.get("freeze_backbone"):
        raise UserError("training.freeze_backbone is for fine-tuning. Leave it out.")
    if training.get("kernels"):
        if not training.setdefault("use_cpu", True):
            raise UserError("The kernels run on the CPU. To train on a device, set training.kernels=false as well.")
        for name in ("weight_decay", "embedding_learning_rate", "muon_learning_rate", "data_seed"):
            if training.get(name):
                raise UserError(f"The kernels have no training.{name}. To use it, set training.kernels=false.")


def _new_model(
    config: PreTrainedConfig, tokenizer: PreTrainedTokenizerFast
) -> tuple[PreTrainedModel, PreTrainedTokenizerFast]:
    config.vocab_size, config.pad_token_id = len(tokenizer), tokenizer.pad_token_id
    config.bos_token_id, config.eos_token_id = start_token(tokenizer), end_token(tokenizer)
    return AutoModelForPreTraining.from_config(config), tokenizer


def _continued_model(
    checkpoint: Checkpoint, config: PreTrainedConfig, corpus: Corpus, vocabulary: TokenizerSettings
) -> tuple[PreTrainedModel, PreTrainedTokenizerFast]:
    tokenizer = checkpoints.load_tokenizer(checkpoint)
    model = checkpoints.load_model("AutoModelForPreTraining", checkpoint, config, new_head=True)
    if not (checkpoints.load_config(checkpoint).architectures or [""])[0].endswith(("ForPreTraining", "LM")):
        log.warning(f"{checkpoint} has no pre-training head, so that starts from random weights.")
    if len(tokenizer) == len(tokenizer.all_special_tokens) and not vocabulary.add_words:
        # An imported ELMo reads characters, and may come with no words to predict.
        vocabulary = dataclasses.replace(vocabulary, add_words=vocabulary.vocab_size or 50_000)
    if vocabulary.add_words and (spellings := add_frequent_words(tokenizer, corpus, vocabulary)):
        first = len(tokenizer) - len(spellings)
        with checkpoints.quiet_transformers(), torch.no_grad():
            model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
            # A new word starts as the mean of the pieces that used to spell it, in every table that has a row for it.
            for name, weight in model.named_parameters():
                if name.startswith(("backbone.embeddings.", "backbone.context_embeddings.", "lm_head.")):
                    weight[first : len(tokenizer)] = torch.stack([weight[pieces].mean(0) for pieces in spellings])
    return model, tokenizer


def _trainer(
    objective: Objective, store: TokenStore, held_out: TokenStore | None, arguments: RunArguments
) -> RunTrainer:
    validate = None if held_out is None else lambda: objective.validate(held_out)
    model, tokenizer = objective.model, objective.tokenizer
    if arguments.kernels:
        return KernelTrainer(model, tokenizer, arguments, objective.kernel(store, arguments), validate, objective.unit)
    seed = arguments.seed if arguments.data_seed is None else arguments.data_seed
    batches = ShuffledBatches(
        objective.examples(store), objective.run_collator(), arguments.per_device_train_batch_size, seed
    )
    return RunTrainer(model, tokenizer, arguments, batches, validate, objective.unit)
