"""From a cell to a class, several classes or a number."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Callable
from functools import cached_property
from typing import Any

from hf_pretrain.data.columns import nested_data
from hf_pretrain.data.readers.examples import ClassName, Label
from hf_pretrain.data.tables import Row, Table, cell_text, unescaped
from hf_pretrain.messages import UserError, log

_NO_LABEL = ("", "-")  # SNLI and OCNLI put a dash where their annotators disagreed
_FLAGS = {"1": True, "1.0": True, "true": True, "yes": True, "0": False, "0.0": False, "false": False, "no": False}


def _number_pattern(decimal_mark: str, thousands_mark: str) -> re.Pattern[str]:
    has_digit = rf"(?=[{decimal_mark}]?\d)"
    grouped = rf"[1-9]\d{{0,2}}([{thousands_mark} ]\d{{3}})+"  # a space may group the thousands too
    return re.compile(rf"[-+]?{has_digit}(\d*|{grouped})([{decimal_mark}]\d*)?([eE][-+]?\d+)?")


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}  # by decimal mark


def label_reader(
    table: Table, columns: list[int] | None, kind: str | None, separator: str | None
) -> Callable[[Row], Label]:
    """Return what reads a row's label from these columns. `kind` is `class` or `number`."""
    if columns is None:
        return lambda row: None
    if kind == "number":
        if len(columns) > 1:
            raise UserError("Regression predicts one number, but data.label_column names several columns.")
        return _NumberColumn(table, columns[0]).read
    if len(columns) > 1:
        return lambda row: _read_flags(table, row, columns)
    if length := _flag_list_length(table, columns[0]):
        log.info(f"{table.name}: each label is a 0 or a 1 for each of {length} classes, which are numbered from 0.")
        return lambda row: _read_flag_list(table, row, columns[0], length)
    return lambda row: _read_classes(table, row, columns[0], separator)


