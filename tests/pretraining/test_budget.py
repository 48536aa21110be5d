"""What follows from the corpus, and that a run keeps what it began with."""

import json

import pytest
import yaml
from support import corpus_text, shrunk
from transformers import TrainerCallback

import hf_pretrain
from hf_pretrain.pretraining.bert import MaskedLM
from hf_pretrain.training import recipe as recipes


def test_bert_reads_a_small_corpus_more_often():
    assert [MaskedLM.default_epochs(tokens) for tokens in (10**5, 2 * 10**6, 10**8)] == [8, 5, 3]


@pytest.mark.parametrize(
    ("changes", "dropout", "decay"),
    [
        ({"training.max_steps": 2}, 0, 0.1),
        ({"training.max_steps": 2500}, 0.2, 0.02),
        ({"training.max_steps": 2500, "model.dropout": 0, "training.weight_decay": 0}, 0, 0),
    ],
)
def test_a_small_corpus_that_is_read_often_gets_dropout(changes, dropout, decay, tmp_path):
    class Ending(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            control.should_training_stop = True

    settings = shrunk("gpt", changes | {"model.hidden_size": 32})
    hf_pretrain.pretrain("gpt", iter([corpus_text(20)]), tmp_path, settings=settings, callbacks=[Ending])
    recipe = yaml.safe_load((tmp_path / "recipe.yaml").read_text())
    assert (recipe["model"]["dropout"], recipe["training"]["weight_decay"]) == (dropout, decay)


@pytest.mark.parametrize("asked", [{}, {"training.eval_strategy": "steps", "training.eval_steps": 30}])
def test_the_best_weights_are_kept_when_the_text_is_learned_by_heart(asked, tmp_path, capsys):
    words = corpus_text(20).split()
    (valid := tmp_path / "valid.txt").write_text(" ".join(sorted(words[:100])))  # in an order that it never sees
    settings = shrunk("gpt", {"training.max_steps": 150} | asked)
    results = hf_pretrain.pretrain("gpt", iter([" ".join(words)]), tmp_path / "run", valid=valid, settings=settings)
    losses = [point["loss"] for point in results["validation_curve"]]
    assert results["metrics"]["loss"] == pytest.approx(min(losses))
    assert min(losses) < losses[-1]
    printed = capsys.readouterr().err
    assert "2 layers, 16 wide, a vocabulary of" in printed
    assert "150 steps, keeping the best weights." in printed
    assert "The weights are those after" in printed


@pytest.mark.parametrize(("recipe", "changes"), [("gpt-paper", {}), ("gpt", {"training.eval_strategy": "no"})])
def test_the_last_weights_are_kept_where_that_is_asked(recipe, changes, corpus_file, tmp_path):
    settings = shrunk(recipe, {"training.max_steps": 100} | changes)
    assert "best_epoch" not in hf_pretrain.pretrain(recipe, corpus_file, tmp_path, settings=settings)


class Interruption(TrainerCallback):
    def on_step_begin(self, args, state, control, **kwargs):
        if state.global_step == 3:
            raise KeyboardInterrupt


def test_a_run_resumes_under_the_recipe_that_it_began_with(corpus_file, tmp_path, monkeypatch):
    settings, output = shrunk("nnlm", {"training.save_steps": 2}), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        hf_pretrain.pretrain("nnlm", corpus_file, output, settings=settings, callbacks=[Interruption])
    written = yaml.safe_load(recipes.find_recipe("nnlm").read_text())
    rate, written["training"]["learning_rate"] = written["training"]["learning_rate"], 0.5
    (tmp_path / "nnlm.yaml").write_text(json.dumps(written))
    monkeypatch.setattr(recipes, "built_in_recipes", lambda: {"nnlm": tmp_path / "nnlm.yaml"})

    for overwrite, expected in ((False, rate), (False, rate), (True, 0.5)):
        hf_pretrain.pretrain("nnlm", corpus_file, output, settings=settings, overwrite=overwrite)
        assert yaml.safe_load((output / "recipe.yaml").read_text())["training"]["learning_rate"] == expected
