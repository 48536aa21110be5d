"""The known words that are spelt most like an unknown one, whose vectors can stand in for its own."""

import numpy as np

_LENGTHS = (3, 5)  # of the character n-grams
_MOST = 10
_VOWELS, _LONG_WORD = "aeiou", 7
_SHARPNESS = 4  # the power of its likeness by which a word counts


class Lookalikes:
    """Likeness is the cosine of two words' n-grams under TF-IDF, and 1 for a slip of the fingers."""

    def __init__(self, words: list[str]) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer

        self.vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=_LENGTHS, dtype=np.float32)
        self.ngrams = self.vectorizer.fit_transform(words).T.tocsr()  # [n-grams, words]
        self.places = {word.lower(): place for place, word in reversed(list(enumerate(words)))}

    def of(self, word: str) -> tuple[np.ndarray, np.ndarray]:
        """Their places, the likest first, and their likenesses. Both are empty if no word has an n-gram of it."""
        likeness = (self.vectorizer.transform([word]) @ self.ngrams).toarray()[0]
        if meant := [self.places[spelling] for spelling in _slips(word.lower()) if spelling in self.places]:
            likeness[min(meant)] = 1  # the most frequent
        places = np.flatnonzero(likeness)
        places = places[np.argsort(-likeness[places], kind="stable")[:_MOST]]
        return places, likeness[places]


def weights(likeness: np.ndarray) -> np.ndarray:
    return likeness**_SHARPNESS / (likeness**_SHARPNESS).sum()


def _slips(word: str) -> set[str]:
    """With two letters swapped, a letter doubled, a double letter made single or, in a long word, a vowel changed."""
    spellings = set()
    for i, letter in enumerate(word):
        before, after = word[:i], word[i + 1 :]
        spellings.add(before + after[:1] + letter + after[1:])
        spellings.add(before + letter + letter + after)
        if after.startswith(letter):
            spellings.add(before + after)
        if letter in _VOWELS and len(word) >= _LONG_WORD and 0 < i < len(word) - 1:
            spellings.update(before + vowel + after for vowel in _VOWELS)
    return spellings
