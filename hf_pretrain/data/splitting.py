"""When two rows are the same row, and seeded samples of rows."""

import hashlib
import math
import unicodedata
from collections.abc import Iterable
from typing import Generic, TypeVar

import numpy as np

from hf_pretrain.data.readers.examples import Example, Question, Row, length_of, texts_of

Item = TypeVar("Item")

_ADDED_BETWEEN_CUTS = 4000


def text_key(texts: Iterable[str]) -> int:
    """Hash texts without regard to their case and spacing."""
    plain = ("".join(unicodedata.normalize("NFKC", text).casefold().split()) for text in texts)
    return int.from_bytes(
        hashlib.blake2b("\t".join(filter(None, plain)).encode(errors="replace"), digest_size=8).digest()
    )


def row_key(row: Example) -> int:
    """Hash a row so that texts which differ only in case and spacing agree, as raw text does with its tagged words.

    Checkpoints store these hashes, so the function must stay as it is.
    """
    return text_key(texts_of(row))


def group_key(row: Example) -> int:
    """Hash what keeps rows on one side of a split: a question's passage, and all of any other row."""
    return text_key([row.context]) if isinstance(row, Question) else row_key(row)


def sample(rows: list[Item], most: int | None, seed: int) -> list[Item]:
    if most is None or len(rows) <= most:
        return rows
    chosen = np.random.default_rng(seed).choice(len(rows), most, replace=False)
    return [rows[i] for i in np.sort(chosen)]


class StableSample(Generic[Row]):
    """An even sample of a stream's distinct rows: those with the lowest hashes, in that order.

    It hardly changes when some rows come or go, so what was computed for it in one run serves the next.

    Args:
        most_rows: To keep.
        most_characters: In those together.
        fewest_rows: To keep whatever the other two say.
    """

    def __init__(self, most_rows: int, most_characters: int, fewest_rows: int = 0) -> None:
        self._most_rows, self._most_characters, self._fewest_rows = most_rows, most_characters, fewest_rows
        self._kept: dict[int, Row] = {}
        self._lowest_dropped, self._added = math.inf, 0

    def add(self, key: int, row: Row) -> None:
        if key < self._lowest_dropped:
            self._kept.setdefault(key, row)
            self._added += 1
            if self._added % _ADDED_BETWEEN_CUTS == 0:
                self._cut()

    def rows(self) -> list[Row]:
        self._cut()
        return list(self._kept.values())

    @property
    def has_dropped_rows(self) -> bool:
        self._cut()
        return self._lowest_dropped < math.inf

    def _cut(self) -> None:
        """Sort the rows by their keys, and drop those that do not fit."""
        keys = sorted(self._kept)
        fitting = np.cumsum([length_of(self._kept[key]) for key in keys]).searchsorted(self._most_characters, "right")
        count = max(min(int(fitting), self._most_rows), self._fewest_rows)
        if count < len(keys):
            self._lowest_dropped = keys[count]
        self._kept = {key: self._kept[key] for key in keys[:count]}
