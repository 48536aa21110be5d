"""The best weights of a run so far, in a file that carries its own score, so that it outlasts an interruption."""

import math
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from hf_pretrain import storage
from hf_pretrain.training.processes import on_main_process

FILE = ".best.safetensors"


class BestWeights:
    def __init__(self, folder: Path, metric: str) -> None:
        self.path = folder / FILE
        self.metric = metric
        self.sign = -1 if metric.endswith(("loss", "perplexity", "bits_per_byte", "rmse")) else 1

    @on_main_process
    def offer(self, model: nn.Module, metrics: dict[str, float], epoch: float) -> bool:
        """Keep the weights if they are the best so far, and say whether they are.

        A later epoch wins a tie: on a small validation set, an early one reaches the same score by luck.
        """
        merit = self.sign * metrics[self.metric]
        is_best = bool(merit >= self._recorded().get("merit", -math.inf))
        if is_best:
            # Copies, since safetensors refuses views: tied weights, and on CUDA those of an LSTM.
            weights = {name: weight.to("cpu", copy=True).contiguous() for name, weight in model.state_dict().items()}
            with storage.atomic_write(self.path) as scratch:
                save_file(weights, scratch, {"merit": repr(merit), "epoch": repr(epoch)})
        return is_best

    @on_main_process
    def restore(self, model: nn.Module) -> float | None:
        """Put the best weights back, and return the epoch that they are from."""
        if self.path.exists():
            model.load_state_dict(load_file(self.path))
        return self._recorded().get("epoch")

    def _recorded(self) -> dict[str, float]:
        if not self.path.exists():
            return {}
        with safe_open(self.path, "pt") as file:
            return {name: float(file.metadata()[name]) for name in ("merit", "epoch")}
