"""Batches as a function of the seed, the pass and the position, so that a resumed run meets the same ones."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from hf_pretrain.models.base import IGNORED

Example = Mapping[str, Any]
Collator = Callable[[list[Example]], dict[str, Tensor]]

_SORTED_TOGETHER = 50  # batches: enough for like lengths to meet, few enough for the company to change each pass


class Examples(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Example: ...


class Batches(torch.utils.data.Dataset):
    """One pass over the data, a batch an item. Each batch says under `tokens` how much text it holds."""

    epoch = 0

    def __len__(self) -> int:
        raise NotImplementedError


class ShuffledBatches(Batches):
    """Given `lengths`, examples of like length go together, so padding costs little."""

    def __init__(
        self, examples: Examples, collator: Collator, size: int, seed: int, lengths: Sequence[int] | None = None
    ) -> None:
        self.examples, self.collator, self.size, self.seed = examples, collator, size, seed
        self.lengths = None if lengths is None else np.asarray(lengths)
        self._planned_epoch = -1

    def __len__(self) -> int:
        return math.ceil(len(self.examples) / self.size)

    def __getitem__(self, index: int) -> dict[str, Any]:
        if self._planned_epoch != self.epoch:
            self._plan()
        start = self._batch_order[index] * self.size
        with seeded(self.seed, self.epoch, index):
            batch = self.collator([self.examples[i] for i in self._order[start : start + self.size].tolist()])
        tokens = int(batch["attention_mask"].sum()) if "attention_mask" in batch else batch["input_ids"].numel()
        if tokens == batch["input_ids"].numel():
            batch.pop("attention_mask", None)  # attention is faster without one
        if "token_type_ids" in batch and not batch["token_type_ids"].any():
            del batch["token_type_ids"]  # and ELMo, knowing that there is no second text to read
        return {**batch, "tokens": tokens}

    def _plan(self) -> None:
        random = np.random.default_rng((self.seed, self.epoch))
        self._order = random.permutation(len(self.examples))
        if self.lengths is not None:
            groups = np.arange(len(self._order)) // (self.size * _SORTED_TOGETHER)
            self._order = self._order[np.lexsort((self.lengths[self._order], groups))]
        self._batch_order = random.permutation(len(self))
        self._planned_epoch = self.epoch


@contextmanager
def seeded(*key: int) -> Iterator[None]:
    """Inside, torch's CPU generator follows `key`; outside, it is as if nothing had been drawn."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))
        yield


def pad(examples: Sequence[Example], pad_token_id: int, columns: Sequence[str] | None = None) -> dict[str, Tensor]:
    """The examples' `columns`, all by default, as tensors padded on the right, with an `attention_mask`."""
    batch = {}
    for column in examples[0] if columns is None else [column for column in columns if column in examples[0]]:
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
