"""The Python in the manual runs, for every family."""

import re
import shutil
from pathlib import Path

import pytest
from transformers import AutoModel, AutoTokenizer

from hf_pretrain.models import FAMILIES

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md"), *CHECKOUT.glob("model_cards/*.md")]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_trainer_and_accelerate_examples(family, corpus_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(corpus_file, "corpus.txt")
    with_trainer, with_accelerate = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/python.md").read_text(), re.S)
    names = {}
    exec(with_trainer.replace("hfp_bert", f"hfp_{family}"), names)
    saved = AutoModel.from_pretrained("runs/mine").get_input_embeddings().weight
    assert names["model"].get_input_embeddings().weight.equal(saved)
    closed = AutoTokenizer.from_pretrained("runs/mine")("cats").tokens()[-1] == "[SEP]"
    assert closed != names["model"].can_generate()
    exec(with_accelerate, names)
    assert names["loss"].isfinite()
    assert not names["model"].get_input_embeddings().weight.equal(saved)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
