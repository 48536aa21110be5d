"""The library leaves the process that hosts it as it found it."""

import gc
import os
import subprocess
import sys

import pyarrow
import pytest
import torch
from support import labelled_rows, shrunk

import hf_pretrain
from hf_pretrain.pretraining.objective import Objective
from hf_pretrain.training import hardware

TWO_STEPS = {"training.max_steps": 2, "training.threads": 1}

IMPORTING = """
import csv, gc, logging, os, sys, warnings

def state():
    log = logging.getLogger("hf_pretrain")
    return (log.handlers[:], log.level, log.propagate, gc.get_threshold(), csv.field_size_limit(), dict(os.environ))

before, filters = state(), warnings.filters[:]
del sys.argv
import hf_pretrain
assert "torch" not in sys.modules
assert (state(), warnings.filters) == (before, filters)

sys.argv = ["hf-pretrain"]
import importlib.util
assert importlib.util.find_spec("transformers").origin  # looking for it is not importing it
from transformers import AutoConfig
assert AutoConfig.for_model("hfp_bert").model_type == "hfp_bert"
assert not [finder for finder in sys.meta_path if "hf_pretrain" in type(finder).__module__]
assert "hf_pretrain" not in type(sys.modules["transformers"].__spec__.loader).__module__

for name in hf_pretrain.__all__:
    getattr(hf_pretrain, name)
assert state()[:-1] == before[:-1]  # other libraries set variables of their own
"""


def run_python(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def test_importing_changes_nothing_and_registers_once_transformers_is_imported():
    run_python(IMPORTING)


@pytest.mark.parametrize(
    "modules",
    [
        "transformers, hf_pretrain",
        "hf_pretrain.models",
        "hf_pretrain, datasets, evaluate, peft",
        "hf_pretrain, sentence_transformers",
    ],
)
def test_the_families_are_registered_whatever_the_order_of_imports(modules):
    run_python(f"import {modules}\nfrom transformers import AutoConfig\nAutoConfig.for_model('hfp_gpt')")


def host_state():
    return {
        "threads": (torch.get_num_threads(), pyarrow.cpu_count()),
        "tf32": (torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32),
        "deterministic": (torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.deterministic),
        "variables": [os.environ.get(name) for name in ("RAYON_NUM_THREADS", "CUBLAS_WORKSPACE_CONFIG")],
        "collector": gc.get_threshold(),
    }


@pytest.fixture
def host(monkeypatch):
    """The state of a host with settings of its own. TF32's flags are set as they would be with a GPU."""

    def allow_tf32(allowed):
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed

    monkeypatch.setattr(hardware, "allow_tf32", allow_tf32)
    monkeypatch.delenv("RAYON_NUM_THREADS", raising=False)
    with hardware.restoring():
        torch.set_num_threads(3)
        pyarrow.set_cpu_count(5)
        allow_tf32(True)
        yield host_state()


def test_pretraining_runs_under_its_own_settings_and_restores_the_hosts(host, corpus_file, tmp_path, monkeypatch):
    validate, seen = Objective.validate, []

    def watched(self, held_out):
        seen.append(host_state())
        return validate(self, held_out)

    monkeypatch.setattr(Objective, "validate", watched)
    settings = shrunk("nnlm", TWO_STEPS | {"training.full_determinism": True})
    hf_pretrain.pretrain("nnlm", corpus_file, tmp_path, valid=corpus_file, settings=settings)
    assert host_state() == host
    hf_pretrain.evaluate(tmp_path, corpus_file, settings={"training.threads": 2})
    assert host_state() == host
    assert [(state["threads"], state["tf32"]) for state in seen] == [((n, n), (False, False)) for n in (1, 2)]


def test_a_call_that_fails_restores_the_hosts_settings(host, tmp_path):
    with pytest.raises(hf_pretrain.UserError):
        hf_pretrain.pretrain("nnlm", tmp_path / "absent.txt", tmp_path / "run")
    assert host_state() == host


def test_the_hosts_settings_hold_after_fine_tuning_and_between_predictions(host, pretrained, tmp_path):
    (rows := tmp_path / "rows.jsonl").write_text(labelled_rows(16))
    hf_pretrain.finetune("classification", pretrained("word2vec"), tmp_path / "run", train=rows, settings=TWO_STEPS)
    assert host_state() == host
    hf_pretrain.evaluate(tmp_path / "run", rows)
    assert host_state() == host
    assert [host_state() for _ in hf_pretrain.predict(tmp_path / "run", rows)] == [host] * 16


def test_the_hosts_settings_hold_after_a_comparison(host, pretrained, tmp_path):
    (rows := tmp_path / "rows.jsonl").write_text(labelled_rows(32))
    models = [pretrained("word2vec")]
    hf_pretrain.compare("classification", rows, tmp_path / "run", valid=rows, models=models, settings=TWO_STEPS)
    assert host_state() == host


def test_the_hosts_settings_hold_after_answering_a_question(host, pretrained, tmp_path):
    (rows := tmp_path / "qa.jsonl").write_text(
        '{"question": "What?", "context": "cats chase mice", "answers": {"text": ["mice"], "answer_start": [11]}}\n'
    )
    hf_pretrain.finetune("qa", pretrained("word2vec"), tmp_path / "run", train=rows, settings=TWO_STEPS)
    hf_pretrain.answer_question(tmp_path / "run", "What?", "cats chase mice")
    assert host_state() == host


@pytest.mark.parametrize("precision", ["tf32", "ieee"])
def test_torchs_newer_tf32_flag_is_restored_too(precision, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with hardware.restoring():
        torch.backends.fp32_precision = precision
        with hardware.using_tf32(precision != "tf32"):
            assert torch.backends.cuda.matmul.fp32_precision != precision
        assert torch.backends.fp32_precision == torch.backends.cuda.matmul.fp32_precision == precision
