"""Rows from a pipe or a terminal as they arrive. Lines of text and JSON Lines can be read so; a table only whole."""

import json
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from queue import Empty, Queue

from hf_pretrain.data.columns import header_names
from hf_pretrain.data.file import File, spool
from hf_pretrain.data.headers import count_names
from hf_pretrain.data.readers.examples import Row as AnyRow
from hf_pretrain.data.readers.text_columns import ROLES
from hf_pretrain.data.sources import Lines, Part, Source
from hf_pretrain.data.tables import Row
from hf_pretrain.encoding.predictor import Predictor
from hf_pretrain.messages import UserError, each_message_once
from hf_pretrain.runtime.rows import chunks_of

_NAME = "standard input"
_FIRST_PAUSE = 0.1  # seconds of silence before the format is judged by what has come
_BLOCK_BYTES = 4 << 20
_READ_BYTES = 1 << 16


def can_follow(source: Source) -> bool:
    if not (isinstance(source, str) and source == "-"):
        return False
    with suppress(OSError, AttributeError):  # from a stand-in for the stream
        return sys.stdin.fileno() >= 0 and (sys.stdin.isatty() or not sys.stdin.seekable())
    return False


def arriving_rows(predictor: Predictor[AnyRow]) -> Iterator[list[AnyRow]]:
    arrivals = _Arrivals(sys.stdin.fileno())
    first = arrivals.take(_FIRST_PAUSE)
    blocks = chain([first], iter(arrivals.take, b""))
    as_part = None if arrivals.has_ended else _line_by_line(first, predictor)
    if as_part is None:
        yield from chunks_of(predictor.read([spool(blocks, _NAME)]))
        return
    lines_before = 0
    said: set[str] = set()
    for block in blocks:
        try:
            with each_message_once(said):
                rows = list(predictor.read([as_part(spool([block], _NAME))]))
        except UserError as error:
            raise UserError(f"{error} Lines are counted from line {lines_before + 1:,}.") from None
        yield from chunks_of(rows)
        lines_before += block.count(b"\n")


def _line_by_line(block: bytes, predictor: Predictor[AnyRow]) -> Callable[[File], Part] | None:
    """Return how to read each block on its own, if the first shows that every line is a row."""
    file = spool([block], _NAME)
    try:
        line = block.decode("utf-8-sig").partition("\n")[0]
        if line.startswith("{"):
            json.loads(line)
            return lambda file: file
        names = header_names(ROLES, predictor.task.settings.reading.known_columns)
        if count_names(Row(1, re.split("[\t,;|]", line)), names) or line.startswith("["):
            return None
        with each_message_once():
            return Lines if list(predictor.read([file])) == list(predictor.read([Lines(file)])) else None
    except ValueError:  # not UTF-8, not JSON, or not a file that can be read as far as this
        return None


class _Arrivals:
    """A thread does the reading, since not every system can wait on a pipe for a limited time."""

    def __init__(self, descriptor: int) -> None:
        self.has_ended = False
        self._pending = bytearray()
        self._pieces: Queue[bytes | OSError] = Queue(_BLOCK_BYTES // _READ_BYTES)
        threading.Thread(target=self._read, args=[descriptor], daemon=True).start()

    def _read(self, descriptor: int) -> None:
        try:
            while piece := os.read(descriptor, _READ_BYTES):
                self._pieces.put(piece)
            self._pieces.put(b"")
        except OSError as error:
            self._pieces.put(error)

    def take(self, pause: float = 0) -> bytes:
        """Return the whole lines that have come, waiting for one at least. At the end, whatever is left."""
        end = 0  # of the last whole line
        while not self.has_ended and end < _BLOCK_BYTES:
            try:
                piece = self._pieces.get(timeout=pause if end else None)
            except Empty:
                break
            if isinstance(piece, OSError):
                raise piece
            if b"\n" in piece:
                end = len(self._pending) + piece.rindex(b"\n") + 1
            self._pending += piece
            self.has_ended = not piece
        block = bytes(self._pending if self.has_ended else self._pending[:end])
        del self._pending[: len(block)]
        return block
