"""What `review` is worth: how many planted wrong labels it finds, and what 200 labels of its choice teach.

    python benchmarks/review.py --data few_labels --output runs planted
    python benchmarks/review.py --data few_labels --output runs rounds

`--data` has a folder for each set, with `train` and `dev` files. `planted` gives 100 of the training rows
another class at random. `rounds` chooses 50 of them four times, looks their labels up, and fine-tunes after each
round, with the classes' names and the set's `unlabelled` file.
"""

import argparse
import json
import random
from pathlib import Path

from datasets import Dataset
from few_labels import split
from measuring import print_row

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--sets", nargs="+", default=["banking77", "hwu64"])
    parser.add_argument("part", choices=["planted", "rounds"])
    arguments = parser.parse_args()
    process.set_up()
    if arguments.part == "planted":
        run, header = planted, (f"planted among the first {PLANTED}", "with the true class as suggestion")
    else:
        run, header = rounds, ("accuracy from the chosen rows",)
    print_row("set", *header)
    for name in arguments.sets:
        run(arguments.data / name, arguments.encoder, arguments.output / name)


if __name__ == "__main__":
    main()
