"""The Python in the manual runs, for every family."""

import importlib
import re
import shutil
from pathlib import Path

import pytest
from transformers import AutoModel, AutoTokenizer

from hf_pretrain.models import FAMILIES

CHECKOUT = Path(__file__).parents[1]
PAGES = [*CHECKOUT.glob("README*.md"), *CHECKOUT.glob("docs/**/*.md"), *CHECKOUT.glob("model_cards/*.md")]
BENCHMARKS = sorted(path for path in CHECKOUT.glob("benchmarks/*.py") if "__main__" in path.read_text("utf-8"))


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
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor


def test_the_tutorial_quotes_the_code_as_it_is():
    page, quoted = (CHECKOUT / "docs/tutorials/six-models.md").read_text("utf-8"), 0
    for name, section in zip(*[iter(re.split(r"From `(\S+\.py)`", page)[1:])] * 2, strict=True):
        source = [line.strip() for line in (CHECKOUT / "hf_pretrain/models" / name).read_text("utf-8").splitlines()]
        for block in re.findall(r"```py\n(.*?)```", section, re.S):
            assert set(block.splitlines()) <= set(source), name
            quoted += 1
    assert quoted == page.count("```py\n")


def test_every_benchmark_is_cited():
    cited = "".join(page.read_text("utf-8") for page in PAGES)
    assert [path.name for path in BENCHMARKS if f"benchmarks/{path.name}" not in cited] == []


@pytest.mark.parametrize("script", BENCHMARKS, ids=lambda script: script.name)
def test_a_benchmark_starts_and_has_the_flags_that_the_manual_gives_it(script, monkeypatch, capsys):
    monkeypatch.syspath_prepend(script.parent)
    monkeypatch.setattr("sys.argv", [script.name, "--help"])
    with pytest.raises(SystemExit, match="0"):
        importlib.import_module(script.stem).main()
    usage = capsys.readouterr().out.split("\n\n")[0]
    manual = "".join(page.read_text("utf-8") for page in PAGES).replace("\\\n", "")
    commands = " ".join(re.findall(rf"benchmarks/{script.name}([^`#\n]*)", manual))
    assert set(re.findall(r"--[\w-]+", commands)) <= set(re.findall(r"--[\w-]+", usage))
