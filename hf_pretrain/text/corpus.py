"""A corpus: any number of sources as one stream of passages, which know where documents and lines begin."""

import hashlib
import io
import itertools
import logging
import os
import re
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cached_property, partial
from pathlib import Path
from typing import IO, NamedTuple

from hf_pretrain.data.columns import TEXT, header_names, prose_columns, text_at
from hf_pretrain.data.decoding import TextFile
from hf_pretrain.data.file import File
from hf_pretrain.data.formats import open_part
from hf_pretrain.data.readers.layouts import adapted
from hf_pretrain.data.readers.reading import Report
from hf_pretrain.data.sources import Lines, NamedDataset, Part, Source, find_parts
from hf_pretrain.data.tables import Table
from hf_pretrain.messages import UserError, log

MAX_PASSAGE_CHARACTERS = 1 << 16
# Each takes as much as it can: up to the last end of a sentence, or failing that the last gap between words.
_CUTS = (re.compile(r".*(?:[.!?]\s|[。！？][”’」』]?)"), re.compile(r".*[\s，、；：]"))
_BLANK_LINES = re.compile(r"\A\s*\n")
_DOCUMENT_TAG = re.compile(r"<doc(?: .*)?>|</doc>")


class Boundary(IntEnum):
    NONE = 0
    WORD = 1
    SENTENCE = 2
    LINE = 3
    DOCUMENT = 4


class Passage(NamedTuple):
    text: str  # a line that is not blank, or a piece of one, stripped
    boundary: Boundary  # that it begins: DOCUMENT, LINE, or SENTENCE for the later pieces of a very long line


class CorpusSource(NamedTuple):
    unit: str | None  # what one text is, where the format says: a "row", "line", "string" or "tagged document"
    read: Callable[[], Iterator[Passage]]


