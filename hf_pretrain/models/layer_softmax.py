"""The softmax over the vocabulary, which is most of a small language model's work."""

from typing import Any

import torch
import torch.nn.functional as F
from huggingface_hub.dataclasses import strict
from torch import Tensor, nn

from .base import IGNORED, HfpConfig, HfpPreTrainedModel, average, resized

# Logits are made a slice of rows at a time: on a CPU few enough to stay in the cache, elsewhere to bound memory.
_CPU_LOGITS, _DEVICE_LOGITS = 1 << 20, 1 << 27
_FLATTENING = 0.75  # the power of its frequency by which a token is sampled


@strict
class LanguageModelConfig(HfpConfig):
    unigram_bias: bool = False  # start the output bias at the log unigram
    sampled_softmax: int = 0  # how many tokens a training step's targets compete with; 0 for the whole vocabulary

    def validate_softmax(self) -> None:
        if self.sampled_softmax < 0:
            raise ValueError("sampled_softmax cannot be negative")
        if self.sampled_softmax and not self.unigram_bias:
            raise ValueError("sampled_softmax draws tokens by their counts, so it needs unigram_bias=true")


def _slice_rows(weight: Tensor) -> int:
    return max(256, (_CPU_LOGITS if weight.is_cpu else _DEVICE_LOGITS) // len(weight))


class _LinearCrossEntropy(torch.autograd.Function):
    """The summed `cross_entropy(linear(hidden), targets)`, with its gradient taken while each slice is at hand.

    `own` [rows], if given, takes the place of each row's first logit. The first row of `weight` must then be zeros.
    """

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, own: Tensor | None
    ) -> Tensor:
        device = hidden.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
        dtype = torch.float32 if dtype == torch.float16 else dtype  # small probabilities vanish in float16
        table, offsets = weight.to(dtype), None if bias is None else bias.to(dtype)
        scored, targets = (targets[:, None] != IGNORED).to(dtype), targets[:, None].clamp(min=0)  # [rows, 1]
        hidden_grad, own_grad = torch.empty_like(hidden), None if own is None else torch.empty_like(own)
        weight_grad, bias_grad = torch.zeros_like(weight), weight.new_zeros(len(weight))
        chances, step = torch.empty_like(scored), _slice_rows(weight)
        with torch.autocast(device, enabled=False):
            for part in (slice(start, start + step) for start in range(0, len(hidden), step)):
                rows = hidden[part].to(dtype)
                logits = F.linear(rows, table, offsets)  # [rows, vocab]
                if own is not None:
                    logits[:, 0] = own[part]
                error = logits.softmax(-1)
                chances[part] = error.gather(1, targets[part])
                error.scatter_(1, targets[part], chances[part] - 1)  # d loss / d logits = softmax - one-hot
                hidden_grad[part] = (error @ table) * scored[part]
                weight_grad += error.T @ (rows * scored[part])
                bias_grad += (scored[part].T @ error)[0]
                if own_grad is not None:
                    own_grad[part] = error[:, 0] * scored[part, 0]
        ctx.save_for_backward(hidden_grad, weight_grad, None if bias is None else bias_grad, None, own_grad)
        return -(chances.to(torch.promote_types(dtype, torch.float32)).clamp(min=1e-38).log() * scored).sum()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return tuple(None if grad is None else grad * upstream for grad in ctx.saved_tensors)


