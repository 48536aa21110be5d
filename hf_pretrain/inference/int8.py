"""A network whose large linear layers multiply 8-bit integers, on the CPU. Inputs are rounded as they come."""

import copy
import warnings

import torch
from torch import nn
from transformers import PreTrainedModel

from hf_pretrain.messages import UserError

LEAST_WEIGHTS = 1 << 16  # of a layer that gains more by the product than it loses by the rounding


def quantized(model: PreTrainedModel) -> PreTrainedModel:
    """A copy that shares its other weights. The head stays exact: its errors would go straight to the scores."""
    large = [
        layer
        for layer in model.base_model.modules()
        if isinstance(layer, nn.Linear) and layer.weight.numel() >= LEAST_WEIGHTS
    ]
    if model.device.type != "cpu":
        raise UserError("int8 runs on the CPU, and this model is not there. Load it with training.use_cpu.")
    if not large:
        raise UserError("This model has no large linear layers, so int8 cannot make it faster. Leave it out.")
    replacements = {id(weights): weights for weights in (*model.parameters(), *model.buffers())}
    with warnings.catch_warnings(action="ignore"):  # torch would have users move to a package that needs a compiler
        replacements |= {id(layer): _int8_layer(layer) for layer in large}
    return copy.deepcopy(model, replacements)


def _int8_layer(layer: nn.Linear) -> nn.Module:
    """Each row of weights has a scale of its own."""
    from torch.ao.nn.quantized import dynamic

    weight = layer.weight.detach()
    scales = (weight.abs().amax(1) / 127).clamp(min=1e-12).double()
    rounded = torch.quantize_per_channel(weight, scales, torch.zeros(len(scales), dtype=torch.long), 0, torch.qint8)
    result = dynamic.Linear(1, 1)  # at the full size it would first pack a matrix of zeros
    result.in_features, result.out_features = layer.in_features, layer.out_features
    result.set_weight_bias(rounded, None if layer.bias is None else layer.bias.detach())
    return result
