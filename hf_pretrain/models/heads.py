"""The three task heads, written once. A family gets one by naming its config and its backbone."""

from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import initialization as init
from transformers.modeling_outputs import (
    BaseModelOutput,
    QuestionAnsweringModelOutput,
    SequenceClassifierOutput,
    TokenClassifierOutput,
)
from transformers.utils import can_return_tuple

from .base import IGNORED, Backbone, HfpConfig, HfpPreTrainedModel, Linear, average, real_tokens
from .recurrent import BiLstm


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
        return self.scale * sum(share * layer for share, layer in zip(self.weights.softmax(0), layers, strict=True))


def pool(vectors: Tensor, real: Tensor, pooling: str) -> Tensor:
    """[batch, tokens, width] -> [batch, width], from the first, the last or the mean of the real tokens."""
    if pooling != "mean":
        real = real & (real.long().cumsum(1) == (1 if pooling == "first" else real.sum(1, keepdim=True)))
    return (vectors * real[..., None]).sum(1) / real.sum(1, keepdim=True).clamp(min=1)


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

    def forward(self, vectors: Tensor, input_ids: Tensor, first: Tensor, second: Tensor) -> Tensor:
        across = (first[:, :, None] & second[:, None]) | (
            second[:, :, None] & first[:, None]
        )  # [batch, tokens, tokens]
        same = ((input_ids[:, :, None] == input_ids[:, None]) & across).any(-1)
        directions = F.normalize(vectors.detach(), dim=-1)
        nearest = ((directions @ directions.mT) * across).amax(-1)  # [batch, tokens]
        size = vectors.detach().square().mean(-1, keepdim=True).sqrt()
        return vectors + self._GAIN * size * (torch.stack([same.to(nearest.dtype), nearest], dim=-1) @ self.weight)


class TaskHead(HfpPreTrainedModel):
    backbone_class: ClassVar[type[Backbone]]
    reads_pairs: ClassVar[bool] = True

    def __init__(self, config: HfpConfig) -> None:
        super().__init__(config)
        self.backbone = self.backbone_class(config)
        self.layer_mix = ScalarMix(config.num_hidden_layers + 1) if self.backbone.mixes_layers else None
        matches = self.reads_pairs and getattr(config, "pair_matching", False)
        self.pair_matcher = PairMatcher(config.hidden_size) if matches else None
        self.dropout = nn.Dropout(config.classifier_dropout)

    def add_task_encoder(self, width: int) -> int:
        """Add the BiLSTM if the config asks for one, and return the width that the classifier then sees."""
        self.task_encoder = BiLstm(width, self.config.task_encoder_size) if self.config.task_encoder else None
        return 2 * self.config.task_encoder_size if self.config.task_encoder else width

    def read(self, **inputs: Any) -> tuple[Tensor, BaseModelOutput]:
        """The backbone's vector for each token, [batch, tokens, hidden], and its whole output."""
        if self.layer_mix is None:
            output = self.backbone(**inputs, return_dict=True)
            return output.last_hidden_state, output
        output = self.backbone(**{**inputs, "output_hidden_states": True}, return_dict=True)
        vectors = self.layer_mix(output.hidden_states)
        return vectors, output if inputs.get("output_hidden_states") else BaseModelOutput(output.last_hidden_state)

    def read_together(self, input_ids: Tensor, **inputs: Any) -> tuple[Tensor, BaseModelOutput]:
        """Like `read`, for a backbone that attends across a pair."""
        if self.pair_matcher is None:
            return self.read(input_ids=input_ids, **inputs)
        texts = _segments(real_tokens(input_ids, inputs["attention_mask"]), inputs["token_type_ids"])
        embedded = self.pair_matcher(self.backbone.word_vectors(input_ids), input_ids, *texts)
        return self.read(**inputs | {"inputs_embeds": embedded})

    def read_apart(self, first: Tensor, second: Tensor, **inputs: Any) -> tuple[Tensor, BaseModelOutput]:
        """Like `read`, but each text of a pair, marked by `first` and `second`, is encoded as if it stood alone."""
        may_look = second.is_cpu and not torch.compiler.is_exporting()  # a device would keep the host waiting
        if not self.backbone.contextual or inputs["token_type_ids"] is None or (may_look and not second.any()):
            return self.read(**inputs, attention_mask=first | second)
        opening = first & (first.long().cumsum(1) == 1)  # [CLS], which the second text needs too
        of_first, output = self.read(**inputs, attention_mask=first)
        of_second, _ = self.read(**inputs, attention_mask=second | opening)
        return torch.where(second[..., None], of_second, of_first), output


