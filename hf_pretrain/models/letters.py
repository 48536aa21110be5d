"""Inputs that are made from the letters of each token: a tagger's `spelling_ids`, and ELMo's `char_ids`.

Stored models depend on every feature and hash here, so none may change. This file imports only tokenizers, since it
is also a part of runtime/, in the package and in an ONNX export.
"""

import unicodedata
import zlib
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, count, groupby, takewhile
from typing import NamedTuple, cast

from tokenizers import Encoding, Regex
from tokenizers.normalizers import Normalizer
from tokenizers.pre_tokenizers import Split

# `char_ids` below 256 are UTF-8 bytes. The markers are those of the published models.
BEGIN_TEXT, END_TEXT, BEGIN_WORD, END_WORD, FILLER = range(256, 261)

SHAPE_FEATURES = 4  # the first columns of `spelling_ids`, which many words share
LEXICAL_FEATURES = 9  # the others: the word and its affixes
NO_WORD = (0,) * (SHAPE_FEATURES + LEXICAL_FEATURES)  # for padding, and for a word's later pieces

_JOINERS = frozenset("-./:,&@_+")  # as in `anti-war`, `U.S` and `3.5`
_JOINED_TO_NEXT, _JOINED_TO_PREVIOUS = 1, 2
_NEIGHBOURS = 4  # characters to either side of a lone letter

Span = tuple[int, int]  # of characters
Texts = tuple[str | list[str], ...]  # the one or two texts of an input, each whole or as its words


class Characters(NamedTuple):
    """How ELMo spells its tokens."""

    width: int
    cls_token: str
    sep_token: str
    unk_token: str

    def spell(self, word: str) -> list[int]:
        """Return the word's bytes between its two markers, cut or filled to `width`."""
        markers = {self.cls_token: [BEGIN_TEXT], self.sep_token: [END_TEXT]}
        body = markers.get(word) or list(word.encode()[: self.width - 2])
        return [BEGIN_WORD, *body, END_WORD] + [FILLER] * (self.width - 2 - len(body))

    def spell_tokens(self, encoding: Encoding, texts: Texts, normalizer: Normalizer | None) -> list[list[int]]:
        words = []
        for token, part, word, (start, end) in zip(
            encoding.tokens, encoding.sequence_ids, encoding.word_ids, encoding.offsets, strict=True
        ):
            if token == self.unk_token and part is not None:  # only the text still knows which word this was
                text = texts[part]
                token = (text if isinstance(text, str) else text[word or 0])[start:end]
                token = normalizer.normalize_str(token).strip() if normalizer else token
            words.append(token)
        return [self.spell(word) for word in words]


def spell_tokens(encoding: Encoding, texts: Texts, letter_pattern: str | None = None) -> list[tuple[int, ...]]:
    """Return [tokens, features]: hashes of a word's spelling at its first token, and otherwise 0.

    Each letter that `letter_pattern` matches is a word of its own.
    """
    ids, offsets, is_real = encoding.ids, encoding.offsets, encoding.attention_mask
    rows: list[tuple[int, ...]] = []
    for part, run in groupby(encoding.sequence_ids):
        tokens = slice(len(rows), len(rows) + len(list(run)))
        if part is None:  # such as [CLS], which counts as a word of no letters
            rows += [_features("", 0, 0) if real else NO_WORD for real in is_real[tokens]]
            continue
        text, spans = texts[part], offsets[tokens]
        if not isinstance(text, str):
            text, spans = _joined(text, cast(list[int], encoding.word_ids[tokens]), spans)
        rows += _spell_text(text, ids[tokens], spans, lone_letters(text, letter_pattern) if letter_pattern else {})
    return rows


@lru_cache(maxsize=4)  # each window of a text asks again
def lone_letters(text: str, letter_pattern: str) -> dict[int, int]:
    """Return the end of each letter that the pattern matches, by its start."""
    return dict(span for _, span in _matcher(letter_pattern).pre_tokenize_str(text))


@lru_cache(maxsize=16)
def _matcher(pattern: str) -> Split:
    return Split(Regex(pattern), "removed", invert=True)


def _joined(words: list[str], word_ids: list[int], spans: list[Span]) -> tuple[str, list[Span]]:
    """Join words into one text, and turn spans within the words into spans of that text."""
    starts = list(accumulate((len(word) + 1 for word in words), initial=0))
    shifted = [(starts[word] + start, starts[word] + end) for word, (start, end) in zip(word_ids, spans, strict=True)]
    return " ".join(words), shifted


