"""BERT: Devlin, Chang, Lee and Toutanova (2019), "BERT: Pre-training of Deep Bidirectional Transformers for
Language Understanding".

A Transformer encoder reads token + segment + position embeddings of `[CLS] A [SEP] B [SEP]`:

    loss = -mean_{i chosen} log p(t_i | the corrupted text)  -  log p(whether B follows A | the vector of [CLS])

The defaults are BERT-base. Departures, each a switch: those of layer_transformer.py, no next-sentence task, and no
layer before the softmax.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch.nn.functional as F
from huggingface_hub.dataclasses import strict
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput
from transformers.utils import ModelOutput, can_return_tuple

from .base import IGNORED, Embedding, Linear, average, real_tokens
from .head_readers import JointEncoding, pool
from .head_sequence import SequenceHead
from .head_span import SpanHead
from .head_token import TokenHead
from .layer_softmax import LanguageModel
from .layer_transformer import ACTIVATIONS, Transformer, TransformerConfig, norm, pick


@strict
class HfpBertConfig(TransformerConfig):
    model_type = "hfp_bert"

    vocab_size: int = 30522
    type_vocab_size: int = 2  # 0 for no segment embeddings
    norm_eps: float = 1e-12
    mask_rate: float = 0.15  # the fraction of tokens chosen while training
    mask_whole_words: bool = False
    next_sentence: bool = True
    lm_transform: bool = True  # a dense layer between the encoder and the softmax

    def validate_bert(self) -> None:
        self.require_positive("mask_rate")
        self.require_fraction("mask_rate")
        if self.type_vocab_size < 0:
            raise ValueError("type_vocab_size cannot be negative")


class HfpBertModel(Transformer):
    config_class = HfpBertConfig
    causal: ClassVar[bool] = False
    pair_encoding = JointEncoding(summary="first")

    def __init__(self, config: HfpBertConfig) -> None:
        super().__init__(config)
        segments, std = config.type_vocab_size, config.initializer_range
        self.segment_embeddings = Embedding(segments, config.hidden_size, std) if segments else None
        self.embedding_norm = norm(config)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        *,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **kwargs: Any,
    ) -> BaseModelOutput:
        tokens = self.embeddings(input_ids) if inputs_embeds is None else inputs_embeds  # [batch, tokens, hidden]
        if (segments := self.segment_embeddings) is not None:
            tokens = tokens + (segments.weight[0] if token_type_ids is None else segments(token_type_ids))
        output = self.transform(tokens, attention_mask, position_ids, **kwargs)
        return BaseModelOutput(output.last_hidden_state, output.hidden_states, output.attentions)


class LmTransform(nn.Module):
    """The layer between the encoder and the softmax."""

    def __init__(self, config: HfpBertConfig) -> None:
        super().__init__()
        self.dense = Linear(config.hidden_size, config.hidden_size, config.initializer_range)
        self.activation, self.norm = config.activation, norm(config)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.norm(ACTIVATIONS[self.activation](self.dense(hidden)))


@dataclass
class BertOutput(ModelOutput):
    loss: Tensor | None = None
    logits: Tensor | None = None  # [batch, tokens, vocab]
    next_sentence_logits: Tensor | None = None  # [batch, 2]: B follows A, B is random
    hidden_states: tuple[Tensor, ...] | None = None
    attentions: tuple[Tensor, ...] | None = None


class HfpBertForMaskedLM(LanguageModel):
    config_class = HfpBertConfig
    auto_classes: ClassVar[tuple[str, ...]] = ("AutoModelForMaskedLM",)
    pipeline_tag = "fill-mask"
    _tied_weights_keys: ClassVar = {"lm_head.weight": "backbone.embeddings.weight"}

    def __init__(self, config: HfpBertConfig) -> None:
        super().__init__(config)
        self.backbone = HfpBertModel(config)
        self.lm_transform = LmTransform(config) if config.lm_transform else nn.Identity()
        self.lm_head = Linear(config.hidden_size, config.vocab_size, config.initializer_range)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        *,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | None = None,
        skip_logits: bool = False,
        scored: Tensor | None = None,
        **kwargs: object,
    ) -> BertOutput:
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask, "token_type_ids": token_type_ids, **kwargs}
        return self.fill(inputs, labels, num_items_in_batch, skip_logits, scored, keep_all=False)[0]

    def fill(
        self,
        inputs: dict[str, Any],
        labels: Tensor | None,
        num_items_in_batch: Tensor | None,
        skip_logits: bool,
        scored: Tensor | None,
        keep_all: bool,
    ) -> tuple[BertOutput, Tensor]:
        """Return the output and, if `keep_all` asks for them, the vectors of all tokens.

        The last layers run at `scored` only: positions in the flattened batch that include all with a label.
        They are found here unless they are given, but the host must then wait for the device to count them.
        """
        sampling_noise = inputs.pop("sampling_noise", None)
        if labels is not None and scored is None:
            scored = (labels.flatten() != IGNORED).nonzero()[:, 0]
        returns_logits = self.returns_logits(labels, skip_logits)
        keep_all |= returns_logits or self.backbone.wants("hidden_states", inputs.get("output_hidden_states"))
        encoded = self.backbone(**inputs, only=None if keep_all else scored, return_dict=True)
        hidden, loss = encoded.last_hidden_state, None
        if labels is not None:
            vectors = self.lm_transform(pick(hidden, scored) if keep_all else hidden)
            loss = self.token_loss(vectors, labels.flatten()[scored], num_items_in_batch, sampling_noise)
        logits = self.lm_head(self.lm_transform(hidden)) if returns_logits else None
        return BertOutput(loss, logits, None, encoded.hidden_states, encoded.attentions), hidden


class HfpBertForPreTraining(HfpBertForMaskedLM):
    """The masked model and, if the config asks for it, next-sentence prediction."""

    auto_classes = ("AutoModelForPreTraining",)

    def __init__(self, config: HfpBertConfig) -> None:
        super().__init__(config)
        if config.next_sentence:
            self.pooler = Linear(config.hidden_size, config.hidden_size, config.initializer_range)
            self.next_sentence = Linear(config.hidden_size, 2, config.initializer_range)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        *,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | None = None,
        skip_logits: bool = False,
        scored: Tensor | None = None,
        is_random_next: Tensor | None = None,
        **kwargs: Any,
    ) -> BertOutput:
        """`is_random_next` [batch] is the next-sentence label; stock BERT's `next_sentence_label` is read too.

        Trainer would demand an argument with "label" in its name of every batch, and drop `eval_loss` without it.
        """
        is_random_next = kwargs.pop("next_sentence_label", is_random_next)
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask, "token_type_ids": token_type_ids, **kwargs}
        output, hidden = self.fill(inputs, labels, num_items_in_batch, skip_logits, scored, self.config.next_sentence)
        if not self.config.next_sentence:
            return output
        opening = pool(hidden, real_tokens(input_ids, attention_mask), "first")
        logits, loss = self.next_sentence(self.pooler(opening).tanh()), output.loss  # [batch, 2]
        if labels is not None and loss is not None and is_random_next is not None:
            # Trainer counts chosen tokens, not pairs. Weighting each pair by its own keeps accumulation exact.
            chosen = (labels != IGNORED).sum(1)
            losses = F.cross_entropy(logits.float(), is_random_next.flatten(), reduction="none")
            loss = loss + average((losses * chosen).sum(), chosen.sum(), num_items_in_batch)
        return BertOutput(loss, output.logits, logits, output.hidden_states, output.attentions)


class HfpBertForSequenceClassification(SequenceHead):
    config_class, backbone_class = HfpBertConfig, HfpBertModel


class HfpBertForTokenClassification(TokenHead):
    config_class, backbone_class = HfpBertConfig, HfpBertModel


class HfpBertForQuestionAnswering(SpanHead):
    config_class, backbone_class = HfpBertConfig, HfpBertModel
