"""A sentence-transformers model under our heads, since a stock head would not pool its tokens as it was trained to."""

from collections import OrderedDict
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from huggingface_hub.dataclasses import strict
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoModelForTextEncoding, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput
from transformers.utils import can_return_tuple

from .base import Backbone, HfpConfig
from .bert import HfpBertModel
from .gpt import HfpGptModel
from .head_readers import JointEncoding, Tokens, pool
from .head_sequence import SequenceHead
from .head_span import SpanHead
from .head_token import TokenHead
from .layer_landmarks import LandmarkPath

POOLINGS = ("first", "last", "mean", "max", "root_mean", "weighted_mean")
ACTIVATIONS = {each.__name__: each for each in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.SiLU, nn.Sigmoid)}
# Imported encoders. The Auto classes do not know these where a checkpoint runs without the package.
_OURS = {each.config_class.model_type: each for each in (HfpBertModel, HfpGptModel)}


def encoder_class(config: PreTrainedConfig) -> type[AutoModel]:
    """Return the Auto class that gives a vector for each token. Of a T5 that is the encoder, with no decoder."""
    return AutoModelForTextEncoding if config.model_type in ("t5", "mt5", "umt5") else AutoModel


@strict
class HfpSentenceEncoderConfig(HfpConfig):
    model_type = "hfp_sentence_encoder"

    encoder: dict | None = None  # the Transformer's own config
    pooling: str = "mean"  # of POOLINGS; several, joined by +, are concatenated
    unpooled_tokens: int = 0  # at the start of each input: a prompt that is read but not pooled
    dense: list | None = None  # the `width`, `bias` and `activation` of each layer after the pooling
    normalize: bool = False
    landmarks: int = 0  # that the sequence head compares a text with; they follow from the data
    max_position_embeddings: int = 512

    def validate_pooling(self) -> None:
        if not set(self.pooling.split("+")) <= set(POOLINGS):
            raise ValueError(f"pooling must be one of {', '.join(POOLINGS)}, not {self.pooling}")


class SentencePooler(nn.Module):
    """From the tokens' vectors to the sentence's: pooling, dense layers and normalising, as the config describes."""

    def __init__(self, width: int, pooling: str, unpooled_tokens: int, dense: list[dict], normalize: bool) -> None:
        super().__init__()
        self.poolings = pooling.split("+")
        self.unpooled_tokens = unpooled_tokens
        self.normalize = normalize
        self.width = width * len(self.poolings)  # of the result
        self.dense = nn.Sequential()
        for layer in dense:
            linear = nn.Linear(self.width, layer["width"], layer["bias"])
            self.dense.append(nn.Sequential(OrderedDict(linear=linear, activation=ACTIVATIONS[layer["activation"]]())))
            self.width = layer["width"]

    def forward(self, vectors: Tensor, real: Tensor) -> Tensor:
        """[batch, tokens, hidden] -> [batch, width], from the `real` tokens [batch, tokens]."""
        places = real.long().cumsum(1)  # from 1
        real = real & (places > self.unpooled_tokens)
        parts = []
        for pooling in self.poolings:
            if pooling == "max":
                parts.append(vectors.masked_fill(~real[..., None], torch.finfo(vectors.dtype).min).amax(1))
            elif pooling == "root_mean":  # the sum over the root of the length
                parts.append(pool(vectors, real, "mean") * real.sum(1, keepdim=True).to(vectors.dtype).sqrt())
            else:
                parts.append(pool(vectors, real * places if pooling == "weighted_mean" else real, pooling))
        pooled = self.dense(torch.cat(parts, dim=-1))
        return F.normalize(pooled, dim=-1) if self.normalize else pooled


@dataclass(frozen=True)
class SentenceEncoding(JointEncoding):
    """Pools as the config says."""

    def add_layers(self, head: PreTrainedModel) -> None:
        head.pair_matcher = None

    def add_pooler(self, head: PreTrainedModel) -> int:
        return head.backbone.sentence.width

    def summarize(self, head: PreTrainedModel, vectors: Tensor, tokens: Tokens) -> Tensor:
        return head.backbone.sentence(vectors, tokens.real)


class HfpSentenceEncoderModel(Backbone):
    config_class = HfpSentenceEncoderConfig
    pair_encoding = SentenceEncoding(summary="first")

    def __init__(self, config: HfpSentenceEncoderConfig) -> None:
        super().__init__(config)
        fields = config.encoder or {}
        if ours := _OURS.get(fields["model_type"]):
            self.encoder = ours(ours.config_class.from_dict(fields))
        else:
            stock = AutoConfig.for_model(**fields)
            self.encoder = encoder_class(stock).from_config(stock)
        self.sentence = SentencePooler(
            config.hidden_size, config.pooling, config.unpooled_tokens, config.dense or [], config.normalize
        )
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
        **kwargs: object,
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

    def __init__(self, config: HfpSentenceEncoderConfig) -> None:
        super().__init__(config)
        self.make_landmarks(config.landmarks)

    def make_landmarks(self, count: int) -> None:
        """Replace the path from landmarks by a blank one with so many, or by none."""
        self.config.landmarks = count
        self.landmark_path = None
        if count:
            self.landmark_path = LandmarkPath(self.classifier.in_features, count, self.config.num_labels)
            self.landmark_path.to(self.classifier.weight.device).reset_parameters()

    def classify(self, pooled: Tensor) -> Tensor:
        logits = super().classify(pooled)
        return logits if self.landmark_path is None else logits + self.landmark_path(pooled)


class HfpSentenceEncoderForTokenClassification(TokenHead):
    config_class, backbone_class = HfpSentenceEncoderConfig, HfpSentenceEncoderModel


class HfpSentenceEncoderForQuestionAnswering(SpanHead):
    config_class, backbone_class = HfpSentenceEncoderConfig, HfpSentenceEncoderModel
