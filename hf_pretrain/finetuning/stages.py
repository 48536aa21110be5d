"""The stages that every run on a task shares: load the model under its head, prepare it, train it and score it."""

import copy
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from transformers import set_seed

from hf_pretrain.data.readers.examples import Example
from hf_pretrain.data.splitting import row_key, sample
from hf_pretrain.encoding.frozen import with_cached_vectors
from hf_pretrain.encoding.network import Network
from hf_pretrain.finetuning import defaults, start
from hf_pretrain.finetuning.calibration import fit_temperature
from hf_pretrain.finetuning.corpus import Unlabelled
from hf_pretrain.finetuning.cross_validation import HeldOutLogits
from hf_pretrain.finetuning.familiarity import Placed, fit_familiarity, save_familiarity
from hf_pretrain.finetuning.plan import FinetuningPlan
from hf_pretrain.finetuning.splits import ENOUGH_TO_SCORE, Splits
from hf_pretrain.messages import UserError, suggest
from hf_pretrain.runtime.inputs import Features
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.overlap import evaluate_with_overlap
from hf_pretrain.tasks.regression import Regression
from hf_pretrain.tasks.task import Results, Task
from hf_pretrain.training import migrations
from hf_pretrain.training.arguments import RunArguments, build_arguments, resolved_training
from hf_pretrain.training.batches import Examples, ShuffledBatches, pad
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.method import Method
from hf_pretrain.training.model_kinds import kind_of, output_layer, scale_logits
from hf_pretrain.training.output import Workspace
from hf_pretrain.training.recipe import Section
from hf_pretrain.training.trainer import Callbacks, RunTrainer

_MOST_ROWS_TO_CALIBRATE_ON = 1000


@dataclass(frozen=True)
class Learner:
    network: Network[Example]  # as it is while it trains
    finished: Network[Example]  # the same model afterwards, when a regression's scale has been folded into it
    changes: Section  # to the checkpoint's config
    has_new_head: bool

    def copy(self) -> "Learner":
        """Return one with weights of its own."""
        model, codec = copy.deepcopy(self.network.model), copy.copy(self.network.codec)
        codec.config = model.config
        network, finished = (replace(each, model=model, codec=codec) for each in (self.network, self.finished))
        return replace(self, network=network, finished=finished)


@dataclass(frozen=True)
class Prepared:
    learner: Learner
    arguments: RunArguments
    recipe: dict[str, Section]  # with every default filled in
    fitting_seconds: float


def load(
    plan: FinetuningPlan, checkpoint: Checkpoint, task: Task[Example], rows: list[Example], folder: Workspace
) -> Learner:
    """Load the checkpoint under the head of `task`, whose `rows` settle what the settings leave open."""
    is_of_its_kind = kind_of((plan.config.architectures or [""])[0]).auto_class == plan.kind.codec.auto_class
    new_head = not (is_of_its_kind and task.fits_head(plan.config))  # or else training goes on from the old one
    today = defaults.model_defaults(plan) if new_head else {}
    changes = folder.defaults("model", today) | plan.model
    set_seed(plan.seed)
    network, has_new_labels = start.load_for_training(plan, checkpoint, changes, task, rows)
    defaults.warn_of_idle_settings(plan, network.model.config)
    if has_new_labels:
        start.reset_output_layer(network.model)
    learning = network
    if isinstance(network.task, Regression):
        learning = replace(network, task=network.task.standardised(output_layer(network.model).bias is not None))
    return Learner(learning, network, changes, new_head)


def prepare(
    plan: FinetuningPlan,
    learner: Learner,
    features: list[Features],
    today: Section,
    splits: Splits,
    folder: Workspace,
    rows: list[Example],
    unlabelled: Unlabelled | None = None,
) -> Prepared:
    """Fit a new head to `features`, which come from `rows`, and to what it can learn from `unlabelled` text.

    `today` are the defaults of `training` for a run that begins now.
    """
    model = learner.network.model
    if folder.resume_from is not None:
        unrecorded = migrations.unrecorded_training(folder.path, model, plan.data.task, plan.training, len(features))
        today = unrecorded or today
    training = folder.defaults("training", today) | plan.training
    arguments = build_arguments(keeping_the_best(splits, training), folder.path)
    began = time.monotonic()
    if is_fit_alone(training):
        network = with_cached_vectors(learner.network)
        learner = replace(learner, network=network, finished=replace(network, task=learner.finished.task))
    if learner.has_new_head or arguments.fit_head:
        start.start_head(learner.network, features, rows, unlabelled or Unlabelled([]), arguments, folder.resume_from)
    elif (tfidf := getattr(model, "tfidf", None)) is not None:
        tfidf.forget_bigrams(tfidf.rows_with_each_bigram() == 1)  # from which a row could be read back
    if arguments.freeze_backbone:
        start.freeze_backbone(model, arguments.device)
    elif arguments.embedding_learning_rate == 0 and not folder.recorded("optimizer").get("holds_frozen_tables"):
        start.freeze_tables(model)

    recipe = {
        "model": learner.changes,
        "tokenizer": plan.tokenizer,
        "data": asdict(learner.network.task.settings) | model.config.hfp_data,
        "training": resolved_training(arguments, training),
    }
    return Prepared(learner, arguments, recipe, time.monotonic() - began if arguments.fit_head else 0)


