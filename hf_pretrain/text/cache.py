"""Folders of prepared data, named by what they were made from. One exists whole or not at all, and is checked."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout
from huggingface_hub.constants import HF_HOME

from hf_pretrain import storage
from hf_pretrain.messages import UserError, log

FORMAT = 4  # part of every name: raise it when the same inputs would give different files


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:24]


def cache_root() -> Path:
    return Path(os.environ.get("HF_PRETRAIN_CACHE") or Path(HF_HOME) / "hf_pretrain")


def require_writable_cache() -> None:
    """Refuse a cache that takes no new file, before a run that needs it replaces anything."""
    try:
        for folder in (cache_root(), cache_root() / ".locks"):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(
            f"Cannot write the cache in {cache_root()}: {error.strerror}. Name another folder with HF_PRETRAIN_CACHE."
        ) from None


def cached(kind: str, key: object, build: Callable[[Path], None]) -> Path:
    """Return the folder for `key`, filled by `build` unless another process has done so or is doing so."""
    root = cache_root()
    folder = root / f"{kind}-v{FORMAT}-{digest(key)}"
    if storage.damaged_file(folder) is None:
        return folder
    lock = FileLock(root / ".locks" / folder.name)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info(f"Waiting for another process, which is preparing the same {kind}.")
        lock.acquire()
    try:
        if damaged := storage.damaged_file(folder):
            if folder.is_dir():
                log.warning(f"The cached {kind} in {folder} had a damaged {damaged}, and will be made again.")
            storage.sweep(root, folder.name)
            with storage.atomic_write(folder) as scratch:
                scratch.mkdir()
                build(scratch)
                storage.seal(scratch)
    finally:
        lock.release()
    return folder
