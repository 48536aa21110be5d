"""A sentence-transformers model under our heads, since a stock head would not pool its tokens as it was trained to."""

from dataclasses import dataclass
from typing import Any, Literal

import torch.nn.functional as F
from huggingface_hub.dataclasses import strict
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel
from transformers.modeling_outputs import BaseModelOutput
from transformers.utils import can_return_tuple

from .base import Backbone, HfpConfig
from .readers import JointReader, Tokens, pool
from .sequence_head import SequenceHead
from .span_head import SpanHead
from .token_head import TokenHead


@strict
class HfpSentenceEncoderConfig(HfpConfig):
    model_type = "hfp_sentence_encoder"

    encoder: dict | None = None  # the stock model's own config
    pooling: Literal["first", "last", "mean"] = "mean"
    normalize: bool = False
    max_position_embeddings: int = 512


@dataclass(frozen=True)
class SentenceReader(JointReader):
    """Pools as the config says."""

    def add_layers(self, head: Any) -> None:
        head.pair_matcher = None

    def add_pooler(self, head: Any) -> int:
        return head.config.hidden_size

    def summarize(self, head: Any, vectors: Tensor, tokens: Tokens) -> Tensor:
        pooled = pool(vectors, tokens.real, head.config.pooling)
        return F.normalize(pooled, dim=-1) if head.config.normalize else pooled


class HfpSentenceEncoderModel(Backbone):
    config_class = HfpSentenceEncoderConfig
    reader = SentenceReader(summary="first")

    def __init__(self, config: HfpSentenceEncoderConfig) -> None:
        super().__init__(config)
        self.encoder = AutoModel.from_config(AutoConfig.for_model(**config.encoder or {}))
        self.post_init()

    @property
    def embeddings(self) -> nn.Module:
        return self.encoder.get_input_embeddings()

    def set_input_embeddings(self, table: nn.Module) -> None:
        self.encoder.set_input_embeddings(table)

    def resize_vocabulary(self, size: int) -> None:
        self.config.encoder = self.config.encoder | {"vocab_size": size}

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        *,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        **kwargs: Any,
    ) -> BaseModelOutput:
        segments = {} if token_type_ids is None else {"token_type_ids": token_type_ids}  # which some models lack
        output = self.encoder(
            input_ids=input_ids,
            attention_mask=attention_mask,
            **segments,
            output_hidden_states=self.wants("hidden_states", output_hidden_states),
            output_attentions=self.wants("attentions", output_attentions),
        )
        return BaseModelOutput(output.last_hidden_state, output.hidden_states, output.attentions)


class HfpSentenceEncoderForSequenceClassification(SequenceHead):
    config_class, backbone_class = HfpSentenceEncoderConfig, HfpSentenceEncoderModel


class HfpSentenceEncoderForTokenClassification(TokenHead):
    config_class, backbone_class = HfpSentenceEncoderConfig, HfpSentenceEncoderModel


class HfpSentenceEncoderForQuestionAnswering(SpanHead):
    config_class, backbone_class = HfpSentenceEncoderConfig, HfpSentenceEncoderModel
