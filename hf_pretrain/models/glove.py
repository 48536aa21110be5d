"""GloVe: Pennington, Socher and Manning (2014), "GloVe: Global Vectors for Word Representation".

    J = sum_ij f(X_ij) (w_i . w~_j + b_i + b~_j - log X_ij)^2        f(x) = min(1, (x / x_max)^alpha)

X_ij adds 1/distance for each time that j stands within `window` tokens of i. A word's vector is w + w~.
Departure: the loss is reported as the mean over the cells, not the sum. This `forward` is the kernel's specification.
"""

from dataclasses import dataclass

import torch
from huggingface_hub.dataclasses import strict
from torch import Tensor, nn
from transformers import initialization as init
from transformers.utils import ModelOutput, can_return_tuple

from .base import Embedding, HfpPreTrainedModel, average, resized
from .head_sequence import SequenceHead
from .head_span import SpanHead
from .head_token import TokenHead
from .layer_word_table import WordTable, WordTableConfig


@strict
class HfpGloveConfig(WordTableConfig):
    model_type = "hfp_glove"

    window: int = 10  # tokens to each side
    x_max: float | int = 100
    alpha: float | int = 0.75

    def validate_glove(self) -> None:
        self.require_positive("window", "x_max", "alpha")
        self.require_at_most(1000, "window")


class HfpGloveModel(WordTable):
    config_class = HfpGloveConfig

    def __init__(self, config: HfpGloveConfig) -> None:
        super().__init__(config)
        std = 0.3 / config.hidden_size
        self.embeddings = Embedding(config.vocab_size, config.hidden_size, std)  # w
        self.context_embeddings = Embedding(config.vocab_size, config.hidden_size, std)  # w~
        self.post_init()

    def word_vectors(self, input_ids: Tensor, char_ids: Tensor | None = None) -> Tensor:
        return self.embeddings(input_ids) + self.context_embeddings(input_ids)

    def resize_vocabulary(self, size: int) -> None:
        self.context_embeddings.weight = nn.Parameter(resized(self.context_embeddings.weight, size))
        self.context_embeddings.num_embeddings = size


class Biases(nn.Module):
    def __init__(self, vocab_size: int) -> None:
        super().__init__()
        self.word = nn.Parameter(torch.empty(vocab_size))  # b
        self.context = nn.Parameter(torch.empty(vocab_size))  # b~

    def reset_parameters(self) -> None:
        init.zeros_(self.word)
        init.zeros_(self.context)

    def resize_vocabulary(self, size: int) -> None:
        self.word, self.context = nn.Parameter(resized(self.word, size)), nn.Parameter(resized(self.context, size))


@dataclass
class GloveOutput(ModelOutput):
    loss: Tensor | None = None
    log_counts: Tensor | None = None  # [cells], as predicted


class HfpGloveForPreTraining(HfpPreTrainedModel):
    config_class = HfpGloveConfig
    auto_classes = ("AutoModelForPreTraining",)

    def __init__(self, config: HfpGloveConfig) -> None:
        super().__init__(config)
        self.backbone = HfpGloveModel(config)
        self.objective = Biases(config.vocab_size)
        self.post_init()

    def cell_weights(self, counts: Tensor) -> Tensor:
        """Return f(X), the weight of each cell in the loss."""
        return (counts / self.config.x_max).clamp(max=1) ** self.config.alpha

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        context_ids: Tensor,
        *,
        labels: Tensor | None = None,
        num_items_in_batch: Tensor | None = None,
        **kwargs: object,
    ) -> GloveOutput:
        """Predict log counts. Each argument is [cells]: the word i, the context j, and their count X_ij."""
        products = (self.backbone.embeddings(input_ids) * self.backbone.context_embeddings(context_ids)).sum(-1)
        log_counts = products + self.objective.word[input_ids] + self.objective.context[context_ids]
        if labels is None:
            return GloveOutput(log_counts=log_counts)
        total = (self.cell_weights(labels) * (log_counts - labels.log()) ** 2).sum()
        return GloveOutput(average(total, labels.numel(), num_items_in_batch), log_counts)


class HfpGloveForSequenceClassification(SequenceHead):
    config_class, backbone_class = HfpGloveConfig, HfpGloveModel


class HfpGloveForTokenClassification(TokenHead):
    config_class, backbone_class = HfpGloveConfig, HfpGloveModel


class HfpGloveForQuestionAnswering(SpanHead):
    config_class, backbone_class = HfpGloveConfig, HfpGloveModel
