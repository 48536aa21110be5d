"""The six, pre-trained on one text: on 1,000 rows with and without pre-training, then on GLUE, ATIS and SQuAD.

    python benchmarks/side_by_side.py --data train-* --valid valid.txt.gz --glue glue_data --atis atis \\
        --squad train-v1.1.json dev-v1.1.json --output runs

Each score is its task's first metric, on the dev split, after the last epoch. ~ marks a gain whose 95% interval
includes zero. A rerun goes on where it stopped.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from measuring import parser_for, print_row

import hf_pretrain
from hf_pretrain.baselines.kinds import fit_baseline
from hf_pretrain.cli import process
from hf_pretrain.comparison.candidates import MAJORITY, TFIDF
from hf_pretrain.comparison.evaluator import Evaluator
from hf_pretrain.models import FAMILIES
from hf_pretrain.tasks.glue import GLUE
from hf_pretrain.tasks.plan import read_recipe
from hf_pretrain.tasks.readers import find_splits
from hf_pretrain.tasks.splitting import data_seed

FEW_ROWS, FEW_ROWS_TASKS = 1000, ("SST-2", "ATIS", "SQuAD")
ONE_SENTENCE = ("CoLA", "SST-2", "ATIS")  # the others' rows take several times as long


class Task(NamedTuple):
    recipe: str
    sources: dict[str, Any]  # train and valid


def list_tasks(arguments: argparse.Namespace) -> dict[str, Task]:
    tasks = {}
    for name, task in GLUE.items():
        splits = find_splits(arguments.glue, name)
        valid = splits.get("validation") or splits["validation_matched"]
        tasks[task.title] = Task(f"glue/{name}", {"train": splits["train"], "valid": valid})
    tasks["ATIS"] = Task("tagging", {"train": arguments.atis / "train", "valid": arguments.atis / "dev"})
    tasks["SQuAD"] = Task("qa", dict(zip(("train", "valid"), arguments.squad, strict=True)))
    return tasks


def print_task(name: str, task: Task, backbones: list[Path], settings: dict[str, Any], output: Path) -> None:
    evaluator = Evaluator(read_recipe(task.recipe, settings)[1], task.sources, data_seed({}))
    tfidf = fit_baseline(evaluator.task, evaluator.train)
    results = [evaluator.majority().record, evaluator.evaluate(tfidf.predict).record]
    for backbone in backbones:
        folder = output / f"{backbone.name}-{name}"
        results.append(hf_pretrain.finetune(task.recipe, backbone, folder, **task.sources, settings=settings))
    scores = [each["metrics"][evaluator.metric] for each in results]
    print_row(name, len(evaluator.train), len(evaluator.valid), f"`{evaluator.metric}`", *scores)


def print_few_rows(tasks: dict[str, Task], backbones: list[Path], settings: dict[str, Any], output: Path) -> None:
    print_row("random weights → pre-trained", "majority", "TF-IDF", *FAMILIES)
    rows = []
    for name, (recipe, sources) in tasks.items():
        results = hf_pretrain.compare(recipe, output=output / name, **sources, models=backbones, settings=settings)
        models, metric = {model["name"]: model for model in results["models"]}, results["metric"]
        pairs = [(models[family]["from_random_weights"], models[family]) for family in FAMILIES]
        rows.append([[each["metrics"][metric] for each in pair] for pair in pairs])
        intervals = [models[family]["gain"]["interval"] for family in FAMILIES]
        cells = [
            f"{arrow(pair)} ~" if low <= 0 <= high else arrow(pair)
            for pair, (low, high) in zip(rows[-1], intervals, strict=True)
        ]
        print_row(name, *(models[baseline]["metrics"][metric] for baseline in (MAJORITY, TFIDF)), *cells)
    print_row("mean", "", "", *map(arrow, np.mean(rows, axis=0)))


def arrow(scores: Iterable[float]) -> str:
    return " → ".join(f"{score:.3f}" for score in scores)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--valid", required=True)
    parser.add_argument("--glue", required=True)
    parser.add_argument("--atis", type=Path, required=True)
    parser.add_argument("--squad", nargs=2, required=True, metavar=("TRAIN", "DEV"))
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=10, help="at most, for each pre-training")
    parser.add_argument("--rows", type=int, default=5000, help="at most, to train on, of single sentences")
    parser.add_argument("--pair-rows", type=int, default=2000, help="at most, of pairs and of questions")
    parser.add_argument("--scored-rows", type=int, default=1500, help="at most")
    parser.add_argument("--tasks", nargs="+", help="only these, as the tables name them")
    arguments = parser.parse_args()
    threads, backbones = {"training.threads": arguments.threads}, [arguments.output / family for family in FAMILIES]
    print_row("recipe", "parameters", "seconds", "held-out loss")
    for folder in backbones:
        budget = threads | {"training.max_minutes": arguments.minutes}
        run = hf_pretrain.pretrain(folder.name, arguments.data, folder, valid=arguments.valid, settings=budget)
        print_row(f"`{folder.name}`", run["parameters"], run["seconds"], run["metrics"]["loss"])
    tasks = {name: task for name, task in list_tasks(arguments).items() if name in (arguments.tasks or [name])}
    settings = threads | {"training.eval_strategy": "no", "data.max_valid_rows": arguments.scored_rows}
    if few := {name: task for name, task in tasks.items() if name in FEW_ROWS_TASKS}:
        print_few_rows(few, backbones, settings | {"data.max_train_rows": FEW_ROWS}, arguments.output / "few-rows")
    print_row("task", "training rows", "scored rows", "metric", "majority", "TF-IDF", *FAMILIES)
    for name, task in tasks.items():
        cap = {"data.max_train_rows": arguments.rows if name in ONE_SENTENCE else arguments.pair_rows}
        print_task(name, task, backbones, settings | cap, arguments.output / "tasks")


if __name__ == "__main__":
    process.set_up()  # as the command line does
    main()
