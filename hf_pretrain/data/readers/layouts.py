"""The layouts that we read. Each tool has an adapter, which makes an ordinary table of its files."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from hf_pretrain.data.columns import NoSuchColumn
from hf_pretrain.data.decoding import TextFile
from hf_pretrain.data.fields import with_fields
from hf_pretrain.data.file import File
from hf_pretrain.data.readers import brat, doccano, label_studio, rasa
from hf_pretrain.data.readers.reading import Kind, Report, read_parts
from hf_pretrain.data.sources import Part, Source
from hf_pretrain.data.tables import Table
from hf_pretrain.messages import UserError

Opened = TypeVar("Opened", bound=Table | TextFile)


class _Adapter(NamedTuple):
    reads: type[Table | TextFile]
    # It is given that, the columns that the user named, and whether labels are read. None means another's layout.
    adapt: Callable[[Any, Collection[str], bool, Report], Table | None]


_ADAPTERS = (
    _Adapter(TextFile, brat.from_text),
    _Adapter(TextFile, rasa.from_text),
    _Adapter(Table, label_studio.from_tasks),
    _Adapter(Table, label_studio.from_annotations),
    _Adapter(Table, doccano.from_export),
    _Adapter(Table, rasa.from_json),
)

_TABLE = "a table (CSV, TSV, xlsx, JSON Lines, Parquet)"
TEXT_LAYOUTS = (
    f"{_TABLE} with a text and a label column, a folder for each class, fastText's __label__ lines, and the files of "
    "Label Studio, doccano, Prodigy and Rasa"
)
TAG_LAYOUTS = (
    f"CoNLL, with a word and its tag on each line; {_TABLE} of words and tags, or of texts and spans; and the files of "
    "Label Studio, doccano, Prodigy, brat and Rasa"
)
QUESTION_LAYOUTS = f"{_TABLE} with question, context and answer columns, SQuAD, MRQA and Label Studio's files"
_SHOWN = 80  # characters


def adapted(opened: Opened, asked: Iterable[str | None], labelled: bool, report: Report) -> Opened | Table:
    """Make an ordinary table of a tool's file, with a column for each nested field that is `asked` for by name."""
    names = [str(name).strip() for name in asked if name]
    for reads, adapt in _ADAPTERS:
        if isinstance(opened, reads) and (table := adapt(opened, names, labelled, report)):
            return with_fields(table, names)
    return with_fields(opened, names) if isinstance(opened, Table) else opened


def read_source(
    source: Source, read: Callable[[Part, Report], Iterator[Kind]], labelled: bool, layouts: str
) -> Iterator[Kind]:
    """Read a source's parts. Where no column fits, say which `layouts` we read, as well as how to name one."""
    try:
        yield from read_parts(source, read, labelled)
    except NoSuchColumn as error:
        raise UserError(f"{error}\nWe read {layouts}." if labelled else str(error)) from None


def unknown_layout(file: File, encoding: str | None, layouts: str) -> UserError:
    line = TextFile(file, encoding).head(1 << 12).strip().partition("\n")[0]
    shown = line[:_SHOWN] + "..." * (len(line) > _SHOWN)
    return UserError(f"{file.name} is in no layout that we read. It begins: {shown}\nWe read {layouts}.")
