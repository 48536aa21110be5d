"""A list of classes: a name a line, or a table of `label` and `description`."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from hf_pretrain.data.decoding import TextFile
from hf_pretrain.data.delimited import read_delimited
from hf_pretrain.data.file import File
from hf_pretrain.data.formats import open_records
from hf_pretrain.data.sources import Source, find_parts
from hf_pretrain.data.tables import Table, cell_text, name_key
from hf_pretrain.messages import UserError

_NAMES, _DESCRIPTIONS = ("label", "class", "name", "category", "intent"), ("description", "definition")


def read_classes(source: Source | Mapping[str, str], encoding: str | None) -> dict[str, str]:
    """Return each class's description, which may be empty, in the order given. A list holds the names themselves."""
    if isinstance(source, list | tuple) and not any(isinstance(each, Path) for each in source):
        source = dict.fromkeys(source, "")
    classes: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for cells in source.items() if isinstance(source, Mapping) else _rows(source, encoding):
        name, description = (cell_text(cell).strip() for cell in cells)
        if name:  # which may come again, with more to its description
            name = spellings.setdefault(name.casefold(), name)
            classes[name] = f"{classes.get(name, '')} {description}".strip()
    if len(classes) < 2:
        raise UserError("--classes has fewer than two names. Give a name a line, or a table of label and description.")
    return classes


def _rows(source: Source, encoding: str | None) -> Iterator[tuple[object, object]]:
    headers = {*_NAMES, *_DESCRIPTIONS}
    for part in find_parts(source):
        opened = open_records(part, headers, encoding)
        if isinstance(opened, TextFile):
            is_table = isinstance(part, File) and part.suffix in (".csv", ".tsv")
            table = read_delimited(opened, headers, surely_table=is_table)
            # In a plain list, a comma is part of a name.
            if table is None or not (is_table or headers.intersection(map(name_key, table.columns))):
                yield from (line.partition("\t")[::2] for line in opened.lines())
                continue
            opened = table
        yield from _rows_of(opened, part.name)


def _rows_of(table: Table, name: str) -> Iterator[tuple[object, object]]:
    keys = list(map(name_key, table.columns))
    label, description = (
        next((keys.index(key) for key in own if key in keys), None) for own in (_NAMES, _DESCRIPTIONS)
    )
    if not any(keys) and len(keys) <= 2:
        label, description = 0, 1 if len(keys) == 2 else None
    if label is None:
        raise UserError(f"{name} has no column of class names. Give it the header `label`, or `label,description`.")
    return ((row.cells[label], "" if description is None else row.cells[description]) for row in table.rows())
