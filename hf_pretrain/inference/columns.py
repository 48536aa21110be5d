"""Predictions as the rows of a table: the input's own columns, and then ours."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from hf_pretrain.files.tables import Record
from hf_pretrain.tasks.task import Prediction


def beside_inputs(predicted: Iterable[tuple[Any, Prediction]], flat_ranks: int | None) -> Iterator[Record]:
    """With `flat_ranks`, the second best gets the columns `label_2` and `score_2`, and so on up to that rank."""
    for row, prediction in predicted:
        given = row.record or Record((), ())
        ours = {name: value for name, value in prediction.items() if name != "id"}
        if flat_ranks:
            ranked = ours.pop("top_k")
            first = 1 if isinstance(ours.get("label"), list) else 2  # of several labels, the likeliest may be left out
            for rank in range(first, flat_ranks + 1):
                found = ranked[rank - 1] if rank <= len(ranked) else {}
                ours |= {f"{name}_{rank}": found.get(name) for name in ranked[0]}
        yield Record(_header(tuple(given.columns), tuple(ours)), [*given.cells, *ours.values()])


@lru_cache(maxsize=16)
def _header(given: tuple[str, ...], ours: tuple[str, ...]) -> Sequence[str]:
    """A name of ours that the input has too becomes `predicted_label`. A file with no header has numbered columns."""
    header = list(given) if any(given) else [str(number) for number in range(1, len(given) + 1)]
    for name in ours:
        while name.casefold() in map(str.casefold, header):
            name = f"predicted_{name}"
        header.append(name)
    return header
