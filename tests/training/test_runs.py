"""A run and its output folder: resuming, repeating, replacing, and the clock."""

import itertools
import multiprocessing
import os
from types import SimpleNamespace

import pytest
import torch
from accelerate import Accelerator
from support import assert_same_weights, corpus_text, labelled_rows, shrunk
from transformers import AutoModelForPreTraining

from hf_pretrain.finetuning.run import finetune
from hf_pretrain.messages import UserError
from hf_pretrain.models import FAMILIES
from hf_pretrain.pretraining import initial_vectors
from hf_pretrain.pretraining.run import pretrain
from hf_pretrain.runtime import cores
from hf_pretrain.training import schedule
from hf_pretrain.training.best import BestWeights
from hf_pretrain.training.recipe import Recipe

load = AutoModelForPreTraining.from_pretrained


@pytest.fixture
def run(tmp_path):
    (text := tmp_path / "text.txt").write_text(corpus_text(7))

    def run(recipe="nnlm", name="run", changes=None, **options):
        return pretrain(recipe, text, tmp_path / name, valid=text, settings=shrunk(recipe, changes), **options)

    return run


@pytest.fixture
def steps(monkeypatch):
    """Lists the steps taken, and presses Ctrl-C at `interrupt_at`. Each takes a second by the run's clock."""
    record, step = SimpleNamespace(taken=[], interrupt_at=None), schedule.Schedule.step

    def watched(self):
        if self.last_epoch >= 0:
            if self.last_epoch + 1 == record.interrupt_at:
                record.taken, record.interrupt_at = [], None
                raise KeyboardInterrupt
            record.taken.append(self.last_epoch + 1)
        step(self)

    monkeypatch.setattr(schedule.Schedule, "step", watched)
    monkeypatch.setattr(schedule, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    monkeypatch.setattr(initial_vectors, "time", SimpleNamespace(monotonic=float))
    return record


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        *((family, {}) for family in FAMILIES),
        ("bert-paper", {"training.gradient_accumulation_steps": 2}),  # with dropout, pairs and a tied output layer
        ("word2vec", {"training.kernels": False, "model.subsample": 0.02}),
        ("nnlm", {"training.max_steps": -1, "training.max_minutes": 25 / 60}),
    ],
    ids=[*FAMILIES, "accumulating", "autograd", "by the clock"],
)
def test_a_resumed_run_equals_an_uninterrupted_one(recipe, changes, run, steps, tmp_path):
    changes = {"training.max_steps": 25, "training.save_steps": 13, "training.per_device_train_batch_size": 2} | changes
    whole = run(recipe, "whole", changes)
    steps.interrupt_at = 16
    with pytest.raises(KeyboardInterrupt):
        run(recipe, "resumed", changes)
    resumed = run(recipe, "resumed", changes)
    assert steps.taken == list(range(14, 26))
    assert_same_weights(load(tmp_path / "resumed"), load(tmp_path / "whole"))
    for name in ("metrics", "steps", "tokens", "epochs", "seconds"):
        assert resumed[name] == whole[name], name


def test_checkpoints_are_saved_by_the_clock_and_a_half_written_one_is_passed_over(run, steps, tmp_path):
    changes, steps.interrupt_at = {"training.max_steps": 12, "training.save_minutes": 3 / 60}, 11
    with pytest.raises(KeyboardInterrupt):
        run(changes=changes)
    assert sorted(path.name for path in tmp_path.glob("run/checkpoint-*")) == ["checkpoint-6", "checkpoint-9"]
    (tmp_path / "run/checkpoint-9/trainer_state.json").write_text('{"global_st')
    run(changes=changes)
    assert steps.taken == list(range(7, 13))
    assert not list(tmp_path.glob("run/checkpoint-*"))


def test_a_finished_run_is_returned_again_without_training(run, steps, tmp_path):
    results, written = run(), files(tmp_path / "run")
    assert run(changes={"training.logging_steps": 1}) == results
    assert steps.taken == [1, 2, 3, 4]
    assert files(tmp_path / "run") == written


