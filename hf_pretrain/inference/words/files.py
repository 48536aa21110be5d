"""Telling a word benchmark from ordinary text, and reading it.

Analogies are four words a line, under `: section` lines. Similarities are two words and a number.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from statistics import median
from typing import Literal, NamedTuple

from hf_pretrain.data.decoding import TextFile
from hf_pretrain.data.delimited import find_delimiter, split_line
from hf_pretrain.data.formats import open_records
from hf_pretrain.data.sources import Part
from hf_pretrain.data.tables import SAMPLE_ROWS, Table, cell_text
from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime.chinese import census

Kind = Literal["analogies", "similarities"]

_NUMBER = re.compile(r"[-+]?(\d+[.,．]?\d*|\.\d+)([eE][-+]?\d+)?")
_SECTION_MARKS = (":", "：")
_COMMENT_MARK = "#"
_SENTENCE_END = re.compile(r"[.,!?。，！？]$")
_MIN_FRACTION = 0.75  # of the first rows, that must have a layout for it to be the file's
_WORD_LETTERS = 16  # the usual word is shorter and a sentence is longer, if a Chinese character counts for three
_LONGEST_LINE = 2000


class Line(NamedTuple):
    where: str
    cells: list[str]


class PairColumns(NamedTuple):
    first: int
    second: int
    scores: list[int]  # all that could be the score, the likeliest first


@dataclass
class Analogies:
    sections: dict[str, list[list[str]]]  # a question is `a b c d`: a is to b as c is to d


@dataclass
class Similarities:
    pairs: list[tuple[str, str, float]]


def read_benchmark(part: Part, kind: Kind | None, encoding: str | None) -> Analogies | Similarities | None:
    """Read the benchmark in `part`; None if it has neither layout, unless `kind` says that it should."""
    opened = open_records(part, (), encoding)
    sure = kind is not None
    for delimiter in _delimiters(opened):
        lines = partial(_lines, opened, delimiter)
        sample = [line.cells for line in islice(lines(), SAMPLE_ROWS)]
        split_at_spaces = delimiter is None and isinstance(opened, TextFile)
        if kind != "analogies" and (columns := _pair_columns(sample, sure, split_at_spaces)):
            return _similarities(lines(), columns, part.name)
        if kind != "similarities" and _are_analogies(sample, sure):
            return _analogies(lines())
    if sure:
        layout = "four words" if kind == "analogies" else "two words and a number"
        raise UserError(f"{part.name} does not hold {kind}. Each line should have {layout}.")
    return None


def _delimiters(opened: Table | TextFile) -> list[str | None]:
    """List the delimiters to try: a table's, and then None for white space, as `man boy 2,5` only looks like CSV."""
    if isinstance(opened, Table):
        return [None]
    texts = map(_clip, islice(opened.lines(), SAMPLE_ROWS))
    delimiter = find_delimiter(text for text in texts if not text.startswith((_COMMENT_MARK, *_SECTION_MARKS)))
    return [delimiter, None] if delimiter else [None]


def _clip(text: str) -> str:
    return text[:_LONGEST_LINE].strip("\ufeff\n\x1a")


