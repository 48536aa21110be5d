"""From what a user names as data (paths, globs, `-`, Hub ids, datasets, lines of text) to the parts that hold it."""

import difflib
import glob
import hashlib
import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from hf_pretrain.data.file import File, files_at, is_output, spool, spool_stream
from hf_pretrain.data.hub_datasets import load_from_hub, parse_hub_id
from hf_pretrain.messages import UserError
from hf_pretrain.runtime.rows import is_missing

if TYPE_CHECKING:
    import datasets
    import pandas as pd

Source: TypeAlias = str | os.PathLike[str] | Iterable[Any]  # a `datasets.Dataset` is an iterable too

_FRAME_ROWS = 10_000


@dataclass(frozen=True)
class NamedDataset:
    dataset: "datasets.Dataset | datasets.IterableDataset"
    name: str


@dataclass(frozen=True)
class Lines:
    """Strings that were handed over in Python. Unlike a file's lines, they are never taken for a table."""

    file: File
    are_documents: bool = False  # whether each string ends in a blank line

    @property
    def name(self) -> str:
        return self.file.name


@dataclass(frozen=True, eq=False)
class Frame:
    """A pandas DataFrame. Like a `File`, it has a name, a suffix and a digest."""

    frame: "pd.DataFrame"
    name = "the DataFrame"
    suffix = ""

    def digest(self) -> bytes:
        """Hash the rows as JSON, which unlike Arrow's bytes does not depend on how they lie in memory."""
        digest = hashlib.sha256()
        for start in range(0, len(self.frame), _FRAME_ROWS):
            rows = self.frame.iloc[start : start + _FRAME_ROWS]
            digest.update(rows.to_json(orient="records", lines=True, date_format="iso", double_precision=15).encode())
        return digest.digest()


Part: TypeAlias = File | NamedDataset | Frame | Lines


def find_parts(source: Source, one_line_each: bool = False) -> list[Part]:
    """List a source's parts. A string, or a list or tuple of them, names data; other iterables are the text itself.

    With `one_line_each`, line breaks inside such a string become spaces.
    The result is a source too, and one that can be read many times.
    """
    if isinstance(source, Part):
        return [source]
    if isinstance(source, str | os.PathLike):
        return _parts_named(os.fspath(source), may_be_hub_id=isinstance(source, str))
    # Whoever holds a Dataset or a DataFrame has imported its library, and nobody else should wait for that import.
    datasets, pandas = sys.modules.get("datasets"), sys.modules.get("pandas")
    if datasets and isinstance(source, (datasets.Dataset, datasets.IterableDataset)):
        return [NamedDataset(source, getattr(source.info, "dataset_name", None) or "the dataset")]
    if isinstance(source, list | tuple) and not any(isinstance(item, list) for item in source):
        return [part for item in source for part in find_parts(item, one_line_each)]
    if pandas and isinstance(source, pandas.DataFrame):
        if len(set(map(str, source.columns))) < len(source.columns):
            raise UserError("The DataFrame has two columns of the same name. Rename one.")
        return [Frame(source)]
    # Iterating over a DatasetDict or a table gives its columns, which would pass for a very short text.
    if isinstance(source, Mapping | bytes) or hasattr(source, "columns") or not isinstance(source, Iterable):
        kinds = "paths, a pandas DataFrame, one datasets.Dataset or lines of text"
        raise UserError(f"Cannot read a {type(source).__name__}. Give {kinds}.")
    items = iter(source)
    first = list(itertools.islice(items, 1))
    if first and isinstance(first[0], os.PathLike):
        return find_parts(sorted([*first, *items]))
    file = spool(_encode_lines(itertools.chain(first, items), one_line_each), "the given text")
    return [Lines(file, are_documents=not one_line_each and any(line.endswith("\n\n") for line in first))]


def exists(name: str) -> bool:
    # Unlike Path.exists, this answers for a name that is too long to be a path, as a paragraph of text is.
    return os.path.exists(name)  # noqa: PTH110


def no_such_file(name: str) -> UserError:
    path = Path(name)
    siblings = [child.name for child in path.parent.iterdir()] if os.path.isdir(path.parent) else []  # noqa: PTH112
    hint = ""
    if nearest := difflib.get_close_matches(path.name, siblings, n=1, cutoff=0.8):
        hint = f" Did you mean {path.with_name(nearest[0])}?"
    elif " " in name and not path.suffix[1:].isalnum():
        hint = " A string names a file. To give the text itself, call what `load` returns, or pass iter(lines)."
    return UserError(f"{name[:300] or 'An empty name'}: no such file or folder.{hint}")


def _parts_named(name: str, *, may_be_hub_id: bool) -> list[Part]:
    if name == "-":
        return [spool_stream(sys.stdin)]
    expanded = os.path.expanduser(name)  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    matches = [expanded] if exists(expanded) else sorted(glob.glob(expanded, recursive=True))  # noqa: PTH207
    if matches != [expanded]:
        matches = [match for match in matches if not _lies_in_an_output(Path(match), expanded)]
    if matches:
        # `corpus/**` matches a folder and its files too; each is read once.
        parts = list(dict.fromkeys(part for match in matches for part in _parts_at(Path(match))))
        if not parts:
            raise UserError(f"{name} is empty: there are no files in it.")
        return parts
    if may_be_hub_id and (hub_id := parse_hub_id(name)):
        return [NamedDataset(load_from_hub(hub_id._replace(split=hub_id.split or "train")), name)]
    raise no_such_file(name)


def _lies_in_an_output(match: Path, pattern: str) -> bool:
    """Tell whether a glob's wildcards lead into a run's folder. One that the user has spelt out is meant."""
    spelt = next(folder for folder in Path(pattern).parents if not glob.has_magic(str(folder)))
    return any(is_output(folder) for folder in [match, *match.parents] if spelt in folder.parents and folder.is_dir())


def _parts_at(path: Path) -> list[Part]:
    if (path / "state.json").is_file() and (path / "dataset_info.json").is_file():  # from Dataset.save_to_disk
        import datasets

        return [NamedDataset(datasets.load_from_disk(str(path)), path.resolve().name)]
    return list(files_at(path))


def _encode_lines(lines: Iterable[object], one_line_each: bool) -> Iterator[bytes]:
    for number, line in enumerate(lines, 1):
        if one_line_each and is_missing(line):
            line = ""
        if not isinstance(line, str):
            hint = ' For lists of words, pass map(" ".join, sentences).' if isinstance(line, list) else ""
            raise UserError(f"Item {number} of the given text is a {type(line).__name__}. Each must be a string.{hint}")
        text = re.sub(r"[\r\n]+", " ", line) if one_line_each else line.removesuffix("\n")
        yield text.encode(errors="replace") + b"\n"
