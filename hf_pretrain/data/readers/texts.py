"""Texts, or pairs of them, with a class, several classes or a number."""

import math
import re
import unicodedata
from collections.abc import Iterator
from typing import Literal

from hf_pretrain.data.columns import header_names, text_at
from hf_pretrain.data.decoding import TextFile
from hf_pretrain.data.delimited import read_delimited
from hf_pretrain.data.file import File
from hf_pretrain.data.formats import open_records
from hf_pretrain.data.readers import reading
from hf_pretrain.data.readers.class_folders import find_class_folders, read_class_folders
from hf_pretrain.data.readers.examples import ReadOptions, TextExample
from hf_pretrain.data.readers.fasttext import is_fasttext, read_fasttext
from hf_pretrain.data.readers.labels import clean, label_reader, split_classes
from hf_pretrain.data.readers.layouts import TEXT_LAYOUTS, adapted, read_source, unknown_layout
from hf_pretrain.data.readers.reading import ID, Report
from hf_pretrain.data.readers.text_columns import ROLES, find_label_columns, find_text_columns
from hf_pretrain.data.sources import Lines, Part, Source
from hf_pretrain.data.tables import Record, Table
from hf_pretrain.messages import UserError, log

_TOTAL = re.compile(r"((grand )?total|sum|[合总總][计計])[:：]?", re.IGNORECASE)
_SLIPS = re.compile(r"(?<=\w)[\s_-]+(?=[^\W\d])|[.。!]$")  # what joins a label's words, and a stop after them


def read_texts(
    source: Source,
    options: ReadOptions,
    *,
    label: Literal["class", "number"],
    pair: bool | None,
    labelled: bool,
    with_records: bool = False,
) -> Iterator[TextExample]:
    """Read texts or pairs; `pair=None` detects which. Unless `labelled`, every line or row gives one example.

    A labelled row keeps its other cells only `with_records`.
    """

    names = header_names(ROLES, options.known_columns)
    may_be_folders = not pair and (label == "class" or not labelled)
    if may_be_folders and (classes := find_class_folders(source, names, options.encoding, labelled)):
        return read_class_folders(classes, options.encoding, labelled)

    def examples_in(part: Part, report: Report) -> Iterator[TextExample]:
        if reading.is_slot_file(part) and label == "class" and not pair:
            return _from_slot_file(part, options, labelled)
        opened = open_records(part, names, options.encoding)
        if not isinstance(part, Lines):
            opened = adapted(opened, options.known_columns, labelled, report)
        if isinstance(opened, TextFile) and isinstance(part, File):
            if is_fasttext(opened) and label == "class" and not pair and not any(options.columns):
                return read_fasttext(opened, labelled)
            if table := read_delimited(opened, names, surely_table=labelled):
                opened = adapted(table, options.known_columns, labelled, report)
            if labelled and isinstance(opened, Table) and opened.columns == [""] and opened.sample:
                raise unknown_layout(part, options.encoding, TEXT_LAYOUTS)
        if isinstance(opened, Table) and pair and not labelled:
            opened = _as_tabbed_text(part, opened, options) or opened
        if isinstance(opened, Table):
            return _from_table(opened, options, label if labelled else None, pair, report, with_records)
        if labelled:
            raise UserError(f"There are no labels in {part.name}. Give a table or a datasets.Dataset that has them.")
        return _from_lines(opened, pair)

    def read(part: Part, report: Report) -> Iterator[TextExample]:
        total = 0.0
        for example in examples_in(part, report):
            number = example.label if isinstance(example.label, float) else 0.0
            if labelled and not (example.text or example.pair):
                report.count("Rows skipped because they have no text", example.where)
            elif number and math.isclose(number, total, rel_tol=1e-3) and _TOTAL.fullmatch(example.text):
                report.count("Rows skipped because they are the total of those above", example.where)
            else:
                total += number
                yield example

    return _warn_of_twins(read_source(source, read, labelled, TEXT_LAYOUTS))


def _as_tabbed_text(part: Part, table: Table, options: ReadOptions) -> TextFile | None:
    """Open a plain file of pairs as text. As a table it would lose its blank lines, and the result each is owed."""
    if not isinstance(part, File) or part.suffix != ".txt" or table.columns != ["", ""] or any(options.columns):
        return None
    file = TextFile(part, options.encoding)
    if "\t" in file.head(1 << 16) and any(line.isspace() for line in file.lines()):
        return file
    return None


def _warn_of_twins(examples: Iterator[TextExample]) -> Iterator[TextExample]:
    """Warn of a label such as `good.` beside `good`. Only the user knows if it is a slip, so the two stay apart."""
    seen: set[str] = set()
    spellings: dict[str, str] = {}
    for example in examples:
        label = example.label
        if isinstance(label, str) and label.casefold() not in seen:
            seen.add(label.casefold())
            key = _SLIPS.sub("", unicodedata.normalize("NFKC", label).casefold())
            twin = spellings.setdefault(key, label)
            if twin != label:
                log.warning(f'{example.where}: "{label}" is a class of its own, though it looks like "{twin}".')
        yield example


def _from_lines(file: TextFile, pair: bool | None) -> Iterator[TextExample]:
    for number, line in enumerate(file.lines(), 1):
        where = f"{file.name}, line {number}"
        if not pair:
            yield TextExample(line.strip(), None, None, where, None, reading.line_record(line))
            continue
        if line.strip() and ("\t" not in line or line.rstrip().count("\t") > 1):
            raise UserError(f"{where}: this task takes two texts. Put one tab between them, or give a table.")
        first, _, second = line.partition("\t")
        record = Record(("text", "text_pair"), (first.removesuffix("\n"), second.removesuffix("\n")))
        yield TextExample(first.strip(), second.strip(), None, where, None, record)


def _from_slot_file(part: Part, options: ReadOptions, labelled: bool) -> Iterator[TextExample]:
    for where, text, intent in reading.parallel_lines(part, "label" if labelled else None, options.encoding):
        label = split_classes(clean(intent), options.label_separator)
        yield TextExample(text, None, label, where, None, reading.line_record(text))


def _from_table(
    table: Table,
    options: ReadOptions,
    label: Literal["class", "number"] | None,
    pair: bool | None,
    report: Report,
    with_records: bool,
) -> Iterator[TextExample]:
    if not table.sample:
        return
    options = options.for_table(table, text_column="text", label_column="label")
    if pair is not False:
        options = options.for_table(table, pair_column="second text")
    first, second = find_text_columns(table, options, pair)
    labels = find_label_columns(table, options, label, (first, second)) if label else None
    report.columns(table, options, {"text": first, "second text": second, "label": labels})
    read_label = label_reader(table, labels, label, options.label_separator)
    id_column = ID.find(table)
    is_judged = labels is not None and reading.verdict_column(table) not in labels
    for row in reading.accepted_rows(table, report) if is_judged else table.rows():
        text = text_at(table, row, first).strip()
        second_text = None if second is None else text_at(table, row, second, setting="data.pair_column").strip()
        record = None if label and not with_records else table.record(row)
        yield TextExample(text, second_text, read_label(row), table.where(row), reading.row_id(row, id_column), record)
