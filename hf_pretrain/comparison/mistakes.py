"""A model's worst mistakes, for each kind of task."""

import re
from typing import Any

from hf_pretrain.comparison.confusion import format_label
from hf_pretrain.data.readers.examples import Example, Question, TaggedSentence
from hf_pretrain.runtime.classes import Prediction
from hf_pretrain.tasks.metrics import answer_scores
from hf_pretrain.tasks.scoring import Scoring

_MAX_MISTAKES = 10
_MAX_CHARACTERS = 400
_FOLDERS = re.compile(r"^[^,]*[/\\]")


def worst_mistakes(scoring: Scoring, rows: list[Example], predictions: list[Prediction]) -> list[dict[str, str]]:
    """Describe the rows that are furthest from right and, among equals, that the model was most confident of."""
    mistakes = []
    for row, truth, guess, prediction in zip(rows, scoring.labels, scoring.guesses, predictions, strict=True):
        if distance := _distance(row, truth, guess, scoring):
            score = prediction.get("score")
            mistakes.append(((distance, score if isinstance(score, float) else 0.0), row, truth, guess))
    mistakes.sort(key=lambda mistake: mistake[0], reverse=True)
    return [_describe(row, truth, guess) for _, row, truth, guess in mistakes[:_MAX_MISTAKES]]


def _distance(row: Example, truth: Any, guess: Any, scoring: Scoring) -> float:
    if isinstance(row, Question):
        _, f1 = answer_scores(guess, truth, scoring.options["in_chinese"])
        return 1 - f1
    if isinstance(row, TaggedSentence):
        return sum(right != given for right, given in zip(truth, guess, strict=True))
    if isinstance(truth, list):
        return len(set(truth) ^ set(guess))
    if isinstance(truth, str):
        return float(truth != guess)
    return abs(truth - guess)


def _describe(row: Example, truth: Any, guess: Any) -> dict[str, str]:
    if isinstance(row, Question):
        text = f"{row.question}\n{row.context}"
        actual = format_label(truth[:1])
        predicted = format_label(guess)
    elif isinstance(row, TaggedSentence):
        wrong = [i for i in range(len(row.words)) if truth[i] != guess[i]]
        text = " ".join(row.words)
        actual = " ".join(f"{row.words[i]}/{truth[i]}" for i in wrong)
        predicted = " ".join(f"{row.words[i]}/{guess[i]}" for i in wrong)
    else:
        text = "\n".join(filter(None, (row.text, row.pair)))
        actual = format_label(truth)
        predicted = format_label(guess)
    return {
        "where": _FOLDERS.sub("", row.where),  # the page may be passed around
        "text": _shorten(text),
        "actual": _shorten(actual),
        "predicted": _shorten(predicted),
    }


def _shorten(text: str) -> str:
    return text if len(text) <= _MAX_CHARACTERS else text[:_MAX_CHARACTERS] + "…"
