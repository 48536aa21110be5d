"""From bytes to text. What is not UTF-8 is in the encoding that the user names, or that charset_normalizer chooses."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import dropwhile, islice
from typing import IO

from charset_normalizer import CharsetMatch, from_bytes

from hf_pretrain.data.file import File
from hf_pretrain.messages import UserError, log

LONGEST_ROW = 1 << 26  # characters: twenty times War and Peace. A corpus's lines have no limit.
MOST_CHARACTERS = 1 << 30  # in a JSON document, which is held whole
_WINDOW = 1 << 16  # bytes. The library holds all that it is given, and a corpus may not fit in memory.
_PIECE = 64  # bytes, so that a window starts close to its first byte outside ASCII
# The library chooses among these only. It tries utf_16 and utf_32 where there is a byte-order mark.
_ENCODINGS = {
    "utf_8": "UTF-8",
    "utf_16": "UTF-16",
    "utf_16_le": "UTF-16 (little-endian)",
    "utf_16_be": "UTF-16 (big-endian)",
    "utf_32": "UTF-32",
    "gb18030": "GBK (GB18030)",
    "cp950": "Big5",
    "cp1252": "Windows-1252",
}
_UNMARKED_UTF16 = ("utf_16_le", "utf_16_be")  # in which every line end has a zero byte
_MAX_MESS = 0.5  # the library's own 0.2 refuses short Chinese reviews that are heavy with punctuation
_TRAIL_BYTES = bytes(range(0x30, 0x100))  # all that can follow the first byte of a character
_CONTROL_CHARACTER = re.compile(r"[\x00\x01\x03-\x08\x0e-\x19]")  # Paddle's files have U+0002 between words


class TextFile:
    """A file whose every byte is known to decode, so that no fault can appear hours into a run."""

    def __init__(self, file: File, encoding: str | None = None) -> None:
        self.file = file
        self.name = file.name
        self.encoding = choose_encoding(file, encoding)

    @contextmanager
    def open(self, newline: str | None = None) -> Iterator[IO[str]]:
        """Open the file as text. By default its lines end in a line feed, whichever system wrote them."""
        with self.file.open() as stream, io.TextIOWrapper(stream, self.encoding, newline=newline) as text:
            yield text

    def head(self, size: int) -> str:
        with self.open() as stream:
            return stream.read(size)

    def lines(self, most: int | None = None) -> Iterator[str]:
        most = most or LONGEST_ROW
        with self.open() as stream:
            for number, line in enumerate(iter(lambda: stream.readline(most), ""), 1):
                if len(line) == most:
                    raise UserError(
                        f"{self.name}, line {number}: too long for one record, which is under {most:,} characters. "
                        "Save a record a line."
                    )
                yield line


def choose_encoding(file: File, requested: str | None = None) -> str:
    """Return the codec that decodes all of a file, or raise a `UserError` that names the line or the doubt.

    Args:
        file: The file to decode.
        requested: `data.encoding`. Valid UTF-8 and a byte-order mark come first, so that it serves a mix of files.
    """
    try:
        "text".encode(requested or "utf-8")
    except LookupError:
        raise UserError(
            f"Unknown data.encoding {requested}. Usual ones are gb18030, big5, cp1252, utf-16-le."
        ) from None
    if not _is_binary(file, "utf-8") and _first_bad_line(file, "utf-8") is None:
        return "utf-8-sig" if file.head(3) == codecs.BOM_UTF8 else "utf-8"

    window = _window(file)
    matches = from_bytes(
        window,
        cp_isolation=[name for name in _ENCODINGS if b"\0" in window or name not in _UNMARKED_UTF16],
        threshold=_MAX_MESS,
        preemptive_behaviour=False,  # a `charset=` in a corpus is text
    )
    match = matches.best()
    if requested and not (match and match.bom):
        if line := _first_bad_line(file, requested):
            raise UserError(f"{file.name}, line {line}: not valid {requested}. Mend that line or change data.encoding.")
        return requested

    encoding = match.encoding if match else "utf_8"  # with no match, the error names the line that is not UTF-8
    if _is_binary(file, encoding):
        raise UserError(
            f"{file.name}, line 1: this is binary data, not text. "
            "Unpack it or leave it out; if it is text after all, set data.encoding."
        )
    if line := _first_bad_line(file, encoding):
        raise UserError(
            f"{file.name}, line {line}: not valid {_ENCODINGS[encoding]}. "
            "Mend that line, save the file as UTF-8, or name its encoding with --set data.encoding=NAME."
        )
    if match and len(tied := [each.encoding for each in matches if _ties_with(each, match)]) > 1:
        raise UserError(
            f"{file.name} reads equally well as {' and as '.join(_ENCODINGS[name] for name in tied)}. "
            f"Say which with --set data.encoding={' or '.join(tied)}, or save the file as UTF-8."
        )
    log.info(f"{file.name}: read as {_ENCODINGS[encoding]}. Set data.encoding if that is wrong.")
    return encoding


def _window(file: File) -> bytes:
    """Return a stretch of whole characters, from where the file stops being plain ASCII."""
    with file.open() as stream:
        pieces = dropwhile(
            lambda piece: piece.isascii() and b"\0" not in piece, iter(partial(stream.read, _PIECE), b"")
        )
        window = b"".join(islice(pieces, _WINDOW // _PIECE))
    return window if len(window) < _WINDOW or b"\0" in window else window.rstrip(_TRAIL_BYTES) or window


def _ties_with(match: CharsetMatch, best: CharsetMatch) -> bool:
    """Tell whether a reading is tidier than the best, or as tidy and as coherent, by the library's own margins.

    Where both read the same ASCII letters, the coherence that those give says nothing for either.
    """
    has_the_same_ascii = str(match).encode("ascii", "ignore") == str(best).encode("ascii", "ignore")
    is_as_coherent = match.coherence >= best.coherence - 0.02 or has_the_same_ascii
    return match.chaos < best.chaos + (0.005 if is_as_coherent else 0)


def _is_binary(file: File, encoding: str) -> bool:
    """Tell an archive or an image by its many control characters. Text may hold a stray one."""
    head = file.head(_WINDOW)
    text = head.decode(encoding, "replace")
    return len(_CONTROL_CHARACTER.findall(text)) > len(head) / 20 or b"\0" * 64 in head


def _first_bad_line(file: File, encoding: str) -> int | None:
    line = 1
    try:
        for text in codecs.iterdecode(file.blocks(), encoding):
            line += text.count("\n")
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].count(b"\n")
    except UnicodeError:  # plain utf-16 was requested, and there is no mark to tell the byte order
        return line
    return None
