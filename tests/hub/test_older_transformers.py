"""Checkpoints under older releases of transformers, which `make test-oldest` installs in HF_PRETRAIN_TRANSFORMERS."""

import os
import shutil
from pathlib import Path

import pytest
import torch
from support import model_and_tokenizer, scrambled

from hf_pretrain.hub.exporting import export_model
from hf_pretrain.models import FAMILIES, HfpElmoSpellingTokenizer, HfpSpellingTokenizer
from hf_pretrain.training.checkpoint import save_checkpoint

# It runs here too. The seed gives a head that the checkpoint lacks the same weights.
USE = """
import json, pathlib, sys, torch, transformers

def outputs(folder, **trust):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **trust)
    batch = tokenizer(["The Cats chase zebras, naïvely.", "Owls"], padding=True, return_tensors="pt")
    model = getattr(transformers, folder.rpartition(".")[2]).from_pretrained(folder, **trust)
    found = {"ids": batch["input_ids"].tolist()}
    if "glove.AutoModelForPreTraining" in folder:
        batch["context_ids"] = batch["input_ids"]
    torch.manual_seed(0)
    found["output"] = model(**batch)[0].flatten()[:200].tolist()
    if model.can_generate():
        found["text"] = model.generate(batch["input_ids"][:1], max_new_tokens=6, num_beams=2).tolist()
    return found
"""
ELSEWHERE = f"""
import sys
sys.modules["hf_pretrain"] = sys.modules["numba"] = sys.modules["kernels"] = None  # the last is too new for them
{USE}
def attempt(folder):
    try:
        return outputs(folder, trust_remote_code=True)
    except ImportError as error:
        return str(error)
print(json.dumps([transformers.__version__, *map(attempt, sys.argv[1:])]))
"""


@pytest.fixture
def under(fresh_process, monkeypatch):
    """A function that gives the outputs of some checkpoints under a version."""
    if not (root := os.environ.get("HF_PRETRAIN_TRANSFORMERS")):
        pytest.skip("HF_PRETRAIN_TRANSFORMERS is not set")

    def run(version, folders):
        monkeypatch.setenv("PYTHONPATH", str(Path(root, version).resolve()))
        found_version, *found = fresh_process(ELSEWHERE, *folders)
        assert found_version == version
        return found

    return run


def assert_as_here(found, folders):
    here = {}
    exec(USE, here)
    for there, folder in zip(found, folders, strict=True):
        assert isinstance(there, dict), there
        torch.testing.assert_close(there, here["outputs"](str(folder)), atol=1e-4, rtol=1e-4)


def test_every_family_and_head_loads_on_the_oldest_version(under, corpus_file, tmp_path):
    heads = {"tfidf_features": True, "tfidf_unigrams": 8, "tfidf_bigrams": 8, "span_features": True, "crf": True}
    folders = []
    for variant in [*FAMILIES, "elmo-characters", "gpt-laptop"]:
        for auto_class in FAMILIES[variant.partition("-")[0]].family():
            switches = heads | {"spelling_features": True} if "-" in variant or variant == "word2vec" else {}
            model, tokenizer = model_and_tokenizer(variant, corpus_file, auto_class, **switches)
            folders.append(folder := tmp_path / f"{variant}.{auto_class}")
            save_checkpoint(scrambled(model), tokenizer, folder)
            if switches and "Token" in auto_class:
                spelling = HfpElmoSpellingTokenizer if "characters" in variant else HfpSpellingTokenizer
                spelling.from_pretrained(folder).save_pretrained(folder)
    assert_as_here(under("5.4.0", folders), folders)


def test_an_older_version_is_told_which_it_needs(under, saved):
    folders = [saved(family, "AutoModel") for family in ("word2vec", "gpt")]
    for message in under("4.57.6", [folder.rename(folder.with_suffix(".AutoModel")) for folder in folders]):
        assert "needs transformers 5.4 or later" in message


@pytest.mark.parametrize("version", ["4.57.6", "5.4.0"])
def test_stock_exports_load_with_their_tokenizers(version, under, saved, tmp_path):
    folders = []
    for variant in ("bert", "bert-stock", "gpt-pre-norm", "gpt-stock"):
        auto_class = "AutoModelForMaskedLM" if "bert" in variant else "AutoModelForCausalLM"
        ours = saved(variant, auto_class)
        folders.append(export_model(ours, "transformers", tmp_path / f"{variant}.{auto_class}"))
        shutil.rmtree(ours)
    assert_as_here(under(version, folders), folders)
