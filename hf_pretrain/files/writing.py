"""Rows to a file, as they come. Cells keep their types where the format has any, and no text becomes a formula."""

import csv
import datetime
import math
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hf_pretrain.files.tables import Record, cell_text
from hf_pretrain.messages import UserError
from hf_pretrain.storage import to_json

_FORMULA = re.compile(r"(?![-+][\d.,]*([eE][-+]?\d+)?$)\s*[-+=@]")  # as a spreadsheet tells one. A number is none.
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")
_SHEET_ROWS, _CELL_CHARACTERS, _CELL_DIGITS = 1 << 20, 32_767, 15  # Excel's limits
_BATCH_ROWS = 4096


def _write_json_lines(path: Path, records: Iterable[Record]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        file.writelines(to_json(_by_name(record)) + "\n" for record in records)


def _write_delimited(path: Path, records: Iterable[Record], delimiter: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        for cells in _grid(records):
            writer.writerow(f"'{text}" if _FORMULA.match(text) else text for text in map(_as_text, cells))


def _write_workbook(path: Path, records: Iterable[Record]) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    def typed(value: Any, row: int) -> Any:
        if _fits_a_cell(value):
            return value
        text = _NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", _as_text(value))
        if len(text) > _CELL_CHARACTERS or row > _SHEET_ROWS:
            limits = f"{_SHEET_ROWS:,} rows, of {_CELL_CHARACTERS:,} characters a cell"
            raise UserError(f"Row {row:,} does not fit a workbook, which holds {limits}. Write .csv or .parquet.")
        cell = WriteOnlyCell(sheet, text or None)
        cell.data_type = "s"
        return cell

    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet("predictions")
    try:
        for row, cells in enumerate(_grid(records), 1):
            sheet.append([typed(value, row) for value in cells])
    finally:
        workbook.save(path)  # which also removes its temporary file


def _fits_a_cell(value: Any) -> bool:
    """As what it is, rather than as text."""
    if isinstance(value, int):
        return abs(value) < 10**_CELL_DIGITS
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, datetime.date | datetime.time) and getattr(value, "tzinfo", None) is None


def _write_parquet(path: Path, records: Iterable[Record]) -> None:
    """A column's type is known only at its end, so the batches wait in temporary files, each with its own."""
    from pyarrow import parquet

    types: dict[str, list[pa.DataType]] = {}
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        waiting: list[Path] = []
        remaining = iter(records)
        while rows := list(map(_by_name, islice(remaining, _BATCH_ROWS))):
            names = dict.fromkeys(name for row in rows for name in row)
            table = pa.table({name: _array([row.get(name) for row in rows]) for name in names})
            for field in table.schema:
                types.setdefault(field.name, []).append(field.type)
            waiting.append(Path(folder, str(len(waiting))))
            parquet.write_table(table, waiting[-1])
        schema = pa.schema([(name, _common_type(found)) for name, found in types.items()])
        with parquet.ParquetWriter(path, schema) as writer:
            for batch in waiting:
                table = parquet.read_table(batch)
                writer.write_table(pa.table([_column_as(table, field) for field in schema], schema=schema))


def _array(cells: list[Any]) -> pa.Array:
    try:
        return pa.array(cells)
    except (pa.ArrowException, OverflowError, UnicodeError):  # of mixed types, as a workbook's may be
        return _texts(cells)


def _texts(cells: list[Any]) -> pa.Array:
    return pa.array([None if cell is None else _as_text(cell) for cell in cells], pa.string())


def _common_type(types: list[pa.DataType]) -> pa.DataType:
    try:
        return pa.unify_schemas([pa.schema([("", kind)]) for kind in types], promote_options="permissive")[0].type
    except pa.ArrowException:
        return pa.string()


def _column_as(table: pa.Table, field: pa.Field) -> Any:
    if field.name not in table.column_names:
        return pa.nulls(len(table), field.type)
    column = table[field.name]
    if column.type == field.type:
        return column
    return _texts(column.to_pylist()) if field.type == pa.string() else pa.array(column.to_pylist(), field.type)


def _grid(records: Iterable[Record]) -> Iterator[Sequence[Any]]:
    """The first row's header, and every row under it."""
    header = None
    for record in records:
        if header is None:
            yield (header := record.columns)
        if record.columns == header:
            yield record.cells
            continue
        cells, names = _by_name(record), _distinct(tuple(header))
        if new := [name for name in cells if name not in names]:
            raise UserError(
                f"Only some of the rows have a column {new[0]}. Write .jsonl or .parquet, which allow that."
            )
        yield [cells.get(name) for name in names]


def _by_name(record: Record) -> dict[str, Any]:
    return dict(zip(_distinct(tuple(record.columns)), record.cells, strict=True))


@lru_cache(maxsize=16)
def _distinct(columns: tuple[str, ...]) -> list[str]:
    """A name that comes again is followed by its column's number."""
    return [f"{name}.{i + 1}" if name in columns[:i] else name for i, name in enumerate(columns)]


def _as_text(cell: Any) -> str:
    return cell_text(to_json(cell) if isinstance(cell, list | dict) else cell)


def write_vectors(path: Path, blocks: Iterable[np.ndarray], width: int) -> None:
    """As one array in NumPy's format, whose header has room for any number of rows."""

    def write_header(rows: int) -> None:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)})

    with path.open("wb") as file:
        write_header(rows := 0)
        for block in blocks:
            file.write(block.astype("<f4").tobytes())
            rows += len(block)
        file.seek(0)
        write_header(rows)


WRITERS: dict[str, Callable[[Path, Iterable[Record]], None]] = {
    ".csv": partial(_write_delimited, delimiter=","),
    ".tsv": partial(_write_delimited, delimiter="\t"),
    ".xlsx": _write_workbook,
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
}
