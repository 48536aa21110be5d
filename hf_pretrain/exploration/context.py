"""What context does to a word: its senses in several sentences, and the attention between a text's tokens."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TypedDict

import numpy as np
import torch

from hf_pretrain.data.sources import Source
from hf_pretrain.drawing import Picture, require_picture_path
from hf_pretrain.exploration import pictures
from hf_pretrain.exploration.reading import ExploredModel, numbered
from hf_pretrain.inference.words.space import unit
from hf_pretrain.messages import UserError
from hf_pretrain.models.base import Backbone
from hf_pretrain.runtime import chinese
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.sentences import split_sentences
from hf_pretrain.training.checkpoint import Checkpoint, as_checkpoints, distinct_names, quiet_transformers

# The telling words come before "bank", where GPT too can see them.
_BANKS = [
    "The fisherman sat by the river on the muddy bank.",
    "After the flood, the water rose over the grassy bank.",
    "They rowed across the stream and climbed the steep bank.",
    "Willows and reeds grow along the river's northern bank.",
    "She withdrew all her savings from the bank.",
    "The company got a large loan from a commercial bank.",
    "He opened an account and deposited the money in the bank.",
    "Interest rates on mortgages were raised by the bank.",
]
_CORPUS_SENTENCES = 16
_LONGEST_SENTENCE = 300  # characters
_MOST_GROUPS = 5
_SAME = 1e-5  # a cosine distance that is only rounding


class SensesResult(TypedDict):
    sentences: list[str]
    models: list[pictures.Senses]


def senses(
    model: Checkpoint | Sequence[Checkpoint],
    word: str,
    sentences: Iterable[str] = (),
    *,
    data: Source | None = None,
    layer: int | None = None,
    plot: Picture | None = None,
) -> SensesResult:
    """Compare the vectors that a word has in several sentences.

    Args:
        model: One checkpoint or several.
        word: The word, in any case.
        sentences: Sentences that have it.
        data: A text, whose first sentences with the word are added.
        layer: Counts from 0. By default the last.
        plot: A .png, .svg or .pdf file to draw them in.

    Returns:
        The `sentences` and, for each of the `models`: its `name`, the `cosines` between the vectors, their `groups`
        from 1, and the groups' `separation`, their mean silhouette.
    """
    require_picture_path(plot)
    texts = _sentences(word, sentences, data)
    models = []
    points = []
    for explored in _open_each(model):
        vectors = unit(np.stack([_vector_in(text, word, explored, layer) for text in texts]))
        cosines = (vectors @ vectors.T).clip(-1, 1)
        groups, separation = _groups(1 - cosines.astype(float))
        models.append(
            pictures.Senses(name=explored.name, groups=groups, separation=separation, cosines=cosines.tolist())
        )
        points.append(vectors)
    if plot is not None:
        pictures.draw_senses(plot, word, texts, models, points)
    return {"sentences": texts, "models": models}


def _open_each(model: Checkpoint | Sequence[Checkpoint]) -> Iterator[ExploredModel]:
    given = as_checkpoints(model)
    for checkpoint, name in zip(given, distinct_names(given), strict=True):
        explored = ExploredModel(checkpoint)
        explored.name = name
        yield explored


def _find(word: str, text: str) -> re.Match[str] | None:
    """Find the whole `word` in any case. Chinese needs no spaces round it, and a segmenter may have put some in it."""
    letter = rf"[^\W{chinese.HAN}]"
    spelt = " *".join(word) if chinese.is_han(word) else rf"(?<!{letter}){re.escape(word)}(?!{letter})"
    return re.search(spelt, text, re.IGNORECASE)


def _sentences(word: str, given: Iterable[str], data: Source | None) -> list[str]:
    if not word.strip():
        raise UserError("The word is empty. Give the word first, and then the sentences.")
    texts = [given] if isinstance(given, str) else list(given)
    if data is not None:
        near = (each for passage in Corpus(data) if _find(word, passage.text) for each in split_sentences(passage.text))
        found = (each.strip() for each in near if len(each) <= _LONGEST_SENTENCE and _find(word, each))
        texts += islice(found, _CORPUS_SENTENCES)
    elif not texts and word.lower() == "bank":
        texts = list(_BANKS)
    for text in texts:
        if not _find(word, text):
            raise UserError(f"{word!r} is not in {text[:80]!r}. Give the word first, then each sentence in quotes.")
    if len(texts) < 2:
        raise UserError(f"This needs two or more sentences with {word!r}. Give them in quotes, or a text with --data.")
    return texts


def _vector_in(text: str, word: str, explored: ExploredModel, layer: int | None) -> np.ndarray:
    """Return the mean state of the tokens of the word's first occurrence in `text`."""
    segmented = explored.segment(text)
    match = _find(word, segmented)
    encoded = explored.encode(segmented)
    offsets = encoded.encodings[0].offsets
    inside = [i for i, (start, end) in enumerate(offsets) if match and start < match.end() and end > match.start()]
    reads_characters = "char_ids" in encoded
    unknown = explored.tokenizer.unk_token_id in encoded["input_ids"][0, inside].tolist() and not reads_characters
    if unknown or not inside:
        raise UserError(
            f"{explored.name} has no vector for {word!r}, whole or in pieces. Try a word from its own text."
        )
    states = explored.run(encoded, output_hidden_states=True)["hidden_states"]
    chosen = states[-1] if layer is None else numbered(states, layer, 0, "layer", explored.name)
    return chosen[0, inside].mean(0).numpy()


