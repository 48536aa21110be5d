"""What can be shown of a GPU without one: placement on the meta device, and the choices made for a mocked CUDA."""

import contextlib
from itertools import cycle, product
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import toy_tasks
from support import VARIANTS, labelled_rows, shrunk, stock_checkpoint, tiny_model
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import hf_pretrain
from hf_pretrain.pretraining.kernels.rows import compiled
from hf_pretrain.training import arguments, hardware
from hf_pretrain.training.checkpoint import load_model
from hf_pretrain.training.progress import announce_device
from hf_pretrain.training.trainer import RunTrainer

META = torch.device("meta")


class OneDevice(TorchDispatchMode):
    """Refuses what CUDA would. The meta device itself refuses to give a value back, for which CUDA would wait."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor) and leaf.dim()]
        if function is torch.ops.aten.index.Tensor and args[0].is_meta:  # its indices may be on the host
            tensors = []
        if len({tensor.device for tensor in tensors}) > 1 and function is not torch.ops.aten.copy_.default:
            raise AssertionError(f"{function} was given tensors on two devices")
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def on_one_device():
    with pytest.MonkeyPatch.context() as patch, OneDevice():  # there is no autocast for the meta device
        patch.setattr(torch, "is_autocast_enabled", lambda device=None: False)
        patch.setattr(torch, "autocast", lambda *args, **kwargs: contextlib.nullcontext())
        yield


def test_a_tensor_left_on_the_host_is_caught():
    with on_one_device(), pytest.raises(AssertionError, match="two devices"):
        torch.ones(3, device=META).where(torch.ones(3, device=META) > 0, torch.arange(3.0))


HEADS = {
    "AutoModelForSequenceClassification": {"labels": (3,)},
    "AutoModelForTokenClassification": {"labels": (3, 9)},
    "AutoModelForQuestionAnswering": {"start_positions": (3,), "end_positions": (3,)},
}
FEATURES = {"tfidf_features": True, "tfidf_unigrams": 8, "tfidf_bigrams": 8, "tfidf_paired": True, "word_dropout": 0.1}
FEATURES |= {"spelling_features": True, "crf": True, "adversarial_step": 0.1, "span_features": True}


# A head reads a table, LSTMs and attention each in its own way. Other backbones need only one head above them.
PLACED = list(product(["word2vec", "elmo-characters", "bert-laptop"], HEADS, [False, True]))
_OTHERS = [name for name in VARIANTS if not name.startswith(("word2vec", "elmo-characters", "bert-laptop"))]
PLACED += zip(_OTHERS, cycle(HEADS), cycle([False, True]))


@pytest.mark.parametrize(("variant", "head", "has_features"), PLACED)
def test_every_head_keeps_to_its_device(variant, head, has_features):
    switches = FEATURES if has_features else {}
    model = tiny_model(variant, head, **switches).train().to(META)
    shapes = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], (3, 9)) | HEADS[head]
    if "characters" in variant:
        shapes["char_ids"] = (3, 9, 10)
    if switches and "Token" in head:
        shapes["spelling_ids"] = (3, 9, 13)
    with on_one_device():
        loss = model(**{name: torch.ones(shape, dtype=torch.long, device=META) for name, shape in shapes.items()}).loss
        loss.backward()
    assert loss.is_meta


class Placed(Exception):
    pass


@pytest.fixture
def first_step_on_meta(monkeypatch):
    """A function after which a run into a folder named `placed` takes a step on meta, and raises `Placed`."""
    compute_loss = RunTrainer.compute_loss

    def on_meta(self, model, batch, num_items_in_batch=None):
        loss = compute_loss(self, model, batch, num_items_in_batch)  # what is read back once is read now
        if Path(self.args.output_dir).name != "placed":  # an earlier stage
            return loss
        inputs = {name: values.to(META) for name, values in batch["inputs"].items()}
        count = None if num_items_in_batch is None else num_items_in_batch.to(META)
        model.to(META)
        with on_one_device(), pytest.MonkeyPatch.context() as patch:
            host_generator = torch.Generator
            patch.setattr(torch, "Generator", lambda device: host_generator())
            compute_loss(self, model, batch | {"inputs": inputs}, count).backward()
        raise Placed

    return lambda: monkeypatch.setattr(RunTrainer, "compute_loss", on_meta)


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        *((name, {"model.sampled_softmax": 16}) for name in ("nnlm", "elmo", "bert", "gpt", "gpt-stock", "bert-gpu")),
        *((name, {}) for name in ("nnlm-paper", "elmo-paper", "bert-paper", "gpt-gpu")),
        *((name, {"training.kernels": False}) for name in ("word2vec", "glove")),
        (
            "word2vec",
            {"training.kernels": False, "model.architecture": "cbow", "model.objective": "hierarchical_softmax"},
        ),
    ],
)
def test_every_objective_keeps_to_its_device(recipe, changes, first_step_on_meta, corpus_file, tmp_path):
    first_step_on_meta()
    with pytest.raises(Placed):
        hf_pretrain.pretrain(recipe, corpus_file, tmp_path / "placed", settings=shrunk(recipe, changes))


@pytest.mark.parametrize("recipe", ["classification", "regression", "nli", "tagging", "qa", "embedding"])
def test_every_students_loss_keeps_to_its_device(recipe, first_step_on_meta, pretrained, corpus_file, tmp_path):
    teacher, brief = stock_checkpoint("bert", pretrained, tmp_path / "teacher"), {"training.max_steps": 1}
    given = {"corpus": corpus_file}
    if recipe != "embedding":
        given = {"train": toy_tasks.rows(getattr(toy_tasks, recipe), 40, seed=0)}
        given["valid"] = toy_tasks.rows(getattr(toy_tasks, recipe), 2, seed=2)
        hf_pretrain.finetune(recipe, teacher, teacher := tmp_path / "tuned", settings=brief, **given)
        given["corpus"] = toy_tasks.rows(getattr(toy_tasks, recipe), 40, seed=1)
    first_step_on_meta()
    with pytest.raises(Placed):
        hf_pretrain.distill(recipe, teacher, pretrained("word2vec"), tmp_path / "placed", settings=brief, **given)


@pytest.fixture
def cuda(monkeypatch):
    """A function that makes torch report some GPUs."""

    def mock(name, has_bf16, count=1):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has_bf16)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: name)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)

    return mock


@pytest.mark.parametrize(
    ("has_bf16", "values", "launcher", "expected"),
    [
        (True, {}, "no", ["bf16"]),
        (False, {}, "no", ["fp16"]),
        (False, {"bf16": False}, "no", []),
        (False, {"fp16": False}, "no", []),
        (True, {"fp16": True}, "no", ["fp16"]),
        (True, {}, "fp16", ["fp16"]),
    ],
)
def test_the_precision_follows_the_gpu(has_bf16, values, launcher, expected, cuda, monkeypatch, tmp_path):
    cuda("a GPU", has_bf16)
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", launcher)
    monkeypatch.setattr(arguments, "RunArguments", dict)
    fields = arguments.build_arguments(values, tmp_path)
    assert [name for name in ("bf16", "fp16") if fields.get(name)] == expected


def test_a_run_names_its_device_and_what_would_be_faster(cuda, capsys):
    cuda("Tesla T4", has_bf16=False, count=2)
    announce_device(SimpleNamespace(device=torch.device("cuda"), bf16=True, precision="bfloat16", threads=2))
    device, emulated, idle = capsys.readouterr().err.splitlines()
    assert device == "Device: Tesla T4, bfloat16."
    assert "emulates bfloat16" in emulated
    assert "torchrun --nproc-per-node 2" in idle


def test_runs_print_their_device_and_precision(pretrained, corpus_file, tmp_path, capsys):
    backbone = pretrained("word2vec")
    (rows := tmp_path / "rows.jsonl").write_text(labelled_rows(16))
    capsys.readouterr()
    hf_pretrain.pretrain("gpt", corpus_file, tmp_path / "gpt", settings=shrunk("gpt", {"training.bf16": True}))
    assert "Device: cpu, 1 thread, bfloat16." in capsys.readouterr().err
    settings = {"training.use_cpu": True, "training.max_steps": 1}
    hf_pretrain.finetune("classification", backbone, tmp_path / "run", train=rows, valid=rows, settings=settings)
    assert "Device: cpu, 1 thread, float32." in capsys.readouterr().err


def test_a_callers_matmul_precision_can_be_read_during_a_run(cuda):
    cuda("a GPU", has_bf16=True)
    with hardware.restoring():
        torch.set_float32_matmul_precision("medium")
        for allowed, expected in ((False, "highest"), (True, "high")):
            with hardware.using_tf32(allowed):
                assert torch.get_float32_matmul_precision() == expected
        assert torch.get_float32_matmul_precision() == "medium"


def test_the_kernels_compile_where_nothing_can_be_cached(monkeypatch):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    assert compiled()(lambda number: number + 1)(2) == 3


def test_a_stock_model_fetches_no_kernels(pretrained, tmp_path):
    folder = stock_checkpoint("bert", pretrained, tmp_path)
    assert not load_model("AutoModel", folder).train().use_kernels
