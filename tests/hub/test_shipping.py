"""The folder of an ONNX export answers alone, as its checkpoint does, and is refused when it is not whole."""

import importlib
import json
import multiprocessing
import pickle
import random
import re
import shutil
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from huggingface_hub import HfApi
from support import approximately, stock_checkpoint
from toy_tasks import ANIMALS, FILLERS, classification, rows

import hf_pretrain
from hf_pretrain import UserError, runtime, storage
from hf_pretrain.runtime import manifest
from hf_pretrain.runtime.bags import Bags

TEXTS = ["the owls chase", "[SEP] poets [PAD] make", " ", "CAFÉ 足球 🙂", "the cats " * 400]

WITHOUT_TORCH = """
import json, sys
import hf_pretrain
from hf_pretrain.cli.main import main
found = hf_pretrain.load(sys.argv[1])(sys.argv[2])
assert main(["predict", "--model", sys.argv[1], "--data", "texts.csv", "--output", "answers.jsonl"]) == 0
assert not {"torch", "transformers"} & sys.modules.keys()
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def classifier(pretrained, tmp_path_factory):
    """A checkpoint and its export. Do not write in them."""
    folder = tmp_path_factory.mktemp("shipped")
    settings = {"training.max_steps": 10, "data.max_length": 64, "model.tfidf_features": False, "data.valid_share": 0.4}
    train = rows(classification, 60, 0)
    hf_pretrain.finetune("classification", pretrained("nnlm"), folder / "tuned", train=train, settings=settings)
    return folder / "tuned", hf_pretrain.export_model(folder / "tuned", "onnx", folder / "onnx")


@pytest.fixture
def export(classifier, tmp_path):
    return shutil.copytree(classifier[1], tmp_path / "onnx")


def test_load_and_predict_import_no_torch_and_run_none_of_the_folders_code(classifier, export, fresh_process, tmp_path):
    (export / "runtime/__init__.py").write_text("raise SystemExit(1)")
    (tmp_path / "texts.csv").write_text(f"id,text\n7,{TEXTS[0]}\n")
    expected = approximately(hf_pretrain.load(classifier[0])(TEXTS[0]))
    assert fresh_process(WITHOUT_TORCH, export, TEXTS[0]) == expected
    assert json.loads((tmp_path / "answers.jsonl").read_text()) == {"id": "7", "text": TEXTS[0]} | expected


def test_the_folders_own_code_takes_tables_and_settings(classifier):
    checkpoint, export = classifier
    settings = {"data.max_length": 8, "data.windows": False, "training.threads": 1}
    expected = hf_pretrain.load(checkpoint, settings=settings)(TEXTS)
    assert runtime.load(export, settings=settings)(pd.DataFrame({"text": TEXTS})) == approximately(expected)
    assert expected != approximately(runtime.load(export)(TEXTS))
    for wrong in ({"data.max_length": "8"}, {"data.max_length": 2}, {"data.length": 8}, {"training.threads": 0}):
        with pytest.raises(UserError, match=next(iter(wrong))):
            runtime.load(export, settings=wrong)
    with pytest.raises(UserError, match="rounded when it is written"):
        hf_pretrain.load(export, int8=True)


def test_the_manuals_service_answers_by_the_folders_own_code(classifier, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/serving.md").read_text("utf-8")
    [service] = [block for block in re.findall(r"```python\n(.*?)```", page, re.S) if "FastAPI" in block]
    folder = shutil.copytree(classifier[1], tmp_path / "reviews-onnx")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(folder), *sys.path])
    for name in [name for name in sys.modules if name.partition(".")[0] == "runtime"]:  # another export's
        del sys.modules[name]
    importlib.invalidate_caches()  # which remember where a relative path led
    exec(service, names := {})
    assert Path(names["runtime"].__file__).resolve().is_relative_to(folder.resolve())
    answers = TestClient(names["app"]).post("/classify", json=TEXTS).json()
    assert answers == approximately(hf_pretrain.load(classifier[0])(TEXTS))


def test_push_sends_the_export_and_none_of_the_users_files(classifier, export, hub):
    (export / "service.py").write_text("mine")
    hf_pretrain.push(export, "ada/shipped")
    sent = set(HfApi().list_repo_files("ada/shipped"))
    assert {"onnx/model.onnx", "runtime/letters.py", "requirements.txt", "README.md"} <= sent
    assert "service.py" not in sent
    assert hf_pretrain.load("ada/shipped")(TEXTS) == runtime.load(export)(TEXTS)

    hf_pretrain.push(classifier[0], "ada/shipped")
    assert not [name for name in HfApi().list_repo_files("ada/shipped") if "runtime" in name or "onnx" in name]
    with pytest.raises(UserError, match="holds a checkpoint"):
        hf_pretrain.push(export, "ada/shipped")


def test_a_stock_encoder_gives_its_pooled_vectors_also_in_a_fork(pretrained, tmp_path):
    checkpoint = stock_checkpoint("gpt2", pretrained, tmp_path / "gpt2")
    model = runtime.load(
        hf_pretrain.export_model(checkpoint, "onnx", tmp_path / "onnx"), settings={"training.threads": 2}
    )
    expected = hf_pretrain.load(checkpoint).embed(TEXTS)
    np.testing.assert_allclose(model.embed(TEXTS), expected, atol=1e-4)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).embed(TEXTS), expected, atol=1e-4)
    if "fork" in multiprocessing.get_all_start_methods():
        context = multiprocessing.get_context("fork")
        answers = context.Queue()
        child = context.Process(target=lambda: answers.put(model.embed(TEXTS)), daemon=True)
        child.start()
        np.testing.assert_allclose(answers.get(timeout=30), expected, atol=1e-4)
    with pytest.raises(UserError, match="at most 1024 tokens"):
        runtime.load(tmp_path / "onnx", settings={"data.max_length": 2000})


def test_threads_share_it_and_memory_stays_level_over_new_words(classifier, monkeypatch):
    monkeypatch.setattr("hf_pretrain.runtime.look_up._CACHED_BYTES", 20_000)  # so that the cache is often replaced
    model, rng = runtime.load(classifier[1]), random.Random(0)
    batches = [[f"{rng.choice(ANIMALS)} {rng.choice(FILLERS)} id{n}x{i}" for i in range(50)] for n in range(60)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(model, batches))
    tracemalloc.start()
    for batch, answers in zip(batches, found, strict=True):
        assert model(batch) == answers
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 100_000  # the words alone would take four times that


@pytest.mark.parametrize("name", ["model.onnx", "bags.npz", "familiarity.npz", "tokenizer.json", "runtime.json"])
def test_a_damaged_or_missing_file_is_named(name, export):
    content = (export / name).read_bytes()
    (export / name).write_bytes(content[:20] + b"\0" + content[21:-1])
    with pytest.raises(UserError, match=f"{name} is damaged"):
        hf_pretrain.load(export)
    (export / name).unlink()
    with pytest.raises(UserError, match=name):
        hf_pretrain.load(export)


def test_a_newer_export_is_refused_and_windows_line_ends_are_not(export):
    assert manifest.FORMAT_VERSION == storage.FORMAT_VERSION
    (export / "tokenizer.json").write_bytes((export / "tokenizer.json").read_bytes().replace(b"\n", b"\r\n"))
    runtime.load(export)
    (export / "runtime.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="format 99"):
        runtime.load(export)


def test_overwriting_replaces_the_exports_files_and_no_others(classifier, export, monkeypatch):
    monkeypatch.setattr(
        "hf_pretrain.hub.exporting.write_onnx", lambda _, __, path, ___: shutil.copy(classifier[1] / path.name, path)
    )
    (export / "runtime/__pycache__").mkdir()
    (export / "service.py").write_text("mine")
    (export / "bags.npz").write_text("damaged")
    hf_pretrain.export_model(classifier[0], "onnx", export, overwrite=True)
    assert runtime.load(export)(TEXTS[0])["label"]
    for mine in (export / "requirements.txt", export / "onnx/model_q4.onnx"):
        mine.write_text("mine")
        with pytest.raises(UserError, match="would be lost"):
            hf_pretrain.export_model(classifier[0], "onnx", export, overwrite=True)
        assert mine.read_text() == (export / "service.py").read_text() == "mine"
        mine.unlink()


def test_an_export_that_answers_otherwise_is_not_written(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_pretrain.hub.exporting.write_onnx", lambda _, __, path, ___: Path(path).write_text(""))
    save = Bags.save
    monkeypatch.setattr(Bags, "save", lambda self, path: save(replace(self, vectors=-self.vectors), path))
    with pytest.raises(UserError, match="would not answer as the checkpoint does"):
        hf_pretrain.export_model(classifier[0], "onnx", tmp_path / "onnx")
    assert not (tmp_path / "onnx").exists()
