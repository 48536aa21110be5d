"""What `KernelTrainer` asks of a kernel, and the threads that kernels run on. It does not import numba."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor, nn

from hf_pretrain.training.batches import Batch, Batches

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class Kernel(Batches):
    def __getitem__(self, index: int) -> Batch:
        """Say only where the batch lies. `step` reads it, and counts its tokens."""
        return Batch(inputs={"epoch": self.epoch, "index": index}, tokens=0, loss_weight=1.0)

    def step(self, epoch: int, index: int, rate: float, memory: dict[Tensor, dict[str, Tensor]]) -> tuple[float, int]:
        """Train on this process's part of a batch; return its mean loss and its size. Checkpoints keep `memory`."""
        raise NotImplementedError

    def remembered(self, memory: dict[Tensor, dict[str, Tensor]]) -> list[Tensor]:
        """Return the tensors that the kernel keeps in `memory`, making them if they are not there yet."""
        return []


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Return this process's pool. Each has its own, because threads do not survive a fork."""
    return ThreadPoolExecutor(threads)


def in_threads(work: Callable[[Item], Outcome], items: Iterable[Item], threads: int) -> list[Outcome]:
    """Map `work` over the items. The kernels release the GIL, so plain threads use every core."""
    if threads == 1:
        return list(map(work, items))
    return list(_pool(threads, os.getpid()).map(work, items))


def move_to_huge_pages(model: nn.Module) -> None:
    """Move the weights to huge pages, which NumPy asks Linux for and torch does not: rows come a fifth sooner."""
    for weight in model.parameters():
        weight.data = torch.from_numpy(weight.detach().numpy().copy())
