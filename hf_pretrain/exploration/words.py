"""The words nearest to a word, or to the missing corner of an analogy."""

from typing import Any

import numpy as np

from hf_pretrain.drawing import Picture, require_picture_path
from hf_pretrain.exploration import pictures
from hf_pretrain.exploration.reading import Reader, require_positive
from hf_pretrain.inference.words.space import WordSpace, unit
from hf_pretrain.messages import UserError, log
from hf_pretrain.training.checkpoint import Checkpoint, as_checkpoint
from hf_pretrain.training.word_vectors import token_vectors, word_table


def neighbors(model: Checkpoint, word: str, *, top: int = 10, plot: Picture | None = None) -> list[dict[str, Any]]:
    """The `top` words whose context-free vectors are nearest to that of `word`: each a `word` and its `cosine`."""
    return _nearest(model, [word], [1], top, plot)


def analogy(
    model: Checkpoint, a: str, b: str, c: str, *, top: int = 10, plot: Picture | None = None
) -> list[dict[str, Any]]:
    """`a` is to `b` as `c` is to what? The `top` other words nearest to b - a + c: each a `word` and its `cosine`."""
    return _nearest(model, [a, b, c], [-1, 1, 1], top, plot)


def _nearest(
    model: Checkpoint, words: list[str], signs: list[int], top: int, plot: Picture | None
) -> list[dict[str, Any]]:
    require_positive(top=top)
    require_picture_path(plot)
    reader = Reader(as_checkpoint(model))
    space = WordSpace(*word_table(reader.model, reader.tokenizer), ignore_case=True)
    given = np.stack([_vector(word, space, reader) for word in words])
    [cosines] = space.cosines(np.array([signs], given.dtype) @ given, [words])
    places = [place for place in np.argsort(-cosines, kind="stable")[:top] if cosines[place] > -np.inf]
    found = [space.words[place] for place in places]
    if plot is not None:
        pictures.draw_words(plot, [*words, *found], np.concatenate([given, space.vectors[places]]), len(words))
    return [{"word": word, "cosine": float(cosines[place])} for word, place in zip(found, places, strict=True)]


def _vector(word: str, space: WordSpace, reader: Reader) -> np.ndarray:
    """The word's own vector, in the case given if the model has that; or else the mean of its pieces."""
    if places := space.places(word):
        as_given = [place for place in places if space.words[place] == word]
        return space.vectors[(as_given or places)[0]]
    encoded = reader.tokenizer(word, add_special_tokens=False)
    ids, spellings = encoded["input_ids"], encoded.get("char_ids")
    if not ids or (reader.tokenizer.unk_token_id in ids and spellings is None):
        raise UserError(f"The model has no vector for {word!r}, whole or in pieces. Try a word from its own text.")
    if len(ids) > 1:
        pieces = " ".join(reader.tokenizer.convert_ids_to_tokens(ids))
        log.warning(f"{word} is not one of the model's words, so it stands for the mean of its pieces: {pieces}")
    return unit(token_vectors(reader.model, ids, spellings).mean(0))
