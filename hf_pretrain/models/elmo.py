"""ELMo: Peters et al. (2018), "Deep Contextualized Word Representations".

Two stacks of L LSTM layers read the text in opposite directions. They share the token layer and the softmax only:

    loss   = -mean_k [ log p(t_k | t_1 ... t_{k-1}) + log p(t_k | t_{k+1} ... t_N) ]
    ELMo_k = gamma sum_{j=0..L} softmax(s)_j h_{k,j}

h_{k,0} is the token's vector twice and h_{k,j} is layer j's two directions side by side; `output_hidden_states` gives
them all, and each task head learns its own s and gamma. Departures: no state is carried between calls, so a text
always gets the same vectors.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from huggingface_hub.dataclasses import strict
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput
from transformers.utils import ModelOutput, can_return_tuple

from .base import Backbone, Embedding, Linear, can_read_without_sync, real_tokens
from .characters import CharacterEncoder
from .head_readers import SeparateEncoding
from .head_sequence import SequenceHead
from .head_span import SpanHead
from .head_token import TokenHead
from .layer_recurrent import Lstm, reading_order, reorder
from .layer_softmax import LanguageModel, LanguageModelConfig, neighbour_labels


@strict
class HfpElmoConfig(LanguageModelConfig):
    model_type = "hfp_elmo"

    hidden_size: int = 256  # both directions together
    num_hidden_layers: int = 2
    cell_size: int | None = None  # LSTM units, projected to half of hidden_size; None for that many and no projection
    cell_clip: float | int | None = None
    projection_clip: float | int | None = None
    skip_connections: bool = True  # each layer above the first adds its input to its output
    dropout: float | int = 0.1
    token_input: Literal["table", "characters"] = "table"
    max_characters: int = 50  # UTF-8 bytes of a word, its two markers included
    character_size: int = 16
    filters: list[list[int]] | None = None  # [width, count] of each convolution; None for the paper's 2,048
    highway_layers: int = 2

    def __post_init__(self, **kwargs: object) -> None:
        self.filters = self.filters or [[1, 32], [2, 32], [3, 64], [4, 128], [5, 256], [6, 512], [7, 1024]]
        super().__post_init__(**kwargs)

    def validate_elmo(self) -> None:
        self.require_positive("num_hidden_layers", "cell_clip", "projection_clip", "character_size")
        self.require_fraction("dropout")
        if self.hidden_size % 2:
            raise ValueError(f"hidden_size holds two directions, so it must be even, not {self.hidden_size}")
        if self.cell_size is not None and self.cell_size <= self.hidden_size // 2:
            raise ValueError("cell_size must be above half of hidden_size, or null for no projection")
        if self.max_characters < 3:
            raise ValueError("max_characters counts a word's two markers too, so it must be at least 3")
        if any(len(pair) != 2 or min(pair) < 1 or pair[0] > self.max_characters for pair in self.filters or []):
            raise ValueError("filters must be [width, count] pairs above 0, none wider than max_characters")


class HfpElmoModel(Backbone):
    config_class = HfpElmoConfig
    pair_encoding = SeparateEncoding(contextual=True)

    def __init__(self, config: HfpElmoConfig) -> None:
        super().__init__(config)
        width = config.hidden_size // 2
        if config.token_input == "table":
            self.embeddings = Embedding(config.vocab_size, width, std=0.3)
        else:
            self.speller = CharacterEncoder(config.character_size, config.filters or [], config.highway_layers, width)
        cells, projection = (width, 0) if config.cell_size is None else (config.cell_size, width)

        def stack() -> nn.ModuleList:
            clips = config.cell_clip, config.projection_clip
            return nn.ModuleList(Lstm(width, cells, projection, *clips) for _ in range(config.num_hidden_layers))

        self.forward_layers, self.backward_layers = stack(), stack()
        self.dropout = nn.Dropout(config.dropout)
        self.post_init()

    def word_vectors(self, input_ids: Tensor, char_ids: Tensor | None = None) -> Tensor:
        if self.config.token_input == "table":
            return self.embeddings(input_ids)
        if char_ids is None:
            raise ValueError("This ELMo reads characters: pass the `char_ids` that its tokenizer returns.")
        return self.speller(char_ids)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        *,
        char_ids: Tensor | None = None,
        output_hidden_states: bool | None = None,
        **kwargs: object,
    ) -> BaseModelOutput:
        real = real_tokens(input_ids, attention_mask)
        tokens = self.word_vectors(input_ids, char_ids)  # [batch, tokens, hidden / 2]
        # Half of a pair is masked while the other is read.
        steps = max(int(real.sum(1).max()), 1) if can_read_without_sync(real) else None
        forward = self._read(self.forward_layers, tokens, reading_order(real), steps)
        backward = self._read(self.backward_layers, tokens, reading_order(real, backward=True), steps)
        layers = tuple(torch.cat(halves, dim=-1) for halves in zip(forward, backward, strict=True))
        return BaseModelOutput(layers[-1], layers if self.wants("hidden_states", output_hidden_states) else None)

    def _read(self, stack: Iterable[Any], tokens: Tensor, order: Tensor, steps: int | None) -> list[Tensor]:
        """Return the token vectors and one direction's L layers, each [batch, tokens, hidden / 2] in text order."""
        hidden, back, layers = reorder(tokens, order[:, :steps]), order.argsort(dim=1), [tokens]
        if steps is not None:
            back = back.clamp(max=steps - 1)  # only padding lies beyond
        for depth, lstm in enumerate(stack):
            output = lstm.read(self.dropout(hidden))
            hidden = output + hidden if depth and self.config.skip_connections else output
            layers.append(reorder(hidden, back))
        return layers


