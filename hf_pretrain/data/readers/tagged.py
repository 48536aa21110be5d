"""Sentences with a tag for each word: slots, entities or parts of speech."""

import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from hf_pretrain.data.columns import TEXT, Role, columns_called, header_names, prose_columns
from hf_pretrain.data.delimited import read_delimited
from hf_pretrain.data.formats import open_records
from hf_pretrain.data.headers import count_names
from hf_pretrain.data.readers import brat
from hf_pretrain.data.readers.conll import (
    are_scheme_tags,
    could_be_conll,
    has_tags_first,
    looks_like_conll,
    read_conll,
    tag_columns,
)
from hf_pretrain.data.readers.examples import ReadOptions, TaggedSentence
from hf_pretrain.data.readers.labels import class_name, unpack
from hf_pretrain.data.readers.layouts import TAG_LAYOUTS, adapted, read_source, unknown_layout
from hf_pretrain.data.readers.reading import ID, Report, is_slot_file, line_record, parallel_lines, row_id
from hf_pretrain.data.readers.spans import MarkedSentence, read_spans, span_columns, with_tags
from hf_pretrain.data.readers.units import UNCUT, without_spaces
from hf_pretrain.data.sources import Lines, Part, Source
from hf_pretrain.data.tables import Row, Table, cell_text, name_key
from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime.units import CHARACTERS
from hf_pretrain.runtime.words import CHINESE, Tagger, split_sentence

_ONE_WORD = "word token form char 词 字"
_WORDS = Role("words", "data.text_column", ("tokens words chars", _ONE_WORD, *TEXT.groups, "text_a"))
_TAGS = Role(
    "tags",
    "data.label_column",
    ("tags tag ner_tags ner_tag ner slots slot_labels bio", "labels label 标签 標籤", "upos", "pos_tags pos 词性"),
)
_SENTENCE = Role("sentence", None, ("sentence_id sent_id sentence_idx sentence_number", "sentence"))
_LONGEST_SENTENCE = 200  # rows of one word each, with nothing to mark an end


def read_tagged(
    source: Source, options: ReadOptions, *, labelled: bool, tagger: Tagger | None = None
) -> Iterator[TaggedSentence]:
    """Read sentences. Unless `labelled`, plain text is a sentence a line, and a blank line gives one with no words."""
    tagger = tagger or Tagger()
    return in_units(read_marked(source, options, labelled=labelled, tagger=tagger), tagger)


def in_units(rows: Iterable[TaggedSentence], tagger: Tagger) -> Iterator[TaggedSentence]:
    """Give a tag for each of the tagger's units to the rows that have spans, or a line for each character."""
    report = Report()
    for row in rows:
        if isinstance(row, MarkedSentence):
            yield with_tags(row, tagger, report)
        else:
            yield without_spaces(row) if CHARACTERS in (tagger.units or ()) else row
    report.close()


def read_marked(source: Source, options: ReadOptions, *, labelled: bool, tagger: Tagger) -> Iterator[TaggedSentence]:
    """Read sentences as the source marks them: with tags, or with spans."""

    def read(part: Part, report: Report) -> Iterator[TaggedSentence]:
        if labelled and brat.lacks_annotations(part, source):
            report.count("Files left out because they have no .ann, as those beside them do", part.name)
            return
        for sentence in _sentences_in(part, options, labelled, tagger, report):
            if sentence.tags is not None and len(sentence.tags) != len(sentence.words):
                raise UserError(
                    f"{sentence.where}: {len(sentence.words)} words but {len(sentence.tags)} tags. Each word needs one."
                )
            if labelled and not any(sentence.words):
                report.count("Rows skipped because they have no words", sentence.where)
                continue
            if not all(sentence.words):
                report.count("Sentences in which a word is empty", sentence.where)
            yield sentence

    return read_source(source, read, labelled, TAG_LAYOUTS)


def _sentence(text: str, tags: list[str] | None, tagger: Tagger, report: Report, where: str) -> TaggedSentence:
    """Split a text into words. Where there are tags, their number tells whether Chinese is tagged by character."""
    if not tags:
        return replace(split_sentence(text, tagger, report, where), tags=tags, record=line_record(text))
    words = text.split()
    by_character = CHINESE.search(text) and len(tags) > len(words)
    return TaggedSentence(list("".join(words)) if by_character else words, tags, where)


