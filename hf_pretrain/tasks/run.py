"""Fine-tuning from end to end: resolve the recipe, prepare the data and the head, train, score and save."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hf_pretrain.files.sources import Source
from hf_pretrain.messages import UserError
from hf_pretrain.storage import output_path
from hf_pretrain.tasks import defaults, format_1, stages
from hf_pretrain.tasks.diagnosis import diagnose
from hf_pretrain.tasks.glue import HUB_ID
from hf_pretrain.tasks.glue_suite import run_suite
from hf_pretrain.tasks.plan import FinetuningPlan, plan_finetuning, read_recipe
from hf_pretrain.tasks.seeds import run_seeds, seeds_of
from hf_pretrain.tasks.sentence_encoders import read_pooling
from hf_pretrain.tasks.sources import describe_data, find_sources, rereadable
from hf_pretrain.tasks.splitting import LabelledData
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import RunArguments, hardware_settings, join_processes, read_training, thread_count
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.hardware import configured
from hf_pretrain.training.output import OutputFolder, flatten
from hf_pretrain.training.recipe import Recipe, Settings
from hf_pretrain.training.trainer import Callbacks, checked_callbacks


def finetune(
    recipe: str | os.PathLike[str],
    model: Checkpoint,
    output: str | os.PathLike[str],
    *,
    data: Any = None,
    train: Source | None = None,
    valid: Source | None = None,
    test: Source | None = None,
    seeds: int | Iterable[int] | None = None,
    callbacks: Callbacks = (),
    settings: Settings | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Fine-tune `model` on the task of `recipe`, save it in `output`, and return what results.json holds.

    `data` is a folder of splits, a Hub dataset id or a `datasets.DatasetDict`. Or give `train`, and perhaps `valid`,
    as files, DataFrames or `datasets.Dataset`s. `test` is scored once, at the end, and chooses nothing. `seeds` are
    some, or their number, to run with in turn. `settings` is `{"section.key": value}`, laid over the recipe.
    """
    loaded_recipe, task_settings = read_recipe(recipe, settings)
    checkpoint, folder = checkpoints.as_checkpoint(model), output_path(output)
    callbacks = checked_callbacks(callbacks)
    if data is not None and train is not None:
        raise UserError("Give either --data, which has all the splits, or --train. Not both.")
    if data is None and train is None:
        if task_settings.glue is None:
            raise UserError("There is nothing to train on. Give --train FILE, or --data FOLDER.")
        data = HUB_ID
    is_suite = task_settings.glue == "all"
    if is_suite and (valid is not None or test is not None or not isinstance(data, str | os.PathLike)):
        raise UserError("The nine tasks need --data, the folder that has a folder for each, and no other data.")
    sources = {} if is_suite else find_sources(data, train, valid, test, task_settings.glue)

    def run(recipe: Recipe, folder: Path) -> dict[str, Any]:
        if is_suite:
            return _finetune_glue(recipe, checkpoint, folder, data, callbacks, overwrite)
        plan = plan_finetuning(recipe, task_settings, checkpoints.load_config(checkpoint), read_pooling(checkpoint))
        join_processes(plan.training)
        with configured(thread_count(plan.training)):
            return _run(plan, checkpoint, sources, folder, callbacks, overwrite)

    if seeds is None:
        return run(loaded_recipe, folder)
    chosen = seeds_of(seeds, first=({"seed": RunArguments.seed} | read_training(loaded_recipe))["seed"])
    sources = {name: rereadable(source) for name, source in sources.items()}
    return run_seeds(chosen, folder, lambda seed, own: run(loaded_recipe.setting("training.seed", seed), own))


def _finetune_glue(
    recipe: Recipe, checkpoint: Checkpoint, output: Path, data: Any, callbacks: Callbacks, overwrite: bool
) -> dict[str, Any]:
    shared = {key: value for key, value in flatten(recipe.sections).items() if key != "data.glue"}
    options: dict[str, Any] = {"data": data, "callbacks": callbacks, "settings": shared, "overwrite": overwrite}

    def finetune_one(name: str) -> dict[str, Any]:
        return finetune(f"glue/{name}", checkpoint, output / name, **options)

    return run_suite(data, output, finetune_one, hardware_settings(shared))


def _run(
    plan: FinetuningPlan,
    checkpoint: Checkpoint,
    sources: dict[str, Source],
    output: Path,
    callbacks: Callbacks,
    overwrite: bool,
) -> dict[str, Any]:
    data = LabelledData.read(plan.kind.task, plan.data, sources)
    identity = plan.identity() | {"--model": checkpoints.checkpoint_fingerprint(checkpoint)} | data.identity()
    in_format_1 = format_1.model_defaults(plan.config, plan.data.task, plan.frozen)
    implied = {f"the given model.{key}": value for key, value in in_format_1.items()}
    with OutputFolder(output, identity, overwrite, reads=[checkpoint], implied_in_format_1=implied) as folder:
        if finished := folder.finished():
            return finished
        splits = data.split(plan.data_seed)
        learner = stages.load(plan, checkpoint, splits.task, data.rows["train"], folder)
        codec, model = learner.codec, learner.model
        features = codec.prepare(model, splits.train)
        truncated = codec.report_truncation("training inputs")
        unknown = codec.report_unknown("training inputs", features)
        today = defaults.training_defaults(model, plan.data, plan.training, len(features), learner.has_new_head)
        prepared = stages.prepare(plan, learner, features, today, splits, folder)

        lengths = [len(item["input_ids"]) for item in features]
        facts = stages.train(prepared, features, lengths, codec, splits.valid, plan.data_seed, folder, callbacks)

        base_model = checkpoints.public_name(checkpoint)
        results = stages.score(codec, model, splits)
        results |= {
            "warnings": diagnose(f"{output} (from {base_model})", codec, model, splits.train, results),
            "recipe": plan.recipe,
            "base_model": base_model,
            "data": describe_data(sources, splits) | {"train_truncated": truncated, "train_unknown_tokens": unknown},
            **facts,
        }
        return folder.finish(model, codec.tokenizer, prepared.arguments, prepared.recipe, results)
