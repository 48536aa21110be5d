"""When a run saves and when it stops: by the steps, by the clock, or on Ctrl-C and SIGTERM."""

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from transformers import TrainerCallback, TrainerControl, TrainerState

from hf_pretrain.messages import log
from hf_pretrain.training import processes
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.batches import Batches
from hf_pretrain.training.schedule import Schedule

_WORTH_SAVING = 120  # seconds of training, which the last scoring and the final save should not put at risk


class Pacer(TrainerCallback):
    """Asks Trainer to save and to stop, tells the batches which epoch this is, and adds up all processes' tokens."""

    def __init__(self, batches: Batches) -> None:
        self.batches = batches
        self.saved_at = 0.0  # seconds into the training
        self.tokens = 0  # of this process, in this step
        self.signal: int | None = None
        self.stopping = False
        self.scored_step = 0  # the last after which the model was scored
        self.resumed_at_the_end = False  # from a checkpoint of the very last step

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Hold the first signal back until a checkpoint is saved. A second Ctrl-C does not wait."""

        def postpone(number: int, frame: object) -> None:
            if self.signal == number == signal.SIGINT and processes.count() == 1:  # a launcher passes on a copy
                raise KeyboardInterrupt
            self.signal = number

        usual = {}
        if threading.current_thread() is threading.main_thread():  # no other may set a handler
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (None, signal.SIG_IGN):
                    usual[number] = signal.signal(number, postpone)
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
        self, args: RunArguments, state: TrainerState, *rest: object, lr_scheduler: Schedule, **_: object
    ) -> None:
        state.compute_steps(args, state.max_steps)  # how often to save and log may have changed since the checkpoint
        self.saved_at = lr_scheduler.seconds
        self.resumed_at_the_end = lr_scheduler.progress >= 1
        lr_scheduler.start_clock()

    def on_epoch_begin(self, args: RunArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self.batches.epoch = state.global_step // self._steps_per_epoch(args)
        if self.resumed_at_the_end:
            control.should_training_stop = True

    def on_step_end(
        self, args: RunArguments, state: TrainerState, control: TrainerControl, lr_scheduler: Schedule, **_: object
    ) -> None:
        if lr_scheduler.last_epoch < state.global_step:  # Trainer holds the schedule back when float16 overflows
            lr_scheduler.step()
        tokens, signals = processes.totals(self.tokens, self.signal is not None)
        state.num_input_tokens_seen += int(tokens)
        self.tokens = 0

        finished = lr_scheduler.progress >= 1
        self.stopping = signals > 0
        if self.stopping:
            log.info(f"Saving a checkpoint at step {state.global_step:,}. The same command resumes from it.")
        if finished:
            control.should_evaluate = args.eval_strategy == "steps"
        if finished or self.stopping:
            control.should_training_stop = True

        if self.stopping or self._checkpoint_is_due(args, state, lr_scheduler):
            control.should_save = True
        if control.should_save:
            self.saved_at = lr_scheduler.seconds
            ends_an_epoch = finished or state.global_step % self._steps_per_epoch(args) == 0
            if ends_an_epoch and args.eval_strategy == "epoch":
                control.should_evaluate = True  # a run resumed from here would start beyond this epoch's scoring
        if finished or control.should_save or state.global_step == 1:
            control.should_log = True  # logging checks the loss

    def on_evaluate(self, args: RunArguments, state: TrainerState, *rest: object, **_: object) -> None:
        self.scored_step = state.global_step

    def on_epoch_end(self, args: RunArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if self.scored_step == state.global_step:  # before its checkpoint
            control.should_evaluate = False
        if self.stopping or self.resumed_at_the_end:
            control.should_evaluate = False
            control.should_save = False

    def _checkpoint_is_due(self, args: RunArguments, state: TrainerState, schedule: Schedule) -> bool:
        if state.save_steps and state.global_step % state.save_steps == 0:
            return True
        unsaved_seconds = schedule.seconds - self.saved_at
        if schedule.progress >= 1:
            return unsaved_seconds >= _WORTH_SAVING
        return unsaved_seconds >= 60 * args.save_minutes

    def _steps_per_epoch(self, args: RunArguments) -> int:
        return math.ceil(len(self.batches) / args.gradient_accumulation_steps)
