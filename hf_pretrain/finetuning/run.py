"""Fine-tuning from end to end: resolve the recipe, prepare the data and the head, train, score and save."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hf_pretrain.data.readers.classes import read_classes
from hf_pretrain.data.sources import Source
from hf_pretrain.data.splitting import row_key
from hf_pretrain.encoding.kinds import task_of
from hf_pretrain.encoding.sentence_encoders import read_pooling
from hf_pretrain.finetuning.backbone import (
    PRETRAINED,
    WHOLE_TEXTS,
    config_for_task,
    for_the_head,
    pretrain_for_task,
    reason_not_to_adapt,
    require_inputs,
)
from hf_pretrain.finetuning.corpus import DomainText
from hf_pretrain.finetuning.eligibility import find_eligibility
from hf_pretrain.finetuning.glue_suite import run_suite
from hf_pretrain.finetuning.plan import plan_finetuning, read_recipe, read_task
from hf_pretrain.finetuning.procedure import Finetuning
from hf_pretrain.finetuning.seeds import run_seeds, seeds_of
from hf_pretrain.finetuning.sources import find_sources, rereadable
from hf_pretrain.finetuning.splits import LabelledData, Splits
from hf_pretrain.finetuning.stages import keeping_the_best
from hf_pretrain.messages import UserError, each_message_once, log
from hf_pretrain.storage import output_path
from hf_pretrain.tasks.glue import HUB_ID
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import (
    RunArguments,
    build_arguments,
    hardware_settings,
    join_processes,
    read_training,
    thread_count,
)
from hf_pretrain.training.card import parents
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.hardware import configured
from hf_pretrain.training.output import OutputFolder, flatten
from hf_pretrain.training.ownership import OUR_FILES
from hf_pretrain.training.recipe import Recipe, Settings
from hf_pretrain.training.results import Results
from hf_pretrain.training.trainer import Callbacks, checked_callbacks

_PRETRAINING_SHARE = 0.75  # of training.max_minutes, where a run does both


def finetune(
    recipe: str | os.PathLike[str],
    model: Checkpoint,
    output: str | os.PathLike[str],
    *,
    data: Any = None,
    train: Source | None = None,
    valid: Source | None = None,
    test: Source | None = None,
    corpus: Source | None = None,
    classes: Source | Mapping[str, str] | None = None,
    seeds: int | Iterable[int] | None = None,
    callbacks: Callbacks = (),
    settings: Settings | None = None,
    overwrite: bool = False,
) -> Results:
    """Fine-tune `model` on the task of `recipe`, save it in `output`, and return what results.json holds.

    Args:
        recipe: The name of a built-in recipe, or a YAML file.
        model: A checkpoint, as a folder or a Hub id, or the name of a family, which is then pre-trained first.
        output: The folder to write. The same call again resumes the run there, or returns its results.
        data: A folder of splits, a Hub dataset id or a `datasets.DatasetDict`, in place of `train` and `valid`.
        train: The labelled rows, as files, a DataFrame or a `datasets.Dataset`.
        valid: Rows to score on. By default some of `train` are held out or, if they are few, cross-validated.
        test: Rows that are scored once, at the end, and choose nothing.
        corpus: Unlabelled text of the same domain. A family is pre-trained on it, and a checkpoint adapted to it.
        classes: For a sentence encoder, the names of the classes: a file, a list, or `{name: description}`.
        seeds: Seeds to run with in turn, or their number.
        callbacks: Trainer's callbacks.
        settings: `{"section.key": value}`, laid over the recipe.
        overwrite: Whether another run in `output` may be replaced.
    """
    loaded_recipe, task_settings = read_recipe(recipe, settings)
    checkpoint, folder = checkpoints.as_checkpoint(model), output_path(output)
    callbacks = checked_callbacks(callbacks)
    if data is not None and train is not None:
        raise UserError("Give either --data, which has all the splits, or --train. Not both.")
    listed = None if classes is None else read_classes(classes, task_settings.encoding)
    if data is None and train is None and not listed:
        if task_settings.glue is None:
            raise UserError("There is nothing to train on. Give --train FILE, --data FOLDER or --classes FILE.")
        data = HUB_ID
    is_suite = task_settings.glue == "all"
    if is_suite and (
        any(each is not None for each in (valid, test, corpus, classes)) or not isinstance(data, str | os.PathLike)
    ):
        raise UserError("The nine tasks need --data, the folder that has a folder for each, and no other data.")
    sources = {} if is_suite else find_sources(data, train, valid, test, task_settings.glue)
    if corpus is not None:
        corpus = rereadable(corpus, one_line_each=True)
        Corpus(corpus).require_apart_from(folder)

    def run(recipe: Recipe, folder: Path) -> Results:
        if is_suite:
            return _finetune_glue(recipe, checkpoint, folder, data, callbacks, overwrite)
        if checkpoints.is_family(checkpoint):
            if listed:
                raise UserError(
                    f"{checkpoint} cannot read names. Give --classes to `distill`, with a sentence encoder."
                )
            return _pretrain_and_finetune(recipe, checkpoint, sources, corpus, folder, callbacks, overwrite)
        plan = plan_finetuning(recipe, task_settings, checkpoints.load_config(checkpoint), read_pooling(checkpoint))
        if corpus is not None and not (listed or (plan.pooling and task_settings.task == "classification")):
            return _pretrain_and_finetune(recipe, checkpoint, sources, corpus, folder, callbacks, overwrite)
        join_processes(plan.training)
        labelled = LabelledData.read(plan.kind.task, plan.data, sources, listed)
        eligibility = find_eligibility(labelled, [checkpoint], folder, overwrite)
        finetuning = Finetuning(plan, checkpoint, sources, labelled, eligibility, scores_tfidf=True, corpus=corpus)
        finetuning.require_use_of_evidence()
        return finetuning.run(folder, callbacks, overwrite)

    if seeds is None:
        return run(loaded_recipe, folder)
    chosen = seeds_of(seeds, first=({"seed": RunArguments.seed} | read_training(loaded_recipe))["seed"])
    sources = {name: rereadable(source) for name, source in sources.items()}
    return run_seeds(chosen, folder, lambda seed, own: run(loaded_recipe.setting("training.seed", seed), own))


def _pretrain_and_finetune(
    recipe: Recipe,
    model: Checkpoint,
    sources: dict[str, Source],
    corpus: Source | None,
    output: Path,
    callbacks: Callbacks,
    overwrite: bool,
) -> Results:
    """Go the whole way from files to a model. The stages of pre-training have their folders inside `output`."""
    settings, is_family = flatten(recipe.sections), checkpoints.is_family(model)
    head_recipe, task_settings = for_the_head(recipe, model), read_task(recipe)
    plan = plan_finetuning(head_recipe, task_settings, config_for_task(model, settings), None)
    join_processes(plan.training)
    reads = [] if is_family else [model]
    data = LabelledData.read(plan.kind.task, plan.data, sources)
    eligibility = find_eligibility(data, reads, output, overwrite)
    with configured(thread_count(plan.training)), each_message_once():
        splits = data.split(plan.data_seed, eligibility)
        text = DomainText(corpus, data, splits)
        if reason := reason_not_to_adapt(model, plan.config, text):
            log.warning(f"--corpus is not used, and {model} is not adapted to it: {reason}.")
            plan = plan_finetuning(recipe, task_settings, plan.config, read_pooling(model))
            return Finetuning(plan, model, sources, data, eligibility, scores_tfidf=True).run(
                output, callbacks, overwrite
            )
        identity = replace(plan, tokenizer=recipe.sections["tokenizer"]).identity() | data.identity()
        identity |= {
            "--model": checkpoints.checkpoint_fingerprint(model) if reads else model,
            "--corpus": text.fingerprint,
        }
        writes = (*OUR_FILES, PRETRAINED, WHOLE_TEXTS)
        with OutputFolder(output, identity | eligibility.identity(), overwrite, reads, writes) as folder:
            if finished := folder.finished():
                return finished
            require_inputs(reads)
            build_arguments(keeping_the_best(splits, plan.training), output)  # a mistake is found before any work
            if task_of(plan.config) == plan.data.task and splits.task.fits_head(plan.config):
                _require_little_loss(model, eligibility.learned.difference(map(row_key, data.rows["train"])), splits)
            eligibility.record_in(folder)
            folder.begin()
            minutes = plan.training.get("max_minutes")
            backbone = pretrain_for_task(
                model, text, splits.task.settings, output, settings, minutes and _PRETRAINING_SHARE * minutes
            )

            log.info("\nFine-tuning.")
            config, pooling = checkpoints.load_config(backbone.checkpoint), read_pooling(backbone.checkpoint)
            plan = plan_finetuning(head_recipe, task_settings, config, pooling)
            if minutes:
                plan = replace(plan, training=plan.training | {"max_minutes": (1 - _PRETRAINING_SHARE) * minutes})
            finetuning = Finetuning(plan, backbone.checkpoint, sources, data, eligibility, backbone.unlabelled, True)
            prepared, results = finetuning.train_and_score(folder, callbacks)
            results |= parents(None if is_family else model) | {"pretraining_seconds": backbone.results["seconds"]}
            results["data"] |= {"corpus": text.name or results["data"]["train"], "corpus_rows": text.count}
            # As the recipe of the whole run, it has all of the time, and the family's tokenizer.
            whole = {
                "tokenizer": recipe.sections["tokenizer"],
                "training": prepared.recipe["training"] | {"max_minutes": minutes},
            }
            return finetuning.finish(folder, replace(prepared, recipe=prepared.recipe | whole), results)


def _require_little_loss(model: Checkpoint, forgotten: frozenset[int], splits: Splits) -> None:
    """Adapting a fine-tuned model drops its head. Refuse if that loses more labels than this run teaches."""
    loss = f"--corpus adapts the backbone of {model} and starts a new head"
    if len(forgotten) > len(splits.train):
        raise UserError(
            f"{loss}, which would lose the {len(forgotten):,} rows that it has learned. "
            "Add those to --train, or leave out --corpus."
        )
    log.warning(f"{loss}, which knows only the rows of --train.")


def _finetune_glue(
    recipe: Recipe, checkpoint: Checkpoint, output: Path, data: Any, callbacks: Callbacks, overwrite: bool
) -> Results:
    shared = {key: value for key, value in flatten(recipe.sections).items() if key != "data.glue"}
    options: dict[str, Any] = {"data": data, "callbacks": callbacks, "settings": shared, "overwrite": overwrite}

    def finetune_one(name: str) -> Results:
        return finetune(f"glue/{name}", checkpoint, output / name, **options)

    return run_suite(data, output, finetune_one, hardware_settings(shared))
