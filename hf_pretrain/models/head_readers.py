"""How a task head reads its backbone. A pair of texts is encoded jointly, or each text separately.

A `PairEncoding` holds no weights: it adds the layers that it needs to the head, where checkpoints name them.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers import initialization as init
from transformers.modeling_outputs import BaseModelOutput

from .base import Linear, can_read_without_sync, first_token, real_tokens


class Tokens(NamedTuple):
    """A tokenizer's output for a batch of texts or pairs. Each mask is [batch, tokens]."""

    input_ids: Tensor
    attention_mask: Tensor | None
    token_type_ids: Tensor | None
    char_ids: Tensor | None

    @property
    def real(self) -> Tensor:
        return real_tokens(self.input_ids, self.attention_mask)

    @property
    def second(self) -> Tensor:
        """The second text of a pair, with its [SEP]."""
        if self.token_type_ids is None:
            return torch.zeros_like(self.real)
        return self.real & (self.token_type_ids == 1)

    @property
    def first(self) -> Tensor:
        return self.real & ~self.second


def pool(vectors: Tensor, real: Tensor, pooling: str) -> Tensor:
    """[batch, tokens, width] -> [batch, width], from the `first` or `last` real token, or else their mean.

    For a mean, `real` may hold whole numbers as weights.
    """
    if pooling == "first":
        real = first_token(real)
    elif pooling == "last":
        real = real & (real.long().cumsum(1) == real.sum(1, keepdim=True))
    return (vectors * real[..., None]).sum(1) / real.sum(1, keepdim=True).clamp(min=1)


class PairEncoding(ABC):
    @abstractmethod
    def add_layers(self, head: PreTrainedModel) -> None:
        """Give the head what `encode` needs."""

    @abstractmethod
    def encode(self, head: PreTrainedModel, tokens: Tokens, **options: object) -> tuple[Tensor, BaseModelOutput]:
        """Return a vector for each token, [batch, tokens, hidden], and the backbone's own output."""

    @abstractmethod
    def add_pooler(self, head: PreTrainedModel) -> int:
        """Give the head what `summarize` needs, and return the width of its result."""

    @abstractmethod
    def summarize(self, head: PreTrainedModel, vectors: Tensor, tokens: Tokens) -> Tensor:
        """[batch, tokens, hidden] -> [batch, width]: one vector for a text or a pair."""


@dataclass(frozen=True)
class JointEncoding(PairEncoding):
    """For a backbone that attends across a pair. `summary` is the token that has seen the whole input."""

    summary: Literal["first", "last"]

    def add_layers(self, head: PreTrainedModel) -> None:
        matches = head.reads_pairs and head.config.pair_matching
        head.pair_matcher = PairMatcher(head.config.hidden_size) if matches else None

    def encode(self, head: PreTrainedModel, tokens: Tokens, **options: object) -> tuple[Tensor, BaseModelOutput]:
        inputs = tokens._asdict() | options
        if inputs.get("inputs_embeds") is not None:
            del inputs["input_ids"]
        elif head.pair_matcher is not None:
            inputs["inputs_embeds"] = head.backbone.word_vectors(inputs.pop("input_ids"))
        if head.pair_matcher is not None:
            inputs["inputs_embeds"] = head.pair_matcher(inputs["inputs_embeds"], tokens)
        output = head.backbone(**inputs, return_dict=True)
        return output.last_hidden_state, output

    def add_pooler(self, head: PreTrainedModel) -> int:
        width = head.config.hidden_size
        if self.summary == "first" and not head.config.mean_pooling:
            head.pooler = Linear(width, width, std=0.02)  # BERT's, which next-sentence prediction has trained
        return width

    def summarize(self, head: PreTrainedModel, vectors: Tensor, tokens: Tokens) -> Tensor:
        if not head.config.mean_pooling:
            pooled = pool(vectors, tokens.real, self.summary)
            return head.pooler(pooled).tanh() if self.summary == "first" else pooled
        mean = pool(vectors, tokens.real, "mean")
        if self.summary == "first":
            return mean
        # A causal model's pair is not averaged, since only its last token has seen both texts.
        is_pair = tokens.second.any(1, keepdim=True)
        return torch.where(is_pair, pool(vectors, tokens.real, "last"), mean)


