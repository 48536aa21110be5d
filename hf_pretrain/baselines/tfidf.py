"""TF-IDF as scikit-learn defines it with `sublinear_tf`, kept as a list and an array so that it needs no pickle."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from hf_pretrain.baselines.terms import Counts


@dataclass(frozen=True)
class Tfidf:
    terms: list[str]
    idf: np.ndarray  # [terms]

    @classmethod
    def fit(cls, counts: Counts, allowed: np.ndarray | None = None, max_terms: int | None = None) -> Self:
        """Keep the commonest of the terms that are `allowed` [terms], or of them all."""
        frequencies = counts.matrix.getnnz(axis=0)
        candidates = range(len(counts.terms)) if allowed is None else np.flatnonzero(allowed).tolist()
        # Ties go by spelling: in the order of their first use, the rare terms would spell out the training text.
        by_spelling = np.array(sorted(candidates, key=counts.terms.__getitem__), int)
        kept = by_spelling[np.argsort(-frequencies[by_spelling], kind="stable")[:max_terms]]
        idf = 1 + np.log((1 + counts.matrix.shape[0]) / (1 + frequencies[kept]))
        return cls([counts.terms[i] for i in kept], idf.astype(np.float32))

    @cached_property
    def ids(self) -> dict[str, int]:
        return {term: i for i, term in enumerate(self.terms)}

    def transform(self, counts: Counts) -> sparse.csr_matrix:
        """[documents, terms], each row of unit length. Unknown terms are left out."""
        ids = np.array([self.ids.get(term, -1) for term in counts.terms], np.int32)
        known = counts.matrix[:, np.flatnonzero(ids >= 0)]
        columns = ids[ids >= 0][known.indices]
        values = (1 + np.log(known.data)) * self.idf[columns]
        matrix = sparse.csr_matrix((values, columns, known.indptr), shape=(known.shape[0], len(self.terms)))
        return normalize(matrix, copy=False) if matrix.nnz else matrix
