"""Seeded samples and splits of a task's rows."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from hf_pretrain.tasks.task import Row, Task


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
