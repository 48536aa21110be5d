"""A user's file as bytes: found by name, decompressed, and readable any number of times even if it is a pipe."""

import bz2
import functools
import gzip
import hashlib
import io
import lzma
import re
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from hf_pretrain.messages import UserError, printable
from hf_pretrain.storage import read_json

BLOCK_BYTES = 1 << 20

# Content decides, not the suffix: standard input has none, and browsers unpack downloads without renaming them.
_DECOMPRESSORS: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY&SY": bz2.open, rb"\xfd7zXZ": lzma.open}
_BRAT_SETTINGS = ("annotation.conf", "visual.conf", "tools.conf", "kb_shortcuts.conf")
_COMPRESSION_SUFFIX = re.compile(r"\.(gz|bz2|xz)$")


@dataclass(frozen=True)
class File:
    path: Path
    name: str  # as the user knows it, for messages

    @property
    def suffix(self) -> str:
        """The suffix that tells the format: `.csv` for `Reviews.CSV.gz`."""
        return Path(_COMPRESSION_SUFFIX.sub("", self.name.lower())).suffix

    def sibling(self, suffix: str) -> "File | None":
        """Return the file beside this one whose name differs only in having `suffix`, if there is one."""
        path = self.path.with_suffix(suffix)
        return File(path, str(Path(self.name).with_suffix(suffix))) if path.is_file() else None

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self._open_raw() as stream:
            start = stream.read(64)
            stream.seek(0)
            refuse_lfs_pointer(start, self.name)
            for magic, decompress in _DECOMPRESSORS.items():
                if re.match(magic, start):
                    yield io.BufferedReader(decompress(stream), BLOCK_BYTES // 8)
                    return
            yield stream

    def digest(self) -> bytes:
        """Hash the bytes as they are stored."""
        with self._open_raw() as stream:
            return hashlib.file_digest(stream, "sha256").digest()

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def blocks(self) -> Iterator[bytes]:
        with self.open() as stream:
            while block := stream.read(BLOCK_BYTES):
                yield block

    @contextmanager
    def _open_raw(self) -> Iterator[io.BufferedReader]:
        try:
            with self.path.open("rb") as stream:
                yield stream
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            reason = getattr(error, "strerror", None) or f"it is damaged or incomplete ({error})"
            raise UserError(f"Cannot read {self.name}: {reason}.") from None


def refuse_lfs_pointer(start: bytes, name: str) -> None:
    if start.startswith(b"version https://git-lfs.github.com/spec/"):
        raise UserError(f"{name} is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.")


def spool(blocks: Iterable[bytes], name: str) -> File:
    """Keep what can be read only once in a temporary file, which lives as long as the result."""
    with tempfile.NamedTemporaryFile(prefix="hf_pretrain-", delete=False) as stream:
        file = File(Path(stream.name), name)
        weakref.finalize(file, file.path.unlink, missing_ok=True)
        stream.writelines(blocks)
    return file


def files_at(path: Path) -> list[File]:
    """List the file at `path`, or all the files under it that are not hidden, in the order of their names."""
    if path.is_dir():
        # A name that starts with ~$ is the lock that Office keeps beside an open workbook.
        children = sorted(child for child in path.iterdir() if not child.name.startswith((".", "~$", "__MACOSX")))
        files = (file for child in children if not (child.is_dir() and is_output(child)) for file in files_at(child))
        return [file for file in dict.fromkeys(files) if file.path.name not in _BRAT_SETTINGS]
    if path.is_fifo():
        with path.open("rb") as stream:
            return [spool_stream(stream, str(path))]
    file = File(path, printable(str(path)))  # a name from another system's zip file need not be valid text
    return [(file.suffix == ".ann" and file.sibling(".txt")) or file]  # brat's text stands for its annotations too


def is_output(folder: Path) -> bool:
    """Tell whether a folder holds a run or a saved model, and so no data, as when --output lies inside the corpus."""
    is_run = any("format_version" in (read_json(folder / name) or {}) for name in ("run.json", "results.json"))
    return is_run or (folder / "tokenizer_config.json").is_file()


@functools.cache
def spool_stream(stream: Any, name: str = "standard input") -> File:
    """Keep a stream in a file, once, so that a second reader of standard input does not find it empty."""
    stream = getattr(stream, "buffer", stream)
    blocks = iter(lambda: stream.read(BLOCK_BYTES) or None, None)
    return spool((block.encode() if isinstance(block, str) else block for block in blocks), name)
