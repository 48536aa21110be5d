"""Folders of prepared data, named by what they were made from. One exists whole or not at all."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from huggingface_hub.constants import HF_HOME

FORMAT = 1  # part of every key: raise it when the same inputs would give different files


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:24]


def cached(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    """The folder for `key`, filled by `build` unless an earlier run has done so."""
    root = Path(os.environ.get("HF_PRETRAIN_CACHE") or Path(HF_HOME) / "hf_pretrain")
    folder = root / f"{kind}-{digest(FORMAT, key)}"
    if not folder.is_dir():
        root.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=f"unfinished-{kind}-", dir=root))
        try:
            build(scratch)
            try:
                scratch.rename(folder)
            except OSError:
                if not folder.is_dir():  # otherwise another process finished first
                    raise
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return folder
