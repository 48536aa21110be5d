"""Running text as the words that a tagger labels, with the marks apart as they are in tagged corpora."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

from .chinese import HAN
from .messages import Tally
from .rows import TaggedSentence
from .units import CHARACTERS, cut

CHINESE = re.compile(f"[{HAN}\u3001-\u303f\uff01-\uff5e]")  # with its punctuation
_LONG_WORD = 4  # Chinese characters

# Anything but a mark is a letter here: `\w` would cut a word at each combining accent, and `C++` and `AT&T` in two.
_LETTER = r"""(?:(?!--)[^.,;:!?/\\|()\[\]{}<>"“”„«»‹›'‘’¿¡…—–*=\u2600-\u27bf\U0001f000-\U0001faff])"""
_ABBREVIATIONS = "Mr|Mrs|Ms|Dr|Prof|St|Mt|Ft|Jr|Sr|Gen|Gov|Sen|Rep|Inc|Corp|Co|Ltd|Bros|No|vs"
_PART = re.compile(
    rf"""
      (?:https?://|www\.)[^<>"]*[\w/]                # an address
    | (?:[^\W\d]\.){{2,}}(?!\w)                      # U.S.
    | (?:[A-Z]|{_ABBREVIATIONS})\.(?![\w.])          # an initial, or Mr.
    | {_LETTER}+(?:
          (?:\.|(?<=\d)[,:/](?=\d)|['’](?![sS]\b))   # which join example.com, 1,000, 10:30 and O'Brien
          {_LETTER}+
      )*
    | ['’][sS]\b
    | (?P<mark>.)(?P=mark)*
    """,
    re.VERBOSE,
)


class Tagger(NamedTuple):
    """What the model has learned. It settles the layout of data that comes without tags to do so."""

    tags: Collection[str] = ()
    chinese: Literal["characters", "words"] | None = None
    segment: Callable[[str], str] = str
    finds_entities: bool = False
    units: Sequence[str] | None = None


def split_sentence(text: str, tagger: Tagger, report: Tally, where: str) -> TaggedSentence:
    """Split a text into words. For a tagger of entities `Paris/London` is three, since entities end where words do."""
    units = tuple(tagger.units or ())
    words = text.split() if CHARACTERS in units or "Han" in units else _split_at_spaces(text, tagger, report, where)
    if tagger.finds_entities:
        words = [part for word in words for part in ((word,) if word.isalnum() else _parts_of(word))]
    if units or (tagger.finds_entities and tagger.units is not None and not text.isascii()):
        words = [part for word in words for part in cut(word, units)]
    return TaggedSentence(words, None, where, raw=text)


def text_of(sentence: TaggedSentence) -> str:
    """Return the text that the words were cut from, or else them with a space between, but none within Chinese."""
    if sentence.raw is not None:
        return sentence.raw
    words = sentence.words
    if (text := " ".join(words)).isascii():
        return text
    gaps = ["" if CHINESE.match(a[-1:]) and CHINESE.match(b) else " " for a, b in pairwise(words)]
    return "".join(word + gap for word, gap in zip(words, [*gaps, ""], strict=True))


@lru_cache(maxsize=1 << 15)
def _parts_of(word: str) -> tuple[str, ...]:
    return tuple(match[0] for match in _PART.finditer(word))


def _split_at_spaces(text: str, tagger: Tagger, report: Tally, where: str) -> list[str]:
    """Split at spaces, and by character where Chinese is not spaced, unless the model has learned words."""
    words = text.split()
    if text.isascii():
        return words
    chinese = [word for word in words if CHINESE.search(word)]
    # Unsegmented text has the odd space too, but between clauses, which are longer than words.
    has_spaces = re.search(rf"{CHINESE.pattern}\s+{CHINESE.pattern}", text)
    segmented = has_spaces and sum(map(len, chinese)) <= 3 * len(chinese)
    if not chinese or (segmented and tagger.chinese != "characters"):
        return words
    if tagger.chinese == "words":
        if tagger.segment is not str or max(map(len, chinese)) <= _LONG_WORD:
            return tagger.segment(text).split()
        report.count("Sentences split by character, though the model learned words (put spaces between them)", where)
    return [piece for word in words for piece in (word if CHINESE.search(word) else [word])]
