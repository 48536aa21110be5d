import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from hf_pretrain import UserError
from hf_pretrain.data.readers.class_folders import find_class_folders
from hf_pretrain.data.readers.examples import ClassName, TextExample
from hf_pretrain.finetuning.splits import Eligibility, LabelledData
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.labels import LabelMatcher, learn_classes
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.tagging import Tagging

CASES = Path(__file__).parents[1] / "cases"
NLI = ["entailment", "neutral", "contradiction"]


def match(names, labels, label_map=None):
    return list(LabelMatcher(names, label_map).match(Counter(labels)).values())


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["Positive", "positive", "positive", "negative"], ["negative", "positive"]),
        (["10", "2", "1.0", "1"], ["1", "2", "10"]),
        (["007", "7"], ["007", "7"]),
        (["-1", "0", "1"], ["-1", "0", "1"]),
        (["-1", "0", "1", "2"], ["-1", "0", "1", "2"]),
        (["10", "10,000", "100", "100,000"], ["10", "10,000", "100", "100,000"]),
        (["250.00", "250.0", "250"], ["250", "250.0", "250.00"]),
        (["2.0", "10.0"], ["2.0", "10.0"]),
        ([ClassName(i, tuple(NLI)) for i in (2, 0, 1)], NLI),
    ],
)
def test_classes_from_training_labels(labels, classes):
    assert learn_classes(Counter(labels), None) == classes


def test_a_number_matches_as_spelt_before_it_matches_by_value():
    assert match(["250.0", "250.00", "10", "3.0"], ["250.00", "250.0", "10.0", "3"]) == ["250.00", "250.0", "10", "3.0"]
    with pytest.raises(UserError, match="10,000"):
        match(["10", "100"], ["10,000", "100"])


def test_a_rare_minus_one_is_asked_about():
    labels = ["-1", *["0", "1", "2"] * 20]
    with pytest.raises(UserError, match=r"data\.label_map"):
        learn_classes(Counter(labels), None)
    assert learn_classes(Counter(labels), {-1: -1}) == ["-1", "0", "1", "2"]
    assert learn_classes(Counter(labels), {-1: ""}) == ["0", "1", "2"]
    assert match(["0", "1", "2"], labels, {-1: ""}) == [None, "0", "1", "2"]


def test_a_class_for_each_row_is_refused_only_in_a_guessed_column_of_numbers(capsys):
    def learn(column, prefix, **settings):
        rows = [TextExample("text", None, f"{prefix}{i}", "", None, columns={"label": column}) for i in range(77)]
        return len(Classification.learn(TaskSettings(**settings), rows).classes)

    assert learn("label", "") == learn("intent", "card_") == learn("score", "", label_column="score") == 77
    assert "77 classes in 77 rows" in capsys.readouterr().err
    with pytest.raises(UserError, match="regression"):
        learn("score", "0.")


def tagged(name):
    return list(Tagging.read(CASES / name, TaskSettings()))


def f1(task, guesses, labels):
    scoring = task.scoring(guesses, labels)
    return scoring.metric.compute(predictions=scoring.guesses, references=scoring.labels, **scoring.options)["f1"]


@pytest.mark.parametrize(
    "order", [["B-LOC", "B-PER", "I-LOC", "I-PER", "O"], ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]]
)
def test_integer_tags_in_another_order_than_the_models_ask_for_a_map(order):
    right, ids = ([row.tags for row in tagged(name)] for name in ("tags_named.conll", "tags_integers.jsonl"))
    own_order = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
    with pytest.raises(UserError, match=r"data\.label_map"):
        f1(Tagging(TaskSettings(), order), right, ids)
    assert f1(Tagging(TaskSettings(label_map=dict(enumerate(own_order))), order), right, ids) == 1
    assert f1(Tagging(TaskSettings(), own_order), right, ids) == 1
    assert f1(Tagging(TaskSettings(), own_order), [["B-LOC"] * len(tags) for tags in ids], ids) < 0.5


