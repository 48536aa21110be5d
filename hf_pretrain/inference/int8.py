"""A network whose large linear layers multiply 8-bit integers, on the CPU. Inputs are rounded a token at a time."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode, wrap_torch_function
from transformers import PreTrainedModel

from hf_pretrain.data.readers.examples import Row
from hf_pretrain.encoding.network import Network
from hf_pretrain.encoding.predictor import Predictor
from hf_pretrain.inference.words.space import unit
from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime.answering import lacks_text
from hf_pretrain.runtime.export import Export
from hf_pretrain.tasks.regression import Regression
from hf_pretrain.tasks.sequence import Embedding

LEAST_WEIGHTS = 1 << 16  # of a layer that gains more by the product than it loses by the rounding
_CHECKED_ROWS = 32
_ENOUGH = 0.9
_SUMS = {"scaled_dot_product_attention", "softmax", "matmul", "__matmul__", "bmm", "einsum", "linear", "conv1d"}


def in_int8(predictor: Predictor[Row]) -> Network[Row]:
    if isinstance(predictor, Export):
        raise UserError("An export is rounded when it is written. Leave out int8, or give it to `export`.")
    if not isinstance(predictor, Network):
        raise UserError("int8 is for networks, and this is a TF-IDF baseline. Leave it out.")
    with predictor.in_use():
        return replace(predictor, model=quantized(predictor.model))


def quantized(model: PreTrainedModel) -> PreTrainedModel:
    """Copy a model with its large layers rounded. The head stays exact: its errors would go straight to the scores."""
    large = [
        layer
        for layer in model.base_model.modules()
        if isinstance(layer, nn.Linear) and layer.weight.numel() >= LEAST_WEIGHTS
    ]
    if model.device.type != "cpu":
        raise UserError("int8 runs on the CPU, and this model is not there. Load it with training.use_cpu.")
    if not large:
        raise UserError("This model has no large linear layers, so int8 cannot make it faster. Leave it out.")
    if torch.backends.quantized.engine == "none":  # as on Apple Silicon
        if "qnnpack" not in torch.backends.quantized.supported_engines:
            raise UserError("This build of torch cannot multiply 8-bit integers. Leave out int8.")
        torch.backends.quantized.engine = "qnnpack"
    replacements = {id(weights): weights for weights in (*model.parameters(), *model.buffers())}
    with warnings.catch_warnings(action="ignore"):  # what torch offers instead is slow without a compiler or VNNI
        replacements |= {id(layer): Int8Linear(layer) for layer in large}
    rounded = copy.deepcopy(model, replacements)
    rounded.base_model.forward = partial(_with_exact_sums, rounded.base_model)
    return rounded


def _with_exact_sums(backbone: nn.Module, *inputs: object, **named_inputs: object) -> object:
    with _ExactSums():
        return type(backbone).forward(backbone, *inputs, **named_inputs)


class _ExactSums(TorchFunctionMode):
    """Adds up attention and the remaining products in float64.

    The order of a sum depends on the batch's shape and padding. In float32 that changes its last bit, which now and
    then tips a rounding, and each later layer makes more of the difference.
    """

    def __torch_function__(
        self,
        function: Callable[..., Tensor],
        types: object,
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> Tensor:
        if getattr(function, "__name__", None) not in _SUMS:
            return function(*args, **kwargs or {})
        options = {name: _doubled(value) for name, value in (kwargs or {}).items()}
        return function(*map(_doubled, args), **options).float()


def _doubled(value: object) -> object:
    if value is torch.float32:
        return torch.float64
    return value.double() if isinstance(value, Tensor) and value.dtype == torch.float32 else value


class Int8Linear(nn.Module):
    """Each row of weights has a scale of its own, and so has each token.

    torch rounds a whole batch to one range. So each token is first stretched to run from 0 to 1, which makes that
    range the same in every batch, and the product is shrunk back.
    """

    def __init__(self, layer: nn.Linear) -> None:
        from torch.ao.nn.quantized import dynamic

        super().__init__()
        weight = layer.weight.detach()
        scales = (weight.abs().amax(1) / 127).clamp(min=1e-12).double()
        rounded = torch.quantize_per_channel(weight, scales, torch.zeros(len(scales), dtype=torch.long), 0, torch.qint8)
        self.product = dynamic.Linear(1, 1)  # at the full size it would first pack a matrix of zeros
        self.product.in_features, self.product.out_features = layer.in_features, layer.out_features
        self.product.set_weight_bias(rounded, None)
        self.bias = torch.zeros(len(weight)) if layer.bias is None else layer.bias.detach()
        self.sums = rounded.dequantize().sum(1)  # [outputs]: the product of a token of ones

    @wrap_torch_function(lambda self, inputs: (inputs,))  # so that `_ExactSums` is asked once, not at every step
    def forward(self, inputs: Tensor) -> Tensor:
        tokens = inputs.reshape(-1, inputs.shape[-1])
        low = tokens.amin(1, keepdim=True)
        width = (tokens.amax(1, keepdim=True) - low).clamp_(min=1e-12)
        outputs = self.product((tokens - low).div_(width)).mul_(width)
        outputs.addcmul_(low, self.sums).add_(self.bias)
        return outputs.view(*inputs.shape[:-1], outputs.shape[1])


def checking_agreement(
    rounded: Predictor[Row], exact: Predictor[Row], chunks: Iterator[list[Row]]
) -> Iterator[list[Row]]:
    """Yield the same chunks and, for want of labels to score on, say how far the two models agree on the first rows."""
    if first := next(chunks, None):
        if rows := [row for row in first if not lacks_text(row, exact.task.settings)][:_CHECKED_ROWS]:
            with exact.in_use():
                measure, value = _agreement(rounded, exact, rows)
            remedy = "" if value >= _ENOUGH else " Leave out int8, or score it with `evaluate --int8`."
            report = log.info if value >= _ENOUGH else log.warning
            report(f"On the first {len(rows)} rows, int8's {measure} with float32 is {value:.2f}.{remedy}")
        yield first
    yield from chunks


def _agreement(rounded: Predictor[Row], exact: Predictor[Row], rows: list[Row]) -> tuple[str, float]:
    task = exact.task
    if isinstance(task, Embedding):
        return "mean cosine", float((unit(rounded.logits(rows)) * unit(exact.logits(rows))).sum(1).mean())
    first, second = (list(map(task.guess, model.predict(rows))) for model in (rounded, exact))
    if isinstance(task, Regression):
        ours, theirs = np.array([first, second], float)
        return "R²", float(1 - np.square(ours - theirs).mean() / (np.var(theirs) or np.square(theirs).mean() or 1))
    return "agreement", float(np.mean([ours == theirs for ours, theirs in zip(first, second, strict=True)]))
