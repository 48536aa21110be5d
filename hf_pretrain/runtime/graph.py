"""An ONNX graph in ONNX Runtime, on the CPU. Threads run it side by side."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .inputs import Features
from .messages import UserError

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


class Graph:
    def __init__(self, path: Path, threads: int) -> None:
        self.path, self.threads = path, threads
        self._opened: tuple[InferenceSession, list[str]] | None = None

    def __reduce__(self) -> tuple[type["Graph"], tuple[Path, int]]:
        return Graph, (self.path, self.threads)

    def __call__(self, batch: Features, *outputs: str) -> list[np.ndarray]:
        session, inputs = self._opened or self.open()
        return session.run(outputs, {name: batch[name] for name in inputs})

    def open(self) -> tuple["InferenceSession", list[str]]:
        """Read the file, as the first call otherwise does, and return the session with the names of its inputs."""
        try:
            import onnxruntime
        except ImportError:
            raise UserError("An export needs ONNX Runtime. Run: pip install onnxruntime") from None
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or idle threads would keep their cores
        options.enable_mem_pattern = False  # which would keep a plan for every shape that it has met
        session = onnxruntime.InferenceSession(os.fspath(self.path), options, providers=["CPUExecutionProvider"])
        self._opened = session, [each.name for each in session.get_inputs()]
        return self._opened
