"""How large a BERT or GPT to train when the recipe does not say: the largest that its budget can teach."""

import math
import time
from pathlib import Path
from typing import NamedTuple

import torch

from hf_pretrain.training import processes
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.checkpoint import load_config

_TOKENS_PER_WEIGHT = 15  # of the blocks. Hoffmann et al. (2022) find about 20 the best use of a fixed budget.
_USEFUL_EPOCHS = 4  # beyond these, repeated text teaches much less (Muennighoff et al. 2023)
_FRACTION_OF_PEAK = 0.3  # how much of a large product's speed the blocks get
_OVERHEAD_WEIGHTS = 150_000  # as many as would cost what the softmax and the table's update do


class Size(NamedTuple):
    layers: int
    width: int
    batch_tokens: int

    @property
    def fields(self) -> dict[str, int]:
        return {"num_hidden_layers": self.layers, "hidden_size": self.width}

    @property
    def weights(self) -> int:
        return 12 * self.layers * self.width**2


SIZES = [
    Size(2, 128, 2048),
    Size(4, 128, 2048),
    Size(4, 192, 4096),
    Size(4, 256, 8192),
    Size(6, 384, 16384),
    Size(8, 512, 16384),
]


def flops_per_token(weights: int) -> float:
    """Return how many operations of a large product take as long as one token does."""
    return 6 * (weights + _OVERHEAD_WEIGHTS) / _FRACTION_OF_PEAK


def largest_within(flops: float, tokens: float, steps: float) -> Size:
    def fits(size: Size) -> bool:
        seen = min(flops / flops_per_token(size.weights), tokens, steps * size.batch_tokens)
        return seen >= _TOKENS_PER_WEIGHT * size.weights

    return max(filter(fits, SIZES), default=SIZES[0], key=lambda size: size.weights)


@processes.on_main_process
def choose_size(arguments: RunArguments, flops: float, corpus_tokens: int, resuming: Path | None) -> Size:
    if resuming is not None:  # the device's speed would not measure the same twice
        config = load_config(resuming)
        return next(size for size in SIZES if size[:2] == (config.num_hidden_layers, config.hidden_size))
    if arguments.max_minutes is None:
        return SIZES[0]
    if arguments.max_steps > 0:
        return largest_within(flops, _USEFUL_EPOCHS * corpus_tokens, arguments.max_steps)
    epochs = min(arguments.num_train_epochs or _USEFUL_EPOCHS, _USEFUL_EPOCHS)
    return largest_within(flops, epochs * corpus_tokens, math.inf)


def matmul_flops(device: torch.device, half: bool = False) -> float:
    """Measure the FLOP/s of a large matrix product: the best of four."""
    side = 1536 if device.type == "cpu" else 4096
    half_dtype = torch.bfloat16 if device.type == "cpu" else torch.float16
    dtype = half_dtype if half else torch.float32
    matrix = torch.rand(side, side, generator=torch.Generator()).to(device, dtype) - 0.5
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()  # reading a result waits for the device
        seconds.append(time.perf_counter() - start)
    return 2 * side**3 / min(seconds)
