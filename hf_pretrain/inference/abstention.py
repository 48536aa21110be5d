"""Scoring abstention on labelled rows, some of which are of no class that the model knows."""

from collections.abc import Iterable

import numpy as np

from hf_pretrain.data.readers.examples import TextExample
from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime.rows import chunks_of
from hf_pretrain.runtime.runner import Abstainer
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.training.results import Results


def score_abstention(
    classifier: Abstainer[TextExample], rows: Iterable[TextExample], share: float
) -> tuple[Results, set[object]]:
    """Return how many rows out of scope are caught and how many in scope are lost, and the labels out of scope."""
    from sklearn.metrics import roc_auc_score

    task, familiarity = classifier.task, classifier.familiarity
    assert isinstance(task, Classification)
    assert familiarity is not None
    labels, found = [], []
    for chunk in chunks_of(row for row in rows if row.label is not None):
        labels += [row.label for row in chunk]
        found += familiarity.scores(*classifier.run_with_vectors(chunk)[0], task.multi_label).tolist()
    verdicts = task.in_scope(labels)
    scored = [i for i, verdict in enumerate(verdicts) if verdict is not None]
    if not scored:
        raise UserError("No row has a label. Give those out of scope one that the model lacks, such as `other`.")
    scores, known = np.array(found)[scored], np.array([verdicts[i] for i in scored])
    refused = scores < familiarity.threshold(share)
    inside, outside = int(known.sum()), int((~known).sum())
    lost, caught = int(refused[known].sum()), int(refused[~known].sum())
    metrics = ({"caught": caught / outside} if outside else {}) | ({"lost": lost / inside} if inside else {})
    if inside and outside:
        metrics["auroc"] = float(roc_auc_score(known, scores))
    elif not inside:
        log.warning("No label is one of the model's classes. If some mean its classes, set data.label_map.")
    return {
        "metrics": metrics,
        "abstention": {"share": share, "out_of_scope": outside, "caught": caught, "in_scope": inside, "lost": lost},
        "note": f"Abstaining caught {caught:,} of {outside:,} rows of no known class, "
        f"and lost {lost:,} of {inside:,} others.",
    }, {label for label, verdict in zip(labels, verdicts, strict=True) if verdict is False}
