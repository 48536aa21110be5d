"""The sequence head over a table of word vectors, for single texts, in NumPy and with no padding.

Such a model sees only which tokens and bigrams a text has, and how often. `SequenceHead.forward` in models/ is the
specification, and a test compares the two. A step costs about a microsecond whatever its size, so there are few.
"""

from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from .inputs import PackedInputs

FILE = "bags.npz"

_TOKENS_AT_ONCE = 2048  # so that their rows stay in the processor's cache
_TINY = np.array(1e-24, np.float32)  # added to a squared length. An array is a quicker operand than a number.
_ONE = np.array(1, np.float32)
# erf(x / √2) = tanh(x p(x²)) as closely as float32 can tell, for this polynomial p from its highest power down
_POLYNOMIAL = (1.817787e-9, -1.33986198e-7, 3.97806232e-6, -5.53105202e-5, -3.28566941e-5, 0.0363337921, 0.797884531)
_ERF = [np.array(each, np.float32) for each in _POLYNOMIAL]


class Bags(NamedTuple):
    """A term is a token's id, or the size of the vocabulary plus a bigram's place in `bigrams`."""

    vectors: np.ndarray  # [vocabulary, hidden]
    rarities: np.ndarray  # [vocabulary] the IDF by which a token's vector is weighted
    center: np.ndarray  # [hidden] of the weighted means
    scale: np.ndarray  # [hidden]
    text_vectors: np.ndarray  # [vocabulary, width] from pre-training on whole texts; the width may be 0
    text_center: np.ndarray  # [width]
    bigrams: np.ndarray  # [bigrams + 1] the sorted `bigram_keys`, and last one above all, for every other bigram
    idf: np.ndarray  # [terms]
    rows: np.ndarray  # [terms] of `weights`
    weights: np.ndarray  # [rows, labels]
    combiner: np.ndarray  # [2 hidden, 2 hidden] from a text's mean u and |u|
    combiner_bias: np.ndarray
    classifier: np.ndarray  # [3 hidden + width, labels] from twice the combiner's GELU, and the two directions
    classifier_bias: np.ndarray

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as stored:
            return cls(*(stored[name] for name in cls._fields))

    def save(self, path: Path) -> None:
        np.savez(path, **self._asdict())

    def outputs(self, tokens: PackedInputs, with_vectors: bool) -> np.ndarray:
        """Return the logits [texts, labels], and `with_vectors` each text's mean vector after them."""
        if len(tokens) == 1:
            logits, means = self._forward(*self._sums(tokens.ids[None]))
        else:
            order = tokens.lengths.argsort(kind="stable")
            lengths, starts, ids = tokens.lengths[order], tokens.bounds[order], tokens.ids
            changes = np.flatnonzero(np.diff(lengths, prepend=0, append=0)).tolist()
            parts = []
            for first, end in pairwise(changes):  # the texts of one length
                positions, step = np.arange(lengths[first]), max(_TOKENS_AT_ONCE // lengths[first], 1)
                same = ids.take(starts[first:end, None] + positions)
                parts += [self._sums(same[start : start + step]) for start in range(0, len(same), step)]
            found, places = self._forward(*map(np.concatenate, zip(*parts, strict=True))), order.argsort()
            logits, means = found[0].take(places, 0), found[1].take(places, 0) if with_vectors else found[1]
        return np.hstack([logits, means]) if with_vectors else logits

    def _sums(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Add up the rows of texts of one length, `ids` [texts, tokens].

        Return their plain and weighted means [texts, 2, hidden], the sums of their `text_vectors` [texts, 1, width],
        and the logits of their terms [texts, 1, labels].
        """
        (texts, length), size = ids.shape, len(self.vectors)
        terms = np.empty((texts, 2, length), np.int64)  # the tokens, and each with the one before it
        tokens, bigrams = terms[:, 0], terms[:, 1]
        tokens[:], bigrams[:, 0] = ids, -1
        bigrams[:, 1:] = bigram_keys(tokens[:, :-1], tokens[:, 1:], size)
        terms.sort()
        places = self.bigrams.searchsorted(bigrams)
        places[self.bigrams.take(places) != bigrams] = len(self.bigrams) - 1
        frequencies = _frequencies(terms)
        np.add(places, size, out=bigrams)

        values = frequencies * self.idf.take(terms)
        values /= _lengths(values)
        logits = values.reshape(texts, 1, -1) @ self.weights.take(self.rows.take(terms.reshape(texts, -1)), 0)

        shares = frequencies  # of each token in the two means
        np.multiply(frequencies[:, 0], self.rarities.take(tokens), out=shares[:, 1])
        shares[:, 0] = 1
        text_sums = shares[:, :1] @ self.text_vectors.take(tokens, 0)
        shares /= np.add.reduce(shares, 2, keepdims=True, initial=1e-24)
        return shares @ self.vectors.take(tokens, 0), text_sums, logits

    def _forward(self, means: np.ndarray, text_sums: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        plain = means[:, 0]
        hidden = np.concatenate((plain, np.abs(plain)), 1).dot(self.combiner)
        hidden += self.combiner_bias
        read = [_twice_gelu(hidden), _unit((means[:, 1] - self.center) / self.scale)]
        if text_sums.size:
            read.append(_unit(_unit(text_sums[:, 0]) - self.text_center))
        total = np.concatenate(read, 1).dot(self.classifier)
        total += self.classifier_bias
        total += logits[:, 0]
        return total, plain


def bigram_keys(previous: np.ndarray, ids: np.ndarray, vocabulary: int) -> np.ndarray:
    return previous * vocabulary + ids


def _frequencies(terms: np.ndarray) -> np.ndarray:
    """Give the first of each run of equal terms 1 + log(its length), and the others 0. Each row is apart."""
    flat = terms.reshape(-1)
    is_first = np.empty(len(flat) + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=is_first[1:-1])
    is_first[:: terms.shape[-1]] = True
    [bounds] = is_first.nonzero()
    frequencies = np.zeros(terms.shape, np.float32)
    frequencies.put(bounds[:-1], np.log(bounds[1:] - bounds[:-1], dtype=np.float32) + _ONE)
    return frequencies


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(vectors, vectors) + _TINY)[..., None]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / _lengths(vectors)


def _twice_gelu(values: np.ndarray) -> np.ndarray:
    """Return x (1 + erf(x / √2)). NumPy has no erf."""
    squares = values * values
    result = squares * _ERF[0]
    for coefficient in _ERF[1:-1]:
        result += coefficient
        result *= squares
    result += _ERF[-1]
    result *= values
    np.tanh(result, out=result)
    result += _ONE
    result *= values
    return result
