"""How threads and processes share a loaded model: by taking turns, by a fork between calls, or by a pickle."""

import copyreg
import io
import os
import pickle
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import ClassVar
from weakref import WeakSet

import torch
from tokenizers import Tokenizer

from hf_pretrain.training.hardware import configured


def pickled(content: object) -> bytes:
    """Pickle `content`, and keep what a tokenizer's own pickle forgets: whether a [SEP] in the data is text."""
    pickler = pickle.Pickler(stream := io.BytesIO())
    pickler.dispatch_table = copyreg.dispatch_table | {
        Tokenizer: lambda tokenizer: (_tokenizer_from, (tokenizer.to_str(), tokenizer.encode_special_tokens))
    }
    pickler.dump(content)
    return stream.getvalue()


def _tokenizer_from(saved: str, encode_special_tokens: bool) -> Tokenizer:
    tokenizer = Tokenizer.from_str(saved)
    tokenizer.encode_special_tokens = encode_special_tokens
    return tokenizer


class Turns:
    """A re-entrant lock that is free in a forked child. The child would otherwise wait for a thread that it lacks."""

    is_in_forked_child: ClassVar[bool] = False
    _all: ClassVar[WeakSet["Turns"]] = WeakSet()
    _forking: ClassVar = threading.RLock()  # guards `_all` and `_held`
    _held: ClassVar[list["Turns"]] = []

    def __init__(self, threads: int | None, shared_with: object = None) -> None:
        """Without a number of `threads`, a turn runs under its caller's. Those who share a tokenizer share a lock."""
        self.threads = threads
        self.lock: threading.RLock = shared_with.lock if isinstance(shared_with, Turns) else threading.RLock()
        with self._forking:
            self._all.add(self)

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock, nullcontext() if self.threads is None or self.is_in_forked_child else configured(self.threads):
            yield

    def __reduce__(self) -> tuple[type["Turns"], tuple[int | None]]:
        return Turns, (self.threads,)

    @classmethod
    def before_fork(cls) -> None:
        """Wait until no model is in mid-call, when its tokenizer and caches could be half changed."""
        cls._forking.acquire()
        for turns in list(cls._all):
            turns.lock.acquire()
            cls._held.append(turns)

    @classmethod
    def after_fork(cls) -> None:
        while cls._held:
            cls._held.pop().lock.release()
        cls._forking.release()

    @classmethod
    def after_fork_in_child(cls) -> None:
        """Go down to one thread, as torch's loaders do: OpenMP's do not survive a fork, and it would wait for them."""
        if cls._held:
            cls.is_in_forked_child = True
            torch.set_num_threads(1)
        cls.after_fork()


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(
        before=Turns.before_fork, after_in_parent=Turns.after_fork, after_in_child=Turns.after_fork_in_child
    )
