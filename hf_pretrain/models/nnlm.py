"""NNLM: Bengio, Ducharme, Vincent and Jauvin (2003), "A Neural Probabilistic Language Model".

    x = (C[w_{t-n+1}], ..., C[w_{t-1}])
    y = b + W x + U tanh(d + H x)
    P(w_t | w_{t-n+1} ... w_{t-1}) = softmax(y)

Departures: before the start of a text the context is zero vectors;
`dropout` and `sampled_softmax`, both off by default.
"""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from huggingface_hub.dataclasses import strict
from torch import Tensor, nn
from transformers import GenerationConfig, GenerationMixin
from transformers.modeling_outputs import CausalLMOutput
from transformers.utils import ModelOutput, can_return_tuple

from .base import Embedding, Linear
from .head_sequence import SequenceHead
from .head_span import SpanHead
from .head_token import TokenHead
from .layer_softmax import LanguageModel, LanguageModelConfig, neighbour_labels
from .layer_word_table import WordTable, WordTableConfig


@strict
class HfpNnlmConfig(WordTableConfig, LanguageModelConfig):
    model_type = "hfp_nnlm"

    order: int = 5  # n: the predicted token and the n - 1 before it
    hidden_size: int = 30  # m
    intermediate_size: int = 100  # h
    direct_connections: bool = False  # W
    dropout: float | int = 0.0

    def validate_nnlm(self) -> None:
        self.require_positive("intermediate_size")
        self.require_fraction("dropout")
        if self.order < 2:
            raise ValueError(f"order counts the predicted token too, so it must be at least 2, not {self.order}")


class HfpNnlmModel(WordTable):
    """The table C."""

    config_class = HfpNnlmConfig

    def __init__(self, config: HfpNnlmConfig) -> None:
        super().__init__(config)
        self.embeddings = Embedding(config.vocab_size, config.hidden_size, std=0.1)
        self.post_init()


class HfpNnlmForCausalLM(LanguageModel, GenerationMixin):
    config_class = HfpNnlmConfig
    auto_classes = ("AutoModelForPreTraining", "AutoModelForCausalLM")
    pipeline_tag = "text-generation"

    def __init__(self, config: HfpNnlmConfig) -> None:
        super().__init__(config)
        context_width = (config.order - 1) * config.hidden_size
        self.backbone = HfpNnlmModel(config)
        self.dropout = nn.Dropout(config.dropout)
        self.lm_transform = nn.Linear(context_width, config.intermediate_size)  # H and d
        width = config.intermediate_size + context_width * config.direct_connections
        self.lm_head = Linear(width, config.vocab_size, std=0.02)  # U beside W, and b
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
        **kwargs: Any,
    ) -> CausalLMOutput:
        sampling_noise = kwargs.pop("sampling_noise", None)
        output = self.backbone(input_ids, **kwargs, return_dict=True)
        vectors = output.last_hidden_state  # [batch, tokens, m]
        if attention_mask is not None:
            vectors = vectors * attention_mask[..., None]
        span = self.config.order - 1
        contexts = F.pad(vectors, (0, 0, span - 1, 0)).unfold(1, span, 1)  # [batch, tokens, m, span]
        x = self.dropout(contexts.mT.flatten(2))  # [batch, tokens, span m]
        hidden = self.lm_transform(x).tanh()  # [batch, tokens, h]
        if self.config.direct_connections:
            hidden = torch.cat([hidden, x], dim=-1)
        loss = None
        if labels is not None:
            loss = self.token_loss(hidden, neighbour_labels(labels, attention_mask), num_items_in_batch, sampling_noise)
        logits = self.lm_head(hidden) if self.returns_logits(labels, skip_logits) else None
        return CausalLMOutput(loss, logits, output.hidden_states)

    def generate(
        self,
        inputs: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        *args: object,
        **kwargs: object,
    ) -> Tensor | ModelOutput:
        """Generate text with no cache, whatever is asked: there is nothing to keep."""
        if generation_config is not None:
            generation_config = copy.copy(generation_config)
            generation_config.use_cache = False
        if generation_config is None or "use_cache" in kwargs:
            kwargs["use_cache"] = False
        return super().generate(inputs, generation_config, *args, **kwargs)

    def prepare_inputs_for_generation(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, **kwargs: object
    ) -> dict[str, Tensor | None]:
        recent = slice(1 - self.config.order, None)
        return {
            "input_ids": input_ids[:, recent],
            "attention_mask": None if attention_mask is None else attention_mask[:, recent],
        }


class HfpNnlmForSequenceClassification(SequenceHead):
    config_class, backbone_class = HfpNnlmConfig, HfpNnlmModel


class HfpNnlmForTokenClassification(TokenHead):
    config_class, backbone_class = HfpNnlmConfig, HfpNnlmModel


class HfpNnlmForQuestionAnswering(SpanHead):
    config_class, backbone_class = HfpNnlmConfig, HfpNnlmModel
