"""Writes the folder that stands for a format: `python tests/frozen/freeze.py`, once, when a new format is released."""

import gzip
import json
import os
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import toy_tasks
import transformers
from datasets import Dataset
from support import TOPICS, corpus_text, head_outputs, labelled_rows, shrunk

import hf_pretrain
from hf_pretrain.models import FAMILIES
from hf_pretrain.storage import FORMAT_VERSION
from hf_pretrain.training.pacer import Pacer
from hf_pretrain.training.sentence_modules import write_modules

TEXTS = ["The cats chase mice.", "Poets write"]
RECIPES = [*FAMILIES, "bert-paper", "gpt-paper", "elmo-paper", "bert-stock", "gpt-stock"]
PRETRAINED = {recipe: (recipe, {}) for recipe in RECIPES}
PRETRAINED["word2vec-tree"] = ("word2vec", {"model.objective": "hierarchical_softmax"})
PRETRAINED["word2vec-phrases"] = ("word2vec", {"tokenizer.phrase_threshold": 1.0})
HEADS = [
    ("nli", "bert"),
    ("nli", "bert-paper"),
    ("nli", "nnlm"),
    ("tagging", "elmo-paper"),
    ("tagging", "glove"),
    ("qa", "word2vec"),
    ("qa", "gpt-paper"),
]


def small(recipe, changes=None):
    width = 8 if recipe.startswith(("bert", "gpt")) else 16
    return shrunk(recipe, {"training.max_steps": 12, "model.hidden_size": width} | (changes or {}))


def interrupted(name, recipe, settings=None, text="text.txt", valid="text.txt"):
    on_step_end = Pacer.on_step_end

    def pressing_ctrl_c(self, args, state, *rest, **kwargs):
        if state.global_step == 5:
            self.signal = signal.SIGINT
        on_step_end(self, args, state, *rest, **kwargs)

    Pacer.on_step_end = pressing_ctrl_c
    try:
        hf_pretrain.pretrain(recipe, text, f"interrupted-{name}", valid=valid, settings=settings)
    except KeyboardInterrupt:
        Pacer.on_step_end = on_step_end


def stock_model(folder):
    """A masked language model of transformers' own, for `pretrain --from`."""
    tokenizer = transformers.AutoTokenizer.from_pretrained("bert")
    config = transformers.DistilBertConfig(
        vocab_size=len(tokenizer), dim=8, hidden_dim=8, n_layers=1, n_heads=2, max_position_embeddings=32
    )
    transformers.DistilBertForMaskedLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def calls_of_models():
    """Train what needs more than two short texts to show all that it stores, and return each call with its answers."""
    Path("texts.txt").write_text(corpus_text(100, seed=1).replace("\n\n", "\n"))
    settings = {"training.max_steps": 12, "model.hidden_size": 16}
    hf_pretrain.pretrain("embedding", "texts.txt", "embedding", settings=settings)
    interrupted("embedding", "embedding/recipe.yaml", text="texts.txt", valid=None)
    with tempfile.TemporaryDirectory() as stock:
        settings = {"training.max_steps": 12, "data.max_length": 32}
        hf_pretrain.pretrain("bert", "text.txt", "adapted", start_from=stock_model(stock), settings=settings)

    rows = [json.loads(line) for line in labelled_rows(100).splitlines()]
    data = {"train": Dataset.from_list(rows[:60]), "valid": Dataset.from_list(rows[60:]), "corpus": "texts.txt"}
    hf_pretrain.finetune("classification", "word2vec", "self-trained", **data, settings={"data.max_length": 16})
    names = {topic: sentences[0] for topic, sentences in TOPICS.items()}
    write_modules(shutil.copytree("adapted", Path("encoder")), 8)
    hf_pretrain.finetune("classification", "encoder", "named", classes=names, corpus="texts.txt")
    rng = random.Random(0)
    Path("korean.jsonl").write_text("".join(json.dumps(toy_tasks.korean(rng)) + "\n" for _ in range(100)))
    narrow = {"model.task_encoder_size": 4, "training.max_steps": 60}
    hf_pretrain.finetune("tagging", "word2vec", "korean", train="korean.jsonl", corpus="korean.jsonl", settings=narrow)
    hf_pretrain.compare("classification", data["train"], "comparison", models=["word2vec"], random_twins=False)
    Path("comparison/candidates/tf-idf").rename("tf-idf")
    for name in ("self-trained", "embedding"):
        hf_pretrain.export_model(name, "onnx", f"{name}-onnx")
    stages = [path for name in ("pretrained", "embedding", "onnx") for path in Path().glob(f"*/{name}")]
    for unread in ("comparison", "encoder", *stages):
        shutil.rmtree(unread)

    texts = [*TEXTS, corpus_text(1, seed=2), "Which way to the zoo?"]  # also one that needs windows, and a stranger
    calls = {name: (texts, {}) for name in ("embedding", "embedding-onnx", "adapted", "named")}
    calls |= {name: (texts, {"top_k": 2, "abstain": 0.1}) for name in ("self-trained", "self-trained-onnx", "tf-idf")}
    calls["korean"] = (["오늘 서울에서 비가 온다", "부산까지 멀다"], {})
    return {
        name: [inputs, options, hf_pretrain.load(name)(inputs, **options)] for name, (inputs, options) in calls.items()
    }


