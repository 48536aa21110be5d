"""Where a fine-tuning run's splits come from, and what its results call them."""

import os
from pathlib import Path
from typing import Any

from hf_pretrain.data.readers.examples import texts_of
from hf_pretrain.data.readers.splits import find_splits, split_of
from hf_pretrain.data.sources import Part, Source, find_parts
from hf_pretrain.finetuning.splits import Splits
from hf_pretrain.messages import UserError, printable
from hf_pretrain.text.language import language_of
from hf_pretrain.training.results import Results

_VALIDATION_NAMES = ("validation", "validation_matched", "valid", "val", "dev")


def find_sources(
    data: Any, train: Source | None, valid: Source | None, test: Source | None, glue: str | None
) -> dict[str, Source]:
    """Those of `train`, `valid`, `mismatched` and `test` that there are. The test split of `data` is never used."""
    if isinstance(data, str | os.PathLike):
        splits: dict[str, Any] = find_splits(data, glue)
    else:
        splits = data if isinstance(data, dict) else {"train": train if data is None else data}
    if "train" not in splits:
        raise UserError(
            f"{source_name(data)} has no training split, only {', '.join(splits)}. Name a file with --train."
        )
    chosen = {"train": splits["train"], "valid": valid}
    if valid is None:
        chosen["valid"] = next((splits[name] for name in _VALIDATION_NAMES if name in splits), None)
        chosen["mismatched"] = splits.get("validation_mismatched")
    chosen["test"] = test
    return {name: source for name, source in chosen.items() if source is not None}


def rereadable(source: Source, one_line_each: bool = False) -> Source:
    """A pipe or an iterator can be read only once. A folder keeps its name, by which its splits are checked."""
    is_folder = isinstance(source, str | os.PathLike) and os.path.isdir(source)  # noqa: PTH112
    return source if is_folder else find_parts(source, one_line_each)


def describe_data(sources: dict[str, Source], splits: Splits) -> Results:
    """For results.json."""
    names = {split: source_name(source) for split, source in sources.items()}
    held_out = f"{names.get('train')}, cross-validated" if splits.folds else f"a held-out part of {names.get('train')}"
    valid = names.get("valid", held_out) if splits.valid or splits.folds else None
    described = {"train": names.get("train"), "valid": valid, "train_rows": len(splits.train)}
    described["language"] = language_of(text for row in splits.train or splits.valid for text in texts_of(row))
    if "test" in names:
        described["test"] = names["test"]
    return described


def source_name(source: Any) -> str:
    if isinstance(source, Part):
        return source_name(source.name)
    if isinstance(source, list | tuple):
        first = source_name(source[0]) if source else "an empty list"
        return first if len(source) <= 1 else f"{first} and {len(source) - 1} more"
    if hasattr(source, "columns"):
        return "the DataFrame"
    if not isinstance(source, str | os.PathLike):
        return getattr(getattr(source, "info", None), "dataset_name", None) or "the dataset"
    if source == "-":
        return "standard input"
    path = Path(source).resolve()
    name = f"{path.parent.name}/{path.name}" if split_of(path.name) else path.name  # `train` alone says little
    return printable(name)