@dataclass(frozen=True)
class SeparateEncoding(PairEncoding):
    """Encodes each text of a pair as if it stood alone. The layers of a `contextual` backbone are mixed."""

    contextual: bool

    def add_layers(self, head: PreTrainedModel) -> None:
        head.layer_mix = ScalarMix(head.config.num_hidden_layers + 1) if self.contextual else None

    def encode(self, head: PreTrainedModel, tokens: Tokens, **options: object) -> tuple[Tensor, BaseModelOutput]:
        may_be_pairs = self.contextual and head.reads_pairs and tokens.token_type_ids is not None
        if not may_be_pairs or (can_read_without_sync(tokens.input_ids) and not tokens.second.any()):
            return self._encode_part(head, tokens, tokens.real, options)
        first, second = tokens.first, tokens.second
        opening = first_token(first)  # [CLS], which the second text needs too
        of_first, output = self._encode_part(head, tokens, first, options)
        of_second, _ = self._encode_part(head, tokens, second | opening, options)
        return torch.where(second[..., None], of_second, of_first), output

    def _encode_part(
        self, head: PreTrainedModel, tokens: Tokens, mask: Tensor, options: dict[str, object]
    ) -> tuple[Tensor, BaseModelOutput]:
        inputs = tokens._replace(attention_mask=mask)._asdict() | options
        if head.layer_mix is None:
            output = head.backbone(**inputs, return_dict=True)
            return output.last_hidden_state, output
        output = head.backbone(**inputs | {"output_hidden_states": True}, return_dict=True)
        vectors = head.layer_mix(output.hidden_states)
        if not options.get("output_hidden_states"):
            output = BaseModelOutput(output.last_hidden_state)
        return vectors, output

    def add_pooler(self, head: PreTrainedModel) -> int:
        width = head.config.hidden_size
        head.combiner = nn.Sequential(nn.Linear(4 * width, 2 * width), nn.GELU())
        return 2 * width

    def summarize(self, head: PreTrainedModel, vectors: Tensor, tokens: Tokens) -> Tensor:
        u = pool(vectors, tokens.first, "mean")
        v = pool(vectors, tokens.second, "mean")  # 0 for a single text
        return head.combiner(torch.cat([u, v, (u - v).abs(), u * v], dim=-1))


class ScalarMix(nn.Module):
    """ELMo's `scale * sum_j softmax(weights)_j layer_j`, learned for each task."""

    def __init__(self, layers: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.empty(layers))
        self.scale = nn.Parameter(torch.empty(1))

    def reset_parameters(self) -> None:
        init.zeros_(self.weights)
        init.ones_(self.scale)

    def forward(self, layers: tuple[Tensor, ...]) -> Tensor:
        weights = self.weights.softmax(0)
        return self.scale * sum(weight * layer for weight, layer in zip(weights, layers, strict=True))


class PairMatcher(nn.Module):
    """Adds to each token's embedding whether the other text has the same token, and how near it has one.

    A small Transformer needs hours of pre-training to find repeated words by attention, and cannot compare without.
    """

    _GAIN: ClassVar[int] = 20  # so that at a fine-tuning rate the weights grow to the embeddings' size in tens of steps

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(2, width))

    def reset_parameters(self) -> None:
        init.zeros_(self.weight)

    def forward(self, vectors: Tensor, tokens: Tokens) -> Tensor:
        across = tokens.first[:, :, None] & tokens.second[:, None]  # [batch, tokens, tokens]
        across = across | across.mT
        equal = tokens.input_ids[:, :, None] == tokens.input_ids[:, None]
        same = (equal & across).any(-1)  # [batch, tokens]
        directions = F.normalize(vectors.detach(), dim=-1)
        nearest = ((directions @ directions.mT) * across).amax(-1)  # [batch, tokens]
        size = vectors.detach().square().mean(-1, keepdim=True).sqrt()
        likeness = torch.stack([same.to(nearest.dtype), nearest], dim=-1)  # [batch, tokens, 2]
        return vectors + self._GAIN * size * (likeness @ self.weight)
