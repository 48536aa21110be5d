"""The record of the rows whose labels a model has learned, its ancestors' and its teachers' among them.

A second has the labelled rows that it was scored on. Each is a sorted array of 64-bit hashes, in a file beside the
weights that is never pushed.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from hf_pretrain.messages import UserError
from hf_pretrain.training.checkpoint import Checkpoint

FILE, SCORED_FILE = "learned_rows.npy", "scored_rows.npy"


def read_learned(checkpoint: Checkpoint) -> frozenset[int] | None:
    """Return the hashes that a checkpoint records, or None if it has no record."""
    return _read(Path(checkpoint, FILE))


def read_scored(checkpoint: Checkpoint) -> frozenset[int]:
    return _read(Path(checkpoint, SCORED_FILE)) or frozenset()


def _read(path: Path) -> frozenset[int] | None:
    if not path.is_file():
        return None
    try:
        return frozenset(np.load(path).tolist())
    except (OSError, ValueError, EOFError, TypeError):
        raise UserError(f"{path} is damaged. Copy it again, or remove it.") from None


def write_records(folder: Path, learned: Iterable[int], scored: Iterable[int], ancestors: Sequence[Checkpoint]) -> None:
    """Record the hashes of a model's own rows with those of its `ancestors`. A record of none is not written."""
    for name, own in {FILE: learned, SCORED_FILE: scored}.items():
        if keys := set(own).union(*(_read(Path(ancestor, name)) or () for ancestor in ancestors)):
            np.save(folder / name, np.array(sorted(keys), np.uint64))
