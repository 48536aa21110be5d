"""Students beside their teachers, and beside themselves without a teacher, with the default settings.

    python benchmarks/distillation.py --data few_labels --output runs classes
    python benchmarks/distillation.py --data few_labels --output runs pairs
    python benchmarks/distillation.py --data few_labels --output runs tags
    python benchmarks/distillation.py --data few_labels --output runs spans --squad train-v1.1.json dev-v1.1.json
    python benchmarks/distillation.py --data few_labels --output runs embedding

`--data` is as in few_labels.py, and each score is on `dev` after the last epoch. `dev` also sets the teacher's weight.
With `--blind` it has no part in a run, and a tenth of the 1,000 labelled rows is held out for that instead. A rerun
goes on where it stopped, and its minutes are then those of the rest. Another `--teacher`, or `--blind`, needs another
`--output`.
"""

import argparse
import json
import random
import time
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset
from few_labels import SHORT_ENGLISH_SETS, split, texts_and_labels
from measuring import parser_for, print_row

import hf_pretrain
from hf_pretrain.cli import process

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
QUESTIONS = 1000  # with their answers, and as many to score
HEADER = ("teacher", "student", "without a teacher", "the teacher's weight", "MB", "times its speed", "minutes")


def distilled(recipe: str, teacher: str, name: str, arguments: argparse.Namespace, **data: Any) -> list[Any]:
    """The figures of HEADER."""
    output, start = arguments.output / f"{name}-{Path(arguments.student).name}-student", time.monotonic()
    settings = {"training.threads": arguments.threads, "training.eval_strategy": "no"}
    data["test" if arguments.blind else "valid"] = data.pop("dev")
    teacher = arguments.teacher or teacher
    results = hf_pretrain.distill(recipe, teacher, arguments.student, output, **data, settings=settings)
    of_teacher, of_student, _ = results["models"]
    return [
        *(next(iter(model.get("test_metrics", model["metrics"]).values())) for model in results["models"]),
        results["teacher_weight"],
        of_student["megabytes"],
        of_student["predictions_per_second"] / of_teacher["predictions_per_second"],
        (time.monotonic() - start) / 60,
    ]


def files(folder: Path) -> dict[str, Path]:
    return {"train": split(folder, "train"), "dev": split(folder, "dev"), "corpus": split(folder, "unlabelled")}


def classes(arguments: argparse.Namespace) -> None:
    print_row("accuracy", *HEADER)
    for name in arguments.sets or SHORT_ENGLISH_SETS:
        print_row(name, *distilled("classification", ENCODER, name, arguments, **files(arguments.data / name)))


def pairs(arguments: argparse.Namespace) -> None:
    print_row("accuracy", *HEADER)
    print_row("snli", *distilled("nli", ENCODER, "snli", arguments, **files(arguments.data / "snli")))


def tags(arguments: argparse.Namespace) -> None:
    print_row("F1", *HEADER)
    for name in arguments.sets or ["conll2003"]:
        data = files(arguments.data / name)
        print_row(name, *distilled("tagging", "google-bert/bert-base-cased", name, arguments, **data))


def shuffled_questions(path: Path) -> Dataset:
    paragraphs = [paragraph for article in json.loads(path.read_bytes())["data"] for paragraph in article["paragraphs"]]
    rows = [
        {
            "question": question["question"],
            "context": paragraph["context"],
            "answers": {key: [answer[key] for answer in question["answers"]] for key in ("text", "answer_start")},
        }
        for paragraph in paragraphs
        for question in paragraph["qas"]
    ]
    random.Random(0).shuffle(rows)
    return Dataset.from_list(rows)


def spans(arguments: argparse.Namespace) -> None:
    """The corpus is the other training questions, without their answers. This teacher was trained on them."""
    train, dev = map(shuffled_questions, arguments.squad)
    corpus = train.skip(QUESTIONS).remove_columns("answers")
    data = {"train": train.take(QUESTIONS), "dev": dev.take(QUESTIONS), "corpus": corpus}
    print_row("F1", *HEADER)
    print_row("SQuAD", *distilled("qa", "distilbert/distilbert-base-cased-distilled-squad", "squad", arguments, **data))


def same_class_as_nearest(model: Any, folder: Path, settings: dict[str, Any]) -> float:
    """How often the nearest other text of `dev` has a text's label."""
    texts, labels = texts_and_labels(folder, "dev")
    vectors = np.array([line["embedding"] for line in hf_pretrain.predict(model, iter(texts), settings=settings)])
    cosines = vectors @ vectors.T
    np.fill_diagonal(cosines, -np.inf)
    return float(np.mean(np.array(labels)[cosines.argmax(1)] == labels))


def embedding(arguments: argparse.Namespace) -> None:
    teacher, settings = arguments.teacher or ENCODER, {"training.threads": arguments.threads}
    print_row("same class", "teacher", "student", "ratio", "MB", "times its speed")
    for name in arguments.sets or ["banking77"]:
        folder, output = arguments.data / name, arguments.output / f"{name}-{Path(arguments.student).name}-embedding"
        data = {"corpus": split(folder, "unlabelled"), "test": split(folder, "dev")}
        results = hf_pretrain.distill("embedding", teacher, arguments.student, output, **data, settings=settings)
        scores = [same_class_as_nearest(model, folder, settings) for model in (teacher, output)]
        of_teacher, of_student = results["models"]
        speed = of_student["predictions_per_second"] / of_teacher["predictions_per_second"]
        print_row(name, *scores, scores[1] / scores[0], of_student["megabytes"], speed)


def main() -> None:
    tables = {table.__name__: table for table in (classes, pairs, tags, spans, embedding)}
    parser = parser_for(__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", help="only these")
    parser.add_argument("--teacher", help="in place of the table's own")
    parser.add_argument("--student", default="word2vec", help="a family or a checkpoint")
    parser.add_argument("--blind", action="store_true", help="give `dev` as --test")
    parser.add_argument("--squad", type=Path, nargs=2, metavar=("TRAIN", "DEV"), help="for `spans`")
    arguments = parser.parse_args()
    if arguments.table == "spans" and not arguments.squad:
        parser.error("spans needs --squad")
    tables[arguments.table](arguments)


if __name__ == "__main__":
    process.set_up()  # the command line's log and allocator
    main()
