"""Fine-tuning from end to end: resolve the recipe, prepare the data and the head, train, score and save."""

import os
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel, set_seed

from hf_pretrain.files.sources import Source
from hf_pretrain.messages import UserError, suggest
from hf_pretrain.models.base import HfpPreTrainedModel
from hf_pretrain.storage import output_path
from hf_pretrain.tasks import defaults
from hf_pretrain.tasks.codec import TaskCodec
from hf_pretrain.tasks.glue import HUB_ID
from hf_pretrain.tasks.glue_suite import run_suite
from hf_pretrain.tasks.plan import FinetuningPlan, changed_config, plan_finetuning, read_recipe
from hf_pretrain.tasks.sources import find_sources, source_name
from hf_pretrain.tasks.splitting import LabelledData, Splits, sample
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import (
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
    plan = plan_finetuning(loaded_recipe, task_settings, checkpoints.load_config(checkpoint))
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
    with OutputFolder(output, identity, overwrite, reads=[checkpoint]) as folder:
        if finished := folder.finished():
            return finished

        # Prepare.
        splits = data.split(plan.data_seed)
        set_seed(plan.seed)
        codec, model = _load(plan, checkpoint, data, splits)
        features = codec.prepare(model, splits.train)
        truncated = codec.report_truncation("training inputs")
        training = defaults.training_defaults(model, plan.data, plan.training, len(features)) | plan.training
        arguments = build_arguments(_keeping_the_best(splits, training), output)

        # Train.
        lengths = [len(item["input_ids"]) for item in features]
        size = arguments.per_device_train_batch_size
        batches = ShuffledBatches(features, codec.collate, size, plan.data_seed, lengths)
        validate = partial(codec.metrics, model, splits.valid) if splits.valid else None
        if plan.frozen:
            _freeze_backbone(model, arguments.device.type)
        facts = RunTrainer(model, codec.tokenizer, arguments, batches, codec, validate).run(folder.begin())
        codec.finish(model)

        # Finish.
        results = _scores(codec, model, data, splits, plan.data_seed) | {
            "recipe": plan.recipe,
            "base_model": checkpoints.public_name(checkpoint),
            "data": _describe(sources, splits) | {"train_truncated": truncated},
            **_layer_weights(model),
            **facts,
        }
        recipe = {
            "model": plan.model,
            "tokenizer": plan.tokenizer,
            "data": asdict(codec.settings) | model.config.hfp_data,
            "training": resolved_training(arguments, training),
        }
        return folder.finish(model, codec.tokenizer, arguments, recipe, results)


def _load(
    plan: FinetuningPlan, checkpoint: Checkpoint, data: LabelledData, splits: Splits
) -> tuple[TaskCodec[Any], PreTrainedModel]:
    """The checkpoint under the task's head."""
    tokenizer = checkpoints.load_tokenizer(checkpoint)
    tokenizer.init_kwargs.update(plan.tokenizer)
    config = changed_config(checkpoints.load_config(checkpoint), plan.model)
    codec = plan.kind.codec.for_training(splits.task, tokenizer, config, data.rows["train"])
    return codec, checkpoints.load_model(codec.auto_class, checkpoint, config, new_head=True)


def _freeze_backbone(model: PreTrainedModel, device: str) -> None:
    model.base_model.requires_grad_(False)
    if device == "mps" and not isinstance(model, HfpPreTrainedModel):
        model.set_attn_implementation("eager")  # without gradients, MPS's fused attention refuses dropout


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
