"""Classes, numbers and vectors, from one row of logits for each text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Prediction = dict[str, Any]  # one line of `predict`


def softmax(logits: np.ndarray, axis: int) -> np.ndarray:
    shifted = np.exp(logits - logits.max(axis, keepdims=True))
    return shifted / shifted.sum(axis, keepdims=True)


def decode_classes(
    logits: np.ndarray, classes: Sequence[str], multi_label: bool, top_k: int | None
) -> list[Prediction]:
    """Turn `logits` [rows, classes] into each row's likeliest class or, if `multi_label`, all its likely ones."""
    predictions: list[Prediction] = []
    if len(logits) == 1 and not (multi_label or top_k):  # in a third of the steps
        best = (own := logits[0]).argmax()
        return [{"label": classes[best], "score": 1 / float(np.add.reduce(np.exp(own - own[best])))}]
    if multi_label:
        probabilities = np.exp(-np.logaddexp(0, -logits))
        for own in probabilities:
            likely = np.flatnonzero(own > 0.5)
            ids = likely[np.argsort(-own[likely], kind="stable")]
            predictions.append({"label": [classes[i] for i in ids], "score": own[ids].tolist()})
    else:
        probabilities = softmax(logits, axis=1)
        best, scores = logits.argmax(1).tolist(), probabilities.max(1).tolist()
        predictions = [{"label": classes[i], "score": score} for i, score in zip(best, scores, strict=True)]
    if top_k:
        ranked = np.argsort(-logits, axis=1, kind="stable")[:, :top_k]
        for prediction, best, own in zip(predictions, ranked.tolist(), probabilities, strict=True):
            prediction["top_k"] = [{"label": classes[i], "score": float(own[i])} for i in best]
    return predictions


def decode_numbers(values: np.ndarray) -> list[Prediction]:
    """Turn `values` [rows, 1] into each row's number."""
    return [{"label": value, "score": value} for value in values[:, 0].tolist()]


def decode_vectors(vectors: np.ndarray) -> list[Prediction]:
    """Turn `vectors` [rows, width] into lists, with no more digits than float32 has."""
    return [{"embedding": [float(f"{value:.7g}") for value in vector]} for vector in vectors.tolist()]
