"""runtime.json: what an export is for and how it reads, and a checksum of each file that was written with it."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from .messages import UserError

FILE = "runtime.json"
FORMAT_VERSION = 3  # storage.py's, which these files cannot import

_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Manifest:
    format_version: int
    kind: str  # of answer
    classes: list[str]
    problem_type: str | None
    settings: dict[str, Any]  # the `data` settings that the checkpoint remembered
    most_tokens: int  # the most that `data.max_length` may be
    prompt: str | None  # of a sentence encoder
    tokenizer: dict[str, Any]  # the fields of `TokenizerFacts`
    parameters: int
    traces: list[str]  # what its files show of the training data, for `push` to say
    checksums: dict[str, int]  # by each file's name in the folder

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (path := folder / FILE).is_file():
            raise UserError(f"{folder} has no {FILE}. Give a folder that this release's `export --format onnx` wrote.")
        try:
            stored = json.loads(path.read_bytes())
            if (version := stored["format_version"]) <= FORMAT_VERSION:
                return cls(**stored | {"checksums": dict(stored["checksums"])})
        except (ValueError, KeyError, TypeError, RecursionError):
            raise damaged(path) from None
        raise UserError(
            f"{folder} is in format {version}, and this code reads up to {FORMAT_VERSION}. "
            "Upgrade hf-pretrain, or import the folder's own runtime."
        )

    def checked(self, folder: Path, name: str) -> Path:
        """Return the path of one of the export's files, if it is as it was written."""
        if not (path := folder / name).is_file():
            raise UserError(f"{path} is missing. Copy the whole folder.")
        if checksum(path) != self.checksums.get(name):
            raise damaged(path)
        return path


def damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged, or was changed after the export. Copy it again, or export the model anew.")


def checksum(path: Path) -> int:
    """Return a file's CRC-32. That of text leaves out the carriage returns that git adds on Windows."""
    total, is_text = 0, path.suffix not in (".onnx", ".npz")
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            total = zlib.crc32(block.replace(b"\r", b"") if is_text else block, total)
    return total
