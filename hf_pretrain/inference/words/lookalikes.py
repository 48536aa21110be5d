"""The known words that are spelt most like an unknown one, whose vectors can stand in for its own."""

import numpy as np

_NGRAM_LENGTHS = (3, 5)
_TOP_K = 10
_VOWELS, _LONG_WORD = "aeiou", 7
_SIMILARITY_POWER = 4
_FREQUENCY_POWER, _COMMON_WORDS = 0.75, 1000


class Lookalikes:
    """Similarity is the cosine of two words' character n-grams under TF-IDF, and 1 for a typo."""

    def __init__(self, words: list[str]) -> None:
        """`words` come most frequent first."""
        from sklearn.feature_extraction.text import TfidfVectorizer

        self.vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=_NGRAM_LENGTHS, dtype=np.float32)
        self.ngrams = self.vectorizer.fit_transform(words).T.tocsr()  # [n-grams, words]
        self.ranks = {word.lower(): rank for rank, word in reversed(list(enumerate(words)))}

    def of(self, word: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the lookalikes' ranks and similarities, the closest first; none if no word shares an n-gram."""
        similarities = (self.vectorizer.transform([word]) @ self.ngrams).toarray()[0]
        if meant := [self.ranks[variant] for variant in _typo_variants(word.lower()) if variant in self.ranks]:
            similarities[min(meant)] = 1  # the most frequent
        ranks = np.flatnonzero(similarities)
        ranks = ranks[np.argsort(-similarities[ranks], kind="stable")[:_TOP_K]]
        return ranks, similarities[ranks]


def weights(ranks: np.ndarray, similarities: np.ndarray) -> np.ndarray:
    """Weigh the lookalikes, to a sum of 1. A frequent word counts for more, since its vector had more training."""
    frequencies = 1 / (ranks.astype(np.float32) + _COMMON_WORDS)  # by Zipf's law
    scores = similarities**_SIMILARITY_POWER * frequencies**_FREQUENCY_POWER
    return scores / scores.sum()


def _typo_variants(word: str) -> set[str]:
    """Vary a word: swap two letters, double one, make a double single or, in a long word, change a vowel."""
    variants = set()
    for i, letter in enumerate(word):
        before, after = word[:i], word[i + 1 :]
        variants.add(before + after[:1] + letter + after[1:])
        variants.add(before + letter + letter + after)
        if after.startswith(letter):
            variants.add(before + after)
        if letter in _VOWELS and len(word) >= _LONG_WORD and 0 < i < len(word) - 1:
            variants.update(before + vowel + after for vowel in _VOWELS)
    return variants
