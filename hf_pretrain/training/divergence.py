"""Ending a run that has diverged, before it can replace a sound checkpoint."""

import math

from torch import nn
from transformers import TrainerCallback, TrainerState, TrainingArguments

from hf_pretrain.messages import UserError

# A loss that is above both has diverged.
_HOPELESS_LOSS = 30
_TIMES_THE_FIRST_LOSS = 5


class DivergenceCheck(TrainerCallback):
    def on_log(
        self, args: TrainingArguments, state: TrainerState, *rest: object, logs: dict[str, float], **_: object
    ) -> None:
        if "loss" not in logs:
            return
        loss = logs["loss"]
        first_loss = next(entry["loss"] for entry in state.log_history if "loss" in entry)
        if not math.isfinite(loss) or loss >= max(_HOPELESS_LOSS, _TIMES_THE_FIRST_LOSS * first_loss):
            raise _diverged(state.global_step, f"the loss is {loss:.3g}")


def require_finite_weights(model: nn.Module, step: int) -> None:
    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        raise _diverged(step, "some weights are no longer numbers")


def _diverged(step: int, symptom: str) -> UserError:
    return UserError(
        f"Training diverged by step {step}: {symptom}. "
        "Earlier checkpoints are kept. Lower training.learning_rate, and give another --output or add --overwrite."
    )
