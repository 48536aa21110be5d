"""A table, whatever it was stored as: named columns, and rows that know where they came from."""

import datetime
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from hf_pretrain.data.predicted import find_predicted
from hf_pretrain.runtime.rows import encodable

if TYPE_CHECKING:
    import pyarrow as pa

Cells = dict[str, Any]  # by their columns' names

SAMPLE_ROWS = 1000
_FORMULA = re.compile(r"'*(?![-+][\d.,]*([eE][-+]?\d+)?$)\s*[-+=@]")  # as a spreadsheet tells one. A number is none.


class Row(NamedTuple):
    number: int  # of the line, row or record, from 1, as an editor shows it
    cells: Sequence[Any]  # one for each column


class ArrowCells(list[object]):
    """A row's cells that know where they lie in an Arrow table, whose types say more than Python's values do."""

    __slots__ = ("position", "table")

    def __init__(self, cells: Iterable[object], table: "pa.Table", position: int) -> None:
        super().__init__(cells)
        self.table, self.position = table, position


class Record(NamedTuple):
    """A row as the user gave it, to be written out again beside its prediction."""

    columns: Sequence[str]
    cells: Sequence[object]
    origin: ArrowCells | None = None  # of the first cells, where they came from Arrow


class DerivedCells(list[object]):
    """Cells that were worked out from a row of another table, which `record` keeps as the user gave it."""

    __slots__ = ("record",)

    def __init__(self, cells: Iterable[object], record: Record) -> None:
        super().__init__(cells)
        self.record = record


@dataclass
class Table:
    name: str
    columns: list[str]  # an empty name where the file has none
    rows: Callable[[], Iterator[Row]]  # each call starts from the top
    unit: str = "line"
    class_names: Mapping[int, tuple[str, ...]] = field(default_factory=dict)  # of ClassLabel columns, by position
    aside: frozenset[int] = frozenset()  # columns that are no data: a DataFrame's index, a tool's bookkeeping
    annotated: Sequence[int] = ()  # the columns that hold the annotators' work, where a tool's layout tells
    may_have_escapes: bool = False  # whether a cell may still have the ' that keeps a spreadsheet from running it

    @cached_property
    def sample(self) -> list[Row]:
        return list(itertools.islice(self.rows(), SAMPLE_ROWS))

    def filled(self, column: int) -> list[object]:
        """Return the first cells of a column that hold something, however late they come."""
        cells = [row.cells[column] for row in self.sample if _is_filled(row.cells[column])]
        if cells or len(self.sample) < SAMPLE_ROWS:
            return cells
        return list(itertools.islice(filter(_is_filled, (row.cells[column] for row in self.rows())), SAMPLE_ROWS))

    @cached_property
    def predicted(self) -> frozenset[int]:
        """The columns that `predict` wrote."""
        return find_predicted(self.columns, lambda column: list(map(cell_text, self.filled(column))))

    @property
    def not_guessed(self) -> frozenset[int]:
        """The columns that are read only if the user names them."""
        return self.predicted | self.aside

    def free_columns(self, taken: Collection[int | None] = ()) -> list[int]:
        """List the columns among which a role that the user left open may be looked for."""
        left_out = self.not_guessed.union(taken, self.annotated)
        return [column for column in range(len(self.columns)) if column not in left_out]

    def named_rows(self) -> Iterator[tuple[Row, Cells]]:
        titles = list(map(self.title, range(len(self.columns))))
        return ((row, dict(zip(titles, row.cells, strict=True))) for row in self.rows())

    def derived(
        self, rows: Sequence[tuple[Row, Cells]], aside: Collection[str] = (), annotated: Collection[str] = ()
    ) -> "Table":
        """Make a table in which each of these rows has the cells beside it, and keeps its place and its record."""
        columns = list(dict.fromkeys(name for _, cells in rows for name in cells))
        made = [Row(row.number, DerivedCells(map(cells.get, columns), self.record(row))) for row, cells in rows]
        return replace(
            self,
            columns=columns,
            rows=lambda: iter(made),
            class_names={
                columns.index(self.title(i)): own for i, own in self.class_names.items() if self.title(i) in columns
            },
            aside=frozenset(i for i, name in enumerate(columns) if name in (*aside, *map(self.title, self.aside))),
            annotated=[i for i, name in enumerate(columns) if name in annotated],
        )

    def record(self, row: Row) -> Record:
        return row.cells.record if isinstance(row.cells, DerivedCells) else Record(self.columns, row.cells)

    def where(self, row: Row) -> str:
        return f"{self.name}, {self.unit} {row.number}"

    def title(self, column: int) -> str:
        """Return what a message calls the column, and what a setting may call it."""
        return self.columns[column] or str(column + 1)

    def lasting_name(self, column: int) -> str:
        """Return what a checkpoint calls the column. A number means the same only in a table of the same width."""
        return self.columns[column] or f"{column + 1} of {len(self.columns)}"


def name_key(name: str) -> str:
    """Drop a name's case, spacing and punctuation, so that `Sentence 1` and `sentence_1` are the same."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def cell_text(cell: object) -> str:
    """Spell a cell as its author would type it. Typed formats make 1.0 of a 1, and NaN of a gap."""
    if isinstance(cell, str):
        return encodable(cell)
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime.datetime) and str(cell).endswith(" 00:00:00"):  # with no zone, and no nanosecond
        return cell.date().isoformat()
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return str(cell)


def escaped(text: str) -> str:
    """Put a ' before text that a spreadsheet would run as a formula, and before text that looks so escaped."""
    return f"'{text}" if _FORMULA.match(text) else text


def unescaped(text: str) -> str:
    """Undo `escaped`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def _is_filled(cell: object) -> bool:
    return bool(cell) if isinstance(cell, list | dict) else cell_text(cell).strip() not in ("", "[]")


def is_blank(cells: Sequence[object]) -> bool:
    return not any(cell_text(cell).strip() for cell in cells)
