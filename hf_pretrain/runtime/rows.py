"""The rows of each task. `where` names a row's file and line for messages.

A row that is read for prediction keeps its `record`, where the file has one for it. A labelled row knows the
`columns` that it came from, by what they were for.
"""

import math
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias, TypeVar

if TYPE_CHECKING:
    from hf_pretrain.data.tables import Record

Label: TypeAlias = str | tuple[str, ...] | float | None

_ROWS_AT_ONCE = 2048  # predicted together, so that like lengths meet while memory stays level
_CHARACTERS_AT_ONCE = 1 << 22


@dataclass
class TextExample:
    text: str
    pair: str | None
    label: Label  # a class, several classes, a number, or None for an unlabelled row
    where: str
    id: str | None
    record: "Record | None" = field(default=None, compare=False, repr=False)
    path: str | None = field(default=None, compare=False, repr=False)  # where a whole file is one row
    columns: dict[str, str] | None = field(default=None, compare=False, repr=False)
    sheet: str | None = field(default=None, compare=False, repr=False)


@dataclass
class TaggedSentence:
    words: list[str]
    tags: list[str] | None  # one for each word, as written
    where: str
    id: str | None = field(default=None, compare=False)
    record: "Record | None" = field(default=None, compare=False, repr=False)
    raw: str | None = field(default=None, compare=False)  # the running text that the words were cut from, if any
    columns: dict[str, str] | None = field(default=None, compare=False, repr=False)
    sheet: str | None = field(default=None, compare=False, repr=False)


@dataclass
class Answer:
    text: str
    start: int | None  # context[start : start + len(text)] == text; None if the text is not in the passage


@dataclass
class Question:
    question: str
    context: str
    answers: list[Answer] | None  # empty if the passage has no answer, None if unlabelled
    where: str
    id: str | None = field(default=None, compare=False)
    record: "Record | None" = field(default=None, compare=False, repr=False)
    columns: dict[str, str] | None = field(default=None, compare=False, repr=False)
    sheet: str | None = field(default=None, compare=False, repr=False)


Example: TypeAlias = TextExample | TaggedSentence | Question
Row = TypeVar("Row", bound=Example)


def texts_of(row: Example) -> list[str]:
    if isinstance(row, Question):
        return [row.context, row.question]
    if isinstance(row, TaggedSentence):
        return [" ".join(row.words)]
    return [row.text, row.pair or ""]


def length_of(row: Example) -> int:
    """Estimate how many characters a row has."""
    if isinstance(row, TextExample):
        return len(row.text) + len(row.pair or "")
    return len(row.context) if isinstance(row, Question) else 6 * len(row.words)


def chunks_of(rows: Iterable[Row], size: int = _ROWS_AT_ONCE) -> Iterator[list[Row]]:
    """Yield lists of `size` rows, or of fewer long ones."""
    chunk, characters = [], 0
    for row in rows:
        chunk.append(row)
        characters += length_of(row)
        if len(chunk) == size or characters > _CHARACTERS_AT_ONCE:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


def is_missing(value: object) -> bool:
    """Tell whether a value is None, or what pandas puts in a gap."""
    library = sys.modules.get("pandas")
    is_nan = isinstance(value, float) and math.isnan(value)
    return value is None or is_nan or (library is not None and value is library.NA)


def encodable(text: str) -> str:
    """Replace each half of a surrogate pair. JSON can spell one, as in a tweet cut in mid-emoji; no tokenizer can."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)
