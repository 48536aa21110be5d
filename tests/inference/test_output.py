"""`predict --output` keeps the user's columns in every format, and standard input is answered as it comes."""

import csv
import json
import os
import sys

import numpy as np
import openpyxl
import pyarrow.parquet
import pytest
from toy_tasks import classification, qa, tagging

import hf_pretrain
from hf_pretrain.cli.main import main
from hf_pretrain.data import writing
from hf_pretrain.data.tables import Record

TICKETS = [
    ["ticket", "text", "label", "amount"],
    ["007", 'the owls, "chase"\nsoup', "x", "-5"],
    ["008", "=HYPERLINK(1) poets", "", "1e3"],
    ["009", " 足球 cats\x0b", "@y", "+1 200"],
]


def read_back(path):
    if path.suffix == ".xlsx":
        cells = list(openpyxl.load_workbook(path).active.iter_rows())
        assert {cell.data_type for row in cells for cell in row} <= {"s", "n", "inlineStr"}
        return [[cell.value or "" for cell in row] for row in cells]
    if path.suffix in (".csv", ".tsv"):
        with path.open(encoding="utf-8", newline="") as file:
            return list(csv.reader(file, delimiter="," if path.suffix == ".csv" else "\t"))
    is_json = path.suffix == ".jsonl"
    rows = (
        [*map(json.loads, path.read_bytes().splitlines())] if is_json else pyarrow.parquet.read_table(path).to_pylist()
    )
    return [list(rows[0]), *(list(row.values()) for row in rows)]


@pytest.fixture
def tickets(tmp_path):
    with (tmp_path / "tickets.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows(TICKETS)
    return tmp_path / "tickets.csv"


@pytest.mark.parametrize("suffix", writing.WRITERS)
def test_the_inputs_columns_come_first_and_unchanged(suffix, tuned, tickets, tmp_path):
    output = tmp_path / f"out{suffix}"
    command = ["predict", "--model", tuned(classification), "--data", tickets, "--output", output, "--top-k", 2]
    assert main(list(map(str, command))) == 0
    header, *found = read_back(output)
    expected = [list(row) for row in TICKETS[1:]]
    if suffix in (".csv", ".tsv"):  # which a spreadsheet would run
        expected[1][1], expected[2][2], expected[2][3] = "'=HYPERLINK(1) poets", "'@y", "'+1 200"
    if suffix == ".xlsx":
        expected[2][1] = " 足球 cats_x000B_"  # as Excel spells it
    ranks = ["top_k"] if suffix in (".jsonl", ".parquet") else ["label_2", "score_2"]
    assert header == [*TICKETS[0], "predicted_label", "score", *ranks]
    assert [row[:4] for row in found] == expected
    lines = list(hf_pretrain.predict(tuned(classification), tickets))
    assert [(row[4], float(row[5])) for row in found] == [
        (line["label"], pytest.approx(line["score"])) for line in lines
    ]


def test_an_id_goes_with_its_line(tuned, tmp_path):
    squad = {"data": [{"paragraphs": [{"context": "the owls", "qas": [{"id": "q1", "question": "honey"}]}]}]}
    (tmp_path / "squad.json").write_text(json.dumps(squad))
    (tmp_path / "texts.csv").write_text("id,text\nA7,the owls chase\n")
    assert next(hf_pretrain.predict(tuned(qa), tmp_path / "squad.json"))["id"] == "q1"
    for make in (classification, tagging):
        assert next(hf_pretrain.predict(tuned(make), tmp_path / "texts.csv"))["id"] == "A7"


def test_no_file_is_lost_or_left_half_written(tuned, tickets, tmp_path):
    model, before = hf_pretrain.load(tuned(classification)), tickets.read_bytes()
    with pytest.raises(hf_pretrain.UserError, match="being read"):
        hf_pretrain.predict(model, tickets, output=tickets, overwrite=True)
    with pytest.raises(hf_pretrain.UserError, match="exists already"):
        hf_pretrain.predict(model, iter(["owls"]), output=tickets)
    with pytest.raises(hf_pretrain.UserError, match="names no format"):
        hf_pretrain.predict(model, tickets, output=tmp_path / "out.txt")
    with pytest.raises(hf_pretrain.UserError, match="Row 3 does not fit a workbook"):
        hf_pretrain.predict(model, iter(["owls", "owls " * 9000]), output=tmp_path / "out.xlsx")
    assert (list(tmp_path.iterdir()), tickets.read_bytes()) == ([tickets], before)


def test_a_parquet_columns_type_is_that_of_all_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_BATCH_ROWS", 1)
    records = [Record(("a", "b", "c"), (None, 1, [])), Record(("a", "b", "c", "d"), (2, "x", [{"e": 0.5}], True))]
    writing.WRITERS[".parquet"](tmp_path / "out.parquet", records)
    assert read_back(tmp_path / "out.parquet")[1:] == [[None, "1", [], None], [2, "x", [{"e": 0.5}], True]]


@pytest.mark.parametrize("count", [0, 3, 2100])
def test_embeddings_go_to_one_array(count, pretrained, tmp_path):
    texts = [f"the cats {'chase ' * (i % 7)}" for i in range(count)]
    found = np.load(hf_pretrain.predict(pretrained("word2vec"), iter(texts), output=tmp_path / "vectors.npy"))
    expected = [line["embedding"] for line in hf_pretrain.predict(pretrained("word2vec"), iter(texts))]
    np.testing.assert_allclose(found, np.reshape(expected, (count, 16)), rtol=1e-5)


@pytest.fixture
def pipe(monkeypatch):
    """The end to write to."""
    reading, writing_end = os.pipe()
    with os.fdopen(reading) as stream, os.fdopen(writing_end, "wb", buffering=0) as sink:
        monkeypatch.setattr(sys, "stdin", stream)
        yield sink


@pytest.mark.parametrize("line", ["the {}, it seems\n", '{{"text": "the {}"}}\n'])
def test_a_line_is_answered_before_the_next_is_written(line, tuned, pipe):
    results = hf_pretrain.predict(tuned(classification), "-")
    for word, label in [("owls", "animal"), ("poets", "trade"), ("cats", "animal")]:
        pipe.write(line.format(word).encode())
        assert next(results)["label"] == label
    pipe.write(line.format("cooks").strip().encode())
    pipe.close()
    assert [result["label"] for result in results] == ["trade"]


def test_a_table_that_arrives_slowly_is_still_a_table(tuned, pipe):
    from threading import Timer

    pipe.write(b"id,text\n")
    Timer(0.5, lambda: (pipe.write(b'1,"the owls,\nchase"\n'), pipe.close())).start()
    model = hf_pretrain.load(tuned(classification))
    assert [(line["id"], line["label"]) for line in hf_pretrain.predict(model, "-")] == [("1", "animal")]
