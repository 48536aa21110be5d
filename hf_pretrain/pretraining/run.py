"""Pre-training from end to end: recipe, tokenizer, token store, training, held-out score, checkpoint."""

import os
from dataclasses import asdict
from typing import Any

from transformers import PreTrainedConfig, PreTrainedTokenizerFast, set_seed

from hf_pretrain.files.sources import Source
from hf_pretrain.messages import UserError, log
from hf_pretrain.models.transformer import TransformerConfig
from hf_pretrain.pretraining import sizing
from hf_pretrain.pretraining.kernel_trainer import KernelTrainer
from hf_pretrain.pretraining.objective import Objective, objective_for
from hf_pretrain.pretraining.settings import CorpusSettings
from hf_pretrain.pretraining.start import continued_model, new_model, read_config, require_memory
from hf_pretrain.storage import output_path
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.store import TokenStore, encode_corpus
from hf_pretrain.text.tokenizer import TokenizerSettings, learn_tokenizer
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import (
    RunArguments,
    build_arguments,
    join_processes,
    read_training,
    resolved_training,
    thread_count,
)
from hf_pretrain.training.batches import ShuffledBatches
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.hardware import configured
from hf_pretrain.training.output import OutputFolder, flatten
from hf_pretrain.training.recipe import Recipe, Settings
from hf_pretrain.training.trainer import RunTrainer

