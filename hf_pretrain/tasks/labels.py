"""A model's classes, and which of them the labels in a file mean."""

import copy
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from hf_pretrain.data.readers.examples import ClassName
from hf_pretrain.messages import UserError, log
from hf_pretrain.tasks.settings import LabelMap

WITHHELD = "-1"  # how the Hub's datasets mark a row whose label is withheld
_RARE = 0.05  # of the training labels; more -1 than this are a class
_TOLERATED_UNKNOWN = 0.1  # the fraction of labels that may be unknown before the two sets are taken not to fit


def _key(label: str) -> str:
    """Return the form in which labels are compared: `Positive` is `positive`, and fastText's `__label__a` is `a`."""
    return label.strip().casefold().removeprefix("__label__")


def _plain(label: str) -> str:
    """Return the label's key without a spreadsheet's decimals: `1.0` is `1`, but `1,000` is not."""
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", _key(label))


def is_whole(label: str) -> bool:
    return re.fullmatch(r"0|-?[1-9][0-9]*", _plain(label)) is not None


def _index(names: Iterable[str]) -> dict[str, str]:
    """Index the names by their keys, and also by their plain forms where no two share one."""
    by_key = {_key(name): name for name in names}
    forms = Counter(map(_plain, by_key))
    return {_plain(key): name for key, name in by_key.items() if forms[_plain(key)] == 1} | by_key


def _look_up(label: str, index: Mapping[str, str]) -> str | None:
    return index.get(_key(label), index.get(_plain(label)))


def _listed(labels: Iterable[str], most: int = 8) -> str:
    labels = list(labels)
    return ", ".join(labels[:most]) + (f" and {len(labels) - most} more" if len(labels) > most else "")


def renamed(labels: Iterable[str], label_map: LabelMap | None) -> dict[str, str]:
    """Return each label's name under `label_map`. An empty name means that the label is withheld."""
    new_names = {str(old): str(new) for old, new in (label_map or {}).items()}
    index = _index(new_names)
    return {label: label if (old := _look_up(label, index)) is None else new_names[old] for label in labels}


def learn_classes(counts: Counter[str], label_map: LabelMap | None) -> list[str]:
    """Return the class names in id order, each spelt as it usually is, given how often each training label occurs."""
    # A few -1 beside 0, 1 and 2 may be the end of a scale or the Hub's mark, and only the user knows which.
    negative = [label for label in counts if label.startswith("-")]
    is_doubtful = set(map(_plain, negative)) == {WITHHELD} and {"0", "1", "2"} <= set(map(_plain, counts))
    is_rare = sum(counts[label] for label in negative) < _RARE * counts.total()
    if is_doubtful and is_rare and WITHHELD not in _index(map(str, label_map or ())):
        raise UserError(
            "A few labels are -1. If that is a class, add --set 'data.label_map={-1: -1}'; "
            """if it means no label, --set 'data.label_map={-1: ""}'."""
        )
    labels = list(filter(None, renamed((label for label, _ in counts.most_common()), label_map).values()))
    # pandas writes a column of whole numbers as 1.0 if it has a gap, so two files may spell one id in two ways.
    are_ids = all(re.fullmatch(r"-?\d+(\.0)?", label) for label in labels)
    spellings: dict[str, list[str]] = {}
    for label in sorted(labels, key=len) if are_ids else labels:
        spellings.setdefault(_plain(label) if are_ids else _key(label), []).append(label)
    if mixed := [" = ".join(group) for group in map(dict.fromkeys, spellings.values()) if len(group) > 1]:
        log.info(f"Labels that differ only in case or form are one class: {_listed(mixed)}.")
    names = [group[0] for group in spellings.values()]
    if all(isinstance(name, ClassName) for name in names):
        return [str(name) for name in sorted(names, key=lambda name: getattr(name, "index_in_source", 0))]
    if all(map(is_whole, names)):
        return sorted(map(str, names), key=lambda name: (int(_plain(name)), name))
    return sorted(map(str, names), key=_key)


def misnumbered(label: str, as_id: str | None, likely: str) -> UserError:
    """Return the error for a file whose `label` is the model's id of `as_id`, but evidently means `likely`."""
    return UserError(
        f"The data does not number its labels as the model does: {label} would be {as_id}, but looks like {likely}. "
        f"Say which is which: --set 'data.label_map={{{label}: {likely}, ...}}'"
    )


