"""Tagging schemes (BIO, IOB1, BIOES, BILOU, BMES): what a tag says, and which tags may follow which."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

# B-PER, or else PER-B
SCHEME_TAG = re.compile(r"(?i)O|([BIESMLU])(?:[-_](.+))?|(.+)[-_]([BIESMLU])")


def parse_tag(tag: str) -> tuple[str, str]:
    """Return a tag's place in an entity, as one of BIESO, and the entity's kind. A tag of no scheme is outside."""
    match = SCHEME_TAG.fullmatch(tag)
    if not match or not (place := match[1] or match[4]):
        return "O", ""
    return place.upper().translate(str.maketrans("MLU", "IES")), match[2] or match[3] or ""


def entity_spans(parsed: Iterable[tuple[str, str]]) -> list[tuple[str, int, int]]:
    """Find each entity's kind, first word and last word, as conlleval does: one may open with I- or E-."""
    spans: list[tuple[str, int, int]] = []
    open_kind = None
    for position, (place, kind) in enumerate(parsed):
        if place == "O":
            open_kind = None
            continue
        first = spans.pop()[1] if place in "IE" and kind == open_kind else position
        spans.append((kind, first, position))
        open_kind = kind if place in "BI" else None
    return spans


class Grammar:
    """An entity opens before it continues, keeps its kind, and, if the tags can say so, closes."""

    def __init__(self, tags: Sequence[str]) -> None:
        places, kinds = (np.array(column) for column in zip(*map(parse_tag, tags), ("O", ""), strict=True))
        is_open, continues = np.isin(places, ["B", "I"])[:, None], np.isin(places, ["I", "E"])
        may_stop = ~is_open if "E" in places else np.ones_like(is_open)
        # [before, after]; the last row and column stand for the ends of the sentence
        self._allowed = np.where(continues, is_open & (kinds[:, None] == kinds), may_stop)

    def accepts(self, ids: Sequence[int] | np.ndarray) -> bool:
        return bool(self._allowed[[-1, *ids], [*ids, -1]].all())

    def offenders(self, ids: np.ndarray, bounds: list[int]) -> list[int]:
        """Which sentences it does not accept, of those that lie end to end in `ids` between `bounds`."""
        chain = np.insert(ids, bounds, -1)
        faults = np.flatnonzero(~self._allowed[chain[:-1], chain[1:]])
        openings = np.add(bounds, np.arange(len(bounds)))
        return np.unique(openings.searchsorted(faults, side="right") - 1).tolist()

    def best(self, logits: np.ndarray) -> list[int]:
        """Find the likeliest sequence that the grammar accepts, for `logits` [words, tags], by Viterbi's algorithm."""
        if self.accepts(greedy := logits.argmax(1)):
            return greedy.tolist()
        cost = np.where(self._allowed, 0, -1e9)
        totals, came_from = cost[-1, :-1] + logits[0], []
        for word in logits[1:]:
            paths = totals[:, None] + cost[:-1, :-1]
            came_from.append(paths.argmax(0))
            totals = paths.max(0) + word
        ids = [int((totals + cost[:-1, -1]).argmax())]
        for step in reversed(came_from):
            ids.append(int(step[ids[-1]]))
        return ids[::-1]
