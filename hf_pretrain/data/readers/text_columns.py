"""Which columns hold the text, its pair and the label in a table for classification or regression."""

import re
from typing import Literal

from hf_pretrain.data.columns import TEXT, Role, column_called, columns_called, prose_columns
from hf_pretrain.data.readers.examples import ReadOptions
from hf_pretrain.data.readers.labels import is_number, unpack
from hf_pretrain.data.readers.offsets import holds_spans
from hf_pretrain.data.readers.reading import ID
from hf_pretrain.data.tables import Table, cell_text, name_key
from hf_pretrain.messages import UserError

_PAIRS = [
    tuple(pair.split("+"))
    for pair in (
        "sentence1+sentence2 sentence_a+sentence_b text1+text2 text_a+text_b text+text_pair question1+question2 "
        "premise+hypothesis text+hypothesis #1string+#2string sent1+sent2 s1+s2 query1+query2 question+sentence "
        "question+passage 句子1+句子2 句子一+句子二 文本1+文本2 问题1+问题2 前提+假设"
    ).split()
]
_FIRST = Role("text", "data.text_column", (*TEXT.groups, " ".join(first for first, _ in _PAIRS) + " query input 问题"))
_SECOND = Role("second text", "data.pair_column", (" ".join(second for _, second in _PAIRS),))
LABEL_NAMES = "label labels gold_label 标签 標籤"
_LABELS = {
    "class": Role(
        "label",
        "data.label_column",
        (
            LABEL_NAMES,
            "is_duplicate quality entailment_judgment entailment_label sentiment polarity class classes category "
            "categories target intent emotion topic tag tags y 类别 類別 分类 分類 情感 情感倾向 意图",
            "rating stars score 评分 星级",
        ),
    ),
    "number": Role(
        "label",
        "data.label_column",
        (
            "score relatedness_score similarity_score similarity 分数 得分 相似度",
            LABEL_NAMES,
            "rating stars target y 评分",
        ),
    ),
}
ROLES = [_FIRST, _SECOND, *_LABELS.values(), ID]


def find_text_columns(table: Table, options: ReadOptions, pair: bool | None) -> tuple[int, int | None]:
    if options.pair_column and pair is False:
        raise UserError("data.pair_column is set, but this task takes one text. Leave it out.")
    first = _FIRST.find(table, options.text_column) if options.text_column else None
    second = _SECOND.find(table, options.pair_column) if options.pair_column else None
    if first is not None and (second is not None or not pair):
        return first, second

    if pair and table.columns == ["", ""] and first in (None, 0) and second in (None, 1):
        return 0, 1

    keys = set(map(name_key, table.columns))
    for names in (names for names in _PAIRS if keys.issuperset(map(name_key, names))):
        one, other = (column_called(table, name, "data.text_column") for name in names)
        if pair is False:
            _FIRST.only(table, [one, other])  # raises: the user has to say which
        if first in (None, one) and second in (None, other):
            return one, other

    # A label can read like prose, as "very good" does.
    taken = [first, second, ID.find(table), *_named_label_columns(table, options)]
    if first is None:
        first = _FIRST.find(table, taken=taken)
    if not pair and second is None:
        if first is None:
            return _FIRST.only(table, prose_columns(table, taken)), None
        return _FIRST.only(table, sorted({first, *_rivals(table, first, taken)})), None

    prose = prose_columns(table, [*taken, first])
    if first is None:
        is_the_pair = second is None and len(prose) <= 2
        first = _FIRST.only(table, prose[:1] if is_the_pair else prose)
    if second is None:
        second = _SECOND.only(table, [column for column in prose if column != first])
    return first, second


def _rivals(table: Table, named: int, taken: list[int | None]) -> list[int]:
    """List the other prose, where a column with a usual name may only be a remark on it, as a ticket's `Comment` is."""
    name = name_key(table.columns[named])
    if name in TEXT.groups[0].split():
        return []
    prose = prose_columns(table, taken)
    is_remark = name.startswith("comment") and any(name_key(table.columns[i]) == "description" for i in prose)
    has_gaps = any(len(table.filled(named)) <= 0.75 * len(table.filled(column)) for column in prose)
    return prose if is_remark or has_gaps else []


def find_label_columns(
    table: Table, options: ReadOptions, kind: Literal["class", "number"], texts: tuple[int, int | None]
) -> list[int]:
    """Find the label's column, or the several 0/1 columns that the user named."""
    role = _LABELS[kind]
    if options.label_column:
        return columns_called(table, options.label_column, role.setting)
    if annotated := [column for column in table.annotated if column not in texts and _is_flat(table, column)]:
        likely = [column for column in annotated if _could_be_label(_values(table, column), kind)]
        return [role.only(table, likely or annotated)]
    if (named := role.find(table, taken=texts)) is not None:
        return [named]
    if kind == "class" and "cats" in table.columns:  # spaCy's
        return [table.columns.index("cats")]
    if kind == "class" and len(table.class_names) == 1:
        return list(table.class_names)
    # CoLA has no header, and three columns that look like classes: source, label, and the linguist's star.
    has_colas_shape = table.columns == [""] * 4 and set(_values(table, 1)) <= {"0", "1"}
    if has_colas_shape and all(re.fullmatch(r"\W+", mark) for mark in _values(table, 2)):
        return [1]
    others = table.free_columns(taken=(*texts, ID.find(table)))
    candidates = [column for column in others if _could_be_label(_values(table, column), kind)]
    # Among columns with names of their own, the one that happens to hold numbers may be a year or an id.
    if len(others) > 1 and any(table.columns) and len(candidates) == 1:
        candidates = []
    return [role.only(table, candidates)]


def _named_label_columns(table: Table, options: ReadOptions) -> list[int]:
    usual = [name for role in _LABELS.values() for name in role.usual_names]
    keys = set(map(name_key, [*usual, *str(options.label_column or "").split(",")]))
    return [column for column in range(len(table.columns)) if name_key(table.title(column)) in keys]


def _is_flat(table: Table, column: int) -> bool:
    """Tell whether a column says something of a whole text, and not of its parts."""
    cells = list(map(unpack, table.filled(column)))
    has_records = any(isinstance(item, dict) for cell in cells if isinstance(cell, list) for item in cell)
    return bool(cells) and not has_records and not holds_spans(table, column)


def _values(table: Table, column: int) -> list[str]:
    return [cell_text(cell).strip() for cell in table.filled(column)]


def _could_be_label(values: list[str], kind: str) -> bool:
    if not values:
        return False
    if len(values) > 5 and values[0].isdecimal() and values == [str(int(values[0]) + i) for i in range(len(values))]:
        return False  # it counts the rows
    if kind == "number":
        return sum(map(is_number, values)) > len(values) / 2
    return len(set(values)) <= max(len(values) / 2, 20) and max(map(len, values)) <= 100
