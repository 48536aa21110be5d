"""What format a source is in, going by its content first and its suffix second."""

import re
from collections.abc import Collection

from hf_pretrain.data.decoding import TextFile
from hf_pretrain.data.delimited import read_delimited
from hf_pretrain.data.records import read_dataset, read_json, read_parquet, read_workbook
from hf_pretrain.data.sources import Frame, Lines, NamedDataset, Part
from hf_pretrain.data.tables import Table

_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:')


def open_part(
    part: Part, names: Collection[str], encoding: str | None, *, surely_table: bool = False
) -> Table | TextFile:
    """Open a part as a table, or else as plain text. `names` are the keys of the names by which a header is known."""
    opened = open_records(part, names, encoding)
    if isinstance(opened, Table) or isinstance(part, Lines):
        return opened
    return read_delimited(opened, names, surely_table=surely_table) or opened


def open_records(part: Part, names: Collection[str], encoding: str | None) -> Table | TextFile:
    """Open a part as a table if its format declares one, or else as text that may yet have a layout of its own."""
    if isinstance(part, NamedDataset):
        return read_dataset(part)
    if isinstance(part, Frame):
        from hf_pretrain.data.frames import read_frame  # whoever reads plain text need not wait for Arrow

        return read_frame(part)
    if isinstance(part, Lines):
        return TextFile(part.file)
    start = part.head(1 << 12)
    if start.startswith(b"PAR1\x15") or (start and part.suffix == ".parquet"):
        return read_parquet(part)
    if start.startswith(b"PK\x03\x04") and (b"xl/" in start or part.suffix == ".xlsx"):
        return read_workbook(part, names)
    file = TextFile(part, encoding)
    if part.suffix in _JSON_SUFFIXES or _JSON_START.match(file.head(1 << 12)):
        return read_json(file, names)
    return file
