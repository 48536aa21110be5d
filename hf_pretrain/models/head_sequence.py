"""The sequence head: one text or a pair, to classes, several labels at once, or a number."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.modeling_outputs import SequenceClassifierOutput
from transformers.utils import can_return_tuple

from .base import IGNORED, HfpConfig, Linear, average
from .head_base import TaskHead
from .head_readers import Tokens
from .layer_tfidf import TfidfPath


class SequenceHead(TaskHead):
    auto_classes = ("AutoModelForSequenceClassification",)
    pipeline_tag = "text-classification"

    def __init__(self, config: HfpConfig) -> None:
        super().__init__(config)
        width = self.pair_encoding.add_pooler(self)
        self.classifier = Linear(width, config.num_labels, std=0.02)
        self.tfidf = TfidfPath(config) if config.tfidf_features else None
        self.post_init()

    @property
    def output_layer(self) -> nn.Linear:
        return self.classifier

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        *,
        char_ids: Tensor | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | None = None,
        **kwargs: Any,
    ) -> SequenceClassifierOutput:
        tokens = Tokens(self.ids_of(input_ids, kwargs), attention_mask, token_type_ids, char_ids)
        if self._needs_first_token_alone(kwargs):  # which spares the others the last feed-forward layer
            rows, length = tokens.input_ids.shape
            first = tokens.real.long().argmax(1) + length * torch.arange(rows, device=tokens.input_ids.device)
            vectors, output = self.encode(tokens, only=first, **kwargs)
            pooled = self.pooler(vectors).tanh()
        else:
            vectors, output = self.encode(tokens, **kwargs)
            pooled = self.pair_encoding.summarize(self, vectors, tokens)  # [batch, width]
        logits = self.classify(pooled)  # [batch, labels]
        if self.tfidf is not None:
            logits = logits + self.tfidf(self.tfidf.features(vectors, tokens, self._kept(tokens)))
        loss = None if labels is None else self._loss(logits.float(), labels, num_items_in_batch)
        return SequenceClassifierOutput(loss, logits, output.hidden_states, output.attentions)

    def _needs_first_token_alone(self, options: dict[str, Any]) -> bool:
        """Tell whether this is a training step of BERT's own head, in which nothing reads the other tokens' vectors."""
        wants_all = self.tfidf is not None or self.backbone.wants("hidden_states", options.get("output_hidden_states"))
        return self.training and hasattr(self, "pooler") and not wants_all

    def classify(self, pooled: Tensor) -> Tensor:
        return self.classifier(self.dropout(pooled))

    def _kept(self, tokens: Tokens) -> Tensor:
        if not (self.training and self.config.word_dropout):
            return tokens.real
        return tokens.real & (torch.rand_like(tokens.input_ids, dtype=torch.float) >= self.config.word_dropout)

    def _loss(self, logits: Tensor, labels: Tensor, num_items_in_batch: Tensor | None) -> Tensor:
        if self.config.problem_type is None:  # saved for `pipeline`
            self.config.problem_type = _problem_type(labels, self.config.num_labels)
        if self.config.problem_type == "single_label_classification":
            total = F.cross_entropy(logits, labels.flatten(), reduction="sum")
        elif self.config.problem_type == "regression":
            total = F.mse_loss(logits, labels.float().view_as(logits), reduction="sum")
        else:
            total = F.binary_cross_entropy_with_logits(logits, labels.float().view_as(logits), reduction="sum")
        return average(total, (labels != IGNORED).sum(), num_items_in_batch)


def _problem_type(labels: Tensor, num_labels: int) -> str:
    """Told from the labels, as the stock heads do."""
    if num_labels == 1:
        return "regression"
    return "multi_label_classification" if labels.is_floating_point() else "single_label_classification"
