"""What the readers are told, and what they yield. `where` names an example's file and line for messages.

A row that is read for prediction keeps its `record`, where the file has one for it. A labelled row knows the
`columns` that it came from, by what they were for, and the name of its `sheet` if `review` wrote that file.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias, TypeVar

from hf_pretrain.data.predicted import SUGGESTION
from hf_pretrain.data.tables import Record, Table, name_key

Label: TypeAlias = str | tuple[str, ...] | float | None

_OF_REVIEW = {"text_column": "text", "pair_column": "text_pair", "label_column": "label"}


@dataclass(frozen=True)
class ReadOptions:
    """A column is given by its name, or by its number from 1. For questions, the pair is the passage."""

    text_column: str | None = None
    pair_column: str | None = None
    label_column: str | None = None  # or several 0/1 columns, as "a,b,c"
    encoding: str | None = None
    label_separator: str | None = None  # between several labels in one cell
    trained_columns: Mapping[str, str] | None = None  # those that the model learned from, by what they were for

    @property
    def columns(self) -> list[str | None]:
        return [self.text_column, self.pair_column, self.label_column, *str(self.label_column or "").split(",")]

    @property
    def known_columns(self) -> list[str | None]:
        """Every name by which a header can be recognised, beside the usual ones."""
        trained = (self.trained_columns or {}).values()
        return [*self.columns, *trained, *(name for names in trained for name in names.split(","))]

    def for_table(self, table: Table, **nouns: str) -> Self:
        """Set each column that the user left open to the one of training, if `table` has it.

        A file from `review` is given beside others. Where it lacks a column that the user names, its own is read.

        Args:
            table: The table to be read.
            nouns: For each option, such as `text_column`, what its column is called in `trained_columns`.
        """
        given = {name_key(str(name)) for name in self.columns if name}
        free = [i for i in range(len(table.columns)) if not given & {name_key(table.title(i)), str(i + 1)}]
        titles = {table.lasting_name(i): table.title(i) for i in free if i not in table.not_guessed}
        titles = {name_key(name): title for name, title in titles.items()} | titles  # as spelt, before any other case
        found = {}
        for option, noun in nouns.items():
            if (trained := (self.trained_columns or {}).get(noun)) and not getattr(self, option):
                names = [trained] if trained in titles else trained.split(",")
                columns = [titles.get(name) or titles.get(name_key(name), "") for name in names]
                if all(columns):
                    found[option] = ",".join(columns)
        if SUGGESTION in table.columns:
            for option, ours in _OF_REVIEW.items():
                asked = {name_key(name) for name in str(getattr(self, option)).split(",")}
                if getattr(self, option) and ours in table.columns and asked.isdisjoint(map(name_key, table.columns)):
                    found[option] = ours
        return replace(self, **found)  # type: ignore[arg-type]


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
    path: str | None = field(default=None, compare=False, repr=False)  # where a whole file is one row
    columns: dict[str, str] | None = field(default=None, compare=False, repr=False)
    sheet: str | None = field(default=None, compare=False, repr=False)


@dataclass
class TaggedSentence:
    words: list[str]
    tags: list[str] | None  # one for each word, as written
    where: str
    id: str | None = field(default=None, compare=False)
    record: Record | None = field(default=None, compare=False, repr=False)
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
    record: Record | None = field(default=None, compare=False, repr=False)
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
