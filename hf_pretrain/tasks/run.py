"""Fine-tuning from end to end: recipe, data, a new head, training, the best pass, scores, checkpoint."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel, set_seed

from hf_pretrain.files.sources import Part, Source
from hf_pretrain.messages import UserError, suggest
from hf_pretrain.storage import output_path
from hf_pretrain.tasks import defaults
from hf_pretrain.tasks.glue import HUB_ID
from hf_pretrain.tasks.glue_suite import run_suite
from hf_pretrain.tasks.kinds import TASKS
from hf_pretrain.tasks.readers import find_splits
from hf_pretrain.tasks.readers.splits import split_of
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.splitting import choose_rows, data_seed, rows_fingerprint, sample
from hf_pretrain.tasks.task import Task
from hf_pretrain.text.tokenizer import TokenizerSettings
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import (
    RunArguments,
    build_arguments,
    hardware_settings,
    join_processes,
    read_training,
    resolved_training,
    thread_count,
)
from hf_pretrain.training.batches import ShuffledBatches
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.hardware import configured
from hf_pretrain.training.method import Method
from hf_pretrain.training.output import OutputFolder, flatten
from hf_pretrain.training.recipe import Recipe, Settings
from hf_pretrain.training.trainer import RunTrainer

_ROWS_TO_CHOOSE_BY = 30  # with fewer validation rows the best pass is luck, and the last is kept


def finetune(
    recipe: str | os.PathLike[str],
    model: Checkpoint,
    output: str | os.PathLike[str],
    *,
    data: Any = None,
    train: Source | None = None,
    valid: Source | None = None,
    settings: Settings | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Fine-tune `model` on the task of `recipe`, save it in `output`, and return what results.json holds.

    `data` is a folder of splits, a Hub dataset id or a `datasets.DatasetDict`. Or give `train`, and perhaps `valid`,
    as files or `datasets.Dataset`s. `settings` is `{"section.key": value}`, laid over the recipe.
    """
    plan, task_settings = read_recipe(recipe, settings)
    model, folder = checkpoints.as_checkpoint(model), output_path(output)
    if data is not None and train is not None:
        raise UserError("Give either --data, which has all the splits, or --train. Not both.")
    if data is None and train is None:
        if task_settings.glue is None:
            raise UserError("There is nothing to train on. Give --train FILE, or --data FOLDER.")
        data = HUB_ID
    if task_settings.glue != "all":
        return _finetune(plan, task_settings, model, folder, _sources(data, train, valid, task_settings), overwrite)
    if valid is not None or not isinstance(data, str | os.PathLike):
        raise UserError("The nine tasks need --data, the folder that has a folder for each.")
    shared = {key: value for key, value in flatten(plan.sections).items() if key != "data.glue"}

    def finetune_one(name: str) -> dict[str, Any]:
        return finetune(f"glue/{name}", model, folder / name, data=data, settings=shared, overwrite=overwrite)

    return run_suite(data, folder, finetune_one, hardware_settings(shared), overwrite)


def read_recipe(recipe: str | os.PathLike[str], settings: Settings | None) -> tuple[Recipe, TaskSettings]:
    plan = Recipe.load(recipe, settings)
    if "model_type" in plan.sections["model"]:
        raise UserError(f"{plan.name} is a pre-training recipe. Use `pretrain`, or a recipe such as `classification`.")
    return plan, TaskSettings(**plan.read("data", TaskSettings))


def _sources(data: Any, train: Source | None, valid: Source | None, settings: TaskSettings) -> dict[str, Source]:
    """`train`, and those of `valid` and `mismatched` that there are. A test split is never used."""
    splits: dict[str, Any]
    if data is None:
        splits = {"train": train}
    elif isinstance(data, str | os.PathLike):
        splits = find_splits(data, settings.glue)
    else:
        splits = dict(data) if isinstance(data, dict) else {"train": data}
    if "train" not in splits:
        raise UserError(
            f"{source_name(data)} has no training split, only {', '.join(splits)}. Name a file with --train."
        )
    own = next(
        (splits[name] for name in ("validation", "validation_matched", "valid", "val", "dev") if name in splits), None
    )
    chosen = {"train": splits["train"], "valid": own if valid is None else valid}
    chosen["mismatched"] = splits.get("validation_mismatched") if valid is None else None
    return {name: source for name, source in chosen.items() if source is not None}


def source_name(source: Any) -> str:
    if isinstance(source, Part):
        return source_name(source.name)
    if isinstance(source, list | tuple):
        return source_name(source[0]) + f" and {len(source) - 1} more" * (len(source) > 1)
    if isinstance(source, str | os.PathLike):
        path = Path(source).resolve()
        named = f"{path.parent.name}/{path.name}" if split_of(path.name) else path.name  # `train` alone says little
        return "standard input" if source == "-" else named
    return getattr(getattr(source, "info", None), "dataset_name", None) or "the dataset"


