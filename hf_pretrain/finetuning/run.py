"""Fine-tuning from end to end: resolve the recipe, prepare the data and the head, train, score and save."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from hf_pretrain.data.sources import Source
from hf_pretrain.data.splitting import row_key
from hf_pretrain.encoding.inputs import Counts
from hf_pretrain.encoding.network import Network
from hf_pretrain.encoding.sentence_encoders import read_pooling
from hf_pretrain.finetuning import defaults, stages
from hf_pretrain.finetuning.cross_validation import UNWATCHED, HeldOutLogits, affordable_folds, operations, training_for
from hf_pretrain.finetuning.diagnosis import diagnose
from hf_pretrain.finetuning.eligibility import find_eligibility
from hf_pretrain.finetuning.glue_suite import run_suite
from hf_pretrain.finetuning.plan import FinetuningPlan, plan_finetuning, read_recipe
from hf_pretrain.finetuning.seeds import run_seeds, seeds_of
from hf_pretrain.finetuning.sources import describe_data, find_sources, rereadable
from hf_pretrain.finetuning.splits import Eligibility, Fold, LabelledData, Splits
from hf_pretrain.finetuning.start import gather_statistics
from hf_pretrain.messages import UserError
from hf_pretrain.storage import output_path
from hf_pretrain.tasks.glue import HUB_ID
from hf_pretrain.tasks.task import Results
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import RunArguments, hardware_settings, join_processes, read_training, thread_count
from hf_pretrain.training.card import parents
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.hardware import configured
from hf_pretrain.training.method import Method
from hf_pretrain.training.output import OutputFolder, Workspace, flatten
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
) -> Results:
    """Fine-tune `model` on the task of `recipe`, save it in `output`, and return what results.json holds.

    Args:
        recipe: The name of a built-in recipe, or a YAML file.
        model: The checkpoint to start from: a folder or a Hub id.
        output: The folder to write. The same call again resumes the run there, or returns its results.
        data: A folder of splits, a Hub dataset id or a `datasets.DatasetDict`, in place of `train` and `valid`.
        train: The labelled rows, as files, a DataFrame or a `datasets.Dataset`.
        valid: Rows to score on. By default some of `train` are held out or, if they are few, cross-validated.
        test: Rows that are scored once, at the end, and choose nothing.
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
    if data is None and train is None:
        if task_settings.glue is None:
            raise UserError("There is nothing to train on. Give --train FILE, or --data FOLDER.")
        data = HUB_ID
    is_suite = task_settings.glue == "all"
    if is_suite and (valid is not None or test is not None or not isinstance(data, str | os.PathLike)):
        raise UserError("The nine tasks need --data, the folder that has a folder for each, and no other data.")
    sources = {} if is_suite else find_sources(data, train, valid, test, task_settings.glue)

    def run(recipe: Recipe, folder: Path) -> Results:
        if is_suite:
            return _finetune_glue(recipe, checkpoint, folder, data, callbacks, overwrite)
        plan = plan_finetuning(recipe, task_settings, checkpoints.load_config(checkpoint), read_pooling(checkpoint))
        join_processes(plan.training)
        labelled = LabelledData.read(plan.kind.task, plan.data, sources)
        eligibility = find_eligibility(labelled, [checkpoint], folder, overwrite)
        return Finetuning(plan, checkpoint, sources, labelled, eligibility).run(folder, callbacks, overwrite)

    if seeds is None:
        return run(loaded_recipe, folder)
    chosen = seeds_of(seeds, first=({"seed": RunArguments.seed} | read_training(loaded_recipe))["seed"])
    sources = {name: rereadable(source) for name, source in sources.items()}
    return run_seeds(chosen, folder, lambda seed, own: run(loaded_recipe.setting("training.seed", seed), own))


def _finetune_glue(
    recipe: Recipe, checkpoint: Checkpoint, output: Path, data: Any, callbacks: Callbacks, overwrite: bool
) -> Results:
    shared = {key: value for key, value in flatten(recipe.sections).items() if key != "data.glue"}
    options: dict[str, Any] = {"data": data, "callbacks": callbacks, "settings": shared, "overwrite": overwrite}

    def finetune_one(name: str) -> Results:
        return finetune(f"glue/{name}", checkpoint, output / name, **options)

    return run_suite(data, output, finetune_one, hardware_settings(shared))


