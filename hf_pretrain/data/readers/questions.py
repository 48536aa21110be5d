"""Questions about a passage, with answers that are spans of it: SQuAD, CMRC, MRQA and tables."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from hf_pretrain.data.columns import Role, header_names, text_at
from hf_pretrain.data.file import File
from hf_pretrain.data.formats import open_part
from hf_pretrain.data.readers.examples import Answer, Question, ReadOptions
from hf_pretrain.data.readers.labels import unpack
from hf_pretrain.data.readers.layouts import QUESTION_LAYOUTS, adapted, read_source, unknown_layout
from hf_pretrain.data.readers.offsets import has_spans, holds_spans, located, spans_in
from hf_pretrain.data.readers.reading import ID, Report, row_id
from hf_pretrain.data.sources import Part, Source
from hf_pretrain.data.tables import Record, Table, cell_text
from hf_pretrain.messages import UserError

_QUESTION = Role("question", "data.text_column", ("question questions query question_text query_text 问题 問題",))
_CONTEXT = Role(
    "passage",
    "data.pair_column",
    ("context context_text passage paragraph 上下文 段落", "text content document article story 文章 文本 原文"),
)
_ANSWERS = Role("answer", "data.label_column", ("answers", "answer answer_text 答案"))
_START = Role("answer's offset", None, ("answer_start", "start start_position"))


def read_questions(source: Source, options: ReadOptions, *, labelled: bool) -> Iterator[Question]:
    """Read questions. The options' text, pair and label columns are the question, the passage and the answer."""

    def read(part: Part, report: Report) -> Iterator[Question]:
        names = header_names([_QUESTION, _CONTEXT, _ANSWERS, ID], options.known_columns)
        table = open_part(part, names, options.encoding, surely_table=True)
        if not isinstance(table, Table):
            raise UserError(f"{part.name} is plain text. Give a table with question and context columns.")
        if table.columns == [""] and table.sample and isinstance(part, File):
            raise unknown_layout(part, options.encoding, QUESTION_LAYOUTS)
        table = adapted(table, options.known_columns, labelled, report)
        if "paragraphs" in table.columns or "qas" in table.columns:
            questions = _from_squad(table, labelled)
        else:
            questions = _from_table(table, options, labelled, report)
        for question in questions:
            if labelled and not question.context.strip():
                report.count("Rows skipped because they have no passage", question.where)
                continue
            if not question.question:  # kept, since published scores count CMRC's two
                report.count("Questions that are empty", question.where)
            for answer in question.answers or []:
                _locate(answer, question, report)
            yield question

    return read_source(source, read, labelled, QUESTION_LAYOUTS)


def _from_table(table: Table, options: ReadOptions, labelled: bool, report: Report) -> Iterator[Question]:
    if not table.sample:
        return
    options = options.for_table(table, text_column="question", pair_column="passage", label_column="answer")
    question = _QUESTION.require(table, options.text_column)
    context = _CONTEXT.require(table, options.pair_column)
    if labelled and table.annotated and not options.label_column:
        answers: int | None = _ANSWERS.only(
            table, [i for i in table.annotated if holds_spans(table, i)] or [*table.annotated]
        )
    else:
        answers = _ANSWERS.require(table, options.label_column) if labelled else None
    start = _START.find(table) if labelled else None
    if answers is not None and answers in table.predicted:  # which the user asked for, and which has its own offset
        start = next((i for i in sorted(table.predicted) if i > answers and table.columns[i].endswith("start")), None)
    report.columns(table, options, {"question": question, "passage": context, "answer": answers, "its offset": start})
    id_column = ID.find(table)
    for row in table.rows():
        passage = text_at(table, row, context, setting="data.pair_column")
        where = table.where(row)
        cell = None if answers is None else row.cells[answers]
        if isinstance(cell, str) and cell not in passage:  # an answer may be "[1]" and mean just that
            cell = unpack(cell)
        offset = None if start is None else unpack(row.cells[start])
        found = _marked_answers(cell, passage, where, report) if has_spans(cell) else _answers(cell, offset, where)
        record = None if labelled else table.record(row)
        yield Question(text_at(table, row, question).strip(), passage, found, where, row_id(row, id_column), record)


