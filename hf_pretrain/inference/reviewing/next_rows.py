"""The rows most worth labelling: one from each cluster of the corpus, where a row weighs as much as it is in doubt.

It is k-means weighted by uncertainty, run on a sample of fixed size, so memory does not grow with the corpus.
"""

import heapq
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import normalize

from hf_pretrain.baselines.terms import count_words
from hf_pretrain.baselines.tfidf import Tfidf
from hf_pretrain.data.readers.examples import texts_of
from hf_pretrain.data.sources import Source
from hf_pretrain.data.splitting import row_key
from hf_pretrain.encoding.network import Network
from hf_pretrain.encoding.predictor import Predictor
from hf_pretrain.encoding.vector_cache import VectorCache
from hf_pretrain.inference.reviewing.sheet import Reviewed, Suggestion
from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime.answering import lacks_text
from hf_pretrain.runtime.rows import chunks_of
from hf_pretrain.tasks.sequence import Embedding
from hf_pretrain.tasks.tagging import Tagging

_SAMPLED_ROWS = 5000
_LEAST_DOUBT = 1e-6  # so that a model that is sure of everything still gets varied rows
_MOST_TERMS = 10_000


class _Candidate(NamedTuple):
    priority: float
    key: int
    weight: float
    row: Reviewed


def rows_to_label(
    predictor: Predictor[Reviewed], corpus: Source, count: int, learned: frozenset[int]
) -> list[tuple[Reviewed, Suggestion]]:
    """Choose `count` distinct rows whose keys are not among `learned`, best first, each with the model's guess."""
    size = max(_SAMPLED_ROWS, 2 * count)
    sample: dict[int, _Candidate] = {}
    for candidates in _candidates(predictor, corpus, learned):
        for candidate in candidates:
            sample.setdefault(candidate.key, candidate)
        sample = {each.key: each for each in heapq.nlargest(size, sample.values())}
    if not sample:
        raise UserError("The corpus has no text that the model has not learned already. Give --corpus more of it.")
    if len(sample) < count:
        log.info(f"The corpus has only {len(sample):,} distinct rows that are new to the model.")

    rows, doubts = [each.row for each in sample.values()], np.array([each.weight for each in sample.values()])
    # In priority sampling, a row that is lighter than the last priority also stands for those that were dropped.
    weights = doubts.clip(min(sample.values()).priority if len(sample) == size else 0)
    chosen = [rows[i] for i in _representatives(_directions(predictor, rows), weights, doubts, count)]
    if isinstance(predictor.task, Embedding):
        return [(row, None) for row in chosen]
    key = "tags" if isinstance(predictor.task, Tagging) else "label"
    return [(row, prediction[key]) for row, prediction in zip(chosen, predictor.predict(chosen), strict=True)]


def _candidates(predictor: Predictor[Reviewed], corpus: Source, learned: frozenset[int]) -> Iterator[list[_Candidate]]:
    """Weigh each chunk's new rows. A row's key is its random draw, so neither its place nor its repeats matter."""
    for chunk in chunks_of(predictor.read(corpus)):
        keyed = {row_key(row): row for row in reversed(chunk) if not lacks_text(row, predictor.task.settings)}
        if new := {key: row for key, row in keyed.items() if key not in learned}:
            weights = _doubts(predictor, list(new.values())).clip(_LEAST_DOUBT).tolist()
            yield [
                _Candidate(weight * 2**64 / (key + 1), key, weight, row)
                for (key, row), weight in zip(new.items(), weights, strict=True)
            ]


def _doubts(predictor: Predictor[Reviewed], rows: list[Reviewed]) -> np.ndarray:
    """Return for each row 1 less the margin between its two likeliest answers, at its least certain word or label."""

    def of_choices(logits: np.ndarray) -> np.ndarray:  # [choices, classes] -> [choices]
        best = np.sort(softmax(logits, axis=1), axis=1)
        return 1 - (best[:, -1] - best[:, -2])

    if isinstance(predictor.task, Embedding):
        return np.ones(len(rows))
    logits = predictor.logits(rows)
    if isinstance(predictor.task, Tagging):
        return np.array([of_choices(own).max() for own in logits])
    if predictor.task.problem_type == "multi_label_classification":
        return 2 * expit(-np.abs(logits).min(1))
    return of_choices(logits)


def _directions(predictor: Predictor[Reviewed], rows: list[Reviewed]) -> np.ndarray | sparse.csr_matrix:
    """Return a vector of unit length for each row: its backbone's, or for a baseline its words' TF-IDF."""
    texts = [" ".join(texts_of(row)) for row in rows]
    if not isinstance(predictor, Network):
        return Tfidf.fit(count_words(texts), max_terms=_MOST_TERMS)[1]
    vectors = normalize(VectorCache(predictor)(texts))
    return normalize(vectors - vectors.mean(0))


def _representatives(
    directions: np.ndarray | sparse.csr_matrix, weights: np.ndarray, doubts: np.ndarray, count: int
) -> list[int]:
    """Return the number of a central and doubtful row of each of `count` clusters, the heaviest cluster's first."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # distinct texts may share a vector
        means = KMeans(min(count, len(weights)), n_init=1, random_state=0).fit(directions, sample_weight=weights)
    chosen = []
    for cluster in np.argsort(-np.bincount(means.labels_, weights), kind="stable"):
        if len(members := np.flatnonzero(means.labels_ == cluster)):
            closeness = directions[members] @ means.cluster_centers_[cluster]
            chosen.append(int(members[np.argmax(closeness * np.sqrt(doubts[members]))]))
    return list(dict.fromkeys([*chosen, *np.argsort(-doubts, kind="stable").tolist()]))[:count]
