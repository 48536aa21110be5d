"""Rows to a file, as they come. Cells keep their types where the format has any, and no text becomes a formula."""

import csv
import datetime
import io
import json
import math
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import groupby, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from hf_pretrain.data.tables import Record, cell_text, escaped
from hf_pretrain.messages import UserError
from hf_pretrain.storage import to_json

_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")
_SHEET_ROWS, _CELL_CHARACTERS, _CELL_DIGITS = 1 << 20, 32_767, 15  # Excel's limits
_BATCH_ROWS = 4096


def _write_json_lines(path: Path, records: Iterable[Record]) -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
        file.writelines(to_json(_by_name(record)) + "\n" for record in records)


def _write_delimited(path: Path, records: Iterable[Record], delimiter: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        quoting = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL)
        for cells in _grid(records):
            texts = [escaped(_as_text(cell)) for cell in cells]
            is_indented = any(text.startswith(" ") for text in texts)  # a reader skips a space after a bare comma
            (quoting if is_indented else writer).writerow(texts)


def _write_workbook(path: Path, records: Iterable[Record]) -> None:
    import openpyxl
    from openpyxl.cell import WriteOnlyCell

    def typed(value: object, row: int) -> object:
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
    except BaseException:
        with suppress(Exception):  # on a full disk this fails too, and would hide the cause
            workbook.save(io.BytesIO())  # which removes its temporary file
        raise
    workbook.save(packed := io.BytesIO())  # a zip file that fails on the disk fails again when it is collected
    path.write_bytes(packed.getbuffer())


def _fits_a_cell(value: object) -> bool:
    """Tell whether Excel stores this value natively, with nothing lost."""
    if isinstance(value, int):
        return abs(value) < 10**_CELL_DIGITS
    if isinstance(value, float):
        return math.isfinite(value)
    is_too_fine = getattr(value, "microsecond", 0) % 1000 or getattr(value, "nanosecond", 0)
    return isinstance(value, datetime.date | datetime.time) and not (getattr(value, "tzinfo", None) or is_too_fine)


def _write_parquet(path: Path, records: Iterable[Record]) -> None:
    """Write Parquet. A column's type is known only at its end, so the batches wait in temporary files."""
    from pyarrow import feather, parquet

    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        waiting: list[str] = []
        fields: dict[str, list[pa.Field]] = {}
        metadata: dict[bytes, bytes] = {}
        for table in _arrow_tables(records):
            for field in table.schema:
                if field not in fields.setdefault(field.name, []):
                    fields[field.name].append(field)
            _require_the_same_classes(metadata, table.schema.metadata or {})
            metadata = (table.schema.metadata or {}) | metadata
            waiting.append(str(Path(folder, str(len(waiting)))))
            feather.write_feather(table, waiting[-1])

        def tables() -> Iterator[pa.Table]:
            return (feather.read_table(batch, memory_map=False) for batch in waiting)

        everywhere = set(fields).intersection(*(table.column_names for table in tables()))
        schema = pa.schema(
            [own[0] if len(own) == 1 and name in everywhere else _common(own, tables) for name, own in fields.items()],
            metadata,
        )
        with parquet.ParquetWriter(path, schema) as writer:
            for table in tables():
                writer.write_table(pa.table([_column_as(table, field) for field in schema], schema=schema))


def _arrow_tables(records: Iterable[Record]) -> Iterator[pa.Table]:
    """Batch the records. Columns that came from Arrow are sliced from it, not rebuilt from Python's values."""

    def place(numbered: tuple[int, Record]) -> tuple[int, int] | None:  # the same for neighbours in one table
        number, record = numbered
        return None if record.origin is None else (id(record.origin.table), record.origin.position - number)

    for _, neighbours in groupby(enumerate(records), place):
        while batch := [record for _, record in islice(neighbours, _BATCH_ROWS)]:
            origin = batch[0].origin
            table = pa.table({}) if origin is None else origin.table.slice(origin.position, len(batch))
            rows = list(map(_by_name, batch))
            fields, columns = [], []
            for i, name in enumerate(dict.fromkeys(name for row in rows for name in row)):
                if i < table.num_columns and _fits_parquet(table.field(i).type):
                    field = table.field(i)
                    columns.append(table.column(i))
                    fields.append(field.with_name(name) if field.name in table.column_names[:i] else field)
                else:
                    columns.append(_array([row.get(name) for row in rows]))
                    fields.append(pa.field(name, columns[-1].type))
            yield pa.table(columns, schema=pa.schema(fields, table.schema.metadata))


def _require_the_same_classes(earlier: dict[bytes, bytes], later: dict[bytes, bytes]) -> None:
    """Refuse inputs that number a ClassLabel column's names differently, since a file has one list of them."""
    if earlier.get(b"huggingface") == later.get(b"huggingface"):
        return
    first, second = (
        json.loads(each.get(b"huggingface", "{}")).get("info", {}).get("features", {}) for each in (earlier, later)
    )
    for name in first.keys() & second.keys():
        if first[name] != second[name] and "ClassLabel" in str(first[name]):
            raise UserError(f"The inputs name the classes of {name} differently. Predict on each apart.")


def _fits_parquet(kind: pa.DataType) -> bool:
    """Tell whether no `{}` in it is a record with no fields, for which Parquet has no type."""
    return kind != pa.struct([]) and all(_fits_parquet(kind.field(i).type) for i in range(kind.num_fields))


def _array(cells: list[object]) -> pa.Array:
    with suppress(pa.ArrowException, OverflowError, UnicodeError):  # of mixed types, as a workbook's may be
        if _fits_parquet((array := pa.array(cells)).type):
            return array
    return texts_array(cells)


def texts_array(cells: list[object]) -> pa.Array:
    """Store the cells as text, for a column that no other type holds. Lists and records become JSON."""
    return pa.array([None if cell is None else _as_text(cell) for cell in cells], pa.string())


def _common(fields: list[pa.Field], tables: Callable[[], Iterator[pa.Table]]) -> pa.Field:
    """Return the field that holds all of a column which is of several types, or is missing from some of the tables."""
    try:
        common = pa.unify_schemas([pa.schema([field]) for field in fields], promote_options="permissive")[0]
        for table in tables():
            _column_as(table, common)  # a float cannot hold every integer
    except (pa.ArrowException, OverflowError):
        return pa.field(fields[0].name, pa.string())
    return common.with_nullable(True)


def _column_as(table: pa.Table, field: pa.Field) -> pa.Array | pa.ChunkedArray:
    if field.name not in table.column_names:
        return pa.nulls(len(table), field.type)
    column = table[field.name]
    if column.type == field.type:
        return column
    return texts_array(column.to_pylist()) if field.type == pa.string() else pa.array(column.to_pylist(), field.type)


def _grid(records: Iterable[Record]) -> Iterator[Sequence[object]]:
    """Yield the first row's header, and every row under it."""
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


def _by_name(record: Record) -> dict[str, object]:
    return dict(zip(_distinct(tuple(record.columns)), record.cells, strict=True))


@lru_cache(maxsize=16)
def _distinct(columns: tuple[str, ...]) -> list[str]:
    """Make the names distinct: one that comes again is followed by its column's number."""
    return [f"{name}.{i + 1}" if name in columns[:i] else name for i, name in enumerate(columns)]


def _as_text(cell: object) -> str:
    return cell_text(to_json(cell) if isinstance(cell, list | dict) else cell)


def write_vectors(path: Path, blocks: Iterable[np.ndarray], width: int) -> None:
    """Write blocks of vectors as one array in NumPy's format, whose header has room for any number of rows."""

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
