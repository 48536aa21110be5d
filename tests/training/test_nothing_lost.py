"""Trained weights outlive any later fault, a user's files are never touched, and what is stored is checked."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import shrunk
from toy_glue import hub_split, shorten_suite, write_glue
from toy_tasks import regression, rows, tagging

import hf_pretrain
from hf_pretrain import UserError
from hf_pretrain.cli.keys import known_keys
from hf_pretrain.cli.main import main
from hf_pretrain.encoding.network import Network
from hf_pretrain.finetuning import stages
from hf_pretrain.training.trainer import RunTrainer

CASES, FROZEN = Path(__file__).parents[1] / "cases", Path(__file__).parents[1] / "frozen/format-1"
BRIEF = {"training.max_steps": 2, "data.folds": 0}


def classify(output, settings=None, train=CASES / "reviews.csv", model=FROZEN / "bert", **options):
    return hf_pretrain.finetune(
        "classification", model, output, train=train, settings=BRIEF | (settings or {}), **options
    )


def command(output, *more, train=CASES / "reviews.csv"):
    words = ["finetune", "classification", "--model", FROZEN / "bert", "--train", train, "--output", output]
    return [*map(str, words), "--set", "training.max_steps=2", "data.folds=0", *more]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def ctrl_c():
    """It is ignored in a process that a shell has put in the background."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize("make", [regression, tagging])
@pytest.mark.parametrize("fault", ["a signal in the last epoch's scoring", "an error in the final one"])
def test_a_fault_after_training_costs_no_training(make, fault, pretrained, tmp_path, monkeypatch):
    def run(name):
        data = {"train": rows(make, 32, seed=0), "valid": rows(make, 40, seed=1)}
        settings = {"training.num_train_epochs": 1}
        return hf_pretrain.finetune(make.__name__, pretrained("word2vec"), tmp_path / name, **data, settings=settings)

    whole, metrics = run("whole"), Network.metrics
    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, TypeError)):
        if "signal" in fault:
            patch.setattr(Network, "metrics", lambda *given: signal.raise_signal(signal.SIGINT) or metrics(*given))
        else:
            patch.setattr(stages, "score", None)
        run("stopped")
    assert hf_pretrain.evaluate(tmp_path / "stopped", rows(make, 40, seed=1))["metrics"] == whole["metrics"]
    monkeypatch.setattr(RunTrainer, "train", None)
    assert run("stopped")["metrics"] == whole["metrics"]
    assert {path.name for path in (tmp_path / "stopped").iterdir()} == {
        path.name for path in (tmp_path / "whole").iterdir()
    }


def test_a_closed_pipe_does_not_stop_a_run(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    subprocess.run([sys.executable, "-m", "hf_pretrain", *command(tmp_path)], stdout=writing, stderr=writing)
    os.close(writing)
    assert (tmp_path / "results.json").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_that_is_not_text(corpus_file, tmp_path):
    name = os.fsdecode("评论".encode("gbk"))
    assert main(command(tmp_path / "tuned", train=shutil.copy(CASES / "reviews.csv", tmp_path / f"{name}.csv"))) == 0
    hf_pretrain.pretrain("gpt", shutil.copy(corpus_file, tmp_path / name), tmp_path / "gpt", settings=shrunk("gpt"))
    assert all((tmp_path / run / "README.md").read_text("utf-8") for run in ("tuned", "gpt"))
    with pytest.raises(UserError, match="not valid UTF-8"):
        classify(tmp_path / f"{name}-run")


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["run.json", "results.json", "README.md", "config.json", "base.py", "checkpoint-5/a"])
def test_a_users_file_in_the_way_stops_the_run(name, overwrite, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"mine": 1}')
    before = contents(tmp_path)
    for run in (classify, lambda *given, **options: hf_pretrain.import_model(CASES / "accents.vec", *given, **options)):
        with pytest.raises(UserError, match="did not write"):
            run(tmp_path, overwrite=overwrite)
        assert contents(tmp_path) == before


def test_a_finished_run_may_have_the_users_own_card(tmp_path):
    results = classify(tmp_path)
    (tmp_path / "README.md").write_text("mine")
    assert classify(tmp_path) == results
    with pytest.raises(UserError, match="did not write"):
        classify(tmp_path, overwrite=True)


def test_overwriting_removes_only_what_the_run_wrote(tmp_path):
    classify(tmp_path)
    (tmp_path / "glove.py").write_text("mine")
    (tmp_path / "bert.py").write_text((tmp_path / "bert.py").read_text() + "# as another release has it\n")
    classify(tmp_path, model=FROZEN / "gpt", overwrite=True)
    assert ((tmp_path / "glove.py").read_text(), (tmp_path / "bert.py").exists()) == ("mine", False)
    assert (tmp_path / "model.safetensors").stat().st_mode == (tmp_path / "glove.py").stat().st_mode
    with pytest.raises(UserError, match="being read"):
        hf_pretrain.export_model(tmp_path, "glove", tmp_path / "model.safetensors", overwrite=True)
    with pytest.raises(UserError, match="must be a path"):
        classify("")


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-9])])
def test_a_finished_run_that_has_lost_its_weights_trains_again(damage, tmp_path):
    classify(tmp_path)
    weights = (tmp_path / "model.safetensors").read_bytes()
    damage(tmp_path / "model.safetensors")
    classify(tmp_path)
    assert (tmp_path / "model.safetensors").read_bytes() == weights