_WIDEST_KERNEL = 4096  # a kernel's code grows with its width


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
    plan, output = Recipe.load(recipe, settings), output_path(output)
    tokenizer, start_from = (
        None if each is None else checkpoints.as_checkpoint(each) for each in (tokenizer, start_from)
    )
    choose_size = start_from is None and not plan.sections["model"].keys() & sizing.SIZES[0].fields
    config, fields = read_config(plan, start_from, settings or {})
    choose_size &= isinstance(config, TransformerConfig)
    objective_class = objective_for(config)
    tokenizer_settings = TokenizerSettings(
        **objective_class.tokenizer_defaults(config) | plan.read("tokenizer", TokenizerSettings)
    )
    corpus_settings = CorpusSettings(**plan.read("data", CorpusSettings))
    training = objective_class.training_defaults(config) | read_training(plan)
    if training.get("kernels"):
        training.setdefault("use_cpu", True)
    _check_fit(config, tokenizer_settings, corpus_settings, training, settings or {}, tokenizer, start_from)
    join_processes(training)
    arguments = build_arguments({"ddp_find_unused_parameters": False} | training, output)
    require_memory(config, arguments, vocab_size=2)  # before the long wait for the vocabulary
    corpus, valid_corpus = corpus_settings.open(data), None if valid is None else corpus_settings.open(valid)

    def sections() -> dict[str, dict[str, Any]]:
        model_section = {"model_type": config.model_type, **checkpoints.resolved_model_settings(config)}
        return {"model": model_section, "tokenizer": asdict(tokenizer_settings), "data": asdict(corpus_settings)}

    identity = flatten(sections() | {"training": training}) | {
        "whether the size is given": not choose_size,
        "--data": corpus.fingerprint,
        "--valid": valid_corpus and valid_corpus.fingerprint,
        "--tokenizer": tokenizer and checkpoints.checkpoint_fingerprint(tokenizer),
        "--from": start_from and checkpoints.checkpoint_fingerprint(start_from),
    }
    with (
        configured(thread_count(training)),
        OutputFolder(output, identity, overwrite, reads=[start_from, tokenizer]) as folder,
    ):
        if finished := folder.finished():
            return finished
        set_seed(arguments.seed)
        if start_from is None:
            learned = (
                checkpoints.load_tokenizer(tokenizer) if tokenizer else learn_tokenizer(corpus, tokenizer_settings)
            )
            own_tokenizer = objective_class.adapt_tokenizer(learned, config)
        else:
            model, own_tokenizer = continued_model(start_from, config, corpus, tokenizer_settings)
        folder.require_the_tokenizer(own_tokenizer)
        store, held_out = _encode(corpus, valid_corpus, own_tokenizer)
        size = sizing.choose_size(arguments, len(store), folder.resume_from) if choose_size else sizing.SIZES[0]
        if choose_size:
            config = checkpoints.build_config(type(config), fields | size.fields)
            log.info(f"For this budget and corpus: {size.layers} layers, {size.width} wide.")
        if isinstance(config, TransformerConfig) and "per_device_train_batch_size" not in training:
            arguments.per_device_train_batch_size = max(1, size.batch_tokens // corpus_settings.max_length)
        if start_from is None:
            model = new_model(config, own_tokenizer, arguments)
        metrics, facts = _train(
            objective_class(model, own_tokenizer, corpus_settings), store, held_out, arguments, folder
        )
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
        resolved = sections() | {"training": resolved_training(arguments, training)}
        if tokenizer or start_from:  # the recipe's other settings did not shape this tokenizer
            usable = _usable_on_trained(tokenizer_settings)
            resolved["tokenizer"] = {name: resolved["tokenizer"][name] for name in usable}
        return folder.finish(model, own_tokenizer, arguments, resolved, results)


def _encode(
    corpus: Corpus, valid: Corpus | None, tokenizer: PreTrainedTokenizerFast
) -> tuple[TokenStore, TokenStore | None]:
    store, held_out = encode_corpus(corpus, tokenizer, hold_out=valid is None)
    if valid is not None:
        return store, encode_corpus(valid, tokenizer)[0]
    if held_out is None:
        log.info("The corpus is too small to hold any out, so there will be no held-out score. --valid gives one.")
    return store, held_out


def _train(
    objective: Objective, store: TokenStore, held_out: TokenStore | None, arguments: RunArguments, folder: OutputFolder
) -> tuple[dict[str, float], dict[str, Any]]:
    """The held-out metrics, and the facts of the run."""
    model = objective.model
    if hasattr(model, "set_token_counts"):
        model.set_token_counts(objective.target_counts(store))
    model.config.hfp_data = {"max_length": objective.max_length}  # for `evaluate`
    baseline = {} if held_out is None else objective.baseline(store, held_out)
    trainer = _trainer(objective, store, held_out, arguments)
    sizes = f"{model.num_parameters():,} parameters, {len(objective.tokenizer):,} types, {len(store):,} tokens"
    log.info(f"{model.config.model_type}: {sizes}.")
    facts = trainer.run(folder.begin())
    metrics = {} if held_out is None else objective.validate(held_out) | baseline
    if metrics.get("loss", 0) > min(baseline.values(), default=float("inf")):
        log.warning("The held-out loss is no better than the baseline: the model needs more text, or more training.")
    return metrics, facts


def _usable_on_trained(settings: TokenizerSettings) -> list[str]:
    return ["add_words", "min_count"] if settings.add_words else ["add_words"]


def _check_fit(
    config: PreTrainedConfig,
    tokenizer_settings: TokenizerSettings,
    corpus_settings: CorpusSettings,
    training: dict[str, Any],
    settings: Settings,
    tokenizer: Checkpoint | None,
    start_from: Checkpoint | None,
) -> None:
    """Refuse what would otherwise be ignored, or fail after the corpus has been prepared."""
    if tokenizer is not None and start_from is not None:
        raise UserError("A checkpoint keeps its own tokenizer. Leave out --tokenizer; tokenizer.add_words extends it.")
    if tokenizer_settings.add_words and start_from is None:
        raise UserError("tokenizer.add_words extends the vocabulary of a checkpoint, so it needs --from.")
    usable = [f"tokenizer.{name}" for name in _usable_on_trained(tokenizer_settings)]
    unusable = [key for key in settings if key.startswith("tokenizer.") and key not in usable]
    if unusable and (tokenizer is not None or start_from is not None):
        raise UserError(f"{unusable[0]} cannot change a tokenizer that is trained already. Leave the setting out.")
    corpus_settings.check_fits(config)
    checkpointing = training.get("activation_checkpointing") or training.get("gradient_checkpointing")
    if checkpointing and not isinstance(config, TransformerConfig):
        raise UserError("training.activation_checkpointing is for BERT and GPT. Leave it out.")
    if training.get("freeze_backbone"):
        raise UserError("training.freeze_backbone is for fine-tuning. Leave it out.")
    if training.get("kernels"):
        if not training["use_cpu"]:
            raise UserError("The kernels run on the CPU. To train on a device, set training.kernels=false as well.")
        if config.hidden_size > _WIDEST_KERNEL:
            raise UserError(f"The kernels take a model.hidden_size up to {_WIDEST_KERNEL}. Set training.kernels=false.")
        for name in ("weight_decay", "embedding_learning_rate", "muon_learning_rate", "data_seed"):
            if training.get(name):
                raise UserError(f"The kernels have no training.{name}. To use it, set training.kernels=false.")


def _trainer(
    objective: Objective, store: TokenStore, held_out: TokenStore | None, arguments: RunArguments
) -> RunTrainer:
    validate = None if held_out is None else lambda: objective.validate(held_out)
    model, tokenizer = objective.model, objective.tokenizer
    if arguments.kernels:
        return KernelTrainer(model, tokenizer, arguments, objective.kernel(store, arguments), objective, validate)
    seed = arguments.seed if arguments.data_seed is None else arguments.data_seed
    batches = ShuffledBatches(
        objective.examples(store), objective.run_collator(), arguments.per_device_train_batch_size, seed
    )
    return RunTrainer(model, tokenizer, arguments, batches, objective, validate)
