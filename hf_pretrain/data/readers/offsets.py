"""Spans of a text, however a tool spells their labels and counts their ends."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

from hf_pretrain.data.readers.labels import clean, unpack
from hf_pretrain.data.readers.reading import Report
from hf_pretrain.data.tables import Table, cell_text

_SUFFIXES = ("", "_offset", "_char", "_idx", "_index", "_pos", "_position", "Offset", "Index", "Pos")
_ENDS = [(start + suffix, f"end{suffix}") for suffix in _SUFFIXES for start in ("start", "begin")]
_ENDS += [("char_start", "char_end")]
_BOTH_ENDS = ("span", "offset", "offsets", "pos", "position")
_LABELS = ("label", "labels", "type", "entity_type", "entity_group", "tag", "category", "entity")
_TEXTS = ("text", "word", "mention", "name", "entity", "value")
_WRAPPERS = ("entities", "result", "value", "points")  # spaCy's, Label Studio's two, and DataTurks'

# How much a character counts, given the next.
_UNITS: dict[str, Callable[[str, str], int]] = {
    "UTF-16 units": lambda character, _: 1 + (character > "\uffff"),
    "a Windows line end as one": lambda character, following: character + following != "\r\n",
    "bytes": lambda character, _: len(character.encode()),
}
_MISCOUNTED = re.compile(r"\r\n|[\U00010000-\U0010ffff]")  # by a browser
_WITHIN_A_WORD = re.compile(r"(?<=\w)\w")


class Span(NamedTuple):
    start: int
    end: int
    label: str
    text: str = ""  # where the file repeats it
    is_quoted: bool = True  # false where `text` may be another word for it, as Rasa's `value` may


def spans_in(value: object, labels: Sequence[object] = ()) -> list[Span | None]:
    """List the spans in a cell, once for each label, with None for what has the shape of one and cannot be read.

    Args:
        value: The cell, or a part of it.
        labels: Those that a record around `value` gives to all within it.
    """
    if isinstance(value, list | tuple):
        if not value or any(isinstance(item, list | tuple | Mapping) for item in value):
            return [span for item in value for span in spans_in(item, labels)]
        if len(value) == 3 and _whole(value[0]) is None:
            return [_span(value[1], value[2], value[0])]
        return [_span(*value) if len(value) == 3 or (len(value) == 4 and isinstance(value[3], str)) else None]
    if not isinstance(value, Mapping):
        return []
    key = next((key for key in _LABELS if value.get(key) is not None and not isinstance(value[key], Mapping)), None)
    if key:
        labels = (value[key] or [""]) if isinstance(value[key], list) else [value[key]]
    ends = [(value[start], value.get(end)) for start, end in _ENDS if start in value]
    ends += [value[name] for name in _BOTH_ENDS if _is_pair(value.get(name))]
    if ends:
        quote = next((name for name in _TEXTS if name != key and isinstance(value.get(name), str)), "")
        return [_span(*ends[0], label, value.get(quote), quote == "text") for label in labels or [""]]
    if wrapped := [span for name in _WRAPPERS for span in spans_in(value.get(name), labels)]:
        return wrapped
    return [  # CLUENER's {label: {text: [[start, end]]}}
        _span(pair[0], pair[1], label, text)
        for label, texts in value.items()
        for text, pairs in (texts.items() if isinstance(texts, Mapping) else ())
        for pair in (pairs if isinstance(pairs, list) else ())
        if _is_pair(pair)
    ]


def has_spans(cell: object) -> bool:
    """Tell whether a cell holds spans. A flat list of three, such as three words, is no list of spans."""
    cell = unpack(cell)
    return any(span and span.label for item in (cell if isinstance(cell, list) else [cell]) for span in spans_in(item))


def holds_spans(table: Table, column: int) -> bool:
    return any(map(has_spans, table.filled(column)))


def located(span: Span, text: str, where: str, report: Report) -> Span | None:
    """Give a span the offsets at which its own text stands in `text`. Return None if that is nowhere."""
    quote = _printed(span.text)
    if not quote:
        return span
    if span.start >= 0 and _printed(text[span.start : span.end]) == quote:
        return span._replace(end=min(span.end, len(text)))
    for reason, start, end in _other_readings(span, text):
        if _printed(text[start:end]) == quote:
            report.count(f"Spans that were moved to their text, because their offsets {reason}", where)
            return span._replace(start=start, end=min(end, len(text)))
    if not span.is_quoted:
        return span
    own, near = span.text.strip(), max(span.start, 0)
    found = [start for start in (text.rfind(own, 0, near + len(own)), text.find(own, near)) if start >= 0]
    if not found:
        return None
    report.count("Spans that were moved to the nearest place where their text stands", where)
    start = min(found, key=lambda start: abs(start - near))
    return span._replace(start=start, end=start + len(own))


def unit_counted(sample: Sequence[tuple[object, Span]]) -> str | None:
    """Tell by the ends of words what spans that quote nothing count, if not characters. Each is given with its text."""
    telling = [(text, span) for text, span in sample if isinstance(text, str) and _may_be_miscounted(span, text)]
    fits = {
        unit: sum(_is_whole_words(recounted(span, text, unit), text) for text, span in telling)
        for unit in (None, *_UNITS)
        if unit != "bytes"
    }
    best = max(fits, key=fits.__getitem__)
    return best if fits[best] > 0.8 * len(telling) else None


def recounted(span: Span, text: str, unit: str | None) -> Span:
    """Turn the offsets of a span that quotes nothing from this unit into characters."""
    if unit is None or not _may_be_miscounted(span, text):
        return span
    offsets = _offsets(text, unit)
    return span._replace(start=bisect_left(offsets, span.start), end=bisect_left(offsets, span.end))


def _may_be_miscounted(span: Span, text: str) -> bool:
    return not span.text and _MISCOUNTED.search(text) is not None


def _is_whole_words(span: Span, text: str) -> bool:
    splits_one = any(_WITHIN_A_WORD.match(text, end) for end in (span.start, span.end))
    return not splits_one and len(text[span.start : span.end].strip()) == span.end - span.start > 0


def _other_readings(span: Span, text: str) -> Iterator[tuple[str, int, int]]:
    for unit in _UNITS:
        offsets = _offsets(text, unit)
        yield f"count {unit}", bisect_left(offsets, span.start), bisect_left(offsets, span.end)
    yield "end on the last character, not after it", max(span.start, 0), span.end + 1


@lru_cache(maxsize=len(_UNITS))
def _offsets(text: str, unit: str) -> list[int]:
    return list(accumulate((_UNITS[unit](*pair) for pair in pairwise(f"{text} ")), initial=0))


def _printed(text: str) -> str:
    """Drop case and spacing. Label Studio leaves a span's line breaks out of its text, or spells them as `\\n`."""
    return "".join(text.replace("\\n", "").casefold().split())


def _is_pair(value: object) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and None not in map(_whole, value)


def _whole(value: object) -> int | None:
    text = cell_text(value).strip()
    return int(text) if text.removeprefix("-").isdecimal() else None


def _span(start: object, end: object, label: object, text: object = None, is_quoted: bool = True) -> Span | None:
    first, last = _whole(start), _whole(end)
    if first is None or last is None or label is None:
        return None
    return Span(first, last, clean(cell_text(label)), cell_text(text), is_quoted)
