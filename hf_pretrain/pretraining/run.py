"""Pre-training from end to end: resolve the recipe, prepare the text and the model, train, finish."""

import math
import os
from dataclasses import asdict, dataclass
from functools import partial

from transformers import set_seed

from hf_pretrain.data.sources import Source
from hf_pretrain.messages import log
from hf_pretrain.pretraining import budget, sizing
from hf_pretrain.pretraining.bert import MaskedLM
from hf_pretrain.pretraining.initial_vectors import init_embeddings
from hf_pretrain.pretraining.kernel_trainer import KernelTrainer
from hf_pretrain.pretraining.objective import Objective
from hf_pretrain.pretraining.plan import Plan, recipe_for, resolve
from hf_pretrain.pretraining.start import continued_model, new_model, require_memory
from hf_pretrain.pretraining.stock import StockObjective
from hf_pretrain.pretraining.stock_start import fit_head
from hf_pretrain.storage import output_path
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.language import language_of
from hf_pretrain.text.phrases import learn_with_phrases
from hf_pretrain.text.store import TokenStore, encode_corpus
from hf_pretrain.training import hardware
from hf_pretrain.training.arguments import RunArguments, build_arguments, join_processes, thread_count
from hf_pretrain.training.batches import ShuffledBatches
from hf_pretrain.training.card import parents
from hf_pretrain.training.checkpoint import Checkpoint, load_tokenizer
from hf_pretrain.training.output import OutputFolder
from hf_pretrain.training.recipe import Settings
from hf_pretrain.training.results import Results
from hf_pretrain.training.trainer import Callbacks, RunTrainer, checked_callbacks


@dataclass(frozen=True)
class _Prepared:
    objective: Objective  # which holds the model and the tokenizer
    store: TokenStore
    held_out: TokenStore | None
    arguments: RunArguments
    seconds: float  # of the training time, that the start of the table or the head has taken
    has_fitted_head: bool


def pretrain(
    recipe: str | os.PathLike[str],
    data: Source,
    output: str | os.PathLike[str],
    *,
    valid: Source | None = None,
    tokenizer: Checkpoint | None = None,
    start_from: Checkpoint | None = None,
    callbacks: Callbacks = (),
    settings: Settings | None = None,
    overwrite: bool = False,
) -> Results:
    """Pre-train the model of `recipe` on `data`, save it in `output`, and return what results.json holds.

    Args:
        recipe: A built-in recipe's name, or a YAML file.
        data: The text: paths, globs, a Hub dataset id, a `datasets.Dataset` or an iterable of lines.
        output: The folder for the checkpoint. An interrupted run there is resumed.
        valid: Text to score on. The default is a held-out part of `data`.
        tokenizer: A folder or a Hub id whose tokenizer is reused.
        start_from: A checkpoint to train further.
        callbacks: `TrainerCallback`s that see the training.
        settings: `{"section.key": value}`, laid over the recipe.
        overwrite: Whether to replace another run in `output`.
    """
    output, callbacks = output_path(output), checked_callbacks(callbacks)
    written = recipe_for(recipe, output, overwrite, start_from, settings)
    plan = resolve(written, settings, tokenizer, start_from)
    with hardware.configured(thread_count(plan.training)):
        join_processes(plan.training)
        arguments = build_arguments(plan.training_at(sizing.SIZES[0]), output)
        require_memory(plan.config, arguments, vocab_size=2)  # before the long wait for the vocabulary
        corpus = plan.data.open(data, plan.objective.corpus_class)
        corpus.require_apart_from(output)
        valid_corpus = None if valid is None else plan.data.open(valid, plan.objective.corpus_class)

        identity = plan.identity(corpus, valid_corpus)
        reads = [plan.start_from, plan.tokenizer_from]
        with OutputFolder(output, identity, overwrite, reads) as folder:
            if finished := folder.finished():
                return finished
            folder.defaults("recipe", asdict(written))
            prepared = _prepare(plan, corpus, valid_corpus, arguments, folder)
            metrics, facts = _train(prepared, folder, callbacks, is_continued=start_from is not None)
            results = {"metrics": metrics, **_provenance(plan, corpus, valid_corpus, prepared), **facts}
            model, objective = prepared.objective.model, prepared.objective
            objective.write_beside(folder.path)
            resolved = plan.resolved_recipe(model.config, prepared.arguments)
            return folder.finish(model, objective.tokenizer, prepared.arguments, resolved, results)


