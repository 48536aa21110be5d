"""Telling a word benchmark from ordinary text, and reading it.

Analogies are four words a line, under `: section` lines. Similarities are two words and a number.
"""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import dropwhile, islice, pairwise
from statistics import median
from typing import Literal, NamedTuple

from hf_pretrain.files.formats import open_records
from hf_pretrain.files.sources import Part
from hf_pretrain.files.tables import SAMPLE_ROWS, Table, cell_text
from hf_pretrain.messages import UserError, log
from hf_pretrain.text.chinese import census

Kind = Literal["analogies", "similarities"]

_DELIMITERS = ("\t", ";", ",", "|", None)  # None for any white space
_NUMBER = re.compile(r"[-+]?(\d+[.,．]?\d*|\.\d+)([eE][-+]?\d+)?")
_SECTION_MARKS = (":", "：")
_PROSE = re.compile(r"[.,!?。，！？]$")
_MOST = 0.75  # the share of the first rows that must have a layout for it to be the file's
_WORD_LETTERS = 16  # the usual word is shorter and a sentence is longer, if a Chinese character counts for three
_LONGEST_LINE = 2000


class Line(NamedTuple):
    where: str
    cells: list[str]


@dataclass
class Analogies:
    sections: dict[str, list[list[str]]]  # a question is `a b c d`: a is to b as c is to d


@dataclass
class Similarities:
    pairs: list[tuple[str, str, float]]


def read_benchmark(part: Part, kind: Kind | None, encoding: str | None) -> Analogies | Similarities | None:
    """The benchmark in `part`; None if it has neither layout, unless `kind` says that it should."""
    opened = open_records(part, (), encoding)
    for delimiter in _DELIMITERS[: 1 if isinstance(opened, Table) else None]:

        def lines(delimiter: str | None = delimiter) -> Iterator[Line]:
            if isinstance(opened, Table):
                rows = (Line(opened.where(row), [*map(cell_text, row.cells)]) for row in opened.rows())
            else:
                rows = (
                    Line(f"{part.name}, line {number}", _cells(text, delimiter))
                    for number, text in enumerate(opened.lines(), 1)
                )
            return (line for line in map(_trimmed, rows) if line.cells and not line.cells[0].startswith("#"))

        sample = [line.cells for line in islice(lines(), SAMPLE_ROWS)]
        if kind != "analogies" and (columns := _pair_columns(sample, kind is not None, delimiter is None)):
            return _similarities(lines(), columns, part.name)
        if kind != "similarities" and _are_analogies(sample, sure=kind is not None):
            return _analogies(lines())
    if kind is not None:
        layout = "four words" if kind == "analogies" else "two words and a number"
        raise UserError(f"{part.name} does not hold {kind}. Each line should have {layout}.")
    return None


def _cells(text: str, delimiter: str | None) -> list[str]:
    text = text[:_LONGEST_LINE].strip("\ufeff\n\x1a")
    return text.split() if delimiter is None else next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))


def _trimmed(line: Line) -> Line:
    cells = [cell.strip() for cell in line.cells]
    return Line(line.where, [*dropwhile("".__eq__, reversed(cells))][::-1])


def _is_heading(cells: list[str]) -> bool:
    return cells[0].startswith(_SECTION_MARKS)


def _are_analogies(sample: list[list[str]], sure: bool) -> bool:
    questions = [cells for cells in sample if not _is_heading(cells)]
    fitting = [cells for cells in questions if len(cells) == 4 and not any(" " in cell for cell in cells)]
    if not fitting or len(fitting) < _MOST * len(questions):
        return False
    if sure or len(questions) < len(sample):
        return True
    # With no headings, only this tells them from short sentences: the same pairs come again on either side.
    pairs = [{tuple(cells[at : at + 2]) for cells in fitting} for at in (0, 2)]
    return len(pairs[0] & pairs[1]) > len(pairs[0]) / 4 and not any(_PROSE.search(cells[3]) for cells in fitting)


def _analogies(lines: Iterator[Line]) -> Analogies:
    sections: dict[str, list[list[str]]] = {}
    name = ""
    for where, cells in _below_any_title(lines, lambda cells: _is_heading(cells) or len(cells) == 4, 4):
        if _is_heading(cells):
            name = " ".join(cells)[1:].strip()
        elif len(cells) == 4 and all(cells):
            sections.setdefault(name, []).append(cells)
        else:
            raise UserError(f"{where}: an analogy has four words, and this has {sum(map(bool, cells))}. Mend the line.")
    return Analogies(sections)


def _pair_columns(sample: list[list[str]], sure: bool, at_spaces: bool) -> list[int] | None:
    """Those of the two words, and then all that could be the score."""
    words: list[int] = []
    scores: list[int] = []
    for column in range(max(map(len, sample), default=0)):
        cells = [row[column] for row in sample if row[column:] and row[column]]
        numbers = [_number(cell) for cell in cells if _NUMBER.fullmatch(cell)]
        if len(cells) < _MOST * len(sample):
            continue
        if len(numbers) >= _MOST * (len(cells) - 1) and numbers:
            counts_rows = not words and all(after > before and after % 1 == 0 for before, after in pairwise(numbers))
            scores += [column] * (not counts_rows)
        elif sure or median(len(cell) + 2 * census(cell).characters for cell in cells) < _WORD_LETTERS:
            words += [column] * (sure or sum(" " not in cell for cell in cells) >= _MOST * (len(cells) - 1))
        else:
            return None
    if len(words) < 2 or not scores:
        return None
    scores.sort(key=lambda column: column < words[1])  # numbers before the words are more likely ids
    # Split at its spaces, a sentence with a number in it would pass for a pair with further columns.
    is_prose = at_spaces and (words != [0, 1] or sum(len(row) == 3 for row in sample) < _MOST * (len(sample) - 1))
    return None if is_prose and not sure else [*words[:2], *scores]


def _number(cell: str) -> float:
    return float(re.sub("[,．]", ".", cell))


def _similarities(lines: Iterator[Line], columns: list[int], name: str) -> Similarities:
    first, second, score, *others = columns
    if others:
        log.warning(f"{name} has several columns of numbers. The score is taken from column {score + 1}.")

    def is_pair(cells: list[str]) -> bool:
        return len(cells) > max(second, score) and bool(
            cells[first] and cells[second] and _NUMBER.fullmatch(cells[score])
        )

    pairs = []
    for where, cells in _below_any_title(lines, is_pair, max(columns) + 1):
        if not is_pair(cells):
            raise UserError(f"{where}: this is not two words and a number. Mend the line, or start it with #.")
        pairs.append((cells[first], cells[second], _number(cells[score])))
    return Similarities(pairs)


def _below_any_title(lines: Iterator[Line], fits: Callable[[list[str]], bool], width: int) -> Iterator[Line]:
    """Of the lines that are as wide as the data, only one can be a header. The next is data, even with a fault."""
    headers = 0
    for line in lines:
        headers += width - 1 <= len(line.cells) <= width and not fits(line.cells)
        if fits(line.cells) or headers > 1:
            yield line
            break
        log.info(f"{line.where}: skipped, as a title or a header.")
    yield from lines
