"""What a feeder makes of rows: a model's inputs, where its outputs belong, and counts of what was lost on the way."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .messages import log

Features = dict[str, np.ndarray]  # one input of the model, perhaps with its labels
Columns = Mapping[str, int | slice | None]  # where each of its arrays lies in a token's row; None for one of zeros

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


class PackedInputs(Sequence[Features]):
    """Several inputs end to end, with no padding. A token is a row: its id, and all else that the tokenizer gives."""

    def __init__(self, tokens: np.ndarray, lengths: np.ndarray, columns: Columns) -> None:
        self.tokens = tokens  # [tokens, width]
        self.lengths = lengths  # [inputs]
        self.columns = columns

    @classmethod
    def of(cls, features: Sequence[Features]) -> "PackedInputs":
        if isinstance(features, PackedInputs):
            return features
        joined = {name: np.concatenate([item[name] for item in features]) for name in features[0]}
        lengths = np.array([len(item["input_ids"]) for item in features])
        return cls(np.column_stack(list(joined.values())), lengths, columns_of(joined))

    @property
    def ids(self) -> np.ndarray:
        return self.tokens[:, self.columns["input_ids"]]

    @cached_property
    def bounds(self) -> np.ndarray:
        return np.append(0, self.lengths.cumsum())

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Features:  # type: ignore[override]
        own = self.tokens[self.bounds[index] : self.bounds[index + 1]]
        return {name: np.zeros(len(own), np.int32) if at is None else own[:, at] for name, at in self.columns.items()}

    def padded(self, chosen: list[int], pad_id: int) -> Features:
        """Stack the `chosen` inputs, of which the first is the longest, padded on the right and with their mask."""
        positions = np.arange(self.lengths[chosen[0]])
        real = positions < self.lengths[chosen, None]  # [batch, tokens]
        tokens = self.tokens.take(self.bounds[chosen, None] + positions, axis=0, mode="clip") * real[..., None]
        batch = {
            name: np.zeros(real.shape, np.int64) if at is None else tokens[..., at].astype(np.int64)
            for name, at in self.columns.items()
        }
        batch["input_ids"][~real] = pad_id
        return batch | {"attention_mask": real.astype(np.int64)}


def columns_of(features: Features) -> Columns:
    """Lay an input's arrays side by side."""
    columns: dict[str, int | slice | None] = {}
    width = 0
    for name, values in features.items():
        columns[name] = width if values.ndim == 1 else slice(width, width + values.shape[1])
        width += 1 if values.ndim == 1 else values.shape[1]
    return columns


def like_lengths(lengths: list[int], tokens: int) -> Iterator[list[int]]:
    """Yield the numbers of the inputs, the longest first, in batches that are padded to at most so many `tokens`."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    start = 0
    while start < len(order):
        yield (chosen := order[start : start + max(1, tokens // lengths[order[start]])])
        start += len(chosen)
