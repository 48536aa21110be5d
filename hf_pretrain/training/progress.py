"""The progress display: a bar on a terminal, and a line now and then in a log file."""

import sys
from collections.abc import Mapping
from datetime import timedelta
from typing import Self

import torch
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_pretrain.messages import log
from hf_pretrain.training import hardware, processes
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.schedule import Schedule

_SECONDS_BETWEEN_LINES = 20


def describe(metrics: Mapping[str, object]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in metrics.items() if isinstance(value, float))


def scores_in(entry: Mapping[str, float]) -> dict[str, float]:
    """Pick the validation scores out of an entry of Trainer's log."""
    return {name.removeprefix("eval_"): value for name, value in entry.items() if name.startswith("eval_")}


def announce_device(arguments: RunArguments) -> None:
    """Log the device and the precision, and what would be faster."""
    device, count = arguments.device, processes.count()
    threads = f", {arguments.threads} thread{'s' * (arguments.threads != 1)}" if device.type == "cpu" else ""
    each = f", in each of {count} processes" if count > 1 else ""
    log.info(f"Device: {hardware.device_name(device)}{threads}, {arguments.precision}{each}.")
    if arguments.bf16 and device.type == "cpu" and not hardware.cpu_has_bf16():
        log.warning("This CPU only emulates bfloat16, which is slow. Set training.bf16=false.")
    if arguments.bf16 and device.type == "cuda" and not hardware.gpu_has_bf16():
        log.warning("This GPU only emulates bfloat16, which is slow. Leave out training.bf16, and it takes float16.")
    if device.type == "cuda" and count == 1 and (gpus := torch.cuda.device_count()) > 1:
        log.info(f"To use all {gpus} GPUs, start with: torchrun --nproc-per-node {gpus} -m hf_pretrain ...")


class StatusLine:
    """A context within which `show` reports some long work, with the time that is left."""

    def __init__(self, shown: bool = True) -> None:
        self.shown = shown
        self.last_line = 0.0  # seconds into the work
        columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
        self.bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        self.task = self.bar.add_task("", total=1)

    def __enter__(self) -> Self:
        if self.shown and sys.stderr.isatty():
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar.live.is_started:
            self.bar.stop()

    def show(self, progress: float, seconds: float, figures: str) -> None:
        left = timedelta(seconds=round(seconds * (1 - progress) / progress))
        status = f"{figures}, {left} left"
        if self.bar.live.is_started:
            self.bar.update(self.task, completed=progress, description=status)
        elif self.shown and seconds - self.last_line >= _SECONDS_BETWEEN_LINES:
            self.last_line = seconds
            log.info(f"{progress:4.0%} {status}")


class ProgressDisplay(TrainerCallback):
    def __init__(self, unit: str) -> None:
        self.unit = unit
        self.loss = ""  # as it is shown
        self.status = StatusLine()

    def on_train_begin(self, *args: object, **_: object) -> None:
        self.status.__enter__()

    def on_log(self, *args: object, logs: dict[str, float], **_: object) -> None:
        if "loss" in logs:
            self.loss = f"loss {logs['loss']:.4g}, "

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, *rest: object, metrics: dict[str, float], **_: object
    ) -> None:
        log.info(f"After epoch {state.epoch or 0:.3g}: {describe(scores_in(metrics))}")

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, lr_scheduler: Schedule, **_: object
    ) -> None:
        if state.global_step == 1 and not sys.stderr.isatty():
            log.info("Training.")
            return
        seconds = max(lr_scheduler.stepping_seconds, 1e-9)
        speed = state.num_input_tokens_seen / seconds
        self.status.show(lr_scheduler.progress, seconds, f"{self.loss}{speed:,.0f} {self.unit}/s")

    def close(self) -> None:
        self.status.__exit__()
