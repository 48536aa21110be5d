import io
import pickle
import sys
from pathlib import Path

import datasets
import pytest

from hf_pretrain.data.readers.examples import ReadOptions
from hf_pretrain.data.readers.texts import read_texts
from hf_pretrain.messages import UserError


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(source, name="rows.csv", *, label="class", pair=None, labelled=True, **options):
        if isinstance(source, str):
            Path(name).write_text(source, encoding="utf-8")
            source = name
        return list(read_texts(source, ReadOptions(**options), label=label, pair=pair, labelled=labelled))

    return read


def contents(examples):
    return [(example.text, example.pair, example.label) for example in examples]


def labels(examples):
    return [example.label for example in examples]


@pytest.mark.parametrize("header", ["text,label", "Review,Sentiment", "评论,标签", "sentence ,gold_label", "text,mood"])
def test_usual_names(read, capsys, header):
    examples = read(f"{header}\nfine film , Positive \ndull film,-1\n")
    assert contents(examples) == [("fine film", None, "Positive"), ("dull film", None, "-1")]
    assert examples[1].where == "rows.csv, line 3"
    assert f"label from column {header.split(',')[1]}" in capsys.readouterr().err


@pytest.mark.parametrize("names", ["premise,hypothesis", "#1 String,#2 String", "question,sentence", "句子1,句子2"])
def test_pairs_go_by_name_and_not_by_position(read, names):
    first, second = names.split(",")
    (example,) = read(f"idx,{second},label,{first}\n7,He moves.,yes,He runs.\n")
    assert (example.text, example.pair, example.label, example.id) == ("He runs.", "He moves.", "yes", "7")


def test_settings_override_the_usual_names(read):
    content = "text,summary,label,stars\na long text,short,pos,5\n"
    assert contents(read(content, text_column="Summary", label_column="4")) == [("short", None, "5")]
    assert contents(read(content, pair_column="summary")) == [("a long text", "short", "pos")]


@pytest.mark.parametrize(
    ("content", "pair", "expected"),
    [
        ("1\ta fine film\n0\ta dull film\n", None, ("a fine film", None, "1")),
        ("很好吃的一家店\t正面\n再也不来了\t负面\n", None, ("很好吃的一家店", None, "正面")),
        ("ab01\t1\t\tThe dog barked.\nab01\t0\t*\tDog the barked.\n", None, ("The dog barked.", None, "1")),
        ("He runs.\tHe moves.\tyes\nHe sits.\tHe flies.\tno\n", True, ("He runs.", "He moves.", "yes")),
        (
            "".join(f"{n},film number {n} is here,{n % 2}\n" for n in range(9)),
            None,
            ("film number 0 is here", None, "0"),
        ),
    ],
)
def test_without_a_header_columns_go_by_content(read, content, pair, expected):
    assert contents(read(content, "rows.txt", pair=pair))[0] == expected


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("review,comment,label\na b,c d,1\n", {}, r"column review or comment\. Set data\.text_column"),
        ("text,sentiment,topic\na b,pos,film\n", {}, r"column sentiment or topic\. Set data\.label_column"),
        ("text,label,label\na b,1,0\n", {}, r"data\.label_column"),
        ("index,sentence\n0,a b\n", {}, "no label column"),
        ("text,genre,year\na b,news,2012\n", {"label": "number"}, "no label column"),
        ("text,label\na b,1\n", {"pair": True}, r"no second text column.*data\.pair_column"),
        ("sentence1,sentence2,label\na b,c d,1\n", {"pair": False}, "sentence1 or sentence2"),
        ("text,label\na b,1\n", {"label_column": "lable"}, "Did you mean label"),
        ("text,label\n", {}, "rows.csv is empty"),
    ],
)
def test_doubt_about_columns_stops_the_run(read, content, settings, message):
    with pytest.raises(UserError, match=message):
        read(content, **settings)


def test_unlabelled_rows_are_kept_and_rows_without_text_are_counted(read, capsys):
    examples = read("text,label\nNA,null\nunsure,-\n,pos\nnot done,\n")
    assert contents(examples) == [("NA", None, "null"), ("unsure", None, None), ("not done", None, None)]
    assert "no text: 1 (the first is rows.csv, line 4)" in capsys.readouterr().err


def test_typed_labels_are_as_their_author_would_write_them(read):
    content = "\n".join(f'{{"text": "a", "label": {label}}}' for label in ["1.0", "-1", "null", "NaN", '"007"'])
    assert labels(read(content, "rows.jsonl")) == ["1", "-1", None, None, "007"]


def test_classes_that_look_alike_are_reported(read, capsys):
    assert labels(read("text,label\na,good\nb,GOOD\nc,good.\nd,1\ne,-1\n")) == ["good", "GOOD", "good.", "1", "-1"]
    (warning,) = [line for line in capsys.readouterr().err.splitlines() if line.startswith("warning")]
    assert 'line 4: "good."' in warning


