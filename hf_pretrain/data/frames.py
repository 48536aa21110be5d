"""A pandas DataFrame as a table. Its cells are read as they are, and its columns and index go on as Arrow."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from hf_pretrain.data.sources import Frame
from hf_pretrain.data.tables import ArrowCells, Row, Table
from hf_pretrain.data.writing import texts_array

if TYPE_CHECKING:
    import pandas as pd

_BATCH_ROWS = 1000


def read_frame(source: Frame) -> Table:
    """Read the frame's columns, and after them its index, unless that merely counts the rows."""
    import pandas as pd

    frame = source.frame.copy(deep=False)
    frame.columns = pd.Index([str(name) for name in frame.columns])
    index = frame.index
    has_index = any(index.names) or not index.equals(pd.RangeIndex(len(frame)))
    levels = [index.get_level_values(level) for level in range(index.nlevels if has_index else 0)]
    columns = [frame[name].array for name in frame.columns] + [level.array for level in levels]
    names = [*frame.columns, *("index" if level.name is None else str(level.name) for level in levels)]

    def plain(cell: object) -> object:
        if isinstance(cell, np.ndarray | np.number | np.bool_):
            cell = cell.tolist()
        if isinstance(cell, list | tuple | set):
            return list(map(plain, cell))
        if isinstance(cell, dict):
            return {str(key): plain(value) for key, value in cell.items()}
        return None if pd.isna(cell) is True else cell

    def storable(column: "pd.Series | pd.Index") -> object:
        try:
            pa.array(column)
        except (pa.ArrowException, TypeError, OverflowError, UnicodeError):  # pandas can mix types, and Arrow cannot
            return texts_array(list(map(plain, column))).to_pylist()
        return column.array

    stored = pd.DataFrame({name: storable(frame[name]) for name in frame.columns})
    if levels:
        stored.index = pd.MultiIndex.from_arrays(list(map(storable, levels)), names=index.names)
    arrow = pa.Table.from_pandas(stored, preserve_index=has_index)

    def rows() -> Iterator[Row]:
        for start in range(0, len(frame), _BATCH_ROWS):
            cells = (map(plain, column[start : start + _BATCH_ROWS].tolist()) for column in columns)
            for position, row in enumerate(zip(*cells, strict=True), start):
                yield Row(position + 1, ArrowCells(row, arrow, position))

    return Table(source.name, names, rows, "row", aside=frozenset(range(len(frame.columns), len(names))))
