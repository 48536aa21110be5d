"""When two rows are the same row, and the score that is left without those that a model has met."""

import hashlib
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from hf_pretrain.messages import log
from hf_pretrain.tasks.readers.examples import Question, TaggedSentence, TextExample, texts_of
from hf_pretrain.tasks.task import Task

Example = TextExample | TaggedSentence | Question
Results = dict[str, Any]


def text_key(texts: Iterable[str]) -> int:
    """Hash texts without regard to their case and spacing."""
    plain = ("".join(unicodedata.normalize("NFKC", text).casefold().split()) for text in texts)
    return int.from_bytes(
        hashlib.blake2b("\t".join(filter(None, plain)).encode(errors="replace"), digest_size=8).digest()
    )


def row_key(row: Example) -> int:
    """Hash a row so that texts which differ only in case and spacing agree, as raw text does with its tagged words.

    Checkpoints store these hashes, so the function must stay as it is.
    """
    return text_key(texts_of(row))


def group_key(row: Example) -> int:
    """Hash what keeps rows on one side of a split: a question's passage, and all of any other row."""
    return text_key([row.context]) if isinstance(row, Question) else row_key(row)


def evaluate_with_overlap(
    evaluate: Callable[[Iterable[Any]], Results],
    read: Callable[[], Iterable[Example]],
    task: Task[Any],
    seen: Collection[int],
) -> Results:
    """Score rows as they are given, count those among `seen` as `overlap`, and score the rest as `without_overlap`.

    Args:
        evaluate: Scores rows, and returns the results.
        read: Gives the rows, anew at each call.
        task: The task that they are for.
        seen: The keys of the rows that the model has learned from.
    """
    overlap = others = 0
    first = ""

    def is_labelled(row: Example) -> bool:
        return task.label(row, task.settings) is not None

    def counted() -> Iterator[Example]:
        nonlocal overlap, others, first
        for row in read():
            if is_labelled(row) and seen and row_key(row) in seen:
                overlap += 1
                first = first or row.where
            elif is_labelled(row):
                others += 1
            yield row

    results = evaluate(counted())
    results["overlap"] = overlap
    if overlap:
        log.warning(
            f"{overlap:,} of the {overlap + others:,} scored rows are rows that the model has learned from, or repeats "
            f"of them, which flatters the score (the first is {first})."
        )
    if overlap and others:
        results["without_overlap"] = evaluate(row for row in read() if is_labelled(row) and row_key(row) not in seen)
    if overlap:  # a threshold is advice about new rows
        results["coverage"] = results["without_overlap"]["coverage"] if others else []
    return results
