"""`review` chooses the right rows, and its file goes back into training as it is."""

import csv
import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from datasets import Dataset
from toy_tasks import classification, rows, several, tagging

import hf_pretrain
from hf_pretrain import UserError
from hf_pretrain.cli.main import main
from hf_pretrain.comparison.candidates import TFIDF_FOLDER
from hf_pretrain.data.splitting import text_key
from hf_pretrain.finetuning.splits import LabelledData
from hf_pretrain.inference.reviewing import next_rows, wrong_labels
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.training.lineage import write_records

STORED = Path(__file__).parents[1] / "frozen" / "format-2"
ENCODER, CLASSIFIER = STORED / "embedder", STORED / "classifier"


def cells_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def labelled(source, task=Classification, **settings):
    found = task.read(source, TaskSettings(**settings))
    return [(task.text(row), label) for row in found if (label := task.label(row, None)) is not None]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_the_filled_in_file_gives_back_its_texts_and_only_the_typed_labels(suffix, tmp_path):
    texts = ["=1+1 cats", '- dogs, "bees"', "@cooks; 足球", "the owls"]
    corpus = Dataset.from_dict({"id": list("abcd"), "body": texts, "label": ["old"] * 4, "score": [0.123456] * 4})
    path = hf_pretrain.review(CLASSIFIER, tmp_path / f"next{suffix}", corpus=corpus)
    assert labelled(path) == []
    if suffix == ".csv":
        sheet = cells_of(path)
        assert list(sheet[0]) == ["id", "body", "label", "suggestion"]
        assert not any(row["body"].startswith(("=", "-", "@")) for row in sheet)
        with path.open("w", encoding="utf-8-sig", newline="") as file:  # as a European Excel saves it
            filled = [(row | {"label": "" if row["id"] == "d" else row["id"]}).values() for row in sheet]
            csv.writer(file, delimiter=";").writerows([sheet[0], *filled])
    else:
        workbook = openpyxl.load_workbook(path)
        for name, _, label, _ in workbook.active.iter_rows(min_row=2):
            label.value = None if name.value == "d" else name.value
        workbook.save(path)
    expected = [((text, None), name) for text, name in zip(texts[:3], "abc", strict=True)]
    assert sorted(labelled(path)) == sorted(expected)
    (other := tmp_path / "other.csv").write_text("body,team\nthe poets,e\n")
    assert sorted(labelled([other, path], label_column="team")) == sorted([*expected, (("the poets", None), "e")])


@pytest.mark.parametrize("order", [("own", "round", "check"), ("round", "check", "own")])
def test_a_reviewed_label_replaces_the_earlier_one_and_an_empty_one_does_not(order, tmp_path):
    (tmp_path / "own.csv").write_text("text,label\nan owl,trade\nAn  owl,trade\na cat,animal\na baker,trade\n")
    (tmp_path / "round.csv").write_text("text,label,suggestion\na fox,trade,trade\na smith,trade,trade\n")
    (tmp_path / "check.csv").write_text(
        "text,label,suggestion\nan owl,animal,animal\na fox,animal,animal\na cat,,trade\n"
    )
    data = LabelledData.read(Classification, TaskSettings(), {"train": [tmp_path / f"{name}.csv" for name in order]})
    found = sorted((row.text, row.label) for row in data.rows["train"] if row.label)
    animals, trades = ("a cat", "a fox", "an owl"), ("a baker", "a smith")
    assert found == sorted([(text, "animal") for text in animals] + [(text, "trade") for text in trades])


def test_a_label_that_was_mended_does_not_come_back_to_be_checked(tmp_path):
    """Or the second sheet would have the old label, and would win over the first."""
    (own := tmp_path / "own.csv").write_text(
        "text,label\n" + "".join(f"cat {i},animal\ncook {i},trade\n" for i in "abc")
    )
    (check := tmp_path / "check.csv").write_text("text,label,suggestion\ncat a,trade,trade\n")
    sheet = cells_of(hf_pretrain.review(ENCODER, tmp_path / "again.csv", train=[own, check]))
    assert [row["label"] for row in sheet if row["text"] == "cat a"] == ["trade"]


def test_a_suggestion_is_no_label_but_may_be_the_users_text(tmp_path):
    (path := tmp_path / "rows.csv").write_text("text,suggestion\nthe cats,animal\nthe cooks,trade\n")
    with pytest.raises(UserError, match="no label column"):
        labelled(path)
    path.write_text("suggestion,label\nadd a dark mode,wish\nmake it faster,speed\n")
    assert labelled(path)[0] == (("add a dark mode", None), "wish")


