"""A Trainer whose steps are numba kernels that update the model's own weights in place.

Schedules, callbacks, logs, checkpoints and resuming are Trainer's as ever; the optimiser only carries the learning
rate and whatever a kernel needs to remember.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_pretrain.pretraining.kernels.base import Kernel
from hf_pretrain.training import processes
from hf_pretrain.training.batches import Batch
from hf_pretrain.training.trainer import RunTrainer

Memory = dict[Tensor, dict[str, Tensor]]  # the optimiser's state, for each weight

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


class FoldingKernel(Kernel):
    """Trains rows of its own in `memory`, and makes the model's weights of them whenever those are needed.

    Its steps cost less than exchanging their rows would, so every process takes the whole of each.
    """

    def fold(self, memory: Memory) -> None:
        raise NotImplementedError


class _Folding(TrainerCallback):
    """Has a `FoldingKernel` write the model's weights before they are scored, saved or returned."""

    def __init__(self, trainer: RunTrainer) -> None:
        self.trainer = trainer
        self.folded_at = -1  # the step

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if control.should_evaluate or self.trainer.checkpointer.due:
            self.on_train_end(args, state, control)

    on_epoch_end = on_step_end

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if self.folded_at != state.global_step and not self.trainer.pacer.stopping:  # a signal should not wait
            self.trainer.train_dataset.fold(self.trainer.optimizer.state)
            self.folded_at = state.global_step


class KernelTrainer(RunTrainer):
    def train(self, resume_from_checkpoint: str | None = None) -> object:
        if isinstance(self.train_dataset, FoldingKernel):
            self.add_callback(_Folding(self))  # after the callbacks that ask to score or to save
        return super().train(resume_from_checkpoint)

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=self.args.learning_rate)  # it sees no gradients
        return self.optimizer

    def training_step(self, model: nn.Module, batch: Batch, num_items_in_batch: Tensor | None = None) -> Tensor:
        rate = self.optimizer.param_groups[0]["lr"]
        is_divided = processes.count() > 1 and not isinstance(self.train_dataset, FoldingKernel)
        with _keeping_in_step(self._tables) if is_divided else nullcontext():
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
