"""What a model takes for what: its confusion matrix, its most confused pairs of classes, and its worst classes."""

from collections import Counter
from itertools import pairwise, product
from typing import Any

import numpy as np

from hf_pretrain.runtime.schemes import SCHEME_TAG, parse_tag
from hf_pretrain.tasks.metrics import AnswerMetric, MultiLabelMetric, NumberMetric, TagMetric, answer_scores
from hf_pretrain.tasks.scoring import Scoring

MAX_CLASSES = 12  # in a matrix. The rarer ones share a further row and column.

_MAX_LISTED = 10
_REST = "(all others)"
_NONE = "(none)"
_QUINTILES = (0.2, 0.4, 0.6, 0.8)
_OUTCOMES = ["exactly right", "partly right", "wrong", "no answer"]


def confusion(scoring: Scoring) -> dict[str, object]:
    """Return the matrix: `counts[i][j]` of the `unit` are truly `actual[i]` and were given as `predicted[j]`."""
    if isinstance(scoring.metric, AnswerMetric):
        cells = Counter(
            ("has an answer" if answers else "has none", _outcome(answers, guess, scoring.options["in_chinese"]))
            for answers, guess in zip(scoring.labels, scoring.guesses, strict=True)
        )
        actual = sorted({truth for truth, _ in cells})
    elif isinstance(scoring.metric, NumberMetric):
        actual, cells = _number_cells(scoring)
    else:
        actual, cells = _class_cells(scoring)
    predicted = _OUTCOMES if isinstance(scoring.metric, AnswerMetric) else actual
    return {
        "unit": "words" if isinstance(scoring.metric, TagMetric) else "rows",
        "actual": actual,
        "predicted": predicted,
        "counts": [[cells[truth, guess] for guess in predicted] for truth in actual],
    }


def confused_pairs(scoring: Scoring) -> list[dict[str, object]]:
    """List the commonest errors: `count` of the `support` that are `actual` were given as `predicted`."""
    if isinstance(scoring.metric, AnswerMetric | NumberMetric):
        return []
    if isinstance(scoring.metric, MultiLabelMetric):
        support = Counter(name for truth in scoring.labels for name in truth)
        support[_NONE] = len(scoring.labels)
        errors: Counter[tuple[str, str]] = Counter()
        for truth, guess in zip(scoring.labels, scoring.guesses, strict=True):
            missed, added = sorted(set(truth) - set(guess)), sorted(set(guess) - set(truth))
            if missed or added:  # each label that the guess misses counts together with each that it adds
                errors.update(product(missed or [_NONE], added or [_NONE]))
    else:
        pairs = _class_pairs(scoring)
        support = Counter(truth for truth, _ in pairs)
        errors = Counter((truth, guess) for truth, guess in pairs if truth != guess)
    return [
        {"actual": truth, "predicted": guess, "count": count, "support": support[truth]}
        for (truth, guess), count in errors.most_common(_MAX_LISTED)
    ]


def worst_classes(scoring: Scoring) -> list[dict[str, Any]]:
    """List the classes with the lowest F1 and, among equals, the commonest first."""
    if isinstance(scoring.metric, AnswerMetric):
        return []
    classes = [{"name": name, **figures} for name, figures in scoring.per_class().items()]
    imperfect: list[dict[str, Any]] = [each for each in classes if each["support"] and each["f1"] != 1]
    imperfect.sort(key=lambda each: (each["f1"], -each["support"]))
    return imperfect[:_MAX_LISTED]


def format_label(label: str | float | list[str] | None) -> str:
    if isinstance(label, list):
        return " + ".join(sorted(label)) or _NONE
    if isinstance(label, int | float):
        return f"{label:.4g}"
    return label or _NONE


def _outcome(answers: list[str], guess: str, in_chinese: bool) -> str:
    if not guess:
        return "no answer"
    exact, f1 = answer_scores(guess, answers, in_chinese)
    if exact:
        return "exactly right"
    return "partly right" if f1 else "wrong"


def _number_cells(scoring: Scoring) -> tuple[list[str], Counter[tuple[str, str]]]:
    edges = np.unique(np.quantile(scoring.labels, _QUINTILES, method="nearest"))
    shown = [f"{edge:.4g}" for edge in edges]
    if len(set(shown)) < len(edges):
        shown = [str(edge) for edge in edges]
    between = [f"{low} to {high}" for low, high in pairwise(shown)]
    names = [f"below {shown[0]}", *between, f"{shown[-1]} or more"]
    bins = np.digitize([scoring.labels, scoring.guesses], edges).T  # [rows, 2]
    return names, Counter((names[truth], names[guess]) for truth, guess in bins)


def _class_cells(scoring: Scoring) -> tuple[list[str], Counter[tuple[str, str]]]:
    pairs = _class_pairs(scoring)
    frequencies = Counter(name for pair in pairs for name in pair)
    kept = sorted(name for name, _ in frequencies.most_common(MAX_CLASSES))
    shown = {name: name if name in kept else _REST for name in frequencies}
    names = [*kept, _REST] if len(frequencies) > len(kept) else kept
    return names, Counter((shown[truth], shown[guess]) for truth, guess in pairs)


def _class_pairs(scoring: Scoring) -> list[tuple[str, str]]:
    """List the actual and the predicted class of each row, or of each word."""
    rows = zip(scoring.labels, scoring.guesses, strict=True)
    if not isinstance(scoring.metric, TagMetric):
        return [(format_label(truth), format_label(guess)) for truth, guess in rows]
    words = (pair for tags in rows for pair in zip(*tags, strict=True))
    return [(_entity_kind(truth), _entity_kind(guess)) for truth, guess in words]


def _entity_kind(tag: str) -> str:
    kind = parse_tag(tag)[1] if SCHEME_TAG.fullmatch(tag) else ""
    return kind or format_label(tag)