def test_the_rows_are_new_distinct_and_doubtful(tmp_path, monkeypatch):
    monkeypatch.setattr(next_rows, "_SAMPLED_ROWS", 100)
    model, texts = hf_pretrain.load(CLASSIFIER), list(rows(classification, 300, seed=0)["text"])
    shutil.copytree(CLASSIFIER, tmp_path, dirs_exist_ok=True)
    write_records(tmp_path, [text_key([text]) for text in texts[:100]], [], [])
    corpus = iter([*texts, "", *map(str.upper, texts)])
    sheet = cells_of(hf_pretrain.review(tmp_path, tmp_path / "next.csv", corpus=corpus, rows=10))
    chosen = [row["text"] for row in sheet]
    assert len(set(chosen)) == 10
    assert set(chosen) <= set(texts) - set(texts[:100])
    assert [row["suggestion"] for row in sheet] == [each["label"] for each in model(chosen)]
    assert np.mean([each["score"] for each in model(chosen)]) < np.mean([each["score"] for each in model(texts)])


@pytest.mark.parametrize("given", [{}, {"valid": 60}, {"test": 60}])
def test_rows_that_were_labelled_only_to_be_scored_are_not_offered(given, tmp_path):
    distinct = list({row["text"]: row for row in rows(classification, 100, seed=0)}.values())
    data = {"train": Dataset.from_list(distinct[: min([70, *given.values()])])}
    data |= {name: Dataset.from_list(distinct[start:70]) for name, start in given.items()}
    settings = {"training.max_steps": 1, "data.folds": 0}
    hf_pretrain.finetune("classification", ENCODER, tmp_path / "run", **data, settings=settings)
    texts = [row["text"] for row in distinct]
    sheet = cells_of(hf_pretrain.review(tmp_path / "run", tmp_path / "next.csv", corpus=iter(texts), rows=100))
    assert {row["text"] for row in sheet} == set(texts[70:])

    more = Dataset.from_list(distinct[70:80])
    hf_pretrain.finetune("classification", tmp_path / "run", tmp_path / "further", train=more, settings=settings)
    sheet = cells_of(hf_pretrain.review(tmp_path / "further", tmp_path / "last.csv", corpus=iter(texts), rows=100))
    assert {row["text"] for row in sheet} == set(texts[80:])


@pytest.mark.parametrize("command", ["distill", "compare"])
def test_nor_does_a_student_or_a_baseline_offer_its_scored_rows(command, tmp_path):
    distinct = list({row["text"]: row for row in rows(classification, 100, seed=0)}.values())
    options = {"train": Dataset.from_list(distinct[:60]), "valid": Dataset.from_list(distinct[60:70])}
    options |= {"output": tmp_path / "run", "settings": {"training.max_steps": 1}}
    if command == "distill":
        hf_pretrain.distill("classification", ENCODER, ENCODER, **options)
    else:
        hf_pretrain.compare("classification", models=[ENCODER], random_twins=False, **options)
    model = tmp_path / "run" / (TFIDF_FOLDER if command == "compare" else "")
    texts = [row["text"] for row in distinct]
    sheet = cells_of(hf_pretrain.review(model, tmp_path / "next.csv", corpus=iter(texts), rows=100))
    assert {row["text"] for row in sheet} == set(texts[70:])


def test_doubt_counts_for_less_where_the_model_has_learned_no_label(tmp_path):
    model, texts = hf_pretrain.load(CLASSIFIER), list(rows(classification, 300, seed=0)["text"])
    shutil.copytree(CLASSIFIER, tmp_path, dirs_exist_ok=True)

    def mean_score(labels):
        write_records(tmp_path, range(labels), [], [])
        (tmp_path / "results.json").write_text(json.dumps({"data": {"train_rows": labels}}))
        sheet = cells_of(hf_pretrain.review(tmp_path, tmp_path / f"{labels}.csv", corpus=iter(texts), rows=20))
        return np.mean([each["score"] for each in model([row["text"] for row in sheet])])

    assert mean_score(0) > mean_score(1000)


