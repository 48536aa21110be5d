"""What `review` is worth: how many planted wrong labels it finds, and what 200 labels of its choice teach.

    python benchmarks/review.py --data few_labels --output runs planted
    python benchmarks/review.py --data few_labels --output runs rounds
    python benchmarks/review.py --data few_labels --output runs seconds

`--data` has a folder for each set, with `train` and `dev` files. `planted` gives 100 of the training rows
another class at random. `rounds` chooses 50 of them four times, looks their labels up, and fine-tunes after each
round, with the classes' names and the set's `unlabelled` file. `seconds` times the two commands of a round, with all
of the set's text as the corpus: from 150 labels and an empty cache, and then from 200.
"""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path

from datasets import Dataset
from few_labels import split
from measuring import measure, print_row

import hf_pretrain
from hf_pretrain.cli import process

PLANTED, ROUNDS, ROWS_A_ROUND = 100, 4, 50
UNSCORED = {"data.valid_share": 0, "data.folds": 0}  # a model is scored on `dev` alone


def rows_in(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8") as file:
        return list(map(json.loads, file))


def planted(folder: Path, encoder: str, output: Path) -> None:
    rows, rng = rows_in(folder / "train.jsonl"), random.Random(0)
    classes = sorted({row["label"] for row in rows})
    given = [{"text": row["text"], "label": row["label"], "truth": row["label"]} for row in rows]
    for row in rng.sample(given, PLANTED):
        row["label"] = rng.choice([name for name in classes if name != row["truth"]])
    sheet = hf_pretrain.review(
        encoder, output / "check.jsonl", train=Dataset.from_list(given), rows=PLANTED, overwrite=True
    )
    found = [row for row in rows_in(sheet) if row["label"] != row["truth"]]
    print_row(folder.name, len(found), sum(row["suggestion"] == row["truth"] for row in found))


def rounds(folder: Path, encoder: str, output: Path) -> None:
    rows = rows_in(folder / "train.jsonl")
    label_of = {row["text"].strip(): row["label"] for row in rows}

    def learn(labelled: list[dict[str, str]], name: str) -> Path:
        data = {"classes": sorted(set(label_of.values())), "corpus": split(folder, "unlabelled")}
        train = Dataset.from_list(labelled)
        hf_pretrain.finetune(
            "classification", encoder, output / name, train=train, **data, settings=UNSCORED, overwrite=True
        )
        return output / name

    model: str | Path = encoder
    chosen: list[dict[str, str]] = []
    for number in range(1, ROUNDS + 1):
        sheet = output / f"round-{number}.jsonl"
        hf_pretrain.review(model, sheet, corpus=iter(label_of), rows=ROWS_A_ROUND, overwrite=True)
        chosen += [{"text": row["text"], "label": label_of[row["text"]]} for row in rows_in(sheet)]
        model = learn(chosen, f"round-{number}")
    print_row(folder.name, hf_pretrain.evaluate(model, folder / "dev.jsonl")["metrics"]["accuracy"])


def seconds(folder: Path, encoder: str, output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    rows, train, model = rows_in(folder / "train.jsonl"), output / "labelled.jsonl", output / "timed"
    (classes := output / "classes.txt").write_text("\n".join(sorted({row["label"] for row in rows})), "utf-8")
    corpus = ["--corpus", folder / "train.jsonl", split(folder, "unlabelled")]
    commands = (
        ["finetune", "classification", "--model", encoder, "--train", train, "--classes", classes, "--output", model],
        ["review", "--model", model, "--rows", ROWS_A_ROUND, "--output", output / "next.xlsx"],
    )
    program = [sys.executable, "-m", "hf_pretrain"]
    with tempfile.TemporaryDirectory() as cache:
        for name, labels in (("first round", 150), ("next round", 200)):
            train.write_text("".join(f"{json.dumps(row)}\n" for row in rows[:labels]), "utf-8")
            runs = (
                measure(
                    [*program, *command, *corpus, "--overwrite"],
                    {"HF_PRETRAIN_CACHE": cache},
                )
                for command in commands
            )
            print_row(f"{folder.name}, {name}", *(run.seconds for run in runs))


def main() -> None:
    parts = {
        "planted": (planted, f"planted among the first {PLANTED}", "with the true class as suggestion"),
        "rounds": (rounds, "accuracy from the chosen rows"),
        "seconds": (seconds, "finetune", "review"),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--sets", nargs="+", default=["banking77", "hwu64"])
    parser.add_argument("part", choices=parts)
    arguments = parser.parse_args()
    process.set_up()
    run, *header = parts[arguments.part]
    print_row("set", *header)
    for name in arguments.sets:
        run(arguments.data / name, arguments.encoder, arguments.output / name)


if __name__ == "__main__":
    main()
