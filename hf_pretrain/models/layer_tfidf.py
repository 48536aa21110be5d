"""The sequence head's linear path from TF-IDF: of the tokens, of adjacent pairs of them, and of their vectors.

    x_t    = (1 + log count_t) idf_t, scaled to unit length over a text
    logits = sum_t x_t W_t  +  sum_b x_b W_b  +  V unit(standardised mean of the vectors, weighted by x)
             +  U unit(unit(sum of the tokens' whole-text vectors) - centre)

With few labels, counting words is hard to beat, and this path lets a network start from there. In a pair of texts a
token has a row of W for each of four roles: in the first text or the second, and in the other one too or not.
The last term is for single texts, and only where a table has been pre-trained on whole texts.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import initialization as init

from .base import HfpConfig, Linear, resized
from .bigrams import bigram_key, slot_of
from .head_readers import Tokens

SLOTS_A_BIGRAM = 8  # in the hash table, so that few collide
OVERLAP_FEATURES = 5


class Terms(NamedTuple):
    """One term at each position, [batch, tokens]. The values of a term's occurrences add up to its TF-IDF."""

    keys: Tensor
    values: Tensor


class TfidfFeatures(NamedTuple):
    unigrams: Terms  # keyed by `roles * id + role`
    bigrams: Terms  # keyed by their rows
    means: Tensor  # [batch, texts, hidden]
    overlap: Tensor  # [batch, OVERLAP_FEATURES] for a pair, and [batch, 0] for one text
    text_sums: Tensor | None = None  # [batch, tfidf_text_size]


def totals_by_key(keys: Tensor, amounts: Tensor) -> Tensor:
    """At each position, the sum of `amounts` over the positions of its row that have the same key."""
    ordered, order = keys.sort(dim=1)
    starts_group = torch.cat([torch.zeros_like(ordered[:, :1]), (ordered[:, 1:] != ordered[:, :-1]).long()], dim=1)
    groups = torch.zeros_like(order).scatter(1, order, starts_group.cumsum(1))
    return torch.zeros_like(amounts).scatter_add(1, groups, amounts).gather(1, groups)


def bigram_keys(input_ids: Tensor, second: Tensor) -> Tensor:
    """[batch, tokens]: a number for each token with the one before it, and with which text they are in."""
    previous = F.pad(input_ids, (1, 0))[:, :-1]
    return bigram_key(previous, input_ids) + second.long()


