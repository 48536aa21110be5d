"""A comparison from end to end: one split, the two baselines, each candidate in turn, the verdict and the page."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from hf_pretrain import storage
from hf_pretrain.messages import UserError, each_message_once, log, suggest
from hf_pretrain.reports.compare.candidates import FOLDER, MAJORITY, TFIDF, Candidate, Course, list_candidates, reason
from hf_pretrain.reports.compare.page import PAGE, write_page
from hf_pretrain.reports.compare.referee import Entry, Referee
from hf_pretrain.reports.compare.tfidf import BASELINES
from hf_pretrain.reports.compare.verdict import rank
from hf_pretrain.tasks.kinds import TASKS
from hf_pretrain.tasks.run import read_recipe, source_name
from hf_pretrain.tasks.splitting import data_seed
from hf_pretrain.text import chinese
from hf_pretrain.text.corpus import Corpus, Source
from hf_pretrain.text.sources import find_parts
from hf_pretrain.training.arguments import read_training
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.output import OutputFolder, flatten, write_json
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
    with each_message_once():
        plan, task_settings = read_recipe(recipe, settings)
        training, candidates = read_training(plan), list_candidates(models)
        if task_settings.task is None or task_settings.glue == "all":
            raise UserError(f"A comparison needs the recipe of one task. {suggest('', TASKS)}")
        _check(candidates, corpus, minutes)
        minutes = minutes or training.get("max_minutes") or _MINUTES
        sources = {
            name: _rereadable(source) for name, source in (("train", train), ("valid", valid)) if source is not None
        }
        referee = Referee(task_settings, sources, data_seed(training))
        parts = find_parts(referee.own_text() if corpus is None else corpus)
        text = Corpus(parts, encoding=task_settings.encoding)
        if corpus is not None:
            next(iter(text))  # a fault in it is named now
        chosen = _by_character(referee, candidates, settings or {}) | dict(settings or {})
        course = Course(referee, recipe, sources, parts, minutes, chosen, Path(output))
        course.check_settings(candidates)

        # The models are no part of it, so that one can be added, or its name mended, without training the rest again.
        identity = flatten({"data": asdict(task_settings), "training": training}) | referee.identity
        shapes = flatten({name: plan.sections[name] for name in ("model", "tokenizer")})
        identity |= {"--corpus": text.fingerprint, "--minutes": float(minutes)}
        identity["the model settings"] = {key: str(value).lower() for key, value in shapes.items()}
        reads = [candidate.checkpoint for candidate in candidates]
        with OutputFolder(output, identity, overwrite, reads, also_writes=(PAGE, FOLDER)) as folder:
            fingerprints = {candidate.name: candidate.fingerprint for candidate in candidates}
            if finished := folder.finished(lambda results: results.get("finished") == fingerprints):
                return finished
            folder.begin()
            results = _rank_all(course, candidates)
            failed = [model["name"] for model in results["models"] if "error" in model]
            pretrains = any(candidate.checkpoint is None for candidate in candidates)
            results |= {
                "recipe": plan.name,
                "data": {name: source_name(source) for name, source in sources.items()}
                | {"train_rows": len(referee.train), "corpus": None if corpus is None else text.name},
                "minutes": minutes if pretrains else None,
                "finished": {name: fingerprint for name, fingerprint in fingerprints.items() if name not in failed},
                "format_version": storage.FORMAT_VERSION,
            }
            write_page(folder.path / PAGE, results)
            results = write_json(folder.path / "results.json", results)
    if not results["finished"]:
        raise UserError(f"Every model failed, for the reasons above. {folder.path / PAGE} has only the baselines.")
    return results


def _check(candidates: list[Candidate], corpus: Source | None, minutes: float | None) -> None:
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise UserError("A comparison runs in one process. Start it without a launcher.")
    if minutes is not None and not 0 < minutes < float("inf"):
        raise UserError(f"--minutes must be above 0, not {minutes}.")
    if (corpus is not None or minutes) and all(candidate.checkpoint for candidate in candidates):
        raise UserError("--corpus and --minutes are for pre-training, and --models names no family, such as bert.")


def _rereadable(source: Source) -> Source:
    return source if isinstance(source, str | os.PathLike) else find_parts(source)


def _by_character(referee: Referee, candidates: list[Candidate], settings: Settings) -> dict[str, str]:
    """Words learned from a segmented corpus would never turn up in a task whose Chinese has no spaces."""
    found = chinese.census("".join(islice(referee.own_text(), 1000)))
    applies = any(candidate.checkpoint is None for candidate in candidates) and "tokenizer.segmenter" not in settings
    return {"tokenizer.chinese": "characters"} if applies and found.unsegmented else {}


def _rank_all(course: Course, candidates: list[Candidate]) -> dict[str, Any]:
    referee = course.referee
    contests: dict[str, Callable[[], Entry]] = {MAJORITY: referee.majority, TFIDF: partial(_tfidf, referee)}
    contests |= {candidate.name: partial(course.run, candidate) for candidate in candidates}
    entries = [_surviving(name, run, referee.metric) for name, run in contests.items()]
    return {"metric": referee.metric, "rows": len(referee.valid), **rank(entries, referee)}


def _surviving(name: str, run: Callable[[], Entry], metric: str) -> Entry:
    log.info(f"\n{name}")
    try:
        entry = run()
        log.info(f"{name}: {metric} {entry.record['metrics'][metric]:.4f}")
    except Exception as error:
        entry = Entry({"error": reason(error)})
        log.warning(f"{name} failed, and the others go on: {reason(error)}")
    entry.record = {"name": name} | entry.record
    return entry


def _tfidf(referee: Referee) -> Entry:
    start = time.perf_counter()
    baseline = BASELINES[type(referee.task)](referee.task, referee.train)
    seconds = time.perf_counter() - start
    entry = referee.judge(baseline.predict)
    entry.record |= baseline.size() | {"seconds": seconds}
    return entry
