"""A linear-chain conditional random field: Lafferty, McCallum and Pereira (2001).

    p(y | x) = exp(sum_t emissions[t, y_t] + sum_t transitions[y_{t-1}, y_t]) / Z

Departures: it answers with each position's marginals, which can stand where logits do, and not with the best path.
A position with no label is summed over, so any labels may be withheld.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import initialization as init

from .base import IGNORED
from .layer_recurrent import reading_order, reorder

_GAIN = 5  # so that at the head's rate the transitions grow to several nats in a few hundred steps
_MOST_TRANSITION = 20  # in nats, so that no product of probabilities leaves the range of float32


class Crf(nn.Module):
    def __init__(self, labels: int) -> None:
        super().__init__()
        self.transitions = nn.Parameter(torch.empty(labels, labels))  # [before, after], in units of _GAIN

    def reset_parameters(self) -> None:
        init.zeros_(self.transitions)

    def log_marginals(self, emissions: Tensor, real: Tensor) -> Tensor:
        """[batch, positions, labels] -> log p(y_t | x), of the same shape. The chain skips what is not `real`."""
        emissions, factors = emissions.float(), self._factors()
        orders = reading_order(real), reading_order(real, backward=True)
        both_ways = torch.stack([reorder(emissions, order) for order in orders])
        messages = self._messages(both_ways.softmax(-1), torch.stack([factors, factors.T])).log()
        from_before, from_after = (reorder(messages[i], order.argsort(dim=1)) for i, order in enumerate(orders))
        return (from_before + emissions + from_after).log_softmax(-1)

    def loss(self, emissions: Tensor, real: Tensor, labels: Tensor) -> Tensor:
        """-log p(labels | x), summed over the batch. `labels` [batch, positions] may be IGNORED anywhere."""
        order = reading_order(real)
        emissions, real, labels = reorder(emissions.float(), order), reorder(real, order), reorder(labels, order)
        allowed = F.one_hot(labels.clamp(min=0), emissions.shape[-1]).bool() | (labels == IGNORED)[..., None]
        scores = torch.stack([emissions, emissions.masked_fill(~allowed, -torch.inf)])  # all paths; those that agree
        weights = scores.softmax(-1)
        messages = self._messages(weights, self._factors().expand(2, -1, -1))
        # The log of a sum over paths is the sum of the logs of what each position was normalised by.
        normalisers = scores.logsumexp(-1) + (messages * weights).sum(-1).log()  # [2, batch, positions]
        return ((normalisers[0] - normalisers[1]) * real).sum()

    def _factors(self) -> Tensor:
        return (_GAIN * self.transitions.float()).clamp(-_MOST_TRANSITION, _MOST_TRANSITION).exp()

    def _messages(self, weights: Tensor, factors: Tensor) -> Tensor:
        """Return what reaches each position from those before it, for `weights` [chains, batch, positions, labels]."""
        with torch.autocast(weights.device.type, enabled=False):
            return self.sweep(weights.permute(2, 0, 1, 3), factors).permute(1, 2, 0, 3)

    def sweep(self, weights: Tensor, factors: Tensor) -> Tensor:
        """Run the forward algorithm along the first axis, rescaling at each step, which is faster than adding logs."""
        messages = [torch.ones_like(weights[0])]
        for weight in weights.unbind(0)[:-1]:
            messages.append(self.step(messages[-1], weight, factors))
        return torch.stack(messages)

    @staticmethod
    def step(message: Tensor, weight: Tensor, factors: Tensor) -> Tensor:
        """Return the next message, [chains, batch, labels]. `factors` is [chains, labels, labels]."""
        belief = message * weight
        return torch.bmm(belief / belief.sum(-1, keepdim=True), factors)
