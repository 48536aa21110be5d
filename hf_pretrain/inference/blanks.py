"""Rows with no text. A model would give each an answer, and a confident one, so they get none."""

from collections.abc import Iterable, Iterator
from typing import Any

from hf_pretrain.data.readers import Question, TaggedSentence, TextExample
from hf_pretrain.messages import log
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.task import Prediction


def lacks_text(row: TextExample | TaggedSentence | Question, settings: TaskSettings) -> bool:
    """Whether there is nothing to answer. In a user's own pairs, such as a title and a body, one text will do."""
    if isinstance(row, TaggedSentence):
        return not row.words
    if isinstance(row, Question):
        return not (row.question and row.context.strip())
    if settings.task == "nli" or settings.glue:
        return not row.text or row.pair == ""
    return not (row.text or row.pair)


def no_answer(row: TextExample | TaggedSentence | Question, top_k: int | None) -> Prediction:
    """The result for a row that lacks text, with the keys that the others have."""
    if isinstance(row, TaggedSentence):
        return {"words": [], "tags": [], "entities": []}
    keys = ("answer", "start", "end", "score") if isinstance(row, Question) else ("label", "score")
    return dict.fromkeys(keys) | ({"top_k": []} if top_k else {})


def counting_blanks(chunks: Iterable[list[Any]], settings: TaskSettings) -> Iterator[list[Any]]:
    """Yield the same chunks of rows, and then say how many rows lacked text."""
    count, first = 0, ""
    for rows in chunks:
        if blank := [row for row in rows if lacks_text(row, settings)]:
            count, first = count + len(blank), first or blank[0].where
        yield rows
    if count:
        log.warning(f"Inputs left unanswered because they have no text: {count:,} (the first is {first}).")