def _spell_text(text: str, ids: list[int], spans: list[Span], lone: dict[int, int]) -> list[tuple[int, ...]]:
    rows = [NO_WORD] * len(ids)
    for first, pieces, start, end in _words(text, spans, {*lone, *lone.values()}):
        if text[start:end].isspace():  # a byte-level tokenizer can give a space a token
            continue
        # Ids follow frequency, so their magnitude says how rare a whole word is. A word in pieces is rarer still.
        rarity = ids[first].bit_length() if pieces == 1 else -min(pieces, 4)
        rows[first] = _features(text[start:end], rarity, _joints(text, start, end))
        if lone and (start := end - len(text[start:end].lstrip())) in lone:
            rows[first] = _letter_features(rows[first], text[start:end], *_neighbours(text, start, end))
    return rows


def _words(text: str, spans: list[Span], breaks: set[int]) -> Iterator[tuple[int, int, int, int]]:
    """Yield each word's first token, number of tokens, start and end. Marks stand alone: `Paris,` is `Paris ,`."""
    first = 0
    for following, (_, end) in enumerate(spans, 1):
        if following < len(spans):
            start = spans[following][0]
            if start < end or (start == end and end not in breaks and _are_letters(text[end - 1 : end + 1])):
                continue
        yield first, following - first, spans[first][0], end
        first = following


@lru_cache(maxsize=1 << 14)
def _are_letters(pair: str) -> bool:
    """Whether two characters can be of one word. A Chinese character is a word, since no space marks their ends."""
    return len(pair) == 2 and all(
        unicodedata.category(character)[0] in "LMN" and not unicodedata.name(character, "").startswith("CJK")
        for character in pair
    )


def _joints(text: str, start: int, end: int) -> int:
    """Tell on which sides a word is bound into a compound."""
    if text[start:end] in _JOINERS:
        return _JOINED_TO_NEXT | _JOINED_TO_PREVIOUS if _joins(text, start) else 0
    to_next = text[end : end + 1] in _JOINERS and _joins(text, end)
    to_previous = text[start - 1 : start] in _JOINERS and _joins(text, start - 1)
    return to_next * _JOINED_TO_NEXT | to_previous * _JOINED_TO_PREVIOUS


def _joins(text: str, mark: int) -> bool:
    return _are_letters(text[mark - 1 : mark] + text[mark + 1 : mark + 2])


@lru_cache(maxsize=1 << 15)
def _features(word: str, rarity: int, joints: int) -> tuple[int, ...]:
    word = unicodedata.normalize("NFC", word.strip())
    runs = _runs(word.translate(_ASCII_CLASSES) if word.isascii() else "".join(map(_character_class, word)))
    shapes = (runs, f"{runs} {min(len(word), 8)}", f"{runs[:2]} {rarity}", str(joints))
    lower = word.lower()
    lexical = (lower, lower[:1], lower[:2], lower[:3], lower[:4], lower[-1:], lower[-2:], lower[-3:], lower[-4:])
    return _hashed(shapes + lexical)


@lru_cache(maxsize=1 << 12)
def _runs(classes: str) -> str:
    return "".join(name for name, _ in groupby(classes))  # `McCoy` is XxXx


def _neighbours(text: str, start: int, end: int) -> tuple[str, str]:
    """Return the letters just before a span and just after it, as far as a space or a mark."""
    sides = reversed(text[max(start - _NEIGHBOURS, 0) : start]), text[end : end + _NEIGHBOURS]
    before, after = ("".join(takewhile(lambda each: unicodedata.category(each)[0] in "LMN", side)) for side in sides)
    return before[::-1], after


def _letter_features(own: tuple[int, ...], letter: str, before: str, after: str) -> tuple[int, ...]:
    """A lone letter has no affixes. Their columns hold its neighbours, and `joints` its place in its word."""
    before, after = f" {before.lower()}", f"{after.lower()} "
    letter = letter.lower()
    around = (before[-1:] + letter, before[-2:] + letter, before + letter, letter + after[:1], letter + after[:2])
    place = f"{min(len(before), 4)} {min(len(after), 4)}"
    hashed = _hashed((*[""] * (SHAPE_FEATURES - 1), place, letter, *around, letter + after, before, after))
    return own[: SHAPE_FEATURES - 1] + hashed[SHAPE_FEATURES - 1 :]


def _hashed(names: tuple[str, ...]) -> tuple[int, ...]:
    # Each column seeds its own hash, and none is 0.
    return tuple([1 + each % (2**31 - 1) for each in map(zlib.crc32, map(str.encode, names), count())])


@lru_cache(maxsize=1 << 14)
def _character_class(character: str) -> str:
    category = unicodedata.category(character)
    if category[0] in "LM":
        return {"Lu": "X", "Lt": "X", "Ll": "x"}.get(category, "c")  # c has no case
    return "d" if category[0] == "N" else character


_ASCII_CLASSES = [_character_class(chr(code)) for code in range(128)]