@torch.no_grad()
def sample_tokens(log_weights: Tensor, count: int, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Draw `count` different tokens, with the log chance that each of the vocabulary had (Duffield et al. 2007)."""
    noise = torch.rand_like(log_weights) if noise is None else noise
    priorities, tokens = (log_weights - noise.log()).topk(count + 1)
    return tokens[:-1], (log_weights - priorities[-1]).clamp(max=0)


def _sampled_loss(
    hidden: Tensor, head: nn.Linear, targets: Tensor, log_counts: Tensor, count: int, noise: Tensor | None
) -> Tensor:
    """Jean et al. (2015): each target against one shared sample, every logit less the log chance of being sampled.

    `log_counts` must follow the targets: nothing holds down a token that is often a target and hardly ever drawn.
    """
    # With the empty first row there are `count`, which the user can make a size that suits the hardware.
    sample, log_chances = sample_tokens(_FLATTENING * log_counts.float(), max(count - 1, 1), noise)
    tokens = torch.cat([sample, targets.clamp(min=0)])
    sizes = [len(sample), len(targets)]
    sampled_rows, own_rows = F.embedding(tokens, head.weight).split(sizes)
    biases = -log_chances if head.bias is None else head.bias - log_chances
    sampled_biases, own_biases = biases.gather(0, tokens).split(sizes)
    # A target that is in the sample has its column there; any other takes the first.
    places = torch.arange(1, len(sample) + 1, device=sample.device)
    columns = sample.new_zeros(len(head.weight)).scatter(0, sample, places)[tokens[len(sample) :]]
    own = ((hidden * own_rows).sum(-1) + own_biases).masked_fill(columns > 0, -torch.inf)
    weight, bias = F.pad(sampled_rows, (0, 0, 1, 0)), F.pad(sampled_biases, (1, 0))
    return _LinearCrossEntropy.apply(hidden, weight, bias, columns.masked_fill(targets == IGNORED, IGNORED), own)


def summed_loss(
    hidden: Tensor,
    head: nn.Linear,
    targets: Tensor,
    log_counts: Tensor | None = None,
    sampled: int = 0,
    noise: Tensor | None = None,
) -> Tensor:
    """Sum the negative log-probabilities that `head` gives `targets` [rows] from `hidden` [rows, width].

    While it trains, so many tokens are `sampled` by `log_counts` [vocab], if they are under half the vocabulary.
    """
    if head.training and isinstance(head, nn.Linear):  # an adapter may have replaced the layer
        if log_counts is not None and 0 < sampled <= len(head.weight) // 2:
            return _sampled_loss(hidden, head, targets, log_counts, sampled, noise)
        return _LinearCrossEntropy.apply(hidden, head.weight, head.bias, targets, None)
    step = _slice_rows(head.weight)
    slices = zip(hidden.split(step), targets.split(step), strict=True)
    return torch.stack([F.cross_entropy(head(rows).float(), wanted, reduction="sum") for rows, wanted in slices]).sum()


class LanguageModel(HfpPreTrainedModel):
    """A pre-training model that predicts tokens through `lm_head`.

    Given labels while training, or with `skip_logits=True`, it returns the loss alone and never holds all the logits.
    """

    lm_head: nn.Linear
    log_counts: Tensor | None = None  # [vocab], where there is no output bias, or it has learned another text

    @property
    def needs_token_counts(self) -> bool:
        if self.lm_head.bias is None:
            return bool(self.config.sampled_softmax) and self.log_counts is None
        return bool(self.config.unigram_bias) and not self.lm_head.bias.any()

    @torch.no_grad()
    def set_token_counts(self, counts: Tensor) -> None:
        """With `unigram_bias`, start at the unigram distribution. A trained bias stays, and only the draws change."""
        log_counts = (resized(counts, self.config.vocab_size) + 1.0).log()
        if self.needs_token_counts and self.lm_head.bias is not None:
            self.lm_head.bias.copy_(log_counts - log_counts.mean())
        else:
            self.log_counts = log_counts

    def resize_vocabulary(self, size: int) -> None:
        if self.log_counts is not None:
            self.log_counts = resized(self.log_counts, size)

    def returns_logits(self, labels: Tensor | None, skip_logits: bool) -> bool:
        return labels is None or not (self.training or skip_logits)

    def token_loss(
        self, hidden: Tensor, targets: Tensor, num_items_in_batch: Tensor | None, sampling_noise: Tensor | None = None
    ) -> Tensor:
        """Return the mean negative log-probability of `targets` [...] given `hidden` [..., width].

        Only while training, and with `sampled_softmax`, is it an estimate. `sampling_noise` [vocab] holds the uniform
        numbers that draw its sample, so that the batches of one step can share it; `forward` takes it as a keyword.
        """
        hidden, targets = hidden.flatten(0, -2), targets.flatten()
        if self.log_counts is not None:
            self.log_counts = self.log_counts.to(hidden.device)
        log_counts = self.lm_head.bias if self.log_counts is None else self.log_counts
        total = summed_loss(hidden, self.lm_head, targets, log_counts, self.config.sampled_softmax, sampling_noise)
        return average(total, (targets != IGNORED).sum(), num_items_in_batch)


def neighbour_labels(labels: Tensor, attention_mask: Tensor | None, offset: int = 1) -> Tensor:
    """Give each position its target: the next label (`offset` 1) or the previous (-1). Padding predicts nothing."""
    shifted = F.pad(labels, (-offset, offset), value=IGNORED)
    if attention_mask is None:
        return shifted
    real = attention_mask[:, -labels.shape[1] :].long()  # with a cache, the mask covers earlier tokens too
    return shifted.masked_fill(real * F.pad(real, (-offset, offset)) == 0, IGNORED)
