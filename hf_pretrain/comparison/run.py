"""A comparison from end to end: one split, the two baselines, each candidate in turn, the verdict and the page."""

import os
from collections.abc import Sequence
from functools import partial

from hf_pretrain import storage
from hf_pretrain.comparison.candidates import FOLDER, MAJORITY, TFIDF
from hf_pretrain.comparison.evaluator import Entry
from hf_pretrain.comparison.page import PAGE, write_page
from hf_pretrain.comparison.plan import Plan, resolve
from hf_pretrain.comparison.procedure import Procedure, reason
from hf_pretrain.comparison.verdict import rank
from hf_pretrain.data.sources import Source
from hf_pretrain.finetuning.backbone import require_inputs
from hf_pretrain.finetuning.sources import source_name
from hf_pretrain.messages import UserError, each_message_once, log
from hf_pretrain.tasks.task import Results
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.output import OutputFolder
from hf_pretrain.training.recipe import Settings

_WRITES = ("results.json", "run.json", PAGE, FOLDER)


def compare(
    recipe: str | os.PathLike[str],
    train: Source,
    output: str | os.PathLike[str],
    *,
    valid: Source | None = None,
    test: Source | None = None,
    corpus: Source | None = None,
    models: Sequence[Checkpoint] | None = None,
    teacher: Checkpoint | None = None,
    minutes: float | None = None,
    random_twins: bool = True,
    settings: Settings | None = None,
    overwrite: bool = False,
) -> Results:
    """Rank models on one task, write results.json and report.html, and return what the former holds.

    Args:
        recipe: The name of a fine-tuning recipe of one task, or a YAML file.
        train: Labelled rows.
        output: The folder to write. The same call again resumes the comparison there, or returns its results.
        valid: The rows that rank the models. By default some of `train`, or its folds where the rows are few.
        test: Rows that are scored too, and have no part in the ranking.
        corpus: Unlabelled text to pre-train on, and for a teacher to answer or else for checkpoints to adapt to.
        models: Checkpoints, or the names of families, which are pre-trained here. By default all six families.
        teacher: A checkpoint that is ranked too, as is each model as its student.
        minutes: The time that each model may pre-train.
        random_twins: Whether each model is also fine-tuned from random weights, to show what pre-training gains.
        settings: `{"section.key": value}`, laid over the recipe.
        overwrite: Whether another run in `output` may be replaced.
    """
    plan = resolve(recipe, settings, output, models, teacher, minutes, corpus is not None, random_twins)
    with each_message_once() as said:
        procedure = Procedure.prepare(plan, train, valid, test, corpus, overwrite)
        identity = plan.identity(procedure.text) | procedure.evaluator.identity
        reads = [candidate.checkpoint for candidate in plan.candidates]
        with OutputFolder(plan.output, identity, overwrite, reads, _WRITES) as folder:
            if finished := folder.finished(partial(_covers, plan)):
                return finished
            if overwrite:
                require_inputs(filter(None, reads))
            procedure.evaluator.eligibility.record_in(folder)
            folder.begin()
            results = _run_all(procedure, said)
            write_page(plan.output / PAGE, results)
            results = storage.write_json(plan.output / "results.json", results)
    if not results["finished"]:
        raise UserError(f"Every model failed, for the reasons above. {plan.output / PAGE} has only the baselines.")
    return results


def _covers(plan: Plan, results: Results) -> bool:
    """Tell whether earlier results have all that the plan asks for."""
    fingerprints = {candidate.name: candidate.fingerprint for candidate in plan.candidates}
    lacks_twins = plan.random_twins and not results.get("random_twins", True)
    return results.get("finished") == fingerprints and not lacks_twins


def _run_all(procedure: Procedure, said: set[str]) -> Results:
    """Train and score each model in turn, and rank them. One that fails does not stop the others."""
    plan, evaluator = procedure.plan, procedure.evaluator
    jobs = {MAJORITY: evaluator.majority, TFIDF: procedure.run_baseline}
    jobs |= {each.name: partial(procedure.run, each) for each in plan.candidates}
    said_of_the_data = set(said)
    entries = []
    for name, job in jobs.items():
        said &= said_of_the_data  # what was said of one model may be true of the next as well
        log.info(f"\n{name}")
        try:
            entry = job()
            log.info(f"{name}: {evaluator.metric} {entry.record['metrics'][evaluator.metric]:.4f}")
        except Exception as error:
            entry = Entry({"name": name, "error": reason(error)})
            log.warning(f"{name} failed, and the others go on: {reason(error)}")
        entries.append(entry)

    succeeded = {entry.record["name"] for entry in entries if entry.resampled is not None}
    sources = {name: source_name(source) for name, source in procedure.sources.items()}
    return {
        "metric": evaluator.metric,
        "rows": len(evaluator.valid),
        "overlap": evaluator.overlap,
        "folds": len(evaluator.splits.folds),
        **rank(entries, evaluator),
        "recipe": plan.recipe.name,
        "data": sources | {"train_rows": len(evaluator.train), "corpus": procedure.text.name},
        "teacher": plan.teacher and plan.teacher.name,
        "minutes": plan.minutes if plan.pretrains else None,
        "random_twins": plan.random_twins or any("gain" in entry.record for entry in entries),
        "finished": {each.name: each.fingerprint for each in plan.candidates if each.name in succeeded},
        "format_version": storage.FORMAT_VERSION,
    }
