"""The demo, with a few steps of each model."""

import json
import random

import pytest
from support import corpus_text, labelled_rows

import hf_pretrain
from hf_pretrain.cli.main import main
from hf_pretrain.models import FAMILIES
from hf_pretrain.tour import demo, docstrings
from hf_pretrain.tour.own_text import own_material


def test_the_demo_shows_every_family_and_scores_rows_that_it_held_out(tmp_path, monkeypatch, capsys):
    found = docstrings.paragraphs()
    assert {paragraph.label for paragraph in found if paragraph.held_out} == set(docstrings.LIBRARIES.values())
    assert len({paragraph.text for paragraph in found}) == len(found) > 5000
    monkeypatch.setattr(docstrings, "paragraphs", lambda: found[::100])
    monkeypatch.setattr(demo, "_STEPS", dict.fromkeys(FAMILIES, 2))
    for objective in ("word2vec", "glove"):
        monkeypatch.setattr(f"hf_pretrain.pretraining.{objective}.epochs_for_corpus", lambda *_, **__: 2)
    assert main(["demo", "--output", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    results = json.loads((tmp_path / "results.json").read_text())
    assert [model["name"] for model in results["models"]] == list(FAMILIES)
    for model in results["models"]:
        scored = hf_pretrain.evaluate(tmp_path / f"{model['name']}-classifier", tmp_path / "data" / "valid.jsonl")
        assert model["metrics"]["accuracy"] == pytest.approx(scored["metrics"]["accuracy"])
        assert all(answer in printed for answer in model["shows"]["answers"])
    assert f"{results['tfidf']['accuracy']:.4f}" in printed
    assert (tmp_path / "senses.png").read_bytes().startswith(b"\x89PNG")
    trained = (tmp_path / "data" / "train.jsonl").read_text()
    assert not any(json.dumps(paragraph.text) in trained for paragraph in found[::100] if paragraph.held_out)
    assert main(next(line for line in printed.splitlines() if "explore" in line).split()[1:]) == 0

    (rows := tmp_path / "rows.jsonl").write_text(labelled_rows(200))
    with pytest.raises(hf_pretrain.UserError, match="--overwrite"):
        hf_pretrain.demo(tmp_path, data=rows)
    assert (tmp_path / "data" / "train.jsonl").read_text() == trained
    (tmp_path / "data" / "valid.jsonl").write_text(labelled_rows(3))
    with pytest.raises(hf_pretrain.UserError, match=r"valid\.jsonl would be lost"):
        hf_pretrain.demo(tmp_path, overwrite=True)


def test_a_users_own_file_in_the_way_is_kept(tmp_path):
    (tmp_path / "data").mkdir()
    (rows := tmp_path / "data" / "train.jsonl").write_text(labelled_rows(200))
    with pytest.raises(hf_pretrain.UserError, match="would be lost"):
        hf_pretrain.demo(tmp_path, data=rows)


def test_own_data_is_labelled_by_its_labels_or_files_or_word_order(tmp_path):
    (tmp_path / "rows.jsonl").write_text(labelled_rows(200))
    for seed, name in enumerate(["a.txt", "b.txt"]):
        (tmp_path / name).write_text(corpus_text(200, seed))
    for names, labels in [
        (["rows.jsonl"], {"animals", "trades"}),
        (["a.txt", "b.txt"], {"a.txt", "b.txt"}),
        (["a.txt"], {"in order", "shuffled"}),
    ]:
        paragraphs, _, prompts = own_material([tmp_path / name for name in names])
        assert {paragraph.label for paragraph in paragraphs} == labels
        assert all(sorted(each.altered.split()) == sorted(each.text.split()) for each in paragraphs if each.altered)
        assert all(prompts.ambiguous in sentence.lower() for sentence in prompts.sentences)


def test_a_folder_for_each_class_gives_the_labels(tmp_path):
    for number, row in enumerate(map(json.loads, labelled_rows(200).splitlines())):
        (tmp_path / row["label"]).mkdir(exist_ok=True)
        (tmp_path / row["label"] / f"{number}.txt").write_text(row["text"])
    assert {paragraph.label for paragraph in own_material(tmp_path).paragraphs} == {"animals", "trades"}


def test_files_of_one_name_are_told_apart(tmp_path):
    paths = [tmp_path / folder / "text.txt" for folder in "ab"]
    for seed, path in enumerate(paths):
        path.parent.mkdir()
        path.write_text(corpus_text(200, seed))
    assert {paragraph.label for paragraph in own_material(paths).paragraphs} == {"1. text.txt", "2. text.txt"}


def test_labels_that_come_in_turn_are_all_held_out_and_all_trained_on(tmp_path):
    rows = [{"text": f"the cats chase {n} mice", "label": f"class {n % 5}"} for n in range(500)]
    (path := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert len({(each.label, each.held_out) for each in own_material(path).paragraphs}) == 10


def test_the_prompts_of_chinese_text_are_about_its_subject(tmp_path):
    rng = random.Random(0)
    lines = [
        "".join(rng.choices("我们今天在这里看了他的人", k=45)) + ("球赛。" if n < 50 else "。") for n in range(200)
    ]
    (text := tmp_path / "text.txt").write_text("\n".join(lines), "utf-8")
    prompts = own_material(text).prompts
    assert prompts.word in ("球", "赛")
    assert prompts.masked.replace("[MASK]", prompts.word) in lines


def test_too_little_text_is_refused(tmp_path):
    (text := tmp_path / "text.txt").write_text(corpus_text(3))
    with pytest.raises(hf_pretrain.UserError, match="needs 100 different paragraphs"):
        hf_pretrain.demo(tmp_path / "demo", data=text)
