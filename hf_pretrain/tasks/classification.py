"""One class, or any number of them, for a text or a pair. NLI is classification of pairs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Self, cast

import numpy as np

from hf_pretrain.data.readers.examples import Label, TextExample
from hf_pretrain.data.readers.labels import is_number
from hf_pretrain.data.tables import name_key
from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime.classes import Prediction
from hf_pretrain.runtime.kinds import ClassAnswers
from hf_pretrain.tasks.glue import GLUE
from hf_pretrain.tasks.labels import is_whole, learn_classes, renamed
from hf_pretrain.tasks.scoring import Scoring
from hf_pretrain.tasks.sequence import SequenceTask
from hf_pretrain.tasks.settings import TaskSettings

_SHOWN_CLASSES = 12


def _as_tuple(label: Label) -> tuple[str, ...]:
    return label if isinstance(label, tuple) else (cast(str, label),)


def _count(labels: Iterable[Label]) -> Counter[str]:
    return Counter(name for label in labels for name in _as_tuple(label))


def _refuse_joined_labels(counts: Counter[str], rows: list[TextExample]) -> None:
    """Refuse a label such as `0,1` beside `0` and `1`. It is probably two labels, but only the user knows."""
    for separator in ",;|#" if rows and rows[0].columns else ",;|":  # doccano's; in ATIS's `label`, it makes a class
        parts = {label: [part.strip() for part in label.split(separator)] for label in counts if separator in label}
        if joined := next((label for label, own in parts.items() if all(part in counts for part in own)), None):
            where = next(row.where for row in rows if joined in _as_tuple(row.label))
            raise UserError(
                f"{where}: the label {joined} is made of other labels. If it means several, add --set "
                f"'data.label_separator={separator}'; if it is a class of its own, --set data.label_separator=''."
            )


class Classification(SequenceTask, ClassAnswers):
    label_kind = "class"

    @classmethod
    def learn(cls, settings: TaskSettings, rows: list[TextExample], listed: Sequence[str] = ()) -> Self:
        """Find the classes of `rows`. Those that the user has `listed` come first, and need no row."""
        counts = _count(row.label for row in rows)
        if settings.label_separator is None:
            _refuse_joined_labels(counts, rows)
        glue = GLUE.get(settings.glue or "")
        classes = glue.classes if glue else learn_classes(counts, settings.label_map)
        if listed:
            are_ids = all(map(is_whole, classes)) and not any(map(is_whole, listed))
            folded = {name.casefold() for name in listed}
            unlisted = [] if are_ids else [name for name in classes if name.casefold() not in folded]
            if unlisted:
                log.warning(f"These labels are not in --classes, and are classes of their own: {', '.join(unlisted)}.")
            classes = [*listed, *unlisted]
        multi_label = any(len(_as_tuple(row.label)) != 1 for row in rows)
        problem_type = "multi_label_classification" if multi_label else "single_label_classification"
        task = cls(settings, classes, problem_type, lenient=True)
        if not listed:
            task._require_learnable(counts, rows)
        shown = [f"{i} = {name}" for i, name in enumerate(classes[:_SHOWN_CLASSES])]
        more = ", ..." if len(classes) > _SHOWN_CLASSES else ""
        log.info(f"{len(classes)} classes{', any number a row' if multi_label else ''}: {', '.join(shown)}{more}")
        return task

    def _require_learnable(self, counts: Counter[str], rows: list[TextExample]) -> None:
        found = set(self.matcher.match(counts).values()) - {None}
        if len(found) < 2:
            raise UserError(
                f"Every training row has the label {next(iter(found), 'none')}, and a classifier needs two classes. "
                "Check the file, or name the right column with data.label_column."
            )
        if len(found) <= max(50, len(rows) / 2) or self.multi_label:
            return
        crowded = f"There are {len(found):,} classes in {len(rows):,} rows"
        column = (rows[0].columns or {}).get("label", "label")
        is_meant = self.settings.label_column is not None or name_key(column) in ("label", "labels")
        are_numbers = all(map(is_number, self.classes))
        if are_numbers and not is_meant:
            raise UserError(f"{crowded}. Name the right column with data.label_column, or use the recipe `regression`.")
        advice = " To predict a number, use the recipe `regression`." if are_numbers else ""
        log.warning(f"{crowded}, so most have only a row or two to learn from.{advice}")

    @staticmethod
    def stratum(row: TextExample) -> list[str]:
        return sorted(label.casefold() for label in _as_tuple(row.label))

    def _matched(self, labels: list[Label], lenient: bool) -> list[list[Any]]:
        """Return the classes that each label means, with None for one that is withheld."""
        classes = self.matcher.match(_count(labels), lenient)
        return [[classes[name] for name in _as_tuple(label)] for label in labels]

    def trainable(self, rows: list[TextExample]) -> list[TextExample]:
        matched = self._matched([row.label for row in rows], lenient=False)
        return [row for row, names in zip(rows, matched, strict=True) if self.class_ids.keys() >= set(names)]

    def in_scope(self, labels: list[Label]) -> list[bool | None]:
        """Tell of each label whether the model has a class for it, or None if it is withheld.

        Of several labels on a row, one known is enough, and so is having none.
        """
        counts = _count(label for label in labels if label is not None)
        names = [name for name in renamed(counts, self.settings.label_map).values() if name and not is_whole(name)]
        classes = self.matcher.knowing(names).match(counts, lenient=True)  # a number may be an id
        matched = [[None] if label is None else [classes[name] for name in _as_tuple(label)] for label in labels]
        return [None if None in own else not own or any(map(self.class_ids.__contains__, own)) for own in matched]

    def label_ids(self, rows: list[TextExample]) -> list[list[int]]:
        """Return the class ids of each trainable row."""
        matched = self._matched([row.label for row in rows], lenient=False)
        return [[self.class_ids[name] for name in names] for names in matched]

    def indicators(self, ids: list[list[int]]) -> np.ndarray:
        """Return an array of [rows, classes], with a 1 at each of a row's `ids`."""
        indicators = np.zeros((len(ids), len(self.classes)), np.float32)
        for target, own in zip(indicators, ids, strict=True):
            target[own] = 1
        return indicators

    def targets(self, rows: list[TextExample]) -> list[int] | list[np.ndarray]:
        ids = self.label_ids(rows)
        return list(self.indicators(ids)) if self.multi_label else [own[0] for own in ids]

    def confidences(self, prediction: Prediction) -> list[float]:
        return prediction["score"] if self.multi_label else [prediction["score"]]

    def any_guess(self, label: object) -> str | list[str]:
        return [] if self.multi_label else self.classes[0]

    def scoring(self, guesses: list[Any], labels: list[Label]) -> Scoring:
        from hf_pretrain.tasks.metrics import ClassMetric, MultiLabelMetric

        matched = self._matched(labels, self.lenient)
        withheld = frozenset(i for i, names in enumerate(matched) if None in names)
        guesses = [guess for i, guess in enumerate(guesses) if i not in withheld]
        gold = [names for names in matched if None not in names]
        counts = Counter(name for names in gold for name in names)
        if self.multi_label:
            usual = [name for name, count in counts.items() if count > len(gold) / 2]
            note = "f1 pools all labels; accuracy needs every label of a row."
            return Scoring(MultiLabelMetric(), guesses, gold, [usual] * len(gold), note=note, withheld=withheld)
        if any(len(names) != 1 for names in gold):
            raise UserError("Some rows have several labels or none, but this model gives exactly one.")
        positive = self.classes[1] if len(self.classes) == 2 else None
        note = f"f1 is that of the class {positive}." if positive else "f1 is the mean over the classes."
        shows_f1 = self.official_metrics is None or "f1" in self.official_metrics
        return Scoring(
            ClassMetric(),
            guesses,
            labels=[names[0] for names in gold],
            constant=[name for name, _ in counts.most_common(1)] * len(gold),
            names=self.official_metrics,
            note=note if shows_f1 else None,
            options={"positive": positive},
            withheld=withheld,
        )
