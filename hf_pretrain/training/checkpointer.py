"""Writing the checkpoints that Trainer resumes from. Trainer's own are neither atomic nor sealed."""

from pathlib import Path

import torch
from safetensors import safe_open
from transformers import PreTrainedModel, Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer import OPTIMIZER_NAME, SCALER_NAME, SCHEDULER_NAME, TRAINER_STATE_NAME

from hf_pretrain.messages import UserError
from hf_pretrain.training import resuming
from hf_pretrain.training.checkpoint import save_checkpoint
from hf_pretrain.training.divergence import require_finite_weights
from hf_pretrain.training.processes import on_main_process


class Checkpointer(TrainerCallback):
    """Takes each request to save away from Trainer, so it must be the last callback that could make one.

    A step is logged and scored after `on_step_end`, and its checkpoint must come after both: the log checks the loss,
    and a resumed run would skip the scoring. So the checkpoint is written at the next event, before any weight moves.
    """

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.due = False

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self._take_request(control)

    def on_step_begin(self, *args: object, **_: object) -> None:
        self._save_if_due()

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self._save_if_due()
        self._take_request(control)

    def on_train_end(self, *args: object, **_: object) -> None:
        self._save_if_due()

    def _take_request(self, control: TrainerControl) -> None:
        if control.should_save:
            self.due = True
            control.should_save = False

    def _save_if_due(self) -> None:
        if self.due:
            self.due = False
            self._save()
            self.trainer.callback_handler.on_save(self.trainer.args, self.trainer.state, self.trainer.control)

    @on_main_process
    def _save(self) -> None:
        args, step = self.trainer.args, self.trainer.state.global_step
        require_finite_weights(self.trainer.model, step)
        resuming.save(Path(args.output_dir), step, self._write, args.save_total_limit)

    def _write(self, folder: Path) -> None:
        """Write what Trainer resumes from. No random state is needed: a step's draws follow from its number."""
        trainer = self.trainer
        save_checkpoint(trainer.model, trainer.processing_class, folder, keep_names=True)
        torch.save(trainer.optimizer.state_dict(), folder / OPTIMIZER_NAME)
        torch.save(trainer.lr_scheduler.state_dict(), folder / SCHEDULER_NAME)
        if trainer.accelerator.scaler is not None:
            torch.save(trainer.accelerator.scaler.state_dict(), folder / SCALER_NAME)
        trainer.state.save_to_json(str(folder / TRAINER_STATE_NAME))


def require_all_weights(checkpoint: Path, model: PreTrainedModel) -> None:
    """Refuse a checkpoint that lacks weights. Trainer would resume without them, and only warn."""
    present = set(model.all_tied_weights_keys)
    for path in checkpoint.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            present.update(file.keys())
    missing = [name for name in model.state_dict() if name not in present]
    if missing:
        raise UserError(f"The checkpoint in {checkpoint.parent} lacks {missing[0]}. Start again with --overwrite.")
