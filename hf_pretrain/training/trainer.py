"""The Trainer of every run: our batches, method, optimiser and schedule, through Trainer's public hooks only."""

import copy
import math
import signal
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from operator import itemgetter
from pathlib import Path

import torch
from accelerate.data_loader import prepare_data_loader
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import (
    PreTrainedModel,
    PreTrainedTokenizerFast,
    PrinterCallback,
    ProgressCallback,
    Trainer,
    TrainerCallback,
    TrainerControl,
)

from hf_pretrain.messages import UserError, log, suggest
from hf_pretrain.training import hardware, processes
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.batches import Batch, Batches, seed_of
from hf_pretrain.training.best import BestWeights
from hf_pretrain.training.checkpoint import quiet_transformers
from hf_pretrain.training.checkpointer import Checkpointer, require_all_weights
from hf_pretrain.training.divergence import DivergenceCheck, require_finite_weights
from hf_pretrain.training.method import Method, Step
from hf_pretrain.training.optimizers import MuonWithAdamW, parameter_groups
from hf_pretrain.training.pacer import Pacer
from hf_pretrain.training.progress import ProgressDisplay, announce_device, scores_in
from hf_pretrain.training.results import Results
from hf_pretrain.training.schedule import Schedule

_ENDLESS = 10**9  # steps, for a run that only the clock ends
_CURVE_POINTS = 100
_SECONDS_TO_SAVE = 600  # how long a worker outlives SIGTERM

Callbacks = Sequence[TrainerCallback | type[TrainerCallback]]


def checked_callbacks(given: object) -> Callbacks:
    callbacks = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    for callback in callbacks:
        if not issubclass(callback if isinstance(callback, type) else type(callback), TrainerCallback):
            raise UserError(f"callbacks takes a list of transformers.TrainerCallback, not {type(callback).__name__}.")
    return callbacks