@dataclass
class ElmoOutput(ModelOutput):
    loss: Tensor | None = None  # the two directions' means, added
    logits: Tensor | None = None  # [batch, tokens, 2, vocab]: for the next token, and for the previous one
    hidden_states: tuple[Tensor, ...] | None = None


class HfpElmoForPreTraining(LanguageModel):
    config_class = HfpElmoConfig
    auto_classes = ("AutoModelForPreTraining",)

    def __init__(self, config: HfpElmoConfig) -> None:
        super().__init__(config)
        self.loss_type = "ForCausalLM"  # so that Trainer counts one label fewer than there are tokens
        self.backbone = HfpElmoModel(config)
        self.dropout = nn.Dropout(config.dropout)
        self.lm_head = Linear(config.hidden_size // 2, config.vocab_size, std=0.02)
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
        skip_logits: bool = False,
        **kwargs: Any,
    ) -> ElmoOutput:
        sampling_noise = kwargs.pop("sampling_noise", None)
        output = self.backbone(input_ids, attention_mask, char_ids=char_ids, **kwargs, return_dict=True)
        hidden = self.dropout(output.last_hidden_state).unflatten(-1, (2, -1))  # [batch, tokens, 2, hidden / 2]
        loss = None
        if labels is not None:
            targets = torch.stack([neighbour_labels(labels, attention_mask, offset) for offset in (1, -1)], dim=-1)
            predictions = None if num_items_in_batch is None else 2 * num_items_in_batch
            loss = 2 * self.token_loss(hidden, targets, predictions, sampling_noise)
        logits = self.lm_head(hidden) if self.returns_logits(labels, skip_logits) else None
        return ElmoOutput(loss, logits, output.hidden_states)


class HfpElmoForSequenceClassification(SequenceHead):
    config_class, backbone_class = HfpElmoConfig, HfpElmoModel


class HfpElmoForTokenClassification(TokenHead):
    config_class, backbone_class = HfpElmoConfig, HfpElmoModel


class HfpElmoForQuestionAnswering(SpanHead):
    config_class, backbone_class = HfpElmoConfig, HfpElmoModel
