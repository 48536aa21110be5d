"""The six, pre-trained on one text, beside TF-IDF and BERT-Tiny on GLUE, SICK, ATIS and SQuAD.

    python benchmarks/side_by_side.py --data train-* --valid valid.txt.gz --glue glue_data --sick sick --atis atis \\
        --squad train-v1.1.json dev-v1.1.json --output runs

Every training row is used. The scores are each task's official metrics, on the dev split, after the last epoch.
Pre-training goes by the clock, so each has the machine to itself. Each fine-tuning has one thread, and --threads of
them go at once. A rerun goes on where it stopped.
"""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

from measuring import parser_for, print_row

import hf_pretrain
from hf_pretrain.baselines.kinds import fit_baseline
from hf_pretrain.cli import process
from hf_pretrain.encoding.kinds import TASKS
from hf_pretrain.finetuning.plan import read_recipe
from hf_pretrain.finetuning.sources import find_sources
from hf_pretrain.finetuning.splits import Eligibility, LabelledData, data_seed
from hf_pretrain.models import FAMILIES
from hf_pretrain.tasks.glue import GLUE
from hf_pretrain.training.hardware import configured

TFIDF, BERT_TINY = "tf-idf", "google/bert_uncased_L-2_H-128_A-2"


class Task(NamedTuple):
    recipe: str
    metrics: tuple[str, ...]
    data: Path | None = None
    train: Path | None = None
    valid: Path | None = None


def list_tasks(arguments: argparse.Namespace) -> dict[str, Task]:
    tasks = {task.title: Task(f"glue/{name}", task.metrics, arguments.glue) for name, task in GLUE.items()}
    tasks["MNLI"] = tasks["MNLI"]._replace(metrics=("accuracy", "accuracy_mismatched"))
    tasks["SICK"] = Task("nli", ("accuracy",), arguments.sick)
    tasks["ATIS"] = Task("tagging", ("f1",), train=arguments.atis / "train", valid=arguments.atis / "dev")
    tasks["SQuAD"] = Task("qa", ("exact_match", "f1"), train=arguments.squad[0], valid=arguments.squad[1])
    return tasks


def pretrained(family: str, arguments: argparse.Namespace) -> dict[str, Any]:
    settings = {"training.threads": arguments.threads, "training.max_minutes": arguments.minutes}
    folder = arguments.output / family
    return hf_pretrain.pretrain(family, arguments.data, folder, valid=arguments.valid, settings=settings)


def tfidf_metrics(task: Task) -> dict[str, float]:
    settings = read_recipe(task.recipe, None)[1]
    sources = find_sources(task.data, task.train, task.valid, None, settings.glue)
    splits = LabelledData.read(TASKS[settings.task].task, settings, sources).split(data_seed({}), Eligibility())
    baseline, metrics = fit_baseline(splits.task, splits.train), {}
    for suffix, rows in (("", splits.valid), ("_mismatched", splits.mismatched)):
        if rows:
            scoring = splits.task.score(zip(rows, baseline.predict(rows), strict=True))
            metrics |= {name + suffix: value for name, value in scoring.metrics().items()}
    return metrics


def scores(system: str, name: str, task: Task, output: Path) -> list[float]:
    folder = output / f"{Path(system).name}-{name}"
    if system == TFIDF:
        if not (kept := folder.with_suffix(".json")).exists():
            with configured(1):
                kept.write_text(json.dumps(tfidf_metrics(task)))
        metrics = json.loads(kept.read_text())
    else:
        backbone = output / system if system in FAMILIES else system
        sources = {"data": task.data, "train": task.train, "valid": task.valid}
        settings = {"training.threads": 1, "training.eval_strategy": "no"}
        metrics = hf_pretrain.finetune(task.recipe, backbone, folder, **sources, settings=settings)["metrics"]
    return [metrics[metric] for metric in task.metrics]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--valid", required=True)
    for name in ("--glue", "--sick", "--atis", "--output"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--squad", type=Path, nargs=2, required=True, metavar=("TRAIN", "DEV"))
    parser.add_argument("--minutes", type=float, default=10, help="at most, for each pre-training")
    parser.add_argument("--systems", nargs="+", default=[TFIDF, *FAMILIES, BERT_TINY], help="or other Hub ids")
    parser.add_argument("--tasks", nargs="*", help="only these, as the table names them")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    tasks = list_tasks(arguments)
    if arguments.tasks is not None:
        tasks = {name: tasks[name] for name in arguments.tasks}

    # Each process is set up as the command line's is.
    with ProcessPoolExecutor(arguments.threads, get_context("spawn"), initializer=process.set_up) as pool:
        print_row("recipe", "parameters", "seconds", "tokens", "held-out loss")
        for family in [system for system in arguments.systems if system in FAMILIES]:
            results = pool.submit(pretrained, family, arguments).result()
            facts = [results[key] for key in ("parameters", "seconds", "tokens")]
            print_row(f"`{family}`", *facts, results["metrics"]["loss"])

        rows = {
            name: [pool.submit(scores, system, name, task, arguments.output) for system in arguments.systems]
            for name, task in tasks.items()
        }
        print_row("task", "metrics", *arguments.systems)
        for name, row in rows.items():
            cells = [" / ".join(f"{100 * score:.1f}" for score in cell.result()) for cell in row]
            print_row(name, " / ".join(tasks[name].metrics), *cells)


if __name__ == "__main__":
    process.spin_briefly()  # for the workers, which import torch before their initializer runs
    main()
