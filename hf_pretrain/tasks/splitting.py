"""Which of a task's rows are trained on, and which are scored: seeded samples and splits."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from hf_pretrain.files.sources import Source
from hf_pretrain.messages import UserError, log
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.task import Row, Task
from hf_pretrain.training.arguments import RunArguments


class Splits(NamedTuple):
    task: Task[Any]  # as learned from the training rows
    train: list[Any]
    valid: list[Any]
    mismatched: list[Any]  # MNLI's second validation split
    test: list[Any]


@dataclass(frozen=True)
class LabelledData:
    """All rows of a run's sources, by the name of their split."""

    task_class: type[Task[Any]]
    settings: TaskSettings
    rows: dict[str, list[Any]]

    @classmethod
    def read(cls, task_class: type[Task[Any]], settings: TaskSettings, sources: Mapping[str, Source]) -> Self:
        rows = {}
        for name, source in sources.items():
            rows[name] = list(task_class.read(source, settings))
            settings = task_class.settings_after(settings, rows[name])
        return cls(task_class, settings, rows)

    def identity(self) -> dict[str, str]:
        """A hash of each split, for run.json."""
        hashes = {}
        for name, rows in self.rows.items():
            digest = hashlib.sha256()
            for row in rows:
                digest.update(ascii((self.task_class.text(row), self.task_class.label(row, self.settings))).encode())
            hashes[f"the {name} data"] = digest.hexdigest()[:24]
        return hashes

    def split(self, seed: int) -> Splits:
        """The rows to train on and to score, with a word about each that is left out or that flatters the score."""
        given = self.rows["train"]
        labelled = [row for row in given if self.task_class.label(row, self.settings) is not None]
        if not labelled:
            raise UserError("No training row has a label. Check the file, or name the column with data.label_column.")
        task = self.task_class.learn(self.settings, labelled)
        train = task.trainable(labelled)
        if left_out := len(given) - len(train):
            log.warning(f"{left_out:,} of {len(given):,} training rows have no usable label, and are left out.")
        valid = self.rows.get("valid", [])
        if "valid" not in self.rows:
            train, valid = hold_out(self.task_class, train, self.settings.valid_share, seed)
            count = f"{len(valid):,}" if valid else "no"
            log.info(f"Holding out {count} training rows to score on; --valid gives your own.")
        return self.splits_with(task, sample(train, self.settings.max_train_rows, seed), valid, seed)

    def splits_with(self, task: Task[Any], train: list[Any], valid: list[Any], seed: int) -> Splits:
        valid = sample(valid, self.settings.max_valid_rows, seed)
        mismatched = sample(self.rows.get("mismatched", []), self.settings.max_valid_rows, seed)
        test = self.rows.get("test", [])
        _warn_of_leaks(task, valid, "validation", train, "training")
        if test:
            task.dry_run(test)
            _warn_of_leaks(task, test, "test", train + valid, "training or validation")
        return Splits(task, train, valid, mismatched, test)


def _warn_of_leaks(task: Task[Any], scored: list[Any], split: str, seen: list[Any], seen_in: str) -> None:
    texts = {task.text(row) for row in seen}
    if leaked := [row for row in scored if task.text(row) in texts]:
        log.warning(
            f"{len(leaked):,} of {len(scored):,} {split} rows are in the {seen_in} data too, which flatters the score "
            f"(the first is {leaked[0].where})."
        )


def data_seed(training: Mapping[str, Any]) -> int:
    given = (training.get("data_seed"), training.get("seed"), RunArguments.seed)
    return next(seed for seed in given if seed is not None)


def sample(rows: list[Row], most: int | None, seed: int) -> list[Row]:
    if most is None or len(rows) <= most:
        return rows
    chosen = np.random.default_rng(seed).choice(len(rows), most, replace=False)
    return [rows[i] for i in np.sort(chosen)]


def hold_out(task: type[Task[Row]], rows: list[Row], fraction: float, seed: int) -> tuple[list[Row], list[Row]]:
    """Training and validation rows, alike in their labels. Repeats of a text stay together, and no class leaves whole.

    The groups are shuffled, sorted by stratum, and taken at even intervals, which works for numbers as for classes.
    """
    members: dict[Any, list[int]] = defaultdict(list)
    for i, row in enumerate(rows):
        members[task.group(row)].append(i)
    groups = list(members.values())
    groups = [groups[i] for i in np.random.default_rng(seed).permutation(len(groups))]
    groups.sort(key=lambda group: task.stratum(rows[group[0]]))
    left = Counter(repr(task.stratum(row)) for row in rows)
    has_classes = len(left) < len(rows) / 2
    held: set[int] = set()
    owed = 0.0  # rows that the validation side is short of
    for group in groups:
        owed += fraction * len(group)
        stratum = repr(task.stratum(rows[group[0]]))
        leaves_rows = len(held) + len(group) < len(rows)
        leaves_its_class = not has_classes or left[stratum] > len(group)
        if leaves_rows and leaves_its_class and owed >= len(group) / 2:
            held.update(group)
            left[stratum] -= len(group)
            owed -= len(group)
    train = [row for i, row in enumerate(rows) if i not in held]
    valid = [row for i, row in enumerate(rows) if i in held]
    return train, valid
