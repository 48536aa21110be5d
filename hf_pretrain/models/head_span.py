"""The span head: where an answer starts and ends in `[CLS] question [SEP] passage [SEP]`; at `[CLS]` if nowhere."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.modeling_outputs import QuestionAnsweringModelOutput
from transformers.utils import can_return_tuple

from .base import IGNORED, HfpConfig, Linear, average
from .head_base import TaskHead
from .head_readers import SeparateEncoding, Tokens
from .layer_span_scorer import SpanScorer


class QuestionAttention(nn.Module):
    """Shows each token the question, for backbones that cannot, after the reader of Chen et al. (2017).

    A token gets the question's tokens that resemble it, the question as a whole, and whether it occurs in the question.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.match = nn.Linear(width, width)
        self.salience = nn.Linear(width, 1, bias=False)
        self.occurrence = nn.Embedding(2, width)
        self.merge = nn.Linear(5 * width, width)

    def forward(self, vectors: Tensor, tokens: Tokens) -> Tensor:
        question = tokens.first[:, None]  # [batch, 1, tokens]

        def attend(scores: Tensor) -> Tensor:
            return scores.masked_fill(~question, torch.finfo(scores.dtype).min).softmax(-1) @ vectors

        keys = self.match(vectors).relu()
        aligned = attend(keys @ keys.mT)  # [batch, tokens, width]
        summary = attend(self.salience(vectors).mT).expand_as(vectors)
        words = _word_ids(tokens)
        occurs = ((words[:, :, None] == words[:, None]) & question).any(-1)  # [batch, tokens]
        features = torch.cat([vectors, aligned, vectors * aligned, summary, vectors * summary], dim=-1)
        return (self.merge(features) + self.occurrence(occurs.long())).tanh()


def _word_ids(tokens: Tokens) -> Tensor:
    """Number the words. A character model's unknown words share an id, so they get a hash of their spelling."""
    if tokens.char_ids is None:
        return tokens.input_ids
    powers = tokens.char_ids.new_tensor([pow(263, i, 2**31 - 1) for i in range(tokens.char_ids.shape[-1])])
    return (tokens.char_ids * powers).sum(-1)


class SpanHead(TaskHead):
    """The paper's start and end vectors, or with `span_features` the scorer of whole spans."""

    auto_classes = ("AutoModelForQuestionAnswering",)
    pipeline_tag = "question-answering"

    def __init__(self, config: HfpConfig) -> None:
        super().__init__(config)
        self.span_scorer = SpanScorer(config) if config.span_features else None
        if self.span_scorer is None:
            separate = isinstance(self.pair_encoding, SeparateEncoding)
            self.question_reader = QuestionAttention(config.hidden_size) if separate else None
            width = self.add_task_encoder(config.hidden_size)
            # The start and end vectors. A bias would cancel in the softmax over positions.
            self.span_vectors = Linear(width, 2, std=0.02, bias=False)
        self.post_init()

    @property
    def output_layer(self) -> nn.Linear:
        return self.span_vectors if self.span_scorer is None else self.span_scorer.output

    # PEFT trains and saves the layer that stock heads call `qa_outputs`. Ours answers to that, and keeps its own name.

    @property
    def qa_outputs(self) -> nn.Module:
        return self.get_submodule(self._head_name)

    @property
    def _head_name(self) -> str:
        return "span_vectors" if self.span_scorer is None else "span_scorer"

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(self._head_name if name == "qa_outputs" else name, value)

    def named_modules(
        self, memo: set[nn.Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, nn.Module]]:
        yield from super().named_modules(memo, prefix, remove_duplicate)
        if prefix and not remove_duplicate:  # inside a wrapper, which has asked for every name
            yield f"{prefix}.qa_outputs", self.qa_outputs

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        *,
        char_ids: Tensor | None = None,
        start_positions: Tensor | None = None,
        end_positions: Tensor | None = None,
        num_items_in_batch: Tensor | None = None,
        **kwargs: object,
    ) -> QuestionAnsweringModelOutput:
        tokens = Tokens(self.ids_of(input_ids, kwargs), attention_mask, token_type_ids, char_ids)
        vectors, output = self.encode(tokens, **kwargs)
        if self.span_scorer is None:
            spans, logits = None, self._score_tokens(vectors, tokens)
        else:
            spans = self.span_scorer(vectors, tokens, _word_ids(tokens))
            logits = self.config.logit_scale * spans.marginals()
        logits = logits.masked_fill(~tokens.real[..., None], torch.finfo(logits.dtype).min)
        start, end = logits.unbind(-1)
        loss = None
        if start_positions is not None and end_positions is not None:
            first, last = start_positions.flatten(), end_positions.flatten()
            if spans is None:
                total = F.cross_entropy(start, first, reduction="sum") + F.cross_entropy(end, last, reduction="sum")
            else:
                scored = (first != IGNORED) & (last != IGNORED)
                total = -(spans.log_probability(first * scored, last * scored) * scored).sum()
            loss = average(total / 2, len(start), num_items_in_batch)
        return QuestionAnsweringModelOutput(loss, start, end, output.hidden_states, output.attentions)

    def _score_tokens(self, vectors: Tensor, tokens: Tokens) -> Tensor:
        """[batch, tokens, hidden] -> [batch, tokens, 2]."""
        if self.question_reader is not None:
            vectors = self.question_reader(self.dropout(vectors), tokens)
        if self.task_encoder is not None:
            vectors = self.dropout(self.task_encoder(vectors, tokens.real))
        return self.span_vectors(vectors).float()