def test_a_different_run_is_refused_by_what_differs(run, tmp_path):
    run()
    written = files(tmp_path / "run")
    with pytest.raises(UserError, match=r"differs in training\.seed\).*--overwrite"):
        run(changes={"training.seed": 1})
    (tmp_path / "text.txt").write_text(corpus_text(7, seed=1))
    with pytest.raises(UserError, match="differs in --data"):
        run()
    assert files(tmp_path / "run") == written


def test_fine_tuning_with_one_more_model_setting_is_a_different_run(pretrained, tmp_path):
    (rows := tmp_path / "rows.jsonl").write_text(labelled_rows(20))
    places, brief = (pretrained("word2vec"), tmp_path / "tuned"), {"training.max_steps": 1}
    finetune("classification", *places, train=rows, settings=brief)
    with pytest.raises(UserError, match=r"differs in the given model\.classifier_dropout"):
        finetune("classification", *places, train=rows, settings=brief | {"model.classifier_dropout": 0.5})


def test_an_output_under_a_tilde_is_all_in_the_home_folder(corpus_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    pretrain("nnlm", corpus_file, "~/run", settings=shrunk("nnlm", {"training.save_steps": 2}))
    assert {"checkpoint-2", "results.json"} <= {path.name for path in (tmp_path / "home/run").iterdir()}
    assert not (tmp_path / "~").exists()


def test_someone_elses_model_is_not_replaced(run, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/config.json").write_text("{}")
    with pytest.raises(UserError, match=r"config\.json that would be lost"):
        run()


def test_overwriting_removes_the_old_run_and_nothing_else(run, steps, tmp_path):
    run(changes={"training.save_steps": 2})
    theirs = ["notes.txt", "plot.py", "checkpoint-notes.md", "checkpoint-2-best/notes.txt", "model-best.safetensors"]
    for name in theirs:
        (tmp_path / "run" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "run" / name).write_text("mine")
    run("word2vec", overwrite=True)
    assert steps.taken == [1, 2, 3, 4] * 2
    assert load(tmp_path / "run").config.model_type == "hfp_word2vec"
    assert all((tmp_path / "run" / name).read_text() == "mine" for name in theirs)
    assert not any((tmp_path / "run" / name).exists() for name in ("checkpoint-2", "generation_config.json"))


def test_overwriting_with_a_mistake_keeps_the_old_run(run, tmp_path):
    run()
    written = files(tmp_path / "run")
    (tmp_path / "text.txt").write_text("")
    with pytest.raises(UserError, match="empty"):
        run(overwrite=True)
    assert files(tmp_path / "run") == written


@pytest.mark.parametrize(
    ("limits", "taken"),
    [
        ({"training.max_steps": -1}, 30),
        ({"training.max_steps": 1000}, 30),
        ({"training.max_steps": 7}, 7),
        ({"training.max_steps": -1, "training.num_train_epochs": 3}, 6),
    ],
    ids=["alone", "before the steps", "after the steps", "after the epochs"],
)
def test_a_time_limit_or_the_steps_end_the_run_whichever_is_first(run, steps, limits, taken):
    results = run(changes={"training.max_minutes": 0.5} | limits)
    assert results["steps"] == results["seconds"] == taken


@pytest.mark.parametrize("family", FAMILIES)
def test_the_saved_recipe_repeats_the_run(family, run, tmp_path):
    first, text = run(family), tmp_path / "text.txt"
    again = pretrain(tmp_path / "run/recipe.yaml", text, tmp_path / "again", valid=text)
    assert again["metrics"] == first["metrics"]
    assert Recipe.load(tmp_path / "again/recipe.yaml") == Recipe.load(tmp_path / "run/recipe.yaml")
    for name in ("model.safetensors", "config.json", "tokenizer.json"):
        assert files(tmp_path / "again")[name] == files(tmp_path / "run")[name]


def test_the_saved_recipe_does_not_describe_a_tokenizer_that_was_not_trained(run, pretrained, tmp_path):
    run("word2vec", tokenizer=pretrained("bert"))
    assert Recipe.load(tmp_path / "run/recipe.yaml").sections["tokenizer"] == {"add_words": 0}


@pytest.mark.parametrize("family", ["word2vec", "glove"])
def test_a_bare_recipe_for_word_vectors_has_the_kernels_and_whole_words(family, corpus_file, tmp_path):
    (bare := tmp_path / "bare.yaml").write_text(f"model: {{model_type: hfp_{family}, hidden_size: 16}}")
    pretrain(bare, corpus_file, tmp_path / "run")
    saved = Recipe.load(tmp_path / "run/recipe.yaml").sections
    assert (saved["training"]["kernels"], saved["tokenizer"]["kind"]) == (True, "word_first")


@pytest.mark.parametrize("changes", [{"training.seed": 1}, {"training.data_seed": 0}])
def test_another_seed_gives_another_run(run, changes):
    assert run(name="other", changes=changes)["metrics"]["loss"] != run()["metrics"]["loss"]


@pytest.mark.parametrize(("recipe", "changes"), [("word2vec", {"model.subsample": 0}), ("nnlm-paper", {})])
def test_a_diverging_run_fails_and_saves_no_model(recipe, changes, run, tmp_path):
    with pytest.raises(UserError, match="diverged"):
        run(recipe, changes={"training.learning_rate": 1e30, "training.max_steps": 20} | changes)
    assert set(files(tmp_path / "run")) == {"run.json"}


@pytest.mark.parametrize("recipe", ["nnlm", "elmo", "elmo-paper", "bert", "bert-paper", "gpt"])
def test_bfloat16_trains_much_as_float32_does(recipe, run):
    full, half = (run(recipe, str(bf16), {"training.bf16": bf16}) for bf16 in (False, True))
    assert half["training_loss"] != full["training_loss"]
    assert half["metrics"]["loss"] == pytest.approx(full["metrics"]["loss"], rel=0.01)


@pytest.mark.parametrize("recipe", ["bert-paper", "word2vec"])
def test_scoring_along_the_way_leaves_the_run_as_it_was(recipe, run, capsys):
    scored = run(recipe, "scored", {"training.eval_strategy": "steps", "training.eval_steps": 2})
    assert capsys.readouterr().err.count("After epoch") == 2
    assert scored["metrics"] == run(recipe)["metrics"]


def test_a_section_that_stands_twice_is_refused(corpus_file, tmp_path):
    (tmp_path / "twice.yaml").write_text("model:\n  model_type: hfp_nnlm\nmodel:\n  order: 3\n")
    with pytest.raises(UserError, match=r"line 3.*model stands twice"):
        pretrain(tmp_path / "twice.yaml", corpus_file, tmp_path / "run")


def test_a_run_that_fails_leaves_no_loader_workers(run):
    changes = {"training.learning_rate": 1e30, "training.max_steps": 20, "training.dataloader_num_workers": 1}
    changes |= {"training.logging_steps": 1, "training.per_device_train_batch_size": 1}  # it fails within an epoch
    with pytest.raises(UserError, match="diverged") as failure:
        run("nnlm-paper", changes=changes)
    assert failure.traceback and not multiprocessing.active_children()


def test_steps_that_float16_skips_still_advance_the_schedule(run, steps, monkeypatch):
    monkeypatch.setattr(Accelerator, "optimizer_step_was_skipped", True)
    run()
    assert steps.taken == [1, 2, 3, 4]


def test_the_best_weights_may_be_views_of_one_buffer_as_an_lstms_are_on_cuda(tmp_path):
    model, buffer = torch.nn.Linear(2, 2), torch.arange(6.0)
    model.weight.data, model.bias.data = buffer[:4].view(2, 2), buffer[4:]
    best = BestWeights(tmp_path, "accuracy")
    best.offer(model, {"accuracy": 0.5}, epoch=1)
    buffer.zero_()
    assert best.restore(model) == 1
    assert buffer.tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(("quota", "threads"), [("max 100000", 64), ("250000 100000", 2), ("50000 100000", 1)])
def test_the_threads_keep_within_a_containers_quota(quota, threads, tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(cores, "_CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert cores.default_threads() == threads
