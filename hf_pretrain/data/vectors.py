"""Reading word vectors as a stream: word2vec's text and binary, GloVe's text, and fastText's `.vec`."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice, takewhile
from typing import IO

import numpy as np
import psutil

from hf_pretrain.data.decoding import TextFile, choose_encoding
from hf_pretrain.data.file import File, spool
from hf_pretrain.messages import UserError, log

_HEADER = re.compile(rb"\s*(\d{1,99})[ \t]+(\d{1,99})[ \t\r]*\n")  # how many words, and how wide
_FASTTEXT_MODEL = (793712314).to_bytes(4, "little")
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_FORMATS = "We read word2vec's text and binary, GloVe's text, and fastText's .vec."
_HEAD_BYTES = 1 << 18
_LONGEST_WORD = 1 << 12
_WIDEST = 1 << 16

Row = tuple[bytes, bytes]  # a word, and its vector as little-endian float32


@dataclass(frozen=True)
class Vectors:
    words: list[str]
    values: np.ndarray  # [words, width]
    had_header: bool


def read_vectors(file: File, encoding: str | None = None, limit: int | None = None) -> Vectors:
    """Read the first `limit` words of the file, or all. Its content tells its format."""
    head = file.head(_HEAD_BYTES)
    if head.startswith(_FASTTEXT_MODEL):
        raise UserError(f"{file.name} is a whole fastText model. Import the .vec file that comes with it.")
    if _PICKLE.match(head):
        raise UserError(
            f"{file.name} is a pickle, as gensim's own `save` writes, and opening one could run code. {_FORMATS}\n"
            "If you trust it, load it in gensim and call `save_word2vec_format` on its KeyedVectors."
        )
    if header := _HEADER.match(head):
        count, width = int(header[1]), int(header[2])
        if width > _WIDEST:
            raise UserError(
                f"{file.name}, line 1: vectors {width:,} wide, and the limit is {_WIDEST:,}. Mend that line."
            )
        if 4 * (wanted := min(count, limit or count)) * width > psutil.virtual_memory().total:
            remedy = "Set tokenizer.vocab_size to take fewer."
            raise UserError(f"{file.name} promises {wanted:,} words, more than memory holds. {remedy}")
        if _is_binary(head[header.end() :], width):
            with file.open() as stream:
                stream.seek(header.end())
                spelt, values = _collect(_binary_rows(stream, width, file.name), count, limit, file.name)
            return _checked(*_decoded(spelt, values, encoding, file.name), True, file.name)
    return _read_text(file, encoding, limit)


def _read_text(file: File, encoding: str | None, limit: int | None) -> Vectors:
    # As bytes, lines split at ASCII spaces only, and a no-break space stays in its word.
    numbered = enumerate(_byte_lines(file, encoding), 1)
    lines: Iterator[tuple[int, bytes]] = ((number, line) for number, line in numbered if not line.isspace())
    first = next(lines, None)
    if first is None:
        raise UserError(f"{file.name} is empty. Give a file of word vectors.")
    first_number, first_line = first
    if header := _HEADER.match(first_line):
        count, width = int(header[1]), int(header[2])
    else:
        count = None
        width = len(first_line.split()) - 1
        lines = chain([first], lines)
    if not width or not _closing_numbers(first_line):
        raise UserError(
            f"{file.name}, line {first_number}: expected `count width`, or a word and its numbers with spaces between, "
            f"but found {first_line[:60].decode(errors='replace').strip()!r}.\n{_FORMATS}"
        )
    spelt, values = _collect(_text_rows(lines, width, file.name), count, limit, file.name)
    if not header and all(map(_is_number, spelt)) and not all(word.isdigit() for word in spelt):
        raise UserError(f"{file.name} has only numbers in it. Start each line with its word.")
    return _checked(*_decoded(spelt, values, encoding, file.name), header is not None, file.name)


def _byte_lines(file: File, encoding: str | None) -> Iterator[bytes]:
    """Yield the lines undecoded, since the words alone tell the encoding. One with wide characters becomes UTF-8."""
    if b"\0" in file.head(_HEAD_BYTES):
        yield from (line.encode() for line in TextFile(file, encoding).lines())
        return
    with file.open() as stream:
        lines = io.TextIOWrapper(stream, "latin-1")  # for its line ends: this encoding changes no byte
        yield from (line.encode("latin-1").removeprefix(codecs.BOM_UTF8) for line in lines)


def _decoded(spelt: list[bytes], values: np.ndarray, encoding: str | None, name: str) -> tuple[list[str], np.ndarray]:
    """Decode the words, less those that are blank and those that the authors' program has cut inside a character."""
    cut = {row for row, word in enumerate(spelt) if not word.isascii() and _is_cut(word)}
    whole = [word for row, word in enumerate(spelt) if row not in cut and not word.isascii()]
    if len(cut) >= len(whole) or not all(word.decode(errors="replace").encode() == word for word in whole):
        cut = set()  # it is another encoding
    kept = [row for row, word in enumerate(spelt) if word and row not in cut]
    if len(kept) < len(spelt):
        first = min(set(range(len(spelt))).difference(kept)) + 1
        log.warning(
            f"{name}: words skipped because they are blank or cut inside a character: {len(spelt) - len(kept):,} "
            f"(the first is number {first:,})."
        )
        spelt, values = [spelt[row] for row in kept], values[kept]
    if not spelt:
        raise UserError(f"{name} has no words in it.")
    encoding = choose_encoding(spool([b"\n".join(spelt)], f"the words of {name}"), encoding)
    return [word.decode(encoding) for word in spelt], values