class TfidfPath(nn.Module):
    """Row 0 of each table of weights is for the terms that have none."""

    idf: Tensor  # of a token, by which vectors are weighted
    unigram_idf: Tensor  # of its character n-grams together, by which it is counted
    unigram_rows: Tensor
    bigram_slots: Tensor
    bigram_keys: Tensor
    bigram_idf: Tensor
    center: Tensor
    scale: Tensor
    text_table: Tensor
    text_center: Tensor

    def __init__(self, config: HfpConfig) -> None:
        super().__init__()
        self.paired = config.tfidf_paired
        self.roles = 4 if self.paired else 1
        hidden, labels = config.hidden_size, config.num_labels
        self.register_buffer("idf", torch.empty(config.vocab_size))
        self.register_buffer("unigram_idf", torch.empty(config.vocab_size))
        self.register_buffer("unigram_rows", torch.empty(config.vocab_size, self.roles, dtype=torch.int32))
        self.register_buffer("bigram_slots", torch.empty(SLOTS_A_BIGRAM * config.tfidf_bigrams + 1, dtype=torch.int32))
        self.register_buffer("bigram_keys", torch.empty(config.tfidf_bigrams + 1, dtype=torch.long))
        self.register_buffer("bigram_idf", torch.empty(config.tfidf_bigrams + 1))
        self.register_buffer("center", torch.empty(hidden))
        self.register_buffer("scale", torch.empty(hidden))
        self.unigram_weights = nn.Parameter(torch.empty(config.tfidf_unigrams + 1, labels))
        self.bigram_weights = nn.Parameter(torch.empty(config.tfidf_bigrams + 1, labels))
        width = 4 * hidden + 1 + OVERLAP_FEATURES if self.paired else hidden
        self.vectors = Linear(width, labels, std=0.0, bias=False)
        self.text_vectors = None
        if config.tfidf_text_size:
            self.register_buffer("text_table", torch.empty(config.vocab_size, config.tfidf_text_size))
            self.register_buffer("text_center", torch.empty(config.tfidf_text_size))
            self.text_vectors = Linear(config.tfidf_text_size, labels, std=0.0, bias=False)

    def reset_parameters(self) -> None:
        for tensor in (self.idf, self.unigram_idf, self.scale):
            init.ones_(tensor)
        for tensor in (self.unigram_rows, self.bigram_slots, self.bigram_keys, self.bigram_idf, self.center):
            init.zeros_(tensor)
        init.zeros_(self.unigram_weights)
        init.zeros_(self.bigram_weights)
        if self.text_vectors is not None:
            init.zeros_(self.text_table)
            init.zeros_(self.text_center)

    def resize_vocabulary(self, size: int) -> None:
        self.idf = resized(self.idf, size, fill=1)
        self.unigram_idf = resized(self.unigram_idf, size)
        self.unigram_rows = resized(self.unigram_rows, size)
        if self.text_vectors is not None:
            self.text_table = resized(self.text_table, size)

    def rows_with_each_bigram(self) -> Tensor:
        """Return how many training rows had each bigram of the table, as its IDF tells; 0 where there is none."""
        idf = self.bigram_idf.double()
        of_unseen = self.idf.max().double()  # that of padding, which no row had
        return ((of_unseen - idf).exp() - 1).round().long() * (idf > 0)

    @torch.no_grad()
    def forget_bigrams(self, chosen: Tensor) -> None:
        """Blank the `chosen` rows of the bigrams' tables, which keep their sizes."""
        self.bigram_slots[chosen[self.bigram_slots.long()]] = 0
        for table in (self.bigram_keys, self.bigram_idf, self.bigram_weights):
            table[chosen] = 0

    def features(self, vectors: Tensor, tokens: Tokens, kept: Tensor) -> TfidfFeatures:
        """`kept` [batch, tokens] is false at padding, and where word dropout has hidden a token."""
        ids = tokens.input_ids
        second = tokens.second if self.paired else torch.zeros_like(kept)
        texts = torch.stack([kept & ~second, kept & second] if self.paired else [kept], dim=1)  # [batch, texts, tokens]
        counts = _counts(ids * 2 + second.long(), kept)
        unigrams = _tfidf(counts, self.unigram_idf[ids], texts)

        keys = bigram_keys(ids, second)
        rows = self.bigram_slots[slot_of(keys, len(self.bigram_slots))].long()
        both_kept = kept & (F.pad(kept.long(), (1, 0))[:, :-1] == 1)  # this token and the one before
        rows = rows * ((self.bigram_keys[rows] == keys) & both_kept)
        bigrams = _tfidf(_counts(rows, kept), self.bigram_idf[rows], texts)

        rarities = _tfidf(counts, self.idf[ids], texts)
        weights = texts * rarities[:, None]  # [batch, texts, tokens]
        means = (weights / weights.sum(-1, keepdim=True).clamp(min=1e-9)).to(vectors.dtype) @ vectors
        if not self.paired:
            sums = None if self.text_vectors is None else _weighted_sum(self.text_table, ids, kept)
            return TfidfFeatures(Terms(ids, unigrams), Terms(rows, bigrams), means, unigrams[:, :0], sums)
        shared = totals_by_key(ids, kept.float()) > counts
        overlap = _overlap(rarities.square() * counts, shared, keys * both_kept, texts)
        roles = 2 * second.long() + shared.long()
        return TfidfFeatures(Terms(self.roles * ids + roles, unigrams), Terms(rows, bigrams), means, overlap)

    def directions(self, means: Tensor) -> Tensor:
        """Each mean at unit length, or long texts would all lie near the centre."""
        return F.normalize((means - self.center) / self.scale, dim=-1)

    def text_directions(self, sums: Tensor) -> Tensor:
        """What the layer `text_vectors` reads. These are not standardised: their large components are the topics."""
        return F.normalize(F.normalize(sums, dim=-1) - self.text_center, dim=-1)

    def dense_features(self, means: Tensor, overlap: Tensor) -> Tensor:
        """What the layer `vectors` reads."""
        directions = self.directions(means)
        if not self.paired:
            return directions[:, 0]
        u, v = directions.unbind(1)
        products = u * v
        cosine = products.sum(1, keepdim=True)
        return torch.cat([u, v, (u - v).abs(), products * u.shape[1] ** 0.5, cosine, overlap.to(u.dtype)], dim=1)

    def forward(self, features: TfidfFeatures) -> Tensor:
        """[batch, labels]."""
        unigrams, bigrams = features.unigrams, features.bigrams
        rows = self.unigram_rows.flatten()[unigrams.keys].long()
        dense = self.dense_features(features.means, features.overlap)
        logits = self.vectors(dense.to(self.unigram_weights.dtype))
        if self.text_vectors is not None and features.text_sums is not None:
            logits = logits + self.text_vectors(self.text_directions(features.text_sums).to(self.unigram_weights.dtype))
        logits = logits + _weighted_sum(self.unigram_weights, rows, unigrams.values * (rows > 0))
        return logits + _weighted_sum(self.bigram_weights, bigrams.keys, bigrams.values)


def _counts(keys: Tensor, kept: Tensor) -> Tensor:
    return totals_by_key(keys, kept.float()).clamp(min=1)


def _tfidf(counts: Tensor, idf: Tensor, texts: Tensor) -> Tensor:
    """Each position's part of its term's TF-IDF, [batch, tokens], given the term's count in its text."""
    values = texts.any(1) * idf.float() * (1 + counts.log())
    lengths = (texts * (values.square() / counts)[:, None]).sum(-1, keepdim=True).sqrt()  # [batch, texts, 1]
    own_length = (texts * lengths).sum(1)
    return values / counts / own_length.clamp(min=1e-9)


def _overlap(mass: Tensor, shared: Tensor, bigrams: Tensor, texts: Tensor) -> Tensor:
    """For each text, how much of its TF-IDF `mass` and of its bigrams the other has; then their ratio in length."""
    in_own_text = totals_by_key(bigrams, torch.ones_like(mass))
    in_both_texts = totals_by_key(bigrams // 2, torch.ones_like(mass))
    shared_bigrams = (bigrams > 0) & (in_both_texts > in_own_text)
    lengths = texts.sum(-1).clamp(min=1).float()  # [batch, 2]
    of_mass = (texts * (mass * shared)[:, None]).sum(-1)
    of_bigrams = (texts & shared_bigrams[:, None]).sum(-1) / lengths
    return torch.cat([of_mass, of_bigrams, (lengths[:, :1] / lengths[:, 1:]).log()], dim=1)


def _weighted_sum(table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    return (values[:, None].to(table.dtype) @ F.embedding(rows, table))[:, 0]
