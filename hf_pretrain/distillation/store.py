"""The student's examples, on disk and memory-mapped, so that a corpus need not fit in memory."""

import tempfile
from array import array
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from hf_pretrain.runtime.inputs import Features


class ExampleStore:
    """A column's arrays may differ in their first axis. Its file is in `folder`, nameless, and goes with the store."""

    def __init__(self, examples: Iterable[Features], folder: Path) -> None:
        self._ends: dict[str, array[int]] = {}  # of each example, in rows of the column
        self._columns: dict[str, np.ndarray] = {}
        self._scalars: set[str] = set()
        with ExitStack() as stack:
            files, layouts = {}, {}
            for example in examples:
                for name, value in example.items():
                    values = np.atleast_1d(value)
                    if name not in files:
                        files[name] = stack.enter_context(tempfile.TemporaryFile(dir=folder))
                        layouts[name] = np.float32 if values.dtype.kind == "f" else np.int32, values.shape[1:]
                        self._ends[name] = array("q", [0])
                        if np.ndim(value) == 0:
                            self._scalars.add(name)
                    files[name].write(values.astype(layouts[name][0]).tobytes())
                    self._ends[name].append(self._ends[name][-1] + len(values))
            for name, (dtype, row_shape) in layouts.items():
                files[name].flush()
                self._columns[name] = np.asarray(np.memmap(files[name], dtype, "c")).reshape(-1, *row_shape)
        self.lengths = np.diff(self._ends["input_ids"]).tolist()

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Features:
        example = {}
        for name, ends in self._ends.items():
            values = self._columns[name][ends[index] : ends[index + 1]]
            example[name] = values[0] if name in self._scalars else values
        return example