def unpack(cell: object) -> Any:
    """Return the list or dict that a cell spells, as JSON or as pandas writes it to CSV; any other cell as it is."""
    if not isinstance(cell, str) or not re.fullmatch(r"\s*(\[.*\]|\{.*\})\s*", cell, re.DOTALL):
        return cell
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        pass
    # NumPy prints a list as array([...], dtype=object) when it is nested, and without commas when it is not.
    text = re.sub(r"array\((\[.*?\])(,\s*dtype=[^)]+)?\)", r"\1", cell.strip(), flags=re.DOTALL)
    item_and_gap = r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+)(\s+(?=['"\d-]))?"""
    text = re.sub(item_and_gap, lambda match: match[1] + ("," if match[2] else ""), text)
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell
    return value if isinstance(value, list | dict) else cell


def class_name(table: Table, row: Row, column: int, value: object) -> str | None:
    """Return the name of one class or tag. None stands for the -1 with which the Hub hides a label."""
    if isinstance(value, list | dict):
        raise nested_data(table, row, column, "labels", "data.label_column")
    names = table.class_names.get(column)
    if names is None or not isinstance(value, int):
        return clean(cell_text(value))
    if value >= len(names):
        raise UserError(f"{table.where(row)}: class {value} is not one of the {len(names)} that the dataset names.")
    return ClassName(value, names) if value >= 0 else None


def clean(label: str) -> str:
    # An accent typed on a Mac is a character of its own, which would make a second class that looks the same.
    return unicodedata.normalize("NFC", label).strip()


def split_classes(text: str, separator: str | None) -> str | tuple[str, ...] | None:
    if text in _NO_LABEL:
        return None
    if not separator:
        return text
    names = [clean(name) for name in text.split(separator)]
    return tuple(name for name in names if name)


def _read_classes(table: Table, row: Row, column: int, separator: str | None) -> str | tuple[str, ...] | None:
    cell = row.cells[column]
    cell = unpack(unescaped(cell) if table.may_have_escapes and isinstance(cell, str) else cell)
    if isinstance(cell, dict) and all(_is_share(value) or not cell_text(value) for value in cell.values()):
        return _chosen_categories(cell)
    if isinstance(cell, list):
        names = [class_name(table, row, column, value) for value in cell]
        return None if None in names else tuple(filter(None, names))
    name = class_name(table, row, column, cell)
    if name is None or isinstance(name, ClassName):
        return name
    return split_classes(name, separator)


def _is_share(cell: object) -> bool:
    return any(0 <= number <= 1 for number in _readings(cell).values())


def _chosen_categories(scores: dict[str, object]) -> str | tuple[str, ...] | None:
    """Read spaCy's `cats`. A row with a gap there, and no class that is chosen, has no label."""
    known = {clean(str(name)): max(_readings(value).values()) for name, value in scores.items() if is_number(value)}
    chosen = tuple(name for name, score in known.items() if score >= 0.5)
    if not chosen and (not scores or len(known) < len(scores)):
        return None
    return chosen[0] if len(chosen) == 1 else chosen


def _read_flags(table: Table, row: Row, columns: list[int]) -> tuple[str, ...] | None:
    """Return the names of the columns that hold a 1. An empty cell is a 0, unless all are empty."""
    values = {table.title(column): cell_text(row.cells[column]).strip().lower() for column in columns}
    if all(value in (*_NO_LABEL, "-1") for value in values.values()):
        return None
    for name, value in values.items():
        if value and value not in _FLAGS:
            raise UserError(f"{table.where(row)}: {name} is {value}, but each of several label columns must be 0 or 1.")
    return tuple(name for name, value in values.items() if _FLAGS.get(value))


def _flag_list_length(table: Table, column: int) -> int | None:
    """Count the classes, if each cell has a 0 or a 1 for each, as `[0, 1, 1]` has."""
    cells = [unpack(row.cells[column]) for row in table.sample if cell_text(row.cells[column]).strip() not in _NO_LABEL]
    if not cells or column in table.class_names:
        return None
    if not all(_are_flags(cell) and len(cell) == len(cells[0]) for cell in cells):
        return None
    could_be_ids = len(cells[0]) < 2 or all(cell == [0, 1] for cell in cells)
    return None if could_be_ids else len(cells[0])


def _read_flag_list(table: Table, row: Row, column: int, length: int) -> tuple[str, ...] | None:
    """Return the positions of the 1s in a row's list, from 0."""
    if cell_text(row.cells[column]).strip() in _NO_LABEL:
        return None
    flags = unpack(row.cells[column])
    if not _are_flags(flags) or len(flags) != length:
        raise UserError(f"{table.where(row)}: the other rows have a list of {length} 0s and 1s, and this one does not.")
    return tuple(str(position) for position, flag in enumerate(flags) if flag)


def _are_flags(cell: object) -> bool:
    return isinstance(cell, list) and all(value in (0, 1) for value in cell)


def is_number(cell: object) -> bool:
    return bool(_readings(cell))


class _NumberColumn:
    def __init__(self, table: Table, column: int) -> None:
        self._table = table
        self._column = column

    def read(self, row: Row) -> float | None:
        cell = row.cells[self._column]
        text = cell_text(cell).strip()
        if text in _NO_LABEL:
            return None
        readings = _readings(cell)
        if isinstance(cell, dict):
            raise nested_data(self._table, row, self._column, "a number", "data.label_column")
        if not readings:
            raise UserError(
                f"{self._table.where(row)}: {self._table.title(self._column)} is {text[:40]}, which is not a number. "
                "Mend it, or leave it empty for a row with no label."
            )
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        mark = "," if "," in text else "."
        if (self._decimal_marks or {"."}) != {mark}:
            raise UserError(
                f"{self._table.where(row)}: {text} could be {min(readings.values(), key=abs):g} or "
                f"{max(readings.values(), key=abs):g}. Use decimal points, and no thousands separators."
            )
        return readings[mark]

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks of the numbers that can be read only one way, which settle the ones like 1,234."""
        every = (_readings(row.cells[self._column]) for row in self._table.rows())
        return {mark for readings in every if len(readings) == 1 for mark in readings}


def _readings(cell: object) -> dict[str, float]:
    """Return the cell's value under each decimal mark that fits it."""
    if isinstance(cell, int | float):
        return dict.fromkeys(_NUMBERS, float(cell)) if math.isfinite(cell) else {}
    text = unicodedata.normalize("NFKC", cell_text(cell)).replace("−", "-").strip()
    readings = {}
    for mark, pattern in _NUMBERS.items():
        if pattern.fullmatch(text):
            ungrouped = re.sub(rf"[^-+eE\d{mark}]", "", text)
            value = float(ungrouped.replace(",", "."))
            if math.isfinite(value):
                readings[mark] = value
    return readings
