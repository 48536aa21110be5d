"""What class names and unlabelled text add to a sentence encoder, from no labels up.

    python benchmarks/class_names.py --data few_labels --output runs curve --plot docs/labels.png
    python benchmarks/class_names.py --data few_labels --output runs harm
    python benchmarks/class_names.py --data few_labels --output runs codes
    python benchmarks/class_names.py --data few_labels --output runs student
    python benchmarks/class_names.py --data few_labels --output runs setfit
    python benchmarks/class_names.py --data few_labels --output runs skipped
    python benchmarks/class_names.py --data atis --output runs uneven

`--data` is as in few_labels.py. In `curve`, the peer is the frozen encoder's nearest name where there are no labels,
and scikit-learn's logistic regression on its vectors where there are. `harm` sets the same command beside one with no
corpus and numbers for names. `codes` calls the classes `Q7_AB` and the like. `student` distils from names alone.
`setfit` needs `pip install setfit`. `skipped` leaves every seventh class out of the labels. In `uneven`, `--data` has
ATIS's `train` and `dev` folders, with `seq.in` and `label`: one of its intents has 70% of the rows. A rerun goes on
where it stopped.
"""

import argparse
import random
import string
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from datasets import Dataset
from few_labels import scikit_learn_model, split, texts_and_labels
from measuring import parser_for, print_row
from sklearn.linear_model import LogisticRegression

import hf_pretrain
from hf_pretrain.cli import process
from hf_pretrain.drawing import COLOURS, GREY, drawing
from hf_pretrain.encoding.vector_cache import cached_vectors
from hf_pretrain.finetuning.class_evidence import name_as_text

INTENTS, BROAD_CLASSES = ["banking77", "hwu64"], ["goemotions", "scicite", "imdb", "20news"]


def names_in(folder: Path) -> list[str]:
    return sorted(set(texts_and_labels(folder, "train")[1]))


def as_number(place: int) -> str:
    return f"#{place}"


def as_code(place: int) -> str:
    first, second, third = random.Random(place).choices(string.ascii_uppercase, k=3)
    return f"{first}{place}_{second}{third}"


def first_rows(folder: Path, name: str, count: int, rename: Callable[[int], str] | None = None) -> Dataset:
    texts, labels = (column[:count] for column in texts_and_labels(folder, name))
    names = names_in(folder)
    return Dataset.from_dict(
        {"text": texts, "label": [rename(names.index(each)) if rename else each for each in labels]}
    )


def peer(model: str, folder: Path, labels: int) -> float:
    (train, train_labels), (dev, dev_labels) = (texts_and_labels(folder, name) for name in ("train", "dev"))
    vectors, names = cached_vectors(model, dev), names_in(folder)
    if labels:
        regression = LogisticRegression(C=100, max_iter=500)
        return regression.fit(cached_vectors(model, train[:labels]), train_labels[:labels]).score(vectors, dev_labels)
    nearest = (vectors @ cached_vectors(model, list(map(name_as_text, names))).T).argmax(1)
    return float(np.mean(np.array(names)[nearest] == dev_labels))


def ours(arguments: argparse.Namespace, model: str, folder: Path, labels: int, bare: bool = False) -> float:
    """Return the accuracy from the first so many labels, with the names and the corpus unless it is `bare`."""
    rename = as_number if bare else None
    results = hf_pretrain.finetune(
        "classification",
        model,
        arguments.output / f"{folder.name}-{labels}-{Path(model).name}-{'bare' if bare else 'corpus'}",
        train=first_rows(folder, "train", labels, rename) if labels else None,
        valid=first_rows(folder, "dev", arguments.scored, rename),
        corpus=None if bare else split(folder, "unlabelled"),
        classes=None if bare or model == "word2vec" else names_in(folder),
        settings={"training.threads": arguments.threads, "training.eval_strategy": "no"},
    )
    return results["metrics"]["accuracy"]


def curve(arguments: argparse.Namespace) -> None:
    counts, model = arguments.labels or [0, 50, 200, 1000], arguments.model
    folders = [arguments.data / name for name in arguments.sets or INTENTS]
    print_row("accuracy", "labels", "peer", "ours")
    for folder in folders:
        for labels in counts:
            print_row(folder.name, labels, peer(model, folder, labels), ours(arguments, model, folder, labels))
    if not arguments.plot:
        return
    folder, encoder = folders[0], Path(model).name
    dev = texts_and_labels(folder, "dev")
    lines = {
        f"ours: {encoder}, names and text": ({n: ours(arguments, model, folder, n) for n in counts}, COLOURS[0], "o-"),
        f"{encoder}: logistic regression": ({n: peer(model, folder, n) for n in counts if n}, COLOURS[0], "o:"),
        f"{encoder}: the nearest name": ({0: peer(model, folder, 0)}, COLOURS[0], "x"),
        "ours: word2vec and text, no download": (
            {n: ours(arguments, "word2vec", folder, n) for n in counts if n},
            COLOURS[1],
            "s-",
        ),
        "scikit-learn: TF-IDF and SVM": (
            {n: scikit_learn_model(folder, n).score(*dev) for n in counts if n},
            GREY,
            "s:",
        ),
    }
    with drawing(arguments.plot, 6.4, 3.6) as figure:
        axes = figure.subplots()
        for name, (points, colour, style) in lines.items():
            print_row(name, *points.values())
            axes.plot([counts.index(n) for n in points], list(points.values()), style, color=colour, label=name)
        axes.set_xticks(range(len(counts)), [f"{n:,}" for n in counts])
        axes.set(xlabel="labelled rows", ylabel="accuracy", ylim=(0, 1))
        axes.set_title(f"{folder.name}: {len(names_in(folder))} classes")
        axes.legend(loc="lower right")


