"""CSV and TSV: which character separates the cells, and whether quotes are syntax or text."""

import csv
import importlib.util
import io
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from types import ModuleType
from typing import NamedTuple

from hf_pretrain.data import headers
from hf_pretrain.data.decoding import TextFile
from hf_pretrain.data.tables import Row, Table, is_blank, unescaped
from hf_pretrain.messages import UserError, log

# In order of preference: a comma also turns up by chance on every line, in prose and in decimal numbers.
_DELIMITERS = "\t;,|"
_SUFFIXES = (".csv", ".tsv", ".tab")
_NO_DELIMITER = "\x1f"
_SAMPLE_CHARACTERS = 1 << 17
_CLEANLY_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_MIN_REGULAR_FRACTION = 0.6  # of the rows of a table with no known name, that have its usual width


def _load_csv_parser() -> ModuleType:
    """Load a second instance of the parser behind `csv`. It has a limit of its own, so the host's is never touched."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(2**31 - 1)  # a cell may be a whole book
    return parser


_CSV = _load_csv_parser()


class _Score(NamedTuple):
    """How well a delimiter splits the first rows. The greater is the better."""

    known_names: int
    regular_fraction: float


_NO_FIT = _Score(0, 0.0)


class _BadQuote(Exception):
    def __init__(self, line: int) -> None:
        self.line = line


def read_delimited(file: TextFile, names: Collection[str], *, surely_table: bool = False) -> Table | None:
    """Read a table, or return None. A `.txt` is one only if it has a header with one of `names`, or tabs throughout."""
    head = file.head(_SAMPLE_CHARACTERS)
    if len(head) == _SAMPLE_CHARACTERS:
        head = head.rpartition("\n")[0]
    delimiter = _choose_delimiter(head, names, surely_table or file.file.suffix in _SUFFIXES)
    if delimiter is None:
        return None
    quote = _choose_quote(file, head, delimiter, names)
    table = headers.table_from_grid(file.name, lambda: _split(file.lines(), delimiter, quote), names, "line")
    if not table.predicted:  # in another's file, a ' may be the text's own
        table.may_have_escapes = True
        return table

    def rows() -> Iterator[Row]:
        return (Row(number, list(map(unescaped, cells))) for number, cells in table.rows())

    return Table(table.name, list(map(unescaped, table.columns)), rows)


def find_delimiter(lines: Iterable[str]) -> str | None:
    """Find what separates the cells of these lines, which need no header. None if they are one cell each."""
    delimiter = _choose_delimiter("\n".join(lines), (), surely_table=True)
    return None if delimiter == _NO_DELIMITER else delimiter


def split_line(line: str, delimiter: str) -> list[str]:
    """Return the cells of one line, for layouts whose lines differ in width."""
    row = next(_split([line], delimiter, '"', strict=False))
    return list(row.cells)


def _split(lines: Iterable[str], delimiter: str, quote: str | None, strict: bool = True) -> Iterator[Row]:
    quoting = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
    reader = _CSV.reader(
        lines, delimiter=delimiter, quoting=quoting, quotechar=quote, strict=strict, skipinitialspace=delimiter in ",;"
    )
    line = 1
    try:
        for cells in reader:
            yield Row(line, cells)
            line = reader.line_num + 1
    except _CSV.Error:
        raise _BadQuote(line) from None


def _choose_delimiter(head: str, names: Collection[str], surely_table: bool) -> str | None:
    """Choose the delimiter that reveals the most column names or, where there are none, gives rows of one width."""
    best = _NO_DELIMITER if surely_table else None
    best_score = _NO_FIT
    for delimiter in _DELIMITERS:
        if delimiter not in head:
            continue
        for quote in ['"'] * ('"' in head) + ["'"] * (surely_table and _has_single_quotes(head, delimiter)) + [None]:
            score = _score(head, delimiter, quote, names, surely_table)
            if score > best_score:
                best, best_score = delimiter, score
    return best


def _score(head: str, delimiter: str, quote: str | None, names: Collection[str], surely_table: bool) -> _Score:
    sample = headers.sample_of(_split(io.StringIO(head), delimiter, quote, strict=False))
    header = headers.find_named_header(sample, names)
    if header and len(header.cells) > 1:
        body = [row for row in sample if row.number >= header.number]
        score = _Score(headers.count_names(header, names), _fraction_of_width(body, len(header.cells)))
        # Prose has lines such as "Text, however, is ...", so one name is not enough to make it a table.
        min_fraction = 0.5 if score.known_names > 1 else 1
        is_prose = score.known_names == 1 and f"{delimiter} " in head.split("\n")[header.number - 1]
        convincing = surely_table or (len(body) > 1 and score.regular_fraction >= min_fraction and not is_prose)
        return score if convincing else _NO_FIT

    width = headers.usual_width(sample)
    if width < 2:
        return _NO_FIT
    fraction = _fraction_of_width(sample, width)
    if surely_table:
        first_line = head.lstrip().partition("\n")[0]
        is_one_named_column = (
            not set(first_line) & set(_DELIMITERS) and headers.count_names(Row(1, [first_line]), names) > 0
        )
        convincing = fraction >= _MIN_REGULAR_FRACTION and not is_one_named_column
    else:  # tabs must stand between cells, and not just indent paragraphs
        with_several_cells = sum(headers.count_filled(row) > 1 for row in sample)
        convincing = delimiter == "\t" and fraction == 1 and len(sample) > 1 and with_several_cells > len(sample) / 2
    return _Score(0, fraction) if convincing else _NO_FIT


def _fraction_of_width(rows: list[Row], width: int) -> float:
    return sum(len(row.cells) == width for row in rows) / len(rows)


def _has_single_quotes(head: str, delimiter: str) -> bool:
    """Tell whether a delimiter stands within some cell in single quotes."""
    mark = re.escape(delimiter)
    return re.search(rf"(?m)(^|{mark})'(?:[^'\n{mark}]|'')*+{mark}(?:[^'\n]|'')*+'($|{mark})", head) is not None


def _choose_quote(file: TextFile, head: str, delimiter: str, names: Collection[str]) -> str | None:
    """Choose the mark that quotes cells, if any does. It is the single quote only where nothing else fits."""
    try:
        return '"' if _honours_quotes(file, delimiter, names) else None
    except UserError:
        with suppress(_BadQuote):
            if _has_single_quotes(head, delimiter) and _Fit(file, delimiter, names, "'").is_rectangular:
                log.info(f"{file.name}: cells are quoted with ', not with \".")
                return "'"
        raise


def _honours_quotes(file: TextFile, delimiter: str, names: Collection[str]) -> bool:
    """Tell whether quotes are syntax, as in a spreadsheet's file, or text, as in GLUE's. All rows must agree."""
    literal = _Fit(file, delimiter, names, None)
    if not literal.has_quotes:
        literal.enforce()
        return False
    # Two stray quotes, lines apart, also parse strictly and merge the rows between them. Tabs are too rare in text
    # for every line to have the right number by chance, so there the lines are the rows.
    if delimiter == "\t" and literal.is_rectangular and len(literal.columns) > 1:
        return not literal.has_stray_quotes
    try:
        strict = _Fit(file, delimiter, names, '"')
    except _BadQuote as error:
        if literal.is_rectangular and not any('"' in column for column in literal.columns):
            return False
        if delimiter == "\t" and literal.long_line:
            literal.enforce()
        raise UserError(
            f"{file.name}, line {error.line}: a quoted cell does not end where its quote does, and without quotes the "
            'rows do not fit the columns. Close the quote, and double ("") any quote inside the cell.'
        ) from None
    if literal.is_rectangular and not strict.is_rectangular:
        return False
    strict.enforce()
    if strict.has_long_rows:
        _warn_of_stray_quotes(file, delimiter, len(strict.columns))
    return True


def _warn_of_stray_quotes(file: TextFile, delimiter: str, width: int) -> None:
    """Warn of a cell that may hide several rows: each of its lines fits the columns, and has another row's label."""
    sample = headers.sample_of(_split(file.lines(), delimiter, '"'))
    known = [{row.cells[column] for row in sample if len(row.cells) == width} - {""} for column in range(width)]
    suspects = []
    for number, cells in _split(file.lines(), delimiter, '"'):
        lines = [line.split(delimiter) for line in delimiter.join(cells).split("\n") if line.strip()]
        if len(lines) > 1 and width > 1 and all(len(line) == width for line in lines):
            columns = zip(zip(*lines, strict=True), known, strict=True)
            if any(values.issuperset(map(str.strip, column)) for column, values in columns):
                suspects.append(number)
    if suspects:
        log.warning(
            f"{file.name}, line {suspects[0]}: a quote joins several lines into one row, though each fits the columns "
            f'({len(suspects)} in all). If they are rows of their own, put that cell in quotes and double ("") its own.'
        )