@dataclass(frozen=True)
class Finetuning:
    """One checkpoint, to be fine-tuned on one task's data. `distill` and `compare` make several, on the same split."""

    plan: FinetuningPlan
    checkpoint: Checkpoint
    sources: dict[str, Source]
    data: LabelledData
    eligibility: Eligibility

    @classmethod
    def of(
        cls,
        recipe: str | os.PathLike[str],
        checkpoint: Checkpoint,
        sources: dict[str, Source],
        settings: Settings,
        eligibility: Eligibility,
    ) -> Self:
        loaded, task_settings = read_recipe(recipe, settings)
        plan = plan_finetuning(loaded, task_settings, checkpoints.load_config(checkpoint), read_pooling(checkpoint))
        return cls(plan, checkpoint, sources, LabelledData.read(plan.kind.task, plan.data, sources), eligibility)

    @cached_property
    def splits(self) -> Splits:
        return self.data.split(self.plan.data_seed, self.eligibility)

    def run(
        self, output: Path, callbacks: Callbacks = (), overwrite: bool = False, predictions: Path | None = None
    ) -> Results:
        """Train, score and save the model in `output`. A cross-validation's `predictions` are kept if that is given."""
        plan, checkpoint = self.plan, self.checkpoint
        identity = plan.identity() | {"--model": checkpoints.checkpoint_fingerprint(checkpoint)}
        identity |= self.data.identity() | self.eligibility.identity()
        with (
            configured(thread_count(plan.training)),
            OutputFolder(output, identity, overwrite, reads=[checkpoint]) as folder,
        ):
            if finished := folder.finished():
                return finished
            splits = self.splits
            self.eligibility.record_in(folder)
            prepared, facts, counts = self._train(splits, folder, callbacks)
            network = prepared.learner.finished

            out_of_fold = HeldOutLogits(network.task)
            cost = operations(network.model, facts["tokens"], trained=not prepared.arguments.freeze_backbone)
            for fold in affordable_folds(splits, cost):
                out_of_fold.parts.append((fold.valid, self.trained_for(fold, splits).logits(fold.valid)))
            results = stages.calibrate_and_score(prepared, splits, out_of_fold, facts, timed=splits.train)
            if predictions and splits.folds:
                out_of_fold.save_predictions(predictions, results.get("temperature", 1.0))

            base_model = checkpoints.public_name(checkpoint)
            results |= {
                "warnings": diagnose(f"{output} (from {base_model})", network, splits.train, results),
                "recipe": plan.recipe,
                **parents(checkpoint),
                "data": describe_data(self.sources, splits)
                | {"train_truncated": counts.truncated, "train_unknown_tokens": counts.unknown_share},
            }
            learned = map(row_key, splits.train)
            return folder.finish(
                network.model, network.codec.tokenizer, prepared.arguments, prepared.recipe, results, learned
            )

    def trained_for(self, fold: Fold, splits: Splits) -> Network[Any]:
        """Train the same model in memory, on all but the rows of one of the folds of `splits`."""
        with training_for(fold, splits) as workspace:
            quiet = replace(self, plan=replace(self.plan, training=self.plan.training | UNWATCHED))
            return quiet._train(Splits(self.splits.task, fold.train, []), workspace)[0].learner.finished

    def _train(
        self, splits: Splits, folder: Workspace, callbacks: Callbacks = ()
    ) -> tuple[stages.Prepared[Any], Results, Counts]:
        """Return the trained model, the facts of its training, and the counts of what it could not read."""
        plan = self.plan
        learner = stages.load(plan, self.checkpoint, splits.task, self.data.rows["train"], folder)
        network = learner.network
        gather_statistics(network, splits.train)
        features, counts = network.codec.examples(network.task, splits.train)
        counts.warn("training inputs")
        today = defaults.training_defaults(network.model, plan.data, plan.training, len(features), learner.has_new_head)
        prepared = stages.prepare(plan, learner, features, today, splits, folder)
        lengths = [len(item["input_ids"]) for item in features]
        facts = stages.train(prepared, features, lengths, Method(), splits, plan.data_seed, folder, callbacks)
        return prepared, facts, counts