def _groups(distances: np.ndarray) -> tuple[list[int], float | None]:
    """Return the average-linkage clusters with the best silhouette, and that. Equal vectors are one group."""
    from scipy.cluster.hierarchy import fcluster, linkage
    from sklearn.metrics import silhouette_score

    count = len(distances)
    distances = np.where(distances < _SAME, 0, distances)
    np.fill_diagonal(distances, 0)
    if count == 2 and distances.any():  # a silhouette needs a third
        return [1, 2], None
    tree = linkage(distances[np.triu_indices(count, 1)], "average")
    scored = []
    for group_count in range(2, min(_MOST_GROUPS, count - 1) + 1):
        groups = fcluster(tree, group_count, "maxclust")
        if groups.max() > 1:
            scored.append((silhouette_score(distances, groups, metric="precomputed"), groups.tolist()))
    separation, best = max(scored, key=lambda pair: pair[0], default=(0.0, [1] * count))
    order = list(dict.fromkeys(best))
    return [order.index(group) + 1 for group in best], float(separation)


def attention(
    model: Checkpoint | Sequence[Checkpoint],
    text: str,
    *,
    layer: int | None = None,
    head: int | None = None,
    plot: Picture | None = None,
) -> dict[str, list[pictures.Attention]]:
    """Find how much each token of a text attends to each other.

    Args:
        model: One checkpoint or several.
        text: The text.
        layer: Counts from 1. By default the mean of all.
        head: Counts from 1. By default the mean of all.
        plot: A .png, .svg or .pdf file to draw them in.

    Returns:
        For each of the `models`: its `name`, the `tokens`, and their `weights` [from, to].
    """
    require_picture_path(plot)
    models = []
    for explored in _open_each(model):
        if not isinstance(explored.model, Backbone):
            with quiet_transformers():
                explored.model.set_attn_implementation("eager")  # the fused kernels keep no weights
        segmented = explored.segment(text)
        encoded = explored.encode(segmented)
        layers = getattr(explored.run(encoded, output_attentions=True), "attentions", None)
        if not layers:
            raise UserError(f"{explored.name} has no attention. Give a BERT or a GPT.")
        weights = torch.cat(layers)  # [layers, heads, from, to]
        weights = weights.mean(0) if layer is None else numbered(weights, layer, 1, "layer", explored.name)
        weights = weights.mean(0) if head is None else numbered(weights, head, 1, "head", explored.name)
        tokens = []
        for token, (start, end) in zip(encoded.tokens(), encoded.encodings[0].offsets, strict=True):
            spelling = segmented[start:end].strip()  # byte pairs are unreadable as they are stored
            tokens.append(spelling if spelling and not token.startswith("##") else token)
        models.append(pictures.Attention(name=explored.name, tokens=tokens, weights=weights.tolist()))
    if plot is not None:
        pictures.draw_attention(plot, models)
    return {"models": models}