def _sentences_in(
    part: Part, options: ReadOptions, labelled: bool, tagger: Tagger, report: Report
) -> Iterable[TaggedSentence]:
    if is_slot_file(part):
        lines = parallel_lines(part, "seq.out" if labelled else None, options.encoding)
        return (_sentence(text, tags.split() if labelled else None, tagger, report, at) for at, text, tags in lines)
    names = header_names([_WORDS, _TAGS, ID], options.known_columns)
    opened = open_records(part, names, options.encoding)
    if not isinstance(part, Lines):
        opened = adapted(opened, options.known_columns, labelled, report)
    if isinstance(opened, Table):
        return _from_table(opened, options, labelled, tagger, report)
    if labelled or not isinstance(part, Lines):
        first_row = Row(1, opened.head(1000).partition("\n")[0].split("\t"))
        has_header = count_names(first_row, names) > 1  # one name may be the first word of a CoNLL file
        is_conll = not has_header and looks_like_conll(opened, tagger.tags)
        if not is_conll and (table := read_delimited(opened, names)):
            return _from_table(
                adapted(table, options.known_columns, labelled, report), options, labelled, tagger, report
            )
        if is_conll or labelled:
            table = read_conll(opened, names)
            options = options.for_table(table, text_column="words", label_column="tags")
            if not is_conll and not options.label_column and not could_be_conll(opened, names):
                raise unknown_layout(opened.file, options.encoding, TAG_LAYOUTS)
            return _from_conll(table, options, labelled, report)
    numbered = enumerate(opened.lines(), 1)
    return (_sentence(line, None, tagger, report, f"{opened.name}, line {number}") for number, line in numbered)


def _from_conll(table: Table, options: ReadOptions, labelled: bool, report: Report) -> Iterator[TaggedSentence]:
    if not table.sample:
        return
    width = len(table.columns)
    words = _WORDS.find(table, options.text_column)
    if words is None:
        numbered = width > 2 and all(row.cells[0].isdecimal() for row in table.sample)
        words = 1 if numbered or has_tags_first([row.cells[:width] for row in table.sample]) else 0
    tags = _TAGS.find(table, options.label_column) if labelled else None
    if labelled and tags is None:
        tags = _TAGS.only(table, tag_columns(table, words))
    report.columns(table, options, {"words": words, "tags": tags})
    yield from _join_words(table, words, tags, sentence_of=lambda row: row.cells[width])


def _from_table(
    table: Table, options: ReadOptions, labelled: bool, tagger: Tagger, report: Report
) -> Iterator[TaggedSentence]:
    if not table.sample:
        return
    # A table that has a tag for each word is read by those, even if it has spans as well.
    by_spans = options.for_table(table, text_column="text", label_column="spans")
    by_spans = by_spans.for_table(table, label_column="tags")
    found, asked = span_columns(table, options), by_spans.label_column
    chosen = columns_called(table, asked, _TAGS.setting) if found and asked else [] if table.annotated else None
    if found and {*([_TAGS.find(table)] if chosen is None else chosen)} <= {None, *found}:
        yield from read_spans(table, found, by_spans, labelled, tagger, report)
        return
    options = options.for_table(table, text_column="words", label_column="tags")
    if not labelled:  # a tagger that learned from spans finds its text in a file that has none
        options = options.for_table(table, text_column="text")
    unnamed_pair = table.columns == ["", ""]
    tags = _TAGS.find(table, options.label_column) if labelled else None
    words = _WORDS.find(table, options.text_column, taken=[tags])
    if words is None and unnamed_pair:
        tags_first = tags == 0 or has_tags_first([row.cells for row in table.sample])
        words = 1 if tags_first else 0
    elif words is None:
        taken = [tags, _SENTENCE.find(table, taken=[tags]), ID.find(table)]
        words = _WORDS.only(table, prose_columns(table, taken))
    if labelled and tags is None:
        tags = _TAGS.only(table, [1 - words] if unnamed_pair else [])
    named = _TAGS.find(table, taken=[words]) if tags is None and _are_tags(table, words) else tags
    if named is not None and _are_tags(table, words) and not _are_tags(table, named):
        log.warning(f"{table.name}: the tags are under {table.title(words)} and the words under {table.title(named)}.")
        words, tags = named, words if labelled else None
    report.columns(table, options, {"words": words, "tags": tags})
    tags_in_file = tags if labelled else _column_of(table, tagger.tags, words)
    if _has_a_word_a_row(table, words, tags_in_file):
        yield from _join_words(table, words, tags, _sentence_numbering(table, words))
        return
    id_column = ID.find(table)
    for row in table.rows():
        row_tags = None if tags is None else _tags_in(table, row, tags, _items(row.cells[tags]))
        cell = _unpacked(row.cells[words])
        if isinstance(cell, list):
            sentence = TaggedSentence(list(map(cell_text, cell)), row_tags, table.where(row))
        else:
            sentence = _sentence(cell_text(cell), row_tags, tagger, report, table.where(row))
        uncut = cell_text(row.cells[table.columns.index(UNCUT)]) if UNCUT in table.columns else ""
        if uncut and re.fullmatch(r"\s*".join(["", *map(re.escape, sentence.words), ""]), uncut):
            sentence.raw = uncut
        if not labelled:
            sentence.id, sentence.record = row_id(row, id_column), table.record(row)
        yield sentence


