"""Which weights train at which rate, and Muon for the matrices."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any, cast

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from hf_pretrain.training.arguments import RunArguments

_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # the quintic of Jordan et al. (2024)


def parameter_groups(
    model: PreTrainedModel, arguments: RunArguments, decayed: Collection[str]
) -> list[dict[str, object]]:
    tables = {id(module.weight) for module in model.base_model.modules() if isinstance(module, nn.Embedding)}
    matrices = {
        id(parameter)
        for module in model.base_model.modules()
        if isinstance(module, nn.Linear | nn.LSTM)
        for parameter in module.parameters(recurse=False)
        if parameter.dim() == 2
    }
    backbone = {id(parameter) for parameter in model.base_model.parameters()}
    groups = defaultdict(list)
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        rate, muon = arguments.learning_rate, False
        if id(parameter) in tables and arguments.embedding_learning_rate is not None:
            rate = arguments.embedding_learning_rate
        elif id(parameter) in matrices and arguments.muon_learning_rate is not None:
            rate, muon = arguments.muon_learning_rate, True
        elif id(parameter) not in backbone and arguments.head_learning_rate is not None:
            rate = arguments.head_learning_rate
        decay = arguments.weight_decay if name in decayed else 0.0
        groups[rate, decay, muon].append(parameter)
    # Trainer logs the first group's rate, which should be learning_rate.
    ordered = sorted(groups.items(), key=lambda group: group[0][0] != arguments.learning_rate)
    return [
        {"params": members, "lr": rate, "weight_decay": decay, "muon": muon} for (rate, decay, muon), members in ordered
    ]


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move every singular value of the matrices [count, rows, columns] near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


class MuonWithAdamW(torch.optim.AdamW):
    """Muon for the groups marked `muon`, AdamW for the others.

    `torch.optim.Muon` always works in bfloat16, which many CPUs only emulate, and takes one matrix at a time.
    """

    def __init__(self, groups: list[dict[str, object]], dtype: torch.dtype, **adamw: Any) -> None:
        super().__init__(groups, **adamw)
        self.dtype = dtype
        self._step_supports_amp_scaling = False  # so that float16 gradients arrive unscaled

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if group["muon"]:
                by_shape = defaultdict(list)
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        by_shape[parameter.shape].append(parameter)
                for parameters in by_shape.values():
                    self._step_matrices(parameters, group["lr"], group["weight_decay"])
        super().step()

    def _step_matrices(self, parameters: list[Tensor], rate: float, decay: float) -> None:
        for parameter in parameters:
            if not self.state[parameter]:  # AdamW expects every state to have a step
                self.state[parameter].update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))
        gradients = [cast(Tensor, parameter.grad) for parameter in parameters]
        momenta = [self.state[parameter]["momentum"] for parameter in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, _MOMENTUM)  # Nesterov's look ahead
        updates = orthogonalize(torch.stack(gradients).to(self.dtype))
        updates = updates.to(parameters[0].dtype).contiguous()
        if decay:
            torch._foreach_mul_(parameters, 1 - rate * decay)
        rows, columns = parameters[0].shape
        torch._foreach_add_(parameters, updates.unbind(), alpha=-rate * max(1, rows / columns) ** 0.5)
        for parameter in parameters:
            parameter.grad = None  # AdamW skips a weight with no gradient
