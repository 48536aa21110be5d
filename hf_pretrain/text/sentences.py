"""Splitting a paragraph into sentences, in English and Chinese, by punctuation alone."""

import re
from functools import cache
from itertools import groupby

_ABBREVIATIONS = (
    "mr mrs ms dr prof st mt jr sr gen col lt sgt capt rev gov sen rep inc ltd co corp vs no nos vol fig eq pp ca cf "
    "al approx ft jan feb aug sept oct nov dec".split()
)
_OPENERS, _CLOSERS = "(\"'“‘", "\"'”’)\\]」』）》"
_LETTER = r"[^\W\d_]"


def split_sentences(paragraph: str) -> list[str]:
    """The sentences of `paragraph`; joined, they give it back."""
    cuts = [0, *map(re.Match.end, _sentence_end(not paragraph.islower()).finditer(paragraph)), None]
    return list(map(paragraph.__getitem__, map(slice, cuts, cuts[1:])))


@cache
def _sentence_end(cased: bool) -> re.Pattern[str]:
    """One pattern decides it all, since Python code for each full stop would take longer than tokenising."""
    # Each look behind has one width, so the abbreviations go by length.
    words = [_LETTER, *(f"(?i:{'|'.join(same)})" for _, same in groupby(sorted(_ABBREVIATIONS, key=len), len))]
    whole_words = [rf"(?<!\S){opener}{word}" for word in words for opener in ("", f"[{_OPENERS}]")]
    not_shortened = "".join(rf"(?<!{before}\.)" for before in [rf"\.{_LETTER}", *whole_words])  # "U.S.", "J.", "Dr."
    not_lowercase = f"(?![{''.join(filter(str.islower, map(chr, range(0x10000))))}])" * cased
    english = rf"(?<=[.!?])(?=[{_CLOSERS}]*\s){not_shortened}[{_CLOSERS}]*+\s++(?=\W{{0,7}}{not_lowercase}\w)"
    chinese = r"(?<=[。！？])[。！？]*+(?:\s*[”’」』）》])*+\s*+(?!\Z)"
    return re.compile(f"[.!?。！？](?:{english}|{chinese})")  # the search skips quickly to the next of the first class
