"""One fine-tuning of one checkpoint: train it, cross-validate it if the labels are few, score it and save it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

from hf_pretrain.baselines.kinds import fit_for_metrics
from hf_pretrain.data.readers.examples import Example, TextExample, length_of
from hf_pretrain.data.sources import Source
from hf_pretrain.data.splitting import row_key
from hf_pretrain.encoding.network import Network
from hf_pretrain.encoding.sentence_encoders import read_pooling
from hf_pretrain.finetuning import defaults, stages
from hf_pretrain.finetuning.backbone import (
    whole_text_vectors,
)
from hf_pretrain.finetuning.class_evidence import ClassEvidence
from hf_pretrain.finetuning.corpus import DomainText, Unlabelled
from hf_pretrain.finetuning.cross_validation import UNWATCHED, HeldOutLogits, affordable_folds, operations, training_for
from hf_pretrain.finetuning.diagnosis import diagnose
from hf_pretrain.finetuning.familiarity import Placed
from hf_pretrain.finetuning.plan import FinetuningPlan, plan_finetuning, read_recipe
from hf_pretrain.finetuning.self_training import self_trains
from hf_pretrain.finetuning.sources import describe_data
from hf_pretrain.finetuning.splits import ENOUGH_TO_SCORE, Eligibility, Fold, LabelledData, Splits
from hf_pretrain.finetuning.start import fold_in_scale, gather_statistics
from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime.inputs import Counts, Features
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.task import Task
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import thread_count
from hf_pretrain.training.card import parents
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.hardware import configured
from hf_pretrain.training.method import Method
from hf_pretrain.training.output import OutputFolder, Workspace
from hf_pretrain.training.recipe import Settings
from hf_pretrain.training.results import Results
from hf_pretrain.training.trainer import Callbacks

_TFIDF_CHARACTERS = 3_000_000  # of training text, up to which the baseline takes only seconds
_ROWS_A_CLASS = 20  # from which tuning a sentence encoder beats what names and a corpus add to a frozen one
_TEXTS_FOR_SCOPE = 500


def reads_names(plan: FinetuningPlan, task: Task[Any]) -> bool:
    """Tell whether the head will read a sentence encoder's own vector of a text, to give it one class."""
    has_own_vectors = plan.pooling and all(plan.model.get(name, own) == own for name, own in plan.pooling.items())
    is_plain = task.problem_type == "single_label_classification" and not (task.settings.pair or task.settings.glue)
    return bool(has_own_vectors) and is_plain and not plan.model.get("paper_heads")


