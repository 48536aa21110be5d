"""The rows that the teacher answers. They are streamed, and none of them is a row that is scored."""

import copy
import hashlib
import math
import random
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, cycle, islice
from typing import Any, Generic, Self

from hf_pretrain.data.readers.examples import Example, Row, TextExample, texts_of
from hf_pretrain.data.sources import Part, find_parts
from hf_pretrain.data.splitting import row_key
from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime.chinese import CHARACTER_OR_WORD
from hf_pretrain.training.results import Results

_SHARD_ROWS = 512  # answered and cached together, so a kill loses at most these
_HELD_OUT_ONE_IN, _MOST_HELD_OUT = 10, 1000
_ENOUGH_ROWS, _MOST_CROPS_PER_ROW, _MOST_CROP_WORDS = 35_000, 3, 32


def _crop(row: TextExample, generator: random.Random) -> TextExample:
    words = list(CHARACTER_OR_WORD.finditer(row.text))
    length = min(math.ceil(len(words) * generator.uniform(0.2, 0.7)), _MOST_CROP_WORDS)
    first = generator.randint(0, len(words) - length)
    return TextExample(row.text[words[first].start() : words[first + length - 1].end()], None, None, row.where, None)


def digest_of(rows: Iterable[Example]) -> str:
    digest = hashlib.sha256()
    for row in rows:
        digest.update(ascii(texts_of(row)).encode())
    return digest.hexdigest()[:24]


def as_text(rows: Iterable[Example]) -> list[Part]:
    """Make a corpus with each distinct text of the rows as a document."""

    def documents() -> Iterator[str]:
        seen = set()
        for row in rows:
            for text in texts_of(row):
                if text and hash(text) not in seen:
                    seen.add(hash(text))
                    yield f"{text}\n\n"

    return find_parts(documents())


class TransferSet(Generic[Row]):
    """Each distinct row of `read()` that is not among `scored`. With `holds_out`, a few are kept aside as well."""

    def __init__(
        self, name: str, read: Callable[[], Iterable[Row]], scored: Iterable[Example], holds_out: bool
    ) -> None:
        self.name = name
        self._read = read
        self._excluded = set(map(row_key, scored))
        self.held_out: list[Row] = []
        keys = [row_key(row) for row in self._rows_with_text()]
        self.rows = len(set(keys) - self._excluded)
        left_out = sum(key in self._excluded for key in keys)
        if not self.rows:
            reason = "has only rows that are scored" if left_out else "has no text"
            raise UserError(f"The corpus is empty: {name} {reason}. Give --corpus some unlabelled text.")
        if left_out:
            log.warning(f"{left_out:,} rows of {name} are validation or test rows too, and are left out of it.")
        if holds_out:
            first = list(islice(self, _HELD_OUT_ONE_IN * _MOST_HELD_OUT))
            self.held_out = first[_HELD_OUT_ONE_IN - 1 :: _HELD_OUT_ONE_IN]
            self._excluded.update(map(row_key, self.held_out))
            self.rows -= len(self.held_out)
        self.fingerprint = digest_of(self)
        self.crops = self._cut_crops()

    def _cut_crops(self) -> list[TextExample]:
        """Cut parts out of a small corpus's single texts. The teacher's answers for them show which words matter."""
        wanted = min(_ENOUGH_ROWS - self.rows, _MOST_CROPS_PER_ROW * self.rows)
        every = list(self) if wanted > 0 else []
        rows = [row for row in every if isinstance(row, TextExample) and row.pair is None]
        if not rows or len(rows) < len(every):
            return []
        generator = random.Random(0)
        drawn = [_crop(row, generator) for row in islice(cycle(rows), wanted)]
        crops = {row_key(crop): crop for crop in drawn}
        taken = self._excluded.union(map(row_key, rows))
        return [crop for key, crop in crops.items() if key not in taken]

    def _rows_with_text(self) -> Iterator[Row]:
        return (row for row in self._read() if any(map(str.strip, texts_of(row))))

    def __iter__(self) -> Iterator[Row]:
        seen = set(self._excluded)
        for row in self._rows_with_text():
            if (key := row_key(row)) not in seen:
                seen.add(key)
                yield row

    def without(self, rows: Iterable[Example]) -> Self:
        """Return the same corpus less some further rows that are scored."""
        fewer = copy.copy(self)
        fewer._excluded = self._excluded.union(map(row_key, rows))
        fewer.rows = sum(1 for _ in fewer)
        fewer.crops = fewer._cut_crops()
        return fewer

    def describe(self, answered: int) -> Results:
        """Describe the corpus for results.json, given how many of the rows and crops were answered."""
        return {"corpus": self.name, "corpus_rows": min(answered, self.rows), "crops": max(answered - self.rows, 0)}

    def shards(self, most_rows: int | None = None) -> Iterator[list[Any]]:
        """Yield the rows a shard at a time, and then the crops."""
        rows = islice(chain(self, self.crops), most_rows)
        while shard := list(islice(rows, _SHARD_ROWS)):
            yield shard