def harm(arguments: argparse.Namespace) -> None:
    print_row("accuracy", "labels", "with neither", "with names and text")
    for name in arguments.sets or BROAD_CLASSES:
        for labels in arguments.labels or [50, 200]:
            scores = (ours(arguments, arguments.model, arguments.data / name, labels, bare) for bare in (True, False))
            print_row(name, labels, *scores)


def codes(arguments: argparse.Namespace) -> None:
    print_row("accuracy", "labels", "with numbers for names", "with codes")
    for name in arguments.sets or INTENTS:
        folder = arguments.data / name
        for labels in arguments.labels or [50, 200]:
            runs = (
                hf_pretrain.finetune(
                    "classification",
                    arguments.model,
                    arguments.output / f"{name}-{labels}-{rename.__name__}",
                    train=first_rows(folder, "train", labels, rename),
                    valid=first_rows(folder, "dev", arguments.scored, rename),
                    corpus=split(folder, "unlabelled"),
                    settings={"training.threads": arguments.threads},
                )
                for rename in (as_number, as_code)
            )
            print_row(name, labels, *(results["metrics"]["accuracy"] for results in runs))


def skipped(arguments: argparse.Namespace) -> None:
    print_row("accuracy", "labels", "on all classes", "on those with no row")
    for name in arguments.sets or INTENTS:
        folder = arguments.data / name
        names, dev = names_in(folder), first_rows(folder, "dev", arguments.scored)
        kept = first_rows(folder, "train", 1000).filter(lambda row, lacking=names[::7]: row["label"] not in lacking)
        for labels in arguments.labels or [200]:
            results = hf_pretrain.finetune(
                "classification",
                arguments.model,
                arguments.output / f"{name}-{labels}-skipped",
                train=kept.take(labels),
                valid=dev,
                test=dev.filter(lambda row, lacking=names[::7]: row["label"] in lacking),
                corpus=split(folder, "unlabelled"),
                classes=names,
                settings={"training.threads": arguments.threads},
            )
            print_row(name, labels, results["metrics"]["accuracy"], results["test"]["metrics"]["accuracy"])


def uneven(arguments: argparse.Namespace) -> None:
    def single_intents(name: str) -> Dataset:
        texts, labels = ((arguments.data / name / file).read_text("utf-8").splitlines() for file in ("seq.in", "label"))
        rows = Dataset.from_dict({"text": texts, "label": [each.removeprefix("atis_") for each in labels]})
        return rows.filter(lambda row: "#" not in row["label"]).shuffle(seed=0)

    train, dev = single_intents("train"), single_intents("dev")
    print_row("accuracy", "with names", "with names and text")
    for labels in arguments.labels or [0, 20, 50, 200]:
        runs = (
            hf_pretrain.finetune(
                "classification",
                arguments.model,
                arguments.output / f"uneven-{labels}-{'bare' if corpus is None else 'corpus'}",
                train=train.take(labels) if labels else None,
                valid=dev,
                corpus=corpus,
                classes=sorted(set(train["label"])),
                settings={"training.threads": arguments.threads},
            )
            for corpus in (None, train)
        )
        print_row(f"{labels} labels", *(results["metrics"]["accuracy"] for results in runs))


def student(arguments: argparse.Namespace) -> None:
    print_row("accuracy with no labels", "teacher", "student", "MB")
    for name in arguments.sets or INTENTS:
        folder, output = arguments.data / name, arguments.output / f"{name}-names-student"
        data = {"classes": names_in(folder), "corpus": split(folder, "unlabelled"), "test": split(folder, "dev")}
        settings = {"training.threads": arguments.threads}
        models = hf_pretrain.distill("classification", arguments.model, "word2vec", output, **data, settings=settings)
        scores = [each["test_metrics"]["accuracy"] for each in models["models"]]
        print_row(name, *scores, models["models"][1]["megabytes"])


def setfit(arguments: argparse.Namespace) -> None:
    """One epoch of 20 pairs of each kind for each row, as in its paper. Its default head underfits, so C is 100."""
    import torch
    from setfit import SetFitModel, Trainer, TrainingArguments

    torch.set_num_threads(arguments.threads)
    print_row("SetFit", "labels", "accuracy", "seconds")
    for name in arguments.sets or INTENTS[:1]:
        for labels in arguments.labels or [200]:
            folder, start = arguments.data / name, time.perf_counter()
            settings = TrainingArguments(str(arguments.output / "setfit"), num_iterations=20, save_strategy="no")
            model = SetFitModel.from_pretrained(arguments.model, head_params={"C": 100, "max_iter": 500})
            Trainer(model, settings, first_rows(folder, "train", labels)).train()
            texts, wanted = (column[: arguments.scored] for column in texts_and_labels(folder, "dev"))
            accuracy = float(np.mean(np.asarray(model.predict(texts, as_numpy=True)) == wanted))
            print_row(name, labels, accuracy, time.perf_counter() - start)


def main() -> None:
    tables = {table.__name__: table for table in (curve, harm, codes, skipped, uneven, student, setfit)}
    parser = parser_for(__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", help="only these")
    parser.add_argument("--labels", nargs="+", type=int)
    parser.add_argument("--scored", type=int, default=2000, help="the most rows of `dev` to score")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--plot", help="for `curve`: a picture of the first set")
    arguments = parser.parse_args()
    tables[arguments.table](arguments)


if __name__ == "__main__":
    process.set_up()  # the command line's log and allocator
    main()
