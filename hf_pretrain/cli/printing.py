"""Results as tables on standard output. Every cell is plain text, so a user's label is never read as markup."""

from __future__ import annotations

import math
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hf_pretrain.messages import printable
from hf_pretrain.storage import to_json

if TYPE_CHECKING:  # listing the recipes need not wait for torch
    from hf_pretrain.comparison.record import Record
    from hf_pretrain.tasks.task import Results

_CLASSES_SHOWN = 30


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if abs(value) < 100 else f"{value:,.1f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else printable(str(value))


def _starred(name: str, has_footnote: bool) -> str:
    return f"{name} *" if has_footnote else name


def _intervals(scores: Results | Record) -> dict[str, str]:
    return {name: f"{low:.3f} to {high:.3f}" for name, (low, high) in scores.get("interval", {}).items()}


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """Print a table, without the columns that have nothing in them.

    Args:
        header: The columns' names.
        rows: Their values. None is an empty cell.
        left: How many of the first columns are aligned left.
    """
    cells = [[_cell(value) for value in row] for row in rows]
    used = [i for i in range(len(header)) if any(row[i] for row in cells)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for i in used:
        table.add_column(Text(printable(header[i])), justify="left" if i < left else "right", overflow="fold")
    for row in cells:
        table.add_row(*(Text(row[i]) for i in used))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


def print_json(content: object) -> None:
    print(printable(to_json(content)))  # whose escapes are JSON's too


def print_recipes(recipes: dict[str, Path]) -> None:
    rows = []
    for name, path in recipes.items():
        text = path.read_text("utf-8")
        command = (
            "pretrain" if "model_type" in text else "pretrain, distill" if "task: embedding" in text else "finetune"
        )
        rows.append((name, command, text.partition("\n")[0].lstrip("# ")))
    print_table(("recipe", "command", "what it is"), sorted(rows, key=lambda row: row[1], reverse=True), left=3)


def print_results(results: Results) -> None:
    if "test" not in results:
        _print_scores(results)
        return
    print("On the validation rows:\n")
    _print_scores(results | {"per_class": {}, "coverage": None})
    print("\nOn the test rows:\n")
    _print_scores(results["test"])


def _print_scores(results: Results) -> None:
    if not results["metrics"]:
        print("There are no scores, because nothing was held out.")
        return
    if "files" in results:
        _print_word_benchmarks(results["files"])
        return
    columns = {
        "int8" if results.get("float32") else "value": results["metrics"],
        "float32": results.get("float32", {}),
        "95% interval": _intervals(results),
        "unseen rows": results.get("without_overlap", {}).get("metrics", {}),
        "TF-IDF": results.get("tfidf", {}),
        "majority baseline": results.get("baseline", {}),
    }
    rows = [(name, *(column.get(name) for column in columns.values())) for name in results["metrics"]]
    print_table(("metric", *columns), rows)
    if classes := sorted(results.get("per_class", {}).items(), key=lambda item: -item[1]["support"]):
        print()
        print_table(
            ("class", *classes[0][1]), [(name, *figures.values()) for name, figures in classes[:_CLASSES_SHOWN]]
        )
        if len(classes) > _CLASSES_SHOWN:
            print(f"The JSON has the {len(classes) - _CLASSES_SHOWN} rarer classes too.")
    notes = [_rows_scored(results), results.get("note")]
    if "layer_weights" in results:
        notes.append(f"Layer weights, token layer first: {', '.join(f'{w:.3f}' for w in results['layer_weights'])}.")
    if any(notes):
        print("\n" + printable(" ".join(filter(None, notes))))
    if results.get("coverage"):
        _print_coverage(results)


def _rows_scored(results: Results) -> str:
    if "rows" not in results:
        return ""
    if results.get("folds"):
        return f"{results['rows']:,} rows scored by cross-validation. The saved model has learned from all rows."
    overlap = f", of which {results['overlap']:,} were learned or repeat such a row" if results.get("overlap") else ""
    return f"{results['rows']:,} rows scored{overlap}."


def _print_coverage(results: Results) -> None:
    rows = [
        (f"{level['precision']:.0%}", _threshold(level["threshold"]), level["answered"], f"{level['share']:.0%}")
        for level in results["coverage"]
    ]
    print()
    print_table(("for a precision of", "keep scores from", "answers kept", "of all"), rows)
    mean, error = results["mean_score"], results["calibration_error"]
    print("\nThese thresholds are the best for the rows just scored. Where few answers are kept, leave a margin.")
    print(f"The mean score is {mean:.3f}, and the calibration error is {error:.3f}.")


def _threshold(score: float | None) -> str:
    """Format a threshold rounded down, so that it keeps the answer that it came from."""
    return "never reached" if score is None else f"{math.floor(score * 1e4) / 1e4:.4f}"


def print_seeds(results: Results) -> None:
    parts = {"": results} | ({"test ": results["test"]} if "test" in results else {})
    rows = [
        (f"{split}{name}", mean, part["deviation"][name], *(metrics[name] for metrics in part["by_seed"]))
        for split, part in parts.items()
        for name, mean in part["metrics"].items()
    ]
    print_table(("metric", "mean", "deviation", *(f"seed {seed}" for seed in results["seeds"])), rows)


def _print_word_benchmarks(files: Results) -> None:
    metrics = list(dict.fromkeys(name for file in files.values() for name in file["metrics"]))
    print_table(("file", *metrics), [(name, *map(file["metrics"].get, metrics)) for name, file in files.items()])
    sentences = (part.rstrip(".") for file in files.values() for part in file["note"].split(". "))
    print("\n" + ". ".join(dict.fromkeys(sentences)) + ".")


def _print_models(models: list[Record], metric: str) -> None:
    """Print the score, size and speed of each model of a distillation or a comparison."""

    def score(metrics: dict[str, float] | None) -> str | None:
        return f"{metrics[metric]:.3f}" if metrics and metric in metrics else None

    rows = [
        (
            _flagged(_starred(model["name"], model.get("as_good_as_best", False)), model),
            score(model["metrics"]),
            _intervals(model).get(metric),
            score(model.get("metrics_without_overlap")),
            score(model.get("test_metrics")),
            _flagged(f"{model['gain']['value']:+.3f}", model["from_random_weights"]) if "gain" in model else None,
            model["parameters"],
            f"{model['megabytes']:,.1f}",
            round(model["seconds"]),
            round(model.get("predictions_per_second", 0)) or None,
        )
        for model in models
    ]
    test = f"test {metric}"
    print_table(
        ("model", metric, "95% interval", "unseen rows", test, "gain", "parameters", "MB", "train s", "rows/s"), rows
    )


def print_distillation(results: Results) -> None:
    scores = results["metrics"] or results["models"][0]["metrics"] or results.get("test", {}).get("metrics", {})
    metric = next(iter(scores), "")
    _print_models(results["models"], metric)
    notes = [f"The teacher answered {results['data']['corpus_rows']:,} rows."]
    if results.get("teacher_weight", 1) < 1:
        weight = results["teacher_weight"]
        notes.append(f"Its answers had a weight of {weight:.0%}, and those of the student without a teacher the rest.")
    notes.append(_rows_scored(results))
    if not results["metrics"] and results["models"][0]["metrics"]:
        notes.append("The others' scores are cross-validated. The student's would take long: data.folds=5 asks for it.")
    if agreement := results.get("agreement"):
        name, value = next(iter(agreement.items()))
        notes.append(f"Against the teacher's answers for held-out rows, the student's {name} is {value:.3f}.")
    if metric != "accuracy":  # a classifier's note is about its F1, which this table lacks
        notes.append(results.get("note", ""))
    print("\n" + " ".join(filter(None, notes)))


def print_comparison(results: Results, output: Path) -> None:
    scored = [model for model in results["models"] if "metrics" in model]
    _print_models(scored, results["metric"])
    twins = [model["from_random_weights"] for model in scored if "gain" in model]
    print("\n* The best, or as good on a paired test.")
    if any(model.get("warnings") for model in scored):
        print("! after a name: that model did not converge.")
    if any(twin.get("warnings") for twin in twins):
        print("! after a gain: the model's twin from random weights did not converge.")
    if twins:
        print("The gain is over the same model from random weights.")
    for model in results["models"]:
        if "error" in model:
            print(printable(f"{model['name']} failed: {model['error']}"))
    print("\n" + results["verdict"])
    recommended = next(model for model in scored if model["name"] == results["recommended"])
    if "checkpoint" in recommended:
        folder = (output / recommended["checkpoint"]).as_posix()
        print(f"\n    hf-pretrain predict --model {shlex.quote(folder)} --data FILE")


def _flagged(cell: str, run: Record) -> str:
    return f"{cell} !" if run.get("warnings") else cell


def print_glue(results: Results) -> None:
    def joined(figures: dict[str, float]) -> str:
        return " / ".join(map(_cell, figures.values()))

    rows = [
        (
            _starred(name, not task["official_size"]),
            " / ".join(task["metrics"]),
            joined(task["metrics"]),
            joined(task["baseline"]),
        )
        for name, task in results["tasks"].items()
    ]
    average = (_starred("average", not results["official_size"]), None, results["metrics"]["average"], None)
    print_table(("task", "metrics", "dev score", "majority baseline"), [*rows, average], left=2)
    if not results["official_size"]:
        print("\n* A split is not the official size, so this cannot be compared with published figures.")


def print_demo(results: Results, folder: Path) -> None:
    for model in results["models"]:
        shows = model["shows"]
        is_prose = model["name"] in ("elmo", "gpt")
        answers = "\n    ".join(shows["answers"]) if is_prose else "   ".join(shows["answers"])
        print(printable(f"\n{model['name']} {shows['does']}.\n  {shows['prompt']}\n    {answers}"))
    print(f"\n{results['question']} From {results['train_rows']:,} labels, on {results['valid_rows']:,} other rows:\n")
    rows = [(model["name"], model["metrics"]["accuracy"]) for model in results["models"]]
    rows += [("tf-idf", results["tfidf"].get("accuracy")), ("the commonest label", results["baseline"]["accuracy"])]
    print_table(("classifier", "accuracy"), rows)
    margin = results["valid_rows"] ** -0.5  # half of the widest 95% interval of an accuracy
    print(f"\nChance alone can move each by up to {margin:.2f}.")
    few = results["few_labels"]
    without, ours = few["tfidf"]["accuracy"], few["metrics"]["accuracy"]
    print(f"\nFrom {few['train_rows']:,} labels, TF-IDF scores {without:.3f}, and this one command {ours:.3f}:")
    print("  hf-pretrain finetune classification --model word2vec --train FILE --corpus TEXT --output runs/mine")
    word = next(model["shows"]["prompt"] for model in results["models"] if model["name"] == "word2vec")
    command = ["hf-pretrain", "explore", "neighbors", "--model", str(folder / "glove"), word, "--top", "20"]
    print(f"\nA picture of one word under word2vec and under ELMo: {folder / results['picture']}")
    print(printable(f"\nNext, look inside a model, or try your own text:\n  {shlex.join(command)}"))
    print("  hf-pretrain demo --data your-text.txt --output runs/your-demo")
