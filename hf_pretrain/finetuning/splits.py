"""Which of a task's rows are trained on, and which may be scored.

One rule holds for `finetune`, `distill` and `compare`. No score, temperature, threshold, ranking or weight comes from a
row that we chose if the model, its ancestors or its teacher learned that row's label, or that of a repeat of it.
"""

import hashlib
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from hf_pretrain.data.readers.examples import Example, Row
from hf_pretrain.data.sources import Source
from hf_pretrain.data.splitting import group_key, row_key, sample
from hf_pretrain.messages import UserError, log
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.task import Task
from hf_pretrain.text.cache import digest
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.output import Workspace
from hf_pretrain.training.recipe import Section

ENOUGH_TO_SCORE = 30  # rows. Fewer can neither choose an epoch nor set a temperature.
FOLDS = 5
_ENOUGH_FOR_A_THRESHOLD = 200  # rows, from which the lowest 5% are known to within about 1.5 points


class Eligibility(NamedTuple):
    """What decides which rows may be scored. A command that makes several runs gives each the same."""

    learned: frozenset[int] = frozenset()  # the keys of the rows that the models it starts from have learned
    by_exact_text: bool = False  # for a run that began by holding out a share of the distinct texts, whatever they were
    label_map: dict[str, str] | None = None  # for a run that began by merging or dropping some labels unasked

    def identity(self) -> dict[str, str]:
        """Return what run.json compares: other learned rows would mean another split."""
        return {"data.learned_rows": digest(sorted(self.learned))}

    def record_in(self, folder: Workspace) -> None:
        folder.defaults("split", {"by_exact_text": self.by_exact_text, "label_map": self.label_map})


class Fold(NamedTuple):
    train: list[Example]
    valid: list[Example]


@dataclass(frozen=True)
class Splits:
    task: Task[Example]  # as learned from the training rows
    train: list[Example]
    valid: list[Example]
    mismatched: list[Example] = field(default_factory=list)  # MNLI's second validation split
    test: list[Example] = field(default_factory=list)
    folds: list[Fold] = field(default_factory=list)  # of the training rows, in place of validation rows
    learned: frozenset[int] = frozenset()  # the keys of the training rows, and of those that were learned before
    spare_folds: list[Fold] = field(default_factory=list)  # that make the rows we held out enough for a threshold

    @property
    def unseen_valid(self) -> list[Example]:
        """The labelled validation rows that may choose something: an epoch, a temperature, a weight or a rank."""
        return [row for row in self.valid if self.is_labelled(row) and row_key(row) not in self.learned]

    @property
    def scored(self) -> set[int]:
        """The keys of the labelled validation and test rows."""
        return {row_key(row) for row in (*self.valid, *self.mismatched, *self.test) if self.is_labelled(row)}

    def is_labelled(self, row: Example) -> bool:
        return self.task.label(row, self.task.settings) is not None


@dataclass(frozen=True)
class LabelledData:
    """All rows of a run's sources, by the name of their split."""

    task_class: type[Task[Example]]
    settings: TaskSettings
    rows: dict[str, list[Example]]
    classes: Mapping[str, str] = field(default_factory=dict)  # those that the user has listed, and their descriptions

    @classmethod
    def read(
        cls,
        task_class: type[Task[Example]],
        settings: TaskSettings,
        sources: Mapping[str, Source],
        classes: Mapping[str, str] | None = None,
    ) -> Self:
        rows: dict[str, list[Example]] = {"train": []} if classes else {}
        for name, source in sources.items():
            rows[name], settings = task_class.read_whole(source, settings)
        if "train" in rows:
            rows["train"] = as_reviewed(rows["train"], lambda row: task_class.label(row, settings) is not None)
        if classes and settings.pair is None:
            settings = replace(settings, pair=False)
        return cls(task_class, settings, rows, classes or {})

    def identity(self) -> dict[str, str]:
        """Return a hash of each split, for run.json."""
        hashes = {f"rows.{name}": deque(self.running_hashes(name), 1)[0] for name in self.rows}
        return hashes | ({"--classes": digest(list(self.classes.items()))} if self.classes else {})

    def running_hashes(self, split: str) -> Iterator[str]:
        """Yield the hash of none of a split's rows, of the first, of the first two, and so on."""
        hashed = hashlib.sha256()
        yield hashed.hexdigest()[:24]
        for row in self.rows[split]:
            hashed.update(ascii((self.task_class.text(row), self.task_class.label(row, self.settings))).encode())
            yield hashed.hexdigest()[:24]

    def split(self, seed: int, eligibility: Eligibility) -> Splits:
        """Choose the rows to train on and those to score, and say how."""
        given, settings = self.rows["train"], self.settings
        settings = replace(settings, label_map=settings.label_map or eligibility.label_map)
        labelled = [row for row in given if self.task_class.label(row, settings) is not None]
        if not labelled and not self.classes:
            raise UserError("No training row has a label. Check the file, or name the column with data.label_column.")
        task = self._learn(settings, labelled)
        train = task.trainable(labelled) if labelled else []
        if left_out := len(given) - len(train):
            log.warning(f"{left_out:,} of {len(given):,} training rows have no usable label, and are left out.")
        if not (train or "valid" in self.rows or "test" in self.rows):
            log.warning("There are no labelled rows, so there is no score. For one, give --valid.")
        if "valid" in self.rows or not train or not (settings.valid_share or settings.folds):
            return self.splits_with(task, train, self.rows.get("valid", []), seed, eligibility)

        groups = _eligible_groups(task, train, seed, eligibility)
        eligible = sum(map(len, groups))
        if eligible < len(train):
            log.info(f"{len(train) - eligible:,} of the {len(train):,} rows were learned before, and are not scored.")
        if not eligible:
            log.warning("No training row is new to the model, so there is no score. For one, give --valid.")
        is_too_few = settings.valid_share * eligible < ENOUGH_TO_SCORE and not eligibility.by_exact_text
        folds = FOLDS if settings.folds is None and is_too_few else settings.folds
        if not folds:
            train, valid = hold_out(task, train, groups, settings.valid_share)
            log.info(f"Holding out {len(valid):,} training rows to score on; --valid gives your own.")
            splits = self.splits_with(task, train, valid, seed, eligibility)
            return replace(splits, spare_folds=_spare_folds(splits, seed, eligibility)) if folds is None else splits
        splits = self.splits_with(task, train, [], seed, eligibility)
        groups = _eligible_groups(task, splits.train, seed, eligibility)  # of the sample, if there is one
        return replace(splits, folds=cut_into_folds(task, splits.train, groups, folds))

    def _learn(self, settings: TaskSettings, rows: list[Any]) -> Task[Any]:
        if not self.classes:
            return self.task_class.learn(settings, rows)
        if settings.task not in ("classification", "nli"):
            raise UserError(f"--classes is for the recipe `classification`, not for {settings.task}. Leave it out.")
        return Classification.learn(settings, rows, list(self.classes))

    def splits_with(
        self, task: Task[Example], train: list[Example], valid: list[Example], seed: int, eligibility: Eligibility
    ) -> Splits:
        """Take the samples that the settings ask for, and add the splits that are only scored."""
        train = sample(train, self.settings.max_train_rows, seed)
        valid = sample(valid, self.settings.max_valid_rows, seed)
        mismatched = sample(self.rows.get("mismatched", []), self.settings.max_valid_rows, seed)
        if test := self.rows.get("test", []):
            task.dry_run(test)
        return Splits(task, train, valid, mismatched, test, learned=eligibility.learned.union(map(row_key, train)))


