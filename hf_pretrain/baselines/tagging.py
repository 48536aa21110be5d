"""Each word is classified by its spelling and the two words to either side."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from hf_pretrain.baselines.baseline import Baseline
from hf_pretrain.baselines.linear import fit_svm
from hf_pretrain.baselines.terms import count, storable, word_shape
from hf_pretrain.baselines.tfidf import Tfidf
from hf_pretrain.data.readers.examples import TaggedSentence
from hf_pretrain.models.base import IGNORED
from hf_pretrain.tasks.tagging import Tagging

_SVM_C = 3.0
_MAX_WEIGHTS = 30_000_000  # beyond these, the rarest terms are left out


class TaggingBaseline(Baseline[TaggedSentence]):
    task: Tagging

    @classmethod
    def fit(cls, task: Tagging, rows: list[TaggedSentence]) -> Self:
        counts = count(_terms(rows))
        sentences = [text for row in rows for text in [" ".join(row.words)] * len(row.words)]
        # A neighbour that was seen once gets the very weights of the word beside it, and so names a pair too.
        allowed = storable(counts, sentences, lambda term: term.startswith(("bigram", "word-", "word+")))
        tfidf, features = Tfidf.fit(counts, allowed, max_terms=_MAX_WEIGHTS // len(task.classes))
        ids = np.array([i for row_ids in task.label_ids(rows) for i in row_ids])
        labelled = ids != IGNORED
        targets = ids[labelled, None] == np.arange(len(task.classes))
        linear = fit_svm(features[labelled], targets, _SVM_C)
        return cls(task, {"window": tfidf}, linear)

    def logits(self, rows: list[TaggedSentence]) -> list[np.ndarray]:
        logits = self.linear(self.vocabularies["window"].transform(_terms(rows)))
        ends = np.cumsum([len(row.words) for row in rows])
        return np.split(logits, ends[:-1])


def _terms(rows: list[TaggedSentence]) -> Iterator[list[str]]:
    """Yield the terms that describe each word of `rows`."""
    for row in rows:
        padded = ["", "", *map(str.lower, row.words), "", ""]
        for position, word in enumerate(row.words):
            far_left, left, own, right, far_right = padded[position : position + 5]
            yield [
                f"word-2 {far_left}",
                f"word-1 {left}",
                f"word {own}",
                f"word+1 {right}",
                f"word+2 {far_right}",
                f"bigram-1 {left} {own}",
                f"bigram+1 {own} {right}",
                f"prefix {own[:3]}",
                f"suffix {own[-3:]}",
                f"shape {word_shape(word)}",
            ]
