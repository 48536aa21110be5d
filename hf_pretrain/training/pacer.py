"""When a run saves and when it stops: by the steps, by the clock, or on Ctrl-C and SIGTERM."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState

from hf_pretrain.messages import log
from hf_pretrain.training import processes
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.batches import Batches
from hf_pretrain.training.schedule import Schedule

_WORTH_SAVING = 120  # seconds of training, which the last scoring and the final save should not put at risk


class Pacer(TrainerCallback):
    """It also tells the batches which pass this is, and adds up the tokens of all processes."""

    def __init__(self, batches: Batches) -> None:
        self.batches, self.saved_at, self.tokens = batches, 0.0, 0
        self.signal: int | None = None
        self.stopping = False

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """The first signal waits for a checkpoint, and then takes its usual course. A second Ctrl-C does not wait."""

        def postpone(number: int, frame: Any) -> None:
            if self.signal == number == signal.SIGINT and processes.count() == 1:  # a launcher passes on a copy
                raise KeyboardInterrupt
            self.signal = number

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        usual = {number: signal.getsignal(number) for number in numbers}
        usual = {number: handler for number, handler in usual.items() if handler not in (None, signal.SIG_IGN)}
        for number in usual:
            signal.signal(number, postpone)
        try:
            yield
        finally:
            for number, handler in usual.items():
                signal.signal(number, handler)
        if self.signal is not None:
            signal.raise_signal(self.signal)
        if self.stopping:
            raise KeyboardInterrupt

    def on_train_begin(
        self, args: RunArguments, state: TrainerState, *_: Any, lr_scheduler: Schedule, **kwargs: Any
    ) -> None:
        state.compute_steps(args, state.max_steps)  # how often to save and log may have changed since the checkpoint
        self.saved_at = lr_scheduler.seconds
        lr_scheduler.start_clock()

    def on_epoch_begin(self, args: RunArguments, state: TrainerState, *_: Any, **kwargs: Any) -> None:
        self.batches.epoch = state.global_step // self._steps_in_a_pass(args)

    def on_step_end(
        self, args: RunArguments, state: TrainerState, control: TrainerControl, lr_scheduler: Schedule, **kwargs: Any
    ) -> None:
        if lr_scheduler.last_epoch < state.global_step:  # Trainer holds the schedule back when float16 overflows
            lr_scheduler.step()
        tokens, signals = processes.totals(self.tokens, self.signal is not None)
        state.num_input_tokens_seen, self.tokens = state.num_input_tokens_seen + int(tokens), 0
        unsaved, finished = lr_scheduler.seconds - self.saved_at, lr_scheduler.progress >= 1
        self.stopping = signals > 0
        if self.stopping:
            log.info(f"Saving a checkpoint at step {state.global_step:,}. The same command resumes from it.")
        due = unsaved >= (_WORTH_SAVING if finished else 60 * args.save_minutes)
        if due or self.stopping or (state.save_steps and state.global_step % state.save_steps == 0):
            control.should_save = True
        if finished:
            control.should_evaluate = args.eval_strategy == "steps"
        if control.should_save:
            self.saved_at = lr_scheduler.seconds
            if args.eval_strategy == "epoch" and (finished or state.global_step % self._steps_in_a_pass(args) == 0):
                control.should_evaluate = True  # a run resumed from here would start beyond this pass's scoring
        control.should_training_stop |= finished or self.stopping
        control.should_log |= finished or control.should_save or state.global_step == 1  # logging checks the loss

    def on_epoch_end(self, args: RunArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self.stopping:
            control.should_evaluate = control.should_save = False

    def _steps_in_a_pass(self, args: RunArguments) -> int:
        return math.ceil(len(self.batches) / args.gradient_accumulation_steps)