def test_integer_tags_are_not_taught_in_the_wrong_order_or_without_a_word(capsys):
    rows = tagged("tags_integers.jsonl")
    teachers = Tagging.learn(TaskSettings(), tagged("tags_named.conll"))
    with pytest.raises(UserError, match="0 would be B-LOC, but looks like O"):
        teachers.label_ids(rows)
    Tagging.learn(TaskSettings(), rows)
    assert "data.label_map" in capsys.readouterr().err


def test_a_tag_may_end_in_its_place():
    rows = tagged("tags_suffix.conll")
    task = Tagging.learn(TaskSettings(), rows)
    lines = task.decode(rows, [np.eye(len(task.classes))[ids] for ids in task.label_ids(rows)])
    entities = [(entity["text"], entity["label"]) for line in lines for entity in line["entities"]]
    assert (len(entities), entities[1]) == (6, ("Ada Quill", "PER"))
    prefixed, suffixed = [row.tags for row in tagged("tags_named.conll")], [line["tags"] for line in lines]
    assert f1(task, suffixed, prefixed) == f1(Tagging(TaskSettings(), ["O", "B-PER", "B-LOC"]), prefixed, suffixed) == 1


def test_names_match_in_any_order_and_case():
    assert match(NLI[::-1], ["ENTAILMENT", ClassName(2, tuple(NLI))]) == ["entailment", "contradiction"]


def test_whole_numbers_are_ids_and_the_mapping_is_printed(capsys):
    assert match(NLI, ["2", "0", "-1"]) == ["contradiction", "entailment", None]
    assert "0 = entailment, 2 = contradiction" in capsys.readouterr().err


def test_numbers_are_names_where_the_classes_are_numbers():
    assert match(["1", "2", "3"], ["1", "2"]) == ["1", "2"]


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["negative", "positive"], ["bad", "good"]),
        (["negative", "positive"], ["1", "2"]),
        (["negative", "positive"], ["-1", "1"]),
        (["negative", "neutral", "positive"], ["-1", "0", "1"]),
        (["1", "2", "3"], ["0", "1", "2"]),
        (NLI, ["entailment", "not_entailment"]),
    ],
)
def test_labels_that_do_not_fit_ask_for_a_map(names, labels):
    with pytest.raises(UserError, match=r"data\.label_map"):
        match(names, labels)


def test_a_map_makes_them_fit():
    assert match(["negative", "positive"], ["-1", "1"], {-1: "negative", 1: "Positive"}) == ["negative", "positive"]


def test_a_rare_unseen_label_is_an_error_of_the_model_and_is_named(capsys):
    assert match(["a", "b"], ["a"] * 30 + ["c"]) == ["a", "c"]
    assert "never saw, which count as errors: c" in capsys.readouterr().err


@pytest.mark.parametrize("seed", range(10))
def test_a_split_is_stratified_and_keeps_repeats_together(seed):
    rng = random.Random(seed)
    sizes = {"a": rng.randrange(200, 400), "b": rng.randrange(30, 60), "alone": 1}
    rows = [TextExample(f"{name} {i}", None, name, "", None) for name, size in sizes.items() for i in range(size)]
    rows += rng.sample(rows[: sizes["a"]], 20)
    rng.shuffle(rows)
    data = LabelledData(Classification, TaskSettings("classification", valid_share=0.1, folds=0), {"train": rows})
    first, again, other = (data.split(each, Eligibility()) for each in (seed, seed, seed + 1))
    train, valid = first.train, first.valid
    assert valid == again.valid != other.valid
    assert Counter(row.text for row in train + valid) == Counter(row.text for row in rows)
    assert not {row.text for row in train} & {row.text for row in valid}
    held, every = Counter(row.label for row in valid), Counter(row.label for row in rows)
    assert held["alone"] == 0
    assert all(abs(held[name] - every[name] / 10) <= 2 for name in "ab")


@pytest.mark.parametrize(("names", "are_classes"), [(["dev", "sales"], True), (["dev", "train", "unsup"], False)])
def test_a_folder_with_a_splits_name_is_a_class_beside_others(names, are_classes, tmp_path):
    for name in names:
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.txt").write_text("The build is broken again.")
    assert list(find_class_folders(tmp_path, (), None, labelled=True)) == (names if are_classes else [])
