"""Where a fine-tuning run's splits come from, and what its results call them."""

import os
from pathlib import Path
from typing import Any

from hf_pretrain.files.sources import Part, Source
from hf_pretrain.messages import UserError
from hf_pretrain.tasks.readers import find_splits
from hf_pretrain.tasks.readers.splits import split_of

_VALIDATION_NAMES = ("validation", "validation_matched", "valid", "val", "dev")


def find_sources(data: Any, train: Source | None, valid: Source | None, glue: str | None) -> dict[str, Source]:
    """`train`, and those of `valid` and `mismatched` that there are. A test split is never used."""
    splits: dict[str, Any]
    if data is None:
        splits = {"train": train}
    elif isinstance(data, str | os.PathLike):
        splits = find_splits(data, glue)
    elif isinstance(data, dict):
        splits = dict(data)
    else:
        splits = {"train": data}
    if "train" not in splits:
        raise UserError(
            f"{source_name(data)} has no training split, only {', '.join(splits)}. Name a file with --train."
        )
    if valid is not None:
        return {"train": splits["train"], "valid": valid}
    chosen = {
        "train": splits["train"],
        "valid": next((splits[name] for name in _VALIDATION_NAMES if name in splits), None),
        "mismatched": splits.get("validation_mismatched"),
    }
    return {name: source for name, source in chosen.items() if source is not None}


def source_name(source: Any) -> str:
    if isinstance(source, Part):
        return source_name(source.name)
    if isinstance(source, list | tuple):
        first = source_name(source[0])
        return first if len(source) == 1 else f"{first} and {len(source) - 1} more"
    if not isinstance(source, str | os.PathLike):
        return getattr(getattr(source, "info", None), "dataset_name", None) or "the dataset"
    if source == "-":
        return "standard input"
    path = Path(source).resolve()
    return f"{path.parent.name}/{path.name}" if split_of(path.name) else path.name  # `train` alone says little
