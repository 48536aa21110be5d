"""scikit-learn's TF-IDF with `sublinear_tf`, kept as a list and an array so that it needs no pickle."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer

from hf_pretrain.baselines.terms import Counts, Documents


@dataclass(frozen=True)
class Tfidf:
    terms: list[str]  # the commonest first
    idf: np.ndarray  # [terms]

    @classmethod
    def fit(
        cls, counts: Counts, allowed: np.ndarray | None = None, max_terms: int | None = None
    ) -> tuple[Self, sparse.csr_matrix]:
        """Choose the terms and find their inverse document frequencies. Return those, and the documents' vectors.

        Args:
            counts: The terms of the training documents.
            allowed: Whether each of those terms may be kept. By default all may.
            max_terms: The most that are kept. The rarest are left out.
        """
        idf = TfidfTransformer().fit(counts.matrix).idf_ if counts.terms else np.zeros(0)
        # Ties stay in alphabetical order: in the order of their first use, rare terms would spell out the text.
        order = np.argsort(idf, kind="stable")
        kept = (order if allowed is None else order[allowed[order]])[:max_terms]
        tfidf = cls([counts.terms[i] for i in kept], idf[kept].astype(np.float32))
        return tfidf, tfidf.weigh(Counts(tfidf.terms, counts.matrix[:, kept]))

    @cached_property
    def ids(self) -> dict[str, int]:
        return {term: i for i, term in enumerate(self.terms)}

    @cached_property
    def _vectorizer(self) -> CountVectorizer:
        return CountVectorizer(analyzer=iter, vocabulary=self.ids or [""], dtype=np.float32)  # it refuses to have none

    def count(self, documents: Documents) -> Counts:
        """Count the known terms of `documents`, each of which is already split into terms."""
        return Counts(self.terms, self._vectorizer.transform(documents)[:, : len(self.terms)])

    def weigh(self, counts: Counts) -> sparse.csr_matrix:
        """Turn `counts` of the known terms into vectors [documents, terms] of unit length."""
        if not counts.matrix.nnz:
            return counts.matrix
        transformer = TfidfTransformer(sublinear_tf=True)
        transformer.idf_ = self.idf
        return transformer.transform(counts.matrix, copy=False)

    def transform(self, documents: Documents) -> sparse.csr_matrix:
        return self.weigh(self.count(documents))
