import json

import datasets
import pytest

from hf_pretrain.data.readers.examples import Answer, ReadOptions
from hf_pretrain.data.readers.questions import read_questions
from hf_pretrain.messages import UserError

CONTEXT = " Anna sings. Bob hums, and Anna's dog [1] barks."


@pytest.fixture
def read(tmp_path):
    def read(source, name="rows.json", *, labelled=True, **options):
        if isinstance(source, str | dict | list):
            (tmp_path / name).write_text(source if isinstance(source, str) else json.dumps(source), encoding="utf-8")
            source = tmp_path / name
        return list(read_questions(source, ReadOptions(**options), labelled=labelled))

    return read


def squad(*questions):
    return {"version": "v2.0", "data": [{"title": "Anna", "paragraphs": [{"context": CONTEXT, "qas": questions}]}]}


def asked(text, start):
    return {"id": "q", "question": "Who?", "answers": [{"text": text, "answer_start": start}]}


def test_squad(read):
    impossible = {"question": "Why?", "is_impossible": True, "answers": [], "plausible_answers": [{"text": "Bob"}]}
    document = squad(asked("Bob", 13), impossible, {"question": "When?"})
    first, *others = read(document)
    assert (first.question, first.context, first.answers) == ("Who?", CONTEXT, [Answer("Bob", 13)])
    assert [question.answers for question in others] == [[], None]
    assert [question.answers for question in read(document, labelled=False)] == [None] * 3


def test_offsets_are_repaired_to_the_nearest_place_and_counted(read, capsys):
    questions = read(squad(asked("Anna", 25), asked("Anna", 3), asked(" Bob", 12), asked("Carl", 0)))
    assert [question.answers[0].start for question in questions] == [27, 1, 13, None]
    printed = capsys.readouterr().err
    assert "repaired: 2" in printed
    assert "not in their passage: 1" in printed


def test_cmrc(read):
    item = {"query_id": "q1", "query_text": "哪一年？", "answers": ["1898年", 1898.0]}
    (question,) = read([{"context_id": "c1", "context_text": "学校建于1898年。", "qas": [item]}])
    assert question.answers == [Answer("1898年", 4), Answer("1898", 4)]
    assert question.where.endswith("question q1")


def test_the_flat_layout_in_every_format_that_datasets_writes(read, tmp_path):
    answers = [{"text": ["Anna's dog", "Anna"], "answer_start": [27, 27]}, {"text": [], "answer_start": []}]
    dataset = datasets.Dataset.from_dict({"context": [CONTEXT] * 2, "question": ["Who?"] * 2, "answers": answers})
    sources = [dataset]
    for suffix in ["json", "parquet", "csv"]:
        sources.append(tmp_path / f"rows.{suffix}")
        getattr(dataset, f"to_{suffix}")(sources[-1])
    for source in sources:
        assert [question.answers for question in read(source)] == [[Answer("Anna's dog", 27), Answer("Anna", 27)], []]


def test_tables(read):
    rows = "".join(f"Who?\t{CONTEXT}\t{answer}\n" for answer in ["Bob", "[1]", ""])
    expected = [[Answer("Bob", 13)], [Answer("[1]", 38)], []]
    assert [question.answers for question in read("Question\tPassage\tAnswer\n" + rows, "rows.tsv")] == expected
    by_number = read(rows, "rows.tsv", text_column="1", pair_column="2", label_column="3")
    assert [question.answers for question in by_number] == expected


def test_one_question_in_a_file_of_its_own(read):
    (question,) = read({"context": CONTEXT, **asked("Bob", 13)})
    assert question.answers == [Answer("Bob", 13)]


def test_a_missing_part_is_named(read):
    with pytest.raises(UserError, match=r"no passage column.*data\.pair_column"):
        read("question,answer\nWho?,Bob\n", "rows.csv")
    with pytest.raises(UserError, match='record 1: an entry has no "question"'):
        read(squad({"answers": []}))
