"""The Trainer of every run: our batches, optimiser groups, time budget, timed checkpoints and progress display."""

import math
import signal
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any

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
    TrainerControl,
)

from hf_pretrain.messages import UserError, log, suggest
from hf_pretrain.models.base import HfpPreTrainedModel
from hf_pretrain.training import processes, resuming
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.batches import Batches, seed_of
from hf_pretrain.training.best import BestWeights
from hf_pretrain.training.checkpoint import quiet_transformers, save_checkpoint
from hf_pretrain.training.hardware import allow_tf32
from hf_pretrain.training.method import Method, Step
from hf_pretrain.training.optimizers import MuonWithAdamW, parameter_groups
from hf_pretrain.training.pacer import Pacer
from hf_pretrain.training.progress import ProgressDisplay
from hf_pretrain.training.schedule import Schedule

_ENDLESS = 10**9  # steps, for a run that only the clock ends
_CURVE_POINTS = 100
_HOPELESS_LOSS = 30  # a loss above this, and five times the first, has diverged


class RunTrainer(Trainer):
    """`validate` scores the model when `eval_strategy` asks; `metric_for_best_model` keeps the best."""

    args: RunArguments
    optimizer: torch.optim.Optimizer
    lr_scheduler: Schedule
    control: TrainerControl
    _pass: Iterator[Any] | None = None  # over the batches

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerFast,
        arguments: RunArguments,
        batches: Batches,
        method: Method,
        validate: Callable[[], dict[str, Any]] | None,
    ) -> None:
        if validate is None and arguments.eval_strategy != "no":
            raise UserError(
                "training.eval_strategy needs held-out data, and there is too little to spare. Add --valid."
            )
        use_cache = getattr(model.config, "use_cache", None)
        super().__init__(model, arguments, train_dataset=batches, eval_dataset=batches, processing_class=tokenizer)
        if use_cache is None:  # Trainer has switched it off, and the saved model would generate without its cache
            del model.config.use_cache
        else:
            model.config.use_cache = use_cache
        self.method, self.validate, self.display = method, validate, ProgressDisplay(method.unit)
        metric = arguments.metric_for_best_model
        self.best = BestWeights(Path(arguments.output_dir), metric) if metric else None
        if not isinstance(model, HfpPreTrainedModel):  # stock task heads take the count of labels, and ignore it
            self.model_accepts_loss_kwargs = False
        self.create_optimizer()  # these are made again for training; a setting that they refuse should fail before that
        self.create_scheduler(_ENDLESS)
        self.remove_callback(PrinterCallback)
        self.remove_callback(ProgressCallback)
        self.pacer = Pacer(batches)
        self.add_callback(self.pacer)
        if not arguments.disable_tqdm and processes.rank() == 0:
            self.add_callback(self.display)

    def run(self, checkpoint: Path | None) -> dict[str, Any]:
        """Train, from `checkpoint` if there is one, and return the facts that results.json records."""
        if checkpoint is not None:
            log.info(f"Resuming from {checkpoint}.")
        allow_tf32(self.args.tf32 is not False)
        with self.pacer.catching_signals():
            try:
                with quiet_transformers():
                    self.train(resume_from_checkpoint=checkpoint and str(checkpoint))
            except RuntimeError as error:
                if not isinstance(error, torch.OutOfMemoryError) and "MPS backend out of memory" not in str(error):
                    raise
                raise UserError(
                    "The device ran out of memory. Halve training.per_device_train_batch_size and double "
                    "training.gradient_accumulation_steps, which gives the same training."
                ) from None
            finally:
                self.display.close()
                if isinstance(self._pass, Generator):  # a traceback would keep its workers, and hold up Python's exit
                    self._pass.close()
                allow_tf32(False)  # from here on, scores are in full precision
                self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)
        self._require_finite_weights()
        best = {"best_epoch": self.best.restore(self.model)} if self.best else {}
        curve = [[entry["step"], entry["loss"]] for entry in self.state.log_history if "loss" in entry]
        return {
            "seconds": self.lr_scheduler.seconds,
            "steps": self.state.global_step,
            "epochs": self.state.epoch,
            **best,
            "tokens": self.state.num_input_tokens_seen,
            "parameters": self.model.num_parameters(),
            "training_loss": curve[:-1][:: math.ceil(len(curve) / _CURVE_POINTS) or 1] + curve[-1:],
        }

    def get_train_dataloader(self) -> DataLoader:
        start = self.args.dataloader_multiprocessing_context or ("fork" if sys.platform == "linux" else None)
        loader = DataLoader(
            self.train_dataset,
            collate_fn=itemgetter(0),
            num_workers=self.args.dataloader_num_workers,
            pin_memory=self.args.dataloader_pin_memory,
            prefetch_factor=self.args.dataloader_prefetch_factor,
            multiprocessing_context=start if self.args.dataloader_num_workers else None,
            worker_init_fn=_outlast_the_signal,
        )
        placing = {"put_on_device": True, "non_blocking": self.args.dataloader_pin_memory}
        return prepare_data_loader(loader, self.args.device, 1, 0, **placing)  # the batches are this process's already

    def set_initial_training_values(self, args: RunArguments, dataloader: DataLoader) -> tuple[int, ...]:
        asked = args.max_steps
        if asked < 0 and args.num_train_epochs is None:
            args.max_steps = _ENDLESS
        try:
            return super().set_initial_training_values(args, dataloader)
        finally:
            args.max_steps = asked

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
        self.lr_scheduler = Schedule(self.optimizer, self.args, num_training_steps)
        return self.lr_scheduler

    def _run_epoch(self, **kwargs: Any) -> None:
        if self.lr_scheduler.progress < 1:  # a checkpoint may be of the very last step
            super()._run_epoch(**kwargs)
        else:
            self.control.should_training_stop = True

    def get_batch_samples(self, *args: Any) -> tuple[list[dict[str, Any]], Tensor | None]:
        """A step's draws follow from its number, so there is no random state to save."""
        self._pass = args[0]
        device, step = self.args.device, (self.args.seed, self.state.global_step)
        generators = torch.default_generator if device.type == "cpu" else torch.get_device_module(device)
        generators.manual_seed(seed_of(*step, 1 + processes.rank()))
        with torch.random.fork_rng(devices=[]):
            return super().get_batch_samples(*args)

    def _get_num_items_in_batch(self, batches: list[dict[str, Any]], device: torch.device) -> Tensor | None:
        counted = [
            batch if batch.get("share") != 0 or "labels" not in batch else {"labels": batch["labels"][:0]}
            for batch in batches
        ]
        return super()._get_num_items_in_batch(counted, device)

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Tensor | None = None
    ) -> Tensor:
        self.pacer.tokens += inputs.pop("tokens")
        share = inputs.pop("share")
        loss = self.method.loss(
            model, inputs, Step(seed_of(self.args.seed, self.state.global_step), num_items_in_batch)
        )
        # A loss that is divided by the labels of all processes has its right weight already.
        return loss * (share if num_items_in_batch is None else processes.count() * (share > 0))

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        return 0  # the stock estimate walks over all the weights at every step

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        assert self.validate is not None
        with self._in_full_precision():  # as the saved model will be used
            scores = self.validate()
        if self.best and self.best.metric not in scores:
            raise UserError(f"training.metric_for_best_model is not a metric here. {suggest(self.best.metric, scores)}")
        if self.best:
            self.best.offer(self.model, scores, self.state.epoch)
        metrics = {f"eval_{name}": value for name, value in scores.items()}
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    @contextmanager
    def _in_full_precision(self) -> Iterator[None]:
        """Accelerate replaces `forward` with one under autocast, which no outer context can switch off."""
        mixed = self.model.__dict__.pop("forward", None)
        allow_tf32(False)
        try:
            yield
        finally:
            allow_tf32(self.args.tf32 is not False)
            if mixed is not None:
                self.model.forward = mixed

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        first = next((entry["loss"] for entry in self.state.log_history if "loss" in entry), math.inf)
        if not logs.get("loss", 0) < max(_HOPELESS_LOSS, 5 * first):
            raise self._diverged(f"the loss is {logs['loss']:.3g}")
        super().log(logs, start_time)

    @processes.on_main_process
    def _save_checkpoint(self, model: nn.Module, trial: None) -> None:
        def write(folder: Path) -> None:
            save_checkpoint(self.model, self.processing_class, folder, keep_names=True)
            self._save_optimizer_and_scheduler(str(folder))
            self._save_scaler(str(folder))
            self.state.save_to_json(str(folder / "trainer_state.json"))

        self._require_finite_weights()
        resuming.save(Path(self.args.output_dir), self.state.global_step, write, self.args.save_total_limit)

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        missing = [key for key in load_result.missing_keys if key not in self.model.all_tied_weights_keys]
        if missing:
            raise UserError(
                f"The checkpoint in {self.args.output_dir} lacks {missing[0]}. Start again with --overwrite."
            )

    def _require_finite_weights(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self.model.parameters()):
            raise self._diverged("some weights are no longer numbers")

    def _diverged(self, symptom: str) -> UserError:
        return UserError(
            f"Training diverged by step {self.state.global_step}: {symptom}. "
            "Earlier checkpoints are kept. Lower training.learning_rate, and give another --output or add --overwrite."
        )


def _outlast_the_signal(worker: int) -> None:
    """A scheduler signals every process of a job, and a loader that died first would keep the run from saving."""
    if sys.platform != "win32":
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: signal.alarm(600))
