"""Batches as a function of the seed, the epoch and the position, so that a resumed run meets the same ones."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypedDict

import numpy as np
import torch
from torch import Tensor

from hf_pretrain.models.base import IGNORED
from hf_pretrain.training import processes

Example = Mapping[str, Any]
Collator = Callable[[list[Example]], dict[str, Tensor]]

_SORTED_TOGETHER = 50  # batches: enough for like lengths to meet, few enough for the company to change each epoch
_SCRAMBLER = np.uint64(0x9E3779B97F4A7C15)


class Examples(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Example: ...


class Batch(TypedDict):
    """A step's input. It is a mapping, because that is what Trainer and Accelerate know how to move to a device."""

    inputs: dict[str, Any]  # for the method's loss
    tokens: int  # how much text it holds
    loss_weight: float  # its rows over the mean among the processes: 1 for an even part, 0 for a stand-in


class Batches(torch.utils.data.Dataset):
    """One epoch of the data, a `Batch` an item."""

    epoch = 0

    def __len__(self) -> int:
        raise NotImplementedError


class ShuffledBatches(Batches):
    """Given `lengths`, examples of like length go together, so padding costs little.

    Several processes divide what one would get with a batch that many times `size`. Each example has a `seed` of its
    own for the collator, so that the division does not change its masks.
    """

    def __init__(
        self, examples: Examples, collator: Collator, size: int, seed: int, lengths: Sequence[int] | None = None
    ) -> None:
        self.examples = examples
        self.collator = collator
        self.seed = seed
        self.rank = processes.rank()
        self.processes = processes.count()
        self.size = size * self.processes
        self.lengths = None if lengths is None else np.asarray(lengths)
        self._planned_epoch = -1

    def __len__(self) -> int:
        return math.ceil(len(self.examples) / self.size)

    def __getitem__(self, index: int) -> Batch:
        rows = self._rows(index).tolist()
        own_rows = rows[self.rank :: self.processes]
        if not own_rows:  # this process must still take the step
            return Batch(inputs=self._collate(rows[:1]), tokens=0, loss_weight=0.0)
        inputs = self._collate(own_rows)
        loss_weight = len(own_rows) * self.processes / len(rows)
        return Batch(inputs=inputs, tokens=_count_tokens(inputs), loss_weight=loss_weight)

    def _collate(self, rows: list[int]) -> dict[str, Tensor]:
        examples: list[Example] = []
        with torch.random.fork_rng(devices=[]):
            for row in rows:
                seed = seed_of(self.seed, self.epoch, row)
                torch.default_generator.manual_seed(seed)
                examples.append({**self.examples[row], "seed": seed})
            inputs = self.collator(examples)
        if _count_tokens(inputs) == inputs["input_ids"].numel():
            inputs.pop("attention_mask", None)  # attention is faster without one
        if "token_type_ids" in inputs and not inputs["token_type_ids"].any():
            del inputs["token_type_ids"]  # and ELMo, knowing that there is no second text to read
        return inputs

    def _rows(self, index: int) -> np.ndarray:
        if self.lengths is None:
            positions = slice(index * self.size, (index + 1) * self.size)
            return shuffled(len(self.examples), positions, self.seed, self.epoch)
        if self._planned_epoch != self.epoch:
            # Shuffle the examples, sort them within large groups, and shuffle the batches that this gives.
            random = np.random.default_rng((self.seed, self.epoch))
            order = random.permutation(len(self.examples))
            groups = np.arange(len(order)) // (self.size * _SORTED_TOGETHER)
            self._order = order[np.lexsort((self.lengths[order], groups))]
            self._starts = self.size * random.permutation(len(self))
            self._planned_epoch = self.epoch
        start = self._starts[index]
        return self._order[start : start + self.size]


def _count_tokens(inputs: Mapping[str, Tensor]) -> int:
    if "attention_mask" in inputs:
        return int(inputs["attention_mask"].sum())
    return inputs["input_ids"].numel()


def shuffled(count: int, part: slice, *key: int) -> np.ndarray:
    """Return one `part` of a shuffle of `range(count)`, which is never held whole.

    A Feistel network permutes the numbers of an even count of bits; one that lands beyond `count` goes round again.
    """
    half = (count.bit_length() + 1) // 2
    mask = (1 << half) - 1
    round_keys = np.random.SeedSequence(key).generate_state(6, np.uint64)
    values = np.arange(*part.indices(count), dtype=np.uint64)
    pending = np.arange(len(values))
    while len(pending):
        left, right = values[pending] >> half, values[pending] & mask
        for round_key in round_keys:
            mixed = (right + round_key) * _SCRAMBLER
            left, right = right, left ^ (((mixed ^ (mixed >> 32)) * _SCRAMBLER >> 32) & mask)
        values[pending] = (left << half) | right
        pending = pending[values[pending] >= count]
    return values.astype(np.int64)


def seed_of(*key: int) -> int:
    return int(np.random.SeedSequence(key).generate_state(1)[0])


def pad(examples: Sequence[Example], pad_token_id: int, columns: Sequence[str] | None = None) -> dict[str, Tensor]:
    """Stack the examples' `columns`, all by default, as tensors padded on the right, with an `attention_mask`."""
    batch = {}
    for column in columns or examples[0]:
        if column == "seed" or column not in examples[0]:
            continue
        rows = [np.asarray(example[column]) for example in examples]
        dtype = np.float32 if any(row.dtype.kind == "f" and row.size for row in rows) else np.int64
        if rows[0].ndim == 0:
            padded = np.array(rows, dtype)
        else:
            fill = {"input_ids": pad_token_id, "labels": IGNORED}.get(column, 0)
            longest = max(rows, key=len)
            padded = np.full((len(rows), *longest.shape), fill, dtype)
            for target, row in zip(padded, rows, strict=True):
                target[: len(row)] = row
        batch[column] = torch.from_numpy(padded)
    if "attention_mask" not in batch and batch["input_ids"].dim() == 2:
        lengths = torch.tensor([len(example["input_ids"]) for example in examples])
        batch["attention_mask"] = (torch.arange(batch["input_ids"].shape[1]) < lengths[:, None]).long()
    return batch
