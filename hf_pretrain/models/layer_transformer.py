"""The Transformer that BERT and GPT share: Vaswani et al. (2017), with later methods as switches, off by default."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from huggingface_hub.dataclasses import strict
from torch import Tensor, nn
from transformers import Cache, DynamicCache
from transformers import initialization as init
from transformers.cache_utils import DynamicLayer
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_outputs import BaseModelOutputWithPast

from .base import Backbone, Embedding, Linear
from .layer_softmax import LanguageModelConfig

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu_squared": lambda values: (positive := F.relu(values)) * positive,
}


@strict
class TransformerConfig(LanguageModelConfig):
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int | None = None  # None for heads 64 wide
    intermediate_size: int | None = None  # None for 4 * hidden_size
    max_position_embeddings: int = 512  # the longest input, where positions are learned
    positions: Literal["learned", "rotary"] = "learned"
    norm_position: Literal["post", "pre"] = "post"
    norm_eps: float = 1e-5
    activation: Literal["gelu", "gelu_tanh", "relu_squared"] = "gelu"
    dropout: float | int = 0.1
    attention_dropout: float | int = 0.1
    linear_bias: bool = True
    gated_feed_forward: bool = False  # the activation is multiplied by a second projection (Shazeer 2020)
    first_attention_norm: bool = True  # ModernBERT has none, since it follows that of the embeddings
    normalize_queries_and_keys: bool = False
    neighbor_mixing: int = 0  # how far to each side a depthwise convolution over the embeddings reaches
    initializer_range: float = 0.02
    zero_init_outputs: bool = False  # each block starts as the identity
    tie_word_embeddings: bool = True
    pair_matching: bool = False  # the sequence and span heads show each token its likeness to the other text
    mean_pooling: bool = False  # the sequence head takes the mean of the tokens, except for GPT's pairs

    def __post_init__(self, **kwargs: object) -> None:
        if self.num_attention_heads is None:
            self.num_attention_heads = max(1, self.hidden_size // 64)
        if self.intermediate_size is None:
            self.intermediate_size = 4 * self.hidden_size
        super().__post_init__(**kwargs)

    def validate_transformer(self) -> None:
        self.require_positive(
            "num_hidden_layers", "num_attention_heads", "intermediate_size", "max_position_embeddings"
        )
        self.require_positive("norm_eps", "initializer_range")
        self.require_fraction("dropout", "attention_dropout")
        multiple = (self.num_attention_heads or 1) * (2 if self.positions == "rotary" else 1)
        if self.hidden_size % multiple:
            raise ValueError(f"with {self.num_attention_heads} heads, hidden_size must be a multiple of {multiple}")
        if self.norm_position == "post" and not self.first_attention_norm:
            raise ValueError("first_attention_norm=false needs norm_position=pre")
        if self.neighbor_mixing < 0:
            raise ValueError("neighbor_mixing cannot be negative")


def _linear(config: TransformerConfig, in_features: int, out_features: int, ends_branch: bool = False) -> Linear:
    std = 0 if ends_branch and config.zero_init_outputs else config.initializer_range
    return Linear(in_features, out_features, std, config.linear_bias)


def norm(config: TransformerConfig) -> nn.LayerNorm:
    return nn.LayerNorm(config.hidden_size, config.norm_eps)


def pick(hidden: Tensor, positions: Tensor | None) -> Tensor:
    """[batch, tokens, width] -> [positions, width], counted through the flattened batch. None changes nothing."""
    return hidden if positions is None else hidden.flatten(0, 1).index_select(0, positions)


def rotation(position_ids: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Return the cosines and signed sines of rotary positions (Su et al. 2021), each [batch, 1, tokens, width]."""
    frequencies = 10000 ** (-torch.arange(0, width, 2, device=position_ids.device) / width)
    angles = position_ids[:, None, :, None] * frequencies
    return torch.cat([angles.cos(), angles.cos()], dim=-1), torch.cat([-angles.sin(), angles.sin()], dim=-1)