class RunTrainer(Trainer):
    """Trains a model by a method. `validate` scores it when `eval_strategy` asks, and the best weights are kept."""

    args: RunArguments
    optimizer: torch.optim.Optimizer
    lr_scheduler: Schedule
    control: TrainerControl
    seconds_before = 0.0  # of the time budget, that an earlier stage of the training has spent
    initial_scores: dict[str, float] | None = None  # of a trained model, whose own weights are then the ones to beat
    loss_is_scaled_for_ga = True  # `compute_loss` gives each batch its weight in the step

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerFast,
        arguments: RunArguments,
        batches: Batches,
        method: Method,
        validate: Callable[[], dict[str, float]] | None,
        callbacks: Callbacks = (),
    ) -> None:
        if validate is None and arguments.eval_strategy != "no":
            raise UserError(
                "training.eval_strategy needs held-out data, and there is too little to spare. Add --valid."
            )
        announce_device(arguments)
        use_cache = getattr(model.config, "use_cache", None)
        super().__init__(model, arguments, train_dataset=batches, eval_dataset=batches, processing_class=tokenizer)
        # Trainer has switched the cache off in the config, and the saved model would generate without it.
        if use_cache is None:
            del model.config.use_cache
        else:
            model.config.use_cache = use_cache
        self.method = method
        self.validate = validate
        metric = arguments.metric_for_best_model
        self.best = BestWeights(Path(arguments.output_dir), metric) if metric else None
        self.epoch_iterator: Iterator[Batch] | None = None

        # These are made again for training. A setting that they refuse should fail before that.
        self.create_optimizer()
        self.create_scheduler(_ENDLESS)

        self.pacer = Pacer(batches)
        self.checkpointer = Checkpointer(self)
        self.display = ProgressDisplay(method.unit)
        self.remove_callback(PrinterCallback)
        self.remove_callback(ProgressCallback)
        for callback in (DivergenceCheck(), *callbacks, self.pacer, self.checkpointer):
            self.add_callback(callback)
        if not arguments.disable_tqdm and processes.rank() == 0:
            self.add_callback(self.display)

    def run(self, checkpoint: Path | None, keep: Callable[[Results], None] | None = None) -> Results:
        """Train, from `checkpoint` if there is one, and return the facts that results.json records.

        `keep` is given them first, while a signal still waits.
        """
        if self.best and self.initial_scores:  # now, before a checkpoint's weights replace those that were scored
            self._offer(self.best, self.initial_scores, epoch=0.0)
        if checkpoint is not None:
            log.info(f"Resuming from {checkpoint}.")
            require_all_weights(checkpoint, self.model)
        with self.pacer.catching_signals():
            try:
                with (
                    hardware.using_tf32(self.args.tf32 is not False),
                    _explaining_out_of_memory(),
                    quiet_transformers(),
                ):
                    self.train(resume_from_checkpoint=None if checkpoint is None else str(checkpoint))
            finally:
                self.display.close()
                if isinstance(self.epoch_iterator, Generator):  # a traceback would keep its workers, and Python, alive
                    self.epoch_iterator.close()
                self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)  # later scores are in full precision
            if self.pacer.stopping:
                return {}  # which nobody gets, since the signal now takes its course
            facts = self._conclude()
            if keep is not None:
                keep(facts)
        return facts

    def _conclude(self) -> Results:
        require_finite_weights(self.model, self.state.global_step)
        best = {"best_epoch": self.best.restore(self.model)} if self.best else {}
        losses = [[entry["step"], entry["loss"]] for entry in self.state.log_history if "loss" in entry]
        stride = max(1, math.ceil(len(losses) / _CURVE_POINTS))
        scorings = [
            {"step": entry["step"], "epoch": entry["epoch"], **scores}
            for entry in self.state.log_history
            if (scores := scores_in(entry))
        ]
        return {
            "seconds": self.lr_scheduler.seconds,
            "steps": self.state.global_step,
            "epochs": self.state.epoch,
            **best,
            "tokens": self.state.num_input_tokens_seen,
            "parameters": self.model.num_parameters(),
            "training_loss": losses[:-1:stride] + losses[-1:],  # at even intervals, and at the last step
            "validation_curve": scorings,
        }

    def get_train_dataloader(self) -> DataLoader:
        """Return the loader that makes the batches, in workers if there are any, and puts them on the device."""
        args = self.args
        start_method = args.dataloader_multiprocessing_context or ("fork" if sys.platform == "linux" else None)
        loader = DataLoader(
            self.train_dataset,
            collate_fn=itemgetter(0),  # an item is a whole batch
            num_workers=args.dataloader_num_workers,
            pin_memory=args.dataloader_pin_memory,
            prefetch_factor=args.dataloader_prefetch_factor,
            multiprocessing_context=start_method if args.dataloader_num_workers else None,
            worker_init_fn=_outlast_the_signal,
        )
        return prepare_data_loader(
            loader,
            args.device,
            num_processes=1,  # the batches are this process's already
            process_index=0,
            put_on_device=True,
            non_blocking=args.dataloader_pin_memory,
        )

    def set_initial_training_values(self, args: RunArguments, dataloader: DataLoader) -> tuple[int, ...]:
        if args.max_steps < 0 and args.num_train_epochs is None:
            args = copy.copy(args)
            args.max_steps = _ENDLESS
        return super().set_initial_training_values(args, dataloader)

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        args = self.args
        groups = parameter_groups(self.model, args, set(self.get_decay_parameter_names(self.model)))
        optimizer_class, options = self.get_optimizer_cls_and_kwargs(args, self.model)
        if args.muon_learning_rate is None:
            self.optimizer = optimizer_class(groups, **options)
        elif optimizer_class is torch.optim.AdamW:
            self.optimizer = MuonWithAdamW(groups, torch.bfloat16 if args.bf16 else torch.float32, **options)
        else:
            raise UserError("Muon goes with AdamW. For another training.optim, set training.muon_learning_rate=null.")
        return self.optimizer

    def create_scheduler(self, num_training_steps: int, optimizer: torch.optim.Optimizer | None = None) -> Schedule:
        self.lr_scheduler = Schedule(self.optimizer, self.args, num_training_steps, self.seconds_before)
        return self.lr_scheduler

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], Tensor | None]:
        """Return the batches of one optimiser step, and the number of labels in them over all processes."""
        if self.pacer.resumed_at_the_end:
            return [], None
        self.epoch_iterator = epoch_iterator
        # Dropout's draws follow from the step's number, so there is no random state to save.
        generator = torch.default_generator if device.type == "cpu" else torch.get_device_module(device)
        generator.manual_seed(seed_of(self.args.seed, self.state.global_step, 1 + processes.rank()))
        with torch.random.fork_rng(devices=[]):  # a loader draws a number as it starts, which a resumed one does anew
            batches = list(islice(epoch_iterator, num_batches))
        self.pacer.tokens += sum(batch["tokens"] for batch in batches)
        return batches, self._count_labels(batches)

    def _count_labels(self, batches: list[Batch]) -> Tensor | None:
        total = torch.zeros((), dtype=torch.long, device=self.args.device)
        for batch in batches:
            count = self.method.count_labels(self.model, batch["inputs"])
            if count is None:
                return None
            if batch["loss_weight"] > 0:
                total += count
        if processes.count() > 1:
            total = self.accelerator.gather(total).sum()
        return total.float()

    def compute_loss(self, model: nn.Module, batch: Batch, num_items_in_batch: Tensor | None = None) -> Tensor:
        step = Step(seed_of(self.args.seed, self.state.global_step), num_items_in_batch)
        loss = self.method.loss(model, batch["inputs"], step)
        if num_items_in_batch is None:  # a mean over this batch alone
            return loss * batch["loss_weight"] / self.current_gradient_accumulation_steps
        if batch["loss_weight"] == 0:
            return loss * 0
        return loss * processes.count()  # it is a part of the step's mean, and the processes average their gradients

    def floating_point_ops(self, inputs: Batch) -> int:
        return 0  # the stock estimate walks over all the weights at every step

    def evaluate(self, *args: object, **kwargs: object) -> dict[str, float]:
        assert self.validate is not None
        with _in_full_precision(self.model):  # as the saved model will be used
            scores = self.validate()
        if self.best and self._offer(self.best, scores, self.state.epoch) and self.args.saves_each_best:
            self.checkpointer.due = True
        metrics = {f"eval_{name}": value for name, value in scores.items()}
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def _offer(self, best: BestWeights, scores: dict[str, float], epoch: float) -> bool:
        """Keep the model's weights if their scores are the best so far, and say whether they are."""
        if best.metric not in scores:
            raise UserError(f"training.metric_for_best_model is not a metric here. {suggest(best.metric, scores)}")
        return best.offer(self.model, scores, epoch)


@contextmanager
def _in_full_precision(model: PreTrainedModel) -> Iterator[None]:
    """Take away the `forward` that Accelerate put under autocast, which no outer context can switch off."""
    mixed_forward = model.__dict__.pop("forward", None)
    try:
        with hardware.using_tf32(False):
            yield
    finally:
        if mixed_forward is not None:
            model.forward = mixed_forward


@contextmanager
def _explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and "MPS backend out of memory" not in str(error):
            raise
        raise UserError(
            "The device ran out of memory. Halve training.per_device_train_batch_size and double "
            "training.gradient_accumulation_steps, which gives the same training."
        ) from None


def _outlast_the_signal(worker: int) -> None:
    """Let a worker outlive the signal that a scheduler sends to a whole job, or the run could not save."""
    if sys.platform != "win32":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: signal.alarm(_SECONDS_TO_SAVE))