def main():
    folder = Path(__file__).parent.resolve() / f"format-{FORMAT_VERSION}"
    folder.mkdir()
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    Path("text.txt").write_text(corpus_text(7))
    Path("rows.jsonl").write_text(labelled_rows(20))
    for name, (recipe, changes) in PRETRAINED.items():
        hf_pretrain.pretrain(recipe, "text.txt", name, valid="text.txt", settings=small(recipe, changes))
    for name in ("gpt", "glove"):
        interrupted(name, f"{name}/recipe.yaml")
    interrupted("bert", "bert", small("bert"))
    Path("bert-settings.json").write_text(json.dumps(small("bert")) + "\n")
    for task, backbone in HEADS:
        settings = {"training.max_steps": 12, "training.learning_rate": 1e-2, "model.task_encoder_size": 4}
        rows = toy_tasks.rows(getattr(toy_tasks, task), 40, seed=0)
        hf_pretrain.finetune(task, backbone, f"{task}-{backbone}", train=rows, settings=settings)
    heads = {name: head_outputs(name) for name in map("-".join, HEADS)}
    hf_pretrain.finetune("classification", "bert", "classifier", train="rows.jsonl", valid="rows.jsonl")
    brief = {"training.max_steps": 12}
    hf_pretrain.distill("classification", "classifier", "word2vec", "student", corpus="text.txt", settings=brief)
    hf_pretrain.distill("embedding", "bert", "word2vec", "embedder", corpus="text.txt", settings=brief)
    hf_pretrain.finetune("classification", "embedder", "embedder-classifier", train="rows.jsonl", valid="rows.jsonl")
    answering = [*PRETRAINED, "classifier", "student", "embedder", "embedder-classifier"]
    outputs = {name: list(hf_pretrain.predict(name, iter(TEXTS))) for name in answering}
    frozen = {"texts": TEXTS, "outputs": outputs, "heads": heads, "calls": calls_of_models()}
    Path("outputs.json").write_text(json.dumps(frozen) + "\n")
    for checkpoint in folder.glob("*/checkpoint-*"):  # the copies of the code are left out, and so out of the seal
        checksums = json.loads((checkpoint / "checksums.json").read_text())
        kept = {name: checksum for name, checksum in checksums.items() if not name.endswith(".py")}
        (checkpoint / "checksums.json").write_text(json.dumps(kept, indent=2) + "\n")
    for path in [*folder.rglob("*.py"), *folder.rglob("README.md")]:
        path.unlink()
    for path in folder.glob("*/model.safetensors"):
        if path.stat().st_size > 1 << 20:  # a tagger's hashed tables, which are nearly all zeros
            path.with_suffix(".safetensors.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
            path.unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["HF_PRETRAIN_CACHE"]:  # a developer's may be of unreleased code
        main()