def _segments(real: Tensor, token_type_ids: Tensor | None) -> tuple[Tensor, Tensor]:
    second = torch.zeros_like(real) if token_type_ids is None else real & (token_type_ids == 1)
    return real & ~second, second


class SequenceHead(TaskHead):
    """One text or a pair, to classes, several labels at once, or a number."""

    auto_classes = ("AutoModelForSequenceClassification",)

    def __init__(self, config: HfpConfig) -> None:
        super().__init__(config)
        width = config.hidden_size
        self.pooling = "mean" if getattr(config, "mean_pooling", False) else self.backbone.pooling
        if not self.backbone.attends_across_pair:
            self.combiner = nn.Sequential(nn.Linear(4 * width, 2 * width), nn.GELU())
            width = 2 * width
        elif self.pooling == "first":
            self.pooler = Linear(width, width, std=0.02)  # BERT's, which next-sentence prediction has trained
        self.classifier = Linear(width, config.num_labels, std=0.02)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        *,
        char_ids: Tensor | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | None = None,
        **kwargs: Any,
    ) -> SequenceClassifierOutput:
        real = real_tokens(input_ids, attention_mask)
        inputs = {"input_ids": input_ids, "token_type_ids": token_type_ids, "char_ids": char_ids, **kwargs}
        first, second = _segments(real, token_type_ids)
        if self.backbone.attends_across_pair:
            vectors, output = self.read_together(**inputs, attention_mask=attention_mask)
            pooled = pool(vectors, real, self.pooling)  # [batch, hidden]
            if self.pooling == "first":
                pooled = self.pooler(pooled).tanh()
            elif self.backbone.pooling == "last":  # a pair is not averaged, since only its last token has seen it all
                pooled = torch.where(second.any(1, keepdim=True), pool(vectors, real, "last"), pooled)
        else:
            vectors, output = self.read_apart(first, second, **inputs)
            u, v = pool(vectors, first, "mean"), pool(vectors, second, "mean")  # v is 0 for a single text
            pooled = self.combiner(torch.cat([u, v, (u - v).abs(), u * v], dim=-1))
        logits = self.classifier(self.dropout(pooled))  # [batch, labels]
        loss = None if labels is None else self._loss(logits.float(), labels, num_items_in_batch)
        return SequenceClassifierOutput(loss, logits, output.hidden_states, output.attentions)

    def _loss(self, logits: Tensor, labels: Tensor, num_items_in_batch: Tensor | None) -> Tensor:
        if self.config.problem_type is None:  # told from the labels as the stock heads do, and saved for `pipeline`
            classes = "multi_label_classification" if labels.is_floating_point() else "single_label_classification"
            self.config.problem_type = "regression" if self.config.num_labels == 1 else classes
        if self.config.problem_type == "single_label_classification":
            total = F.cross_entropy(logits, labels.flatten(), reduction="sum")
        else:
            distance = F.mse_loss if self.config.problem_type == "regression" else F.binary_cross_entropy_with_logits
            total = distance(logits, labels.float().view_as(logits), reduction="sum")
        return average(total, (labels != IGNORED).sum(), num_items_in_batch)


class TokenHead(TaskHead):
    """A label for each token."""

    auto_classes = ("AutoModelForTokenClassification",)
    reads_pairs: ClassVar[bool] = False

    def __init__(self, config: HfpConfig) -> None:
        super().__init__(config)
        self.classifier = Linear(self.add_task_encoder(config.hidden_size), config.num_labels, std=0.02)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        *,
        char_ids: Tensor | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | None = None,
        **kwargs: Any,
    ) -> TokenClassifierOutput:
        inputs = {"input_ids": input_ids, "token_type_ids": token_type_ids, "char_ids": char_ids, **kwargs}
        vectors, output = self.read(**inputs, attention_mask=attention_mask)
        if self.task_encoder is not None:
            vectors = self.task_encoder(self.dropout(vectors), real_tokens(input_ids, attention_mask))
        logits = self.classifier(self.dropout(vectors))  # [batch, tokens, labels]
        loss = None
        if labels is not None:
            total = F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="sum")
            loss = average(total, (labels != IGNORED).sum(), num_items_in_batch)
        return TokenClassifierOutput(loss, logits, output.hidden_states, output.attentions)


