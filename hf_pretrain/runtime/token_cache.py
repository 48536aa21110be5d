"""Tokenising by look-up. Where no token spans a space, what lies between two spaces needs tokenising only once."""

from collections.abc import Callable, Iterable
from itertools import pairwise

import numpy as np

# Given groups of chunks, it yields each group's tokens [tokens] or [tokens, width], and the chunk that each came from.
Tokenize = Callable[[list[list[str]]], Iterable[tuple[np.ndarray, np.ndarray]]]

_BYTES_PER_ENTRY = 120  # beside its characters and tokens
_CHUNKS_PER_GROUP = 500  # given to the tokenizer as the words of one text


class TokenCache:
    """The tokens of each chunk of text, as the bytes of int32s, which Python joins quickly."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self.tokens: dict[str, bytes] = {}
        self.size = 0  # in bytes, roughly

    def make_room(self) -> None:
        """Forget everything if the cache is full. What is added after this stays until the next call."""
        if self.size > self.most_bytes:
            self.tokens.clear()
            self.size = 0

    def put(self, chunk: str, packed: bytes) -> None:
        self.tokens[chunk] = packed
        self.size += len(packed) + len(chunk) + _BYTES_PER_ENTRY

    def add(self, chunks: list[str], tokenize: Tokenize) -> None:
        groups = [chunks[start : start + _CHUNKS_PER_GROUP] for start in range(0, len(chunks), _CHUNKS_PER_GROUP)]
        for group, (tokens, owners) in zip(groups, tokenize(groups) if groups else (), strict=True):
            packed = tokens.astype(np.int32).tobytes()
            bounds = len(packed) // max(len(tokens), 1) * owners.searchsorted(np.arange(len(group) + 1))
            self.tokens.update(zip(group, (packed[start:end] for start, end in pairwise(bounds.tolist())), strict=True))
            self.size += len(packed) + sum(map(len, group)) + _BYTES_PER_ENTRY * len(group)
