"""The words nearest to a word, or to the missing corner of an analogy."""

from typing import TypedDict

import numpy as np

from hf_pretrain.drawing import Picture, require_picture_path
from hf_pretrain.exploration import pictures
from hf_pretrain.exploration.reading import ExploredModel
from hf_pretrain.inference.loaded import LoadedModel, word_vectors_of
from hf_pretrain.inference.words.vectors import WordVectors
from hf_pretrain.messages import each_message_once, require_count
from hf_pretrain.training.checkpoint import Checkpoint, as_checkpoint


class Neighbor(TypedDict):
    word: str
    cosine: float


def neighbors(model: Checkpoint, word: str, *, top: int = 10, plot: Picture | None = None) -> list[Neighbor]:
    """Return the words whose context-free vectors are nearest to that of a word, each with its cosine.

    Args:
        model: A checkpoint.
        word: The word to start from.
        top: How many to return.
        plot: A .png, .svg or .pdf file to draw them in.
    """
    return _nearest(model, [word], [], top, plot)


def analogy(model: Checkpoint, a: str, b: str, c: str, *, top: int = 10, plot: Picture | None = None) -> list[Neighbor]:
    """Return the other words nearest to b - a + c, each with its cosine: `a` is to `b` as `c` is to what?

    Args:
        model: A checkpoint.
        a: Such as "man".
        b: Such as "king".
        c: Such as "woman".
        top: How many to return.
        plot: A .png, .svg or .pdf file to draw them in.
    """
    return _nearest(model, [b, c], [a], top, plot)


def _nearest(
    model: Checkpoint, positive: list[str], negative: list[str], top: int, plot: Picture | None
) -> list[Neighbor]:
    require_count("--top", top)
    require_picture_path(plot)
    if isinstance(model, LoadedModel):
        vectors = word_vectors_of(model)
    else:
        explored = ExploredModel(as_checkpoint(model))
        vectors = WordVectors(explored.model, explored.tokenizer)
    with each_message_once():
        found = vectors.most_similar(positive, negative, top)
        if plot is not None:
            given = [*negative, *positive]
            words = [*given, *(word for word, _ in found)]
            pictures.draw_words(plot, words, np.stack(list(map(vectors.direction, words))), len(given))
    return [{"word": word, "cosine": cosine} for word, cosine in found]