class _Fit:
    """How well every row of the file fits its header under one reading of the quotes."""

    def __init__(self, file: TextFile, delimiter: str, names: Collection[str], quote: str | None) -> None:
        self.name = file.name
        sample = headers.sample_of(_split(file.lines(), delimiter, quote))
        self.columns, header_number = headers.find_layout(sample, names)
        # A spreadsheet pads its header too, where some row runs over into columns with no name.
        room = next((len(row.cells) for row in sample if row.number == header_number), len(self.columns))
        self.has_quotes = self.has_stray_quotes = self.has_long_rows = False
        self.long_line = self.short_line = self.short_count = 0
        width = len(self.columns)
        for line, cells in _split(file.lines(), delimiter, quote):
            for cell in cells:
                self.has_long_rows = self.has_long_rows or "\n" in cell
                if '"' in cell:
                    self.has_quotes = True
                    self.has_stray_quotes = self.has_stray_quotes or not _CLEANLY_QUOTED.fullmatch(cell)
            if len(cells) == width or line < header_number or is_blank(cells):
                continue
            if len(cells) < width:
                self.short_line = self.short_line or line
                self.short_count += 1
            elif not is_blank(cells[width:]) and len(cells) != room:
                self.long_line = self.long_line or line

    @property
    def is_rectangular(self) -> bool:
        return not (self.long_line or self.short_line)

    def enforce(self) -> None:
        """Refuse a row with extra cells, and warn of one with too few, since editors trim empty cells off a line."""
        if self.long_line:
            raise UserError(
                f"{self.name}, line {self.long_line}: more cells than the table's {len(self.columns)} columns. "
                'Put double quotes (") around any cell that contains the separator.'
            )
        if self.short_line:
            log.warning(
                f"{self.name}, line {self.short_line}: fewer cells than the table's {len(self.columns)} columns "
                f"({self.short_count} in all). The last cells are taken as empty."
            )
