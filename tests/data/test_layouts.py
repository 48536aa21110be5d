"""Files as annotation tools and old data sets have them, and files that could be read in two ways."""

import shutil

import pytest
from case_files import CASES, RAIN, tagged, texts, written

from hf_pretrain.data.readers.examples import ReadOptions
from hf_pretrain.data.readers.questions import read_questions
from hf_pretrain.messages import UserError
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.text.corpus import Boundary, Corpus


def test_a_folder_for_each_class(tmp_path):
    folder = shutil.copytree(CASES / "class_folders", tmp_path / "train")
    expected = texts(folder)
    assert [label for _, label in expected] == ["neg", "neg", "pos", "pos"]
    assert expected[0][0] == "Slow, dull, and far too long."
    for name in ("unsup", "train_ticket"):
        (folder / name).mkdir()
        written(folder / name, "17", "From: a\n\nText, label\n")
    written(folder, "urls_pos.txt", "x")
    written(folder / "pos", "empty.txt", "")
    assert texts(folder) == [*expected, ("From: a\n\nText, label", "train_ticket")]


def test_folders_of_tables_are_not_classes(tmp_path):
    for year in ("2019", "2020"):
        (tmp_path / year).mkdir()
        shutil.copy(CASES / "reviews.csv", tmp_path / year)
    assert texts(tmp_path) == 2 * texts(CASES / "reviews.csv")


def test_fasttext_and_spacys_categories():
    rows = texts(CASES / "fasttext_labels.txt")
    assert rows[:2] == [("how long should a broth simmer?", "soup"), ("why is my crust pale?", ("bread", "oven"))]
    assert texts(CASES / "fasttext_labels.txt", labelled=False) == [(text, None) for text, _ in rows]
    assert texts(CASES / "cats.jsonl") == [("The tap leaks", "FAULT"), ("Lovely new tap", "PRAISE")]


def test_rejected_rows_teach_nothing():
    assert texts(CASES / "accept_reject.jsonl") == [
        ("The tap leaks all night", "FAULT"),
        ("What a fine sink this is", "PRAISE"),
    ]
    assert len(texts(CASES / "accept_reject.jsonl", labelled=False)) == 4


LABEL_STUDIO = {"start": 13, "end": 21, "text": "Mossford", "labels": ["LOC"]}


@pytest.mark.parametrize(
    "record",
    [
        {"text": RAIN, "entities": [{"id": 1, "start_offset": 13, "end_offset": 21, "label": "LOC"}], "relations": []},
        [RAIN, {"entities": [[13, 21, "LOC"]]}],
        {"text": RAIN, "label": [LABEL_STUDIO], "annotator": 1},
        {"id": 1, "data": {"text": RAIN}, "annotations": [{"result": [{"value": LABEL_STUDIO}]}], "predictions": []},
        {"text": RAIN, "tokens": [{"text": "Rain", "start": 0, "end": 4}], "spans": [LABEL_STUDIO | {"label": "LOC"}]},
    ],
)
def test_each_tools_spans(record, tmp_path):
    assert tagged(written(tmp_path, "spans.json", [record] * 2)) == ["Rain fell on Mossford/B-LOC"] * 2


@pytest.mark.parametrize("name", ["spans_triples.jsonl", "spans_objects.jsonl"])
def test_spans_as_json_lines(name):
    assert tagged(CASES / name) == ["Rain fell on Mossford/B-LOC", "Oakvale/B-LOC stayed dry"]


def test_tags_come_before_spans(tmp_path):
    record = {"tokens": ["Oakvale", "dried"], "ner_tags": ["B-LOC", "O"], "edges": [[1, 0, "nsubj"]]}
    assert tagged(written(tmp_path, "both.json", [record] * 2)) == ["Oakvale/B-LOC dried"] * 2


