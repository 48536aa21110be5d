"""A Trainer whose steps are numba kernels that update the model's own weights in place.

Schedules, callbacks, logs, checkpoints and resuming are Trainer's as ever; the optimiser only carries the learning
rate and whatever a kernel needs to remember.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from hf_pretrain.training.batches import Batches
from hf_pretrain.training.trainer import RunTrainer


class Kernel(Batches):
    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"epoch": self.epoch, "index": index}

    def step(self, epoch: int, index: int, rate: float, memory: dict[Tensor, Any]) -> tuple[float, int]:
        """Train on one batch and return its mean loss and its size. `memory`, by weight, is saved in checkpoints."""
        raise NotImplementedError


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)


def in_threads(work: Callable[[Any], Any], items: Iterable[Any], threads: int) -> list[Any]:
    """The kernels release the GIL, so plain threads use every core."""
    return list(_pool(threads).map(work, items))


class KernelTrainer(RunTrainer):
    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=self.args.learning_rate)  # it sees no gradients
        return self.optimizer

    def training_step(self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None) -> Tensor:
        rate = self.optimizer.param_groups[0]["lr"]
        loss, size = self.train_dataset.step(inputs["epoch"], inputs["index"], rate, self.optimizer.state)
        self.state.num_input_tokens_seen += size
        return torch.tensor(loss / self.current_gradient_accumulation_steps)

    def _clip_grad_norm(self, model: nn.Module) -> None:
        return None

    def _get_grad_norm(self, model: nn.Module, grad_norm: None = None) -> None:
        return None
