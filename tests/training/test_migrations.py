"""Runs that format 2 began are still the same runs, though today's would read and split their rows otherwise.

Each in `frozen/format-2-interrupted` was stopped after its fourth step. The weights beside it are those of the same
run left alone.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import hf_pretrain

FROZEN = Path(__file__).parents[1] / "frozen"
INPUTS, RUNS = FROZEN / "format-2", FROZEN / "format-2-interrupted"
SETTINGS = {"training.max_steps": 10, "training.use_cpu": True, "training.bf16": False}


def finetune(output, train=RUNS / "labels.csv", dropout=0.2, **options):
    """The labels have a -1 that meant none and a 2,000 that meant 2, and some texts differ only in case."""
    settings = SETTINGS | {"model.classifier_dropout": dropout}
    return hf_pretrain.finetune("classification", INPUTS / "glove", output, train=train, settings=settings, **options)


def distill(output):
    """The teacher has learned the rows that are held out, on which its answers were weighed all the same."""
    models = {"teacher": INPUTS / "classifier", "model": INPUTS / "glove"}
    return hf_pretrain.distill(
        "classification", output=output, train=INPUTS / "rows.jsonl", settings=SETTINGS, **models
    )


@pytest.mark.parametrize("run", [finetune, distill])
def test_an_interrupted_run_ends_as_it_would_have(run, tmp_path, capsys):
    output = shutil.copytree(RUNS / run.__name__, tmp_path / "run")
    results = run(output)
    assert "Resuming from" in capsys.readouterr().err
    expected = load_file(RUNS / f"{run.__name__}.safetensors")
    torch.testing.assert_close(load_file(output / "model.safetensors"), expected, rtol=0, atol=1e-3)
    assert run(output) == results
    assert not any(" " in key for key in json.loads((output / "run.json").read_text())["identity"])


def test_another_run_is_told_from_it_in_words_and_reads_the_labels_as_today(tmp_path):
    output = shutil.copytree(RUNS / "finetune", tmp_path / "run")
    with pytest.raises(
        hf_pretrain.UserError, match=r"differs in the given model\.classifier_dropout, the train data\)"
    ):
        finetune(output, INPUTS / "rows.jsonl", dropout=0.3)
    finetune(output, valid=RUNS / "labels.csv", overwrite=True)
    assert set(json.loads((output / "config.json").read_text())["label2id"]) == {"-1", "0", "1", "2", "2,000"}
