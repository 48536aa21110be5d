"""The ranking, and which model is the cheapest that is good enough."""

from collections import defaultdict

from hf_pretrain.comparison.candidates import MAJORITY, TFIDF
from hf_pretrain.comparison.evaluator import Entry, Evaluator
from hf_pretrain.comparison.record import Record
from hf_pretrain.tasks.task import Results

ROWS_PRICED = 100_000  # a model's cost is the seconds to train it and to predict this many rows


def rank(entries: list[Entry], evaluator: Evaluator) -> Results:
    """Rank the models, and choose one.

    Args:
        entries: One for each model. Their records gain a `cost`, and their distance from the best.
        evaluator: What scored them.

    Returns:
        The `models`, best first and the failed ones last; the `best`, the `recommended`, and the `verdict` in words.
    """
    scored = [entry for entry in entries if entry.resampled is not None]
    failed = [entry.record for entry in entries if entry.resampled is None]
    for entry in scored:
        rate = entry.record.get("predictions_per_second")
        entry.record["cost"] = entry.record["seconds"] + ROWS_PRICED / rate if rate else 0.0
    scored.sort(key=lambda entry: (-evaluator.merit(entry), entry.record["cost"]))
    for entry in scored:
        behind = evaluator.lead(scored[0], entry)
        entry.record["behind_best"] = behind
        entry.record["as_good_as_best"] = behind["interval"][0] <= 0

    records = [entry.record for entry in scored]
    best = records[0]
    good_enough = [record for record in records if record["as_good_as_best"]]
    choice = min(good_enough, key=lambda record: record["cost"])
    return {
        "best": best["name"],
        "recommended": choice["name"],
        "verdict": " ".join([*_advice(choice, best, evaluator), *_caveats(records)]),
        "models": records + failed,
    }


def _advice(choice: Record, best: Record, evaluator: Evaluator) -> list[str]:
    rows = f"these {len(evaluator.valid):,} rows"
    if evaluator.overlap:
        rows = f"the {len(evaluator.valid) - evaluator.overlap:,} rows that no model has learned"
    if choice["name"] == MAJORITY:
        return [
            f"On {rows}, no model can be told from giving every row the same answer.",
            "Use none of them yet: add rows to train and to score on, and check the labels.",
        ]
    advice = f"Use {choice['name']}."
    if choice["name"] == TFIDF:
        advice = "Use TF-IDF with a linear model: nothing here shows that you need a neural one."
    if choice is best:
        evidence = f"It has the best {evaluator.metric} on {rows}, and every cheaper model is measurably worse."
    else:
        gap = choice["behind_best"]["value"]
        low, high = choice["behind_best"]["interval"]
        evidence = (
            f"It is the cheapest whose {evaluator.metric} cannot be told from that of the best, {best['name']}, "
            f"on {rows}: it is {gap:.3f} behind, with a 95% interval of {low:.3f} to {high:.3f}."
        )
    # The page may be passed around, so the path does not leave the comparison's folder.
    where = f"It is saved as {choice['checkpoint']} in the comparison's folder, ready for predict and evaluate."
    return [advice, evidence, where]


def _caveats(records: list[Record]) -> list[str]:
    """Name the models that did not converge, and apart from them the twins that did not."""
    models = _flagged({record["name"]: record for record in records})
    twins = _flagged({record["name"]: record.get("from_random_weights", {}) for record in records})
    caveats = []
    if models:
        caveats.append(
            f"Did not converge: {models}. "
            "Such a model may do better with more training: see training.num_train_epochs and training.max_steps."
        )
    if twins:
        caveats.append(
            f"Did not converge from random weights, which may overstate the gain from pre-training: {twins}."
        )
    return caveats


def _flagged(runs: dict[str, Record]) -> str:
    """Group runs by their warnings, as in `elmo, gpt (underfitted); bert (no better than the constant answer)`."""
    names = defaultdict(list)
    for name, run in runs.items():
        if warnings := run.get("warnings", []):
            names[", ".join(warnings)].append(name)
    return "; ".join(f"{', '.join(group)} ({warnings})" for warnings, group in names.items())
