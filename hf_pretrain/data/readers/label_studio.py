"""Label Studio's exports, as a table with a row for each task and a column for each control of its interface.

JSON has a record for each task, with its `data` and its `annotations`. JSON-MIN and CSV have a row for each annotation.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from hf_pretrain.data.columns import TEXT
from hf_pretrain.data.readers.labels import unpack
from hf_pretrain.data.readers.offsets import has_spans, holds_spans, spans_in
from hf_pretrain.data.readers.reading import Report
from hf_pretrain.data.tables import Cells, Row, Table, cell_text, name_key
from hf_pretrain.messages import UserError

_ANNOTATIONS = ("annotations", "completions", "predictions")  # today's, those of version 0.9, and a model's
_BOOKKEEPING = ("annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement")
_CHOICES = ("sentiment", "intent", "choice")  # as its templates name their controls
_ADDRESS = re.compile(r"/data/(upload|local-files)/.*|(s3|gs|azure-blob)://.*|https?://\S+\.txt(\?\S*)?")


class _Annotation(NamedTuple):
    row: Row
    cells: Cells
    about: Cells  # who made it, and when


def from_tasks(table: Table, asked: Collection[str], labelled: bool, report: Report) -> Table | None:
    """Read the JSON export, or a file of tasks to import."""
    sources = sorted((name for name in _ANNOTATIONS if name in table.columns), key=lambda name: name not in asked)
    if "data" not in table.columns or not (sources or {"id", "data", "meta"}.issuperset(table.columns)):
        return None
    if not all(isinstance(cell, dict) for cell in table.filled(table.columns.index("data")) or [None]):
        return None
    source = sources[0] if sources and labelled else None
    others = [name for name in table.columns if name == "id" or name in (own.partition(".")[0] for own in asked)]
    tasks = []
    controls: Cells = {}
    for row, task in table.named_rows():
        where, labels = table.where(row), {}
        if source:
            kept = [
                own for own in _records(task[source], where) if not (own.get("was_cancelled") or own.get("skipped"))
            ]
            if not kept:
                report.count("Tasks left out because they were skipped or not yet annotated", where)
                continue
            if source == "predictions" and source not in asked:
                report.count("Tasks whose labels are their `predictions`, since the file has no annotations", where)
            name = source if source in asked else None
            labels = _choose([_Annotation(row, _results(own, name, where), own) for own in kept], where, report).cells
            controls |= dict.fromkeys(labels)
        data = task["data"] if isinstance(task["data"], dict) else {}
        tasks.append((row, {name: task[name] for name in others} | data, labels))
    is_one_task = len(table.sample) == 1  # of a folder with a file for each
    has_predictions = "predictions" in sources[1:] and bool(table.filled(table.columns.index("predictions")))
    if source and is_one_task and not controls:
        controls[source] = []
    if not tasks and (has_predictions or not is_one_task):
        other = " To learn from its predictions, set data.label_column=predictions." * has_predictions
        raise UserError(f"{table.name} has no annotated task. Export it again when it has some.{other}")
    rows = [(row, data | controls | labels) for row, data, labels in tasks]
    _fill_gaps([cells for _, cells in rows] if source else [])
    return _with_text(
        table.derived(rows, aside={"data", "meta", *_ANNOTATIONS} - {*controls}, annotated=list(controls)), asked
    )


def from_annotations(table: Table, asked: Collection[str], labelled: bool, report: Report) -> Table | None:
    """Read JSON-MIN or CSV, where a task that nobody has annotated has no annotator, and a skipped one no row."""
    if not labelled or not _is_flat_export(table):
        return None
    names = [table.title(column) for column in range(len(table.columns))]
    own = [column for column in table.free_columns() if names[column] not in ("id", *_BOOKKEEPING)]
    text = max(own, key=lambda i: sum(len(cell) for cell in map(unpack, table.filled(i)) if isinstance(cell, str)))
    tasks: dict[object, list[_Annotation]] = defaultdict(list)
    for row, cells in table.named_rows():
        key = cell_text(cells.get("id")), cell_text(row.cells[text])  # the exports of two projects repeat their ids
        annotation = _Annotation(row, {names[i]: _simplified(row.cells[i]) for i in own}, cells)
        if "annotator" in cells and not _has_annotator(cells):  # an empty answer would mean that there is none
            annotation.cells.update({name: None for name, cell in annotation.cells.items() if cell == ""})
        tasks[key if key[0] and _has_annotator(cells) else row.number].append(annotation)
    chosen = [_choose(group, table.where(group[0].row), report) for group in tasks.values()]
    _fill_gaps([each.cells for each in chosen if _has_annotator(each.about)])
    controls = [column for column in own if holds_spans(table, column)]
    if {"id", "annotator"} <= {*names} and text < names.index("id") < names.index("annotator"):
        # Unless sorted, they lie between those two, but for any that the first row lacks.
        late = [column for column in own if table.sample[0].cells[column] in (None, "")]
        controls = [i for i in own if names.index("id") < i and (i < names.index("annotator") or i in late)]
    elif "label" in names and {*_CHOICES} & {*names}:  # one was imported with the texts, and nothing tells which
        controls += [column for column in own if names[column] in ("label", *_CHOICES)]
    rows = [(each.row, each.about | each.cells) for each in chosen]
    return _with_text(table.derived(rows, aside=_BOOKKEEPING, annotated=[names[i] for i in controls]), asked)


def _is_flat_export(table: Table) -> bool:
    if "annotator" in table.columns and {"annotation_id", "lead_time"}.intersection(table.columns):
        return not {"id", *_BOOKKEEPING}.issuperset(map(table.title, table.free_columns()))
    values = [value for row in table.sample for cell in row.cells for value in _values(cell)]
    has_regions = "annotator" in table.columns and any({"start", "labels"} <= value.keys() for value in values)
    return has_regions or any(list(value) in (["choices"], ["taxonomy"]) for value in values)


def _has_annotator(cells: Cells) -> bool:
    return any(cell_text(cells.get(name)) for name in ("annotator", "annotation_id"))


def _fill_gaps(annotated: Sequence[Cells]) -> None:
    """Where a control takes spans or several labels, an annotator who gave none has found none."""
    several = {name for cells in annotated for name, cell in cells.items() if isinstance(unpack(cell), list)}
    for cells in annotated:
        cells.update({name: [] for name in several if cells.get(name) in (None, "")})


def _with_text(table: Table, asked: Collection[str]) -> Table:
    """Refuse tasks that only point to their texts, unless the user has chosen among their fields."""
    fields = [column for column in table.free_columns() if table.columns[column] != "id"]
    usual = [column for column in fields if name_key(table.columns[column]) in map(name_key, TEXT.usual_names)]
    for column in fields if len(fields) == 1 else usual:
        cells = list(map(cell_text, table.filled(column)))
        if cells and all(map(_ADDRESS.fullmatch, cells)) and not any(table.columns[i] in asked for i in fields):
            raise UserError(
                f"{table.name}: {table.title(column)} holds the addresses of files, such as {cells[0][:80]}, and not "
                "their text. Put each file's text in place of its address."
            )
    return table


def _records(value: object, where: str) -> list[Cells]:
    records = value or []
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise UserError(f"{where}: Label Studio's annotations and their results are lists of objects. Export it again.")
    return records


def _results(annotation: Cells, name: str | None, where: str) -> Cells:
    """Gather an annotation's values by their control, or all under `name`. A relation has no value."""
    values = defaultdict(list)
    for result in _records(annotation.get("result"), where):
        if isinstance(result.get("value"), dict):
            values[name or str(result.get("from_name", "label"))].append(result["value"])
    return {control: _simplified(own) for control, own in values.items()}


