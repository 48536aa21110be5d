"""A checkpoint carries its code, so it loads where the package is not installed."""

import os
import subprocess
import sys

import torch
from support import model_and_tokenizer, scrambled

from hf_pretrain.models import FAMILIES

WITHOUT_THE_PACKAGE = """
import pathlib, sys
sys.modules["hf_pretrain"] = sys.modules["numba"] = None  # importing either now fails
import torch, transformers

found = {}
for folder in pathlib.Path("checkpoints").iterdir():
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    inputs = tokenizer("cats annoy", "yaks", return_tensors="pt")
    for name in ("AutoModel", "AutoModelForSequenceClassification"):
        model = getattr(transformers, name).from_pretrained(folder, trust_remote_code=True)
        found[folder.name, name] = model(**inputs)[0].detach()
    model.save_pretrained(f"again/{folder.name}")
    transformers.AutoModelForPreTraining.from_pretrained(f"again/{folder.name}", trust_remote_code=True)
torch.save(found, "found.pt")
"""


def test_every_family_loads_and_saves_again_without_the_package(corpus_file, tmp_path):
    expected = {}
    for variant in [*FAMILIES, "elmo-characters"]:
        model, tokenizer = model_and_tokenizer(variant, corpus_file, "AutoModelForSequenceClassification")
        for part in (scrambled(model), tokenizer):
            part.save_pretrained(tmp_path / "checkpoints" / variant)
        inputs = tokenizer("cats annoy", "yaks", return_tensors="pt")
        expected[variant, "AutoModel"] = model.base_model(**inputs).last_hidden_state
        expected[variant, "AutoModelForSequenceClassification"] = model(**inputs).logits
    environment = os.environ | {"HF_HOME": str(tmp_path / "home"), "HF_MODULES_CACHE": str(tmp_path / "modules")}
    command = [sys.executable, "-c", WITHOUT_THE_PACKAGE]
    done = subprocess.run(command, cwd=tmp_path, env=environment, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    torch.testing.assert_close(torch.load(tmp_path / "found.pt"), expected)