@pytest.mark.parametrize("names", [("entailment", "contradiction"), ("contradiction", "entailment")])
def test_class_ids_become_names_whatever_their_order(read, names):
    features = datasets.Features({"text": datasets.Value("string"), "label": datasets.ClassLabel(names=list(names))})
    dataset = datasets.Dataset.from_dict({"text": ["a", "b"], "label": [names.index("entailment"), -1]}, features)
    dataset.to_parquet("rows.parquet")
    for source in [dataset, Path("rows.parquet")]:
        name, hidden = pickle.loads(pickle.dumps(labels(read(source))))
        assert (name, name.index_in_source, name.names, hidden) == ("entailment", names.index(name), names, None)


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ('{"text": "a", "labels": ["war", "love"]}\n{"text": "b", "labels": ["love"]}', {"name": "rows.jsonl"}),
        ('text,labels\na,"[""war"", ""love""]"\nb,[\'love\']', {}),
        ("text,labels\na,['war' 'love']\nb,['love']", {}),
        ("text,labels\na,war | love\nb,love", {"label_separator": "|"}),
        ("text,war,love\na,1,1\nb,0,TRUE", {"label_column": "war, love"}),
    ],
)
def test_several_labels(read, content, settings):
    assert labels(read(content, **settings)) == [("war", "love"), ("love",)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["5.000", "3", "-1e-2", ".5", ""], [5, 3, -0.01, 0.5, None]),
        (["1,234", "2,5"], [1.234, 2.5]),
        (["0,125", "1.234,5", "1 234,5", "−３"], [0.125, 1234.5, 1234.5, -3]),
        (["1,234.5", "2.500"], [1234.5, 2.5]),
    ],
)
def test_numbers(read, cells, expected):
    found = labels(read("text;score\n" + "".join(f"a;{cell}\n" for cell in cells), label="number"))
    assert found == expected
    assert all(isinstance(number, float) for number in found if number is not None)


@pytest.mark.parametrize("cells", [["3", "1,234"], ["2,5", "1.234"], ["1", "n/a"], ["1", "inf"], ["1", "1_0"]])
def test_doubtful_numbers_stop_the_run(read, cells):
    with pytest.raises(UserError, match=f"line 3.*{cells[1]}"):
        read("text;score\n" + "".join(f"a;{cell}\n" for cell in cells), label="number")


def test_the_kind_of_label_picks_the_column(read):
    content = "sentence_A\tsentence_B\trelatedness_score\tentailment_judgment\na\tb\t4\tNEUTRAL\n"
    assert labels(read(content)) + labels(read(content, label="number")) == ["NEUTRAL", 4.0]


def test_predictions_line_up_with_their_input(read, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO('Well, yes\n\n"Well, no\n'))
    assert [example.text for example in read(["-"], labelled=False)] == ["Well, yes", "", '"Well, no']
    assert contents(read("id,text,label\n1,a,?\n2,,?\n", labelled=False)) == [("a", None, None), ("", None, None)]
    assert contents(read("a, b\tc\n", "pairs.txt", pair=True, labelled=False)) == [("a, b", "c", None)]
    with pytest.raises(UserError, match="line 1: this task takes two texts"):
        read("a, b\n", "pairs.txt", pair=True, labelled=False)


def test_intents_beside_slots(read, tmp_path):
    (tmp_path / "seq.in").write_text("play jazz\nwake me\n")
    (tmp_path / "label").write_text("music\nalarm#music\n\n")
    assert labels(read(tmp_path)) == ["music", "alarm#music"]
    assert labels(read(tmp_path, label_separator="#")) == [("music",), ("alarm", "music")]
    (tmp_path / "label").write_text("music\n")
    with pytest.raises(UserError, match=r"has 2 lines and .* has 1"):
        read(tmp_path)


def test_each_string_to_predict_is_one_text_whatever_line_breaks_it_holds(read):
    texts = ["fine\r\n\r\nfilm\n", "", "dull\rfilm"]
    assert [example.text for example in read(iter(texts), labelled=False)] == ["fine film", "", "dull film"]


def test_a_list_of_flags_gives_the_positions_of_its_ones(read):
    rows = 'text,labels\na,"[1, 0, 0]"\nb,"[0.0, 1.0, 1.0]"\nc,"[0, 0, 0]"\nd,\n'
    assert labels(read(rows)) == [("0",), ("1", "2"), (), None]
    assert labels(read('text,labels\na,"[0, 1]"\nb,[1]\n')) == [("0", "1"), ("1",)]
    with pytest.raises(UserError, match="line 1002: the other rows have a list of 2"):
        read("text,labels\n" + 'a,"[1, 0]"\n' * 1000 + "b,[2]\n")


def test_pairs_of_single_words_and_blank_lines_each_get_a_result(read):
    assert contents(read("cat,dog\nowl,bee\n", pair=True, labelled=False)) == [
        ("cat", "dog", None),
        ("owl", "bee", None),
    ]
    found = read("a cat\ta dog\n\nan owl\t\n", "pairs.txt", pair=True, labelled=False)
    assert contents(found) == [("a cat", "a dog", None), ("", "", None), ("an owl", "", None)]


@pytest.mark.parametrize(("last", "kept"), [("Total,4", []), ("合计,4.0", []), ("total,3", [3]), ("superb,4", [4])])
def test_a_spreadsheets_total_is_not_an_example(read, capsys, last, kept):
    assert labels(read(f"text,score\nfine,2.5\ndull,1.5\n{last}\n", label="number")) == [2.5, 1.5, *kept]
    assert ("the total of those above" in capsys.readouterr().err) == (not kept)