def _lines(opened: Table | TextFile, delimiter: str | None) -> Iterator[Line]:
    """Yield the lines that are neither empty nor comments, without the empty cells at their ends."""
    if isinstance(opened, Table):
        raw = (Line(opened.where(row), list(map(cell_text, row.cells))) for row in opened.rows())
    else:
        split = partial(split_line, delimiter=delimiter) if delimiter else str.split
        raw = (Line(f"{opened.name}, line {i}", split(_clip(text))) for i, text in enumerate(opened.lines(), 1))
    for where, raw_cells in raw:
        cells = [cell.strip() for cell in raw_cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not cells[0].startswith(_COMMENT_MARK):
            yield Line(where, cells)


def _is_heading(cells: list[str]) -> bool:
    return cells[0].startswith(_SECTION_MARKS)


def _are_analogies(sample: list[list[str]], sure: bool) -> bool:
    questions = [cells for cells in sample if not _is_heading(cells)]
    fitting = [cells for cells in questions if len(cells) == 4 and not any(" " in cell for cell in cells)]
    if not fitting or len(fitting) < _MIN_FRACTION * len(questions):
        return False
    has_headings = len(questions) < len(sample)
    if sure or has_headings:
        return True
    if any(_SENTENCE_END.search(cells[3]) for cells in fitting):
        return False
    # With no headings, only this tells them from short sentences: the same pairs come again on either side.
    left_pairs = {(a, b) for a, b, _, _ in fitting}
    right_pairs = {(c, d) for _, _, c, d in fitting}
    return len(left_pairs & right_pairs) > len(left_pairs) / 4


def _analogies(lines: Iterator[Line]) -> Analogies:
    def fits(cells: list[str]) -> bool:
        return _is_heading(cells) or len(cells) == 4

    sections: dict[str, list[list[str]]] = {}
    name = ""
    for where, cells in _below_any_title(lines, fits, width=4):
        if _is_heading(cells):
            name = " ".join(cells)[1:].strip()
        elif len(cells) == 4 and all(cells):
            sections.setdefault(name, []).append(cells)
        else:
            words = [cell for cell in cells if cell]
            raise UserError(f"{where}: an analogy has four words, and this has {len(words)}. Mend the line.")
    return Analogies(sections)


def _pair_columns(sample: list[list[str]], sure: bool, split_at_spaces: bool) -> PairColumns | None:
    words: list[int] = []
    scores: list[int] = []
    for column in range(max(map(len, sample), default=0)):
        cells = [row[column] for row in sample if column < len(row) and row[column]]
        if len(cells) < _MIN_FRACTION * len(sample):
            continue
        numbers = [_number(cell) for cell in cells if _NUMBER.fullmatch(cell)]
        unspaced = [cell for cell in cells if " " not in cell]
        if numbers and _are_most(numbers, cells):
            counts_rows = all(after > before and after.is_integer() for before, after in pairwise(numbers))
            if words or not counts_rows:
                scores.append(column)
        elif not sure and median(len(cell) + 2 * census(cell).characters for cell in cells) >= _WORD_LETTERS:
            return None
        elif sure or _are_most(unspaced, cells):
            words.append(column)
    if len(words) < 2 or not scores:
        return None
    if split_at_spaces and not sure:  # a sentence with a number in it would pass for a pair with further columns
        triples = [row for row in sample if len(row) == 3]
        if words != [0, 1] or not _are_most(triples, sample):
            return None
    scores.sort(key=lambda column: column < words[1])  # numbers before the words are more likely ids
    return PairColumns(words[0], words[1], scores)


def _are_most(some: Sequence[object], rows: Sequence[object]) -> bool:
    return len(some) >= _MIN_FRACTION * (len(rows) - 1)  # one row may be a header


def _number(cell: str) -> float:
    return float(re.sub("[,．]", ".", cell))


def _similarities(lines: Iterator[Line], columns: PairColumns, name: str) -> Similarities:
    first, second, scores = columns
    score = scores[0]
    if len(scores) > 1:
        log.warning(f"{name} has several columns of numbers. The score is taken from column {score + 1}.")

    def is_pair(cells: list[str]) -> bool:
        if len(cells) <= max(second, score):
            return False
        return bool(cells[first] and cells[second] and _NUMBER.fullmatch(cells[score]))

    pairs = []
    for where, cells in _below_any_title(lines, is_pair, width=max(second, *scores) + 1):
        if not is_pair(cells):
            raise UserError(f"{where}: this is not two words and a number. Mend the line, or start it with #.")
        pairs.append((cells[first], cells[second], _number(cells[score])))
    return Similarities(pairs)


def _below_any_title(lines: Iterator[Line], fits: Callable[[list[str]], bool], width: int) -> Iterator[Line]:
    """Skip any title and header. Only one line as wide as the data can be that: the next is data, even if faulty."""
    seen_header = False
    for line in lines:
        is_as_wide = width - 1 <= len(line.cells) <= width
        if fits(line.cells) or (is_as_wide and seen_header):
            yield line
            break
        if is_as_wide:
            seen_header = True
        log.info(f"{line.where}: skipped, as a title or a header.")
    yield from lines
