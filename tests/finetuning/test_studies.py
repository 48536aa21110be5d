"""Several seeds, a user's callbacks, the validation curve, and what the card tells."""

import json

import numpy as np
import pytest
import transformers
from huggingface_hub import ModelCard
from toy_glue import shorten_suite, write_glue
from toy_tasks import classification, regression, rows

import hf_pretrain
from hf_pretrain.cli.main import main
from hf_pretrain.text.language import language_of

BRIEF = {"training.max_steps": 3, "training.fit_head": False, "data.valid_share": 0.1}


def test_seeds_give_the_mean_and_deviation_of_plain_runs(pretrained, tmp_path, capsys):
    train = tmp_path / "train.jsonl"
    rows(regression, 60, seed=0).to_json(train)
    command = ["finetune", "regression", "--model", pretrained("word2vec"), "--train", train, "--test", train]
    command += ["--output", tmp_path / "seeds", "--set", *(f"{key}={value}" for key, value in BRIEF.items())]
    assert main([*map(str, command), "--seeds", "0", "7"]) == 0
    summary = json.loads((tmp_path / "seeds/results.json").read_text())
    alone = hf_pretrain.finetune(
        "regression", pretrained("word2vec"), tmp_path / "alone", train=train, settings=BRIEF | {"training.seed": 7}
    )
    scores = [
        json.loads((tmp_path / "seeds/seed-0/results.json").read_text())["metrics"]["rmse"],
        alone["metrics"]["rmse"],
    ]
    assert summary["metrics"]["rmse"] == pytest.approx(np.mean(scores))
    assert summary["deviation"]["rmse"] == pytest.approx(np.std(scores, ddof=1)) != 0
    assert "test pearson" in capsys.readouterr().out


def test_glue_takes_seeds(pretrained, tmp_path, monkeypatch):
    shorten_suite(monkeypatch)
    write_glue(tmp_path / "glue")
    results = hf_pretrain.finetune(
        "glue", pretrained("word2vec"), tmp_path / "run", data=tmp_path / "glue", seeds=2, settings=BRIEF
    )
    averages = [json.loads((tmp_path / f"run/seed-{seed}/results.json").read_text()) for seed in (42, 43)]
    assert results["metrics"]["average"] == pytest.approx(np.mean([each["metrics"]["average"] for each in averages]))


def test_a_users_results_file_is_not_replaced_by_a_summary(pretrained, tmp_path):
    (tmp_path / "results.json").write_text('{"mine": 1}')
    with pytest.raises(hf_pretrain.UserError, match="would be lost"):
        hf_pretrain.finetune("regression", pretrained("word2vec"), tmp_path, train=rows(regression, 9, 0), seeds=2)


def test_callbacks_see_the_curve_and_can_stop_early(pretrained, tmp_path):
    class Listener(transformers.TrainerCallback):
        def on_log(self, args, state, control, logs, **kwargs):
            if "eval_accuracy" in logs:
                logged.append((state.global_step, logs["eval_accuracy"]))

    logged, data = [], {"train": rows(classification, 64, seed=0), "valid": rows(classification, 40, seed=1)}
    callbacks = [Listener(), transformers.EarlyStoppingCallback(early_stopping_patience=2)]
    results = hf_pretrain.finetune("classification", pretrained("word2vec"), tmp_path, **data, callbacks=callbacks)
    assert [(point["step"], point["accuracy"]) for point in results["validation_curve"]] == logged
    assert 3 <= len(logged) == results["epochs"] < 10


def test_an_epoch_that_ends_in_a_checkpoint_is_scored_once(pretrained, tmp_path):
    data = {"train": rows(classification, 64, seed=0), "valid": rows(classification, 40, seed=1)}
    settings = {"training.num_train_epochs": 3, "training.save_steps": 4}
    results = hf_pretrain.finetune("classification", pretrained("word2vec"), tmp_path, **data, settings=settings)
    assert [point["step"] for point in results["validation_curve"]] == [2, 4, 6]


def test_the_card_has_what_one_chooses_a_model_by(pretrained, tmp_path):
    data = {"train": rows(classification, 100, seed=0), "test": rows(classification, 50, seed=1)}
    settings = BRIEF | {"training.license": "mit"}
    results = hf_pretrain.finetune("classification", pretrained("word2vec"), tmp_path, **data, settings=settings)
    card, test = ModelCard.load(tmp_path / "README.md"), results["test"]
    assert (card.data.license, card.data.language) == ("mit", "en")
    figures = test["metrics"]["accuracy"], *test["interval"]["accuracy"], test["baseline"]["accuracy"]
    row = "| accuracy | {:.4g} | {:.3f} to {:.3f} | 1 | {:.4g} |".format(*figures)  # TF-IDF makes no mistake
    for fact in ("`animal`, `trade`", "rows:** 90", "On 50 rows", "rows a second", row):
        assert fact in card.text
    assert not any(text in card.text for text in data["train"]["text"])


def test_a_language_is_named_only_where_it_is_known():
    texts = [
        "What is the fee for this card?",
        "这张卡的费用是多少",
        "Quels sont les frais de cette carte ?",
        "この銀行口座手数料は",
    ]
    assert [language_of([text]) for text in texts] == ["en", "zh", None, None]
