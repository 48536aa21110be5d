"""The learning-rate schedule, which follows the steps or the clock, whichever is further along."""

import time
from collections.abc import Callable

import torch
from torch.optim.lr_scheduler import LambdaLR, LRScheduler
from transformers import get_scheduler

from hf_pretrain.messages import UserError
from hf_pretrain.training import processes
from hf_pretrain.training.arguments import RunArguments


def _on_the_shared_clock(seconds: float) -> float:
    """Average a time over the processes. With clocks of their own, their rates and weights would drift apart."""
    [total] = processes.totals(seconds)
    return total / processes.count()


class Schedule(LRScheduler):
    """Any of transformers' fixed shapes, read at the run's progress. Its state holds the time spent, for resuming."""

    def __init__(
        self, optimizer: torch.optim.Optimizer, arguments: RunArguments, steps: int, seconds: float = 0.0
    ) -> None:
        """`seconds` of the budget are spent already."""
        self.steps = steps
        self.seconds = self._seconds_before = _on_the_shared_clock(seconds)
        self.budget = None if arguments.max_minutes is None else 60 * arguments.max_minutes
        # A warm-up given in steps stays in steps even when the clock leads; a fraction is one of the progress.
        self.warmup_steps = int(arguments.warmup_steps) if self.budget and arguments.warmup_steps >= 1 else 0
        stand_in = torch.optim.SGD([torch.zeros(1)], lr=arguments.learning_rate or 1)
        warmup = 0 if self.warmup_steps else arguments.get_warmup_steps(steps)
        try:
            stock = get_scheduler(arguments.lr_scheduler_type, stand_in, warmup, steps, arguments.lr_scheduler_kwargs)
        except (TypeError, ValueError) as error:
            raise UserError(f"training.lr_scheduler_kwargs do not suit this schedule: {error}") from None
        if not isinstance(stock, LambdaLR):
            raise UserError("training.lr_scheduler_type must be a fixed shape, such as linear, cosine or constant.")
        self._shape: Callable[..., float] = stock.lr_lambdas[0]  # of a step, which need not be whole
        self._warms_up = warmup > 0
        self._last_tick: float | None = None
        super().__init__(optimizer)

    @property
    def stepping_seconds(self) -> float:
        """The time spent since the first step."""
        return self.seconds - self._seconds_before

    @property
    def progress(self) -> float:
        by_steps = self.last_epoch / self.steps  # `last_epoch` is torch's name for the step
        by_clock = 0.0
        if self.budget:
            by_clock = self.stepping_seconds / max(self.budget - self._seconds_before, 1e-9)
        return min(1.0, max(by_steps, by_clock))

    def start_clock(self) -> None:
        self._last_tick = time.monotonic()

    def step(self, epoch: int | None = None) -> None:
        if self._last_tick is not None:
            now = time.monotonic()
            self.seconds += _on_the_shared_clock(now - self._last_tick)
            self._last_tick = now
        super().step()

    def get_lr(self) -> list[float | torch.Tensor]:
        step = self.progress * self.steps
        if self._warms_up:  # from 0, which would waste the first step, and with it the whole of a one-step run
            step = max(step, 0.5)
        factor = self._shape(step)
        if self.warmup_steps:
            factor *= min(1, (self.last_epoch + 1) / self.warmup_steps)
        return [rate * factor for rate in self.base_lrs]

    def state_dict(self) -> dict[str, object]:
        return {
            name: getattr(self, name) for name in ("last_epoch", "seconds", "_seconds_before", "base_lrs", "_last_lr")
        }
