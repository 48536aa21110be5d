"""The ranking, and which model is the cheapest that is good enough."""

from typing import Any

from hf_pretrain.comparison.candidates import MAJORITY, TFIDF
from hf_pretrain.comparison.evaluator import Entry, Evaluator

ROWS_PRICED = 100_000  # a model's cost is the seconds to train it and to predict this many rows


def rank(entries: list[Entry], evaluator: Evaluator) -> dict[str, Any]:
    """`models`, best first and the failed ones last; the `best`, the `recommended`, and the `verdict` in words."""
    scored = [entry for entry in entries if entry.resampled is not None]
    for record in (entry.record for entry in scored):
        rate = record.get("predictions_per_second")
        record["cost"] = record["seconds"] + ROWS_PRICED / rate if rate else 0.0
    scored.sort(key=lambda entry: (-entry.record["metrics"][evaluator.metric], entry.record["cost"]))
    for entry in scored:
        behind = evaluator.lead(scored[0], entry)
        entry.record |= {"behind_best": behind, "as_good_as_best": behind["interval"][0] <= 0}
    records = [entry.record for entry in scored]
    choice = min((record for record in records if record["as_good_as_best"]), key=lambda record: record["cost"])
    return {
        "best": records[0]["name"],
        "recommended": choice["name"],
        "verdict": _in_words(choice, records[0], evaluator),
        "models": records + [entry.record for entry in entries if entry.resampled is None],
    }


def _in_words(choice: dict[str, Any], best: dict[str, Any], evaluator: Evaluator) -> str:
    rows = f"these {len(evaluator.valid):,} rows"
    if choice["name"] == MAJORITY:
        return (
            f"On {rows}, no model can be told from giving every row the same answer. "
            "Use none of them yet: add rows to train and to score on, and check the labels."
        )
    advice = f"Use {choice['name']}."
    if choice["name"] == TFIDF:
        advice = "Use TF-IDF with a linear model: nothing here shows that you need a neural one."
    if choice is best:
        return f"{advice} It has the best {evaluator.metric} on {rows}, and every cheaper model is measurably worse."
    low, high = choice["behind_best"]["interval"]
    return (
        f"{advice} It is the cheapest whose {evaluator.metric} cannot be told from that of the best, {best['name']}, "
        f"on {rows}: it is {choice['behind_best']['value']:.3f} behind, with a 95% interval of {low:.3f} to {high:.3f}."
    )
