"""brat's standoff files, a `.txt` and an `.ann` for each document, as a table with a row for each line of text."""

import os
import re
from bisect import bisect_left
from collections.abc import Collection, Iterator
from pathlib import Path

from hf_pretrain.data.decoding import TextFile
from hf_pretrain.data.file import File
from hf_pretrain.data.readers.offsets import Span, located
from hf_pretrain.data.readers.reading import Report
from hf_pretrain.data.sources import Part, Source
from hf_pretrain.data.tables import Row, Table
from hf_pretrain.messages import UserError

_ENTITY = re.compile(r"T\S*\s+(.+?)\s+(\d+\s+\d+(?: *; *\d+ +\d+)*)(?:\s+(.*))?")


def from_text(file: TextFile, asked: Collection[str], labelled: bool, report: Report) -> Table | None:
    """Read a text with the entities in the `.ann` beside it. Relations, events, attributes and notes are not read."""
    if not labelled or file.file.suffix != ".txt" or not (annotations := file.file.sibling(".ann")):
        return None
    with file.open(newline="") as stream:  # offsets count a line's end as it is written
        text = stream.read()
    spans = sorted(_spans(TextFile(annotations, file.encoding), text, report))
    if not spans:
        report.count("Documents taught as having no entities, since their .ann has none", file.name)
    rows, start, taken = [], 0, 0
    for number, line in enumerate(re.finditer(r"[^\r\n]*(\r\n?|\n)|.+", text), 1):
        own = spans[taken : bisect_left(spans, line.end(), key=lambda span: span.start)]
        if any(span.end > line.end() for span in own):  # it goes on in the next line
            continue
        if text[start : line.end()].strip():
            cell = [[span.start - start, span.end - start, span.label, span.text] for span in own]
            rows.append(Row(number, [text[start : line.end()], cell]))
        start, taken = line.end(), taken + len(own)
    return Table(file.name, ["text", "entities"], lambda: iter(rows), annotated=(1,))


def lacks_annotations(part: Part, source: Source) -> bool:
    """Tell whether a file came with a folder of brat's, as a README does, and is none of its documents."""
    if not isinstance(part, File) or not isinstance(source, str | os.PathLike) or part.path == Path(source):
        return False
    return not (part.suffix == ".txt" and part.sibling(".ann")) and any(part.path.parent.glob("*.ann"))


def _spans(annotations: TextFile, text: str, report: Report) -> Iterator[Span]:
    for number, line in enumerate(map(str.strip, annotations.lines()), 1):
        where = f"{annotations.name}, line {number}"
        if not re.match(r"T\d", line):
            continue
        if not (match := _ENTITY.fullmatch(line)):
            raise UserError(f"{where}: an entity needs a type, a start and an end, as in `T1 LOC 0 4 Oslo`. Mend it.")
        quote = match[3] or ""  # which has a space between its fragments
        parts: list[Span] = []
        for fragment in match[2].split(";"):
            start, end = map(int, fragment.split())
            own, quote = (quote[: end - start], quote[end - start + 1 :]) if ";" in match[2] else (quote, "")
            span = Span(start, end, match[1], own)
            span = located(span, text, where, report) or span  # its line is then counted, and teaches nothing
            if span.end > len(text):
                raise UserError(f"{where}: the .txt ends before {end}. Mend or remove that line.")
            span = span._replace(start=span.end - len(text[span.start : span.end].lstrip()))
            if parts and parts[-1].end <= span.start and not text[parts[-1].end : span.start].strip():
                before = parts.pop()  # brat breaks a span at the end of a line
                span = span._replace(start=before.start, text=f"{before.text} {span.text}")
            parts.append(span)
        if len(parts) > 1:
            report.count("Entities with gaps, whose parts are read as an entity each", where)
        yield from parts
