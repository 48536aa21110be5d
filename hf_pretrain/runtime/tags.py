"""Tags and entities, from a row of logits for each word."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from .classes import Prediction, softmax
from .schemes import SCHEME_TAG, Grammar, entity_spans, parse_tag


class TagDecoder:
    """With `well_formed`, a sentence gets the likeliest sequence of tags that obeys their scheme."""

    def __init__(self, tags: Sequence[str], well_formed: bool) -> None:
        self.tags = list(tags)
        self.grammar = Grammar(tags) if well_formed else None
        # Each tag's place in an entity, and its kind. Empty where the tags mark no entities, as parts of speech.
        self.parsed: dict[str, tuple[str, str]] = {}
        if all(map(SCHEME_TAG.fullmatch, tags)):
            self.parsed = {tag: parse_tag(tag) for tag in tags}
        elif "O" in tags:
            self.parsed = {tag: ("I", tag) for tag in tags} | {"O": ("O", "")}

    def best_ids(self, logits: np.ndarray) -> list[int]:
        """Choose one sentence's tags, from `logits` [words, tags]."""
        return self.grammar.best(logits) if self.grammar else logits.argmax(1).tolist()

    def decode(self, logits: list[np.ndarray], sentences: list[list[str]], texts: list[str]) -> list[Prediction]:
        """Give each sentence its tags, and its entities with their places in its text.

        The sentences are taken together, since most are short.
        """
        together = np.concatenate(logits)  # [words, tags]
        bounds = list(accumulate(map(len, logits), initial=0))
        ids = together.argmax(1)
        for row in self.grammar.offenders(ids, bounds) if self.grammar else ():
            ids[bounds[row] : bounds[row + 1]] = self.best_ids(logits[row])
        probabilities = softmax(together, axis=1)[np.arange(len(ids)), ids].tolist()
        tags = [self.tags[i] for i in ids.tolist()]
        return [
            {"words": words, "tags": tags[a:b], "entities": self._entities(words, text, tags[a:b], probabilities[a:b])}
            for words, text, (a, b) in zip(sentences, texts, pairwise(bounds), strict=True)
        ]

    def _entities(self, words: list[str], text: str, tags: list[str], probabilities: list[float]) -> list[Prediction]:
        """List a sentence's entities, each with the mean score of its words, as in `pipeline`."""
        if not self.parsed or not (spans := entity_spans(map(self.parsed.__getitem__, tags))):
            return []
        starts = word_starts(words[: spans[-1][2] + 1], text)
        entities = []
        for kind, first, last in spans:
            start, end = starts[first], starts[last] + len(words[last])
            score = sum(probabilities[first : last + 1]) / (last + 1 - first)
            entities.append(
                {"text": text[start:end], "label": kind or "entity", "start": start, "end": end, "score": score}
            )
        return entities


def word_starts(words: list[str], text: str) -> list[int]:
    """Find where each of the words that were cut from `text` starts in it."""
    starts, end = [], 0
    for word in words:
        start = text.index(word, end)
        starts.append(start)
        end = start + len(word)
    return starts
