"""Fine-tuning from end to end: resolve the recipe, prepare the data and the head, train, score and save."""

import os
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel, set_seed

from hf_pretrain.files.sources import Source
from hf_pretrain.messages import UserError, suggest
from hf_pretrain.storage import output_path
from hf_pretrain.tasks import defaults, format_1
from hf_pretrain.tasks.codec import Features, TaskCodec
from hf_pretrain.tasks.diagnosis import diagnose
from hf_pretrain.tasks.glue import HUB_ID
from hf_pretrain.tasks.glue_suite import run_suite
from hf_pretrain.tasks.plan import FinetuningPlan, plan_finetuning, read_recipe
from hf_pretrain.tasks.sentence_encoders import read_pooling
from hf_pretrain.tasks.sources import find_sources, source_name
from hf_pretrain.tasks.splitting import LabelledData, Splits, sample
from hf_pretrain.tasks.start import freeze_backbone, freeze_tables, has_its_head, load_for_training, start_head
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import (
    RunArguments,
    build_arguments,
    hardware_settings,
    join_processes,
    resolved_training,
    thread_count,
)
from hf_pretrain.training.batches import ShuffledBatches
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.hardware import configured
from hf_pretrain.training.output import OutputFolder, flatten
from hf_pretrain.training.recipe import Recipe, Settings
from hf_pretrain.training.trainer import RunTrainer

_ROWS_TO_CHOOSE_BY = 30  # with fewer validation rows the best epoch is luck, and the last is kept


@dataclass(frozen=True)
class _Prepared:
    codec: TaskCodec[Any]
    model: PreTrainedModel
    features: list[Features]  # the training inputs
    truncated: int  # how many of them were cut
    arguments: RunArguments
    recipe: dict[str, dict[str, Any]]  # with every default filled in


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
    loaded_recipe, task_settings = read_recipe(recipe, settings)
    checkpoint, folder = checkpoints.as_checkpoint(model), output_path(output)
    if data is not None and train is not None:
        raise UserError("Give either --data, which has all the splits, or --train. Not both.")
    if data is None and train is None:
        if task_settings.glue is None:
            raise UserError("There is nothing to train on. Give --train FILE, or --data FOLDER.")
        data = HUB_ID
    if task_settings.glue == "all":
        if valid is not None or not isinstance(data, str | os.PathLike):
            raise UserError("The nine tasks need --data, the folder that has a folder for each.")
        return _finetune_glue(loaded_recipe, checkpoint, folder, data, overwrite)
    sources = find_sources(data, train, valid, task_settings.glue)
    config = checkpoints.load_config(checkpoint)
    plan = plan_finetuning(loaded_recipe, task_settings, config, read_pooling(checkpoint))
    join_processes(plan.training)
    with configured(thread_count(plan.training)):
        return _run(plan, checkpoint, sources, folder, overwrite)


def _finetune_glue(recipe: Recipe, checkpoint: Checkpoint, output: Path, data: Any, overwrite: bool) -> dict[str, Any]:
    shared = {key: value for key, value in flatten(recipe.sections).items() if key != "data.glue"}

    def finetune_one(name: str) -> dict[str, Any]:
        return finetune(f"glue/{name}", checkpoint, output / name, data=data, settings=shared, overwrite=overwrite)

    return run_suite(data, output, finetune_one, hardware_settings(shared), overwrite)


def _run(
    plan: FinetuningPlan, checkpoint: Checkpoint, sources: dict[str, Source], output: Path, overwrite: bool
) -> dict[str, Any]:
    data = LabelledData.read(plan.kind.task, plan.data, sources)
    identity = plan.identity() | {"--model": checkpoints.checkpoint_fingerprint(checkpoint)} | data.identity()
    in_format_1 = format_1.model_defaults(plan.config, plan.data.task, plan.frozen)
    implied = {f"the given model.{key}": value for key, value in in_format_1.items()}
    with OutputFolder(output, identity, overwrite, reads=[checkpoint], implied_in_format_1=implied) as folder:
        if finished := folder.finished():
            return finished
        splits = data.split(plan.data_seed)
        prepared = _prepare(plan, checkpoint, data, splits, folder)
        facts = _train(prepared, splits, plan.data_seed, folder)

        codec, model = prepared.codec, prepared.model
        base_model = checkpoints.public_name(checkpoint)
        results = _scores(codec, model, data, splits, plan.data_seed)
        results |= {
            "warnings": diagnose(f"{output} (from {base_model})", codec, model, splits.train, results),
            "recipe": plan.recipe,
            "base_model": base_model,
            "data": _describe(sources, splits) | {"train_truncated": prepared.truncated},
            **_layer_weights(model),
            **facts,
        }
        return folder.finish(model, codec.tokenizer, prepared.arguments, prepared.recipe, results)


