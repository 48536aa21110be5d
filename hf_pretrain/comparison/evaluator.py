"""The one split on which all candidates are trained and scored, and what is measured of each."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from hf_pretrain.comparison.confusion import confused_pairs, confusion, worst_classes
from hf_pretrain.comparison.mistakes import worst_mistakes
from hf_pretrain.files.sources import Source
from hf_pretrain.messages import UserError
from hf_pretrain.tasks.kinds import TASKS
from hf_pretrain.tasks.readers.examples import texts_of
from hf_pretrain.tasks.scoring import Scoring, interval
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.splitting import LabelledData
from hf_pretrain.tasks.task import Prediction
from hf_pretrain.text import chinese

Predict = Callable[[list[Any]], list[Prediction]]


@dataclass
class Entry:
    record: dict[str, Any]  # what results.json holds of a candidate
    resampled: np.ndarray | None = None  # its main metric on each bootstrap resample; None if it failed


class Evaluator:
    """The rows are chosen as `finetune` chooses them, so each of its runs with the same settings meets the same."""

    def __init__(self, settings: TaskSettings, sources: dict[str, Source], seed: int) -> None:
        assert settings.task is not None
        data = LabelledData.read(TASKS[settings.task].task, settings, sources)
        self.identity = data.identity()
        splits = data.split(seed)
        self.task, self.train, held_out = splits.task, splits.train, splits.valid
        self.test = splits.test
        scored = {self.task.group(row) for row in held_out + self.test}
        self._unscored = [row for row in data.rows["train"] if self.task.group(row) not in scored] or self.train
        valid = [row for row in held_out if self.task.label(row, settings) is not None]
        if not valid:
            raise UserError("There are no labelled rows to score on. Give more training rows, or --valid.")
        trial = self.task.dry_run(valid)
        self._constant = replace(trial, guesses=trial.constant)
        self.valid = [row for i, row in enumerate(valid) if i not in trial.withheld]
        self.metric = next(iter(self._constant.metrics()))

    def own_text(self) -> Iterator[str]:
        """The training file as a corpus, each distinct text a document. The rows that are scored are no part of it."""
        for text in dict.fromkeys(text for row in self._unscored for text in texts_of(row)):
            yield f"{text}\n\n"

    def reads_chinese_by_character(self) -> bool:
        """Whether it has no spaces or, as in many tagged files, a space after every character."""
        text = "".join(islice(self.own_text(), 1000))
        found = chinese.census(text)
        all_spaced = found.characters > 0 and not re.search(f"[{chinese.HAN}]{{2}}", text)
        return found.unsegmented or all_spaced

    def majority(self) -> Entry:
        entry = self._entry(self._constant)
        entry.record |= {"parameters": 0, "megabytes": 0.0, "seconds": 0.0}
        if self.test:
            entry.record["test_metrics"] = self.task.dry_run(self.test).baseline()
        return entry

    def evaluate(self, predict: Predict) -> Entry:
        predictions = predict(self.valid)
        scoring = self.task.score(zip(self.valid, predictions, strict=True))
        entry = self._entry(scoring)
        entry.record |= {
            "confusion": confusion(scoring),
            "confused_pairs": confused_pairs(scoring),
            "worst_classes": worst_classes(scoring),
            "mistakes": worst_mistakes(scoring, self.valid, predictions),
        }
        if self.test:
            entry.record["test_metrics"] = self.task.score(zip(self.test, predict(self.test), strict=True)).metrics()
        return entry

    def _entry(self, scoring: Scoring) -> Entry:
        resampled = scoring.resampled(self.metric)
        record = {"metrics": scoring.metrics(), "interval": {self.metric: interval(resampled)}}
        return Entry(record, resampled)

    def lead(self, first: Entry, second: Entry) -> dict[str, Any]:
        """By how much `first` beats `second`, with the paired bootstrap's 95% interval."""
        assert first.resampled is not None and second.resampled is not None
        gap = first.record["metrics"][self.metric] - second.record["metrics"][self.metric]
        return {"value": gap, "interval": interval(first.resampled - second.resampled)}