def train(
    prepared: Prepared,
    examples: Examples,
    lengths: Sequence[int],
    method: Method,
    splits: Splits,
    seed: int,
    folder: Workspace,
    callbacks: Callbacks = (),
) -> Results:
    """Train the model, and return the facts of the run."""
    network, arguments = prepared.learner.network, prepared.arguments
    collate = partial(pad, pad_token_id=network.codec.config.pad_token_id)
    batches = ShuffledBatches(examples, collate, arguments.per_device_train_batch_size, seed, lengths)
    valid = splits.unseen_valid or splits.valid  # the latter only where the user insists on scoring during training
    validate = partial(network.metrics, valid) if valid else None
    trainer = RunTrainer(network.model, network.codec.tokenizer, arguments, batches, method, validate, callbacks)
    facts = folder.train(trainer, finish=partial(start.fold_in_scale, network))
    facts = facts | {"seconds": facts["seconds"] + prepared.fitting_seconds}
    if is_fit_alone(prepared.recipe["training"]):
        facts |= {"steps": 0, "epochs": 0.0, "tokens": int(sum(lengths)), "training_loss": []}  # the fit read each once
    if (mix := getattr(network.model, "layer_mix", None)) is not None:
        facts |= {"layer_weights": mix.weights.softmax(0).tolist(), "layer_scale": mix.scale.item()}
    return facts


def calibrate_and_score(
    prepared: Prepared,
    splits: Splits,
    out_of_fold: HeldOutLogits,
    facts: Results,
    timed: list[Example],
    unlabelled: Sequence[Example] = (),
    usual_temperature: float | None = None,
    spare: Sequence[Placed] = (),
) -> Results:
    """Calibrate the model on rows that it has not learned, and return its results with the `facts` of its training.

    Its speed is that on the validation rows, or without any, on those of `timed`, which it learned from. A
    classifier also saves what it needs to abstain, for which the rows of `spare` folds count too. Held-out `unlabelled`
    text serves for that if no labelled row does, and the `usual_temperature` for calibration.
    """
    network, arguments = prepared.learner.finished, prepared.arguments
    is_classifier = isinstance(network.task, Classification)
    calibrates = arguments.calibrate and "temperature" not in facts  # or an earlier attempt has scaled the weights
    held_out, already_scaled_by = out_of_fold, 1.0
    if (calibrates or is_classifier) and (rows := sample(splits.unseen_valid, _MOST_ROWS_TO_CALIBRATE_ON, seed=0)):
        held_out, already_scaled_by = HeldOutLogits(network.task), facts.get("temperature", 1.0)
        held_out.add(network, rows)
    if calibrates and (temperature := fit_temperature(held_out) or usual_temperature):
        scale_logits(network.model, 1 / temperature)
        facts = facts | {"temperature": temperature}
    familiarity = None
    if is_classifier:
        factor = 1 / facts.get("temperature", 1.0)
        unseen = [part._replace(logits=already_scaled_by * factor * part.logits) for part in held_out.placed]
        unseen += [part._replace(logits=factor * part.logits) for part in spare]
        if unlabelled and sum(len(part.keys) for part in unseen) < ENOUGH_TO_SCORE:
            unseen.append(Placed.of(network, sample(list(unlabelled), _MOST_ROWS_TO_CALIBRATE_ON, seed=0)))
        has_texts = bool(splits.train or unlabelled)  # or else the rows may be names, which are unlike any text
        familiarity = fit_familiarity(network, timed, unseen, arguments.freeze_backbone and has_texts)
    save_familiarity(familiarity, Path(arguments.output_dir))
    results = score(network, splits) | score_folds(out_of_fold, facts.get("temperature", 1.0))
    if out_of_fold.parts:  # whose models read text as this one does
        _, counts = network.run([row for rows, _ in out_of_fold.parts for row in rows])
        results |= {"truncated": counts.truncated, "unknown_tokens": counts.unknown_share}
    return results | facts | {"predictions_per_second": network.rows_per_second(splits.valid or timed)}


def score(network: Network[Example], splits: Splits) -> Results:
    """Return the results on the validation rows, with those on the test rows under `test`."""

    def evaluate(rows: list[Example], seen: frozenset[int]) -> Results:
        return evaluate_with_overlap(network.evaluate, lambda: rows, splits.task, seen)

    results = evaluate(splits.valid, splits.learned) if splits.valid else {"metrics": {}}
    if splits.mismatched:
        mismatched = evaluate(splits.mismatched, splits.learned)
        for part in ("metrics", "baseline"):
            results[part] |= {f"{name}_mismatched": value for name, value in mismatched[part].items()}
        results["mismatched"] = mismatched
    if splits.test:  # the validation rows have chosen the epoch
        results["test"] = evaluate(splits.test, splits.learned.union(map(row_key, splits.valid)))
    return results


def score_folds(out_of_fold: HeldOutLogits, temperature: float = 1.0) -> Results:
    """Return the results of a cross-validation, in the shape of those on validation rows; none without folds."""
    if not out_of_fold.parts:
        return {}
    return out_of_fold.task.evaluate(out_of_fold.predictions(temperature)) | {"folds": len(out_of_fold.parts)}


def keeping_the_best(splits: Splits, training: Section) -> Section:
    """Return `training` with the settings that keep the best epoch, where there are rows to choose it by."""
    if not splits.valid:
        return training
    names = list(splits.task.dry_run(splits.valid).metrics())
    metric = training.get("metric_for_best_model") or names[0]
    if metric not in names:
        raise UserError(f"training.metric_for_best_model cannot be {metric}. {suggest(metric, names)}")
    usual = "epoch" if len(splits.unseen_valid) >= ENOUGH_TO_SCORE and not is_fit_alone(training) else "no"
    strategy = training.get("eval_strategy", usual)
    if strategy == "no":
        return training
    return training | {"eval_strategy": strategy, "metric_for_best_model": metric}


def is_fit_alone(training: Section) -> bool:
    return all(training.get(name) == value for name, value in defaults.FIT_ALONE.items())
