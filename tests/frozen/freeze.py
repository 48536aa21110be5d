"""Writes the folder that stands for a format: `python tests/frozen/freeze.py`, once, when a new format is released."""

import json
import os
import signal
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import corpus_text, labelled_rows, shrunk

import hf_pretrain
from hf_pretrain.models import FAMILIES
from hf_pretrain.storage import FORMAT_VERSION
from hf_pretrain.training.pacer import Pacer

TEXTS = ["The cats chase mice.", "Poets write"]


def interrupted(recipe, step):
    on_step_end = Pacer.on_step_end

    def pressing_ctrl_c(self, args, state, *rest, **kwargs):
        if state.global_step == step:
            self.signal = signal.SIGINT
        on_step_end(self, args, state, *rest, **kwargs)

    Pacer.on_step_end = pressing_ctrl_c
    try:
        hf_pretrain.pretrain(f"{recipe}/recipe.yaml", "text.txt", f"interrupted-{recipe}", valid="text.txt")
    except KeyboardInterrupt:
        Pacer.on_step_end = on_step_end


def main():
    folder = Path(__file__).parent.resolve() / f"format-{FORMAT_VERSION}"
    folder.mkdir()
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    Path("text.txt").write_text(corpus_text(7))
    Path("rows.jsonl").write_text(labelled_rows(20))
    for recipe in FAMILIES:
        settings = shrunk(
            recipe, {"training.max_steps": 12, "model.hidden_size": 8 if recipe in ("bert", "gpt") else 16}
        )
        hf_pretrain.pretrain(recipe, "text.txt", recipe, valid="text.txt", settings=settings)
    for recipe in ("gpt", "glove"):
        interrupted(recipe, step=5)
    hf_pretrain.finetune("classification", "bert", "classifier", train="rows.jsonl", valid="rows.jsonl")
    outputs = {name: list(hf_pretrain.predict(name, iter(TEXTS))) for name in [*FAMILIES, "classifier"]}
    Path("outputs.json").write_text(json.dumps({"texts": TEXTS, "outputs": outputs}) + "\n")
    for checkpoint in folder.glob("*/checkpoint-*"):  # the copies of the code are left out, and so out of the seal
        checksums = json.loads((checkpoint / "checksums.json").read_text())
        kept = {name: checksum for name, checksum in checksums.items() if not name.endswith(".py")}
        (checkpoint / "checksums.json").write_text(json.dumps(kept, indent=2) + "\n")
    for path in [*folder.rglob("*.py"), *folder.rglob("README.md")]:
        path.unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["HF_PRETRAIN_CACHE"]:  # a developer's may be of unreleased code
        main()
