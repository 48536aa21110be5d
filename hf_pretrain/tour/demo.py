"""All six models in a few minutes, from text to a classifier, with no download."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hf_pretrain import storage
from hf_pretrain.baselines.kinds import fit_baseline
from hf_pretrain.files.sources import Source
from hf_pretrain.messages import UserError, log
from hf_pretrain.models import FAMILIES
from hf_pretrain.pretraining.run import pretrain
from hf_pretrain.pretraining.standalone import train_tokenizer
from hf_pretrain.storage import output_path, read_json, write_json
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.run import finetune
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tour.docstrings import LIBRARIES, docstring_material
from hf_pretrain.tour.material import Paragraph
from hf_pretrain.tour.own_text import own_material
from hf_pretrain.tour.showing import PICTURE, show
from hf_pretrain.training.ownership import is_record

_VOCABULARY = 4000
_LABELS = 1000
_LONGEST_LABELLED = 800  # characters, so that no classifier has to cut one
_WORD_VECTORS = ("word2vec", "glove")
_STEPS = {"nnlm": 500, "elmo": 500, "bert": 700, "gpt": 400}  # not the clock: a slow machine gets the same, later
_FINETUNING_EPOCHS = 2


def demo(
    output: str | os.PathLike[str] = "runs/demo", *, data: Source | None = None, overwrite: bool = False
) -> dict[str, Any]:
    """Pre-train each family, show what it does, and fine-tune it beside TF-IDF: on `data`, or else on docstrings."""
    folder = output_path(output)
    _require_room(folder)
    if data is None:
        log.info(f"Reading the docstrings of {', '.join(LIBRARIES.values())}.")
    paragraphs, question, prompts = docstring_material() if data is None else own_material(data)
    train = [paragraph for paragraph in paragraphs if not paragraph.held_out]
    valid = [paragraph for paragraph in paragraphs if paragraph.held_out]
    is_format_1 = not overwrite and _began_in_format_1(folder)
    labelled = train if is_format_1 else _spread(train, _LABELS)
    if not is_format_1:  # first, since it refuses a folder that holds the demo of another text
        vocabulary = {"tokenizer.vocab_size": _VOCABULARY + _alphabet(train)}
        with _warnings_only():
            train_tokenizer((row.text for row in train), folder / "tokenizer", settings=vocabulary, overwrite=overwrite)
    unaltered = [row._replace(label="in order", altered=None) if row.altered else row for row in train]
    files = {"train": unaltered, "labelled": labelled, "valid": valid if is_format_1 else _spread(valid, _LABELS)}
    text, labels, held_out = (_write(folder / "data" / f"{name}.jsonl", rows) for name, rows in files.items())

    models = []
    for number, family in enumerate(FAMILIES, 1):
        log.info(f"{number} of {len(FAMILIES)}: pre-training {family}, and making it a classifier.")
        pretraining, finetuning = _format_1_settings(family) if is_format_1 else _settings(family)
        tokenizer = None if family in _WORD_VECTORS else folder / "tokenizer"
        backbone, classifier = folder / family, folder / f"{family}-classifier"
        held_out_text = None if valid[0].altered else held_out
        with _warnings_only():
            pretrained = pretrain(
                family,
                text,
                backbone,
                valid=held_out_text,
                tokenizer=tokenizer,
                settings=pretraining,
                overwrite=overwrite,
            )
            tuned = finetune(
                "classification",
                backbone,
                classifier,
                train=labels,
                valid=held_out,
                settings=finetuning,
                overwrite=overwrite,
            )
        models.append(
            {
                "name": family,
                "metrics": pretrained["metrics"] | {"accuracy": tuned["metrics"]["accuracy"]},
                "parameters": pretrained["parameters"],
                "seconds": pretrained["seconds"] + tuned["seconds"],
            }
        )
    with _warnings_only():
        for model in models:
            model["shows"] = show(model["name"], folder, prompts)
        tfidf = _tfidf_accuracy(labels, held_out)
    results = {"models": models, "question": question, "baseline": tuned["baseline"], "tfidf": {"accuracy": tfidf}}
    results |= {"train_rows": len(labelled), "valid_rows": len(files["valid"]), "picture": PICTURE}
    return write_json(folder / "results.json", results | {"format_version": storage.FORMAT_VERSION})


def _require_room(folder: Path) -> None:
    """The demo writes `data/`, which may be the very folder that a user keeps their own files in."""
    if (results := folder / "results.json").exists() and not is_record(results, "models", "train_rows"):
        raise UserError(f"{results} would be lost. Choose another --output.")
    taken = [path for name in ("train", "labelled", "valid") if (path := folder / "data" / f"{name}.jsonl").exists()]
    if taken and not (folder / "tokenizer").is_dir():
        raise UserError(f"{taken[0]} would be lost. Choose another --output.")


def _settings(family: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """For pre-training and for fine-tuning. The held-out labels choose nothing, as for TF-IDF."""
    finetuning = {"training.num_train_epochs": _FINETUNING_EPOCHS, "training.eval_strategy": "no"}
    if family in _WORD_VECTORS:
        return {"training.threads": 1} if family == "word2vec" else {}, finetuning  # its threads would not repeat
    return {"training.max_steps": _STEPS.get(family, 500), "data.max_length": 64}, finetuning


def _began_in_format_1(folder: Path) -> bool:
    return "training.max_minutes" in (read_json(folder / "nnlm" / "run.json") or {}).get("identity", {})


def _format_1_settings(family: str) -> tuple[dict[str, Any], dict[str, Any]]:
    pretraining: dict[str, Any] = {"training.max_minutes": 0.25, "data.max_length": 64}
    if family in _WORD_VECTORS:
        pretraining["training.num_train_epochs"] = 30
    return pretraining, {"training.max_minutes": 0.15, "data.max_length": 64, "training.eval_strategy": "no"}


def _spread(rows: list[Paragraph], most: int) -> list[Paragraph]:
    rows = [row for row in rows if len(row.text) <= _LONGEST_LABELLED]
    count = min(most, len(rows))
    return [rows[number * len(rows) // count] for number in range(count)]


def _alphabet(rows: list[Paragraph]) -> int:
    """Chinese needs thousands of tokens for its characters alone."""
    return len(set().union(*(row.text for row in rows)))


def _write(path: Path, rows: list[Paragraph]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "".join(json.dumps({"text": row.altered or row.text, "label": row.label}) + "\n" for row in rows), "utf-8"
    )
    return path


def _tfidf_accuracy(train: Path, valid: Path) -> float:
    settings = TaskSettings(task="classification")
    rows = list(Classification.read(train, settings))
    baseline = fit_baseline(Classification.learn(settings, rows), rows)
    return baseline.evaluate(Classification.read(valid, settings))["metrics"]["accuracy"]


@contextmanager
def _warnings_only() -> Iterator[None]:
    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    log.addFilter(is_warning)
    try:
        yield
    finally:
        log.removeFilter(is_warning)
