"""LSTMs that skip padding wherever it lies, without packed sequences, which leave the fused CPU kernels."""

import warnings
from contextlib import ExitStack
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import initialization as init


def reading_order(real: Tensor, backward: bool = False) -> Tensor:
    """[batch, tokens] positions: the real tokens first, as one direction meets them, then the padding."""
    length = real.shape[1]
    positions = torch.arange(length, device=real.device)
    return torch.where(real, -positions if backward else positions, length + positions).argsort(dim=1)


def reorder(values: Tensor, order: Tensor) -> Tensor:
    """Take `values` [batch, tokens, ...] at the positions `order` [batch, chosen]."""
    if values.dim() == 3 and not values.requires_grad:
        # Whole vectors are copied several times as fast as their elements are gathered.
        rows = order + values.shape[1] * torch.arange(order.shape[0], device=order.device)[:, None]
        return values.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, order.shape)
    index = order.reshape(*order.shape, *[1] * (values.dim() - 2))
    return values.gather(1, index.expand(-1, -1, *values.shape[2:]))


def _autocast_fails_lstms(inputs: Tensor) -> bool:
    if inputs.is_cuda:  # cuDNN's is given float16 even when asked for bfloat16, where nothing scales the loss
        return torch.is_autocast_enabled("cuda")
    # oneDNN's is given bfloat16 even on a CPU for which it has none, such as an x86 without AVX-512.
    by_onednn = inputs.is_cpu and torch.is_autocast_enabled("cpu") and torch.backends.mkldnn.is_available()
    return by_onednn and not torch.ops.mkldnn._is_mkldnn_bf16_supported()


class Lstm(nn.LSTM):
    """One layer in one direction, from a zero state. Clipping needs a loop over time; without it, torch's is used."""

    weight_ih_l0: Tensor
    weight_hh_l0: Tensor
    weight_hr_l0: Tensor
    bias_ih_l0: Tensor
    bias_hh_l0: Tensor

    def __init__(
        self,
        width: int,
        cells: int,
        projection: int = 0,
        cell_clip: float | None = None,
        output_clip: float | None = None,
    ) -> None:
        super().__init__(width, cells, batch_first=True, proj_size=projection)
        self.cell_clip, self.output_clip = cell_clip, output_clip

    def reset_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            if name.startswith("weight"):
                init.xavier_uniform_(parameter)
        # The gates are input, forget, candidate, output. An open forget gate lets early gradients travel.
        init.copy_(self.bias_ih_l0, torch.tensor([0.0, 1.0, 0.0, 0.0]).repeat_interleave(self.hidden_size))
        init.zeros_(self.bias_hh_l0)

    def read(self, inputs: Tensor) -> Tensor:
        """[batch, tokens, width] -> [batch, tokens, projection or cells]."""
        is_clipped = self.cell_clip is not None or self.output_clip is not None
        if not is_clipped and not (self.proj_size and inputs.is_mps):  # MPS has no LSTM with projections
            return self._read_fused(inputs)
        state = inputs.new_zeros(len(inputs), self.proj_size or self.hidden_size)
        cell = inputs.new_zeros(len(inputs), self.hidden_size)
        outputs = []
        for from_input in F.linear(inputs, self.weight_ih_l0, self.bias_ih_l0 + self.bias_hh_l0).unbind(1):
            state, cell = self.step(from_input, state, cell)
            outputs.append(state)
        return torch.stack(outputs, dim=1)

    def _read_fused(self, inputs: Tensor) -> Tensor:
        with ExitStack() as stack:
            if self.proj_size:
                stack.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", "LSTM with projections is not supported with oneDNN")
            if _autocast_fails_lstms(inputs):
                stack.enter_context(torch.autocast(inputs.device.type, enabled=False))
                inputs = inputs.to(self.weight_ih_l0.dtype)
            return self(inputs)[0]

    def step(self, from_input: Tensor, state: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next state and cell, given the input's part of the gates, [batch, 4 cells]."""
        gates = from_input + F.linear(state, self.weight_hh_l0)
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=-1)
        cell = _clip(forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh(), self.cell_clip)
        state = output_gate.sigmoid() * cell.tanh()
        return _clip(F.linear(state, self.weight_hr_l0) if self.proj_size else state, self.output_clip), cell


def _clip(values: Tensor, limit: float | None) -> Tensor:
    return values if limit is None else values.clamp(-limit, limit)


class BiLstm(nn.Module):
    def __init__(self, width: int, cells: int) -> None:
        super().__init__()
        self.directions: Any = nn.ModuleList([Lstm(width, cells), Lstm(width, cells)])

    def forward(self, inputs: Tensor, real: Tensor) -> Tensor:
        """[batch, tokens, width] -> [batch, tokens, 2 * cells]."""
        halves = []
        for lstm, backward in zip(self.directions, (False, True), strict=True):
            order = reading_order(real, backward)
            halves.append(reorder(lstm.read(reorder(inputs, order)), order.argsort(dim=1)))
        return torch.cat(halves, dim=-1)
