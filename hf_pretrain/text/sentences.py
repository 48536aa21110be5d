"""Splitting a paragraph into sentences, in English and Chinese, by punctuation alone."""

import re

_ABBREVIATIONS = frozenset(
    "mr mrs ms dr prof st mt jr sr gen col lt sgt capt rev gov sen rep inc ltd co corp vs no nos vol fig eq pp ca cf "
    "al approx ft jan feb aug sept oct nov dec".split()
)
_CLOSERS = "\"'”’)\\]」』）》"
# Opening with one class of characters lets the search skip quickly to the next of them.
_END = re.compile(f"[.!?。！？](?:(?<=[.!?])[{_CLOSERS}]*\\s+|(?<=[。！？])[。！？]*(?:\\s*[”’」』）》])*\\s*)")
_FIRST_LETTER = re.compile(r"\w")


def split_sentences(paragraph: str) -> list[str]:
    """The sentences of `paragraph`; joined, they give it back."""
    sentences, start, uncased = [], 0, paragraph.islower()
    for end in _END.finditer(paragraph):
        if end.end() < len(paragraph) and (end[0][0] in "。！？" or _ends_sentence(paragraph, end, uncased)):
            sentences.append(paragraph[start : end.end()])
            start = end.end()
    return [*sentences, paragraph[start:]]


def _ends_sentence(paragraph: str, end: re.Match[str], uncased: bool) -> bool:
    following = _FIRST_LETTER.search(paragraph, end.end(), end.end() + 8)
    if following is None or (following[0].islower() and not uncased):
        return False
    word = paragraph[max(end.start() - 8, 0) : end.start()].rpartition(" ")[2].lstrip("(\"'“‘")
    initial = word[-1:].isalpha() and word[-2:-1] in ("", ".")  # "J. Smith", "U.S. Army"
    return end[0][0] != "." or not (initial or word.lower() in _ABBREVIATIONS)
