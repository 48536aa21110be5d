"""doccano's JSON, which has the same empty list for a text with no label and for one that nobody has seen."""

from collections.abc import Collection

from hf_pretrain.data.readers.offsets import has_spans
from hf_pretrain.data.readers.reading import Report
from hf_pretrain.data.tables import Table


def from_export(table: Table, asked: Collection[str], labelled: bool, report: Report) -> Table | None:
    """Read an empty list among single classes as unlabelled. Among spans or several classes it means none."""
    names = {*table.columns}
    is_doccano = {"id", "text", "Comments"} <= names or {"id", "data", "label"} <= names
    if not labelled or not is_doccano or not any(cell == [] for row in table.rows() for cell in row.cells):
        return None
    rows = list(table.named_rows())
    for name in sorted(names & {"label", "cats", "entities"}):
        lists = [cells[name] for _, cells in rows if isinstance(cells[name], list)]
        is_single = not any(len(cell) > 1 or has_spans(cell) for cell in lists)
        for row, cells in rows:
            if cells[name] == [] and is_single:
                cells[name] = None
            elif cells[name] == []:
                report.count(f"Rows taught as having no `{name}`, though they may be unannotated", table.where(row))
    return table.derived(rows, aside=["Comments"])
