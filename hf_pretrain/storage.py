"""Writing so that a file or a folder appears whole or not at all, whatever stops the process or the machine."""

import errno
import hashlib
import json
import math
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hf_pretrain.messages import UserError

FORMAT_VERSION = 3  # of all that users store. Raise it only with a way to read each earlier one.

SEAL = "checksums.json"
_UNFINISHED = ".unfinished-"
_MOVED_LAST = {"config.json": 1, "results.json": 2}  # nothing loads without the one, or is finished without the other
_NEARLY_FULL = 1 << 20  # bytes free
_WORDS_FOR_FULL = (
    *map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)),
    "enforce fail at inline_container",  # torch's, and the next is that of its newer releases
    "iostream error",
)


def require_readable(version: object, what: object) -> None:
    if type(version) is not int or version < 1:
        raise UserError(f"{what}: format_version must be a whole number, not {version!r}.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{what} is in format {version}, and this hf-pretrain reads up to {FORMAT_VERSION}. Upgrade it."
        )


def output_path(given: str | os.PathLike[str]) -> Path:
    """Check an output's path, and expand `~` as Trainer does. Python and Windows have no shell to do that."""
    if not isinstance(given, str | os.PathLike) or not os.fspath(given).strip():
        raise UserError(f"The output must be a path, not {given!r}. For the current folder, write a dot.")
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    if re.search("[\ud800-\udfff]", str(path.absolute())):  # which the tokenizer would refuse only after training
        raise UserError(f"The path {str(path.absolute())!a} is not valid UTF-8. Choose another --output.")
    return path


def require_new_file(output: Path, overwrite: bool, reads: Iterable[Path] = ()) -> None:
    """Refuse an output that exists. `overwrite` allows one, unless it is among the files that the command `reads`."""
    if not output.exists():
        return
    if output.is_dir():
        raise UserError(f"{output} is a folder. Give --output the name of a file.")
    if not output.is_file():
        raise UserError(f"{output} is a device or a pipe. Give --output the name of an ordinary file.")
    if any(path.exists() and output.samefile(path) for path in reads):
        raise UserError(f"{output} is a file that is being read. Choose another --output.")
    if not overwrite:
        raise UserError(f"{output} exists already. Choose another --output, or add --overwrite to replace it.")


@contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield an unused path for a file or a folder, which takes the place of `target` if the block succeeds."""
    target = target.resolve()
    with _scratch(target, target.parent) as scratch:
        yield scratch
        _flush(scratch)
        if target.is_dir():
            discard(target)
        _move(scratch, target)


@contextmanager
def atomic_update(folder: Path, replacing: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield an empty folder. If the block succeeds, its files join those of `folder`, less `replacing`."""
    folder = folder.resolve()
    with _scratch(folder, folder if folder.is_dir() else folder.parent) as scratch:
        scratch.mkdir()
        yield scratch
        _flush(scratch)
        if not folder.exists():
            _move(scratch, folder)
            return
        for path in replacing:
            discard(path)
        for path in sorted(scratch.iterdir(), key=lambda path: _MOVED_LAST.get(path.name, 0)):
            _move(path, folder / path.name)


def to_json(content: object, indent: int | None = None) -> str:
    """Serialise as strict JSON, which has no NaN or infinity: they become null."""

    def finite(value: object) -> object:
        if isinstance(value, dict):
            return {key: finite(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [finite(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(finite(content), indent=indent, ensure_ascii=False, default=str)


def write_json(path: Path, content: object) -> Any:
    """Write a JSON file, whole or not at all, and return the content as it will be read back."""
    text = to_json(content, indent=2) + "\n"
    with atomic_write(path) as scratch:
        scratch.write_text(text, "utf-8", errors="backslashreplace")  # a file's name need not be valid text
    return json.loads(text)


def read_json(path: Path) -> dict[str, Any] | None:
    """Return the object in a JSON file, or None if the file is missing or holds anything else."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return content if isinstance(content, dict) else None


def seal(folder: Path) -> None:
    """Record a checksum of each file under `folder`."""
    files = sorted(filter(Path.is_file, folder.rglob("*")))
    checksums = {path.relative_to(folder).as_posix(): checksum(path) for path in files}
    (folder / SEAL).write_text(json.dumps(checksums, indent=2) + "\n")


def damaged_file(folder: Path) -> str | None:
    """Name the first file that is missing or has changed since the folder was sealed."""
    if (expected := read_json(folder / SEAL)) is None:
        return SEAL
    present = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    for name, recorded in expected.items():
        if name not in present or checksum(present[name]) != recorded:
            return name
    return None


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def discard(path: Path) -> None:
    """Remove a file or a folder. A folder loses its name first, so that nobody finds it half emptied."""
    if path.is_dir() and not path.is_symlink():
        with _temporary(path.parent, path.name) as folder:
            _move(path, folder / path.name)
    else:
        path.unlink(missing_ok=True)


def sweep(folder: Path, name: str = "") -> None:
    """Remove what killed processes left of the things in `folder` called `name`. The caller holds their lock."""
    for path in folder.glob(f"{_UNFINISHED}{name}*"):
        shutil.rmtree(path, ignore_errors=True)


def _move(source: Path, target: Path) -> None:
    """Rename, trying again for a while: Windows refuses while a virus scanner or an indexer has a new file open."""
    for wait in (0.1, 0.3, 1, 3, None):
        try:
            source.replace(target)
            return
        except PermissionError:
            if wait is None:
                raise
            time.sleep(wait)


@contextmanager
def _temporary(parent: Path, name: str) -> Iterator[Path]:
    """Yield a scratch folder. `tempfile`'s are private, and on Windows what is moved out of one stays so."""
    folder = parent / f"{_UNFINISHED}{name[:60]}-{uuid.uuid4().hex[:8]}"
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _scratch(target: Path, beside: Path) -> Iterator[Path]:
    try:
        with _temporary(beside, target.name) as folder:
            try:
                yield folder / target.name
            except Exception as error:  # torch, safetensors and tokenizers each report a full disk in their own way
                nearly_full = not isinstance(error, UserError) and shutil.disk_usage(beside).free < _NEARLY_FULL
                if nearly_full or any(words in str(error) for words in _WORDS_FOR_FULL):
                    raise OSError(errno.ENOSPC, "") from None
                raise
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        remedy = " Free some, and run the same command again." if error.errno == errno.ENOSPC else ""
        raise UserError(f"Cannot write {target}: {reason}.{remedy}") from None


def _flush(path: Path) -> None:
    """Force files to the disk, or after a power cut their new name could stand for files that never reached it."""
    for file in [path] if path.is_file() else filter(Path.is_file, path.rglob("*")):
        with file.open("rb+" if os.name == "nt" else "rb") as stream:
            os.fsync(stream.fileno())