class QuestionReader(nn.Module):
    """Shows each token the question, for backbones that cannot, after the reader of Chen et al. (2017).

    A token gets the question's tokens that resemble it, the question as a whole, and whether it occurs in the question.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.match = nn.Linear(width, width)
        self.salience = nn.Linear(width, 1, bias=False)
        self.occurrence = nn.Embedding(2, width)
        self.merge = nn.Linear(5 * width, width)

    def forward(self, vectors: Tensor, input_ids: Tensor, char_ids: Tensor | None, question: Tensor) -> Tensor:
        if char_ids is not None:  # unknown words share an id, so tell words apart by a hash of their spelling
            powers = char_ids.new_tensor([pow(263, i, 2**31 - 1) for i in range(char_ids.shape[-1])])
            input_ids = (char_ids * powers).sum(-1)
        outside = ~question[:, None]  # [batch, 1, tokens]

        def attend(scores: Tensor) -> Tensor:
            return scores.masked_fill(outside, torch.finfo(scores.dtype).min).softmax(-1) @ vectors

        keys = self.match(vectors).relu()
        aligned = attend(keys @ keys.mT)  # [batch, tokens, width]
        gist = attend(self.salience(vectors).mT).expand_as(vectors)
        occurs = ((input_ids[:, :, None] == input_ids[:, None]) & ~outside).any(-1)  # [batch, tokens]
        features = torch.cat([vectors, aligned, vectors * aligned, gist, vectors * gist], dim=-1)
        return (self.merge(features) + self.occurrence(occurs.long())).tanh()


class SpanHead(TaskHead):
    """The start and end of an answer in `[CLS] question [SEP] passage [SEP]`; both at `[CLS]` for no answer."""

    auto_classes = ("AutoModelForQuestionAnswering",)

    def __init__(self, config: HfpConfig) -> None:
        super().__init__(config)
        self.question_reader = None if self.backbone.attends_across_pair else QuestionReader(config.hidden_size)
        # The start and end vectors. A bias would cancel in the softmax over positions.
        self.span_vectors = Linear(self.add_task_encoder(config.hidden_size), 2, std=0.02, bias=False)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        *,
        char_ids: Tensor | None = None,
        start_positions: Tensor | None = None,
        end_positions: Tensor | None = None,
        num_items_in_batch: Tensor | None = None,
        **kwargs: Any,
    ) -> QuestionAnsweringModelOutput:
        real = real_tokens(input_ids, attention_mask)
        inputs = {"input_ids": input_ids, "token_type_ids": token_type_ids, "char_ids": char_ids, **kwargs}
        if self.question_reader is None:
            vectors, output = self.read_together(**inputs, attention_mask=attention_mask)
        else:
            question, passage = _segments(real, token_type_ids)
            vectors, output = self.read_apart(question, passage, **inputs)
            vectors = self.question_reader(self.dropout(vectors), input_ids, char_ids, question)
        if self.task_encoder is not None:
            vectors = self.dropout(self.task_encoder(vectors, real))
        logits = self.span_vectors(vectors).float()  # [batch, tokens, 2]
        start, end = logits.masked_fill(~real[..., None], torch.finfo(logits.dtype).min).unbind(-1)
        loss = None
        if start_positions is not None and end_positions is not None:
            total = F.cross_entropy(start, start_positions.flatten(), reduction="sum")
            total = total + F.cross_entropy(end, end_positions.flatten(), reduction="sum")
            loss = average(total / 2, len(start), num_items_in_batch)
        return QuestionAnsweringModelOutput(loss, start, end, output.hidden_states, output.attentions)
