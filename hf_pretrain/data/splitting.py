"""When two rows are the same row, and seeded samples of rows."""

import hashlib
import unicodedata
from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from hf_pretrain.data.readers.examples import Example, Question, texts_of

Item = TypeVar("Item")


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
