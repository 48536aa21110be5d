"""The labels most likely to be wrong. Each fold of the rows is judged by a linear model of the other folds."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import yaml
from scipy import sparse

from hf_pretrain.baselines.tagging import TaggingBaseline
from hf_pretrain.baselines.terms import count_character_ngrams, count_words
from hf_pretrain.baselines.tfidf import Tfidf
from hf_pretrain.data.readers.examples import TaggedSentence, TextExample, texts_of
from hf_pretrain.data.readers.texts import read_texts
from hf_pretrain.data.sources import Source
from hf_pretrain.data.splitting import row_key
from hf_pretrain.encoding.network import Network, open_network
from hf_pretrain.encoding.predictor import Predictor
from hf_pretrain.encoding.vector_cache import CachedEncoder
from hf_pretrain.finetuning.convex import LINKS, Block, fit_linear
from hf_pretrain.finetuning.splits import as_reviewed
from hf_pretrain.inference.reviewing.sheet import Reviewed, Suggestion
from hf_pretrain.messages import UserError, log
from hf_pretrain.models.base import IGNORED
from hf_pretrain.storage import read_json
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.sequence import Embedding
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.training.checkpoint import Checkpoint, checkpoint_fingerprint, is_family
from hf_pretrain.training.lineage import read_learned

_FOLDS = 5
_MOST_TERMS = 50_000

Verdict = tuple[float, Reviewed, Suggestion]  # how much likelier the best other answer is than the row's label


def doubtful_rows(
    predictor: Predictor[Reviewed], checkpoint: Checkpoint, train: Source, count: int
) -> list[tuple[Reviewed, Suggestion]]:
    """Return the `count` rows whose labels are least believed, each with the guess of the model that judged it."""
    settings = replace(predictor.task.settings, glue=None)
    if isinstance(predictor.task, Tagging):
        sentences = as_reviewed([row for row in Tagging.read(train, settings) if row.tags])
        _require_enough(sentences)
        verdicts = _judge_tags(Tagging.learn(settings, sentences), sentences)
    else:
        pair = True if settings.task == "nli" else settings.pair
        given = read_texts(train, settings.reading, label="class", pair=pair, labelled=True, with_records=True)
        rows = as_reviewed([row for row in given if row.label is not None])
        _require_enough(rows)
        task = Classification.learn(settings, rows)
        _require_enough(rows := task.trainable(rows))
        verdicts = _judge_classes(task, rows, _unspoilt(predictor, checkpoint, set(map(row_key, rows))))
    return [(row, suggestion) for _, row, suggestion in sorted(verdicts, key=lambda each: -each[0])[:count]]


def _require_enough(rows: list[TextExample] | list[TaggedSentence]) -> None:
    if (distinct := len(set(map(row_key, rows)))) < _FOLDS:
        raise UserError(f"Only {distinct} distinct rows have a label, and checking takes {_FOLDS}. Label more first.")


def _folds(rows: list[TextExample] | list[TaggedSentence], strata: list[list[str]]) -> np.ndarray:
    """Return each row's fold. Repeats of a text share theirs, and each fold has its part of every class."""
    keys = list(map(row_key, rows))
    in_order = dict.fromkeys(key for _, key in sorted(zip(strata, keys, strict=True)))
    fold_of = {key: place % _FOLDS for place, key in enumerate(in_order)}
    return np.array([fold_of[key] for key in keys])


def _margins(logits: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Return by how much each row's best other class beats its `given` one, which is a mask like `logits`."""
    return np.where(given, -np.inf, logits).max(1) - (logits * given).sum(1)


def _judge_classes(task: Classification, rows: list[TextExample], network: Network[Reviewed] | None) -> list[Verdict]:
    rows = sorted(rows, key=row_key)  # the fit searches on its first rows, which must not be all of one class
    sides = [[texts_of(row)[side] for row in rows] for side in range(1 + any(row.pair for row in rows))]
    features: list[np.ndarray | sparse.csr_array] = []
    for count_terms in (count_words, count_character_ngrams):
        each_side = [Tfidf.fit(count_terms(texts), max_terms=_MOST_TERMS)[1] for texts in sides]
        features.append(sparse.csr_array(sparse.hstack(each_side)))
    if network is not None:
        u, *second = map(CachedEncoder.of(network).vectors, sides)
        features += [u, *(part for v in second for part in (v, np.abs(u - v), u * v))]

    targets, folds = task.indicators(task.label_ids(rows)), _folds(rows, list(map(task.stratum, rows)))
    logits = np.zeros_like(targets)
    for fold in range(_FOLDS):
        seen, held = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        fit = fit_linear([Block(values[seen]) for values in features], targets[seen], LINKS[str(task.problem_type)])
        logits[held] = fit.bias + sum(values[held] @ own for values, own in zip(features, fit.weights, strict=True))
    doubts = (logits * (1 - 2 * targets)).max(1) if task.multi_label else _margins(logits, targets > 0)
    return list(zip(doubts.tolist(), rows, map(task.guess, task.decode(rows, logits)), strict=True))  # type: ignore[arg-type]


def _judge_tags(task: Tagging, rows: list[TaggedSentence]) -> list[Verdict]:
    """Judge each sentence by its least believed tag."""
    verdicts: list[Verdict] = []
    folds = _folds(rows, [[] for _ in rows])
    for fold in range(_FOLDS):
        seen, held = ([rows[i] for i in np.flatnonzero(side)] for side in (folds != fold, folds == fold))
        logits = TaggingBaseline.fit(task, seen).logits(held)
        for row, own, ids, guess in zip(held, logits, task.label_ids(held), task.decode(held, logits), strict=True):
            margins = _margins(own, np.equal.outer(ids, range(len(task.classes))))
            verdicts.append((margins.max(where=np.not_equal(ids, IGNORED), initial=-np.inf), row, guess["tags"]))
    return verdicts


def _unspoilt(predictor: Predictor[Reviewed], checkpoint: Checkpoint, keys: set[int]) -> Network[Reviewed] | None:
    """Return a network whose backbone was not tuned on these rows: this one, or else the one that it started from."""
    if not isinstance(predictor, Network):
        return None
    learned = read_learned(checkpoint)
    if isinstance(predictor.task, Embedding) if learned is None else learned.isdisjoint(keys):
        return predictor
    # A run records only the name of its start, and a hash of it.
    name = str((read_json(Path(checkpoint, "results.json")) or {}).get("base_model"))
    recorded = (read_json(Path(checkpoint, "run.json")) or {}).get("identity", {}).get("--model")
    for start in (name, Path(checkpoint).resolve().parent / name):
        if not is_family(start) and checkpoint_fingerprint(start) == recorded:
            return _unspoilt(open_network(start, None), start, keys)
    recipe = Path(checkpoint, "recipe.yaml")
    if recipe.is_file() and yaml.safe_load(recipe.read_bytes()).get("training", {}).get("freeze_backbone"):
        return predictor
    log.info(f"{checkpoint} may have learned these labels, so only their words judge them. An encoder would add to it.")
    return None