def _prepare(
    plan: FinetuningPlan, checkpoint: Checkpoint, data: LabelledData, splits: Splits, folder: OutputFolder
) -> _Prepared:
    task = plan.data.task
    new_head = not has_its_head(plan.config, plan.kind.codec, splits.task)
    today = defaults.model_defaults(plan) if new_head else {}
    changes = folder.defaults("model", today, format_1.model_defaults(plan.config, task, plan.frozen)) | plan.model

    set_seed(plan.seed)
    codec, model = load_for_training(plan, checkpoint, changes, splits.task, data.rows["train"])
    features = codec.prepare(model, splits.train)
    truncated = codec.report_truncation("training inputs")

    today = defaults.training_defaults(model, plan.data, plan.training, len(features), new_head)
    in_format_1 = format_1.training_defaults(model, task, plan.training, len(features))
    chosen = folder.defaults("training", today, in_format_1)
    training = chosen | plan.training
    arguments = build_arguments(_keeping_the_best(splits, training), folder.path)
    if new_head or arguments.fit_head:
        start_head(model, codec, features, arguments, resumes=folder.resume_from is not None)
    if plan.frozen:
        freeze_backbone(model, arguments.device)
    elif arguments.embedding_learning_rate == 0 and chosen != in_format_1:  # whose optimiser holds the tables
        freeze_tables(model)

    recipe = {
        "model": changes,
        "tokenizer": plan.tokenizer,
        "data": asdict(codec.settings) | model.config.hfp_data,
        "training": resolved_training(arguments, training),
    }
    return _Prepared(codec, model, features, truncated, arguments, recipe)


def _train(prepared: _Prepared, splits: Splits, seed: int, folder: OutputFolder) -> dict[str, Any]:
    codec, model, arguments = prepared.codec, prepared.model, prepared.arguments
    lengths = [len(item["input_ids"]) for item in prepared.features]
    batches = ShuffledBatches(prepared.features, codec.collate, arguments.per_device_train_batch_size, seed, lengths)
    validate = partial(codec.metrics, model, splits.valid) if splits.valid else None
    facts = RunTrainer(model, codec.tokenizer, arguments, batches, codec, validate).run(folder.begin())
    codec.finish(model)
    return facts


def _keeping_the_best(splits: Splits, training: dict[str, Any]) -> dict[str, Any]:
    if not splits.valid:
        return training
    names = list(splits.task.dry_run(splits.valid).metrics())
    metric = training.get("metric_for_best_model") or names[0]
    if metric not in names:
        raise UserError(f"training.metric_for_best_model cannot be {metric}. {suggest(metric, names)}")
    usual = "epoch" if len(splits.valid) >= _ROWS_TO_CHOOSE_BY else "no"
    strategy = training.get("eval_strategy", usual)
    if strategy == "no":
        return training
    return training | {"eval_strategy": strategy, "metric_for_best_model": metric}


def _scores(
    codec: TaskCodec[Any], model: PreTrainedModel, data: LabelledData, splits: Splits, seed: int
) -> dict[str, Any]:
    if not splits.valid:
        return {"metrics": {}}
    results = codec.evaluate(model, splits.valid)
    if "mismatched" in data.rows:
        mismatched = codec.evaluate(model, sample(data.rows["mismatched"], data.settings.max_valid_rows, seed))
        for part in ("metrics", "baseline"):
            results[part] |= {f"{name}_mismatched": value for name, value in mismatched[part].items()}
        results["mismatched"] = mismatched
    return results


def _describe(sources: dict[str, Source], splits: Splits) -> dict[str, Any]:
    train = source_name(sources["train"])
    valid = source_name(sources["valid"]) if "valid" in sources else f"a held-out part of {train}"
    return {"train": train, "valid": valid if splits.valid else None, "train_rows": len(splits.train)}


def _layer_weights(model: PreTrainedModel) -> dict[str, Any]:
    if (mix := getattr(model, "layer_mix", None)) is None:
        return {}
    return {"layer_weights": mix.weights.softmax(0).tolist(), "layer_scale": mix.scale.item()}
