"""A user's rows as a predictor answers them. One with no text gets no answer: a model would give a confident one."""

import copy
from collections.abc import Callable, Iterable, Iterator
from numbers import Real
from typing import Any

import numpy as np

from .classes import Prediction
from .inputs import Counts
from .kinds import ClassAnswers, Logits, VectorAnswers
from .messages import UserError, log, require_count
from .rows import Example, Question, Row, TaggedSentence, TextExample
from .runner import Abstainer, Answerer
from .settings import AnswerSettings


def answers(
    predictor: Answerer[Row], chunks: Iterable[list[Row]], top_k: int | None, abstain: float | None = None
) -> Iterator[tuple[Row, Prediction]]:
    """Yield each row with its prediction, and warn at the end of what could not be read."""
    task = predictor.task
    classifier = None if abstain is None else able_to_abstain(predictor, abstain)

    def decode(rows: list[Row], outputs: Logits) -> list[Prediction]:
        if classifier is None or abstain is None:
            return task.decode(rows, outputs, top_k)
        return decode_abstaining(classifier, rows, outputs, top_k, abstain)

    for rows, filled, outputs in _run(predictor, chunks, classifier.run_with_vectors if classifier else predictor.run):
        found = decode([rows[i] for i in filled], outputs) if filled else []
        if len(found) < len(rows):
            by_row, blank = dict(zip(filled, found, strict=True)), _no_answer(predictor, rows[0], top_k)
            found = [by_row.get(i) or copy.deepcopy(blank) for i in range(len(rows))]
        for row, prediction in zip(rows, found, strict=True):
            if row.id is not None:
                prediction["id"] = row.id
            if path := getattr(row, "path", None):
                prediction["path"] = path
            yield row, prediction


def decode_abstaining(
    classifier: Abstainer[Row], rows: list[Row], outputs: tuple[np.ndarray, np.ndarray], top_k: int | None, share: float
) -> list[Prediction]:
    """Decode what `run_with_vectors` gives, for a classifier that is `able_to_abstain`."""
    task, familiarity = classifier.task, classifier.familiarity
    assert familiarity is not None
    scores = familiarity.scores(*outputs, getattr(task, "multi_label", False))
    return familiarity.abstain(task.decode(rows, outputs[0], top_k), scores, share)


def vectors(predictor: Answerer[TextExample], chunks: Iterable[list[TextExample]]) -> Iterator[np.ndarray]:
    """Yield [rows, width] for each chunk, with zeros for a row that has no text."""
    for rows, filled, found in _run(predictor, chunks, predictor.run):
        every = np.zeros((len(rows), found.shape[1] if filled else width_of(predictor)), np.float32)
        every[filled] = found if filled else 0
        yield every


def width_of(predictor: Answerer[TextExample]) -> int:
    """Measure a text's vector, which a sentence encoder's last layers may make another size than its tokens'."""
    with predictor.in_use():
        return predictor.run([TextExample("", None, None, "", None)])[0].shape[1]


def require_encoder(predictor: Answerer[Row]) -> None:
    if not isinstance(predictor.task, VectorAnswers):
        raise UserError("This model has a task's head, and gives no embeddings. Use the one that it came from.")


def require_ranking(predictor: Answerer[Row], top_k: int | None) -> None:
    if top_k is not None and require_count("top_k", top_k) and not predictor.task.ranks:
        raise UserError("top_k is for a model that gives classes or answers, and this one does not. Leave it out.")


def able_to_abstain(predictor: Answerer[Row], share: float) -> Abstainer[Row]:
    """Return the predictor as a classifier that knows its scope, or refuse it or the share."""
    if isinstance(share, bool) or not isinstance(share, Real) or not 0 <= float(share) < 1:
        raise UserError(f"abstain is the share of in-scope texts to give up, such as 0.05, not {share!r}.")
    if not (isinstance(predictor.task, ClassAnswers) and isinstance(predictor, Abstainer)):
        raise UserError("abstain is for a model that gives classes, and this one does not. Leave it out.")
    if predictor.checkpoint is None:
        raise UserError("abstain needs a checkpoint's files. Give the folder, not a model of transformers.")
    if predictor.familiarity is None:
        raise UserError(
            f"{predictor.checkpoint} has no familiarity.npz, so it cannot abstain. Train it anew with this release, "
            "with 20 rows or more that it has not learned, held out or in --valid."
        )
    return predictor


def lacks_text(row: Example, settings: AnswerSettings) -> bool:
    """Tell whether there is nothing to answer. In a user's own pairs, such as a title and a body, one text will do."""
    if isinstance(row, TextExample):
        if settings.task == "nli" or settings.glue:
            return not row.text or row.pair == ""
        return not (row.text or row.pair)
    return not row.words if isinstance(row, TaggedSentence) else not (row.question and row.context.strip())


def _run(
    predictor: Answerer[Row], chunks: Iterable[list[Row]], run: Callable[[list[Row]], tuple[Logits, Counts]]
) -> Iterator[tuple[list[Row], list[int], Logits]]:
    """Yield each chunk, the numbers of its rows that have text, and what `run` gives for those."""
    total, blanks, first_blank, settings = Counts(), 0, "", predictor.task.settings
    for rows in chunks:
        filled, logits = [i for i, row in enumerate(rows) if not lacks_text(row, settings)], None
        if len(filled) < len(rows):
            blanks += len(rows) - len(filled)
            first_blank = first_blank or next(row.where for row in rows if lacks_text(row, settings))
        if filled:
            with predictor.in_use():
                logits, counts = run([rows[i] for i in filled])
            total = total.plus(counts)
        yield rows, filled, logits
    if blanks:
        log.warning(f"Inputs left unanswered because they have no text: {blanks:,} (the first is {first_blank}).")
    total.warn("inputs")


def _no_answer(predictor: Answerer[Any], row: Example, top_k: int | None) -> Prediction:
    """Return the result for a row that lacks text, with the keys that the others have."""
    if isinstance(predictor.task, VectorAnswers):
        return {"embedding": [0.0] * width_of(predictor)}
    if isinstance(row, TaggedSentence):
        return {"words": [], "tags": [], "entities": []}
    keys = ("answer", "start", "end", "score") if isinstance(row, Question) else ("label", "score")
    return dict.fromkeys(keys) | ({"top_k": []} if top_k else {})
