"""The one split on which all candidates are trained and scored, and what is measured of each."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from hf_pretrain.comparison.candidates import MAJORITY
from hf_pretrain.comparison.confusion import confused_pairs, confusion, worst_classes
from hf_pretrain.comparison.mistakes import worst_mistakes
from hf_pretrain.comparison.plan import Plan
from hf_pretrain.comparison.record import Lead, Record
from hf_pretrain.data.readers.examples import Example
from hf_pretrain.data.sources import Source
from hf_pretrain.data.splitting import row_key
from hf_pretrain.encoding.kinds import TASKS
from hf_pretrain.finetuning.eligibility import find_eligibility, learned_by
from hf_pretrain.finetuning.splits import LabelledData, data_seed
from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime.classes import Prediction
from hf_pretrain.tasks.scoring import Scoring, interval, least_value
from hf_pretrain.training.checkpoint import Checkpoint, is_family

Predict = Callable[[list[Example]], list[Prediction]]


@dataclass
class Entry:
    record: Record
    resampled: np.ndarray | None = None  # its main metric on each bootstrap resample; None if it failed


class Evaluator:
    """Splits the data once and scores each model. Every run is given its `eligibility`, and so meets that split.

    With few labels every model learns from them all, and the rows that rank them are those of a cross-validation.
    """

    def __init__(self, plan: Plan, sources: dict[str, Source], overwrite: bool) -> None:
        assert plan.data.task is not None
        self.data = LabelledData.read(TASKS[plan.data.task].task, plan.data, sources)
        self.eligibility = find_eligibility(self.data, self._rankable(plan), plan.output, overwrite)
        self.identity = self.data.identity() | self.eligibility.identity()
        self.splits = splits = self.data.split(data_seed(plan.training), self.eligibility)
        self.task, self.train, self.test = splits.task, splits.train, splits.test
        valid = [row for fold in splits.folds for row in fold.valid] or list(filter(splits.is_labelled, splits.valid))
        if not valid:
            raise UserError("There are no labelled rows to score on. Give more training rows, or --valid.")
        trial = self.task.dry_run(valid)
        self.metric = next(iter(trial.metrics()))
        self.valid = [row for i, row in enumerate(valid) if i not in trial.withheld]
        unseen = [i for i, row in enumerate(self.valid) if splits.folds or row_key(row) not in splits.learned]
        if not unseen:
            log.warning("The models learn from every validation row, so the ranking shows only their memory.")
        self._ranking = unseen or list(range(len(self.valid)))
        self.overlap = len(self.valid) - len(self._ranking)

    def _rankable(self, plan: Plan) -> Iterator[Checkpoint]:
        """Yield the candidates' checkpoints, but for one that would leave no row to rank on, or that will not open."""
        for checkpoint in {each.checkpoint for each in plan.candidates if each.checkpoint}:
            with suppress(UserError):  # which is reported as that candidate's failure
                if not is_family(checkpoint):
                    self.require_unseen_rows(checkpoint)
                    yield checkpoint

    def require_unseen_rows(self, checkpoint: Checkpoint) -> None:
        """Refuse a checkpoint that has learned every row that could be held out."""
        train = self.data.rows["train"]
        if "valid" not in self.data.rows and learned_by(checkpoint, self.data).issuperset(map(row_key, train)):
            raise UserError("It may have learned every row that could rank it. Give --valid rows that are new to it.")

    def majority(self) -> Entry:
        """Score the best answer that is the same for every row."""
        given, unseen = (self.task.dry_run(rows) for rows in (self.valid, [self.valid[i] for i in self._ranking]))
        entry = self._entry(replace(given, guesses=given.constant), replace(unseen, guesses=unseen.constant))
        entry.record |= {"name": MAJORITY, "parameters": 0, "megabytes": 0.0, "seconds": 0.0}
        if self.test:
            entry.record["test_metrics"] = self.task.dry_run(self.test).baseline()
        return entry

    def evaluate(self, predict: Predict, out_of_fold: list[Prediction] | None) -> Entry:
        """Score a model on the rows that rank it, and on the test rows.

        Args:
            predict: The model.
            out_of_fold: Under cross-validation, the predictions of its folds, which stand in for its own.
        """
        predictions = predict(self.valid) if out_of_fold is None else out_of_fold
        predicted = list(zip(self.valid, predictions, strict=True))
        scoring = self.task.score(predicted)
        entry = self._entry(scoring, self.task.score(predicted[i] for i in self._ranking))
        entry.record |= {
            "confusion": confusion(scoring),
            "confused_pairs": confused_pairs(scoring),
            "worst_classes": worst_classes(scoring),
            "mistakes": worst_mistakes(scoring, self.valid, predictions),
        }
        if self.test:
            predicted = list(zip(self.test, predict(self.test), strict=True))
            entry.record["test_metrics"] = self.task.score(predicted).metrics()
            unseen = [(row, prediction) for row, prediction in predicted if row_key(row) not in self.splits.learned]
            if len(unseen) < len(predicted) and any(self.splits.is_labelled(row) for row, _ in unseen):
                entry.record["test_metrics_without_overlap"] = self.task.score(unseen).metrics()
        return entry

    def _entry(self, given: Scoring, unseen: Scoring) -> Entry:
        """Make an entry whose scores are those of the rows as `given`, and that ranks by the `unseen` ones."""
        resampled, metrics = unseen.resampled(self.metric), given.metrics()
        own = given.resampled(self.metric) if self.overlap else resampled
        ends = interval(own, metrics[self.metric], len(self.valid), least_value(self.metric))
        record = Record(metrics=metrics, interval={self.metric: ends})
        if self.overlap:
            record["metrics_without_overlap"] = unseen.metrics()
        return Entry(record, resampled)

    def merit(self, entry: Entry) -> float:
        """Return the score that ranks a model."""
        return entry.record.get("metrics_without_overlap", entry.record["metrics"])[self.metric]

    def lead(self, first: Entry, second: Entry) -> Lead:
        """Return by how much `first` beats `second` on the rows that rank them."""
        assert first.resampled is not None and second.resampled is not None
        gap = self.merit(first) - self.merit(second)
        return {"value": gap, "interval": interval(first.resampled - second.resampled, gap, len(self._ranking), -1)}
