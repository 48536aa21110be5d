"""Which encoding a file is in. A wrong guess is mojibake that nobody sees, so doubt stops the run instead."""

import codecs
import functools
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from hf_pretrain.files.file import File
from hf_pretrain.messages import UserError, log

MOST_CHARACTERS = 1 << 30  # in a record or a JSON document, which is held whole. Plain text has no limit.
_HEAD_BYTES = 1 << 16
# UTF-32 comes first, because its little-endian mark starts with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_DETECTABLE = {
    "utf-16-le": "UTF-16 (little-endian)",
    "utf-16-be": "UTF-16 (big-endian)",
    "gb18030": "GBK (GB18030)",
    "cp950": "Big5",
    "cp1252": "Windows-1252",
}
_MAX_ODD_SHARE = 0.1
_MIN_DOUBLE_BYTE_CHARACTERS = 4  # with fewer, Western accents can pass for Chinese


class TextFile:
    """A file whose every byte is known to decode, so that no fault can appear hours into a run."""

    def __init__(self, file: File, encoding: str | None = None) -> None:
        self.file = file
        self.name = file.name
        self.encoding = choose_encoding(file, encoding)

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        """Lines end in a line feed, whichever system wrote them."""
        with self.file.open() as stream, io.TextIOWrapper(stream, self.encoding) as text:
            yield text

    def head(self, size: int) -> str:
        with self.open() as stream:
            return stream.read(size)

    def lines(self) -> Iterator[str]:
        with self.open() as stream:
            for number, line in enumerate(iter(lambda: stream.readline(MOST_CHARACTERS), ""), 1):
                if len(line) == MOST_CHARACTERS:
                    raise UserError(f"{self.name}, line {number}: too long for one record. Save a record a line.")
                yield line


def choose_encoding(file: File, requested: str | None = None) -> str:
    """A byte-order mark or valid UTF-8 comes before `requested`, so that one setting serves a mix of files."""
    if requested:
        _check_name(requested)
    head = file.head(_HEAD_BYTES)
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            if line := _first_bad_line(file, encoding):
                raise UserError(
                    f"{file.name}, line {line}: not valid {encoding.removesuffix('-sig').upper()}, which its "
                    "byte-order mark promises whatever data.encoding says. Mend that line."
                )
            return encoding

    binary = _looks_binary(head)
    line = 1 if binary else _first_bad_line(file, "utf-8")
    if not line:
        return "utf-8"
    if requested:
        if line := _first_bad_line(file, requested):
            raise UserError(f"{file.name}, line {line}: not valid {requested}. Mend that line or change data.encoding.")
        return requested
    if detected := _detect(file, binary):
        log.info(f"{file.name}: read as {_DETECTABLE[detected]}. Set data.encoding if that is wrong.")
        return detected
    if binary:
        raise UserError(
            f"{file.name}, line 1: this is binary data, not text. "
            "Unpack it or leave it out; if it is text after all, set data.encoding."
        )
    raise UserError(
        f"{file.name}, line {line}: not valid UTF-8, and no other encoding is certain. "
        f"Mend that line, save the file as UTF-8, or name the encoding, as in --set data.encoding={_best_guess(head)}."
    )


def _check_name(encoding: str) -> None:
    try:
        "text".encode(encoding)
    except LookupError:
        raise UserError(f"Unknown data.encoding {encoding}. Usual ones are gb18030, big5, cp1252, utf-16-le.") from None


def _decode(file: File, encoding: str, errors: str = "strict") -> Iterator[str]:
    return codecs.iterdecode(file.blocks(), encoding, errors)


def _first_bad_line(file: File, encoding: str) -> int | None:
    line = 1
    try:
        for text in _decode(file, encoding):
            line += text.count("\n")
    except UnicodeDecodeError as error:
        return line + error.object[: error.start].count(b"\n")
    except UnicodeError:  # plain utf-16 was requested, and there is no mark to tell the byte order
        return line
    return None


