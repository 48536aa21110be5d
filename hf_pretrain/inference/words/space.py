"""A model's words as unit vectors, and the searches of Mikolov et al. (2013) among them."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

_SCORES_AT_ONCE = 1 << 24


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12)


class WordSpace:
    """`words` come most frequent first. With `ignore_case`, a spelling stands for the most frequent of its cases."""

    def __init__(self, words: list[str], vectors: np.ndarray, ignore_case: bool) -> None:
        self.words = words
        self.vectors = unit(vectors)
        self.ignore_case = ignore_case
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, word in enumerate(words):
            self._places[self._key(word)].append(place)

    def _key(self, word: str) -> str:
        word = unicodedata.normalize("NFC", word).replace(" ", "_")  # as a phrase is listed
        return word.upper() if self.ignore_case else word  # upper, as gensim has it: ß is ss

    def places(self, word: str) -> list[int]:
        return self._places.get(self._key(word), [])

    def knows(self, *words: str) -> bool:
        return all(map(self.places, words))

    def vector(self, word: str) -> np.ndarray:
        return self.vectors[self.places(word)[0]]

    def cosines(self, targets: np.ndarray, barred: Sequence[Sequence[str]]) -> np.ndarray:
        """[targets, width] -> [targets, words], at minus infinity for the words that each target bars."""
        cosines = unit(targets) @ self.vectors.T
        for row, words in zip(cosines, barred, strict=True):
            for word in words:
                row[self.places(word)] = -np.inf
        return cosines

    def solves(self, questions: Sequence[Sequence[str]]) -> list[bool]:
        """Tell for each `a b c d` whether d is the nearest word to b - a + c, those three apart."""
        right: list[bool] = []
        batch_size = max(1, _SCORES_AT_ONCE // len(self.words))
        for start in range(0, len(questions), batch_size):
            batch = questions[start : start + batch_size]
            targets = np.stack([self.vector(b) - self.vector(a) + self.vector(c) for a, b, c, _ in batch])
            cosines = self.cosines(targets, barred=[question[:3] for question in batch])
            for question, row, best in zip(batch, cosines, cosines.argmax(1), strict=True):
                right.append(bool(row[best] > -np.inf and best in self.places(question[3])))
        return right
