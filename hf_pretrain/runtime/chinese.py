"""Chinese has no spaces. It is read by character, unless it comes segmented or a segmenter is asked for."""

import logging
import re
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from .messages import UserError

# The blocks that BERT's normaliser treats as Chinese characters, first and last of each.
_HAN_BLOCKS = (
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2CEAF),
    (0x2F800, 0x2FA1F),
)
# Both are the inside of a regular expression's class.
HAN = "".join(f"{chr(first)}-{chr(last)}" for first, last in _HAN_BLOCKS)
FULL_WIDTH = "\u3001-\u303f\uff01-\uff65"  # punctuation, digits and letters
CHARACTER_OR_WORD = re.compile(rf"[{HAN}]|[^\s{HAN}]+")  # Chinese by character, and the rest between spaces
ONLY_QUOTED = 0.01  # the fraction of Chinese characters below which the text is in another language

_MIN_SPACED_FRACTION = 0.15  # of the Chinese characters of segmented text
_HAN_RUN = re.compile(f"[{HAN}]+")


def is_han(text: str) -> bool:
    return _HAN_RUN.fullmatch(text) is not None


class Census(NamedTuple):
    characters: int  # Chinese ones
    fraction: float  # of the whole text
    unsegmented: bool  # whether there are some, written without spaces between words


def census(text: str) -> Census:
    """Count a text's Chinese characters, and tell whether they are segmented.

    In segmented text four characters in ten have a space and then another after them; in ordinary text few do.
    """
    if text.isascii():
        return Census(0, 0.0, False)
    code_points = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    candidates = np.flatnonzero(code_points >= _HAN_BLOCKS[0][0])
    values = code_points[candidates]
    positions = candidates[np.any([(values >= first) & (values <= last) for first, last in _HAN_BLOCKS], axis=0)]
    is_printed = (code_points != ord(" ")) & (code_points != ord("\t")) & (code_points != ord("\u3000"))
    printed = np.add.reduceat(is_printed, positions, dtype=np.int32)[:-1]  # from each character up to the next
    spaced = np.count_nonzero((np.diff(positions) > 1) & (printed == 1))
    characters = len(positions)
    return Census(characters, characters / len(text), unsegmented=bool(spaced < _MIN_SPACED_FRACTION * characters))


@cache
def segmenter(name: str | None) -> Callable[[str], str]:
    """Return the function that puts spaces between Chinese words. It adds nothing else and removes nothing."""
    if name is None:
        return str
    try:
        import jieba
    except ImportError:
        raise UserError("The jieba segmenter is not installed. Run: pip install jieba") from None
    jieba.setLogLevel(logging.WARNING)
    return partial(_HAN_RUN.sub, _cut_by_jieba)  # no lambda: a loader's workers may have to unpickle it


def _cut_by_jieba(run: re.Match[str]) -> str:
    import jieba

    return f" {' '.join(jieba.cut(run[0]))} "