def test_a_slow_model_reads_an_even_sample_of_the_whole_corpus(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(next_rows, "_WEIGHTS_OF_A_SLOW_MODEL", 0)
    monkeypatch.setattr(next_rows, "_MOST_READ_ROWS", 50)
    texts = list(dict.fromkeys(rows(classification, 300, seed=0)["text"]))
    with caplog.at_level("INFO", "hf_pretrain"):
        sheet = cells_of(hf_pretrain.review(CLASSIFIER, tmp_path / "next.csv", corpus=iter(texts), rows=10))
    assert "among 100 of its rows" in caplog.text  # ten for each
    assert {row["text"] for row in sheet} < set(sorted(texts, key=lambda text: text_key([text]))[:100])


def test_a_bare_encoder_takes_a_row_of_each_group_the_largest_first(tmp_path):
    groups = {"cats": 20, "judges": 10, "soup": 5}
    texts = [f"{word} " * (20 + i) for word, size in reversed(groups.items()) for i in range(size)]
    (corpus := tmp_path / "corpus.txt").write_text("\n".join(texts))
    arguments = ["--model", ENCODER, "--corpus", corpus, "--output", tmp_path / "next.csv", "--rows", 3]
    assert main(["review", *map(str, arguments)]) == 0
    found = [(row["text"].split()[0], row["label"], row["suggestion"]) for row in cells_of(tmp_path / "next.csv")]
    assert found == [(word, "", "") for word in groups]


@pytest.mark.parametrize(("make", "column"), [(classification, "label"), (several, "labels")])
def test_planted_labels_come_first_with_their_own_columns(make, column, tmp_path):
    given = [row | {"note": f"n{i}"} for i, row in enumerate(rows(make, 80, seed=0))]
    truth = {row["note"]: row[column] for row in given}
    planted = [row for row in given if len(row[column]) == 1 or column == "label"][1:16:5]
    for row in planted:
        row[column] = [] if column == "labels" else {"animal": "trade", "trade": "animal"}[row[column]]
    path = hf_pretrain.review(ENCODER, tmp_path / "check.jsonl", train=Dataset.from_list(given), rows=3)
    sheet = sorted(map(json.loads, path.read_text().splitlines()), key=lambda row: row["note"])
    assert sheet == sorted((row | {"suggestion": truth[row["note"]]} for row in planted), key=lambda row: row["note"])
    assert {label for _, label in labelled(path)} == {() if column == "labels" else row[column] for row in planted}


def test_a_backbone_that_learned_the_labels_does_not_judge_them(tmp_path, monkeypatch):
    train = rows(classification, 20, seed=0)
    settings = {"training.freeze_backbone": False, "training.max_steps": 1, "data.valid_share": 0}
    start = shutil.copytree(ENCODER, tmp_path / "start")
    hf_pretrain.finetune("classification", start, tmp_path / "tuned", train=train, settings=settings)
    judges = []
    monkeypatch.setattr(wrong_labels, "_judge_classes", lambda task, rows, network: judges.append(network) or [])
    hf_pretrain.review(tmp_path / "tuned", tmp_path / "a.csv", train=train)
    start.rename(tmp_path / "moved")
    hf_pretrain.review(tmp_path / "tuned", tmp_path / "b.csv", train=train)
    assert [network and network.checkpoint for network in judges] == [start, None]


def test_a_tagger_gets_sentences_and_finds_a_wrong_tag(tmp_path):
    tagger = shutil.copytree(STORED / "tagging-glove", tmp_path / "tagger")
    (tagger / "model.safetensors").write_bytes(gzip.decompress((tagger / "model.safetensors.gz").read_bytes()))
    path = hf_pretrain.review(tagger, tmp_path / "next.csv", corpus=iter(["the cats chase", "cooks make soup"]))
    assert labelled(path, Tagging) == []
    path.write_text(path.read_text().replace("the cats chase,", "the cats chase,O B-ANIMAL O"))
    assert labelled(path, Tagging) == [(("the", "cats", "chase"), ["O", "B-ANIMAL", "O"])]

    given = rows(tagging, 80, seed=0).to_list()
    truth, given[7]["tags"] = given[7]["tags"], [tag.replace("B-ANIMAL", "O") for tag in given[7]["tags"]]
    path = hf_pretrain.review(tagger, tmp_path / "check.csv", train=Dataset.from_list(given), rows=1)
    assert cells_of(path)[0]["suggestion"].split() == truth
    assert labelled(path, Tagging) == [(tuple(given[7]["tokens"]), given[7]["tags"])]


def test_mistakes_are_refused_and_no_file_is_lost(tmp_path):
    (path := tmp_path / "rows.csv").write_text("text,label\nthe cats,a\nthe cooks,b\n")
    for message, model, output, options in [
        ("either --corpus", ENCODER, "new.csv", {}),
        ("either --corpus", ENCODER, "new.csv", {"corpus": path, "train": path}),
        ("being read", ENCODER, "rows.csv", {"train": path, "overwrite": True}),
        ("exists already", ENCODER, "rows.csv", {"corpus": iter(["cats"])}),
        ("names no format", ENCODER, "new.npy", {"corpus": path}),
        ("Label more first", ENCODER, "new.csv", {"train": path}),
        ("no text", ENCODER, "new.csv", {"corpus": iter([""])}),
        ("numbers or answers", STORED / "qa-word2vec", "new.csv", {"corpus": path}),
    ]:
        with pytest.raises(UserError, match=message):
            hf_pretrain.review(model, tmp_path / output, **options)
    assert list(tmp_path.iterdir()) == [path]
