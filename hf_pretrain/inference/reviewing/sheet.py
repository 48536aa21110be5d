"""The columns that `review` writes, chosen so that the readers find the same rows in the file again."""

from collections.abc import Iterator

from hf_pretrain.data.predicted import SUGGESTION
from hf_pretrain.data.readers.examples import ClassName, TaggedSentence, TextExample
from hf_pretrain.data.readers.labels import unpack
from hf_pretrain.data.readers.text_columns import LABEL_NAMES
from hf_pretrain.data.readers.units import UNCUT, cuts_letters
from hf_pretrain.data.tables import Record, name_key
from hf_pretrain.storage import to_json
from hf_pretrain.tasks.settings import TaskSettings

Reviewed = TextExample | TaggedSentence
Suggestion = str | list[str] | None  # a class; several classes, or a tag for each word; or none, from an encoder
Cells = dict[str, object]  # by their columns' names

# A corpus's own labels would rival the new ones, and beside a `score` those would pass for what `predict` wrote.
_LEFT_OUT = {*map(name_key, LABEL_NAMES.split()), "score"}


def to_label(row: Reviewed, suggestion: Suggestion) -> Cells:
    """Return an unlabelled row's own cells, an empty label and the suggestion."""
    if isinstance(row, TaggedSentence):
        return _sentence(row, suggestion)
    own = _own_cells(row, "text") or _plain_cells(row)
    kept = {name: cell for name, cell in own.items() if name_key(name) not in _LEFT_OUT}
    return kept | {"label": None, SUGGESTION: suggestion}


def to_check(row: Reviewed, suggestion: Suggestion, settings: TaskSettings) -> Cells:
    """Return a labelled row's own cells, and the suggestion."""
    if isinstance(row, TaggedSentence):
        return _sentence(row, suggestion)
    names = row.label if isinstance(row.label, tuple) else (row.label,)
    label = list(map(str, names)) if isinstance(row.label, tuple) else str(row.label)
    cells = _own_cells(row, "text", "label") or _plain_cells(row) | {"label": label}
    if any(isinstance(name, ClassName) for name in names):  # the sheet cannot hold what their numbers stand for
        cells[(row.columns or {}).get("label", "label")] = label
    if isinstance(suggestion, list) and settings.label_separator:
        suggestion = settings.label_separator.join(suggestion)
    return cells | {SUGGESTION: suggestion}


def under_one_header(rows: list[Cells]) -> Iterator[Record]:
    """Give every row the columns of all, with the suggestion last."""
    header = sorted(dict.fromkeys(name for cells in rows for name in cells), key=lambda name: name == SUGGESTION)
    return (Record(header, [cells.get(name) for name in header]) for cells in rows)


def _own_cells(row: TextExample, *needed: str) -> Cells:
    """Return the cells of a table's row. There are none unless the columns for `needed` have names of their own."""
    if row.record is None or row.path is not None:
        return {}
    columns, read_from = row.record.columns, [(row.columns or {}).get(noun) for noun in needed]
    if not all(name and name != SUGGESTION and {*name.split(",")} <= {*columns} for name in read_from):
        return {}
    names = [name if name and name not in columns[:i] else f"column_{i + 1}" for i, name in enumerate(columns)]
    return dict(zip(names, row.record.cells, strict=True))


def _plain_cells(row: TextExample) -> Cells:
    cells = {"id": row.id, "path": row.path, "text": row.text, "text_pair": row.pair}
    return {name: cell for name, cell in cells.items() if cell is not None}


def _sentence(row: TaggedSentence, suggestion: Suggestion) -> Cells:
    """Return a sentence as one row, with a space between its words and between its tags."""

    def spaced(items: Suggestion) -> str | None:
        if not items:
            return None
        text = " ".join(items)
        return text if text.split() == items and unpack(text) is text else to_json(items)

    cells = {"text": spaced(row.words), "label": spaced(row.tags), SUGGESTION: spaced(suggestion)}
    if row.raw and cuts_letters(row):  # where its own spaces were is then no longer to be seen
        cells[UNCUT] = row.raw
    return {**({} if row.id is None else {"id": row.id}), **cells}
