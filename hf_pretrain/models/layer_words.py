"""What a tagger that sees spelling reads: one vector for each word, from its tokens' vectors and its `spelling_ids`.

    x = [ norm(mean of the tokens' vectors) ; sum of E[shape features] ; sum of E[the word and its affixes] ]

The features share hashed tables, as in Miranda et al. (2022), "Multi hash embeddings in spaCy", with one hash each.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import initialization as init

from .base import IGNORED, Embedding, can_read_without_sync
from .layer_recurrent import reading_order, reorder
from .letters import SHAPE_FEATURES

_SHAPE_ROWS, _LEXICAL_ROWS = 1 << 12, 1 << 15
_FEATURE_WIDTH = 32
_SHAPE_GAIN = 2  # shapes hold for new words too, so they are made to learn faster than the words themselves


class Words:
    """Moves values between a batch's tokens, [batch, tokens, ...], and its words, [batch, words, ...]."""

    def __init__(self, spelling_ids: Tensor, real_tokens: Tensor) -> None:
        self.real_tokens = real_tokens
        self.is_first = real_tokens & (spelling_ids[..., 0] != 0)  # [batch, tokens]
        self.word_of_token = (self.is_first.long().cumsum(1) - 1).clamp(min=0)
        self.first_tokens = reading_order(self.is_first)  # [batch, words]
        if can_read_without_sync(real_tokens):
            self.first_tokens = self.first_tokens[:, : max(int(self.is_first.sum(1).max()), 1)]
        self.real = self.first(self.is_first)  # [batch, words]

    def labels(self, of_tokens: Tensor) -> Tensor:
        """[batch, tokens] -> [batch, words]: a word's label is the one at its first token."""
        return self.first(of_tokens).masked_fill(~self.real, IGNORED)

    def first(self, values: Tensor) -> Tensor:
        """Take the value at each word's first token."""
        return reorder(values, self.first_tokens)

    def mean(self, vectors: Tensor) -> Tensor:
        """Average each word's vectors."""
        weights = self.real_tokens.to(vectors.dtype)
        if torch.compiler.is_exporting():  # ONNX Runtime scatters a number at a time
            words = torch.arange(self.real.shape[1], device=vectors.device)
            shares = (words[:, None] == self.word_of_token[:, None]) * weights[:, None]  # [batch, words, tokens]
            return shares @ vectors / shares.sum(-1, keepdim=True).clamp(min=1)
        counts = weights.new_zeros(self.real.shape).scatter_add(1, self.word_of_token, weights)
        index = self.word_of_token[..., None].expand_as(vectors)
        sums = vectors.new_zeros(*self.real.shape, vectors.shape[-1])
        sums = sums.scatter_add(1, index, vectors * weights[..., None])
        return sums / counts.clamp(min=1)[..., None]

    def spread(self, values: Tensor) -> Tensor:
        """Repeat each word's value at all of its tokens."""
        return reorder(values, self.word_of_token)


class Standardizer(nn.Module):
    """Brings vectors of any scale to a deviation of 1. Once fitted, it first removes what all of them share."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.empty(width))
        self.register_buffer("deviation", torch.empty(width))

    def reset_parameters(self) -> None:
        init.zeros_(self.mean)
        init.ones_(self.deviation)

    @property
    def is_fitted(self) -> bool:
        return bool(self.mean.any())

    def fit(self, vectors: Tensor) -> None:
        """Take the mean and the deviation of `vectors` [count, width]."""
        deviation = vectors.std(0, correction=0)
        if deviation.any():
            self.mean.copy_(vectors.mean(0))
            self.deviation.copy_(deviation.clamp(min=deviation.mean() / 10))  # an idle unit is not to be amplified

    def forward(self, vectors: Tensor) -> Tensor:
        return F.layer_norm((vectors - self.mean) / self.deviation, self.mean.shape)


class SpellingEmbedding(nn.Module):
    """The tables start at 0, so that a feature which training never met adds nothing."""

    width = 2 * _FEATURE_WIDTH

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.shapes = Embedding(_SHAPE_ROWS, _FEATURE_WIDTH, std=0)
        self.lexical = Embedding(_LEXICAL_ROWS, _FEATURE_WIDTH, std=0)

    def forward(self, spelling_ids: Tensor) -> Tensor:
        """[batch, words, features] -> [batch, words, width]."""
        shapes = self.shapes(spelling_ids[..., :SHAPE_FEATURES] % _SHAPE_ROWS).sum(2)
        lexical = self.lexical(spelling_ids[..., SHAPE_FEATURES:] % _LEXICAL_ROWS).sum(2)
        if self.training:  # or the head learns its few words by heart, and nothing about the others
            lexical = drop_words(lexical, self.dropout)
        return torch.cat([_SHAPE_GAIN * shapes, lexical], dim=-1)


def drop_words(vectors: Tensor, fraction: float) -> Tensor:
    """Set a random `fraction` of the `vectors` [batch, words, width] to 0. The others keep their scale."""
    if not fraction:
        return vectors
    return vectors * (torch.rand(*vectors.shape[:2], 1, device=vectors.device) >= fraction)
