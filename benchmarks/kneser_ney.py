"""Interpolated, modified Kneser-Ney (Chen and Goodman 1998): the n-gram model that NNLM was measured against."""

from collections import Counter, defaultdict
from collections.abc import Sequence

Gram = tuple[int, ...]


class KneserNey:
    def __init__(self, tokens: Sequence[int], order: int, vocabulary_size: int) -> None:
        self.uniform = 1 / vocabulary_size
        counts = Counter(zip(*(tokens[start:] for start in range(order)), strict=False))
        self.levels = []  # from unigrams up
        for _ in range(order):
            self.levels.insert(0, _discounted(counts))
            counts = Counter(gram[1:] for gram in counts)  # a shorter gram counts the different tokens before it

    def probability(self, gram: Gram) -> float:
        """Of the last token, given the others."""
        probability = self.uniform
        for length, (kept, left_over) in enumerate(self.levels, 1):
            ending = gram[-length:]
            probability = kept.get(ending, 0) + left_over.get(ending[:-1], 1) * probability
        return probability


def _discounted(counts: Counter[Gram]) -> tuple[dict[Gram, float], dict[Gram, float]]:
    """The share of its context that each gram keeps, and the share that each context leaves to shorter ones."""
    seen = Counter(counts.values())
    scale = seen[1] / (seen[1] + 2 * seen[2])
    discounts = {count: count - (count + 1) * scale * seen[count + 1] / seen[count] for count in (1, 2, 3)}
    totals: Counter[Gram] = Counter()
    for gram, count in counts.items():
        totals[gram[:-1]] += count
    kept, left_over = {}, defaultdict(float)
    for gram, count in counts.items():
        discount, total = discounts[min(count, 3)], totals[gram[:-1]]
        kept[gram] = (count - discount) / total
        left_over[gram[:-1]] += discount / total
    return kept, left_over