class LabelMatcher:
    """Matches by name, ignoring case; failing that, whole numbers from 0 are class ids.

    `commonest` is a class that outnumbers each of the others in any file, as the tag O does. Ids must bear that out.
    """

    def __init__(self, names: Sequence[str], label_map: LabelMap | None, commonest: str | None = None) -> None:
        self.names, self.label_map = list(names), label_map
        self._commonest = commonest
        self._by_key = _index(names)
        self._anonymous = all(re.fullmatch(rf"(label_)?{i}", _plain(name)) for i, name in enumerate(names))
        self._said: set[str] = set()

    def knowing(self, names: Iterable[str]) -> "LabelMatcher":
        """Return a matcher that accepts `names` too."""
        wider = copy.copy(self)
        wider._by_key = _index(names) | self._by_key
        return wider

    def match(self, counts: Counter[str], lenient: bool = False) -> dict[str, str | None]:
        """Return the class of each label: None if withheld, and the label itself if the model has no such class.

        Many unknown labels mean that the file's labels are other words for the classes, which only the user can say.
        If `lenient`, that is concluded only when no label is known.
        """
        labels = renamed(counts, self.label_map)
        keys = {_plain(label) for label in labels.values()}
        withheld = {"", WITHHELD} - set(map(_plain, self._by_key))
        if keys == {WITHHELD, "1"} or (keys == {WITHHELD, "0", "1"} and len(self.names) == 3):
            withheld = {""}  # one end of a scale
        scored = {old: new for old, new in labels.items() if _plain(new) not in withheld}
        classes = {old: _look_up(new, self._by_key) for old, new in scored.items()}
        if None in classes.values() and (by_id := self._as_ids(scored)) is not None:
            self._require_the_commonest(by_id, counts)
            classes = by_id
        unknown = [label for label, name in classes.items() if name is None]
        fraction = sum(counts[label] for label in unknown) / max(sum(counts[label] for label in scored), 1)
        if fraction == 1 or (fraction > _TOLERATED_UNKNOWN and not lenient):
            raise self._misfit(unknown)
        if unknown:
            self._say_once(log.warning, f"Labels that training never saw, which count as errors: {_listed(unknown)}.")
        return {label: (classes[label] or str(labels[label])) if label in scored else None for label in counts}

    def require_all(self, counts: Counter[str]) -> None:
        """Refuse even a rare label that is none of the classes."""
        if unknown := [label for label, name in self.match(counts).items() if name not in (None, *self.names)]:
            raise self._misfit(unknown)

    def class_of(self, names: Sequence[str]) -> list[str | None]:
        """Match another model's classes, which it learned through the same `label_map`."""
        matcher = LabelMatcher(self.names, None)
        matcher._said = self._said
        return list(matcher.match(Counter(names), lenient=True).values())

    def _misfit(self, unknown: list[str]) -> UserError:
        return UserError(
            f"The data's labels ({_listed(unknown)}) are not the model's ({_listed(self.names)}). Say which is "
            f"which: --set 'data.label_map={{{unknown[0]}: {self.names[0]}, ...}}'"
        )

    def _require_the_commonest(self, by_id: Mapping[str, str | None], counts: Counter[str]) -> None:
        if self._commonest is None:
            return
        most = max(counts[label] for label in by_id)
        leaders = [label for label in by_id if counts[label] == most]
        if self._commonest not in map(by_id.get, leaders):
            raise misnumbered(leaders[0], by_id[leaders[0]], self._commonest)
        self._commonest = None  # a file is matched whole at first, and a part of it may have other proportions

    def _as_ids(self, labels: Mapping[str, str]) -> dict[str, str | None] | None:
        if not self._anonymous and all(map(is_whole, self.names)):
            return None  # the classes are named by numbers, such as stars, so a number is a name
        if not self._anonymous and any(_look_up(label, self._by_key) for label in labels.values()):
            return None  # among names, a stray number is a slip, such as 0 for the tag O
        ids = {}
        for old, new in labels.items():
            if (name := _look_up(new, self._by_key)) in self.names:
                ids[old] = self.names.index(name)
            elif is_whole(new):
                ids[old] = int(_plain(new))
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

    def _say_once(self, say: Callable[[str], None], message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(message)
