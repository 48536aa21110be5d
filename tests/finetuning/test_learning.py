"""Every backbone, and every form of every head, learns a small task that cannot be solved without reading the input.

That each head trains on each backbone is the part of `models/test_contract.py`.
"""

import itertools
import json

import pytest
import torch
import transformers
from datasets import Dataset
from support import stock_checkpoint
from toy_tasks import ANIMALS, TRADES, classification, nli, qa, regression, rows, tagging

import hf_pretrain

QUICK = {
    "training.learning_rate": 1e-2,
    "training.max_steps": 120,
    "training.per_device_train_batch_size": 16,
    "training.eval_strategy": "no",
    "training.bf16": False,
    "model.task_encoder_size": 16,
    "model.classifier_dropout": 0,
}


def tune(make, checkpoint, output, **changes):
    data = {"train": rows(make, 320, seed=0), "valid": rows(make, 40, seed=1)}
    return hf_pretrain.finetune(make.__name__, checkpoint, output, **data, settings=QUICK | changes)


@pytest.mark.parametrize(
    ("make", "family"), [(classification, "elmo"), (nli, "glove"), (nli, "gpt"), (tagging, "nnlm"), (tagging, "bert")]
)
def test_learns_classes_and_tags(pretrained, family, make, tmp_path):
    slower = {"training.learning_rate": 4e-3, "training.max_steps": 300}  # finding the second text takes a while
    results = tune(make, pretrained(family), tmp_path, **slower if make is nli else {})
    name, score = next(iter(results["metrics"].items()))
    assert score >= 0.95 > 0.7 > results["baseline"][name]
    assert hf_pretrain.evaluate(tmp_path, rows(make, 40, seed=1))["metrics"] == results["metrics"]


def test_learns_large_numbers_and_the_saved_model_gives_them(pretrained, tmp_path):
    assert tune(regression, pretrained("bert"), tmp_path)["metrics"]["rmse"] < 120
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path)("the owls make", return_tensors="pt")
    assert model(**inputs).logits.item() == pytest.approx(2500, abs=200)


@pytest.mark.parametrize("family", ["word2vec", "bert"])  # one has no attention from the passage to the question
def test_two_questions_on_one_passage_get_different_answers(pretrained, family, tmp_path):
    assert tune(qa, pretrained(family), tmp_path, **{"training.max_steps": 250})["metrics"]["exact_match"] >= 0.9
    passage = "the poets chase owls"
    answers = [hf_pretrain.answer_question(tmp_path, question, passage) for question in ("honey", "write")]
    assert [(a["answer"], a["start"], a["end"]) for a in answers] == [("owls", 16, 20), ("poets", 4, 9)]


def test_learns_several_labels_at_once(pretrained, tmp_path):
    subsets = [list(words) for size in range(3) for words in itertools.combinations(ANIMALS, size)]
    data = Dataset.from_list([{"text": " ".join(["the", *words]), "labels": words} for words in subsets * 8])
    settings = QUICK | {"training.max_steps": 300}
    results = hf_pretrain.finetune(
        "classification", pretrained("nnlm"), tmp_path, train=data, valid=data, settings=settings
    )
    assert results["metrics"]["f1"] == 1
    none, two = hf_pretrain.predict(tmp_path, iter(["the", "the cats owls"]))
    assert (none["label"], sorted(two["label"]), len(two["score"])) == ([], ["cats", "owls"], 2)


def test_a_frozen_backbone_stays_as_it_was_while_elmo_learns_its_layer_weights(pretrained, tmp_path):
    results = tune(tagging, pretrained("elmo"), tmp_path, **{"training.freeze_backbone": True})
    before, after = (
        transformers.AutoModel.from_pretrained(path).state_dict() for path in (pretrained("elmo"), tmp_path)
    )
    torch.testing.assert_close(before, after, rtol=0, atol=0)
    assert results["metrics"]["f1"] > 0.9
    assert sum(results["layer_weights"]) == pytest.approx(1)
    assert len({round(weight, 3) for weight in results["layer_weights"]}) == 3


