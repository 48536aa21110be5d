"""A span head for few questions. It is told what overlaps, after Rajpurkar et al. (2016) and Chen et al. (2017).

    score(i, j) = start_i + end_j + sum(inside_k for i <= k <= j) + length(j - i + 1, question)

One softmax covers every span and no answer. The logits are its log marginals, so the usual decoding applies.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import initialization as init

from .base import Embedding, HfpConfig, Linear, can_read_without_sync, first_token
from .head_readers import Tokens
from .layer_lexicon import COMMON_TOKENS, SHAPES, Lexicon
from .layer_overlap import MATCHES, REGIONS, Text, coverage, match, sentence_bounds, shifted
from .layer_recurrent import BiLstm, reading_order, reorder
from .layer_words import drop_words

QUESTION_TOKENS = 64  # the rest of a question is not read

_WIDTH = 48
_SUMMARIES = 2  # of the question, each by its own attention
_WEIGHTINGS = 4  # of the question's tokens: by rarity, and three that are learned
_TOKEN_FEATURES = 10
_FEATURES = _TOKEN_FEATURES + MATCHES + (REGIONS + MATCHES) * _WEIGHTINGS
_LENGTHS = 32  # that have a bias each; longer spans share the last
_IMPOSSIBLE = -1e4  # the score of what is not a span
_LEAST_LOGIT = -30.0  # of a real token, and that of every token of the question


class SpanDistribution:
    """A softmax over `spans` [batch, start, end], which counts tokens within the passage, and `no_answer` [batch, 1].

    Its methods count tokens within the whole input.
    """

    def __init__(self, spans: Tensor, no_answer: Tensor, tokens: Tokens) -> None:
        self.spans, self.no_answer, self.tokens = spans, no_answer, tokens
        # One `exp` serves both marginals. It is several times slower where it underflows, hence the clamp.
        best = spans.detach().flatten(1).amax(1, keepdim=True)[..., None]  # [batch, 1, 1]
        masses = (spans - best).clamp(min=2 * _LEAST_LOGIT).exp()
        self.edges = torch.stack([masses.sum(2), masses.sum(1)], dim=-1).log() + best  # [batch, passage, 2]
        self.normalizer = torch.cat([no_answer, self.edges[..., 0]], dim=1).logsumexp(1, keepdim=True)
        self.places = (tokens.second.long().cumsum(1) - 1).clamp(min=0)  # [batch, tokens]: within the passage

    def marginals(self) -> Tensor:
        """[batch, tokens, 2]: the log probability that the answer starts at a token, and that it ends there."""
        opening = first_token(self.tokens.real)  # [CLS]
        elsewhere = torch.where(opening, self.no_answer - self.normalizer, _LEAST_LOGIT)
        in_passage = (self.edges - self.normalizer[..., None]).clamp(min=_LEAST_LOGIT)
        return torch.where(self.tokens.second[..., None], reorder(in_passage, self.places), elsewhere[..., None])

    def log_probability(self, start: Tensor, end: Tensor) -> Tensor:
        """[batch] positions -> [batch]. What is not a span of the passage means no answer."""
        rows = torch.arange(len(start), device=start.device)
        is_span = self.tokens.second[rows, start] & self.tokens.second[rows, end] & (start <= end)
        score = self.spans[rows, self.places[rows, start], self.places[rows, end]]
        return torch.where(is_span, score, self.no_answer[:, 0]) - self.normalizer[:, 0]


class SpanScorer(nn.Module):
    def __init__(self, config: HfpConfig) -> None:
        super().__init__()
        self.word_dropout = config.word_dropout
        self.dropout = nn.Dropout(config.classifier_dropout)
        self.lexicon = Lexicon(config.vocab_size)
        self.projection = nn.Linear(config.hidden_size, _WIDTH, bias=False)
        self.shape_embeddings = Embedding(SHAPES, _WIDTH, std=0.1)
        self.common_embeddings = Embedding(COMMON_TOKENS + 1, _WIDTH, std=0.1)

        self.question_features = nn.Linear(4, _WIDTH, bias=False)
        self.question_context = nn.Linear(3 * _WIDTH, _WIDTH)
        self.question_attention = nn.Linear(_WIDTH, _SUMMARIES, bias=False)
        self.question_kind = nn.Linear(_SUMMARIES * _WIDTH, _WIDTH, bias=False)
        self.question_gates = nn.Linear(_WIDTH, _WEIGHTINGS - 1)

        self.passage_features = nn.Linear(_FEATURES, _WIDTH)
        self.encoder = BiLstm(2 * _WIDTH, config.task_encoder_size) if config.task_encoder else None
        width = 2 * config.task_encoder_size if config.task_encoder else 2 * _WIDTH
        # Three scores for each token: as the start, as the end, and inside.
        self.output = Linear(width + _FEATURES, 3, std=0.0)
        self.expected_answer = Linear(_WIDTH, 3 * _WIDTH, std=0.0, bias=False)
        self.length_slope = Linear(_WIDTH, 1, std=0.0)
        self.length_bias = nn.Parameter(torch.empty(_LENGTHS))
        self.no_answer = Linear(width + _FEATURES, 1, std=0.0)

    def reset_parameters(self) -> None:
        init.zeros_(self.length_bias)

    def forward(self, vectors: Tensor, tokens: Tokens, words: Tensor) -> SpanDistribution:
        """Score spans from the backbone's `vectors` [batch, tokens, hidden]. `words` are equal where the tokens are."""
        question, passage = self._split(vectors, tokens, words)
        matches, cosine = match(passage, question)
        kind, weights = self._read_question(question, matches[:, :, 1].sum(1))
        features = self._features(passage, matches, cosine, weights).to(kind.dtype)
        embedded = self._embed(passage)

        states = torch.cat([embedded * (1 + kind), self.passage_features(features).relu()], dim=-1)
        if self.encoder is not None:
            states = self.encoder(self._drop(states), passage.real)
        states = torch.cat([self._drop(states), features], dim=-1)  # [batch, passage, width + features]

        # What "who" or "how many" looks for in a token.
        expected = self.expected_answer(kind).view(-1, _WIDTH, 3) / _WIDTH**0.5
        scores = self.output(states).float() + (self._drop(embedded) @ expected).float()  # [batch, passage, 3]
        no_answer = self.no_answer((states * passage.real[..., None]).relu().amax(1))
        return SpanDistribution(self._score_spans(scores, kind, passage.real), no_answer.float(), tokens)

    def _split(self, vectors: Tensor, tokens: Tokens, words: Tensor) -> tuple[Text, Text]:
        """Part the questions from the passages. Vectors are centred and scaled, so any backbone's will do."""
        ids, first = tokens.input_ids, tokens.first
        rarity = (self.lexicon.passage_rarity[ids].float() * tokens.real)[..., None]
        center = (vectors * rarity).sum(1, keepdim=True) / rarity.sum(1, keepdim=True).clamp(min=1e-6)
        directions = F.normalize(vectors - center, dim=-1).to(vectors.dtype)
        fields = (ids, words, self.lexicon.stems[ids], self.lexicon.shapes[ids].long(), directions)

        def text(mask: Tensor, most: int | None) -> Text:
            order, real = _compacted(mask, most)
            return Text(real, *(reorder(values, order) for values in fields))

        counted = first.long().cumsum(1)
        is_question = first & (counted > 1) & (counted < first.sum(1, keepdim=True))  # without [CLS] and [SEP]
        return text(is_question, QUESTION_TOKENS), text(tokens.second, None)

    def _embed(self, text: Text) -> Tensor:
        """[batch, tokens, width]. A token that word dropout hides keeps its shape, as it keeps its matches."""
        scale = 0.5 * text.directions.shape[-1] ** 0.5
        embedded = scale * self.projection(self._drop(text.directions))
        embedded = embedded + self.common_embeddings(self.lexicon.ranks[text.input_ids])
        if self.training:
            embedded = drop_words(embedded, self.word_dropout)
        return embedded + self.shape_embeddings(text.shapes)

    def _drop(self, values: Tensor) -> Tensor:
        """Drop out the same units at every token, which neighbours cannot make up for."""
        return values * self.dropout(torch.ones_like(values[:, :1])) if self.training else values

    def _read_question(self, question: Text, occurrences: Tensor) -> tuple[Tensor, Tensor]:
        """Return the question's kind, [batch, 1, width], and each token's weights, [batch, question, weightings]."""
        ids, real = question.input_ids, question.real[..., None]
        passage_rarity = self.lexicon.passage_rarity[ids].float()
        question_rarity = self.lexicon.question_rarity[ids].float()
        # A token that occurs all over the passage says little about where the answer is.
        rarity = passage_rarity * question_rarity * question.real / occurrences.clamp(min=1).sqrt()
        rarity = rarity / rarity.sum(1, keepdim=True).clamp(min=1e-6)  # [batch, question]

        embedded = self._embed(question)
        features = torch.stack([passage_rarity, question_rarity, occurrences.clamp(max=1), 3 * rarity], dim=-1)
        states = (embedded + self.question_features(features.to(embedded.dtype))) * real
        context = self._drop(torch.cat([shifted(states, 1), states, shifted(states, -1)], dim=-1))
        states = states + self.question_context(context).relu()

        attention = self.question_attention(states) + self.lexicon.interrogative[ids][..., None].to(states.dtype)
        attention = attention.masked_fill(~real, _IMPOSSIBLE).softmax(1) * real  # [batch, question, summaries]
        summaries = (attention.mT @ states).flatten(1)[:, None]
        # A norm, because a tanh often saturates in the first steps and then gives every question the same kind.
        kind = 0.5 * F.layer_norm(self.question_kind(self._drop(summaries)), (_WIDTH,))

        rarity = rarity[..., None]
        learned = self.question_gates(states).sigmoid() * (4 * rarity + 0.1) * real
        return kind.to(states.dtype), torch.cat([3 * rarity, learned], dim=-1)

    def _features(self, passage: Text, matches: Tensor, cosine: Tensor, weights: Tensor) -> Tensor:
        """[batch, passage, features], each of about unit size."""
        start, stop = sentence_bounds(passage)
        regions = coverage(matches, start, stop)  # [batch, passage, regions, question]
        overlap = (regions.flatten(1, 2) @ weights).view(*start.shape, REGIONS * _WEIGHTINGS)
        overlap = overlap * passage.real[..., None]
        in_sentence = overlap[..., : MATCHES * _WEIGHTINGS]
        behind_best = in_sentence - in_sentence.amax(1, keepdim=True)
        is_best = (10 * behind_best[..., ::_WEIGHTINGS]).exp()  # smooth, so that rounding cannot break a tie

        rarity = self.lexicon.passage_rarity[passage.input_ids].float()
        same_word, same_stem, in_bigram, _ = matches.amax(3).unbind(-1)
        repeats = ((passage.words[:, :, None] == passage.words[:, None]) & passage.real[:, None]).sum(-1)
        length = (stop - start).clamp(min=1).float()
        positions = torch.arange(start.shape[1], device=start.device)
        own = [
            rarity,
            self.lexicon.question_rarity[passage.input_ids].float(),
            same_word,
            same_stem,
            in_bigram,
            (cosine @ weights[..., :1])[..., 0].float(),
            repeats.clamp(min=1).float().log() / 2,
            (start == 0).float(),
            length.log() / 3 - 1,
            (positions - start) / length,
        ]
        features = torch.cat([torch.stack(own, dim=-1), overlap, behind_best, is_best], dim=-1)
        return features * passage.real[..., None]

    def _score_spans(self, scores: Tensor, kind: Tensor, real: Tensor) -> Tensor:
        """[batch, passage, 3] -> [batch, start, end]."""
        start, end, inside = scores.unbind(-1)
        inside = 0.3 * inside * real  # smaller, since a span sums several
        so_far = inside.cumsum(1)
        start = (start + inside - so_far).masked_fill(~real, _IMPOSSIBLE)
        end = (end + so_far).masked_fill(~real, _IMPOSSIBLE)

        positions = torch.arange(real.shape[1], device=real.device)
        further = positions - positions[:, None]  # [start, end]: a span's tokens after its first
        bias = self.length_bias.float()[further.clamp(0, _LENGTHS - 1)].masked_fill(further < 0, _IMPOSSIBLE)
        slope = self.length_slope(kind).float() - 1  # [batch, 1, 1]; at first a span is as likely as 1 / length
        return start[:, :, None] + end[:, None] + bias + slope * further.clamp(min=0).float().log1p()


def _compacted(mask: Tensor, most: int | None) -> tuple[Tensor, Tensor]:
    """Return the positions of the first `most` tokens of `mask`, then others, and which are which: [batch, chosen]."""
    order, counts = reading_order(mask), mask.sum(1, keepdim=True)
    length = mask.shape[1]
    chosen = most or length
    if can_read_without_sync(mask):
        chosen = min(chosen, max(int(counts.max()), 1))
    slots = torch.arange(chosen, device=mask.device)
    return order[:, slots.clamp(max=length - 1)], slots < counts
