"""Where a pair of adjacent tokens is in a TF-IDF path's hash table. Like letters.py, it is a part of runtime/ too."""

from typing import Any

_KEY_BASE = 16_777_259  # a prime above any vocabulary


def bigram_key(previous: Any, ids: Any) -> Any:
    """Of bigrams in a first text. This and `slot_of` take numbers, arrays or tensors."""
    return (previous * _KEY_BASE + ids) * 2


def slot_of(keys: Any, slots: int) -> Any:
    return keys % 2_147_483_647 * 48_271 % 2_147_483_647 % slots