def _prepare(
    plan: Plan, corpus: Corpus, valid: Corpus | None, arguments: RunArguments, folder: OutputFolder
) -> _Prepared:
    """Encode the text and build the model. `arguments` are for the smallest size, and the result's for the chosen."""
    set_seed(arguments.seed)
    auto_class, needs_head = plan.objective.auto_class, False
    if plan.start_from is None:
        stored = folder.resume_from or plan.tokenizer_from  # another release might learn a resumed run's differently
        tokenizer = learn_with_phrases(corpus, plan.tokenizer) if stored is None else load_tokenizer(stored)
        tokenizer = plan.objective.adapt_tokenizer(tokenizer, plan.config)
    else:
        model, tokenizer, needs_head = continued_model(plan.start_from, plan.config, corpus, plan.tokenizer, auto_class)
    folder.require_the_tokenizer(tokenizer)
    store, held_out = encode_corpus(
        corpus, tokenizer, hold_out=valid is None, sparingly=plan.objective.is_slow_to_score
    )
    if valid is not None:
        held_out, _ = encode_corpus(valid, tokenizer)
    elif held_out is not None and not plan.objective.can_score(held_out):
        store, held_out = encode_corpus(corpus, tokenizer)
    if held_out is None:
        log.info("The corpus is too small to hold any out, so there will be no held-out score. --valid gives one.")

    choice = budget.choose(plan, arguments, store, held_out, folder.resume_from)
    defaults = folder.defaults("training", choice.training)
    arguments = build_arguments(defaults | plan.training_at(choice.size), folder.path)
    config = plan.config_at(choice.size, folder.defaults("model", choice.model))
    budget.announce(config, len(tokenizer), len(store), arguments)
    if plan.start_from is None:
        model = new_model(config, tokenizer, arguments, auto_class)
    seconds = 0.0
    if arguments.initial_vectors is not None and folder.resume_from is None:
        seconds = init_embeddings(model, tokenizer, store, arguments, choice.tokens)

    objective = plan.objective(model, tokenizer, plan.data)
    objective.set_up(plan.start_from)
    if plan.inherits_next_sentence and isinstance(objective, MaskedLM):
        today = {"drops_next_sentence": not objective.can_pair_sentences(store)}
        if folder.defaults("objective", today)["drops_next_sentence"]:
            objective.drop_next_sentence()
    objective.set_token_counts(store)
    for warning in objective.warnings:
        log.warning(f"{warning}.")
    if needs_head and isinstance(objective, StockObjective) and folder.resume_from is None:
        seconds = fit_head(objective, store, arguments, choice.tokens)
    model.config.hfp_data = {"max_length": objective.max_length}  # for `evaluate`
    return _Prepared(objective, store, held_out, arguments, seconds, needs_head)


def _train(
    prepared: _Prepared, folder: OutputFolder, callbacks: Callbacks, is_continued: bool
) -> tuple[dict[str, float], Results]:
    """Train the model, and return its held-out metrics and the facts of the run."""
    objective, store, held_out = prepared.objective, prepared.store, prepared.held_out
    model, tokenizer, arguments = objective.model, objective.tokenizer, prepared.arguments
    baseline = {} if held_out is None else objective.baseline(store, held_out)
    validate = None if held_out is None else partial(objective.validate, held_out)
    if arguments.kernels:
        kernel = objective.kernel(store, arguments)
        trainer: RunTrainer = KernelTrainer(model, tokenizer, arguments, kernel, objective, validate, callbacks)
    else:
        seed = arguments.seed if arguments.data_seed is None else arguments.data_seed
        batch_size = arguments.per_device_train_batch_size
        batches = ShuffledBatches(objective.examples(store), objective.run_collator(), batch_size, seed)
        trainer = RunTrainer(model, tokenizer, arguments, batches, objective, validate, callbacks)
    trainer.seconds_before = prepared.seconds
    if is_continued and held_out is not None:
        # A resumed run does not fit its head again, and has those first weights among the best already.
        initial = folder.recorded("initial_scores") if folder.resume_from else {}
        if not initial:
            initial = trainer.initial_scores = objective.validate(held_out)
        if prepared.has_fitted_head:
            folder.defaults("initial_scores", initial)
        baseline |= {f"initial_{name}": initial[name] for name in (objective.best_metric, "loss")}
    log.info(f"{model.config.model_type}: {model.num_parameters():,} parameters.")
    facts = folder.train(trainer)
    if held_out is None:
        return {}, facts
    metrics = objective.validate(held_out) | baseline
    if (facts.get("best_epoch") or facts["epochs"]) < facts["epochs"]:
        log.info(f"The weights are those after {facts['best_epoch']:.3g} epochs, when the held-out score was best.")
    if facts.get("best_epoch") == 0:
        log.warning(
            "Training did not improve the held-out score, so the weights are those that it began with. "
            "Give it more text, or lower training.learning_rate."
        )
    elif metrics["loss"] > metrics.get("initial_loss", math.inf):
        log.warning("The held-out loss is worse than before training. Lower training.learning_rate.")
    elif metrics["loss"] > metrics.get("unigram_loss", math.inf):
        log.warning("The held-out loss is no better than the baseline: the model needs more text, or more training.")
    return metrics, facts


def _provenance(plan: Plan, corpus: Corpus, valid: Corpus | None, prepared: _Prepared) -> dict[str, object]:
    held_out_name = None if prepared.held_out is None else f"a held-out part of {corpus.name}"
    valid_name = held_out_name if valid is None else valid.name
    return {
        **({"note": plan.objective.note} if plan.objective.note and valid_name else {}),
        **({"warnings": list(prepared.objective.warnings)} if prepared.objective.warnings else {}),
        "recipe": plan.name,
        **parents(plan.start_from),
        "data": {
            "train": corpus.name,
            "valid": valid_name,
            "language": language_of(passage.text for passage in corpus),
            "train_tokens": len(prepared.store),
            "valid_tokens": 0 if prepared.held_out is None else len(prepared.held_out),
        },
    }
