"""Splitting a paragraph into sentences, in English and Chinese, by punctuation alone."""

import re
from functools import cache
from itertools import groupby, pairwise

_ABBREVIATIONS = (
    "mr mrs ms dr prof st mt jr sr gen col lt sgt capt rev gov sen rep inc ltd co corp vs no nos vol fig eq pp ca cf "
    "al approx ft jan feb aug sept oct nov dec".split()
)
_OPENERS = "(\"'“‘"
_CLOSERS = "\"'”’)\\]」』）》"
_LETTER = r"[^\W\d_]"


def split_sentences(paragraph: str) -> list[str]:
    """Split a paragraph into sentences that, joined, give it back."""
    ends = [match.end() for match in _sentence_end(not paragraph.islower()).finditer(paragraph)]
    return [paragraph[start:end] for start, end in pairwise([0, *ends, len(paragraph)])]


@cache
def _sentence_end(cased: bool) -> re.Pattern[str]:
    """Compile one pattern for it all, since Python code for each full stop would take longer than tokenising."""
    not_lowercase = ""
    if cased:
        lowercase = "".join(filter(str.islower, map(chr, range(0x10000))))
        not_lowercase = f"(?![{lowercase}])"
    next_sentence = rf"(?=\W{{0,7}}{not_lowercase}\w)"
    english = rf"(?<=[.!?])(?=[{_CLOSERS}]*\s){_not_after_abbreviation()}[{_CLOSERS}]*+\s++{next_sentence}"
    chinese = r"(?<=[。！？])[。！？]*+(?:\s*[”’」』）》])*+\s*+(?!\Z)"
    return re.compile(f"[.!?。！？](?:{english}|{chinese})")  # the search skips quickly to the next of the first class


def _not_after_abbreviation() -> str:
    """Return a pattern that rules out the full stops of "U.S.", "J." and "Dr."."""
    words = [_LETTER]
    for _, of_one_length in groupby(sorted(_ABBREVIATIONS, key=len), len):  # a look behind has one width
        words.append(f"(?i:{'|'.join(of_one_length)})")
    abbreviations = [rf"\.{_LETTER}"]
    for word in words:
        abbreviations += [rf"(?<!\S){word}", rf"(?<!\S)[{_OPENERS}]{word}"]
    return "".join(rf"(?<!{abbreviation}\.)" for abbreviation in abbreviations)
