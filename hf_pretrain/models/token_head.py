"""The token head: a label for each token."""

from typing import Any, ClassVar

import torch.nn.functional as F
from torch import Tensor, nn
from transformers.modeling_outputs import TokenClassifierOutput
from transformers.utils import can_return_tuple

from .base import IGNORED, HfpConfig, Linear, average
from .heads import TaskHead
from .readers import Tokens


class TokenHead(TaskHead):
    auto_classes = ("AutoModelForTokenClassification",)
    pipeline_tag = "token-classification"
    reads_pairs: ClassVar[bool] = False

    def __init__(self, config: HfpConfig) -> None:
        super().__init__(config)
        width = self.add_task_encoder(config.hidden_size)
        self.classifier = Linear(width, config.num_labels, std=0.02)
        self.post_init()

    @property
    def output_layer(self) -> nn.Linear:
        return self.classifier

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
        tokens = Tokens(input_ids, attention_mask, token_type_ids, char_ids)
        vectors, output = self.encode(tokens, **kwargs)
        if self.task_encoder is not None:
            vectors = self.task_encoder(self.dropout(vectors), tokens.real)
        logits = self.classifier(self.dropout(vectors))  # [batch, tokens, labels]
        loss = None
        if labels is not None:
            total = F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="sum")
            loss = average(total, (labels != IGNORED).sum(), num_items_in_batch)
        return TokenClassifierOutput(loss, logits, output.hidden_states, output.attentions)