def _choose(annotations: list[_Annotation], where: str, report: Report) -> _Annotation:
    """Choose the ground truth, else what most annotators gave, else the latest."""
    if len(annotations) == 1:
        return annotations[0]
    votes = Counter(map(_content, annotations))
    rule = "disagree, and the ground truth, else the commonest, else the latest is read"
    report.count(f"Tasks whose annotations {rule if len(votes) > 1 else 'agree, and are read as one'}", where)

    def rank(annotation: _Annotation) -> tuple[bool, int, str]:
        time = cell_text(annotation.about.get("updated_at") or annotation.about.get("created_at"))
        return bool(annotation.about.get("ground_truth")), votes[_content(annotation)], time

    return max(annotations, key=rank)


def _content(annotation: _Annotation) -> frozenset[tuple[str, str]]:
    """Return what an annotation says, in whatever order it was clicked."""
    cells = {name: unpack(cell) for name, cell in annotation.cells.items() if cell not in (None, "")}
    items = [(name, item) for name, cell in cells.items() for item in (cell if isinstance(cell, list) else [cell])]
    return frozenset((name, repr(spans_in(item) if has_spans(item) else item)) for name, item in items)


def _values(cell: object) -> list[Cells]:
    cell = unpack(cell)
    values = cell if isinstance(cell, list) else [cell]
    return values if all(isinstance(value, dict) for value in values) else []


def _simplified(cell: object) -> object:
    """Reduce the values of a control to its class, classes, number or text. Spans and all else stay as they are."""
    if not (values := _values(cell)):
        return cell
    items: list[object] = []
    for value in values:
        kind = next((kind for kind in ("choices", "taxonomy", "rating", "number") if kind in value), "text")
        if "start" in value or (kind == "text" and (len(value) > 1 or not isinstance(value.get(kind), list))):
            return cell
        items += value[kind] if isinstance(value[kind], list) else [value[kind]]
    items = [" > ".join(map(cell_text, item)) if isinstance(item, list) else item for item in items]  # a taxonomy's
    return items[0] if len(items) == 1 else items or None
