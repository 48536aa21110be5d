"""Chinese has no spaces. It is read by character, unless it comes segmented or a segmenter is asked for."""

import logging
import re
from collections.abc import Callable
from functools import cache

from hf_pretrain.messages import UserError

# The blocks that BERT's normaliser treats as Chinese characters, as the inside of a regular expression's class.
HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f"
FULL_WIDTH = "\u3001-\u303f\uff01-\uff65"  # punctuation, digits and letters

_HAN_RUN = re.compile(f"[{HAN}]+")
_SPACED_HAN = re.compile(f"(?<=[{HAN}]) +(?=[{HAN}])")
_CHARACTER_OR_WORD = re.compile(f"[{HAN}]|[^\\s{HAN}]+")


def is_han(text: str) -> bool:
    return _HAN_RUN.fullmatch(text) is not None


def count_han(text: str) -> int:
    return 0 if text.isascii() else sum(map(len, _HAN_RUN.findall(text)))


def is_unsegmented(text: str) -> bool:
    """Whether `text` has Chinese in it, written without spaces between its words.

    In segmented text four characters in ten are followed by a space and another; in ordinary text hardly any are.
    """
    characters = count_han(text)
    return characters > 0 and len(_SPACED_HAN.findall(text)) < 0.15 * characters


def split_characters(text: str) -> list[str]:
    """Split at whitespace and around each Chinese character."""
    return _CHARACTER_OR_WORD.findall(text)


@cache
def segmenter(name: str | None) -> Callable[[str], str]:
    """The function that puts spaces between Chinese words. It adds nothing else and removes nothing."""
    if name is None:
        return str
    try:
        import jieba
    except ImportError:
        raise UserError("The jieba segmenter is not installed. Run: pip install jieba") from None
    jieba.setLogLevel(logging.WARNING)
    return lambda text: _HAN_RUN.sub(lambda run: f" {' '.join(jieba.cut(run[0]))} ", text)
