"""What the readers are told, and the rows that they yield."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from hf_pretrain.data.predicted import SUGGESTION
from hf_pretrain.data.tables import Table, name_key
from hf_pretrain.runtime.rows import Answer as Answer
from hf_pretrain.runtime.rows import Example as Example
from hf_pretrain.runtime.rows import Label as Label
from hf_pretrain.runtime.rows import Question as Question
from hf_pretrain.runtime.rows import Row as Row
from hf_pretrain.runtime.rows import TaggedSentence as TaggedSentence
from hf_pretrain.runtime.rows import TextExample as TextExample
from hf_pretrain.runtime.rows import length_of as length_of
from hf_pretrain.runtime.rows import texts_of as texts_of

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
