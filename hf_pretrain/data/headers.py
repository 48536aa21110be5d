"""Where the header is in a grid that a person made: on the first row, under a title, or nowhere."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

from hf_pretrain.data.tables import SAMPLE_ROWS, Row, Table, cell_text, is_blank, name_key
from hf_pretrain.messages import log

_MAX_TITLE_ROWS = 20
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_SENTENCE = re.compile(r"(\S+\s+){3}|[\u3400-\u9fff]{7}|[，。！]|[.!]$")  # too much for a column's name


def sample_of(rows: Iterator[Row]) -> list[Row]:
    """Return the first rows that are not empty, as stripped text."""
    filled = (row for row in rows if not is_blank(row.cells))
    return [
        Row(row.number, [cell_text(cell).strip() for cell in row.cells])
        for row in itertools.islice(filled, SAMPLE_ROWS)
    ]


def count_names(row: Row, names: Collection[str]) -> int:
    return len({name_key(cell) for cell in row.cells if len(cell) < 100} & set(names))


def find_named_header(sample: list[Row], names: Collection[str]) -> Row | None:
    """Find the row near the top that holds the most of `names`, which are name keys."""
    top = sample[:_MAX_TITLE_ROWS]
    if not top:
        return None
    header = max(top, key=lambda row: count_names(row, names))
    count = count_names(header, names)
    if count != 1:
        return header if count else None
    # One name alone may be data, such as the class "review". A header's name does not come again in its column,
    # and only a title, which is narrower, stands above it.
    column = next(index for index, cell in enumerate(header.cells) if name_key(cell) in names)
    others = [row for row in sample if row.cells != header.cells]
    recurs = any(header.cells[column] in row.cells[column : column + 1] for row in others)
    under_title = all(count_filled(row) < count_filled(header) for row in top if row.number < header.number)
    return header if under_title and not recurs else None


def find_layout(sample: list[Row], names: Collection[str]) -> tuple[list[str], int]:
    """Return the columns' names and the number of the header's row: empty names and 0 if there is no header."""
    header = find_named_header(sample, names) or _find_unnamed_header(sample)
    if header is None:
        return [""] * usual_width(sample), 0
    return _without_empty_end(header.cells), header.number


def _without_empty_end(cells: Sequence[str]) -> list[str]:
    return list(cells[: max(index for index, cell in enumerate(cells) if cell) + 1])


def usual_width(sample: list[Row]) -> int:
    return Counter(len(row.cells) for row in sample).most_common(1)[0][0] if sample else 0


def table_from_grid(name: str, grid: Callable[[], Iterator[Row]], names: Collection[str], unit: str) -> Table:
    """Make a table of the rows under the header, each as wide as it. Whatever is left out is reported here, once."""
    sample = sample_of(grid())
    columns, header_number = find_layout(sample, names)
    width = len(columns)

    def reason_to_skip(row: Row) -> str | None:
        if is_blank(row.cells):
            # With one column, an empty row is an empty text, and predictions must line up with it.
            return "empty" if width > 1 or row.number < header_number else None
        if row.number < header_number:
            return "above the header"
        if header_number and width > 1:
            texts = [cell_text(cell).strip("\ufeff ") for cell in row.cells[:width]]
            if texts == columns:
                return "repeating the header"
        return None

    def rows() -> Iterator[Row]:
        for row in grid():
            if row.number != header_number and not reason_to_skip(row):
                padding = [""] * (width - len(row.cells))
                yield Row(row.number, [*row.cells[:width], *padding])

    skipped: Counter[str] = Counter()
    spilt = []
    for row in (row for row in grid() if row.number != header_number):
        if reason := reason_to_skip(row):
            skipped[reason] += 1
        elif not is_blank(row.cells[width:]):
            spilt.append(row.number)
    if spilt:
        log.warning(
            f"{name}, {unit} {spilt[0]}: text in a column with no name, which is not read ({len(spilt):,} in all). "
            "If it has run over from the cell before, join the two."
        )
    for reason, count in skipped.items():
        noun = unit if count == 1 else f"{unit}s"
        what = f"empty {noun}" if reason == "empty" else f"{noun} {reason}"
        log.info(f"{name}: skipped {count} {what}.")
    if sample and not header_number:
        log.info(f"{name}: no header found, so {unit} {sample[0].number} is data and columns go by number.")
    return Table(name, columns, rows, unit)


def _find_unnamed_header(sample: list[Row]) -> Row | None:
    """Return the first full row, if its cells could be names and one of them is unlike the cells beneath it."""
    width = usual_width([Row(row.number, _without_empty_end(row.cells)) for row in sample])
    min_filled = max(width - 1, 2)
    full_rows = (index for index, row in enumerate(sample[:_MAX_TITLE_ROWS]) if count_filled(row) >= min_filled)
    start = next(full_rows, 0)
    if width < 2 or len(sample) - start < 3:
        return None
    first, *body = sample[start:]
    is_numbering = list(first.cells) == [str(index) for index in range(width)]
    if is_numbering and not any(row.cells == first.cells for row in body):
        return first  # pandas numbers the columns that it has no names for
    unlike = False
    for index, cell in enumerate(first.cells):
        values = [row.cells[index] for row in body if index < len(row.cells) and row.cells[index]]
        if not cell or not values:
            continue
        if cell in values or _NUMBER.fullmatch(cell) or _SENTENCE.search(cell):
            return None
        # Few classes occur only once, so a cell above them that never comes again is unlikely to be one.
        are_classes = sum(count == 1 for count in Counter(values).values()) < len(values) / 20
        if are_classes or all(map(_NUMBER.fullmatch, values)):
            unlike = True
    return first if unlike else None


def count_filled(row: Row) -> int:
    return sum(map(bool, row.cells))
