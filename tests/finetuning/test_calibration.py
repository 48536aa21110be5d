"""Scores are calibrated inside the checkpoint, and the results say how far they can be trusted."""

import random
import re
from unittest.mock import Mock

import numpy as np
import pytest
import transformers
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve
from support import assert_same_weights
from toy_tasks import classification, qa, rows, tagging

import hf_pretrain
from hf_pretrain.cli.printing import print_results
from hf_pretrain.finetuning import stages
from hf_pretrain.tasks.scoring import calibration_error, coverage, reliability


def test_the_figures_are_scikit_learns():
    rng = np.random.default_rng(0)
    scores = rng.uniform(size=3000).round(2) * 0.999 + 0.0003
    right = rng.uniform(size=3000) < scores**0.5
    accuracy, mean = calibration_curve(right, scores, n_bins=15)
    counts, _ = np.histogram(scores, 15, (0, 1))
    assert calibration_error(scores, right) == pytest.approx(np.average(abs(accuracy - mean), weights=counts))
    precisions, _, thresholds = precision_recall_curve(right, scores)
    threshold = thresholds[precisions[:-1] >= 0.9].min()
    kept = int((scores >= threshold).sum())
    assert coverage(scores, right, 0.9) == {
        "precision": 0.9,
        "threshold": threshold,
        "answered": kept,
        "share": kept / 3000,
    }
    assert coverage(scores, np.zeros(3000, bool), 0.9)["threshold"] is None


def test_a_printed_threshold_keeps_the_answers_that_stand_beside_it(capsys):
    scores = np.linspace(0.00008, 0.99908, 1000)  # rounded to the nearest, each would go up and lose its own answer
    right = np.random.default_rng(0).uniform(size=1000) < scores**0.3
    print_results({"metrics": {"accuracy": right.mean()}} | reliability(scores, right))
    printed = capsys.readouterr().out
    levels = re.findall(r"^(\d+)% +(0\.\d+) +(\d+) ", printed, re.MULTILINE)
    assert len(levels) == 3
    for percent, threshold, answered in levels:
        kept = right[scores >= float(threshold)]
        assert len(kept) == int(answered)
        assert kept.mean() >= int(percent) / 100
    assert "the best for the rows just scored" in printed


def noisy(make, count, seed):
    """A third of the labels are the other one."""
    rng = random.Random(seed)

    def spoil(row):
        if rng.random() > 1 / 3:
            return row
        if make is qa:
            return row | {"question": {"honey": "write", "write": "honey"}[row["question"]]}
        if make is tagging:
            return row | {"tags": [{"B-ANIMAL": "B-TRADE", "B-TRADE": "B-ANIMAL"}.get(tag, tag) for tag in row["tags"]]}
        return row | {"label": {"animal": "trade", "trade": "animal"}[row["label"]]}

    return rows(lambda generator: spoil(make(generator)), count, seed)


@pytest.mark.parametrize("make", [classification, tagging, qa])
def test_an_overconfident_model_is_calibrated_and_its_answers_stay(make, pretrained, tmp_path):
    data = {"train": rows(make, 300, seed=0), "valid": noisy(make, 300, seed=1), "test": noisy(make, 400, seed=2)}
    settings = {"training.max_steps": 80, "training.learning_rate": 1e-2, "training.eval_strategy": "no"}

    def run(name, changes):
        return hf_pretrain.finetune(
            make.__name__, pretrained("word2vec"), tmp_path / name, **data, settings=settings | changes
        )

    raw, calibrated = run("raw", {"training.calibrate": False}), run("calibrated", {})
    assert calibrated["test"]["metrics"] == raw["test"]["metrics"]
    assert calibrated["test"]["calibration_error"] < 0.12 < 0.25 < raw["test"]["calibration_error"]
    assert calibrated["temperature"] > 1
    again = hf_pretrain.evaluate(tmp_path / "calibrated", data["test"])
    assert again["calibration_error"] == pytest.approx(calibrated["test"]["calibration_error"])
    if make is classification:
        [found] = transformers.pipeline("text-classification", str(tmp_path / "calibrated"))("the owls")
        assert found == {"label": "animal", "score": pytest.approx(2 / 3, abs=0.1)}


def test_a_run_stopped_after_calibration_is_not_calibrated_twice(pretrained, tmp_path, monkeypatch):
    data = {"train": rows(classification, 300, seed=0), "valid": noisy(classification, 300, seed=1)}
    settings = {"training.max_steps": 20, "training.eval_strategy": "no"}

    def run(name):
        return hf_pretrain.finetune(
            "classification", pretrained("word2vec"), tmp_path / name, **data, settings=settings
        )

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stages, "score", Mock(side_effect=KeyboardInterrupt))
        run("stopped")
    assert run("stopped")["temperature"] == run("whole")["temperature"] > 1.5
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    assert_same_weights(load(tmp_path / "stopped"), load(tmp_path / "whole"))
