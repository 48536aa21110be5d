"""What counts as one text of a corpus: a row, a line, a document, a file, or a paragraph of wrapped lines."""

import math
import re
import statistics
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain, islice, pairwise

from hf_pretrain.data.sources import Lines
from hf_pretrain.messages import UserError
from hf_pretrain.runtime.chinese import HAN
from hf_pretrain.text.cache import digest
from hf_pretrain.text.corpus import Boundary, Corpus, Passage

_LONGEST = 1 << 17  # characters. A text that is longer is cut into passages.
_PASSAGE, _LEAST_PARAGRAPH = 1500, 400  # characters
_SAMPLED_LINES, _SAMPLED_CHARACTERS = 5000, 1 << 21  # from which a file's layout is told
_LEAST_FILES, _SMALL_FILE = 8, 1 << 15  # so many files of fewer characters are a text each
_LINES_PER_STRAY_BLANK = 8  # blank lines that come more often than this are meant
_WIDEST_WRAP = 100
_STOP = re.compile(r"""(?:[.!?]["'”’)]*(?: |$)|[。！？][”’」』]?)""")
_CONTENT_WORD = re.compile(rf"[{HAN}]{{2}}|[^\W{HAN}]{{5,}}")
_BREAK_IN_CHINESE = re.compile(rf"(?<=[{HAN}，。])\n(?=[{HAN}，。])")


class TextCorpus(Corpus):
    """A corpus whose documents are its whole texts, each as one passage."""

    kept_whole = Boundary.DOCUMENT

    @cached_property
    def fingerprint(self) -> str:
        return digest(super().fingerprint, [isinstance(part, Lines) and part.are_documents for part in self._parts])

    def _passages(self) -> Iterator[Passage]:
        texts = whole_texts(self)
        first = list(islice(texts, 2))
        if len(first) == 1:
            raise UserError(f"There is only one text in {self.name}. To tell texts apart, give two or more.")
        return (Passage(text, Boundary.DOCUMENT) for text in chain(first, texts))


def whole_texts(corpus: Corpus) -> Iterator[str]:
    """Stream the texts of a corpus, and at its end say what was taken for a text.

    A text has no blank line in it. Strings that are handed over in Python with a blank line after each come back as
    they are, however long, but for white space around their lines.
    """
    sources = corpus.by_source()
    plain = [read for unit, read in sources if unit is None]
    sizes = [sum(len(passage.text) for passage in _sample(read(), _SMALL_FILE)) for read in plain[: 4 * _LEAST_FILES]]
    files_are_texts = len(plain) >= _LEAST_FILES and statistics.median(sizes) < _SMALL_FILE
    taken: Counter[str] = Counter()
    for unit, read in sources:
        passages = read()
        sample = _sample(passages, _SAMPLED_CHARACTERS)
        passages = chain(sample, passages)
        if unit is not None:
            opens = Boundary.LINE if unit == "line" else Boundary.DOCUMENT
            texts = _joined(passages, opens, longest=math.inf if unit == "string" else _LONGEST)
        elif files_are_texts:
            unit, texts = "file", _joined(passages, math.inf)
        elif all(passage.boundary < Boundary.LINE for passage in sample[1:]):
            unit, texts = "passage", _joined(passages, Boundary.LINE, longest=_PASSAGE)
        elif full := _full_line(sample):
            unit, texts = "paragraph of wrapped lines", _paragraphs(passages, full)
        elif _blank_lines_part_documents(sample):
            unit, texts = "document between blank lines", _joined(passages, Boundary.DOCUMENT)
        else:
            unit, texts = "line", _joined(passages, Boundary.LINE)
        for text, is_whole in texts:
            taken[unit if is_whole else "passage of a long text"] += 1
            yield text
    if kinds := " or ".join(f"a {unit} ({count:,})" for unit, count in taken.most_common()):
        corpus.announce(f"{corpus.name}: a text is {kinds}.")


def _sample(passages: Iterator[Passage], characters: int) -> list[Passage]:
    sample = []
    for passage in islice(passages, _SAMPLED_LINES):
        sample.append(passage)
        if (characters := characters - len(passage.text)) <= 0:
            break
    return sample


def _joined(passages: Iterable[Passage], opens: float, longest: float = _LONGEST) -> Iterator[tuple[str, bool]]:
    """Yield the texts that begin at a boundary of at least `opens`, and whether each is whole."""
    pieces: list[str] = []
    size, is_whole = 0, True
    for passage in chain(passages, [None]):
        ends = passage is None or passage.boundary >= opens
        if pieces and (ends or size > longest):
            text, is_whole = "".join(pieces).strip(), is_whole and size <= longest
            for piece in [text] if is_whole else textwrap.wrap(text, _PASSAGE, break_on_hyphens=False):
                yield piece, is_whole
            pieces, size, is_whole = [], 0, ends
        if passage is not None:
            pieces += ["\n" if passage.boundary >= Boundary.LINE else " ", passage.text]
            size += len(passage.text)


def _full_line(sample: list[Passage]) -> int | None:
    """Return the length from which a line has been wrapped, or None if the lines are not wrapped prose.

    Short texts can be of like length too, but their sentences end where their lines do.
    """
    lines = [passage.text for passage in sample]
    width = sorted(map(len, lines))[len(lines) * 3 // 4] if lines else 0
    if width > _WIDEST_WRAP:
        return None
    full = width * 3 // 4
    stops = [[stop.end() == len(line) for stop in _STOP.finditer(line)] for line in lines]
    running_on = sum(
        len(line) >= full and True not in ends and not following[0].isupper()
        for (line, following), ends in zip(pairwise(lines), stops, strict=False)
    )
    stops_inside = sum(False in ends for ends in stops)
    return full if running_on > len(lines) / 3 and stops_inside > len(lines) / 8 else None


def _paragraphs(passages: Iterable[Passage], full: int) -> Iterator[tuple[str, bool]]:
    """Join wrapped lines again, and short paragraphs with the next. One ends at a blank line or with a short one."""

    def marked() -> Iterator[Passage]:
        size, last = 0, ""
        for text, boundary in passages:
            ends = boundary == Boundary.DOCUMENT or len(last) < full or size > 2 * _PASSAGE
            opens = ends and size >= _LEAST_PARAGRAPH
            yield Passage(text, Boundary.DOCUMENT if opens else Boundary.LINE)
            size, last = len(text) + (0 if opens else size), text

    for text, is_whole in _joined(marked(), Boundary.DOCUMENT):
        yield _BREAK_IN_CHINESE.sub("", text).replace("\n", " "), is_whole


def _blank_lines_part_documents(sample: list[Passage]) -> bool:
    """Whether blank lines are common, or else the subject changes at them, as it does not at stray ones."""
    blanks = sum(passage.boundary == Boundary.DOCUMENT for passage in sample[1:])
    if not blanks or blanks * _LINES_PER_STRAY_BLANK >= len(sample):
        return blanks > 0
    words = [set(_CONTENT_WORD.findall(passage.text.lower())) for passage in sample]
    within: list[float] = []
    across: list[float] = []
    for (before, after), passage in zip(pairwise(words), sample[1:], strict=True):
        overlap = len(before & after) / (len(before | after) or 1)
        (across if passage.boundary == Boundary.DOCUMENT else within).append(overlap)
    usual = statistics.median(within)
    chance = statistics.fmean(overlap > usual for overlap in within)
    expected = blanks * chance  # were they stray, with a binomial spread
    return sum(overlap > usual for overlap in across) < expected - 3 * math.sqrt(expected * (1 - chance))
