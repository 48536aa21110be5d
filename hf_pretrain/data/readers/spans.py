"""Entities as spans of a text, as annotation tools save them. They become BIO tags."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate

from hf_pretrain.data.columns import TEXT, Role, columns_called, prose_columns, text_at
from hf_pretrain.data.readers.examples import ReadOptions, TaggedSentence
from hf_pretrain.data.readers.labels import unpack
from hf_pretrain.data.readers.offsets import Span, holds_spans, located, recounted, spans_in, unit_counted
from hf_pretrain.data.readers.reading import ID, Report, accepted_rows, row_id, verdict_column
from hf_pretrain.data.tables import Row, Table, cell_text, name_key
from hf_pretrain.messages import UserError
from hf_pretrain.runtime.tags import word_starts
from hf_pretrain.runtime.words import Tagger, split_sentence

_USUAL_COLUMNS = ("spans", "entities", "ents", "label", "labels", "annotations")
_SPANS = Role("spans", "data.label_column", ())
_LAST_LETTER = re.compile(r"(?<=\w)[A-Za-z0-9]\b")


@dataclass
class MarkedSentence(TaggedSentence):
    """A sentence whose spans are yet to become tags, since it is they that decide what gets a tag."""

    spans: list[Span] = field(default_factory=list)


def span_columns(table: Table, options: ReadOptions) -> list[int]:
    """Find the columns whose cells hold a start, an end and a label. Nothing else looks like that."""
    asked = name_key(str(options.label_column or ""))
    named = [i for i in table.predicted if asked in (name_key(table.title(i)), str(i + 1))]
    found = [column for column in [*table.annotated, *table.free_columns(), *named] if holds_spans(table, column)]
    return found or [column for column in table.annotated if not table.filled(column)]  # a document may have none


def read_spans(
    table: Table, found: list[int], options: ReadOptions, labelled: bool, tagger: Tagger, report: Report
) -> Iterator[TaggedSentence]:
    if not labelled:
        columns = found
    elif options.label_column:
        columns = columns_called(table, options.label_column, _SPANS.setting)
    else:
        usual = [column for column in found if name_key(table.columns[column]) in _USUAL_COLUMNS]
        columns = [column for column in found if column in table.annotated] or [_SPANS.only(table, usual or found)]

    def spans_of(row: Row) -> list[Span | None]:
        return [span for column in columns for span in spans_in(unpack(row.cells[column]))]

    sample = [(row, span) for row in table.sample for span in spans_of(row) if span]
    text = _text_column(table, options, found, sample)
    report.columns(table, options, {"text": text, "spans": columns if labelled else None})
    with_texts = [(unpack(row.cells[text]), span) for row, span in sample]
    ends_early, unit = _ends_early(with_texts), unit_counted(with_texts)
    id_column, is_reviewed = ID.find(table), verdict_column(table) is not None
    tagger = tagger._replace(finds_entities=True)
    for row in accepted_rows(table, report) if labelled else table.rows():
        where, words = table.where(row), _words_in(row.cells[text])
        if words is None:
            sentence = split_sentence(text_at(table, row, text), tagger, report, where)
        else:
            sentence = TaggedSentence(words, None, where)
        if not labelled:
            yield replace(sentence, id=row_id(row, id_column), record=table.record(row))
        elif not sentence.words or (all(row.cells[column] in (None, "") for column in columns) and not is_reviewed):
            yield sentence  # but Prodigy leaves the key out where there are no entities
        elif None in (given := spans_of(row)):
            raise UserError(f"{where}: a span needs a start and an end, as whole numbers, and a label. Mend it.")
        else:
            spans = [span._replace(end=span.end + ends_early) for span in given if span]
            if ends_early and spans:
                report.count("Rows whose spans are read as ending on their last word or character, not after it", where)
            if words is not None:
                spans = [_in_characters(span, words) for span in spans]
            elif (moved := [recounted(span, sentence.raw or "", unit) for span in spans]) != spans:
                report.count(f"Rows whose spans were moved to whole words, because their offsets count {unit}", where)
                spans = moved
            yield _marked(sentence, spans, report)


def _text_column(table: Table, options: ReadOptions, found: list[int], sample: list[tuple[Row, Span]]) -> int:
    """Find what the spans are of: a list of words that they never run past, or the one text that they quote."""
    if options.text_column:
        return TEXT.require(table, options.text_column)
    free = table.free_columns(found)
    for column in free:
        is_named = name_key(table.columns[column]) in ("tokens", "words")
        if is_named and all(span.end <= len(_words_in(row.cells[column]) or ()) for row, span in sample):
            return column
    quotes = [(row.cells, span.text.strip()) for row, span in sample if span.text and span.is_quoted]
    quoted = [
        i for i in free if sum(isinstance(row[i], str) and own in row[i] for row, own in quotes) > len(quotes) / 2
    ]
    if len(quoted) == 1:
        return quoted[0]
    named = TEXT.find(table, taken=found)
    if named is None and "data" in map(table.title, free):  # doccano's
        return table.columns.index("data")
    return TEXT.only(table, prose_columns(table, found)) if named is None else named


def _words_in(cell: object) -> list[str] | None:
    cell = unpack(cell)
    return list(map(cell_text, cell)) if isinstance(cell, list) and all(isinstance(w, str) for w in cell) else None


def _ends_early(sample: list[tuple[object, Span]]) -> bool:
    """Tell whether spans end on their last word or character, and not after it. Each is given with its text."""
    if sample and all(isinstance(cell, list) for cell, _ in sample):
        return any(span.start == span.end for _, span in sample)
    short = [span for cell, span in sample if not span.text and _LAST_LETTER.match(str(cell), span.end)]
    return len(short) > max(0.8 * len(sample), 2)


def _in_characters(span: Span, words: list[str]) -> Span:
    """Turn a span of words into one of their text, with a space between them. One that runs past them still does."""
    starts = list(accumulate((len(word) + 1 for word in [*words, ""]), initial=0))
    start, end = (starts[min(max(word, 0), len(words) + 1)] for word in (span.start, span.end))
    return span._replace(start=start, end=max(end - 1, start))


def _marked(sentence: TaggedSentence, spans: list[Span], report: Report) -> TaggedSentence:
    """Give a sentence its spans, or leave it unlabelled if one of them cannot be found."""
    text, where = " ".join(sentence.words) if sentence.raw is None else sentence.raw, sentence.where
    found = []
    for given in spans:
        if (span := located(given, text, where, report)) is None:
            report.count("Rows left without labels because a span quotes words that their text lacks", where)
            return sentence
        if not 0 <= span.start <= span.end <= len(text):
            raise UserError(
                f"{where}: the span {span.start} to {span.end} is not within its {len(text)} characters. "
                "Its offsets must count characters, not bytes or UTF-16 units."
            )
        found.append(Span(span.start, span.end, span.label))
    return MarkedSentence(sentence.words, None, where, raw=sentence.raw, spans=found)


def with_tags(row: MarkedSentence, tagger: Tagger, report: Report) -> TaggedSentence:
    """Turn spans into BIO tags. Of two that overlap, the longer stays. One that splits a word takes all of it."""
    words, where = row.words, row.where
    if row.raw is not None and tagger.units:
        words = split_sentence(row.raw, tagger._replace(finds_entities=True), report, where).words
    starts = word_starts(words, " ".join(words) if row.raw is None else row.raw)
    ends = [start + len(word) for start, word in zip(starts, words, strict=True)]
    tags = ["O"] * len(starts)
    taken = set()
    for span in sorted(dict.fromkeys(row.spans), key=lambda span: span.start - span.end):
        first, last = bisect_right(ends, span.start), bisect_left(starts, span.end) - 1
        if first > last or span.start == span.end or not span.label:
            report.count("Spans left out because they are blank or have no label", where)
        elif (span.start, span.end) in taken:
            report.count("Labels left out because their span has another before them", where)
        elif any(tag != "O" for tag in tags[first : last + 1]):
            report.count("Spans left out because they overlap a longer one", where)
        else:
            if starts[first] < span.start or ends[last] > span.end:
                report.count("Spans that split a word, and were widened to the whole of it", where)
            tags[first : last + 1] = [f"B-{span.label}", *[f"I-{span.label}"] * (last - first)]
            taken.add((span.start, span.end))
    return TaggedSentence(words, tags, where, raw=row.raw, columns=row.columns, sheet=row.sheet)
