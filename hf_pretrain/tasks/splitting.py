"""Which of a task's rows are trained on, and which are scored: seeded samples and splits."""

import hashlib
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from hf_pretrain.messages import UserError, log
from hf_pretrain.tasks.task import Row, Task
from hf_pretrain.training.arguments import RunArguments


def data_seed(training: dict[str, Any]) -> int:
    given = (training.get("data_seed"), training.get("seed"), RunArguments.seed)
    return next(seed for seed in given if seed is not None)


def rows_fingerprint(task: Task[Any], rows: list[Any]) -> str:
    digest = hashlib.sha256()
    for row in rows:
        digest.update(ascii((task.text(row), task.label(row))).encode())
    return digest.hexdigest()[:24]


def choose_rows(task: Task[Any], rows: dict[str, list[Any]], seed: int) -> tuple[list[Any], list[Any]]:
    """The rows to train on and to score, with a word about each that is left out or that flatters the score."""
    settings = task.settings
    labelled = [row for row in rows["train"] if task.label(row) is not None]
    if not labelled:
        raise UserError("No training row has a label. Check the file, or name the column with data.label_column.")
    train = task.learn(labelled)
    if left_out := len(rows["train"]) - len(train):
        log.warning(f"{left_out:,} of {len(rows['train']):,} training rows have no usable label, and are left out.")
    if "valid" in rows:
        valid = rows["valid"]
    else:
        train, valid = split(task, train, settings.valid_share, seed)
        log.info(f"Holding out {len(valid):,} training rows to score on; --valid gives your own.")
    train, valid = sample(train, settings.max_train_rows, seed), sample(valid, settings.max_valid_rows, seed)
    seen = {task.text(row) for row in train}
    if shared := [row for row in valid if task.text(row) in seen]:
        log.warning(
            f"{len(shared):,} of {len(valid):,} validation rows are in the training data too, which flatters the score "
            f"(the first is {shared[0].where})."
        )
    return train, valid


def sample(rows: list[Row], most: int | None, seed: int) -> list[Row]:
    if most is None or len(rows) <= most:
        return rows
    return [rows[i] for i in np.sort(np.random.default_rng(seed).choice(len(rows), most, replace=False))]


def split(task: Task[Row], rows: list[Row], share: float, seed: int) -> tuple[list[Row], list[Row]]:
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
        owed += share * len(group)
        stratum = repr(task.stratum(rows[group[0]]))
        spare = len(held) + len(group) < len(rows) and (not has_classes or left[stratum] > len(group))
        if spare and owed >= len(group) / 2:
            held.update(group)
            left[stratum] -= len(group)
            owed -= len(group)
    return [row for i, row in enumerate(rows) if i not in held], [row for i, row in enumerate(rows) if i in held]