def test_the_best_epoch_is_kept(pretrained, tmp_path):
    """Validation labels that contradict training make every epoch after the first few worse."""
    flipped = rows(regression, 40, seed=1).map(lambda row: {"score": 1750 - (row["score"] - 1750)})
    settings = {
        "training.num_train_epochs": 6,
        "training.learning_rate": 1e-2,
        "training.metric_for_best_model": "rmse",
        "training.fit_head": False,
    }
    train = rows(regression, 160, seed=0)
    best, last = (
        hf_pretrain.finetune(
            "regression",
            pretrained("bert"),
            tmp_path / when,
            train=train,
            valid=flipped,
            settings=settings | {"training.eval_strategy": when},
        )
        for when in ("epoch", "no")
    )
    assert best["best_epoch"] < 6
    assert best["metrics"]["rmse"] < last["metrics"]["rmse"] - 50
    assert not list((tmp_path / "epoch").glob("checkpoint-*"))


@pytest.mark.parametrize(("kind", "make"), [("bert", regression), ("gpt2", classification), ("gpt2", tagging)])
def test_stock_checkpoints_learn_too(pretrained, kind, make, tmp_path):
    settings = {name: value for name, value in QUICK.items() if name.startswith("training")}
    data = {"train": rows(make, 320, seed=0), "valid": rows(make, 40, seed=1)}
    checkpoint = stock_checkpoint(kind, pretrained, tmp_path / "stock")
    settings |= {"training.learning_rate": 1.5e-3, "training.max_steps": 300}
    results = hf_pretrain.finetune(make.__name__, checkpoint, tmp_path / "tuned", **data, settings=settings)
    assert next(iter(results["metrics"].values())) > 0.9
    assert json.loads((tmp_path / "tuned" / "config.json").read_text())["model_type"] == kind


def test_the_recipe_that_a_run_writes_repeats_it(pretrained, tmp_path):
    first = tune(classification, pretrained("gpt"), tmp_path / "first", **{"training.max_steps": 5})
    data = {"train": rows(classification, 320, seed=0), "valid": rows(classification, 40, seed=1)}
    second = hf_pretrain.finetune(tmp_path / "first" / "recipe.yaml", pretrained("gpt"), tmp_path / "second", **data)
    assert second["training_loss"] == first["training_loss"]


def test_a_fine_tuned_model_starts_a_new_scale_with_a_new_head(pretrained, tmp_path):
    brief = {"training.max_steps": 40}
    tune(regression, pretrained("nnlm"), tmp_path / "first", **brief)
    assert tune(regression, tmp_path / "first", tmp_path / "second", **brief)["metrics"]["rmse"] < 120


def test_a_label_map_is_remembered(pretrained, tmp_path):
    data = Dataset.from_list([{"text": f"the {word}", "label": int(word in TRADES)} for word in (ANIMALS + TRADES) * 4])
    settings = QUICK | {"data.label_map": "{0: real, 1: fake}"}
    hf_pretrain.finetune("classification", pretrained("nnlm"), tmp_path, train=data, valid=data, settings=settings)
    assert hf_pretrain.evaluate(tmp_path, data)["metrics"]["accuracy"] == 1


def test_a_separator_that_means_something_in_yaml_stays_text(pretrained, tmp_path):
    data = Dataset.from_dict({"#1 text": ["cats owls", "cats", "owls"], "label": ["a|b", "a", "b"]})
    settings = {"data.label_separator": "|", "data.text_column": "#1 text", "training.max_steps": 1}
    hf_pretrain.finetune("classification", pretrained("nnlm"), tmp_path, train=data, valid=data, settings=settings)
    assert transformers.AutoConfig.from_pretrained(tmp_path).label2id == {"a": 0, "b": 1}


def test_accumulation_does_not_multiply_a_stock_heads_loss(pretrained, tmp_path):
    checkpoint = stock_checkpoint("bert", pretrained, tmp_path / "stock")
    settings = {"training.max_steps": 1, "training.gradient_accumulation_steps": 4, "training.fit_head": False}
    train = rows(classification, 320, seed=0)
    results = hf_pretrain.finetune("classification", checkpoint, tmp_path / "run", train=train, settings=settings)
    assert results["training_loss"] == [[1, pytest.approx(0.693, abs=0.02)]]
