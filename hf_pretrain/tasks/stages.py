"""The stages that every run on a task shares: load the model under its head, prepare it, train it and score it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from transformers import PreTrainedModel, set_seed

from hf_pretrain.messages import UserError, suggest
from hf_pretrain.tasks import defaults, format_1
from hf_pretrain.tasks.calibration import calibrate
from hf_pretrain.tasks.codec import Features, TaskCodec
from hf_pretrain.tasks.plan import FinetuningPlan
from hf_pretrain.tasks.splitting import Splits
from hf_pretrain.tasks.start import freeze_backbone, freeze_tables, has_its_head, load_for_training, start_head
from hf_pretrain.tasks.task import Task
from hf_pretrain.training.arguments import RunArguments, build_arguments, resolved_training
from hf_pretrain.training.batches import Examples, ShuffledBatches
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.method import Method
from hf_pretrain.training.output import OutputFolder
from hf_pretrain.training.trainer import Callbacks, RunTrainer

_ROWS_TO_CHOOSE_BY = 30  # with fewer validation rows the best epoch is luck, and the last is kept


@dataclass(frozen=True)
class Learner:
    codec: TaskCodec[Any]
    model: PreTrainedModel
    changes: dict[str, Any]  # to the checkpoint's config
    has_new_head: bool


@dataclass(frozen=True)
class Prepared:
    codec: TaskCodec[Any]
    model: PreTrainedModel
    arguments: RunArguments
    recipe: dict[str, dict[str, Any]]  # with every default filled in


def load(
    plan: FinetuningPlan, checkpoint: Checkpoint, task: Task[Any], rows: list[Any], folder: OutputFolder
) -> Learner:
    new_head = not has_its_head(plan.config, plan.kind.codec, task)
    today = defaults.model_defaults(plan) if new_head else {}
    in_format_1 = format_1.model_defaults(plan.config, plan.data.task, plan.frozen)
    changes = folder.defaults("model", today, in_format_1) | plan.model
    set_seed(plan.seed)
    codec, model = load_for_training(plan, checkpoint, changes, task, rows)
    defaults.warn_of_idle_settings(plan, model.config)
    return Learner(codec, model, changes, new_head)


def prepare(
    plan: FinetuningPlan,
    learner: Learner,
    features: list[Features],
    today: dict[str, Any],
    splits: Splits,
    folder: OutputFolder,
) -> Prepared:
    """A new head is fitted to `features`. `today` are the defaults of `training` for a run that begins now."""
    codec, model = learner.codec, learner.model
    in_format_1 = format_1.training_defaults(model, plan.data.task, plan.training, len(features))
    chosen = folder.defaults("training", today, in_format_1)
    training = chosen | plan.training
    arguments = build_arguments(_keeping_the_best(splits, training), folder.path)
    if learner.has_new_head or arguments.fit_head:
        start_head(model, codec, features, arguments, resumes=folder.resume_from is not None)
    began_in_format_1 = chosen == in_format_1  # and so saved an optimiser that holds the tables
    if plan.frozen:
        freeze_backbone(model, arguments.device)
    elif arguments.embedding_learning_rate == 0 and not began_in_format_1:
        freeze_tables(model)

    recipe = {
        "model": learner.changes,
        "tokenizer": plan.tokenizer,
        "data": asdict(codec.settings) | model.config.hfp_data,
        "training": resolved_training(arguments, training),
    }
    return Prepared(codec, model, arguments, recipe)


def train(
    prepared: Prepared,
    examples: Examples,
    lengths: Sequence[int],
    method: Method,
    valid: list[Any],
    seed: int,
    folder: OutputFolder,
    callbacks: Callbacks = (),
) -> dict[str, Any]:
    """Returns the facts of the run."""
    codec, model, arguments = prepared.codec, prepared.model, prepared.arguments
    batches = ShuffledBatches(examples, codec.collate, arguments.per_device_train_batch_size, seed, lengths)
    validate = partial(codec.metrics, model, valid) if valid else None
    trainer = RunTrainer(model, codec.tokenizer, arguments, batches, method, validate, callbacks)
    facts = folder.train(trainer, finish=partial(codec.finish, model))
    if arguments.calibrate and (temperature := calibrate(codec, model, valid)):
        facts["temperature"] = temperature
    return facts | _layer_weights(model)


def score(codec: TaskCodec[Any], model: PreTrainedModel, splits: Splits) -> dict[str, Any]:
    """The results on the validation rows, with those on the test rows under `test`."""
    results = codec.evaluate(model, splits.valid) if splits.valid else {"metrics": {}}
    if splits.mismatched:
        mismatched = codec.evaluate(model, splits.mismatched)
        for part in ("metrics", "baseline"):
            results[part] |= {f"{name}_mismatched": value for name, value in mismatched[part].items()}
        results["mismatched"] = mismatched
    if splits.test:
        results["test"] = codec.evaluate(model, splits.test)
    if splits.valid or splits.test:
        results["predictions_per_second"] = codec.rows_per_second
    return results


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


def _layer_weights(model: PreTrainedModel) -> dict[str, Any]:
    if (mix := getattr(model, "layer_mix", None)) is None:
        return {}
    return {"layer_weights": mix.weights.softmax(0).tolist(), "layer_scale": mix.scale.item()}
