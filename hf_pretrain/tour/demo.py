"""All six models in a few minutes, from text to a classifier, with no download."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from hf_pretrain import storage
from hf_pretrain.data.sources import Source
from hf_pretrain.finetuning.run import finetune
from hf_pretrain.messages import UserError, log
from hf_pretrain.models import FAMILIES
from hf_pretrain.pretraining.run import pretrain
from hf_pretrain.pretraining.standalone import train_tokenizer
from hf_pretrain.storage import output_path, write_json
from hf_pretrain.tour.data_files import DataFiles
from hf_pretrain.tour.docstrings import LIBRARIES, docstring_material
from hf_pretrain.tour.material import Paragraph
from hf_pretrain.tour.own_text import own_material
from hf_pretrain.tour.showing import PICTURE, show
from hf_pretrain.training.ownership import is_record
from hf_pretrain.training.recipe import Settings
from hf_pretrain.training.results import Results

_VOCABULARY = 4000
_LABELS, _FEW_LABELS = 1000, 200
_LONGEST_LABELLED = 800  # characters, so that no classifier has to cut one
_WORD_VECTORS = ("word2vec", "glove")
_STEPS = {"nnlm": 500, "elmo": 500, "bert": 700, "gpt": 400}  # not the clock: a slow machine gets the same, later
_FINETUNING_EPOCHS = 2


def demo(
    output: str | os.PathLike[str] = "runs/demo", *, data: Source | None = None, overwrite: bool = False
) -> Results:
    """Pre-train each family, show what it does, and fine-tune it beside TF-IDF. Return what results.json holds.

    Args:
        output: The folder for the models, their data and the picture.
        data: A text of your own. The default is the docstrings of the installed libraries.
        overwrite: Whether to replace the models that `output` holds.
    """
    folder = output_path(output)
    if (results_file := folder / "results.json").exists() and not is_record(results_file, "models", "train_rows"):
        raise UserError(f"{results_file} would be lost. Choose another --output.")
    if data is None:
        log.info(f"Reading the docstrings of {', '.join(LIBRARIES.values())}.")
    paragraphs, question, prompts = docstring_material() if data is None else own_material(data)
    splits = _splits(paragraphs)
    files = DataFiles(folder, splits)
    files.require_room()
    texts = [row.text for row in splits["train"]]
    size = _VOCABULARY + len(set().union(*texts))  # Chinese needs thousands of tokens for its characters alone
    with _warnings_only():  # the tokenizer comes first, since it refuses the demo of another text
        train_tokenizer(iter(texts), folder / "tokenizer", settings={"tokenizer.vocab_size": size}, overwrite=overwrite)
    text, labels, held_out = files.write()
    held_out_text = None if splits["valid"][0].altered else held_out

    models = []
    for number, family in enumerate(FAMILIES, 1):
        log.info(f"{number} of {len(FAMILIES)}: pre-training {family}, and making it a classifier.")
        pretraining, finetuning = _settings(family)
        tokenizer = None if family in _WORD_VECTORS else folder / "tokenizer"
        backbone, classifier = folder / family, folder / f"{family}-classifier"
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
        metrics = pretrained["metrics"] | {"accuracy": tuned["metrics"]["accuracy"]}
        seconds = pretrained["seconds"] + tuned["seconds"]
        models.append({"name": family, "metrics": metrics, "parameters": pretrained["parameters"], "seconds": seconds})
    with _warnings_only():
        for model in models:
            model["shows"] = show(model["name"], folder, prompts)
    log.info(f"Last: one command from {_FEW_LABELS} labels and the unlabelled text to a classifier.")
    with _warnings_only():
        settings = {"data.max_train_rows": _FEW_LABELS, "training.threads": 1, "training.eval_strategy": "no"}
        few = finetune(
            "classification",
            "word2vec",
            folder / "few-labels",
            train=labels,
            valid=held_out,
            corpus=text,
            settings=settings,
            overwrite=overwrite,
        )
    results = {"models": models, "question": question, "baseline": tuned["baseline"], "tfidf": tuned.get("tfidf", {})}
    results["few_labels"] = {"train_rows": few["data"]["train_rows"], "metrics": few["metrics"], "tfidf": few["tfidf"]}
    results |= {"train_rows": len(splits["labelled"]), "valid_rows": len(splits["valid"]), "picture": PICTURE}
    return write_json(results_file, results | {"format_version": storage.FORMAT_VERSION})


def _splits(paragraphs: list[Paragraph]) -> dict[str, list[Paragraph]]:
    """Return the text to pre-train on, the rows to fine-tune on, and those to score."""
    train = [paragraph for paragraph in paragraphs if not paragraph.held_out]
    valid = [paragraph for paragraph in paragraphs if paragraph.held_out]
    unaltered = [row._replace(label="in order", altered=None) if row.altered else row for row in train]
    return {"train": unaltered, "labelled": _spread(train, _LABELS), "valid": _spread(valid, _LABELS)}


def _settings(family: str) -> tuple[Settings, Settings]:
    """Return a family's settings for pre-training and for fine-tuning. The held-out labels choose nothing."""
    finetuning = {"training.num_train_epochs": _FINETUNING_EPOCHS, "training.eval_strategy": "no"}
    if family == "word2vec":
        return {"training.threads": 1}, finetuning  # several would not repeat
    if family == "glove":
        return {}, finetuning
    return {"training.max_steps": _STEPS.get(family, 500), "data.max_length": 64}, finetuning


def _spread(rows: list[Paragraph], most: int) -> list[Paragraph]:
    rows = [row for row in rows if len(row.text) <= _LONGEST_LABELLED]
    count = min(most, len(rows))
    return [rows[number * len(rows) // count] for number in range(count)]


@contextmanager
def _warnings_only() -> Iterator[None]:
    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    log.addFilter(is_warning)
    try:
        yield
    finally:
        log.removeFilter(is_warning)