class Corpus:
    """Streams its sources any number of times. Missing ones fail here, and unreadable ones before the first passage."""

    kept_whole = Boundary.SENTENCE  # what holding text out does not cut
    is_verbatim = False

    def __init__(self, sources: Source, *, text_column: str | None = None, encoding: str | None = None) -> None:
        self._parts = find_parts(sources)
        named = sources if isinstance(sources, list | tuple) else [sources]
        self._folders = {os.path.realpath(name) for name in named if isinstance(name, str | os.PathLike)}
        self._text_column = text_column
        self._encoding = encoding
        self._announced: set[str] = set()
        names = [Path(part.name).name if isinstance(part, File) else part.name for part in self._parts]
        self.name = ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the content and the settings that bear on the text, and not when files are moved."""
        digest = hashlib.sha256(repr((self._text_column, self._encoding)).encode())
        for index, part in enumerate(self._parts):
            if isinstance(part, NamedDataset):
                for text, boundary in self._sources[index].read():
                    digest.update(f"{boundary:d}{text}\n".encode())
            else:
                file = part.file if isinstance(part, Lines) else part
                kind = "Lines" if isinstance(part, Lines) else "File"
                digest.update(f"{kind}{file.suffix}".encode() + file.digest())
        return digest.hexdigest()[:32]

    def require_apart_from(self, output: Path) -> None:
        """Refuse the text's own folder as the output, since a rerun would read the first run's files as text."""
        if os.path.realpath(output) in self._folders:
            raise UserError(f"{output} is the folder of the text. Give --output another, which may be inside it.")

    def __iter__(self) -> Iterator[Passage]:
        passages = self._passages()
        first = next(passages, None)
        if first is None:
            raise UserError(f"The corpus is empty: there is no text in {self.name or 'an empty list of files'}.")
        return itertools.chain([first], passages)

    def _passages(self) -> Iterator[Passage]:
        return itertools.chain.from_iterable(source.read() for source in self._sources)

    def by_source(self) -> list[CorpusSource]:
        """Return each file, table or stream on its own."""
        return self._sources

    @cached_property
    def _sources(self) -> list[CorpusSource]:
        """Opening a part checks all of it, which a run that finds its tokens cached never needs."""
        return [self._open(part) for part in self._parts]

    def _open(self, part: Part) -> CorpusSource:
        opened = open_part(part, header_names([TEXT], [self._text_column]), self._encoding)
        if not isinstance(part, Lines):
            opened = adapted(opened, [self._text_column], labelled=False, report=Report())
        if isinstance(opened, TextFile):
            has_tags = bool(_DOCUMENT_TAG.match(opened.head(1 << 12).lstrip()))
            unit = "string" if isinstance(part, Lines) and part.are_documents else None
            read = partial(_file_passages, opened, has_tags, self.is_verbatim)
            return CorpusSource("tagged document" if has_tags else unit, read)
        if not opened.sample:
            return CorpusSource("row", lambda: iter(()))
        column = TEXT.find(opened, self._text_column)
        if column is None:
            column = TEXT.only(opened, prose_columns(opened))
        if len(opened.columns) > 1 and opened.title(column) not in self._announced:  # once for all the shards
            self._announced.add(opened.title(column))
            log.info(f"{opened.name}: text from column {opened.title(column)}.")
        # WikiText is a text file in disguise: a line a row, with blank rows between documents.
        texts = [text_at(opened, row, 0, "\n").strip() for row in opened.sample] if len(opened.columns) == 1 else []
        rows_are_lines = "" in texts and not any("\n" in text for text in texts)
        unit = "line" if rows_are_lines else "row"
        warn = partial(self.announce, level=logging.WARNING)
        return CorpusSource(unit, partial(_table_passages, opened, column, rows_are_lines, self.is_verbatim, warn))

    def announce(self, message: str, level: int = logging.INFO) -> None:
        """Log something about the corpus, once however often it is read."""
        if message not in self._announced:
            self._announced.add(message)
            log.log(level, message)


class VerbatimCorpus(Corpus):
    """Each passage keeps the white space before it, so that those of a document join into its text as written."""

    is_verbatim = True

    @cached_property
    def fingerprint(self) -> str:
        return f"{super().fingerprint}-verbatim"

    def _passages(self) -> Iterator[Passage]:
        for text, boundary in super()._passages():
            yield Passage(_BLANK_LINES.sub("", text) if boundary is Boundary.DOCUMENT else text, boundary)


def _file_passages(file: TextFile, has_tags: bool, verbatim: bool) -> Iterator[Passage]:
    with file.open() as stream:
        if has_tags:
            yield from _between_tags(_passages(stream, Boundary.DOCUMENT, after_blank=Boundary.LINE, verbatim=verbatim))
        else:
            yield from _passages(stream, Boundary.DOCUMENT, after_blank=Boundary.DOCUMENT, verbatim=verbatim)


def _between_tags(passages: Iterator[Passage]) -> Iterator[Passage]:
    """Begin a document at each `<doc ...>` or `</doc>`, between which WikiExtractor puts an article."""
    opens = False
    for passage in passages:
        if _DOCUMENT_TAG.fullmatch(passage.text.lstrip()):
            opens = True
        else:
            yield passage._replace(boundary=Boundary.DOCUMENT) if opens else passage
            opens = False


def _table_passages(
    table: Table, column: int, rows_are_lines: bool, verbatim: bool, warn: Callable[[str], None]
) -> Iterator[Passage]:
    boundary = Boundary.DOCUMENT
    skipped = 0
    first_skipped = ""
    for row in table.rows():
        if row.cells[column] is None:  # as when some records keep their text under another key
            skipped += 1
            first_skipped = first_skipped or table.where(row)
        text = text_at(table, row, column, "\n")
        yield from _passages(io.StringIO(text, newline=None), boundary, after_blank=Boundary.LINE, verbatim=verbatim)
        boundary = Boundary.LINE if rows_are_lines and text.strip() else Boundary.DOCUMENT
    if skipped:
        warn(f"Rows skipped because they have no {table.title(column)}: {skipped:,} (the first is {first_skipped}).")


def _passages(stream: IO[str], boundary: Boundary, after_blank: Boundary, verbatim: bool) -> Iterator[Passage]:
    rest = ""  # of a long line, after its last cut
    gap = "\n"  # the white space since the last passage, where that is kept
    while piece := rest + stream.readline(MAX_PASSAGE_CHARACTERS - len(rest)):
        rest = ""
        line_goes_on = len(piece) == MAX_PASSAGE_CHARACTERS and not piece.endswith("\n")
        if line_goes_on:
            piece, rest = _cut(piece)
        if text := piece.strip():
            if verbatim:
                end = len(piece.rstrip())
                text, gap = gap + piece[:end], piece[end:]
            yield Passage(text, boundary)
            boundary = Boundary.SENTENCE if line_goes_on else Boundary.LINE
        elif not line_goes_on:
            gap += piece if verbatim else ""
            # White space that ends a long line is not a blank line.
            boundary = Boundary.LINE if boundary is Boundary.SENTENCE else max(boundary, after_blank)


def _cut(text: str) -> tuple[str, str]:
    """Cut a text in its second half, so that every piece is long and the rest always fits in the next."""
    for pattern in _CUTS:
        if match := pattern.match(text, len(text) // 2):
            return text[: match.end()], text[match.end() :]
    return text, ""
