import csv
import io
import json
import random
import subprocess
import sys

import openpyxl
import pytest

from hf_pretrain.data.decoding import TextFile
from hf_pretrain.data.file import File
from hf_pretrain.data.formats import open_part
from hf_pretrain.data.tables import cell_text
from hf_pretrain.messages import UserError

NAMES = {"text", "label", "review"}
ROWS = [["a fine film", "pos"], ["dull and slow", "neg"]]


@pytest.fixture
def open_table(tmp_path):
    def open_table(content, name="rows.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_part(File(path, name), NAMES, None)

    return open_table


def cells(table):
    return [[cell_text(cell) for cell in row.cells] for row in table.rows()]


def random_text(rng, pieces):
    return "x" + "".join(rng.choices(pieces, k=rng.randrange(8))) + "y"


@pytest.mark.parametrize("seed", range(150))
def test_whatever_a_spreadsheet_writes_is_read_back(open_table, seed):
    rng = random.Random(seed)
    encoding, word = rng.choice(
        [("utf-8", "足球 é"), ("utf-8-sig", "é"), ("utf-16", "足球"), ("gbk", "我们喜欢踢足球"), ("cp1252", " café ")]
    )
    pieces = [word, " word ", ",", ";", "\t", "|", '"', '""', "\n", "'", "\\", "NA"]
    header = rng.sample(["text", "label", "notes"], 3)
    rows = [[random_text(rng, pieces) for _ in header] for _ in range(rng.randint(1, 12))]
    stream = io.StringIO()
    csv.writer(
        stream,
        delimiter=rng.choice(",;\t|"),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        lineterminator=rng.choice(["\n", "\r\n"]),
    ).writerows([header, *rows])
    table = open_table(stream.getvalue().encode(encoding), rng.choice(["rows.csv", "rows.TSV"]))
    assert (table.columns, cells(table)) == (header, rows)


@pytest.mark.parametrize("seed", range(100))
def test_stray_quotes_between_tabs_are_text(open_table, seed):
    rng = random.Random(seed)
    texts = ['"opens', 'closes"', 'in "the" middle', '"both"', "none", '"', "a, b"]
    rows = [[rng.choice(texts), rng.choice(texts), "1"] for _ in range(rng.randint(1, 6))]
    rows.append(['"opens', "none", "0"])
    rng.shuffle(rows)
    assert cells(open_table("text\tother\tlabel\n" + "\n".join(map("\t".join, rows)), "rows.tsv")) == rows


@pytest.mark.parametrize(
    ("content", "printed"),
    [
        ("Films of the year\n\ntext,label\na fine film,pos\ndull and slow,neg\n", "1 line above the header"),
        ("sep=;\ntext;label\na fine film;pos\ndull and slow;neg\n", "1 line above the header"),
        ("text,label\na fine film,pos\n\n,\n  \ndull and slow,neg\n", "3 empty lines"),
        ("text,label\na fine film,pos\ntext,label\ndull and slow,neg\n", "1 line repeating the header"),
        ("text,label,\na fine film,pos,\ndull and slow,neg,", ""),
        ('text, label\n"a fine film", "pos"\ndull and slow, neg', ""),
        ("a fine film,pos\ndull and slow,neg\n", "no header"),
    ],
)
def test_rows_are_found_and_the_rest_is_reported(open_table, capsys, content, printed):
    assert cells(open_table(content)) == ROWS
    assert printed in capsys.readouterr().err


def test_a_cell_may_be_a_book_and_the_hosts_limit_stays(open_table):
    book = "word " * 100_000
    original = csv.field_size_limit(1000)
    try:
        rows = open_table(f"text,label\n{book},pos\nshort,neg\n").rows()
        assert next(rows).cells == [book, "pos"]
        assert csv.field_size_limit() == 1000  # in the middle of the file too
    finally:
        csv.field_size_limit(original)


def test_importing_leaves_the_csv_limit_alone():
    script = "import csv; csv.field_size_limit(99); import hf_pretrain.data.formats; print(csv.field_size_limit())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "99"


def test_nothing_is_retyped(open_table):
    assert cells(open_table("text,label\nNA,007\nnull,1.0\n")) == [["NA", "007"], ["null", "1.0"]]


def test_rows_know_their_line(open_table):
    table = open_table('text,label\n"two\nlines",a\n\nlast,b\n')
    assert [table.where(row) for row in table.rows()] == ["rows.csv, line 2", "rows.csv, line 5"]


def test_a_class_that_is_also_a_column_name_is_data(open_table):
    assert len(cells(open_table("I liked it,review\nWhere is it?,question\nI did not,review\n"))) == 3


def test_a_header_of_unknown_names_is_told_by_its_columns(open_table):
    table = open_table("Satz;Note\n" + "ein guter Film;1,5\nviel zu lang;4\n" * 2)
    assert table.columns == ["Satz", "Note"]
    assert cells(table)[0] == ["ein guter Film", "1,5"]


def test_one_column_keeps_its_commas_and_its_empty_rows(open_table):
    assert cells(open_table("text\nwell, yes\n\nwell, no\n")) == [["well, yes"], [""], ["well, no"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("text,label\ngood,pos\nbad, very bad,neg\n", "line 3: more cells"),
        ("text,label,\ngood,pos,\nbad, very bad,neg,\n", "line 3: more cells"),
        ('text,label\n"good, fine",pos\n"never closed,neg\nlast,pos\n', "line 3: a quoted cell"),
        ('"text","label"\n"good","pos"\n"say "hi" now","neg"\n', "line 3: a quoted cell"),
    ],
)
def test_a_row_that_does_not_fit_stops_the_run(open_table, content, message):
    with pytest.raises(UserError, match=message):
        open_table(content)


def test_a_short_row_is_padded_and_reported(open_table, capsys):
    assert cells(open_table("text\tlabel\ngood\tpos\nunsure\n")) == [["good", "pos"], ["unsure", ""]]
    assert "line 3: fewer cells" in capsys.readouterr().err


@pytest.mark.parametrize(
    "content",
    [
        "Well, yes.\nWell, no.\n",
        "\tAn indented paragraph.\n\tAnd another.\n",
        "Text, however, is plain.\nIt goes on.\nAnd on, and on.\n",
        "text\nis the first word here\n",
        "{braces} open this line\n[1] and brackets this\n",
    ],
)
def test_prose_is_not_a_table(open_table, content):
    assert isinstance(open_table(content, "notes.txt"), TextFile)


RECORDS = [{"text": text, "label": label} for text, label in ROWS]


@pytest.mark.parametrize("name", ["rows.json", "rows.txt"])
@pytest.mark.parametrize(
    "content",
    [json.dumps(RECORDS), json.dumps(RECORDS, indent=2), "\n\n".join(map(json.dumps, RECORDS))],
)
def test_json_is_known_by_its_content(open_table, content, name):
    assert cells(open_table(content, name)) == ROWS


@pytest.mark.parametrize(
    "document",
    [
        {"version": "1", "data": RECORDS},
        {"title": "Films of the year", "examples": RECORDS},
        {"text": ["a fine film", "dull and slow"], "label": ["pos", "neg"]},
        {"text": {"0": "a fine film", "1": "dull and slow"}, "label": {"0": "pos", "1": "neg"}},
        {"columns": ["text", "label"], "index": [0, 1], "data": ROWS},
        ROWS,
    ],
)
def test_json_layouts(open_table, document):
    assert cells(open_table(json.dumps(document), "rows.json")) == ROWS


def test_bad_json_names_its_line(open_table):
    with pytest.raises(UserError, match=r"rows\.jsonl, line 3: not valid JSON"):
        open_table('{"text": "a"}\n\n{"text": "b",}\n', "rows.jsonl")


def test_half_an_emoji_in_json_can_be_encoded(open_table):
    assert cells(open_table(r'{"text": "cut \ud83d"}', "rows.jsonl")) == [["cut \ufffd"]]


def test_a_workbook_is_read_from_the_sheet_with_the_header(open_table, capsys):
    workbook, stream = openpyxl.Workbook(), io.BytesIO()
    workbook.active.append(["Notes on this export"])
    sheet = workbook.create_sheet("Films")
    for row in [["Films of the year"], [], ["Text", "Label"], ["007", 1.0], [], [1984, 2.5], ["a_x000D_\nb", 3]]:
        sheet.append(row)
    workbook.save(stream)
    table = open_table(stream.getvalue(), "rows.xlsx")
    assert cells(table) == [["007", "1"], ["1984", "2.5"], ["a\r\nb", "3"]]
    assert table.where(table.sample[1]) == "rows.xlsx, row 6"
    assert "read sheet Films, and not Sheet" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "content"), [("rows.xlsx", b"PK\x03\x04 cut"), ("rows.parquet", b"PAR1\x15 cut")])
def test_a_damaged_file_is_named(open_table, name, content):
    with pytest.raises(UserError, match=f"{name} is not a readable"):
        open_table(content, name)
