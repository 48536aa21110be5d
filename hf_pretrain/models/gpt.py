"""GPT: Radford et al. (2018), "Improving Language Understanding by Generative Pre-Training", and (2019),
"Language Models are Unsupervised Multitask Learners".

A Transformer in which each token sees only those before it:

    loss = -mean_i log p(t_i | t_1 ... t_{i-1})

The defaults are GPT-1, which normalises after each residual; `norm_position="pre"` is GPT-2. Departures: WordPiece in
place of byte pairs, and the switches of layer_transformer.py.
"""

from typing import Any, ClassVar, Literal

from huggingface_hub.dataclasses import strict
from torch import Tensor
from transformers import (
    Cache,
    DynamicCache,
    GenerationConfig,
    GenerationMixin,
    LogitsProcessorList,
    StoppingCriteria,
    StoppingCriteriaList,
)
from transformers.modeling_outputs import BaseModelOutputWithPast, CausalLMOutputWithPast
from transformers.utils import ModelOutput, can_return_tuple, logging

from .base import Linear
from .head_readers import JointEncoding
from .head_sequence import SequenceHead
from .head_span import SpanHead
from .head_token import TokenHead
from .layer_softmax import LanguageModel, neighbour_labels
from .layer_transformer import Transformer, TransformerConfig


@strict
class HfpGptConfig(TransformerConfig):
    model_type = "hfp_gpt"
    keys_to_ignore_at_inference: ClassVar = ["cache", "past_key_values"]

    vocab_size: int = 40478
    activation: Literal["gelu", "gelu_tanh", "relu_squared"] = "gelu_tanh"
    output_bias: bool = False


class HfpGptModel(Transformer):
    config_class = HfpGptConfig
    causal: ClassVar[bool] = True
    pair_encoding = JointEncoding(summary="last")

    def __init__(self, config: HfpGptConfig) -> None:
        super().__init__(config)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,  # unused: a [SEP] is all that parts two texts
        *,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        cache: Cache | None = None,
        use_cache: bool | None = None,
        **kwargs: Any,
    ) -> BaseModelOutputWithPast:
        if cache is None:
            cache = kwargs.pop("past_key_values", None)  # its name before transformers 5.24
        if cache is None and use_cache:
            cache = DynamicCache(config=self.config)
        tokens = self.embeddings(input_ids) if inputs_embeds is None else inputs_embeds  # [batch, tokens, hidden]
        return self.transform(tokens, attention_mask, position_ids, cache, **kwargs)


class HfpGptForCausalLM(LanguageModel, GenerationMixin):
    config_class = HfpGptConfig
    auto_classes = ("AutoModelForPreTraining", "AutoModelForCausalLM")
    pipeline_tag = "text-generation"
    _tied_weights_keys: ClassVar = {"lm_head.weight": "backbone.embeddings.weight"}

    def __init__(self, config: HfpGptConfig) -> None:
        super().__init__(config)
        self.backbone = HfpGptModel(config)
        self.lm_head = Linear(config.hidden_size, config.vocab_size, config.initializer_range, config.output_bias)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        *,
        position_ids: Tensor | None = None,
        cache: Cache | None = None,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | None = None,
        skip_logits: bool = False,
        **kwargs: Any,
    ) -> CausalLMOutputWithPast:
        sampling_noise = kwargs.pop("sampling_noise", None)
        output = self.backbone(
            input_ids, attention_mask, position_ids=position_ids, cache=cache, **kwargs, return_dict=True
        )
        hidden, loss = output.last_hidden_state, None  # [batch, tokens, hidden]
        if labels is not None:
            loss = self.token_loss(hidden, neighbour_labels(labels, attention_mask), num_items_in_batch, sampling_noise)
        logits = self.lm_head(hidden) if self.returns_logits(labels, skip_logits) else None
        cache = next((value for value in output.values() if isinstance(value, Cache)), None)  # whatever its name
        return CausalLMOutputWithPast(loss, logits, cache, output.hidden_states, output.attentions)

    def generate(
        self,
        inputs: Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        logits_processor: LogitsProcessorList | None = None,
        stopping_criteria: StoppingCriteriaList | None = None,
        *args: object,
        **kwargs: object,
    ) -> Tensor | ModelOutput:
        """Generate text, but stop where learned positions end. The pipeline asks for 256 tokens of any model."""
        criteria = StoppingCriteriaList(stopping_criteria or [])
        if self.config.positions == "learned":
            criteria.append(_LastPosition(self.config.max_position_embeddings))
        return super().generate(inputs, generation_config, logits_processor, criteria, *args, **kwargs)


class _LastPosition(StoppingCriteria):
    def __init__(self, positions: int) -> None:
        self.positions = positions

    def __call__(self, input_ids: Tensor, scores: Tensor, **kwargs: object) -> Tensor:
        is_full = input_ids.shape[1] >= self.positions
        if is_full:
            logger = logging.get_logger("transformers")
            logger.warning_once(f"This model has {self.positions} positions: text stops there.")
        return input_ids.new_full((len(input_ids),), is_full).bool()


class HfpGptForSequenceClassification(SequenceHead):
    config_class, backbone_class = HfpGptConfig, HfpGptModel


class HfpGptForTokenClassification(TokenHead):
    config_class, backbone_class = HfpGptConfig, HfpGptModel


class HfpGptForQuestionAnswering(SpanHead):
    config_class, backbone_class = HfpGptConfig, HfpGptModel