@dataclass(frozen=True)
class Finetuning:
    """One checkpoint, to be fine-tuned on one task's data. `distill` and `compare` make several, on the same split."""

    plan: FinetuningPlan
    checkpoint: Checkpoint
    sources: dict[str, Source]
    data: LabelledData
    eligibility: Eligibility
    unlabelled: Unlabelled | None = None
    scores_tfidf: bool = False  # whether to set TF-IDF's score beside its own
    corpus: Source | None = None  # for a sentence encoder to read as it is

    @classmethod
    def of(
        cls,
        recipe: str | os.PathLike[str],
        checkpoint: Checkpoint,
        sources: dict[str, Source],
        settings: Settings,
        eligibility: Eligibility,
        unlabelled: Unlabelled | None = None,
        classes: Mapping[str, str] | None = None,
    ) -> Self:
        loaded, task_settings = read_recipe(recipe, settings)
        plan = plan_finetuning(loaded, task_settings, checkpoints.load_config(checkpoint), read_pooling(checkpoint))
        data = LabelledData.read(plan.kind.task, plan.data, sources, classes)
        return cls(plan, checkpoint, sources, data, eligibility, unlabelled)

    @cached_property
    def splits(self) -> Splits:
        return self.data.split(self.plan.data_seed, self.eligibility)

    @cached_property
    def text(self) -> DomainText | None:
        return None if self.corpus is None else DomainText(self.corpus, self.data, self.splits)

    @cached_property
    def lacking(self) -> list[str]:
        """The classes that the user has listed and that no training row has."""
        task, train = cast(Classification, self.splits.task), cast(list[TextExample], self.splits.train)
        found = set().union(*task.label_ids(train)) if self.data.classes and train else set()
        return [name for name in self.data.classes if task.class_ids[name] not in found]

    def require_use_of_evidence(self) -> None:
        """Refuse a list of classes, or a corpus, that this model could not learn from."""
        if not self.data.classes and self.corpus is None:
            return
        flag = "--classes" if self.data.classes else "Here --corpus"
        if not reads_names(self.plan, self.splits.task):
            raise UserError(
                f"{flag} needs one class for each single text, "
                "and a published sentence encoder with its own pooling as --model, such as all-MiniLM-L6-v2."
            )
        if self.evidence is None:
            log.info("With so many rows a class, tuning the encoder pays more than names or a corpus would.")
        elif not self.plan.training.get("fit_head", True):
            raise UserError(f"{flag} is learned as the head is fitted. Leave out training.fit_head=false.")

    @cached_property
    def evidence(self) -> ClassEvidence | None:
        """The classes' names and the corpus, where a sentence encoder can use them and the labels are few."""
        classes, train = self.splits.task.classes, self.splits.train
        is_asked_for = bool(self.data.classes) or self.corpus is not None
        if not reads_names(self.plan, self.splits.task):
            return None
        if len(classes) > defaults.MOST_FITTED_LABELS and not is_asked_for:
            return None
        if not self.lacking and len(train) >= max(defaults.FEW_INPUTS, _ROWS_A_CLASS * len(classes)):
            return None
        texts = self.text.sample if self.text else []
        rows = cast(list[TextExample], train)
        evidence = ClassEvidence(self.checkpoint, classes, self.data.classes, texts, rows, self.lacking)
        if unknown := [name for name in self.lacking if not evidence.names[classes.index(name)]]:
            raise UserError(f"The class {unknown[0]} has no row, and its name says nothing. Describe it in --classes.")
        return evidence

    def run(
        self, output: Path, callbacks: Callbacks = (), overwrite: bool = False, predictions: Path | None = None
    ) -> Results:
        """Train, score and save the model in `output`. A cross-validation's `predictions` are kept if that is given."""
        plan, checkpoint = self.plan, self.checkpoint
        identity = plan.identity() | {"--model": checkpoints.checkpoint_fingerprint(checkpoint)}
        identity |= self.data.identity() | self.eligibility.identity()
        if self.evidence and self.text:
            identity["--corpus"] = self.text.fingerprint
        with (
            configured(thread_count(plan.training)),
            OutputFolder(output, identity, overwrite, reads=[checkpoint]) as folder,
        ):
            if finished := folder.finished():
                return finished
            self.eligibility.record_in(folder)
            return self.finish(folder, *self.train_and_score(folder, callbacks, predictions))

    def train_and_score(
        self, folder: OutputFolder, callbacks: Callbacks, predictions: Path | None = None
    ) -> tuple[stages.Prepared, Results]:
        splits, learner = self.splits, self._load(folder)
        has_folds = splits.folds or (splits.spare_folds and self.evidence)
        untrained = learner.copy() if has_folds and self.plan.pooling else None  # whose folds take only seconds
        prepared, features, counts = self._prepare(self.plan, learner, splits, folder)
        facts = self._train(prepared, features, splits, folder, callbacks)
        network = prepared.learner.finished

        out_of_fold = HeldOutLogits(network.task)
        cost = operations(network.model, facts["tokens"], trained=not prepared.arguments.freeze_backbone)
        folds = affordable_folds(splits, cost)
        for fold in folds:
            learned = None if prepared.arguments.freeze_backbone else fold.train
            out_of_fold.add(self.trained_for(fold, splits, untrained), fold.valid, learned)
        # So few rows cannot show what is in scope, and names still less, so a corpus does.
        in_scope = self.text.sample[:_TEXTS_FOR_SCOPE] if self.text and len(splits.train) < ENOUGH_TO_SCORE else []
        known = [*splits.train, *in_scope] or self._rows(splits)
        spare = self._place_spare_folds(untrained, cost) if stages.is_fit_alone(prepared.recipe["training"]) else []
        results = stages.calibrate_and_score(prepared, splits, out_of_fold, facts, known, in_scope, spare=spare)
        if predictions and folds:
            out_of_fold.save_predictions(predictions, results.get("temperature", 1.0))
        is_worth_its_time = self.unlabelled or sum(map(length_of, splits.train)) <= _TFIDF_CHARACTERS
        if self.scores_tfidf and splits.train and is_worth_its_time:
            self._add_tfidf(results, folds)

        name = f"{folder.path} (from {checkpoints.public_name(self.checkpoint)})"
        unread = {"train_truncated": counts.truncated, "train_unknown_tokens": counts.unknown_share}
        of_corpus = (
            {"corpus": self.text.name, "corpus_rows": len(self.evidence.texts)} if self.evidence and self.text else {}
        )
        return prepared, results | {
            "warnings": diagnose(name, network, splits.train, results) if splits.train else [],
            "recipe": self.plan.recipe,
            **parents(self.checkpoint),
            "data": describe_data(self.sources, splits) | unread | of_corpus,
        }

    def _place_spare_folds(self, untrained: stages.Learner | None, operations_a_fold: float) -> list[Placed]:
        """Run as many spare folds as are cheap. Their rows only help to set the threshold for abstention."""
        splits, held_out = replace(self.splits, folds=self.splits.spare_folds), HeldOutLogits(self.splits.task)
        if folds := affordable_folds(splits, operations_a_fold, at_least=0):
            log.info("The held-out rows are too few to set the threshold for --abstain, so some folds add to them.")
        for fold in folds:
            held_out.add(self.trained_for(fold, splits, untrained), fold.valid)
        return held_out.placed

    def _add_tfidf(self, results: Results, folds: list[Fold]) -> None:
        """Put beside each score that of TF-IDF under a linear model, from the same labels and on the same rows."""
        splits, task = self.splits, self.splits.task
        if folds:
            guesses = [each for fold in folds for each in fit_for_metrics(task, fold.train).predict(fold.valid)]
            results["tfidf"] = task.score(
                zip((row for fold in folds for row in fold.valid), guesses, strict=True)
            ).metrics()
        baseline = fit_for_metrics(task, splits.train) if splits.valid or splits.test else None
        for scores, rows in ((results, splits.valid), (results.get("test", {}), splits.test)):
            if baseline and rows:
                scores["tfidf"] = baseline.metrics(rows)

    def finish(self, folder: OutputFolder, prepared: stages.Prepared, results: Results) -> Results:
        network, learned, scored = prepared.learner.finished, map(row_key, self.splits.train), self.splits.scored
        return folder.finish(
            network.model, network.codec.tokenizer, prepared.arguments, prepared.recipe, results, learned, scored
        )

    def trained_for(self, fold: Fold, splits: Splits, untrained: stages.Learner | None = None) -> Network[Example]:
        """Train the same model in memory, on all but the rows of one of the folds of `splits`.

        It starts from a copy of the `untrained` one if that is at hand, since loading takes longer than fitting a head.
        """
        with training_for(fold, splits) as workspace:
            quiet = replace(self.plan, training=self.plan.training | UNWATCHED)
            own = Splits(self.splits.task, fold.train, [])
            learner = untrained.copy() if untrained else self._load(workspace)
            prepared, features, _ = self._prepare(quiet, learner, own, workspace)
            if stages.is_fit_alone(prepared.recipe["training"]):
                fold_in_scale(prepared.learner.network)
            else:
                self._train(prepared, features, own, workspace)
            return prepared.learner.finished

    def _load(self, folder: Workspace) -> stages.Learner:
        return stages.load(self.plan, self.checkpoint, self.splits.task, self.data.rows["train"], folder)

    def _rows(self, splits: Splits) -> list[Any]:
        """Return the rows to train on, which are the classes' names if there are no others."""
        return splits.train or (self.evidence.name_rows if self.evidence else [])

    def _prepare(
        self, plan: FinetuningPlan, learner: stages.Learner, splits: Splits, folder: Workspace
    ) -> tuple[stages.Prepared, list[Features], Counts]:
        """Return the model as it is ready to train, its inputs, and the counts of what it could not read."""
        rows, network = self._rows(splits), learner.network
        gather_statistics(network, rows)
        features, counts = network.codec.examples(network.task, rows)
        counts.warn("training inputs")
        unlabelled = (self.unlabelled or Unlabelled([]))._replace(evidence=self.evidence)
        if unlabelled.vectors is None and not self.plan.pooling:  # the backbone may be such a table itself
            unlabelled = unlabelled._replace(vectors=whole_text_vectors(self.checkpoint))
        is_self_trained = bool(self.evidence) or self_trains(
            splits.task.problem_type, len(features), len(unlabelled.texts)
        )
        today = defaults.training_defaults(
            network.model, plan.data, plan.training, len(features), learner.has_new_head, is_self_trained
        )
        return stages.prepare(plan, learner, features, today, splits, folder, rows, unlabelled), features, counts

    def _train(
        self,
        prepared: stages.Prepared,
        features: list[Features],
        splits: Splits,
        folder: Workspace,
        callbacks: Callbacks = (),
    ) -> Results:
        lengths = [len(item["input_ids"]) for item in features]
        return stages.train(prepared, features, lengths, Method(), splits, self.plan.data_seed, folder, callbacks)
