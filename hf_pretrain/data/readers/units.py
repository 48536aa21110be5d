"""How finely a tagger must cut its text, for the entities of its training data to keep their ends."""

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hf_pretrain.data.readers.spans import MarkedSentence
from hf_pretrain.messages import log
from hf_pretrain.runtime.chinese import is_han
from hf_pretrain.runtime.rows import TaggedSentence
from hf_pretrain.runtime.tags import word_starts
from hf_pretrain.runtime.units import CHARACTERS, is_unit

UNCUT = "uncut_text"  # the column in which `review` keeps a sentence whose words it has cut up

_JAPANESE = ("Han", "Hiragana", "Katakana")
# A few spans that end within a word are slips of the mouse. Words with capitals lose the most by being cut up.
_LEAST_FRACTION, _LEAST_CASED_FRACTION, _LEAST_CASED = 0.02, 0.1, 3  # of the spans


def find_units(rows: Sequence[TaggedSentence]) -> list[str]:
    """Choose `data.units`: each mark at which a span ends within a word, and each script in which many do."""
    if rows and all(map(_is_spelt_out, rows)):
        letters = [word for row in rows for word in row.words if word.isalpha()]
        is_chinese = sum(map(is_han, letters)) >= len(letters) * 2 / 3  # which is read by character as it is
        are_words = all(map(str.isascii, letters)) and not any(" " in row.words for row in rows)
        return [] if is_chinese or are_words else [CHARACTERS]
    marked = [(row, _marked_ends(row)) for row in rows if row.raw]
    spans = sum(len(ends) for _, ends in marked) / 2
    counts = Counter(each for row, ends in marked for each in _ends_within_words(row, ends))
    units: set[str] = set()
    for (name, is_cased), count in counts.items():
        least = max(_LEAST_CASED, _LEAST_CASED_FRACTION * spans) if is_cased else _LEAST_FRACTION * spans
        if is_unit(name) and (len(name) == 1 or count >= least):
            units.update(_JAPANESE if name in _JAPANESE[1:] else [name])
    if units:
        log.info(f"Some spans end within words, so these are tagged apart (data.units): {' '.join(sorted(units))}")
    return sorted(units)


def without_spaces(row: TaggedSentence) -> TaggedSentence:
    """Turn a sentence that has a line for each character, spaces included, into running text."""
    if not _is_spelt_out(row):
        return row
    kept = [i for i, word in enumerate(row.words) if word.strip()]
    tags = row.tags and [row.tags[i] for i in kept]
    return replace(row, words=[row.words[i] for i in kept], tags=tags, raw="".join(word or " " for word in row.words))


def _is_spelt_out(row: TaggedSentence) -> bool:
    return row.raw is None and all(len(word) <= 1 for word in row.words)


def cuts_letters(row: TaggedSentence) -> bool:
    """Tell whether some of a sentence's words are only parts of those in its text, Chinese characters aside."""
    return any(_ends_within_words(row, word_starts(row.words, row.raw or "")))


def _marked_ends(row: TaggedSentence) -> list[int]:
    """List where a sentence's spans start and end. In a file from `review`, each word with a tag is one."""
    if isinstance(row, MarkedSentence):
        return [end for span in row.spans for end in (span.start, span.end)]
    starts = word_starts(row.words, row.raw or "") if row.tags else []
    return [end for start, word in zip(starts, row.words, strict=False) for end in (start, start + len(word))]


def _ends_within_words(row: TaggedSentence, ends: list[int]) -> Iterator[tuple[str, bool]]:
    """Yield the mark or script that would have to be set apart for each such end, and whether it has capitals."""
    text = row.raw or ""
    starts = set(word_starts(row.words, text))
    for end in ends:
        pair = text[max(end - 1, 0) : end + 1]
        if len(pair) < 2 or pair.split() != [pair] or unicodedata.category(pair[1]).startswith("M"):
            continue
        marks = [character for character in pair if unicodedata.category(character)[0] not in "LMN"]
        scripts = sorted(map(_script, reversed(pair)), key=lambda script: script[1])
        if marks and end not in starts:
            yield marks[-1], False
        elif not marks and (kana := [script for script in scripts if script[0] in _JAPANESE[1:]]):
            yield kana[0]
        elif not marks and not (end in starts and any(map(is_han, pair))):  # where a tokenizer cuts as well
            yield scripts[0]


def _script(letter: str) -> tuple[str, bool]:
    letter = unicodedata.normalize("NFKC", letter)[0]
    name = unicodedata.name(letter, "").replace("-", " ").partition(" ")[0].title()
    return "Han" if is_han(letter) else name, letter.lower() != letter.upper()
