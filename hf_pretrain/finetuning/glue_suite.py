"""All nine GLUE tasks in one run: a folder each, the average, and the leaderboard's submission files."""

import os
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from hf_pretrain import storage
from hf_pretrain.data.readers.splits import find_splits
from hf_pretrain.data.sources import Source
from hf_pretrain.encoding.network import open_network
from hf_pretrain.messages import UserError, log
from hf_pretrain.tasks.glue import GLUE, HUB_ID, GlueTask
from hf_pretrain.text.cache import digest
from hf_pretrain.training.arguments import inference_threads
from hf_pretrain.training.checkpoint import checkpoint_fingerprint
from hf_pretrain.training.hardware import configured
from hf_pretrain.training.output import require_summary_folder, write_summary
from hf_pretrain.training.processes import on_main_process
from hf_pretrain.training.recipe import Settings
from hf_pretrain.training.results import Results

_SUFFIXES = {"test": "", "test_matched": "-m", "test_mismatched": "-mm"}
_SUBMISSION = [*(task.title for name, task in GLUE.items() if name != "mnli"), "MNLI-m", "MNLI-mm", "AX"]
_HEADER = "index\tprediction"


def run_suite(
    data: str | os.PathLike[str], output: Path, finetune_one: Callable[[str], Results], hardware: Settings
) -> Results:
    """`finetune_one(name)` trains a task into `output / name`, or finds it finished there, so a rerun resumes."""
    require_summary_folder(output, "tasks")
    splits = {name: find_splits(data, name) for name in GLUE}  # a missing task is named before any is trained
    if splits["cola"] == splits["sst2"]:
        raise UserError(f"{data} holds one task. Give --data the folder above, which has a folder for each task.")
    tasks, submitted = {}, set()
    for name, task in GLUE.items():
        log.info(f"\n{task.title}")
        tasks[name] = _summarize(task, finetune_one(name))
        tests = {task.title + _SUFFIXES[split]: source for split, source in splits[name].items() if split in _SUFFIXES}
        if name == "mnli":
            tests |= _diagnostic(data)
        for title, source in tests.items():
            path = output / "submission" / f"{title}.tsv"
            with configured(inference_threads(hardware)):
                _write_submission(name, output / name, source, path, hardware)
            submitted.add(title)
    if submitted and (missing := [f"{title}.tsv" for title in _SUBMISSION if title not in submitted]):
        log.warning(f"The leaderboard also needs {', '.join(missing)}, for which {data} has no test rows.")
    summary = {
        "metrics": {"average": fmean(task["score"] for task in tasks.values())}
        | {name: task["score"] for name, task in tasks.items()},
        "official_size": all(task["official_size"] for task in tasks.values()),
        "tasks": tasks,
        "seconds": sum(task["seconds"] for task in tasks.values()),
    }
    return write_summary(output, summary)


def _summarize(task: GlueTask, results: Results) -> Results:
    dev_rows = [results["rows"]]
    if "mismatched" in results:
        dev_rows.append(results["mismatched"]["rows"])
    trained_on_all = results["data"]["train_rows"] >= 0.999 * task.train_rows
    return {
        "score": fmean(results["metrics"].values()),
        "metrics": results["metrics"],
        "baseline": results["baseline"],
        "official_size": tuple(dev_rows) == task.dev_rows and trained_on_all,
        "seconds": results["seconds"],
    }


def _diagnostic(data: str | os.PathLike[str]) -> dict[str, Source]:
    """The leaderboard also wants the MNLI model's answers to its diagnostic set."""
    if (classic := Path(data) / "diagnostic" / "diagnostic.tsv").exists():
        return {"AX": classic}
    return {"AX": find_splits(data, "ax")["test"]} if data == HUB_ID or (Path(data) / "ax").is_dir() else {}


@on_main_process
def _write_submission(name: str, checkpoint: Path, source: Source, path: Path, hardware: Settings) -> None:
    task = GLUE[name]
    network = open_network(checkpoint, hardware)
    rows = list(network.read(source))
    inputs = digest(checkpoint_fingerprint(checkpoint), [(row.id, row.text, row.pair) for row in rows])
    record = checkpoint / f".submission-{path.stem}.json"  # what the file was made from, and what it held
    written = path.read_text("utf-8", errors="replace") if path.is_file() else _HEADER
    if not written.startswith(_HEADER) and not record.exists():
        raise UserError(f"{path} is not a submission file, and would be lost. Move it away, and run this again.")
    if storage.read_json(record) == {"inputs": inputs, "file": digest(written)}:
        return
    lines = [_HEADER]
    for number, (row, prediction) in enumerate(zip(rows, network.predict(rows), strict=True)):
        label = prediction["label"]
        if not task.classes:
            label = f"{min(max(label, 0), 5):.3f}"
        elif not task.submits_names:
            label = task.classes.index(label)
        lines.append(f"{row.id if row.id and row.id.isdecimal() else number}\t{label}")
    text = "\n".join(lines) + "\n"
    with storage.atomic_write(path) as scratch:
        scratch.write_text(text, "utf-8", newline="\n")
    storage.write_json(record, {"inputs": inputs, "file": digest(text)})
