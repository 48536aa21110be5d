"""From a sentence's tags to what its reader wants: entities with their place in the text, and the words as given."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

from hf_pretrain.data.readers import TaggedSentence
from hf_pretrain.data.readers.running_text import CHINESE, word_starts
from hf_pretrain.tasks.schemes import entity_spans


def find_entities(
    row: TaggedSentence, tags: list[str], probabilities: list[float], parsed: Mapping[str, tuple[str, str]]
) -> list[dict[str, Any]]:
    """An entity's score is the mean of its words', as in `pipeline`. `parsed` has each tag's place and kind."""
    spans = entity_spans(map(parsed.__getitem__, tags))
    if not spans:
        return []
    text = _joined(row.words) if row.raw is None else row.raw
    starts = word_starts(row.words[: spans[-1][2] + 1], text)
    entities = []
    for kind, first, last in spans:
        start, end = starts[first], starts[last] + len(row.words[last])
        score = sum(probabilities[first : last + 1]) / (last + 1 - first)
        entities.append(
            {"text": text[start:end], "label": kind or "entity", "start": start, "end": end, "score": score}
        )
    return entities


def as_given(row: TaggedSentence, tags: list[str]) -> tuple[list[str], list[str]]:
    """The words whose marks were split off, whole again. Each has the tag of its first part that is in an entity."""
    if row.parts is None:
        return row.words, tags
    words, own_tags = [], []
    for start, end in pairwise(accumulate(row.parts, initial=0)):
        words.append("".join(row.words[start:end]))
        own_tags.append(next((tag for tag in tags[start:end] if tag not in "Oo"), tags[start]))
    return words, own_tags


def _joined(words: list[str]) -> str:
    """With a space between words, but none within Chinese."""
    text = " ".join(words)
    if text.isascii():
        return text
    gaps = ["" if CHINESE.match(a[-1:]) and CHINESE.match(b) else " " for a, b in pairwise(words)]
    return "".join(word + gap for word, gap in zip(words, [*gaps, ""], strict=True))
