"""What a codec makes of rows: a model's inputs, where its outputs belong, and counts of what was lost on the way."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hf_pretrain.data.readers.examples import Row, length_of
from hf_pretrain.messages import log

Features = dict[str, np.ndarray]  # one input of the model, perhaps with its labels

_ROWS_AT_ONCE = 2048  # predicted together, so that like lengths meet while memory stays level
_CHARACTERS_AT_ONCE = 1 << 22
_MANY_UNKNOWN = 0.25


class Counts(NamedTuple):
    """What a model could not read of some rows."""

    truncated: int = 0  # inputs that lost their end
    truncation: str = ""  # what happened to those, as the end of a sentence
    unknown: int = 0  # tokens that the tokenizer does not know
    tokens: int = 0
    unsegmented: bool = False  # whether Chinese lacked the spaces that the tokenizer expects

    def plus(self, other: "Counts") -> "Counts":
        return Counts(
            self.truncated + other.truncated,
            self.truncation or other.truncation,
            self.unknown + other.unknown,
            self.tokens + other.tokens,
            self.unsegmented or other.unsegmented,
        )

    @property
    def unknown_share(self) -> float | None:
        return self.unknown / max(self.tokens, self.unknown) if self.tokens else None

    def warn(self, what: str) -> None:
        """Warn of each kind of loss. `what` names the inputs, in the plural."""
        if self.truncated:
            log.warning(f"{self.truncated:,} {what} {self.truncation}.")
        if (self.unknown_share or 0) > _MANY_UNKNOWN:
            log.warning(
                f"{self.unknown_share:.0%} of the tokens of the {what} are unknown to the tokenizer, "
                "so the model cannot read them. Check the encoding, or use a model that has learned this language."
            )
        if self.unsegmented:
            log.warning(
                "The tokenizer learned segmented Chinese, but this is not. "
                "Segment it, or fine-tune with tokenizer.segmenter."
            )


class Place(NamedTuple):
    """Where the outputs for one input belong."""

    row: int
    positions: Sequence[int] | np.ndarray = ()  # in the input, of the tokens that are read
    units: np.ndarray | None = None  # for each of those, its word in the row, or its first and last character


class Inputs(NamedTuple):
    features: Sequence[Features]
    counts: Counts
    places: Sequence[Place] = ()  # none where each input is the whole of the row of the same number


def chunks_of(rows: Iterable[Row], size: int = _ROWS_AT_ONCE) -> Iterator[list[Row]]:
    """Yield lists of `size` rows, or of fewer long ones."""
    chunk, characters = [], 0
    for row in rows:
        chunk.append(row)
        characters += length_of(row)
        if len(chunk) == size or characters > _CHARACTERS_AT_ONCE:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk
