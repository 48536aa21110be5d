"""The processes that `torchrun` or `accelerate launch` starts for one run. With one process, all this is trivial."""

import atexit
import gc
import os
from collections.abc import Callable
from datetime import timedelta
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import torch
import torch.distributed as distributed
from accelerate import PartialState
from torch import Tensor

from hf_pretrain.messages import UserError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def join(on_cpu: bool, backend: str | None, timeout: float) -> None:
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and count() == 1:
        PartialState(cpu=on_cpu, backend=backend, timeout=timedelta(seconds=timeout))
        _cpu_group()  # now, while all the processes are at the same point
        atexit.register(_leave)


def _leave() -> None:
    """End the groups while Python is whole: a thread of theirs that frees a tensor later aborts the process.

    A group's threads last as long as any reference to it, and a finished trainer holds one until it is collected.
    """
    _cpu_group.cache_clear()
    gc.collect()
    if count() > 1:  # the host may have ended them itself
        distributed.destroy_process_group()


def count() -> int:
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if count() > 1 else 0


@cache
def _cpu_group() -> "distributed.ProcessGroup":
    """Return a group on the CPUs, so that agreeing on a number does not wait for the devices."""
    return distributed.new_group(backend="gloo", timeout=timedelta(days=7))  # the main process may work alone for long


def add_up(values: Tensor) -> Tensor:
    """Sum a tensor over all processes, in place."""
    if count() > 1:
        distributed.all_reduce(values, group=_cpu_group())
    return values


def totals(*numbers: float) -> list[float]:
    return add_up(torch.tensor(numbers, dtype=torch.float64)).tolist() if count() > 1 else list(numbers)


def on_main_process(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Wrap a function that all processes call, so that the main one runs it and all get its result or `UserError`."""

    @wraps(function)
    def shared(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if count() == 1:
            return function(*args, **kwargs)
        group = _cpu_group()
        outcome: list[Any] = [None]
        if rank() == 0:
            try:
                outcome = [function(*args, **kwargs)]
            except UserError as error:
                outcome = [error]
        distributed.broadcast_object_list(outcome, group=group)
        if isinstance(outcome[0], UserError):
            raise outcome[0]
        return outcome[0]

    return shared