def test_a_damaged_cache_is_made_again_and_an_output_in_the_corpus_is_no_text(corpus_file, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_PRETRAIN_CACHE", str(tmp_path / "cache"))
    (corpus := tmp_path / "corpus").mkdir()
    shutil.copy(corpus_file, corpus)
    first = hf_pretrain.pretrain("gpt", corpus, corpus / "runs/gpt", settings=shrunk("gpt"))
    assert hf_pretrain.pretrain("gpt", f"{corpus}/**/*.*", corpus / "runs/gpt", settings=shrunk("gpt")) == first
    [tokens] = tmp_path.glob("cache/tokens-*/kept/tokens.int32")
    os.truncate(tokens, tokens.stat().st_size // 8 * 4)
    again = hf_pretrain.pretrain("gpt", corpus, corpus / "runs/gpt", settings=shrunk("gpt"), overwrite=True)
    assert (again["data"], again["metrics"]) == (first["data"], first["metrics"])


def test_a_submission_follows_its_test_rows(tmp_path, capsys, monkeypatch):
    def run():
        hf_pretrain.finetune("glue", FROZEN / "word2vec", tmp_path / "run", data=tmp_path / "glue", settings=settings)
        return len((tmp_path / "run/submission/RTE.tsv").read_text().splitlines())

    settings = BRIEF | {"training.fit_head": False}
    shorten_suite(monkeypatch)
    write_glue(tmp_path / "glue")
    assert run() == 13
    assert "MNLI-mm.tsv, AX.tsv, for which" in capsys.readouterr().err
    hub_split("rte", hidden=True, count=5).to_parquet(tmp_path / "glue/rte/test-00000-of-00001.parquet")
    assert run() == 6


def with_config(**changes):
    def change(folder):
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | changes))

    return change


def with_nan(folder):
    weights = load_file(folder / "model.safetensors")
    save_file(weights | {"classifier.bias": weights["classifier.bias"] * np.nan}, folder / "model.safetensors")


MISFITS = {
    "and the model only 9": with_config(vocab_size=9),
    "number the labels from 0": with_config(id2label={1: "a", 2: "b"}),
    "hfp_data must be": with_config(hfp_data=None),
    "Unknown setting data.colour": with_config(hfp_data={"task": "classification", "colour": 1}),
    "not all finite": with_nan,
    "Git LFS": lambda folder: (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n"),
}


@pytest.mark.parametrize("message", MISFITS)
def test_a_checkpoint_whose_parts_do_not_fit(message, tmp_path):
    MISFITS[message](folder := shutil.copytree(FROZEN / "classifier", tmp_path / "model"))
    with pytest.raises(UserError, match=message):
        hf_pretrain.load(folder)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("training.report_to=clearml", "pip install clearml"),
        ("training.report_to=tensorbord", "Did you mean tensorboard"),
        ("training.optim=adamw_bnb_8bit", "pip install bitsandbytes"),
        ("training.seed=-1", "from 0 to"),
        ("training.adam_beta1=1", "below 1"),
        ("training.dataloader_num_workers=-1", "cannot be negative"),
        ("training.max_steps=1e30", "at most"),
        ("data.max_length=40000", "at most 16,384"),
    ],
)
def test_a_bad_setting_stops_the_run_before_any_work(setting, message, tmp_path, capsys):
    assert main(command(tmp_path / "run", setting)) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_numpys_numbers_are_settings_and_an_idle_one_is_warned_of(tmp_path, capsys):
    settings = {
        "training.max_steps": np.int64(1),
        "training.learning_rate": np.float32(0.5),
        "model.task_encoder": np.True_,
    }
    assert classify(tmp_path, settings)["steps"] == 1
    assert "model.task_encoder: of no effect on classification" in capsys.readouterr().err


@pytest.mark.parametrize("tfidf", [False, True])
def test_word_dropout_is_warned_of_where_the_head_has_none(tfidf, tmp_path, capsys):
    classify(tmp_path, {"model.word_dropout": 0.3, "model.tfidf_features": tfidf})
    assert ("model.word_dropout: of no effect" in capsys.readouterr().err) != tfidf


def test_a_mistyped_key_is_refused_without_importing_torch(tmp_path):
    script = f"import sys; from hf_pretrain.cli.main import main; main({command(tmp_path, 'training.lerning_rate=1')})"
    done = subprocess.run([sys.executable, "-c", f"{script}; print('torch' in sys.modules)"], capture_output=True)
    assert (done.stdout.strip(), b"Did you mean training.learning_rate?" in done.stderr) == (b"False", True)


def test_the_quick_check_knows_every_public_key():
    lines = (FROZEN.parent / "surface.txt").read_text().splitlines()
    settings = {line.rpartition(" ")[2].partition("=")[0] for line in lines if not line.startswith("import: ")}
    for section in ("model", "tokenizer", "data", "training"):
        keys = {setting.removeprefix(f"{section}.") for setting in settings if setting.startswith(f"{section}.")}
        assert set() < keys <= known_keys(section)


def test_an_escape_in_a_label_is_shown_as_text(tmp_path, capsys):
    assert main(command(tmp_path, "data.valid_share=0.5", train=CASES / "escape_in_label.csv")) == 0
    printed = "".join(capsys.readouterr()) + (tmp_path / "README.md").read_text()
    assert "\x1b" not in printed
    assert "\\u001b[2Jgood" in printed