class Attention(nn.Module):
    def __init__(self, config: TransformerConfig, index: int, causal: bool) -> None:
        super().__init__()
        self.config, self.index, self.causal = config, index, causal
        self.qkv = _linear(config, config.hidden_size, 3 * config.hidden_size)
        self.output = _linear(config, config.hidden_size, config.hidden_size, ends_branch=True)

    def forward(
        self,
        hidden: Tensor,
        mask: Tensor | None,
        rotary: tuple[Tensor, Tensor] | None,
        cache: Cache | None,
        output_attentions: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """Attend under `mask` [batch, 1, queries, keys]. None means every key, or every earlier one if causal."""
        projected = self.qkv(hidden).unflatten(-1, (3, self.config.num_attention_heads, -1))
        query, key, value = (part.transpose(1, 2) for part in projected.unbind(2))  # [batch, heads, tokens, width]
        query, key = self._prepare(query, rotary), self._prepare(key, rotary)
        if cache is not None:
            key, value = cache.update(key, value, self.index)
        dropout, weights = self.config.attention_dropout * self.training, None
        # The fused CPU kernel is three times slower than plain products in bfloat16, and that of MPS has no dropout.
        slow = query.is_cpu and query.dtype == torch.bfloat16 and key.shape[2] <= 512
        if output_attentions or slow or (query.is_mps and dropout):
            scores = (query * query.shape[-1] ** -0.5) @ key.mT  # [batch, heads, queries, keys]
            if mask is None and self.causal:
                mask = torch.ones_like(scores[0, 0], dtype=torch.bool).tril()
            if mask is not None:
                scores = scores + torch.where(mask, 0, -torch.inf).to(scores.dtype)
            weights = scores.softmax(-1)
            mixed = F.dropout(weights, dropout) @ value
        else:
            mixed = F.scaled_dot_product_attention(query, key, value, mask, dropout, self.causal and mask is None)
        return self.output(mixed.transpose(1, 2).flatten(2)), weights

    def _prepare(self, vectors: Tensor, rotary: tuple[Tensor, Tensor] | None) -> Tensor:
        dtype = vectors.dtype
        if self.config.normalize_queries_and_keys:
            vectors = F.layer_norm(vectors, vectors.shape[-1:]).to(dtype)
        if rotary is not None:
            cos, sin = (part.to(dtype) for part in rotary)
            vectors = vectors * cos + vectors.roll(vectors.shape[-1] // 2, dims=-1) * sin
        return vectors


class Block(GradientCheckpointingLayer):
    def __init__(self, config: TransformerConfig, index: int, causal: bool) -> None:
        super().__init__()
        inner = config.intermediate_size or 0
        self.pre_norm = config.norm_position == "pre"
        self.gated = config.gated_feed_forward
        self.attention = Attention(config, index, causal)
        self.attention_norm = norm(config) if index or config.first_attention_norm else nn.Identity()
        self.expand = _linear(config, config.hidden_size, 2 * inner if self.gated else inner)
        self.activation = config.activation
        self.contract = _linear(config, inner, config.hidden_size, ends_branch=True)
        self.feed_forward_norm = norm(config)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, hidden: Tensor, only: Tensor | None, *attention_inputs: Any) -> tuple[Tensor, Tensor | None]:
        attended, weights = self.attention(self.attention_norm(hidden) if self.pre_norm else hidden, *attention_inputs)
        hidden = pick(hidden + self.dropout(attended), only)
        if self.pre_norm:
            return hidden + self._feed_forward(self.feed_forward_norm(hidden)), weights
        hidden = self.attention_norm(hidden)
        return self.feed_forward_norm(hidden + self._feed_forward(hidden)), weights

    def _feed_forward(self, hidden: Tensor) -> Tensor:
        activate, expanded = ACTIVATIONS[self.activation], self.expand(hidden)
        if self.gated:
            values, gates = expanded.chunk(2, dim=-1)
            return self.dropout(self.contract(activate(values) * gates))
        return self.dropout(self.contract(activate(expanded)))


class NeighborMixing(nn.Module):
    """Adds to each embedding a weighted sum of its neighbours', feature by feature.

    Attention takes thousands of steps to find the adjacent tokens, and until then a masked model learns almost nothing.
    """

    def __init__(self, config: TransformerConfig, causal: bool) -> None:
        super().__init__()
        reach = config.neighbor_mixing
        self.padding = (reach, 0 if causal else reach)
        self.weight = nn.Parameter(torch.empty(sum(self.padding) + 1, config.hidden_size))

    def reset_parameters(self) -> None:
        init.normal_(self.weight, std=0.3)

    def forward(self, vectors: Tensor) -> Tensor:
        padded, length = F.pad(vectors, (0, 0, *self.padding)), vectors.shape[1]
        for offset, weight in enumerate(self.weight):
            vectors = vectors.addcmul(padded[:, offset : offset + length], weight)
        return vectors


class Transformer(Backbone):
    """Positions, masks and the stack of blocks. A family supplies the token vectors and says whether it is causal."""

    causal: ClassVar[bool]

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__(config)
        width, std = config.hidden_size, config.initializer_range
        self.embeddings = Embedding(config.vocab_size, width, std)
        learned = config.positions == "learned"
        self.position_embeddings = Embedding(config.max_position_embeddings, width, std) if learned else None
        self.neighbor_mixing = NeighborMixing(config, self.causal) if config.neighbor_mixing else None
        self.embedding_norm: nn.Module = nn.Identity()
        self.dropout = nn.Dropout(config.dropout)
        self.blocks = nn.ModuleList(Block(config, index, self.causal) for index in range(config.num_hidden_layers))
        self.final_norm = norm(config) if config.norm_position == "pre" else nn.Identity()

    def transform(
        self,
        hidden: Tensor,
        attention_mask: Tensor | None,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        only: Tensor | None = None,
        **kwargs: object,
    ) -> BaseModelOutputWithPast:
        """Token vectors [batch, tokens, hidden] to contextual ones. With a cache, the mask covers the past too.

        Given `only`, the last feed-forward layer runs at those positions alone, and the result is as `pick` gives it.
        """
        length, seen = hidden.shape[1], 0 if cache is None else cache.get_seq_length()
        if position_ids is None and attention_mask is None:
            position_ids = torch.arange(seen, seen + length, device=hidden.device)[None]
        elif position_ids is None and attention_mask is not None:  # padding takes no position, on either side
            position_ids = (attention_mask.long().cumsum(1) - 1).clamp(min=0)[:, seen:]
        assert position_ids is not None

        rotary = None
        if self.position_embeddings is None:
            rotary = rotation(position_ids, self.config.hidden_size // self.config.num_attention_heads)
        elif seen + length > (limit := self.config.max_position_embeddings):
            raise ValueError(f"This model reads at most {limit} tokens, not {seen + length}: truncate the input.")
        else:
            hidden = hidden + self.position_embeddings(position_ids)
        hidden = self.dropout(self._mix_neighbors(self.embedding_norm(hidden), attention_mask, cache))

        mask = self._attention_mask(attention_mask, seen, length, hidden.device)
        output_attentions = self.wants("attentions", output_attentions)
        states, attentions = [], []
        for block in self.blocks:
            states.append(hidden)
            positions = only if block is self.blocks[-1] else None
            hidden, weights = block(hidden, positions, mask, rotary, cache, output_attentions)
            attentions.append(weights)
        hidden = self.final_norm(hidden)
        hidden_states = (*states, hidden) if self.wants("hidden_states", output_hidden_states) else None
        return BaseModelOutputWithPast(hidden, cache, hidden_states, tuple(attentions) if output_attentions else None)

    def _mix_neighbors(self, hidden: Tensor, attention_mask: Tensor | None, cache: Cache | None) -> Tensor:
        if self.neighbor_mixing is None:
            return hidden
        length = hidden.shape[1]
        if attention_mask is not None:
            hidden = hidden * attention_mask[:, -length:, None]
        if cache is not None:  # earlier embeddings are kept as one more layer, which beam search reorders with the rest
            if not isinstance(cache, DynamicCache):
                raise ValueError("neighbor_mixing needs the default, dynamic cache.")
            while len(cache.layers) <= len(self.blocks):
                cache.layers.append(DynamicLayer())
            history, _ = cache.update(hidden[:, None], hidden[:, None, :, :1], len(self.blocks))
            hidden = history[:, 0, -length - self.config.neighbor_mixing :]
        return self.neighbor_mixing(hidden)[:, -length:]

    def _attention_mask(
        self, attention_mask: Tensor | None, seen: int, length: int, device: torch.device
    ) -> Tensor | None:
        if attention_mask is None and not seen:
            return None
        keys = torch.arange(seen + length, device=device)
        queries = keys[seen:, None]
        mask = (keys <= queries) | (not self.causal)  # [queries, keys]
        if attention_mask is not None:  # padding sees itself, so that no softmax is empty
            mask = mask & (attention_mask.bool()[:, None, None] | (keys == queries))
        return mask