def _looks_binary(head: bytes) -> bool:
    """Text may hold a stray control character. Archives, images and UTF-16 hold many."""
    controls = len(re.findall(rb"[\x00-\x08\x0e-\x19]", head))
    return controls > len(head) / 20 or b"\0" * 64 in head


def _detect(file: File, binary: bool) -> str | None:
    """The one encoding in which the whole file reads as ordinary English or Chinese, if there is exactly one."""
    candidates = ["utf-16-le", "utf-16-be"]
    if not binary:
        # Korean and Japanese use the bytes of the commonest Chinese characters, so they are here to raise the doubt.
        candidates += ["gb18030", "cp950", "euc_kr", "euc_jp"]
        # Any bytes pass for Windows-1252, so one well-formed UTF-8 character marks the file as damaged UTF-8 instead.
        if all(text.isascii() for text in _decode(file, "utf-8", errors="ignore")):
            candidates.append("cp1252")
    plausible = [encoding for encoding in candidates if _reads_naturally(file, encoding)]
    return plausible[0] if len(plausible) == 1 and plausible[0] in _DETECTABLE else None


def _reads_naturally(file: File, encoding: str) -> bool:
    evidence = odd = 0
    try:
        for text in _decode(file, encoding):
            # ASCII is the same in all of these but UTF-16, so it tells nothing about the others.
            evidence += len(text) - (0 if encoding.startswith("utf-16") else len(text.encode("ascii", "ignore")))
            odd += len(_odd_characters(encoding).findall(text))
            if odd > 1000 + _MAX_ODD_SHARE * evidence:
                return False
    except UnicodeDecodeError:
        return False
    enough = 1 if encoding == "cp1252" else _MIN_DOUBLE_BYTE_CHARACTERS
    return evidence >= enough and odd <= _MAX_ODD_SHARE * evidence


@functools.cache
def _odd_characters(encoding: str) -> re.Pattern[str]:
    """Matches what is rare in real text of this encoding, and common when other bytes are read as it."""
    if encoding == "cp1252":
        accent = "[À-ÖØ-öø-ÿŒœ]"
        return re.compile(
            "[ƒ†‡ˆ‰Š‹Ž˜š›žŸ¤¦¨¬¯¸ÐÝÞðýþÿ]"  # hardly used in the Western languages
            "|(?<=[a-z])[À-ÖØ-Þ]"  # a capital inside a word
            f"|(?<={accent}{{2}}){accent}"  # a run of accents
            f"|(?<![A-Za-z])(?![àÀéÉèÈ]){accent}(?![A-Za-z])"  # an accent that is no part of a word
            r"|(?<=[^\W\d])[\xa1-\xac\xae-\xb3\xb5-\xbf‚„](?=[^\W\d])"  # a symbol inside a word
            r"|(?<=[\xc0-\xff])[\xa1-\xaa\xac-\xba\xbc-\xbf€]"  # or straight after an accent
        )
    if encoding == "euc_kr":
        return re.compile(r"[^\x00-\x7f가-힣]")
    if encoding == "euc_jp":
        return re.compile(r"(?![一-鿿]{1,6}[ぁ-ー])[^\x00-\x7f、-ー]")  # all but kana and the kanji before them
    # Both national standards put their punctuation and their everyday characters in blocks of their own.
    simplified = _block("gb2312", 0xA1A1, 0xA3FE) + _block("gb2312", 0xB0A1, 0xD7F9)
    traditional = _block("cp950", 0xA140, 0xA1FE) + _block("cp950", 0xA440, 0xC67E)
    usual = traditional if encoding == "cp950" else simplified + traditional
    return re.compile(rf"[^\t\n\r -~\xa0-\xff–—{re.escape(usual)}]")


def _block(encoding: str, first: int, last: int) -> str:
    characters = (code.to_bytes(2).decode(encoding, "replace") for code in range(first, last + 1))
    return "".join(character for character in characters if len(character) == 1)


def _best_guess(head: bytes) -> str:
    """Good enough for a hint, though not to act on: the library always prefers something."""
    import charset_normalizer

    best = charset_normalizer.from_bytes(head, cp_exclusion=["ascii", "utf_8"]).best()
    return best.encoding if best else "latin-1"
