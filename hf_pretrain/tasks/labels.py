"""A model's classes, and which of them the labels in a file mean."""

import copy
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hf_pretrain.messages import UserError, log
from hf_pretrain.tasks.readers import ClassName

WITHHELD = "-1"  # how the Hub's datasets mark a row whose label is withheld
_TOLERATED_UNKNOWN = 0.1  # the fraction of labels that may be unknown before the two sets are taken not to fit


def _key(label: str) -> str:
    """`Positive` is `positive`, a spreadsheet's `1.0` is `1`, and fastText's `__label__a` is `a`."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", label.strip().casefold().removeprefix("__label__"))


def _is_whole(label: str) -> bool:
    return re.fullmatch(r"0|-?[1-9][0-9]*", _key(label)) is not None


def _listed(labels: Iterable[str], most: int = 8) -> str:
    labels = list(labels)
    return ", ".join(labels[:most]) + (f" and {len(labels) - most} more" if len(labels) > most else "")


def renamed(labels: Iterable[str], label_map: Mapping[Any, Any] | None) -> dict[str, str]:
    spelt = {_key(str(old)): str(new) for old, new in (label_map or {}).items()}
    return {label: spelt.get(_key(label), label) for label in labels}


def learn_classes(counts: Counter[str], label_map: Mapping[Any, Any] | None) -> list[str]:
    """The class names in id order, for training labels that occur `counts` times. Each is spelt as it usually is."""
    spellings: dict[str, list[str]] = {}
    for label in renamed((label for label, _ in counts.most_common()), label_map).values():
        spellings.setdefault(_key(label), []).append(label)
    if mixed := [" = ".join(group) for group in map(dict.fromkeys, spellings.values()) if len(group) > 1]:
        log.info(f"Labels that differ only in case or form are one class: {_listed(mixed)}.")
    if {"0", "1", "2"} <= set(spellings) and [key for key in spellings if key.startswith("-")] == [WITHHELD]:
        del spellings[WITHHELD]  # beside 0 and 1 alone, it is more likely one end of a scale
    names = [group[0] for group in spellings.values()]
    if all(isinstance(name, ClassName) for name in names):
        return [str(name) for name in sorted(names, key=lambda name: getattr(name, "index_in_source", 0))]
    if all(map(_is_whole, names)):
        return sorted(map(_key, names), key=int)
    return sorted(map(str, names), key=_key)


class LabelMatcher:
    """Matches by name, ignoring case; failing that, whole numbers from 0 are class ids."""

    def __init__(self, names: Sequence[str], label_map: Mapping[Any, Any] | None) -> None:
        self.names, self.label_map = list(names), label_map
        self._by_key = {_key(name): name for name in names}
        self._anonymous = all(re.fullmatch(rf"(label_)?{i}", _key(name)) for i, name in enumerate(names))
        self._said: set[str] = set()

    def knowing(self, names: Iterable[str]) -> "LabelMatcher":
        """A matcher that accepts `names` too."""
        wider = copy.copy(self)
        wider._by_key = {_key(name): name for name in names} | self._by_key
        return wider

    def match(self, counts: Counter[str], lenient: bool = False) -> dict[str, str | None]:
        """The class of each label: None if withheld, and the label itself if the model has no such class.

        Many unknown labels mean that the file's labels are other words for the classes, which only the user can say.
        If `lenient`, that is concluded only when no label is known.
        """
        labels = renamed(counts, self.label_map)
        keys = {_key(label) for label in labels.values()}
        withheld = {WITHHELD} - set(self._by_key)
        if keys == {WITHHELD, "1"} or (keys == {WITHHELD, "0", "1"} and len(self.names) == 3):
            withheld = set()  # one end of a scale
        scored = {old: new for old, new in labels.items() if _key(new) not in withheld}
        classes = {old: self._by_key.get(_key(new)) for old, new in scored.items()}
        if None in classes.values() and (by_id := self._as_ids(scored)) is not None:
            classes = by_id
        unknown = [label for label, name in classes.items() if name is None]
        fraction = sum(counts[label] for label in unknown) / max(sum(counts[label] for label in scored), 1)
        if fraction == 1 or (fraction > _TOLERATED_UNKNOWN and not lenient):
            raise self._misfit(unknown)
        if unknown:
            self._say_once(log.warning, f"Labels that training never saw, which count as errors: {_listed(unknown)}.")
        return {label: (classes[label] or str(labels[label])) if label in scored else None for label in counts}

    def require_all(self, counts: Counter[str]) -> None:
        """Refuses even a rare label that is none of the classes."""
        if unknown := [label for label, name in self.match(counts).items() if name not in (None, *self.names)]:
            raise self._misfit(unknown)

    def class_of(self, names: Sequence[str]) -> list[str | None]:
        """For another model's classes, which it learned through the same `label_map`."""
        matcher = LabelMatcher(self.names, None)
        matcher._said = self._said
        return list(matcher.match(Counter(names), lenient=True).values())

    def _misfit(self, unknown: list[str]) -> UserError:
        return UserError(
            f"The data's labels ({_listed(unknown)}) are not the model's ({_listed(self.names)}). Say which is "
            f"which: --set 'data.label_map={{{unknown[0]}: {self.names[0]}, ...}}'"
        )

    def _as_ids(self, labels: Mapping[str, str]) -> dict[str, str | None] | None:
        if not self._anonymous and all(map(_is_whole, self.names)):
            return None  # the classes are named by numbers, such as stars, so a number is a name
        if not self._anonymous and any(_key(label) in self._by_key for label in labels.values()):
            return None  # among names, a stray number is a slip, such as 0 for the tag O
        ids = {}
        for old, new in labels.items():
            if self._by_key.get(_key(new)) in self.names:
                ids[old] = self.names.index(self._by_key[_key(new)])
            elif _is_whole(new):
                ids[old] = int(_key(new))
            elif isinstance(new, ClassName) and self._anonymous and len(new.names) == len(self.names):
                ids[old] = new.index_in_source
        if len(ids) < len(labels) or not all(0 <= i < len(self.names) for i in ids.values()):
            return None
        mapping = _listed(
            (f"{label} = {self.names[i]}" for label, i in sorted(ids.items(), key=lambda item: item[1])), 12
        )
        if self.label_map and all(old == new for old, new in labels.items()):
            self._say_once(log.warning, "None of the data's labels is in data.label_map.")
        self._say_once(log.info, f"Reading labels as class ids: {mapping}.")
        return {label: self.names[i] for label, i in ids.items()}

    def _say_once(self, say: Any, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(message)
