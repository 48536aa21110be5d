"""A Trainer whose steps are numba kernels that update the model's own weights in place.

Schedules, callbacks, logs, checkpoints and resuming are Trainer's as ever; the optimiser only carries the learning
rate and whatever a kernel needs to remember.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from hf_pretrain.training import processes
from hf_pretrain.training.batches import Batch
from hf_pretrain.training.trainer import RunTrainer

_OVERSHOOT = 1.8  # below 2, an error still shrinks from step to step


@contextmanager
def _keeping_in_step(tables: list[Tensor]) -> Iterator[None]:
    """Afterwards every process has the same tables, with the changes that all of them made inside.

    A row's changes are added. But each process moves a common word the whole way, and the sum of many such moves would
    overshoot further at every step. So the sum is scaled by min(1, `_OVERSHOOT` sum |d|² / |sum d|²), which leaves
    unrelated changes alone and makes any number of equal ones `_OVERSHOOT` times one.
    """
    starts = [table.clone() for table in tables]
    yield
    for table, start in zip(tables, starts, strict=True):
        changes = table.sub_(start).view(len(table), -1)
        apart = _OVERSHOOT * processes.add_up(torch.linalg.vector_norm(changes, dim=1).square_())
        together = torch.linalg.vector_norm(processes.add_up(changes), dim=1).square_()
        changes.mul_(torch.where(apart < together, apart / together, 1)[:, None])
        table.add_(start)


class KernelTrainer(RunTrainer):
    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=self.args.learning_rate)  # it sees no gradients
        return self.optimizer

    def training_step(self, model: nn.Module, batch: Batch, num_items_in_batch: Any = None) -> Tensor:
        rate = self.optimizer.param_groups[0]["lr"]
        with _keeping_in_step(self._tables) if processes.count() > 1 else nullcontext():
            loss, size = self.train_dataset.step(**batch["inputs"], rate=rate, memory=self.optimizer.state)
        self.pacer.tokens += size
        return torch.tensor(loss / self.current_gradient_accumulation_steps)

    @property
    def _tables(self) -> list[Tensor]:
        weights = [weight.detach() for weight in self.model.parameters()]
        return weights + self.train_dataset.remembered(self.optimizer.state)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        logs.pop("grad_norm", None)  # of no gradients
        super().log(logs, start_time)
