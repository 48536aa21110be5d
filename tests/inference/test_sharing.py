"""A loaded model can be copied, sent to other processes, and forked at any moment."""

import copy
import multiprocessing
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from toy_tasks import classification, qa, regression, tagging

import hf_pretrain

TEXTS = ["the owls chase", "[SEP] poets [PAD] make"]
needs_fork = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="there is no fork")


@pytest.mark.parametrize("kind", [regression, tagging, qa, "bert", "elmo"])
def test_a_copy_answers_alike_without_the_checkpoint(kind, tuned, pretrained, tmp_path):
    folder = shutil.copytree(pretrained(kind) if isinstance(kind, str) else tuned(kind), tmp_path / "model")
    model = hf_pretrain.load(folder)
    shutil.rmtree(folder)
    inputs = [("honey", text) for text in TEXTS] if kind is qa else TEXTS
    model(inputs[0])  # which fills its caches, though not with the words of the other
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    assert [each(inputs) for each in copies] == [model(inputs)] * 2


@needs_fork
def test_a_pool_maps_a_model_that_has_run_on_several_threads(pretrained):
    model = hf_pretrain.load(pretrained("bert"), settings={"training.threads": 2})
    batches = [TEXTS * 500] * 2  # large enough for torch to share out
    expected = torch.tensor(model.embed(batches[0]))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for found in pool.map_async(model.embed, batches).get(timeout=60):
            torch.testing.assert_close(torch.tensor(found), expected, atol=1e-5, rtol=0)


@needs_fork
def test_a_child_that_is_forked_while_a_thread_predicts_can_predict(tuned):
    model, context = hf_pretrain.load(tuned(classification)), multiprocessing.get_context("fork")
    answers, is_predicting = context.SimpleQueue(), threading.Event()

    def slow_call():
        with model._predictor.in_use():
            is_predicting.set()
            threading.Event().wait(0.3)

    child = context.Process(target=lambda: answers.put(model(TEXTS)))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(slow_call)
        assert is_predicting.wait(30)
        child.start()
        child.join(30)
        child.kill()
        assert child.exitcode == 0
        assert answers.get() == pool.submit(model, TEXTS).result(30)


def test_a_copy_of_an_int8_model_answers_alike(pretrained, monkeypatch):
    monkeypatch.setattr("hf_pretrain.inference.int8.LEAST_WEIGHTS", 1)
    model = hf_pretrain.load(pretrained("bert"), int8=True)
    assert copy.deepcopy(model)(TEXTS) == model(TEXTS)