def _column_of(table: Table, tags: Collection[str], words: int) -> int | None:
    """Find the column that holds, for the most part, one of these tags on each row."""
    for column in table.free_columns():
        tagged_rows = [row for row in table.sample if cell_text(row.cells[column]).strip() in tags]
        if column != words and len(tagged_rows) > len(table.sample) / 2:
            return column
    return None


def _are_tags(table: Table, column: int) -> bool:
    return bool(table.filled(column)) and are_scheme_tags(
        item for cell in table.filled(column) for item in _items(cell)
    )


def _unpacked(cell: object) -> object:
    """Return the list that a cell spells, which in Paddle's files has U+0002 between its items."""
    return cell.split("\x02") if isinstance(cell, str) and "\x02" in cell else unpack(cell)


def _items(cell: object) -> Sequence[object]:
    cell = _unpacked(cell)
    if isinstance(cell, list):
        return cell
    if isinstance(cell, int):
        return [cell]
    return cell_text(cell).split()


def _tags_in(table: Table, row: Row, column: int, values: Sequence[object]) -> list[str] | None:
    tags = [class_name(table, row, column, value) for value in values]
    if not any(tags):
        return None
    if not all(tags):
        raise UserError(f"{table.where(row)}: a word of this sentence has no tag. Give it one, such as O.")
    return list(filter(None, tags))


def _has_a_word_a_row(table: Table, words: int, tags: int | None) -> bool:
    def has_one_item(row: Row, column: int | None) -> bool:
        return column is None or len(_items(row.cells[column])) <= 1

    if any(isinstance(row.cells[words], list) for row in table.sample):
        return False
    if name_key(table.columns[words]) in _ONE_WORD.split():
        # A few words may have a space in them, as "New York" does.
        single = [row for row in table.sample if has_one_item(row, words)]
        return len(single) > len(table.sample) / 2 and all(has_one_item(row, tags) for row in table.sample[:10])
    if tags is None:  # then a sentence id that repeats is the only sign
        ids = _SENTENCE.find(table, taken=[words])
        if ids is None or len({cell_text(row.cells[ids]) for row in table.sample}) == len(table.sample):
            return False
    return len(table.sample) > 1 and all(has_one_item(row, words) and has_one_item(row, tags) for row in table.sample)


def _sentence_numbering(table: Table, words: int) -> Callable[[Row], object]:
    """Return what tells a row's sentence: its value in the sentence column or, without one, the empty rows before."""
    column = _SENTENCE.find(table, taken=[words])
    if column is None:
        has_gaps = table.sample[-1].number - table.sample[0].number + 1 != len(table.sample)
        if not has_gaps and len(table.sample) > _LONGEST_SENTENCE:
            raise UserError(
                f"{table.name} has a word on each row, and nothing marks its sentences. "
                "Put an empty row after each, or add a sentence_id column."
            )
        position = itertools.count()
        return lambda row: row.number - next(position)  # grows at each row that was skipped
    current = ""

    def sentence_of(row: Row) -> str:
        nonlocal current
        current = cell_text(row.cells[column]) or current  # often written beside the first word only
        return current

    return sentence_of


def _join_words(
    table: Table, words: int, tags: int | None, sentence_of: Callable[[Row], object]
) -> Iterator[TaggedSentence]:
    for _, group in itertools.groupby(table.rows(), sentence_of):
        rows = list(group)
        sentence_tags = None if tags is None else _tags_in(table, rows[0], tags, [row.cells[tags] for row in rows])
        cells = (cell_text(row.cells[words]) for row in rows)
        yield TaggedSentence([cell.strip() or cell for cell in cells], sentence_tags, table.where(rows[0]))
