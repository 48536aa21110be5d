"""From text to the terms that are counted: words, their pairs, their shapes and their characters."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from hf_pretrain.data.splitting import text_key
from hf_pretrain.runtime.chinese import HAN

_NGRAM_SIZES = range(2, 6)


class Words(NamedTuple):
    """How a text is cut into words. Unless they are `whole`, a combining sign, as most Hindi vowels are, ends one."""

    whole: bool = True

    def pattern(self, text: str, punctuation: bool = True) -> re.Pattern[str]:
        """Return what matches each run of letters in `text` and, with `punctuation`, each other character."""
        return _word_pattern(self.whole and not text.isascii(), punctuation)

    def lower(self, text: str) -> str:
        return (text.replace("İ", "i") if self.whole else text).lower()  # which would leave a dot of its own

    def split(self, text: str, punctuation: bool = True) -> list[str]:
        text = self.lower(text)
        return self.pattern(text, punctuation).findall(text)


WHOLE_WORDS = Words()


@cache
def _word_pattern(with_signs: bool, punctuation: bool) -> re.Pattern[str]:
    run = rf"[^\W{HAN}]+"  # a Chinese character is a word of its own
    if with_signs:
        signs = "".join(sign for sign in map(chr, range(1 << 16)) if unicodedata.category(sign).startswith("M"))
        run += rf"(?:[{signs}\u200c\u200d]+[^\W{HAN}]*)*"
    return re.compile(rf"{run}|\S" if punctuation else run)


class Counts(NamedTuple):
    terms: list[str]
    matrix: sparse.csr_matrix  # [documents, terms]


Documents = Iterable[Iterable[str]]
Count = Callable[[Documents], Counts]  # `count` below, or that of a fitted vocabulary


def count(documents: Documents) -> Counts:
    """Count the terms of `documents`, each of which is already split into them, in alphabetical order."""
    vectorizer = CountVectorizer(analyzer=iter, dtype=np.float32)
    # scikit-learn refuses a batch without a term, so a last document has the empty one, which sorts first.
    matrix = vectorizer.fit_transform(itertools.chain(documents, [[""]]))
    return Counts(vectorizer.get_feature_names_out()[1:].tolist(), matrix[:-1, 1:])


def storable(counts: Counts, texts: Sequence[str], joins_words: Callable[[str], bool]) -> np.ndarray:
    """Return which terms may be saved: all but the pairs of tokens that only one text has, which would spell it out.

    Args:
        counts: The terms of the training documents.
        texts: The text that each document was taken from. Those that differ only in case and spacing count as one.
        joins_words: Whether a term names two tokens.
    """
    keys = {text: str(text_key([text])) for text in set(texts)}
    of_each_text = count([keys[text]] for text in texts).matrix.T @ counts.matrix  # [distinct texts, terms]
    return (of_each_text.getnnz(axis=0) > 1) | ~np.fromiter(map(joins_words, counts.terms), bool)


def bigrams(items: Sequence[str]) -> list[str]:
    return [" ".join(pair) for pair in itertools.pairwise(items)]


def word_shape(word: str) -> str:
    """Reduce a word to its runs of capitals, small letters and digits: `McCain-2008` becomes `AaAa-9`."""
    return "".join(kind for kind, _ in itertools.groupby(map(_character_kind, word)))


def _character_kind(character: str) -> str:
    if character.isdigit():
        return "9"
    if character.isupper():
        return "A"
    return "a" if character.isalpha() else character


def count_words(texts: list[str], counter: Count = count, words: Words = WHOLE_WORDS) -> Counts:
    return counter(map(words.split, texts))


def count_word_bigrams(texts: list[str], counter: Count = count, words: Words = WHOLE_WORDS) -> Counts:
    return counter(bigrams(words.split(text)) for text in texts)


def count_characters_and_bigrams(texts: list[str], counter: Count = count) -> Counts:
    return counter([*text, *bigrams(text)] for text in map(str.lower, texts))


def count_character_ngrams(texts: list[str], counter: Count = count, words: Words = WHOLE_WORDS) -> Counts:
    """Count the n-grams of 2 to 5 characters within words, ends included. For speed, each word is cut up only once."""
    found = count(words.split(text, punctuation=False) for text in texts)
    ngrams = counter(map(_character_ngrams, found.terms))
    return Counts(ngrams.terms, found.matrix @ ngrams.matrix)


def _character_ngrams(word: str) -> list[str]:
    padded = f" {word} "
    return [padded[start : start + size] for size in _NGRAM_SIZES for start in range(len(padded) - size + 1)]
