"""From text to the terms that are counted: words, their pairs, their shapes and their characters."""

import itertools
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hf_pretrain.data.chinese import HAN
from hf_pretrain.data.splitting import text_key

WORD = re.compile(rf"[^\W{HAN}]+|\S")  # a run of letters, or one mark or Chinese character

_LETTERS = re.compile(rf"[^\W{HAN}]+")
_NGRAM_SIZES = range(2, 6)


class Counts(NamedTuple):
    terms: list[str]
    matrix: sparse.csr_matrix  # [documents, terms]


def count(documents: Iterable[Iterable[str]]) -> Counts:
    """Unlike scikit-learn's CountVectorizer, this accepts documents that are all empty, as a batch may be."""
    ids: dict[str, int] = defaultdict(itertools.count().__next__)
    columns = array("i")
    ends = [0]
    for document in documents:
        columns.extend(map(ids.__getitem__, document))
        ends.append(len(columns))
    ones = np.ones(len(columns), np.float32)
    matrix = sparse.csr_matrix((ones, np.array(columns), ends), shape=(len(ends) - 1, len(ids)))
    matrix.sum_duplicates()
    return Counts(list(ids), matrix)


def storable(counts: Counts, texts: Sequence[str], joins_words: Callable[[str], bool]) -> np.ndarray:
    """Return [terms]: false for a term that `joins_words` and that only one text has, since such terms spell it out.

    `texts` has the text that each document was taken from. Those that differ only in case and spacing are one.
    """
    keys = {text: str(text_key([text])) for text in set(texts)}
    of_each_text = count([keys[text]] for text in texts).matrix.T @ counts.matrix  # [distinct texts, terms]
    return (of_each_text.getnnz(axis=0) > 1) | ~np.fromiter(map(joins_words, counts.terms), bool)


def split_words(text: str) -> list[str]:
    return WORD.findall(text.lower())


def bigrams(items: Sequence[str]) -> list[str]:
    return [" ".join(pair) for pair in itertools.pairwise(items)]


def word_shape(word: str) -> str:
    """`McCain-2008` is `AaAa-9`."""
    return "".join(kind for kind, _ in itertools.groupby(map(_character_kind, word)))


def _character_kind(character: str) -> str:
    if character.isdigit():
        return "9"
    if character.isupper():
        return "A"
    return "a" if character.isalpha() else character


def count_words(texts: list[str]) -> Counts:
    return count(map(split_words, texts))


def count_word_bigrams(texts: list[str]) -> Counts:
    return count(bigrams(split_words(text)) for text in texts)


def count_characters_and_bigrams(texts: list[str]) -> Counts:
    return count([*text, *bigrams(text)] for text in map(str.lower, texts))


def count_character_ngrams(texts: list[str]) -> Counts:
    """Of 2 to 5 characters within a word, its ends included. Each distinct word is cut up once."""
    words = count(_LETTERS.findall(text.lower()) for text in texts)
    ngrams = count(map(_character_ngrams, words.terms))
    return Counts(ngrams.terms, words.matrix @ ngrams.matrix)


def _character_ngrams(word: str) -> list[str]:
    padded = f" {word} "
    return [padded[start : start + size] for size in _NGRAM_SIZES for start in range(len(padded) - size + 1)]
