"""What the readers are told, and what they yield. `where` names an example's file and line for messages.

A row that is read for prediction keeps its `record`, where the file has one for it.
"""

from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

from hf_pretrain.files.tables import Record

Label: TypeAlias = str | tuple[str, ...] | float | None


@dataclass(frozen=True)
class ReadOptions:
    """A column is given by its name, or by its number from 1. For questions, the pair is the passage."""

    text_column: str | None = None
    pair_column: str | None = None
    label_column: str | None = None  # or several 0/1 columns, as "a,b,c"
    encoding: str | None = None
    label_separator: str | None = None  # between several labels in one cell

    @property
    def columns(self) -> list[str | None]:
        return [self.text_column, self.pair_column, self.label_column, *str(self.label_column or "").split(",")]


class ClassName(str):
    """A value of a ClassLabel column. It is its name, because sources number the same classes differently."""

    index_in_source: int
    names: tuple[str, ...]

    def __new__(cls, index_in_source: int, names: tuple[str, ...]) -> Self:
        name = super().__new__(cls, names[index_in_source])
        name.index_in_source, name.names = index_in_source, names
        return name

    def __reduce__(self) -> tuple[type[Self], tuple[int, tuple[str, ...]]]:
        return type(self), (self.index_in_source, self.names)


@dataclass
class TextExample:
    text: str
    pair: str | None
    label: Label  # a class, several classes, a number, or None for an unlabelled row
    where: str
    id: str | None
    record: Record | None = field(default=None, compare=False, repr=False)


@dataclass
class TaggedSentence:
    words: list[str]
    tags: list[str] | None  # one for each word, as written
    where: str
    id: str | None = field(default=None, compare=False)
    record: Record | None = field(default=None, compare=False, repr=False)
    raw: str | None = field(default=None, compare=False)  # the running text that the words were cut from, if any
    parts: list[int] | None = field(default=None, compare=False)  # how many `words` each word became, if any was cut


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
    record: Record | None = field(default=None, compare=False, repr=False)


def texts_of(row: TextExample | TaggedSentence | Question) -> list[str]:
    if isinstance(row, Question):
        return [row.context, row.question]
    if isinstance(row, TaggedSentence):
        return [" ".join(row.words)]
    return [row.text, row.pair or ""]


def length_of(row: Any) -> int:
    """About how many characters it has."""
    if isinstance(row, TextExample):
        return len(row.text) + len(row.pair or "")
    return len(row.context) if isinstance(row, Question) else 6 * len(row.words)
