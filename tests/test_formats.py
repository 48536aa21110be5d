"""What an earlier release stored opens whole in this one, and what a later one stored is refused in plain words.

The folders in `frozen/` were written by the releases that brought in their formats. Never change them.
"""

import gzip
import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import approximately, assert_same_weights, head_outputs
from transformers import AutoConfig, AutoModel

import hf_pretrain
from hf_pretrain import UserError
from hf_pretrain.models import base
from hf_pretrain.pretraining.plan import model_section, resolve
from hf_pretrain.storage import FORMAT_VERSION
from hf_pretrain.training.recipe import Recipe

FROZEN = Path(__file__).parent / "frozen"
FORMATS = sorted(path.name for path in FROZEN.glob("format-?"))
PRETRAINED = [
    "nnlm",
    "word2vec",
    "glove",
    "elmo",
    "bert",
    "gpt",
    "word2vec-tree",
    "elmo-paper",
    "bert-paper",
    "gpt-paper",
]


@pytest.fixture(params=FORMATS)
def stored(request, tmp_path):
    folder = shutil.copytree(FROZEN / request.param, tmp_path / "stored")
    for path in folder.glob("*/model.safetensors.gz"):
        path.with_suffix("").write_bytes(gzip.decompress(path.read_bytes()))
    return folder


def run_again(stored, family, folder):
    text = stored / "text.txt"
    return hf_pretrain.pretrain(stored / family / "recipe.yaml", text, stored / folder, valid=text)


def test_each_checkpoint_gives_the_outputs_that_it_gave(stored):
    frozen = json.loads((stored / "outputs.json").read_text())
    assert {*PRETRAINED, "classifier"} <= set(frozen["outputs"])
    for name, outputs in frozen["outputs"].items():
        for found, expected in zip(hf_pretrain.predict(stored / name, iter(frozen["texts"])), outputs, strict=True):
            assert found == {key: pytest.approx(value, abs=1e-5) for key, value in expected.items()}, name


def test_a_task_head_gives_the_logits_that_it_gave(stored):
    frozen = json.loads((stored / "outputs.json").read_text())["heads"]
    assert {name.partition("-")[0] for name in frozen} == {"nli", "tagging", "qa"}
    for name, logits in frozen.items():
        assert head_outputs(stored / name) == pytest.approx(logits, rel=1e-4, abs=1e-4), name


since_format_3 = pytest.mark.parametrize("stored", FORMATS[2:], indirect=True)


@since_format_3
def test_windows_abstention_names_units_and_exports_give_the_answers_that_they_gave(stored):
    calls = json.loads((stored / "outputs.json").read_text())["calls"]
    assert {"self-trained", "self-trained-onnx", "named", "korean", "tf-idf", "adapted"} <= set(calls)
    for name, (inputs, options, answers) in calls.items():
        assert hf_pretrain.load(stored / name)(inputs, **options) == approximately(answers), name


@since_format_3
def test_an_interrupted_run_on_whole_texts_goes_on_to_the_table_that_it_would_have_been(stored, capsys):
    names = ("embedding", "interrupted-embedding")
    hf_pretrain.pretrain(stored / "embedding/recipe.yaml", stored / "texts.txt", stored / names[1])
    assert "Resuming from" in capsys.readouterr().err
    assert_same_weights(*(AutoModel.from_pretrained(stored / name) for name in names), atol=1e-3)


def test_a_pre_training_head_scores_as_it_did(stored):
    for name in PRETRAINED:
        results = json.loads((stored / name / "results.json").read_text())
        scored = hf_pretrain.evaluate(stored / name, stored / "text.txt")
        assert scored["metrics"]["loss"] == pytest.approx(results["metrics"]["loss"], rel=1e-4), name


def test_a_stored_recipe_still_describes_the_model_beside_it(stored):
    for name in PRETRAINED:
        plan = resolve(Recipe.load(stored / name / "recipe.yaml"), None, None, None)
        assert model_section(plan.config) == model_section(AutoConfig.from_pretrained(stored / name)), name


@pytest.mark.parametrize("family", ["gpt", "glove"])
def test_an_interrupted_run_goes_on_to_the_model_that_it_would_have_been(family, stored, capsys):
    results = run_again(stored, family, f"interrupted-{family}")
    assert "Resuming from" in capsys.readouterr().err
    assert_same_weights(
        *(AutoModel.from_pretrained(stored / name) for name in (family, f"interrupted-{family}")), atol=1e-3
    )
    assert run_again(stored, family, f"interrupted-{family}") == results


def test_a_run_of_a_built_in_recipe_goes_on_though_the_recipe_may_have_been_tuned_since(stored, capsys):
    text, settings = stored / "text.txt", json.loads((stored / "bert-settings.json").read_text())
    hf_pretrain.pretrain("bert", text, stored / "interrupted-bert", valid=text, settings=settings)
    assert "Resuming from" in capsys.readouterr().err
    assert_same_weights(*(AutoModel.from_pretrained(stored / name) for name in ("bert", "interrupted-bert")), atol=1e-3)


@pytest.mark.parametrize("family", ["bert", "elmo", "word2vec"])
def test_a_run_of_format_1_goes_on_under_the_defaults_that_it_began_with(family, tmp_path, capsys):
    """Each was stopped at its fifth step. The weights beside it are those of the same run left alone."""
    inputs, runs = FROZEN / "format-1", FROZEN / "format-1-defaults"
    output = shutil.copytree(runs / family, tmp_path / "run")
    settings = {"training.bf16": False, "training.use_cpu": True}
    if family == "word2vec":
        settings |= {"model.hidden_size": 16, "data.max_length": 32}
        hf_pretrain.pretrain(family, inputs / "text.txt", output, settings=settings)
    else:
        settings |= {"training.eval_strategy": "no"} | ({"training.freeze_backbone": True} if family == "elmo" else {})
        rows = inputs / "rows.jsonl"
        hf_pretrain.finetune("classification", inputs / family, output, train=rows, valid=rows, settings=settings)
    assert "Resuming from" in capsys.readouterr().err
    expected = load_file(runs / f"{family}.safetensors")
    torch.testing.assert_close(load_file(output / "model.safetensors"), expected, rtol=0, atol=2e-3)


def test_the_models_files_name_the_same_format_as_the_rest_and_it_has_examples():
    assert base.FORMAT_VERSION == FORMAT_VERSION == len(FORMATS)


@pytest.mark.parametrize("file", ["gpt/config.json", "gpt/recipe.yaml", "gpt/results.json", "gpt/run.json"])
def test_a_newer_format_asks_for_an_upgrade(file, stored):
    shutil.copyfile(stored / "interrupted-gpt/run.json", stored / "gpt/run.json")  # the run of the saved recipe
    text = (stored / file).read_text()
    (stored / file).write_text(re.sub(r'(format_version"?: )\d+', r"\g<1>99", text))
    with pytest.raises(UserError, match=r"format 99.*Upgrade"):
        if file.endswith("config.json"):
            hf_pretrain.predict(stored / "gpt", iter(["cats"]))
        else:
            run_again(stored, "gpt", "gpt")