def _is_cut(word: bytes) -> bool:
    try:
        return codecs.utf_8_decode(word, "strict", False)[1] < len(word)
    except UnicodeDecodeError:
        return False


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _closing_numbers(line: bytes) -> int:
    """Count the numbers that end the line. Its first field is the word, even if that is a number too."""
    return len(list(takewhile(_is_number, reversed(line.split()[1:]))))


def _is_binary(body: bytes, width: int) -> bool:
    first_line = body.lstrip().split(b"\n")[0]
    after_word = first_line.partition(b" ")[2]
    # Raw floats are seldom printable for long, but may hold a line feed early on.
    sample = after_word if len(after_word) >= 16 else body.partition(b" ")[2][: 4 * width]
    return _closing_numbers(first_line) < width and re.search(rb"[^ -~\t\r\n]", sample) is not None


def _text_rows(lines: Iterator[tuple[int, bytes]], width: int, name: str) -> Iterator[Row]:
    for number, line in lines:
        word, *fields = line.strip().rsplit(None, width)
        if len(fields) == width - 1 and line[:1].isspace() and _is_number(word):  # its word is a space
            word, fields = b"", [word, *fields]
        # A word may have spaces in it, but then a number at its end could as well be one too many.
        if len(fields) < width or _closing_numbers(word):
            raise UserError(
                f"{name}, line {number}: expected a word and {width} numbers, but found "
                f"{len(fields) + _closing_numbers(word)} after the word. Mend or remove that line."
            )
        try:
            vector = np.array(fields, "<f8")
        except ValueError:
            wrong = next(field for field in fields if not _is_number(field)).decode(errors="replace")[:40]
            raise UserError(f"{name}, line {number}: {wrong!r} is not a number. Mend or remove that line.") from None
        with np.errstate(over="ignore"):  # what overflows is refused later, by its word
            narrowed = vector.astype("<f4")
        yield word, narrowed.tobytes()


def _binary_rows(stream: IO[bytes], width: int, name: str) -> Iterator[Row]:
    """Yield each word and vector. The authors' program ends a vector with a line feed; older gensim does not."""
    size = 4 * width
    pending = b""
    while block := stream.read(_HEAD_BYTES):
        pending += block
        start = 0
        while 0 <= (space := pending.find(b" ", start)) < len(pending) - size:  # a word and its whole vector
            word = pending[start:space].removeprefix(b"\n")
            if not 0 < len(word) <= _LONGEST_WORD or b"\n" in word:
                raise UserError(f"{name} is damaged, or its vectors are not {width} float32s as its first line says.")
            start = space + 1 + size
            yield word, pending[space + 1 : start]
        pending = pending[start:]
        if len(pending) > size + _LONGEST_WORD + 2:
            raise UserError(f"{name} is damaged: it has a word of thousands of bytes.")
    if pending.strip():
        raise UserError(f"{name} ends in the middle of a vector. Copy or download it again.")


def _collect(rows: Iterator[Row], count: int | None, limit: int | None, name: str) -> tuple[list[bytes], np.ndarray]:
    words, values = [], bytearray()
    for word, vector in islice(rows, limit):
        words.append(word)
        values += vector
    if count is not None and len(words) != min(count, limit or count):
        raise UserError(
            f"{name} promises {count:,} words on its first line, but holds {len(words):,}. "
            "Copy or download it again, or mend that line."
        )
    if not words:
        raise UserError(f"{name} has no words in it.")
    return words, np.frombuffer(values, "<f4").reshape(len(words), -1)


def _checked(words: list[str], values: np.ndarray, had_header: bool, name: str) -> Vectors:
    is_finite = np.isfinite(values).all(axis=1)
    if not is_finite.all():
        raise UserError(f"{name}: the vector of {words[is_finite.argmin()]!r} is not finite. Mend or remove it.")
    if spaced := [word for word in words if " " in word]:
        log.warning(f"{name} has spaces inside {len(spaced):,} of its words, such as {spaced[0]!r}.")
    rows: dict[str, int] = {}
    if repeated := [word for row, word in enumerate(words) if rows.setdefault(word, row) != row]:
        log.warning(
            f"{name} repeats {len(repeated):,} of its words, such as {repeated[0]!r}. The first vector is kept."
        )
        values = values[list(rows.values())]
    return Vectors(list(rows), values, had_header)
