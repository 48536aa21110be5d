"""Tables whose cells have types: JSON, JSON Lines, Parquet, Excel workbooks and `datasets`."""

import itertools
import json
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hf_pretrain.data.decoding import MOST_CHARACTERS, TextFile
from hf_pretrain.data.file import File
from hf_pretrain.data.headers import find_named_header, sample_of, table_from_grid
from hf_pretrain.data.sources import NamedDataset
from hf_pretrain.data.tables import ArrowCells, Row, Table, is_blank, name_key
from hf_pretrain.messages import UserError, log

if TYPE_CHECKING:
    import pyarrow as pa

_BATCH_ROWS = 1000
_MOST_KEYS = 20_000  # each is a cell in every row

Records = Callable[[], Iterator[tuple[int, object]]]


def read_json(file: TextFile, names: Collection[str]) -> Table:
    """Read either kind of JSON, whatever the suffix says. Only JSON Lines can be streamed."""

    def filled_lines(most: int | None = None) -> Iterator[tuple[int, str]]:
        # Files that were joined with `cat` keep their byte-order marks.
        return ((number, line.lstrip("\ufeff")) for number, line in enumerate(file.lines(most), 1) if line.strip())

    def records() -> Iterator[tuple[int, object]]:
        return ((number, _parse(line.rstrip(), file.name, number)) for number, line in filled_lines())

    first = [line for _, line in itertools.islice(filled_lines(MOST_CHARACTERS), 2)]  # perhaps a whole document
    if not first or _is_json_lines(first, file.file.suffix):
        return _table_of_records(file.name, records, "line")
    document = file.head(MOST_CHARACTERS)
    if len(document) == MOST_CHARACTERS:
        raise UserError(f"{file.name} is too large to read as one JSON document. Save it as JSON Lines.")
    items = _records_in(_parse(document, file.name, 1), file.name, names)
    return _table_of_records(file.name, lambda: enumerate(items, 1), "record")


def read_parquet(file: File) -> Table:
    import pyarrow
    import pyarrow.parquet

    def rows() -> Iterator[Row]:
        try:
            with file.open() as stream:
                batches = pyarrow.parquet.ParquetFile(stream).iter_batches(_BATCH_ROWS)
                tables = (pyarrow.Table.from_batches([batch], schema) for batch in batches)
                yield from _rows_of_arrow(tables, lambda table: [column.to_pylist() for column in table.columns])
        except pyarrow.ArrowException as error:
            raise _damaged(file, "Parquet file", error) from None

    try:
        with file.open() as stream:
            schema = pyarrow.parquet.read_schema(stream)
    except pyarrow.ArrowException as error:
        raise _damaged(file, "Parquet file", error) from None
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    return Table(file.name, schema.names, rows, "row", _class_names(schema.names, features))


def read_dataset(source: NamedDataset) -> Table:
    dataset = source.dataset.with_format(None)
    if dataset.features is None:  # a stream that has not been told its columns
        return _table_of_records(source.name, lambda: enumerate(dataset, 1), "row")
    columns, metadata = list(dataset.features), dataset.features.arrow_schema.metadata

    def rows() -> Iterator[Row]:
        batches = dataset.with_format("arrow").iter(_BATCH_ROWS)
        tables = (batch.select(columns).replace_schema_metadata(metadata) for batch in batches)
        return _rows_of_arrow(tables, lambda table: dataset.features.decode_batch(table.to_pydict()).values())

    return Table(source.name, columns, rows, "row", _class_names(columns, dataset.features.to_dict()))


def read_workbook(file: File, names: Collection[str]) -> Table:
    """Read the first sheet with a header that holds one of `names`, or else the first that is not empty."""
    import openpyxl

    with file.open() as stream, warnings.catch_warnings(action="ignore"):  # of styles and extensions, not read here
        try:
            workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            sheets = {
                sheet.title: _sheet_rows(sheet) for sheet in workbook.worksheets if sheet.sheet_state == "visible"
            }
        except Exception as error:  # from the zip reader, the XML parser or openpyxl itself
            raise _damaged(file, "Excel workbook", error) from None
    samples = {title: sample for title, rows in sheets.items() if (sample := sample_of(iter(rows)))}
    with_header = [title for title, sample in samples.items() if find_named_header(sample, names)]
    title = next(iter(with_header or samples), "")
    if others := [name for name in samples if name != title]:
        log.warning(f"{file.name}: read sheet {title}, and not {', '.join(others)}.")
    return table_from_grid(file.name, lambda: iter(sheets.get(title, [])), names, "row")


