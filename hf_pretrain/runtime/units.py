"""`data.units`: what a tagger sets apart within a word, so that an entity may end there.

Each is a punctuation mark, or the name of a Unicode script, whose letters are then tagged one by one.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

from tokenizers import Regex
from tokenizers.pre_tokenizers import Split

CHARACTERS = "characters"  # in place of a script: all of them

# The rules for ASCII, and for the apostrophe, are in words.py. The others that are left out stand within words.
_PUNCTUATION = r"[\p{P}&&[^\x00-\x7f’‐‑·׳״]]"


def letter_pattern(units: Sequence[str] | None) -> str | None:
    """Return the pattern, for `tokenizers`, of a letter of these scripts with its signs. None if none is a script."""
    if CHARACTERS in (units or ()):
        return r"\S"
    scripts = "".join(rf"\p{{{name}}}" for name in units or () if len(name) > 1)
    return rf"(?=[{scripts}])\X" if scripts else None


def is_unit(name: str) -> bool:
    if len(name) == 1 or not re.fullmatch(r"\w+", name):
        return len(name) == 1 and not name.isalnum() and not name.isspace()
    try:
        _splitter((name,))
    except Exception:  # which is all that the library raises
        return False
    return True


@lru_cache(maxsize=1 << 15)
def cut(word: str, units: tuple[str, ...]) -> tuple[str, ...]:
    """Cut a word at these units, and at any punctuation outside ASCII."""
    return tuple(part for part, _ in _splitter(units).pre_tokenize_str(word))


@lru_cache(maxsize=16)
def _splitter(units: tuple[str, ...]) -> Split:
    marks = "|".join([_PUNCTUATION, *(rf"\x{{{ord(mark):x}}}" for mark in units if len(mark) == 1)])
    return Split(Regex("|".join(filter(None, [letter_pattern(units), rf"({marks})\1*"]))), "isolated")
