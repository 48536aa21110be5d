import random
from collections import Counter

import pytest

from hf_pretrain import UserError
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.labels import LabelMatcher, learn_classes
from hf_pretrain.tasks.readers import ClassName, TextExample
from hf_pretrain.tasks.splitting import hold_out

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
        (["-1", "0", "1", "2"], ["0", "1", "2"]),
        ([ClassName(i, tuple(NLI)) for i in (2, 0, 1)], NLI),
    ],
)
def test_classes_from_training_labels(labels, classes):
    assert learn_classes(Counter(labels), None) == classes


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
    train, valid = hold_out(Classification, rows, 0.1, seed)
    assert (train, valid) == hold_out(Classification, rows, 0.1, seed) != hold_out(Classification, rows, 0.1, seed + 1)
    assert Counter(row.text for row in train + valid) == Counter(row.text for row in rows)
    assert not {row.text for row in train} & {row.text for row in valid}
    held, every = Counter(row.label for row in valid), Counter(row.label for row in rows)
    assert held["alone"] == 0
    assert all(abs(held[name] - every[name] / 10) <= 2 for name in "ab")
