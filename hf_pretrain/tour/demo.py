"""The whole path for all six models in a few minutes, on text that is already on the machine."""

import json
import os
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from hf_pretrain import storage
from hf_pretrain.messages import log
from hf_pretrain.models import FAMILIES
from hf_pretrain.pretraining.run import pretrain
from hf_pretrain.pretraining.standalone import train_tokenizer
from hf_pretrain.storage import output_path, write_json
from hf_pretrain.tasks.run import finetune
from hf_pretrain.tour.docstrings import LIBRARIES, Paragraph, paragraphs
from hf_pretrain.training.checkpoint import quiet_transformers
from hf_pretrain.training.recipe import Recipe

_VOCABULARY = 3000
_LENGTH = 64
# Both stages go by the clock, so that the demo takes about as long on any machine.
_PRETRAINING_MINUTES = 0.25
_FINETUNING_MINUTES = 0.15
_WORD_VECTOR_EPOCHS = 30
_BATCH_SIZE = 64


def demo(output: str | os.PathLike[str] = "runs/demo", *, overwrite: bool = False) -> dict[str, Any]:
    """Pre-train each family on docstrings, fine-tune it to tell which library wrote a paragraph, and reload it."""
    folder = output_path(output)
    log.info(f"Reading the docstrings of {', '.join(LIBRARIES.values())}.")
    found = paragraphs()
    train = [paragraph for paragraph in found if not paragraph.held_out]
    valid = [paragraph for paragraph in found if paragraph.held_out]
    files: dict[str, Any] = {
        "train": _write(folder / "data" / "train.jsonl", train),
        "valid": _write(folder / "data" / "valid.jsonl", valid),
    }
    train_tokenizer(
        files["train"], folder / "tokenizer", settings={"tokenizer.vocab_size": _VOCABULARY}, overwrite=overwrite
    )

    models = []
    for family in FAMILIES:
        log.info(f"\n{family}")
        backbone, classifier = folder / family, folder / f"{family}-classifier"
        has_own_words = "kind" in Recipe.load(family).sections["tokenizer"]
        settings: dict[str, Any] = {"training.max_minutes": _PRETRAINING_MINUTES, "data.max_length": _LENGTH}
        if has_own_words:
            settings["training.num_train_epochs"] = _WORD_VECTOR_EPOCHS
        pretrained = pretrain(
            family,
            files["train"],
            backbone,
            valid=files["valid"],
            tokenizer=None if has_own_words else folder / "tokenizer",
            settings=settings,
            overwrite=overwrite,
        )
        settings = {
            "training.max_minutes": _FINETUNING_MINUTES,
            "data.max_length": _LENGTH,
            "training.eval_strategy": "no",
        }
        tuned = finetune("classification", backbone, classifier, **files, settings=settings, overwrite=overwrite)
        metrics = pretrained["metrics"] | {"accuracy": _reloaded_accuracy(classifier, valid)}
        seconds = pretrained["seconds"] + tuned["seconds"]
        models.append({"name": family, "metrics": metrics, "parameters": pretrained["parameters"], "seconds": seconds})
    results = {"models": models, "baseline": tuned["baseline"], "train_rows": len(train), "valid_rows": len(valid)}
    return write_json(folder / "results.json", results | {"format_version": storage.FORMAT_VERSION})


def _write(path: Path, rows: list[Paragraph]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"text": row.text, "label": row.library}) + "\n" for row in rows), "utf-8")
    return path


@torch.no_grad()
def _reloaded_accuracy(checkpoint: Path, rows: list[Paragraph]) -> float:
    """As a user would use the checkpoint: through the Auto classes alone."""
    with quiet_transformers():
        model = AutoModelForSequenceClassification.from_pretrained(checkpoint)
        tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    right = 0
    for start in range(0, len(rows), _BATCH_SIZE):
        batch = rows[start : start + _BATCH_SIZE]
        inputs = tokenizer(
            [row.text for row in batch], padding=True, truncation=True, max_length=_LENGTH, return_tensors="pt"
        )
        guesses = model(**inputs).logits.argmax(-1).tolist()
        right += sum(model.config.id2label[guess] == row.library for guess, row in zip(guesses, batch, strict=True))
    return right / len(rows)