def _rows_of_arrow(
    tables: Iterable["pa.Table"], columns_of: Callable[["pa.Table"], Iterable[list[object]]]
) -> Iterator[Row]:
    """Number the rows of consecutive tables. `columns_of` gives a table's cells as a list for each column."""
    numbers = itertools.count(1)
    for table in tables:
        for position, cells in enumerate(zip(*columns_of(table), strict=True)):
            yield Row(next(numbers), ArrowCells(cells, table, position))


def _sheet_rows(sheet: Any) -> list[Row]:
    sheet.reset_dimensions()  # some programs write a wrong size, and rows beyond it would be lost
    grid = [list(map(_sheet_cell, cells)) for cells in sheet.iter_rows(values_only=True)]
    while grid and is_blank(grid[-1]):  # formatted, but never filled
        grid.pop()
    width = max(map(len, grid), default=0)
    for cells in grid:
        cells.extend([""] * (width - len(cells)))
    return [Row(number, cells) for number, cells in enumerate(grid, 1)]


def _sheet_cell(value: object) -> object:
    """Restore the control characters that a workbook spells by their code, as `_x000D_`, and openpyxl leaves so."""
    if isinstance(value, str):
        return re.sub(r"_x(00[01][0-9A-F])_", lambda code: chr(int(code[1], 16)), value)
    return "" if value is None else value


def _damaged(file: File, kind: str, error: Exception) -> UserError:
    reason = str(error).partition("\n")[0].rstrip(".")
    return UserError(f"{file.name} is not a readable {kind} ({reason}). Save or download it again.")


def _class_names(columns: list[str], features: Mapping[str, Any]) -> dict[int, tuple[str, ...]]:
    """Read the names of each ClassLabel column, or list of them, from `datasets` features in their JSON form."""
    found = {}
    for index, column in enumerate(columns):
        feature = features.get(column, {})
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and feature.get("names"):
            found[index] = tuple(feature["names"])
    return found


def _parse(text: str, name: str, first_line: int) -> object:
    try:
        return json.loads(text, strict=False)  # a raw tab inside a string has only one meaning
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise UserError(f"{name}, line {line}: not valid JSON ({error.msg}: column {error.colno}). Mend it.") from None
    except (RecursionError, ValueError):
        problem = "JSON that is nested hundreds deep, or has a number of thousands of digits"
        raise UserError(f"{name}, line {first_line}: {problem}. Flatten it, or quote the number.") from None


def _is_json_lines(first_lines: list[str], suffix: str) -> bool:
    if len(first_lines) == 1:
        return suffix != ".json" and first_lines[0].lstrip().startswith(("{", '"'))
    try:
        json.loads(first_lines[0], strict=False)
    except (RecursionError, ValueError):
        return False
    return True


def _records_in(document: object, name: str, names: Collection[str]) -> Sequence[object]:
    """Find the records in a list of them, an object that wraps one, columns as pandas writes them, or a lone record."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if isinstance(document.get("data"), dict) and document.keys() & {"annotations", "completions", "predictions"}:
        return [document]  # one task of Label Studio's
    if isinstance(rasa := document.get("rasa_nlu_data", document), dict) and "common_examples" in rasa:
        return _records_in(rasa["common_examples"], name, names)
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [dict(zip(document["columns"], cells, strict=False)) for cells in document["data"]]
    values = list(document.values())
    wrapped = [
        key for key, value in document.items() if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    if "data" in wrapped:
        return document["data"]
    if any(isinstance(value, str) and name_key(key) in names for key, value in document.items()):
        return [document]
    if len(wrapped) > 1:
        raise UserError(f"{name} holds several lists of records ({', '.join(wrapped)}). Put each in a file of its own.")
    if wrapped:
        return document[wrapped[0]]
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    if values and all(isinstance(value, dict) for value in values):
        if not all(key.isdigit() for key in values[0]):
            return [{"id": key, **record} for key, record in document.items()]
        return [{column: cells.get(key) for column, cells in document.items()} for key in values[0]]
    return [document]


def _table_of_records(name: str, records: Records, unit: str) -> Table:
    def fields(record: object) -> Mapping[str, object]:
        if isinstance(record, list):
            return {str(position): cell for position, cell in enumerate(record, 1)}
        return record if isinstance(record, dict) else {"text": record}

    def rows() -> Iterator[Row]:
        return (Row(number, list(map(fields(record).get, columns))) for number, record in records())

    keys: dict[str, object] = {}
    for number, record in records():
        keys.update(fields(record))
        if len(keys) > _MOST_KEYS:
            raise UserError(f"{name}, {unit} {number}: over {_MOST_KEYS:,} different keys. Give the records the same.")
    columns = list(keys)
    return Table(name, columns, rows, unit)
