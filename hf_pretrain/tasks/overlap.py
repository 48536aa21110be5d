"""The score that is left without the rows that a model has learned."""

from collections.abc import Callable, Collection, Iterable, Iterator

from hf_pretrain.data.readers.examples import Row
from hf_pretrain.data.splitting import row_key
from hf_pretrain.messages import log
from hf_pretrain.tasks.task import Task
from hf_pretrain.training.results import Results


def evaluate_with_overlap(
    evaluate: Callable[[Iterable[Row]], Results],
    read: Callable[[], Iterable[Row]],
    task: Task[Row],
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

    def is_labelled(row: Row) -> bool:
        return task.label(row, task.settings) is not None

    def counted() -> Iterator[Row]:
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
