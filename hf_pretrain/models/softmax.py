"""The softmax over the vocabulary, which is most of a small language model's work."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .base import IGNORED, HfpPreTrainedModel, average, resized

# Logits are made a slice of rows at a time: on a CPU few enough to stay in the cache, elsewhere to bound memory.
_CPU_LOGITS, _DEVICE_LOGITS = 1 << 22, 1 << 27


def _slice_rows(weight: Tensor) -> int:
    return max(128, (_CPU_LOGITS if weight.is_cpu else _DEVICE_LOGITS) // len(weight))


class _LinearCrossEntropy(torch.autograd.Function):
    """The summed `cross_entropy(linear(hidden), targets)`, with its gradient taken while each slice is at hand."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor) -> Tensor:
        device = hidden.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
        dtype = torch.float32 if dtype == torch.float16 else dtype  # small probabilities vanish in float16
        table, offsets = weight.to(dtype), None if bias is None else bias.to(dtype)
        loss = hidden.new_zeros((), dtype=torch.promote_types(dtype, torch.float32))
        hidden_grads, weight_grad, bias_grad = [], torch.zeros_like(weight), weight.new_zeros(len(weight))
        step = _slice_rows(weight)
        with torch.autocast(device, enabled=False):
            for rows, wanted in zip(hidden.to(dtype).split(step), targets[:, None].split(step), strict=True):
                scored, wanted = (wanted != IGNORED).to(dtype), wanted.clamp(min=0)  # [rows, 1]
                error = F.linear(rows, table, offsets).softmax(-1)  # [rows, vocab]
                right = error.gather(1, wanted)
                loss -= (right.to(loss.dtype).clamp(min=1e-38).log() * scored).sum()
                error.scatter_(1, wanted, right - 1)  # d loss / d logits = softmax - one-hot
                hidden_grads.append((error @ table) * scored)
                weight_grad += error.T @ (rows * scored)
                bias_grad += (scored.T @ error)[0]
        ctx.save_for_backward(
            torch.cat(hidden_grads).to(hidden.dtype), weight_grad, None if bias is None else bias_grad
        )
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return (*(None if grad is None else grad * upstream for grad in ctx.saved_tensors), None)


class LanguageModel(HfpPreTrainedModel):
    """A pre-training model that predicts tokens through `lm_head`.

    Given labels while training, or with `skip_logits=True`, it returns the loss alone and never holds all the logits.
    """

    lm_head: nn.Linear

    @torch.no_grad()
    def set_token_counts(self, counts: Tensor) -> None:
        """With `unigram_bias`, start at the corpus's unigram distribution. A trained bias is left alone."""
        if self.config.unigram_bias and self.lm_head.bias is not None and not self.lm_head.bias.any():
            log_counts = (resized(counts, len(self.lm_head.bias)) + 1.0).log()
            self.lm_head.bias.copy_(log_counts - log_counts.mean())

    def returns_logits(self, labels: Tensor | None, skip_logits: bool) -> bool:
        return labels is None or not (self.training or skip_logits)

    def token_loss(self, hidden: Tensor, targets: Tensor, num_items_in_batch: Tensor | None) -> Tensor:
        """The mean negative log-probability of `targets` [...] given `hidden` [..., width]."""
        hidden, targets = hidden.flatten(0, -2), targets.flatten()
        if self.training and isinstance(self.lm_head, nn.Linear):  # an adapter may have replaced the layer
            total = _LinearCrossEntropy.apply(hidden, self.lm_head.weight, self.lm_head.bias, targets)
        else:
            step = _slice_rows(self.lm_head.weight)
            slices = zip(hidden.split(step), targets.split(step), strict=True)
            total = sum(F.cross_entropy(self.lm_head(rows).float(), wanted, reduction="sum") for rows, wanted in slices)
        return average(total, (targets != IGNORED).sum(), num_items_in_batch)


def neighbour_labels(labels: Tensor, attention_mask: Tensor | None, offset: int = 1) -> Tensor:
    """What each position predicts: the next label (`offset` 1) or the previous (-1). Padding predicts nothing."""
    shifted = F.pad(labels, (-offset, offset), value=IGNORED)
    if attention_mask is None:
        return shifted
    real = attention_mask[:, -labels.shape[1] :].long()  # with a cache, the mask covers earlier tokens too
    return shifted.masked_fill(real * F.pad(real, (-offset, offset)) == 0, IGNORED)
