"""A comparison from end to end: one split, the two baselines, each candidate in turn, the verdict and the page."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from hf_pretrain import storage
from hf_pretrain.comparison.candidates import (
    FOLDER,
    FOR_BOTH_STAGES,
    MAJORITY,
    TFIDF,
    Candidate,
    Procedure,
    list_candidates,
    reason,
)
from hf_pretrain.comparison.evaluator import Entry, Evaluator
from hf_pretrain.comparison.page import PAGE, write_page
from hf_pretrain.comparison.tfidf import BASELINES
from hf_pretrain.comparison.verdict import rank
from hf_pretrain.files.sources import Source, find_parts
from hf_pretrain.messages import UserError, each_message_once, log, suggest
from hf_pretrain.tasks.kinds import TASKS
from hf_pretrain.tasks.plan import read_recipe
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.sources import source_name
from hf_pretrain.tasks.splitting import data_seed
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.training.arguments import read_training
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.output import OPTIONAL_STAGE, OutputFolder, flatten
from hf_pretrain.training.recipe import Settings

_MINUTES = 2.0


def compare(
    recipe: str | os.PathLike[str],
    train: Source,
    output: str | os.PathLike[str],
    *,
    valid: Source | None = None,
    corpus: Source | None = None,
    models: Sequence[Checkpoint] | None = None,
    minutes: float | None = None,
    settings: Settings | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Rank `models` on the task of `recipe`, write results.json and report.html in `output`, and return the former.

    A model is a checkpoint, or the name of a family, which is then pre-trained for `minutes` on `corpus`, or on the
    training rows' own text. The default is all six families.
    """
    plan, task_settings = read_recipe(recipe, settings)
    training, candidates = read_training(plan), list_candidates(models)
    pretrains = any(candidate.checkpoint is None for candidate in candidates)
    output = storage.output_path(output)
    _check(task_settings, output, pretrains, corpus, minutes)
    sources = {name: _rereadable(given) for name, given in (("train", train), ("valid", valid)) if given is not None}
    with each_message_once() as said:
        evaluator = Evaluator(task_settings, sources, data_seed(training))
        parts = find_parts(evaluator.own_text() if corpus is None else corpus)
        text = Corpus(parts, encoding=task_settings.encoding)
        if corpus is not None:
            _require_readable(text)
        chosen = {key: value for key, value in flatten(plan.sections).items() if key in FOR_BOTH_STAGES}
        chosen |= settings or {}
        if pretrains and "tokenizer.segmenter" not in chosen and evaluator.reads_chinese_by_character():
            chosen.setdefault("tokenizer.chinese", "characters")  # a segmented corpus's words would never turn up
        procedure = Procedure(
            evaluator, recipe, sources, parts, minutes or training.get("max_minutes") or _MINUTES, chosen
        )
        procedure.check_settings(candidates)

        # The models are no part of it, so that one can be added, or its name mended, without training the rest again.
        identity = flatten({"data": asdict(task_settings), "training": training}) | evaluator.identity
        if pretrains:
            shapes = flatten({name: plan.sections[name] for name in ("model", "tokenizer")})
            stage: dict[str, Any] = {"text": text.fingerprint, "minutes": float(procedure.minutes)}
            stage["settings"] = {key: str(value).lower() for key, value in shapes.items()}
            identity |= {OPTIONAL_STAGE + key: value for key, value in stage.items()}
        reads = [candidate.checkpoint for candidate in candidates]
        with OutputFolder(output, identity, overwrite, reads, ("results.json", "run.json", PAGE, FOLDER)) as folder:
            fingerprints = {candidate.name: candidate.fingerprint for candidate in candidates}
            if finished := folder.finished(lambda results: results.get("finished") == fingerprints):
                return finished
            folder.begin()
            results = _rank_all(procedure, candidates, folder.path, said)
            succeeded = [model["name"] for model in results["models"] if "metrics" in model]
            results |= {
                "recipe": plan.name,
                "data": {name: source_name(source) for name, source in sources.items()}
                | {"train_rows": len(evaluator.train), "corpus": None if corpus is None else text.name},
                "minutes": procedure.minutes if pretrains else None,
                "finished": {name: fingerprint for name, fingerprint in fingerprints.items() if name in succeeded},
                "format_version": storage.FORMAT_VERSION,
            }
            write_page(folder.path / PAGE, results)
            results = storage.write_json(folder.path / "results.json", results)
    if not results["finished"]:
        raise UserError(f"Every model failed, for the reasons above. {folder.path / PAGE} has only the baselines.")
    return results


def _check(task: TaskSettings, output: Path, pretrains: bool, corpus: Source | None, minutes: float | None) -> None:
    if task.task is None or task.glue == "all":
        raise UserError(f"A comparison needs the recipe of one task. {suggest('', TASKS)}")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise UserError("A comparison runs in one process. Start it without a launcher.")
    if minutes is not None and not 0 < minutes < float("inf"):
        raise UserError(f"--minutes must be above 0, not {minutes}.")
    if (corpus is not None or minutes) and not pretrains:
        raise UserError("--corpus and --minutes are for pre-training, and --models names no family, such as bert.")
    if (output / "config.json").exists():
        raise UserError(f"{output} holds a model. Give the comparison a folder of its own with --output.")


def _rereadable(source: Source) -> Source:
    """A pipe or an iterator can be read only once. A folder keeps its name, by which its splits are checked."""
    return source if isinstance(source, str | os.PathLike) and os.path.isdir(source) else find_parts(source)  # noqa: PTH112


def _require_readable(corpus: Corpus) -> None:
    try:
        next(iter(corpus))
    except UserError as error:
        aside = " Here that setting is the labelled file's, so give a corpus with one column of text."
        raise UserError(f"{error}{aside * ('data.text_column' in str(error))}") from None


def _rank_all(procedure: Procedure, candidates: list[Candidate], output: Path, said: set[str]) -> dict[str, Any]:
    evaluator, about_the_data, entries = procedure.evaluator, set(said), []
    contests: dict[str, Callable[[], Entry]] = {MAJORITY: evaluator.majority, TFIDF: partial(_tfidf, evaluator)}
    contests |= {candidate.name: partial(procedure.run, candidate, output) for candidate in candidates}
    for name, run in contests.items():
        said &= about_the_data  # what was said of one model may be true of the next as well
        log.info(f"\n{name}")
        try:
            entry = run()
            log.info(f"{name}: {evaluator.metric} {entry.record['metrics'][evaluator.metric]:.4f}")
        except Exception as error:
            entry = Entry({"error": reason(error)})
            log.warning(f"{name} failed, and the others go on: {reason(error)}")
        entries.append(Entry({"name": name} | entry.record, entry.resampled))
    return {"metric": evaluator.metric, "rows": len(evaluator.valid), **rank(entries, evaluator)}


def _tfidf(evaluator: Evaluator) -> Entry:
    start = time.perf_counter()
    baseline = BASELINES[type(evaluator.task)](evaluator.task, evaluator.train)
    seconds = time.perf_counter() - start
    entry = evaluator.evaluate(baseline.predict)
    entry.record |= baseline.size() | {"seconds": seconds}
    return entry
