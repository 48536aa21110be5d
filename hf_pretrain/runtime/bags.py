"""The sequence head over a table of word vectors, for single texts, in NumPy.

Such a model sees only which tokens and bigrams a text has, and how often. `SequenceHead.forward` in models/ is the
specification, and a test compares the two. A step of NumPy costs a microsecond or two however small it is, so the terms
of many texts are counted by sorting them all, and those of one text by Python.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from .bigrams import bigram_key, slot_of
from .inputs import PackedInputs

FILE = "bags.npz"

_TEXTS_AT_ONCE, _ROWS_AT_ONCE = 128, 256  # so that the sums, and the rows that they are made of, stay in the cache
_TERM_BITS = 32
_TINY = 1e-24  # added to a squared length
# erf(x / √2) = tanh(x p(x²)) to within 4e-6, for this polynomial p from its highest power down
_POLYNOMIAL = (1.18032835e-6, -3.20505084e-5, -1.13739855e-4, 0.0364383326, 0.797852417)
_ONE, *_ERF = (np.array(each, np.float32) for each in (1, *_POLYNOMIAL))  # arrays are quicker operands than numbers


class Terms(NamedTuple):
    """The distinct terms of each text that has any, one text after another."""

    keys: np.ndarray  # [terms]
    counts: np.ndarray  # [terms] in its text
    texts: np.ndarray  # [texts] their numbers
    starts: np.ndarray  # [texts]
    sizes: np.ndarray  # [texts]

    @classmethod
    def of(cls, keys: np.ndarray, texts: np.ndarray) -> Self:
        """Count the `keys` of each text. `texts` has the number of each key's text, in ascending order."""
        ordered = texts << _TERM_BITS | keys
        ordered.sort()
        firsts, counts = _runs(ordered)
        starts, sizes = _runs(owners := texts.take(firsts))
        keys = ordered.take(firsts) & (1 << _TERM_BITS) - 1
        return cls(keys, counts.astype(np.float32), owners.take(starts), starts, sizes)

    def tfidf(self, idf: np.ndarray) -> np.ndarray:
        return idf.take(self.keys) * (1 + np.log(self.counts))

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Give each term the sum of `values` over its text, made a trifle larger so that it can divide."""
        return (np.add.reduceat(values, self.starts) + _TINY).repeat(self.sizes)

    def sums(
        self, table: np.ndarray, rows: np.ndarray, *weights: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the numbers of some texts, with their terms' `rows` of `table` added up: [weights, texts, width]."""
        order = self.sizes.argsort(kind="stable")[::-1]
        for first in range(0, len(order), _TEXTS_AT_ONCE):  # of like size, so that they need little padding
            chosen = order[first : first + _TEXTS_AT_ONCE]
            sizes = self.sizes[chosen]
            places = self.starts[chosen, None] + np.arange(sizes[0])  # [texts, terms]
            padded, is_real = rows.take(places, mode="clip"), np.arange(sizes[0]) < sizes[:, None]
            factors = np.stack([each.take(places, mode="clip") * is_real for each in weights])
            sums, start = np.empty((len(weights), len(chosen), 1, table.shape[1]), np.float32), 0
            while start < len(chosen):
                size = sizes[start]
                part = slice(start, start := start + max(_ROWS_AT_ONCE // size, 1))
                np.matmul(factors[:, part, None, :size], table.take(padded[part, :size], 0), out=sums[:, part])
            yield self.texts[chosen], sums[:, :, 0]


@dataclass(frozen=True)
class Bags:
    """A term is a token's id, or the size of the vocabulary plus a bigram's row."""

    vectors: np.ndarray  # [vocabulary, hidden + width] a token's vector, and any from pre-training on whole texts
    rarities: np.ndarray  # [vocabulary] the IDF by which a token's vector is weighted
    center: np.ndarray  # [hidden] of the weighted means
    scale: np.ndarray  # [hidden]
    text_center: np.ndarray  # [width]
    bigram_slots: np.ndarray
    bigram_keys: np.ndarray  # [bigrams + 1] the first is for those that have no weights
    idf: np.ndarray  # [terms]
    rows: np.ndarray  # [terms] of `weights`
    weights: np.ndarray  # [rows, labels]
    combiner: np.ndarray  # [2 hidden, units] from a text's mean u and |u|. Only the units that the classifier reads.
    combiner_bias: np.ndarray
    classifier: np.ndarray  # [units + hidden + width, labels] from twice the combiner's GELU, and the two directions
    classifier_bias: np.ndarray

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            return cls(**stored)

    def save(self, path: Path) -> None:
        np.savez(path, **{each.name: getattr(self, each.name) for each in fields(self)})

    def of_one(self, ids: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Return one text's logits, and its mean vector."""
        counted = Counter([*ids, *filter(None, map(self._bigram_terms.get, map(bigram_key, ids, ids[1:])))])
        distinct = len(set(ids))
        terms, counts = np.fromiter(counted, np.intp), np.fromiter(counted.values(), np.float32)
        tokens, frequencies = terms[:distinct], np.log(counts) + _ONE
        values = frequencies * self.idf.take(terms)
        _normalize(values[:distinct])
        _normalize(values[distinct:])
        logits = values.dot(self.weights.take(self.rows.take(terms), 0))

        vectors, rarities = self.vectors.take(tokens, 0), frequencies[:distinct] * self.rarities.take(tokens)
        plain = counts[:distinct].dot(vectors) / len(ids)
        weighted = rarities.dot(vectors) / (sum(rarities.tolist()) + _TINY)
        return self._dense(plain, weighted, logits), plain[: len(self.center)]

    def of_many(self, inputs: PackedInputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the logits [texts, labels], and the mean vectors [texts, hidden]."""
        ids, texts = inputs.ids.astype(np.int64), np.arange(len(inputs)).repeat(inputs.lengths)
        keys = bigram_key(ids[:-1], ids[1:])
        rows = self.bigram_slots.take(slot_of(keys, len(self.bigram_slots)))
        [known] = ((self.bigram_keys.take(rows) == keys) & (texts[1:] == texts[:-1])).nonzero()
        tokens, bigrams = Terms.of(ids, texts), Terms.of(len(self.vectors) + rows.take(known), texts.take(known))

        logits = np.zeros((len(inputs), self.weights.shape[1]), np.float32)
        for terms in (tokens, bigrams):
            values = terms.tfidf(self.idf)
            values /= np.sqrt(terms.totals(values * values))
            for block, [sums] in terms.sums(self.weights, self.rows.take(terms.keys), values):
                logits[block] += sums

        means, rarities = np.empty((len(inputs), len(self.center)), np.float32), tokens.tfidf(self.rarities)
        shares = [each / tokens.totals(each) for each in (tokens.counts, rarities)]
        for block, (plain, weighted) in tokens.sums(self.vectors, tokens.keys, *shares):
            logits[block], means[block] = self._dense(plain, weighted, logits[block]), plain[:, : len(self.center)]
        return logits, means

    @cached_property
    def _bigram_terms(self) -> dict[int, int]:
        slots, keys = self.bigram_slots, self.bigram_keys
        rows = 1 + np.flatnonzero(slots[slot_of(keys[1:], len(slots))] == np.arange(1, len(keys)))
        return dict(zip(keys[rows].tolist(), (len(self.vectors) + rows).tolist(), strict=True))

    def _dense(self, plain: np.ndarray, weighted: np.ndarray, of_terms: np.ndarray) -> np.ndarray:
        """Add to the terms' logits those of the two means of `vectors`, for one text or for a row each."""
        hidden = len(self.center)
        read = [_normalize((weighted[..., :hidden] - self.center) / self.scale)]
        if len(self.combiner_bias):
            mean = plain[..., :hidden]
            combined = np.concatenate((mean, np.abs(mean)), -1).dot(self.combiner)
            combined += self.combiner_bias
            read.insert(0, _twice_gelu(combined))
        if len(self.text_center):
            read.append(_normalize(_normalize(plain[..., hidden:]) - self.text_center))
        logits = np.concatenate(read, -1).dot(self.classifier)
        logits += self.classifier_bias
        logits += of_terms
        return logits


def _runs(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where each run of equal values starts, and its length."""
    [bounds] = np.concatenate(([len(values) > 0], values[1:] != values[:-1], [True])).nonzero()
    return bounds[:-1], bounds[1:] - bounds[:-1]


def _normalize(vectors: np.ndarray) -> np.ndarray:
    """Bring a vector, or each row, to unit length in place."""
    if vectors.ndim == 1:
        vectors *= (float(vectors.dot(vectors)) + _TINY) ** -0.5
    else:
        vectors *= (np.vecdot(vectors, vectors)[:, None] + _TINY) ** -0.5
    return vectors


def _twice_gelu(values: np.ndarray) -> np.ndarray:
    """Return x (1 + erf(x / √2)). NumPy has no erf."""
    squares = values * values
    result = squares * _ERF[0]
    for coefficient in _ERF[1:-1]:
        result += coefficient
        result *= squares
    result += _ERF[-1]
    result *= values
    np.tanh(result, result)
    result += _ONE
    result *= values
    return result
