"""Whether a text is English or Chinese, for a model's card, or has Turkish letters, for its tokenizer."""

from collections.abc import Iterable
from itertools import islice

from tokenizers import normalizers

from hf_pretrain.runtime import chinese

_TEXTS, _CHARACTERS = 300, 1000  # that are looked at, and of each
_COMMON = frozenset("the and of to that it with for this you what my are be have from not how".split())
_ENGLISH_FRACTION = 0.08  # of the words. Prose has about a fifth, and other languages nearly none.
_CHINESE_FRACTION = 0.3  # of the characters
_DOTLESS_FRACTION = 0.005  # of the characters. Turkish has about one in twenty-five.


def turkish_capitals(text: str) -> list[normalizers.Normalizer]:
    """Return the steps that lower-case I and İ as Turkish and Azerbaijani do, or none for another language's text."""
    is_turkish = text.count("ı") > _DOTLESS_FRACTION * len(text)
    return [normalizers.Replace("I", "ı"), normalizers.Replace("İ", "i")] if is_turkish else []


def language_of(texts: Iterable[str]) -> str | None:
    """Return `en` or `zh`; None for any other language, or where it is unclear."""
    text = "\n".join(text[:_CHARACTERS] for text in islice(texts, _TEXTS))
    if chinese.census(text).fraction > _CHINESE_FRACTION:
        has_kana = sum("\u3040" <= character <= "\u30ff" for character in text) > len(text) / 20
        return None if has_kana else "zh"
    words = text.lower().split()
    return "en" if sum(word in _COMMON for word in words) > _ENGLISH_FRACTION * len(words) else None
