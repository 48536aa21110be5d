"""The rows most worth labelling: one from each cluster of the corpus, where a row weighs as much as it is in doubt.

It is k-means weighted by uncertainty, run on a sample of fixed size, so memory does not grow with the corpus.
"""

import heapq
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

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
from hf_pretrain.data.splitting import StableSample, row_key
from hf_pretrain.encoding.frozen import with_cached_vectors
from hf_pretrain.encoding.network import Network
from hf_pretrain.encoding.predictor import Predictor
from hf_pretrain.encoding.vector_cache import CachedEncoder
from hf_pretrain.inference.reviewing.sheet import Reviewed, Suggestion
from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime.answering import lacks_text
from hf_pretrain.runtime.rows import chunks_of
from hf_pretrain.storage import read_json
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.sequence import Embedding
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.tasks.task import Logits, Task
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.lineage import read_learned, read_scored

_SAMPLED_ROWS = 5000
_WEIGHTS_OF_A_SLOW_MODEL = 1_000_000  # beside its tables
_MOST_READ_ROWS, _MOST_READ_CHARACTERS = 20_000, 1_500_000  # by such a model, as when it was fine-tuned
_READ_FOR_EACH = 10  # of the rows to choose, however long they are
# Each row's doubt, of at most 1, is raised by this over the root of the labels learned. The rows that an ignorant model
# doubts are no better than others, and would teach that all it knows is wrong.
_IGNORANCE = 2.0
_USUAL_LABELS = 1000  # for a model that has no record of its rows
_MOST_TERMS = 10_000


class _Candidate(NamedTuple):
    priority: float
    key: int
    weight: float
    row: Reviewed
    vector: np.ndarray | None  # where it came with the logits


def rows_to_label(
    predictor: Predictor[Reviewed], checkpoint: Checkpoint, corpus: Source, count: int
) -> list[tuple[Reviewed, Suggestion]]:
    """Choose `count` distinct rows whose labels the checkpoint has not met, best first, each with its guess."""
    size = max(_SAMPLED_ROWS, 2 * count)
    learned = read_learned(checkpoint)
    labels = len(learned) if learned else 0 if _had_no_labels(checkpoint) else _USUAL_LABELS
    least_doubt = _IGNORANCE / (1 + labels) ** 0.5
    sample: dict[int, _Candidate] = {}
    filled = (row for row in predictor.read(corpus) if not lacks_text(row, predictor.task.settings))
    labelled = read_scored(checkpoint).union(learned or ())
    new: Iterable[Reviewed] = (row for row in filled if not labelled or row_key(row) not in labelled)
    if isinstance(predictor, Network) and _is_slow(predictor):
        new, predictor = _as_many_as_it_can_read(new, count), with_cached_vectors(predictor)
    for chunk in chunks_of(new):
        for candidate in _candidates(predictor, chunk, least_doubt):
            sample.setdefault(candidate.key, candidate)
        sample = {each.key: each for each in heapq.nlargest(size, sample.values())}
    if not sample:
        raise UserError("The corpus has no text that lacks a label: the model has met them all. Give --corpus more.")
    if len(sample) < count:
        log.info(f"The corpus has only {len(sample):,} distinct rows that are new to the model.")

    rows, doubts = [each.row for each in sample.values()], np.array([each.weight for each in sample.values()])
    # In priority sampling, a row that is lighter than the last priority also stands for those that were dropped.
    weights = doubts.clip(min(sample.values()).priority if len(sample) == size else 0)
    directions = _directions(predictor, list(sample.values()))
    chosen = [rows[i] for i in _representatives(directions, weights, doubts, count)]
    if isinstance(predictor.task, Embedding):
        return [(row, None) for row in chosen]
    key = "tags" if isinstance(predictor.task, Tagging) else "label"
    return [(row, prediction[key]) for row, prediction in zip(chosen, predictor.predict(chosen), strict=True)]


def _had_no_labels(checkpoint: Checkpoint) -> bool:
    match read_json(Path(checkpoint, "results.json")):
        case {"data": {"train_rows": 0}}:
            return True
    return False


def _is_slow(network: Network[Reviewed]) -> bool:
    return network.model.base_model.num_parameters(exclude_embeddings=True) >= _WEIGHTS_OF_A_SLOW_MODEL


def _as_many_as_it_can_read(rows: Iterable[Reviewed], count: int) -> list[Reviewed]:
    """Return a sample for a slow model to choose `count` rows from. It is much the same in each round."""
    sample = StableSample[Reviewed](_MOST_READ_ROWS, _MOST_READ_CHARACTERS, fewest_rows=_READ_FOR_EACH * count)
    for row in rows:
        sample.add(row_key(row), row)
    kept = sample.rows()
    if sample.has_dropped_rows:
        log.info(f"The model would be slow to read the whole corpus, so it chooses among {len(kept):,} of its rows.")
    return kept


def _candidates(predictor: Predictor[Reviewed], rows: list[Reviewed], least_doubt: float) -> Iterator[_Candidate]:
    """Weigh some rows. A row's key is its random draw, so neither its place nor its repeats matter."""
    vectors: Iterable[np.ndarray | None] = [None] * len(rows)
    if isinstance(predictor.task, Embedding):
        doubts = np.ones(len(rows))
    elif isinstance(predictor, Network) and isinstance(predictor.task, Classification):
        logits, found = predictor.run_with_vectors(rows)[0]
        doubts, vectors = _doubts(predictor.task, logits), map(np.copy, found)  # a view would keep the whole chunk
    else:
        doubts = _doubts(predictor.task, predictor.logits(rows))
    for row, weight, vector in zip(rows, (doubts + least_doubt).tolist(), vectors, strict=True):
        key = row_key(row)
        draw = (key % 2**32 + 1) / 2**32  # the high bits may have chosen the rows already
        yield _Candidate(weight / draw, key, weight, row, vector)


def _doubts(task: Task[Any], logits: Logits) -> np.ndarray:
    """Return for each row 1 less the margin between its two likeliest answers, at its least certain word or label."""

    def of_choices(logits: np.ndarray) -> np.ndarray:  # [choices, classes] -> [choices]
        best = np.sort(softmax(logits, axis=1), axis=1)
        return 1 - (best[:, -1] - best[:, -2])

    if isinstance(task, Tagging):
        return np.array([of_choices(own).max() for own in logits])
    if task.problem_type == "multi_label_classification":
        return 2 * expit(-np.abs(logits).min(1))
    return of_choices(logits)


def _directions(predictor: Predictor[Reviewed], sample: list[_Candidate]) -> np.ndarray | sparse.csr_matrix:
    """Return a vector of unit length for each row: its backbone's, or for a baseline its words' TF-IDF."""
    texts = [" ".join(texts_of(each.row)) for each in sample]
    if not isinstance(predictor, Network):
        return Tfidf.fit(count_words(texts), max_terms=_MOST_TERMS)[1]
    known = [each.vector for each in sample if each.vector is not None]
    vectors = normalize(np.stack(known) if known else CachedEncoder.of(predictor).vectors(texts))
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
