"""Entities as character spans, as doccano, spaCy, Prodigy and Label Studio save them. They become BIO tags."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from hf_pretrain.data.columns import TEXT, Role, prose_columns
from hf_pretrain.data.readers.examples import ReadOptions, TaggedSentence
from hf_pretrain.data.readers.labels import clean, unpack
from hf_pretrain.data.readers.reading import ID, Report, accepted_rows, row_id, verdict_column
from hf_pretrain.data.readers.running_text import Tagger, split_sentence
from hf_pretrain.data.tables import Record, Row, Table, cell_text, name_key
from hf_pretrain.messages import UserError
from hf_pretrain.runtime.tags import word_starts

_ENDS = (("start", "end"), ("start_offset", "end_offset"), ("start_char", "end_char"))
_WRAPPERS = ("entities", "result", "value")  # spaCy's, and Label Studio's two
_USUAL_COLUMNS = ("spans", "entities", "ents", "label", "labels", "annotations")
_SPANS = Role("spans", "data.label_column", ())


class Span(NamedTuple):
    start: int
    end: int
    label: str
    text: str | None  # where the file repeats it


def span_columns(table: Table, options: ReadOptions) -> list[int]:
    """Find the columns whose cells hold a start, an end and a label. Nothing else looks like that."""
    asked = name_key(str(options.label_column or ""))
    columns = table.free_columns() + [i for i in table.predicted if asked in (name_key(table.title(i)), str(i + 1))]
    return [column for column in columns if any(_has_spans(unpack(cell)) for cell in table.filled(column))]


def _has_spans(cell: object) -> bool:
    """Tell whether a cell holds spans. A flat list of three, such as three words, is no list of spans."""
    items = cell if isinstance(cell, list) else [cell]
    return any(span for item in items for span in _spans_in(item))


def read_spans(
    table: Table, found: list[int], options: ReadOptions, labelled: bool, tagger: Tagger, report: Report
) -> Iterator[TaggedSentence]:
    usual = [column for column in found if name_key(table.columns[column]) in _USUAL_COLUMNS]
    spans = _SPANS.find(table, options.label_column) if labelled else found[0]
    spans = _SPANS.only(table, usual or found) if spans is None else spans
    text = TEXT.find(table, options.text_column)
    if text is None:
        text = table.columns.index("data") if "data" in table.columns else TEXT.only(table, prose_columns(table, found))
    report.columns(table, options, {"text": text, "spans": spans if labelled else None})
    id_column, is_reviewed = ID.find(table), verdict_column(table) is not None
    tagger = tagger._replace(finds_entities=True)
    for row in accepted_rows(table, report) if labelled else table.rows():
        sentence = split_sentence(_text_in(table, row, text), tagger, report, table.where(row))
        cell = unpack(row.cells[spans])
        if not labelled:
            yield replace(sentence, id=row_id(row, id_column), record=Record(table.columns, row.cells))
        elif cell in (None, "") and not is_reviewed:  # Prodigy leaves the key out where there are no entities
            yield sentence
        else:
            yield replace(sentence, tags=_tags(sentence, _spans_in(cell), report))


def _text_in(table: Table, row: Row, column: int) -> str:
    cell = row.cells[column]
    if isinstance(cell, Mapping):  # Label Studio's `data`
        texts = [
            value for key, value in cell.items() if isinstance(value, str) and (key == "text" or "text" not in cell)
        ]
        if len(texts) != 1:
            raise UserError(f"{table.where(row)}: {table.title(column)} should hold one text. Name it `text`.")
        [cell] = texts
    return cell_text(cell)


def _spans_in(value: object) -> list[Span | None]:
    """List the spans in a cell, with None for what has the shape of a span and cannot be read."""
    if isinstance(value, list | tuple):
        if value and not any(isinstance(item, list | tuple | Mapping) for item in value):
            return [_span(*value) if len(value) == 3 else None]
        return [span for item in value for span in _spans_in(item)]
    if not isinstance(value, Mapping):
        return []
    label = value.get("label", next(iter(value.get("labels") or ()), None))
    for start, end in _ENDS:
        if start in value or end in value:
            return [_span(value.get(start), value.get(end), label, value.get("text"))]
    return [span for key in _WRAPPERS for span in _spans_in(value.get(key))]


def _span(start: object, end: object, label: object, text: str | None = None) -> Span | None:
    start, end, label = (cell_text(value).strip() for value in (start, end, label))
    return Span(int(start), int(end), label, text) if start.isdecimal() and end.isdecimal() and label else None


def _tags(sentence: TaggedSentence, spans: list[Span | None], report: Report) -> list[str]:
    """Turn spans into BIO tags. Of two that overlap, the longer stays. One that splits a word takes all of it."""
    text, where = sentence.raw or "", sentence.where
    starts = word_starts(sentence.words, text)
    ends = [start + len(word) for start, word in zip(starts, sentence.words, strict=True)]
    tags = ["O"] * len(starts)
    if None in spans:
        raise UserError(f"{where}: a span needs a start and an end, as whole numbers, and a label. Mend it.")
    for span in sorted(dict.fromkeys(filter(None, spans)), key=lambda span: span.start - span.end):
        if not 0 <= span.start < span.end <= len(text):
            raise UserError(
                f"{where}: the span {span.start} to {span.end} is not within its {len(text)} characters. Mend it."
            )
        marked = text[span.start : span.end]
        if span.text is not None and str(span.text).split() != marked.split():
            raise UserError(
                f"{where}: the span {span.start} to {span.end} is {marked!r}, where the file says {span.text!r}. "
                "Its offsets must count characters, not bytes or UTF-16 units."
            )
        first, last = bisect_right(ends, span.start), bisect_left(starts, span.end) - 1
        if first > last:
            report.count("Spans left out because they are blank", where)
        elif any(tag != "O" for tag in tags[first : last + 1]):
            report.count("Spans left out because they overlap a longer one", where)
        else:
            if starts[first] < span.start or ends[last] > span.end:
                report.count("Spans that split a word, and were widened to the whole of it", where)
            tags[first : last + 1] = [f"B-{clean(span.label)}", *[f"I-{clean(span.label)}"] * (last - first)]
    return tags
