"""The tests run offline, on one thread, in float32, with a cache of their own."""

import os

os.environ["HF_HUB_OFFLINE"] = "1"  # read when huggingface_hub is imported
os.environ["OMP_NUM_THREADS"] = "1"

import gc
from functools import cache
from pathlib import Path

import pytest
import torch

from hf_pretrain.cli.process import keep_freed_memory, show_log

torch.set_num_threads(1)
keep_freed_memory()
gc.set_threshold(100_000)
show_log()  # on standard error, where the tests read it


def pytest_collection_finish():
    gc.freeze()  # each Trainer run collects garbage, and walking over all that was imported takes it half a second


def pytest_runtest_logfinish():
    gc.collect()
    gc.freeze()  # and so with what numba, the ONNX exporter and the like import and build later on


@pytest.fixture(scope="session", autouse=True)
def _same_on_every_machine(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hf_pretrain.training.hardware.cpu_has_bf16", lambda: False)
        patch.setattr("accelerate.optimizer.is_lomo_available", lambda: False)  # it searches the disk at every step
        patch.setattr("hf_pretrain.encoding.predictor._LEAST_SECONDS", 0.02)  # no test needs an accurate speed
        patch.setattr("hf_pretrain.finetuning.cross_validation._CHEAP", 0)  # one fold, unless a test asks for more
        patch.setenv("HF_PRETRAIN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of real corpora and benchmarks that HF_PRETRAIN_DATA names."""
    if not os.environ.get("HF_PRETRAIN_DATA"):
        pytest.skip("HF_PRETRAIN_DATA is not set")
    return Path(os.environ["HF_PRETRAIN_DATA"])


@pytest.fixture(scope="session")
def corpus_file(tmp_path_factory):
    from support import corpus_text

    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"
    path.write_text(corpus_text())
    return path


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory, corpus_file):
    """A function from a family's name to its laptop recipe's checkpoint, shrunk, trained once. Do not write in it."""
    from support import shrunk

    from hf_pretrain.pretraining.run import pretrain

    @cache
    def checkpoint(family):
        folder = tmp_path_factory.mktemp("pretrained") / family
        steps = {"nnlm": 300, "glove": 640}.get(family, 120)  # an epoch of GloVe is 64 small steps
        pretrain(family, corpus_file, folder, settings=shrunk(family, {"training.max_steps": steps}))
        return folder

    return checkpoint
