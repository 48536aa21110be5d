"""Predictions as the rows of a table: the input's own columns, and then ours."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from hf_pretrain.data.readers.examples import Example
from hf_pretrain.data.tables import ArrowCells, Record
from hf_pretrain.runtime.classes import Prediction


def beside_inputs(predicted: Iterable[tuple[Example, Prediction]], ranks: range | None) -> Iterator[Record]:
    """Join each row's own cells to its prediction's.

    Args:
        predicted: Each row, with its prediction.
        ranks: For a format with no lists, the places in `top_k` that get columns: `label_2`, `score_2` and so on.
    """
    for row, prediction in predicted:
        given = row.record or Record((), ())
        ours = {name: value for name, value in prediction.items() if name not in ("id", "path")}
        if ranks is not None:
            ranked, names = ours.pop("top_k"), list(ours)
            for rank in ranks:
                found = ranked[rank - 1] if rank <= len(ranked) else {}
                ours |= {f"{name}_{rank}": found.get(name) for name in names}
        origin = given.cells if isinstance(given.cells, ArrowCells) else None
        yield Record(_header(tuple(given.columns), tuple(ours)), [*given.cells, *ours.values()], origin)


@lru_cache(maxsize=16)
def _header(given: tuple[str, ...], ours: tuple[str, ...]) -> Sequence[str]:
    """Join the headers. Where the input has a `label` too, ours is `predicted_label`. Unnamed columns get numbers."""
    header = list(given) if any(given) else [str(number) for number in range(1, len(given) + 1)]
    for name in ours:
        while name.casefold() in map(str.casefold, header):
            name = f"predicted_{name}"
        header.append(name)
    return header
