"""Whatever stops a run, the same command ends with the same model: kills, signals, damage, a full disk, a rival."""

import errno
import itertools
import json
import multiprocessing
import os
import random
import signal
import threading
from contextlib import nullcontext
from pathlib import Path

import pytest
from support import assert_same_weights, corpus_text, labelled_rows, shrunk
from transformers import AutoModel

from hf_pretrain import UserError, finetune, pretrain
from hf_pretrain.storage import damaged_file, write_json
from hf_pretrain.text import vocabulary
from hf_pretrain.training import resuming
from hf_pretrain.training.pacer import Pacer

resource = pytest.importorskip("resource", reason="these tests fork")

STEPS = {"training.max_steps": 24, "training.save_steps": 6, "training.per_device_train_batch_size": 2}


@pytest.fixture(autouse=True)
def _ctrl_c_is_heard():
    """A shell starts its background jobs deaf to it."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, usual)


@pytest.fixture
def run(tmp_path):
    (text := tmp_path / "text.txt").write_text(corpus_text(7))

    def run(name="run", recipe="nnlm", changes=None):
        return pretrain(recipe, text, tmp_path / name, valid=text, settings=shrunk(recipe, STEPS | (changes or {})))

    return run


def in_a_child(work):
    """The exit code of `work` in a forked process, which spares importing everything again."""
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(120)
    child.kill()
    return child.exitcode


def at_step(patch, step, action):
    on_step_end = Pacer.on_step_end

    def watched(self, args, state, *rest, **kwargs):
        if state.global_step == step:
            action()
        on_step_end(self, args, state, *rest, **kwargs)

    patch.setattr(Pacer, "on_step_end", watched)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def dying(work, *, at_write=None, after_seconds=None):
    """`work`, killed as it flushes or renames its n-th file, or after a time."""

    def doomed():
        calls = itertools.count(1)

        def counted(call):
            return lambda *args: die() if next(calls) == at_write else call(*args)

        os.fsync, os.replace = counted(os.fsync), counted(os.replace)
        if after_seconds is not None:
            timer = threading.Timer(after_seconds, die)
            timer.daemon = True
            timer.start()
        work()

    return doomed


def assert_same_runs(first, second):
    assert_same_weights(AutoModel.from_pretrained(first), AutoModel.from_pretrained(second))
    results = [json.loads((folder / "results.json").read_text()) for folder in (first, second)]
    for name in ("metrics", "steps", "tokens", "best_epoch"):
        assert results[0].get(name) == results[1].get(name), name


# Each has files of its own to write. That every family resumes exactly is the part of test_runs.py.
@pytest.mark.parametrize("recipe", ["word2vec", "glove", "gpt"])
def test_a_run_killed_again_and_again_ends_as_if_it_never_was(recipe, run, tmp_path, monkeypatch):
    changes = {"model.sampled_softmax": 16} if recipe == "gpt" else {}
    run("whole", recipe, changes)
    monkeypatch.setenv("HF_PRETRAIN_CACHE", str(tmp_path / "cache"))
    rng = random.Random(recipe)
    moments = [{"at_write": rng.randint(1, 3)}, {"at_write": rng.randint(4, 10)}]  # the tokenizer, and the tokens
    moments += [{"after_seconds": rng.uniform(0.05, 0.5)}, {"at_write": rng.randint(11, 40)}]
    moments += [{"at_write": rng.randint(30, 100)}]
    codes = []
    for moment in moments:
        codes.append(in_a_child(dying(lambda: run("killed", recipe, changes), **moment)))
        assert not any(map(damaged_file, tmp_path.glob("killed/checkpoint-*")))
    assert codes[:2] == [-signal.SIGKILL] * 2
    assert set(codes) <= {0, -signal.SIGKILL}
    run("killed", recipe, changes)
    assert_same_runs(tmp_path / "killed", tmp_path / "whole")
    assert not list(tmp_path.glob("cache/.unfinished*"))


def test_a_run_killed_as_it_saves_its_model_takes_no_further_step(run, tmp_path, monkeypatch):
    changes = {"training.lr_scheduler_type": "constant", "training.max_steps": 18}
    run("whole", changes=changes)

    def killed_at_the_card():
        monkeypatch.setattr("hf_pretrain.training.output.write_card", lambda *_: die())
        run(changes=changes)

    assert in_a_child(killed_at_the_card) == -signal.SIGKILL
    assert (tmp_path / "run/model.safetensors").exists()
    assert not (tmp_path / "run/results.json").exists()
    run(changes=changes)
    assert_same_runs(tmp_path / "run", tmp_path / "whole")
    assert not list(tmp_path.glob("run/.*"))


@pytest.mark.parametrize("last", ["config.json", "results.json"])
def test_a_run_killed_between_the_moves_of_its_files_knows_them_again(last, run, tmp_path, monkeypatch):
    run("whole")
    replace = os.replace

    def killed_before_the_last():
        doomed = (tmp_path / "run" / last).resolve()
        monkeypatch.setattr(os, "replace", lambda old, new: die() if Path(new) == doomed else replace(old, new))
        run()

    assert in_a_child(killed_before_the_last) == -signal.SIGKILL
    assert (tmp_path / "run/nnlm.py").exists()
    run()
    assert_same_runs(tmp_path / "run", tmp_path / "whole")


@pytest.mark.parametrize("step", [5, 8], ids=["within an epoch", "at the end of one"])
def test_fine_tuning_saves_on_ctrl_c_and_resumes_exactly(step, pretrained, tmp_path, monkeypatch):
    (rows := tmp_path / "rows.jsonl").write_text(labelled_rows(64))
    (valid := tmp_path / "valid.jsonl").write_text(labelled_rows(96))  # with enough new rows to choose an epoch
    settings = {"training.num_train_epochs": 3, "training.per_device_train_batch_size": 8, "training.use_cpu": True}
    settings["training.metric_for_best_model"] = "accuracy"
    backbone = pretrained("elmo")

    def tune(name):
        finetune("classification", backbone, tmp_path / name, train=rows, valid=valid, settings=settings)

    tune("whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        at_step(patch, step, lambda: signal.raise_signal(signal.SIGINT))
        tune("stopped")
    assert list(resuming.checkpoints(tmp_path / "stopped")) == [step]
    assert (tmp_path / "stopped/.best.safetensors").exists() == (step == 8)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    for section in ("model", "training"):  # a later release may have other defaults
        monkeypatch.setattr(f"hf_pretrain.finetuning.defaults.{section}_defaults", lambda *_: {})
    tune("stopped")
    assert_same_runs(tmp_path / "stopped", tmp_path / "whole")


def test_sigterm_saves_and_then_ends_the_process(run, tmp_path, monkeypatch):
    at_step(monkeypatch, 8, lambda: signal.raise_signal(signal.SIGTERM))
    assert in_a_child(run) == -signal.SIGTERM
    assert resuming.newest_sound(tmp_path / "run").name == "checkpoint-8"
    assert not (tmp_path / "run/results.json").exists()


@pytest.fixture
def stopped(run, tmp_path, monkeypatch):
    """A run with checkpoints at steps 6 and 8."""
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        at_step(patch, 8, lambda: signal.raise_signal(signal.SIGINT))
        run()
    return tmp_path / "run"


def flipped(data):
    return data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]


def emptied(data):
    return b""


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("model.safetensors", flipped),
        ("optimizer.pt", emptied),
        ("checksums.json", flipped),
        ("checksums.json", emptied),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(name, damage, stopped, run, tmp_path, capsys):
    file = stopped / "checkpoint-8" / name
    file.write_bytes(damage(file.read_bytes()))
    run()
    said = capsys.readouterr().err
    assert "checkpoint-8 is damaged" in said
    assert f"Resuming from {stopped / 'checkpoint-6'}" in said
    run("whole")
    assert_same_runs(stopped, tmp_path / "whole")


@pytest.mark.parametrize("most_bytes", [100, 30_000, 60_000], ids=["at once", "in the weights", "in the optimiser"])
def test_a_full_disk_is_named_and_the_last_checkpoint_is_kept(most_bytes, stopped, run, tmp_path):
    def with_no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
        with pytest.raises(UserError, match=r"Cannot write .*No space left.*same command"):
            run()
        os._exit(0)

    assert in_a_child(with_no_room) == 0
    assert sorted(path.name for path in stopped.iterdir()) == ["checkpoint-6", "checkpoint-8", "run.json"]
    assert resuming.newest_sound(stopped).name == "checkpoint-8"


@pytest.mark.parametrize("refusals", [2, 99])
def test_a_file_that_another_program_holds_is_waited_for(refusals, tmp_path, monkeypatch):
    (target := tmp_path / "results.json").write_text("1")
    replace, calls = os.replace, itertools.count()

    def held(*paths):
        if next(calls) < refusals:
            raise PermissionError(errno.EACCES, "")
        replace(*paths)

    monkeypatch.setattr(os, "replace", held)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with nullcontext() if refusals == 2 else pytest.raises(UserError, match="Permission denied"):
        write_json(target, 2)
    assert json.loads(target.read_text()) == (2 if refusals == 2 else 1)


def test_a_loss_that_explodes_but_stays_a_number_ends_the_run_before_it_is_saved(run, tmp_path, monkeypatch):
    on_step_end = Pacer.on_step_end

    def upsetting(self, args, state, *rest, model, **kwargs):
        if state.global_step == 8:
            model.lm_head.weight.data *= 1e6
        on_step_end(self, args, state, *rest, **kwargs)

    monkeypatch.setattr(Pacer, "on_step_end", upsetting)
    with pytest.raises(UserError, match=r"diverged by step 1[02]: the loss is"):
        run()
    assert list(resuming.checkpoints(tmp_path / "run")) == [6]


def test_a_second_run_on_the_folder_is_refused(run, tmp_path, monkeypatch):
    refusals = []

    def rival():
        with pytest.raises(UserError, match="Another run is using"):
            pretrain("gpt", tmp_path / "text.txt", tmp_path / "run", overwrite=True)

    at_step(monkeypatch, 8, lambda: refusals.append(in_a_child(rival)))
    assert run()["steps"] == 24
    assert refusals == [0]


def test_a_resumed_run_saves_as_often_as_it_is_now_asked_to(stopped, run):
    run(changes={"training.save_steps": 10})
    assert list(resuming.checkpoints(stopped)) == [20, 10, 8, 6]


def test_a_resumed_run_keeps_a_tokenizer_that_would_come_out_differently(stopped, run, tmp_path, monkeypatch):
    tokens = (next(iter(resuming.checkpoints(stopped).values())) / "tokenizer.json").read_bytes()
    frequent_words = vocabulary.frequent_words
    monkeypatch.setenv("HF_PRETRAIN_CACHE", str(tmp_path / "cold"))
    monkeypatch.setattr(vocabulary, "frequent_words", lambda *args: frequent_words(*args)[::-1])
    run()
    assert (stopped / "tokenizer.json").read_bytes() == tokens


def test_changed_text_or_settings_are_named_rather_than_resumed(stopped, run, tmp_path):
    with pytest.raises(UserError, match=r"differs in model\.order"):
        run(changes={"model.order": 3})
    (tmp_path / "text.txt").write_text(corpus_text(8))
    with pytest.raises(UserError, match="differs in --data"):
        run()
    assert list(resuming.checkpoints(stopped)) == [8, 6]
