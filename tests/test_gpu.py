"""What only a CUDA device can show. Skipped where there is none."""

import json
import math

import pytest
import torch
from support import TOPICS, VARIANTS, labelled_rows, scrambled, shrunk, stock_checkpoint, tiny_model
from transformers import AutoModelForPreTraining

import hf_pretrain
from hf_pretrain.training.hardware import allow_tf32, gpu_has_bf16
from hf_pretrain.training.trainer import RunTrainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

NEURAL = ["nnlm", "elmo", "bert", "gpt"]
ON_DEVICE = {"training.use_cpu": False, "training.bf16": torch.cuda.is_available() and gpu_has_bf16()}


@pytest.fixture
def steps_that_never_wait(monkeypatch):
    """From the third step on, anything that makes the host wait for the device, logging aside, is an error."""
    get_batches, after_step = RunTrainer.get_batch_samples, RunTrainer._maybe_log_save_evaluate

    def strictly(self, *args, **kwargs):
        torch.cuda.set_sync_debug_mode("error" if self.state.global_step >= 2 else "default")
        return get_batches(self, *args, **kwargs)

    def freely(self, *args, **kwargs):
        torch.cuda.set_sync_debug_mode("default")
        return after_step(self, *args, **kwargs)

    if gpu_has_bf16():  # float16 must wait, to learn whether a step overflowed
        monkeypatch.setattr(RunTrainer, "get_batch_samples", strictly)
        monkeypatch.setattr(RunTrainer, "_maybe_log_save_evaluate", freely)
    yield
    torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("variant", [name for name in VARIANTS if name not in ("glove", "elmo-characters")])
def test_the_device_computes_what_the_cpu_does(variant):
    allow_tf32(False)
    model, ids = scrambled(tiny_model(variant, "AutoModelForTokenClassification")), torch.randint(5, 40, (3, 9))
    mask = (torch.arange(9) < torch.tensor([[9], [4], [1]])).long()
    expected = model(ids, mask).logits
    found = model.cuda()(ids.cuda(), mask.cuda()).logits.cpu()
    torch.testing.assert_close(found[mask == 1], expected[mask == 1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("sampled", [0, 16])
@pytest.mark.parametrize("recipe", [*NEURAL, "bert-gpu", "gpt-gpu"])
def test_pre_training_never_waits_for_the_device(recipe, sampled, corpus_file, tmp_path, steps_that_never_wait):
    settings = shrunk(recipe, ON_DEVICE | {"model.sampled_softmax": sampled, "training.max_steps": 30})
    results = hf_pretrain.pretrain(recipe, corpus_file, tmp_path, settings=settings)
    assert results["hardware"]["device"] == torch.cuda.get_device_name()
    assert results["training_loss"][-1][1] < results["training_loss"][0][1]
    on_cpu = hf_pretrain.evaluate(tmp_path, corpus_file, settings={"training.use_cpu": True})
    assert hf_pretrain.evaluate(tmp_path, corpus_file)["metrics"] == pytest.approx(on_cpu["metrics"], rel=1e-4)


@pytest.mark.parametrize("family", ["word2vec", "glove", *NEURAL])
def test_fine_tuning_never_waits_for_the_device(family, pretrained, tmp_path, request):
    rows = [
        {"premise": f"The {text}", "hypothesis": f"It is {n}", "label": topic}
        for topic, texts in TOPICS.items()
        for text in texts
        for n in range(20)
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    backbone = pretrained(family)
    request.getfixturevalue("steps_that_never_wait")
    results = hf_pretrain.finetune("nli", backbone, tmp_path / "tuned", train=tmp_path / "rows.jsonl")
    assert results["hardware"]["precision"] == ("bfloat16" if gpu_has_bf16() else "float16")
    assert results["training_loss"][-1][1] < results["training_loss"][0][1]


@pytest.mark.parametrize("family", NEURAL)
def test_float16_trains_and_saves_float32(family, corpus_file, tmp_path):
    settings = shrunk(family, {"training.use_cpu": False, "training.fp16": True, "training.max_steps": 120})
    metrics = hf_pretrain.pretrain(family, corpus_file, tmp_path, settings=settings)["metrics"]
    assert metrics["loss"] < metrics["unigram_loss"]
    assert AutoModelForPreTraining.from_pretrained(tmp_path).dtype == torch.float32


@pytest.mark.parametrize("family", ["word2vec", "glove"])
def test_word_vectors_train_through_autograd(family, corpus_file, tmp_path):
    settings = shrunk(family, ON_DEVICE | {"training.kernels": False, "training.learning_rate": 0.01})
    assert math.isfinite(hf_pretrain.pretrain(family, corpus_file, tmp_path, settings=settings)["metrics"]["loss"])


def test_a_stock_model_is_tuned_and_distilled_offline(pretrained, corpus_file, tmp_path):
    (rows := tmp_path / "rows.jsonl").write_text(labelled_rows(200))
    stock = stock_checkpoint("bert", pretrained, tmp_path / "stock")
    settings = {"training.learning_rate": 3e-3, "training.max_steps": 100}
    teacher = hf_pretrain.finetune("classification", stock, tmp_path / "teacher", train=rows, settings=settings)
    student = hf_pretrain.distill(
        "classification", tmp_path / "teacher", "word2vec", tmp_path / "student", train=rows, corpus=corpus_file
    )
    for results in (teacher, student):
        assert results["hardware"]["device"] == torch.cuda.get_device_name()
        assert results["metrics"]["accuracy"] > 0.9
