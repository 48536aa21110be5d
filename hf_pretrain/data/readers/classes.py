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

# The keys of a header, the likeliest first.
_NAMES = (
    "label class name category intent topic labelname classname labels classes names categories intents topics".split()
)
_NAMES += "标签 標籤 类别 類別 分类 分類 意图 名称".split()
_DESCRIPTIONS = "description definition desc meaning 描述 说明 說明 定义".split()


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
    rows = [row.cells for row in table.rows()]
    if len(keys) <= 2 and label is None and (description == 1 or not any(keys)):
        label = 0
    if label is None:
        raise UserError(f"{name} has no column of class names. Give it the header `label`, or `label,description`.")
    # Under another header, a second column describes the classes if it has their names or phrases, not counts.
    is_open = len(keys) == 2 and label == 0 and description is None
    if is_open and (not any(keys) or keys[1] in _NAMES or any(" " in cell_text(cells[1]) for cells in rows)):
        description = 1
    by_id = {cell_text(cells[keys.index("id")]): cells for cells in rows} if "id" in keys else {}
    if by_id.keys() == set(ids := list(map(str, range(len(rows))))):  # they are the class ids, in whatever order
        rows = list(map(by_id.__getitem__, ids))
    return ((cells[label], "" if description is None else cells[description]) for cells in rows)
