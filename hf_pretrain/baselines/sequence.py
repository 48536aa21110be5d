"""Classes or a number for a text or a pair. Two texts u and v are given as (u, v, |u - v|, u * v) and their cosine."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from hf_pretrain.baselines import terms
from hf_pretrain.baselines.baseline import Baseline
from hf_pretrain.baselines.linear import fit_ridge, fit_svm
from hf_pretrain.baselines.tfidf import Tfidf
from hf_pretrain.data.readers.examples import TextExample
from hf_pretrain.runtime import chinese
from hf_pretrain.runtime.familiarity import Familiarity, directions
from hf_pretrain.runtime.inputs import Counts
from hf_pretrain.runtime.runner import Abstainer
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.regression import Regression
from hf_pretrain.tasks.sequence import SequenceTask
from hf_pretrain.training.checkpoint import Checkpoint


class Block(NamedTuple):
    """One kind of term. A text's TF-IDF vector of them has the length `norm`."""

    count_terms: Callable[[list[str], terms.Count], terms.Counts]
    norm: float
    joins_words: Callable[[str], bool] = lambda term: False


def _word_blocks(words: terms.Words, prefix: str) -> dict[str, Block]:
    return {
        f"{prefix}words": Block(partial(terms.count_words, words=words), norm=1.0),
        f"{prefix}word bigrams": Block(
            partial(terms.count_word_bigrams, words=words), 0.5, joins_words=lambda term: True
        ),
        f"{prefix}character n-grams": Block(partial(terms.count_character_ngrams, words=words), norm=1.0),
    }


# A saved baseline names its blocks, so a block that changes needs a new name.
BLOCKS = {
    **_word_blocks(terms.Words(whole=False), ""),
    **_word_blocks(terms.WHOLE_WORDS, "whole "),
    "characters and bigrams": Block(
        terms.count_characters_and_bigrams, norm=1.5, joins_words=lambda term: len(term) > 1
    ),
}

# The SVM's C. A pair has four times the features, and a label of its own needs a margin above 0, not just the best.
_C_FOR_ONE_TEXT = 0.5
_C_FOR_PAIRS = 0.1
_C_FOR_MULTI_LABEL = 2.0
_CHINESE_FRACTION = 0.3  # of the characters, above which the text is Chinese
_MAX_CHARACTERS_FOR_NGRAMS = 20_000_000  # of training text. Each costs about a hundred bytes while the model is fitted.
_MAX_WEIGHTS = 30_000_000  # beyond these, the rarest terms are left out


class SequenceBaseline(Baseline[TextExample]):
    task: SequenceTask

    def logits(self, rows: list[TextExample]) -> np.ndarray:
        texts = _texts(rows, self.pair)
        blocks = [
            _block(name, tfidf.weigh(BLOCKS[name].count_terms(texts, tfidf.count)), self.pair)
            for name, tfidf in self.vocabularies.items()
        ]
        return self.linear(sparse.hstack(blocks, "csr"))


@dataclass
class ClassificationBaseline(SequenceBaseline, Abstainer[TextExample]):
    task: Classification
    checkpoint: Checkpoint | None = None
    familiarity: Familiarity | None = None

    @classmethod
    def fit(cls, task: Classification, rows: list[TextExample], calibrated: bool = True) -> Self:
        vocabularies, features = _fit_features(task, rows)
        targets = task.indicators(task.label_ids(rows)).astype(bool)
        c = _C_FOR_PAIRS if task.settings.pair else _C_FOR_ONE_TEXT
        linear = fit_svm(features, targets, _C_FOR_MULTI_LABEL if task.multi_label else c, task.multi_label, calibrated)
        return cls(task, vocabularies, linear, pair=bool(task.settings.pair))

    def run_with_vectors(self, rows: list[TextExample]) -> tuple[tuple[np.ndarray, np.ndarray], Counts]:
        """A row's vector is the direction of its logits, and two shares that those do not show.

        One is of its terms that TF-IDF drops as unknown. The other is of Chinese characters: a model that counts
        characters knows every Latin letter, and so all of an English text.
        """
        (logits, counts), (name, tfidf) = self.run(rows), next(iter(self.vocabularies.items()))
        known, every = (
            np.asarray(BLOCKS[name].count_terms(_texts(rows, self.pair), count).matrix.sum(1))
            .reshape(-1, len(rows))  # [sides, rows]
            .sum(0)
            for count in (tfidf.count, terms.count)
        )
        in_chinese = [chinese.census(row.text).fraction for row in rows]
        return (logits, np.column_stack([directions(logits), 1 - known / every.clip(1), in_chinese])), counts


class RegressionBaseline(SequenceBaseline):
    task: Regression

    @classmethod
    def fit(cls, task: Regression, rows: list[TextExample]) -> Self:
        vocabularies, features = _fit_features(task, rows)
        linear = fit_ridge(features, np.array([row.label for row in rows], float))
        return cls(task, vocabularies, linear, pair=bool(task.settings.pair))


def _texts(rows: list[TextExample], pair: bool) -> list[str]:
    """Return the rows' first texts and then, for pairs, their second ones."""
    texts = [row.text for row in rows]
    if pair:
        texts += [row.pair or "" for row in rows]
    return texts


def _fit_features(task: SequenceTask, rows: list[TextExample]) -> tuple[dict[str, Tfidf], sparse.csr_matrix]:
    """Choose the kinds of terms and fit a vocabulary of each. Return those, and the features of `rows`."""
    pair = bool(task.settings.pair)
    texts = _texts(rows, pair)
    if chinese.census("".join(texts[:1000])).fraction > _CHINESE_FRACTION:
        names = ["characters and bigrams"]
    elif sum(map(len, texts)) > _MAX_CHARACTERS_FOR_NGRAMS:
        names = ["whole words", "whole word bigrams"]
    else:
        names = ["whole words", "whole word bigrams", "whole character n-grams"]
    weights_per_term = len(task.classes) * (4 if pair else 1)
    max_terms = _MAX_WEIGHTS // (weights_per_term * len(names))
    vocabularies, blocks = {}, []
    for name in names:
        counts = BLOCKS[name].count_terms(texts, terms.count)
        allowed = terms.storable(counts, texts, BLOCKS[name].joins_words)
        vocabularies[name], vectors = Tfidf.fit(counts, allowed, max_terms)
        blocks.append(_block(name, vectors, pair))
    return vocabularies, sparse.hstack(blocks, "csr")


def _block(name: str, vectors: sparse.csr_matrix, pair: bool) -> sparse.csr_matrix:
    """Return the features of each row from the `vectors` of its one or two texts."""
    if pair:
        rows = vectors.shape[0] // 2
        u, v = vectors[:rows], vectors[rows:]
        product = u.multiply(v)
        cosine = sparse.csr_matrix(product.sum(axis=1))
        vectors = sparse.hstack([u, v, abs(u - v), product, cosine], "csr")
    return vectors * BLOCKS[name].norm