def _finetune(
    plan: Recipe,
    settings: TaskSettings,
    checkpoint: Checkpoint,
    output: Path,
    sources: dict[str, Source],
    overwrite: bool,
) -> dict[str, Any]:
    if settings.task is None:
        raise UserError(f"{plan.name} sets no data.task. {suggest('', TASKS)}")
    training = read_training(plan)
    join_processes(training)
    if training.get("kernels"):
        raise UserError("training.kernels is for pre-training word2vec and GloVe. Leave it out.")
    config, tokenizer = checkpoints.load_config(checkpoint), checkpoints.load_tokenizer(checkpoint)
    frozen = training.get("freeze_backbone", False)
    model_settings = defaults.model_defaults(config, settings, frozen)
    model_settings |= checkpoints.read_model_settings(plan, type(config))
    with checkpoints.checking_model_settings():
        config.update(model_settings)
        if model_settings and hasattr(config, "validate"):
            config.validate()
    fixed = [name for name in asdict(TokenizerSettings()) if name != "segmenter"]
    tokenizer_settings = plan.read("tokenizer", TokenizerSettings, without=fixed)
    tokenizer.init_kwargs.update(tokenizer_settings)
    task = TASKS[settings.task](settings, tokenizer, config)
    task.lenient = True

    rows = {name: list(task.read(source, labelled=True)) for name, source in sources.items()}
    sections = {"model": model_settings, "tokenizer": tokenizer_settings}
    # These two hold only the changes to the checkpoint, so a key that an earlier run lacks is a difference.
    identity = {f"the given {key}": value for key, value in flatten(sections).items()}
    identity |= flatten({"data": asdict(settings), "training": training})
    identity["--model"] = checkpoints.checkpoint_fingerprint(checkpoint)
    identity |= {f"the {name} data": rows_fingerprint(task, part) for name, part in rows.items()}
    with configured(thread_count(training)), OutputFolder(output, identity, overwrite, reads=[checkpoint]) as folder:
        if finished := folder.finished():
            return finished

        seed = data_seed(training)
        train_rows, valid_rows = choose_rows(task, rows, seed)
        set_seed(training.get("seed", RunArguments.seed))
        config.hfp_data = task.remembered()
        model = checkpoints.load_model(task.auto_class, checkpoint, config, new_head=True)
        task.prepare(model)
        defaults.enlarge_small_outputs(model, settings.task, frozen)
        features = task.encode(train_rows)
        truncated = task.report_truncation("training inputs")

        training = defaults.training_defaults(model, training, len(features), settings.task) | training
        arguments = build_arguments(_keeping_the_best(task, valid_rows, training), output)
        lengths = [len(item["input_ids"]) for item in features]
        batches = ShuffledBatches(features, task.collate, arguments.per_device_train_batch_size, seed, lengths)
        validate = (lambda: task.evaluate(model, valid_rows, in_full=False)["metrics"]) if valid_rows else None
        model.base_model.requires_grad_(not frozen)
        trainer = RunTrainer(model, tokenizer, arguments, batches, Method(), validate)
        facts = trainer.run(folder.begin())
        task.finish(model)

        results = task.evaluate(model, valid_rows) if valid_rows else {"metrics": {}}
        if "mismatched" in rows:
            results["mismatched"] = task.evaluate(model, sample(rows["mismatched"], settings.max_valid_rows, seed))
            for part in ("metrics", "baseline"):
                results[part] |= {f"{name}_mismatched": value for name, value in results["mismatched"][part].items()}
        names = {name: source_name(source) for name, source in sources.items()}
        results |= {
            "recipe": plan.name,
            "base_model": checkpoints.public_name(checkpoint),
            "data": {
                "train": names["train"],
                "valid": names.get("valid", f"a held-out part of {names['train']}") if valid_rows else None,
                "train_rows": len(train_rows),
                "train_truncated": truncated,
            },
            **_layer_weights(model),
            **facts,
        }
        sections |= {
            "data": asdict(task.settings) | config.hfp_data,
            "training": resolved_training(arguments, training),
        }
        return folder.finish(model, tokenizer, arguments, sections, results)


def _keeping_the_best(task: Task[Any], valid_rows: list[Any], training: dict[str, Any]) -> dict[str, Any]:
    if not valid_rows:
        return training
    names = task.dry_run(valid_rows)
    metric = training.get("metric_for_best_model") or names[0]
    if metric not in names:
        raise UserError(f"training.metric_for_best_model cannot be {metric}. {suggest(metric, names)}")
    if training.get("eval_strategy", "no" if len(valid_rows) < _ROWS_TO_CHOOSE_BY else "epoch") == "no":
        return training
    return {"eval_strategy": "epoch"} | training | {"metric_for_best_model": metric}


def _layer_weights(model: PreTrainedModel) -> dict[str, Any]:
    if (mix := getattr(model, "layer_mix", None)) is None:
        return {}
    return {"layer_weights": mix.weights.softmax(0).tolist(), "layer_scale": mix.scale.item()}