def as_reviewed(rows: list[Row], is_labelled: Callable[[Row], bool] = lambda row: True) -> list[Row]:
    """Leave out each row whose text has a label in a file from `review`, other than those of the last such file."""
    sheet_of = {row_key(row): row.sheet for row in rows if row.sheet and is_labelled(row)}
    kept = [row for row in rows if sheet_of.get(row_key(row), row.sheet) == row.sheet] if sheet_of else rows
    if replaced := len(rows) - len(kept):
        log.info(
            f"{replaced:,} training rows give way to the same texts in a file from `review`, the last that has them."
        )
    return kept


def data_seed(training: Section) -> int:
    given = (training.get("data_seed"), training.get("seed"), RunArguments.seed)
    return next(seed for seed in given if seed is not None)


def _eligible_groups(task: Task[Example], rows: list[Example], seed: int, eligibility: Eligibility) -> list[list[int]]:
    """Return the numbers of the rows that stay together, for each group of which no row has been learned.

    They are shuffled and then sorted by stratum. Any that are taken at even intervals are thus alike in their labels,
    whether those are classes or numbers.
    """
    key: Callable[[Example], Hashable] = task.group if eligibility.by_exact_text else group_key
    members: dict[Hashable, list[int]] = defaultdict(list)
    for i, row in enumerate(rows):
        members[key(row)].append(i)
    groups = list(members.values())
    if eligibility.learned and not eligibility.by_exact_text:
        groups = [group for group in groups if eligibility.learned.isdisjoint(row_key(rows[i]) for i in group)]
    groups = [groups[i] for i in np.random.default_rng(seed).permutation(len(groups))]
    return sorted(groups, key=lambda group: task.stratum(rows[group[0]]))


def hold_out(task: Task[Row], rows: list[Row], groups: list[list[int]], fraction: float) -> Fold:
    """Hold out that `fraction` of the rows of `groups`. No class leaves whole."""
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
    return _fold(rows, held)


def cut_into_folds(task: Task[Example], rows: list[Example], groups: list[list[int]], count: int) -> list[Fold]:
    """Deal `groups` out to `count` folds. There are none if no model could be right about a row that it lacks.

    The only row of its class is scored like any other, as an error. The share of such rows is Good and Turing's
    estimate of the share of new rows whose class the training rows lack.
    """
    has_classes = task.problem_type == "single_label_classification"
    if has_classes and len({repr(task.stratum(row)) for row in rows}) == len(set(map(group_key, rows))):
        return []
    folds = [_fold(rows, {i for group in groups[start::count] for i in group}) for start in range(count)]
    return [fold for fold in folds if fold.train and fold.valid]


def _spare_folds(splits: Splits, seed: int, eligibility: Eligibility) -> list[Fold]:
    """Return the fewest folds of a classifier's training rows that, with its validation rows, can set a threshold."""
    train, missing = splits.train, _ENOUGH_FOR_A_THRESHOLD - len(splits.valid)
    if missing <= 0 or splits.task.problem_type != "single_label_classification":
        return []
    folds = cut_into_folds(splits.task, train, _eligible_groups(splits.task, train, seed, eligibility), FOLDS)
    return folds[: np.cumsum([len(fold.valid) for fold in folds]).searchsorted(missing) + 1]


def _fold(rows: list[Row], held: set[int]) -> Fold:
    return Fold([row for i, row in enumerate(rows) if i not in held], [row for i, row in enumerate(rows) if i in held])