def test_spans_that_overlap_or_split_a_word_are_reported(tmp_path, capsys):
    records = [
        {"text": "Bank of Moss, Oakvale's", "label": [[8, 12, "LOC"], [0, 12, "ORG"], [14, 17, "LOC"]]},
        {"text": "我去青石镇。", "label": [[2, 5, "LOC"]]},
        {"text": "Dry", "label": []},
    ]
    expected = ["Bank/B-ORG of/I-ORG Moss/I-ORG , Oakvale/B-LOC 's", "我 去 青/B-LOC 石/I-LOC 镇/I-LOC 。", "Dry"]
    assert tagged(written(tmp_path, "spans.json", records)) == expected
    said = capsys.readouterr().err
    assert "overlap a longer one: 1" in said
    assert "split a word, and were widened to the whole of it: 1" in said
    with pytest.raises(UserError, match="record 2: a span needs a start"):
        tagged(written(tmp_path, "gap.json", [{"text": RAIN, "label": [[start, 21, "LOC"]]} for start in ("13", None)]))
    with pytest.raises(UserError, match="must count characters"):
        tagged(written(tmp_path, "bytes.json", [{"text": f"😀{RAIN}", "label": [[17, 25, "LOC"]]}]))


def test_several_columns_of_tags_need_a_header_or_a_setting(tmp_path):
    path = CASES / "two_tag_levels.tsv"
    with pytest.raises(UserError, match=r"column 3 or 4\. Set data\.label_column"):
        tagged(path)
    outer = tagged(path, label_column="3")
    assert outer[0] == "Die Bank/B-ORG Moosfurt/I-ORG schließt"
    assert (
        tagged(written(tmp_path, "a.conllu", "# global.columns = ID FORM NER NESTED\n" + path.read_text("utf-8")))
        == outer
    )
    assert tagged(written(tmp_path, "b.txt", "Moss NNP B-NP B-LOC\nfell VBD B-VP O\n")) == ["Moss/B-LOC fell"]


def test_joined_labels_need_a_setting():
    def classes(separator):
        settings = TaskSettings(label_separator=separator)
        return Classification.learn(settings, list(Classification.read(CASES / "comma_labels.tsv", settings))).classes

    with pytest.raises(UserError, match=r"line 3: the label 0,1 .*data\.label_separator=,"):
        classes(None)
    assert (classes(","), len(classes(""))) == (["0", "1", "2"], 5)


def test_prose_is_not_taken_for_a_header():
    assert len(texts(CASES / "prose.txt", labelled=False)) == 2


def test_stray_quotes_and_spilt_text_are_warned_of(tmp_path, capsys):
    assert len(texts(written(tmp_path, "poem.csv", 'text,label\n"Rain, rain\ngo away",neg\nsun,pos\n'))) == 2
    assert "warning" not in capsys.readouterr().err
    texts(CASES / "stray_quotes.csv")
    assert "line 2: a quote joins several lines" in capsys.readouterr().err
    assert [label for _, label in texts(CASES / "unnamed_spill.csv")] == ["ham", "spam", "ham", "spam"]
    assert "line 3: text in a column with no name" in capsys.readouterr().err


def test_an_encoding_must_fit_the_whole_file(tmp_path):
    lines = [b"label,text", *[b"ham,the fare is \xe5\xa35 and I\x89\xdb\xf7m late"] * 3]
    (tmp_path / "sms.csv").write_bytes(
        b"\n".join([*lines, *[b"spam,win a boat now"] * 3500, b"ham,the fare was \x835"])
    )
    assert texts(tmp_path / "sms.csv")[-1] == ("the fare was ƒ5", "ham")


@pytest.mark.parametrize("name", ["label_first.label", "word_slash_tag.txt"])
@pytest.mark.parametrize("read", [texts, tagged, lambda path: list(read_questions(path, ReadOptions(), labelled=True))])
def test_another_layout_is_shown_beside_ours(name, read):
    with pytest.raises(UserError, match="We read") as error:
        read(CASES / name)
    assert (CASES / name).read_text("utf-8").splitlines()[0] in str(error.value)
    assert "Set data." not in str(error.value)


def test_wikiextractors_markup_is_no_text():
    passages = list(Corpus(CASES / "wiki_markup.txt"))
    assert [text for text, boundary in passages if boundary is Boundary.DOCUMENT] == ["Mossford", "Oakvale"]
    assert not any("doc" in text for text, _ in passages)


def test_a_git_lfs_pointer_is_named(tmp_path):
    pointer = written(
        tmp_path, "data.txt", f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    )
    for read in (texts, tagged, lambda path: list(Corpus(path))):
        with pytest.raises(UserError, match="Git LFS"):
            read(pointer)
