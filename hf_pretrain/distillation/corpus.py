"""The rows that the teacher answers. They are streamed, and none of them is a row that is scored."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from hf_pretrain.files.sources import Part, Source, find_parts
from hf_pretrain.messages import UserError, log
from hf_pretrain.tasks.readers import Tagger, read_questions, read_tagged, read_texts
from hf_pretrain.tasks.readers.examples import texts_of
from hf_pretrain.tasks.sequence import SequenceTask
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.tasks.task import Task
from hf_pretrain.text import chinese

_SHARD_ROWS = 512  # answered and cached together, so a kill loses at most these
_HELD_OUT_ONE_IN, _MOST_HELD_OUT = 10, 1000


def _key(row: Any) -> bytes:
    """The same for texts that differ only in case and spacing, as a line of raw text does from its tagged words."""
    texts = ("".join(text.split()).casefold() for text in texts_of(row))
    return hashlib.blake2b("\t".join(texts).encode(errors="replace"), digest_size=12).digest()


def digest_of(rows: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for row in rows:
        digest.update(ascii(texts_of(row)).encode())
    return digest.hexdigest()[:24]


def read_unlabelled(task: Task[Any], source: Source, segmenter: str | None) -> Iterator[Any]:
    settings = task.settings
    if isinstance(task, SequenceTask):
        pair = True if settings.task == "nli" else settings.pair
        return read_texts(source, settings.reading, label=task.label_kind, pair=pair, labelled=False)
    if isinstance(task, Tagging):
        tagger = Tagger(task.classes, settings.chinese, chinese.segmenter(segmenter))
        return read_tagged(source, settings.reading, labelled=False, tagger=tagger)
    return read_questions(source, settings.reading, labelled=False)


def as_text(rows: Iterable[Any]) -> list[Part]:
    """Each distinct text of the rows as a document."""

    def documents() -> Iterator[str]:
        seen = set()
        for row in rows:
            for text in texts_of(row):
                if text and hash(text) not in seen:
                    seen.add(hash(text))
                    yield f"{text}\n\n"

    return find_parts(documents())


class Corpus:
    """Each distinct row of `read()` that is not among `scored`. With `holds_out`, a few are kept aside as well."""

    def __init__(self, name: str, read: Callable[[], Iterable[Any]], scored: Iterable[Any], holds_out: bool) -> None:
        self.name = name
        self._read = read
        self._excluded = set(map(_key, scored))
        self.held_out: list[Any] = []
        self.rows = 0
        self._report_left_out()
        if holds_out:
            first = list(islice(self, _HELD_OUT_ONE_IN * _MOST_HELD_OUT))
            self.held_out = first[_HELD_OUT_ONE_IN - 1 :: _HELD_OUT_ONE_IN]
            self._excluded.update(map(_key, self.held_out))
            self.rows -= len(self.held_out)
        self.fingerprint = digest_of(self)

    def _report_left_out(self) -> None:
        keys = [_key(row) for row in self._rows_with_text()]
        scored = sum(key in self._excluded for key in keys)
        self.rows = len(set(keys) - self._excluded)
        if not self.rows:
            reason = "has only rows that are scored" if scored else "has no text"
            raise UserError(f"The corpus is empty: {self.name} {reason}. Give --corpus some unlabelled text.")
        if scored:
            log.warning(f"{scored:,} rows of {self.name} are validation or test rows too, and are left out of it.")

    def _rows_with_text(self) -> Iterator[Any]:
        return (row for row in self._read() if any(map(str.strip, texts_of(row))))

    def __iter__(self) -> Iterator[Any]:
        seen = set(self._excluded)
        for row in self._rows_with_text():
            if (key := _key(row)) not in seen:
                seen.add(key)
                yield row

    def shards(self, most_rows: int | None = None) -> Iterator[list[Any]]:
        rows = islice(self, most_rows)
        while shard := list(islice(rows, _SHARD_ROWS)):
            yield shard
