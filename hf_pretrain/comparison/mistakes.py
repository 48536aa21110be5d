"""Where a model goes wrong: its confusion matrix and its worst mistakes, for each kind of task."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from hf_pretrain.tasks.metrics import AnswerMetric, NumberMetric, TagMetric, answer_scores
from hf_pretrain.tasks.readers import Question, TaggedSentence
from hf_pretrain.tasks.schemes import SCHEME_TAG, parse_tag
from hf_pretrain.tasks.scoring import Scoring
from hf_pretrain.tasks.task import Prediction

_MOST_CLASSES, _MOST_MISTAKES, _MOST_CHARACTERS = 12, 10, 400
_REST = "(all others)"
_OUTCOMES = ["exactly right", "partly right", "wrong", "no answer"]


def confusion(scoring: Scoring) -> dict[str, Any]:
    """`counts[i][j]` of the `unit` are truly `actual[i]` and were given as `predicted[j]`."""
    pairs = list(zip(scoring.labels, scoring.guesses, strict=True))
    unit = "rows"
    if isinstance(scoring.metric, AnswerMetric):
        cells = Counter(
            ("has an answer" if answers else "has none", _outcome(answers, guess)) for answers, guess in pairs
        )
        actual, predicted = sorted({truth for truth, _ in cells}), _OUTCOMES
    elif isinstance(scoring.metric, NumberMetric):
        edges = np.unique(np.quantile(scoring.labels, [0.2, 0.4, 0.6, 0.8], method="nearest"))
        shown = [f"{edge:.4g}" if len({f"{edge:.4g}" for edge in edges}) == len(edges) else str(edge) for edge in edges]
        actual = predicted = [f"below {shown[0]}", *map(" to ".join, pairwise(shown)), f"{shown[-1]} or more"]
        cells = Counter((actual[truth], actual[guess]) for truth, guess in np.digitize(pairs, edges))
    else:
        if isinstance(scoring.metric, TagMetric):
            unit, pairs = "words", [(_kind(a), _kind(b)) for tags in pairs for a, b in zip(*tags, strict=True)]
        pairs = [(_written(truth), _written(guess)) for truth, guess in pairs]
        names = [name for name, _ in Counter(name for pair in pairs for name in pair).most_common()]
        kept = sorted(names[:_MOST_CLASSES])
        actual = predicted = kept + [_REST] * (len(names) > len(kept))
        cells = Counter((a if a in kept else _REST, b if b in kept else _REST) for a, b in pairs)
    counts = [[cells[truth, guess] for guess in predicted] for truth in actual]
    return {"unit": unit, "actual": actual, "predicted": predicted, "counts": counts}


def _outcome(answers: list[str], guess: str) -> str:
    exact, f1 = answer_scores(guess, answers)
    return _OUTCOMES[3 if not guess else 0 if exact else 1 if f1 else 2]


def _kind(tag: str) -> str:
    return (SCHEME_TAG.fullmatch(tag) and parse_tag(tag)[1]) or tag


def _written(label: Any) -> str:
    if isinstance(label, list):
        return " + ".join(sorted(label)) or "(none)"
    return f"{label:.4g}" if isinstance(label, float) else label or "(none)"


def worst_mistakes(scoring: Scoring, rows: list[Any], predictions: list[Prediction]) -> list[dict[str, str]]:
    """The rows that are furthest from right and, among equals, those that the model was surest of."""
    found = []
    for row, truth, guess, prediction in zip(rows, scoring.labels, scoring.guesses, predictions, strict=True):
        if distance := _distance(row, truth, guess):
            sureness = score if isinstance(score := prediction.get("score"), float) else 0
            found.append(((distance, sureness), row, truth, guess))
    found.sort(key=lambda mistake: mistake[0], reverse=True)
    return [_described(*mistake[1:]) for mistake in found[:_MOST_MISTAKES]]


def _distance(row: Any, truth: Any, guess: Any) -> float:
    if isinstance(row, Question):
        return 1 - answer_scores(guess, truth)[1]
    if isinstance(row, TaggedSentence):
        return sum(right != given for right, given in zip(truth, guess, strict=True))
    if isinstance(truth, list):
        return len({*truth} ^ {*guess})
    return truth != guess if isinstance(truth, str) else abs(truth - guess)


def _described(row: Any, truth: Any, guess: Any) -> dict[str, str]:
    if isinstance(row, Question):
        text, actual, predicted = f"{row.question}\n{row.context}", _written(truth[:1]), _written(guess)
    elif isinstance(row, TaggedSentence):
        text, (actual, predicted) = " ".join(row.words), _differing(row.words, truth, guess)
    else:
        text, actual, predicted = "\n".join(filter(None, (row.text, row.pair))), _written(truth), _written(guess)
    shown = {"text": text, "actual": actual, "predicted": predicted}
    # The page may be passed around, so it names no folder.
    return {"where": re.sub(r"^[^,]*[/\\]", "", row.where)} | {
        name: value if len(value) <= _MOST_CHARACTERS else value[:_MOST_CHARACTERS] + "…"
        for name, value in shown.items()
    }


def _differing(words: list[str], truth: list[str], guess: list[str]) -> Iterator[str]:
    wrong = [i for i in range(len(words)) if truth[i] != guess[i]]
    return (" ".join(f"{words[i]}/{tags[i]}" for i in wrong) for tags in (truth, guess))