def _marked_answers(cell: object, passage: str, where: str, report: Report) -> list[Answer]:
    """Read answers that an annotation tool saved as spans."""
    answers = []
    for given in filter(None, spans_in(cell)):
        span = located(given, passage, where, report)
        answers += _answers(passage[span.start : span.end] if span else given.text, (span or given).start, where) or []
    return answers


def _from_squad(table: Table, labelled: bool) -> Iterator[Question]:
    """Read SQuAD's rows, which are articles, or CMRC's, which are paragraphs with other names for the same things."""
    for row, record in table.named_rows():
        if record.get("header") and record.get("qas") is None:  # MRQA's first line
            continue
        place = table.where(row)
        paragraphs = _field(record, place, list, "paragraphs") if "paragraphs" in record else [record]
        for paragraph in paragraphs:
            context = cell_text(_field(paragraph, place, str, "context", "context_text"))
            for item in _field(paragraph, place, list, "qas"):
                yield _squad_question(item, context, place, labelled)


def _squad_question(item: Any, context: str, place: str, labelled: bool) -> Question:
    text = cell_text(_field(item, place, str, "question", "query_text")).strip()
    question_id = cell_text(item.get("id", item.get("query_id", item.get("qid"))))
    where = f"{place}, question {question_id}" if question_id else place
    impossible = cell_text(item.get("is_impossible")).lower() in ("true", "1")
    answers = [] if impossible else _answers(item.get("answers"), None, where)
    if labelled:
        detected = _detected_answers(item, context, where)
        others = [answer for answer in answers or () if all(answer.text != own.text for own in detected)]
        return Question(text, context, [*detected, *others] if detected else answers, where)
    record = Record(("id", "question", "context"), (question_id, text, context))
    return Question(text, context, None, where, question_id or None, record)


def _detected_answers(item: Any, context: str, where: str) -> list[Answer]:
    """Read MRQA's places of an answer, which end on their last character. Its `answers` are other ways to say it."""
    answers = []
    for detected in item.get("detected_answers") or ():
        for ends in _field(detected, where, list, "char_spans")[:1]:
            if not (span := next(iter(spans_in({"span": ends, "label": "answer"})), None)):
                raise UserError(f'{where}: each of "char_spans" must be two whole numbers. Mend it.')
            answers += _answers(context[span.start : span.end + 1], span.start, where) or []
    return answers


def _field(record: object, where: str, kind: type, *names: str) -> Any:
    for name in names:
        if isinstance(record, Mapping) and isinstance(record.get(name), kind):
            return record[name]
    expected = "list" if kind is list else "text"
    raise UserError(f'{where}: an entry has no "{names[0]}" {expected}, which the SQuAD layout needs.')


def _answers(cell: object, start: object, where: str) -> list[Answer] | None:
    """Read a text, a {text, answer_start} record, a list of either, or the Hub's record of two parallel lists."""
    if cell is None:
        return None
    if isinstance(cell, Mapping):
        if "text" not in cell:
            raise UserError(f'{where}: an answer has no "text", which the SQuAD layout needs.')
        return _answers(cell["text"], cell.get("answer_start", cell.get("start")), where)
    if isinstance(cell, list):
        starts = start if isinstance(start, list) and len(start) == len(cell) else [None] * len(cell)
        answers = []
        for item, item_start in zip(cell, starts, strict=True):
            answers += _answers(item, item_start, where) or []
        return answers
    text = cell_text(cell)
    offset = re.fullmatch(r"\s*(\d+)(\.0)?\s*", cell_text(start))
    if not text.strip():
        return []
    indent = len(text) - len(text.lstrip())
    return [Answer(text.strip(), int(offset[1]) + indent if offset else None)]


def _locate(answer: Answer, question: Question, report: Report) -> None:
    """Move the answer's start to the nearest place where its text stands, or the first if it had no start."""
    context, given = question.context, answer.start
    if given is not None and context.startswith(answer.text, given):
        return
    starts = [match.start() for match in re.finditer(f"(?={re.escape(answer.text)})", context)]
    answer.start = min(starts, key=lambda start: abs(start - (given or 0)), default=None)
    if not starts:
        report.count("Answers that are not in their passage", question.where)
    elif given is not None:
        report.count("Answers whose offset was wrong and has been repaired", question.where)
    elif len(starts) > 1:
        report.count("Answers with no offset that occur more than once, taken at their first place", question.where)
