"""Fields within a cell, which a dotted name such as `meta.topic` reaches as if they were columns."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from hf_pretrain.data.readers.labels import unpack
from hf_pretrain.data.tables import DerivedCells, Row, Table


def with_fields(table: Table, names: Iterable[str]) -> Table:
    """Add a column for each of `names` that leads from one of the table's to a field that some row has."""
    paths = {}
    for name in (name for name in names if name not in table.columns):
        for column, title in enumerate(table.columns):
            if name.casefold().startswith(f"{title.casefold()}."):
                path = name[len(title) + 1 :].split(".")
                if any(_field(cell, path) not in (None, []) for cell in table.filled(column)):
                    paths[name] = column, path
    if not paths:
        return table

    def rows() -> Iterator[Row]:
        for row in table.rows():
            fields = [_field(row.cells[column], path) for column, path in paths.values()]
            yield Row(row.number, DerivedCells([*row.cells, *fields], table.record(row)))

    return replace(table, columns=[*table.columns, *paths], rows=rows)


def _field(cell: object, path: list[str]) -> object:
    """Follow a path of keys, in any case. In a list, a number from 0 picks an item, and a key is taken from each."""
    if not path:
        return cell
    cell, (key, *rest) = unpack(cell), path
    if isinstance(cell, dict):
        folded = {str(own).casefold(): value for own, value in cell.items()}
        return _field(cell[key] if key in cell else folded.get(key.casefold()), rest)
    if not isinstance(cell, list):
        return None
    if key.isdecimal():
        return _field(cell[int(key)], rest) if int(key) < len(cell) else None
    return [field for item in cell if (field := _field(item, path)) is not None]
