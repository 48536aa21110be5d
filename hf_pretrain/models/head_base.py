"""What the three task heads share. Each is written once, and a family gets it by naming its config and backbone."""

from typing import Any, ClassVar

from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from .base import Backbone, HfpConfig, HfpPreTrainedModel
from .head_readers import JointEncoding, Tokens
from .layer_recurrent import BiLstm


class TaskHead(HfpPreTrainedModel):
    backbone_class: ClassVar[type[Backbone]]
    reads_pairs: ClassVar[bool] = True

    def __init__(self, config: HfpConfig) -> None:
        super().__init__(config)
        self.backbone = self.backbone_class(config)
        self.pair_encoding = self.backbone_class.pair_encoding
        self.pair_encoding.add_layers(self)
        self.dropout = nn.Dropout(config.classifier_dropout)

    @property
    def output_layer(self) -> nn.Linear:
        """The layer that gives the logits."""
        raise NotImplementedError

    def add_task_encoder(self, width: int) -> int:
        """Add the BiLSTM if the config asks for one, and return the width that the output layer then sees."""
        if not self.config.task_encoder:
            self.task_encoder = None
            return width
        self.task_encoder = BiLstm(width, self.config.task_encoder_size)
        return 2 * self.config.task_encoder_size

    def ids_of(self, input_ids: Tensor | None, options: dict[str, Any]) -> Tensor:
        """Return `input_ids`, or stand-ins where a Transformer is given `inputs_embeds`, as in prompt tuning."""
        if input_ids is not None:
            return input_ids
        config, embedded = self.config, options.get("inputs_embeds")
        reads_ids = config.tfidf_features or config.spelling_features or config.span_features
        if embedded is None or reads_ids or not isinstance(self.pair_encoding, JointEncoding):
            raise ValueError("This head needs `input_ids`. Only the plain heads of BERT and GPT take `inputs_embeds`.")
        # Each token is numbered by the first place of its vector, so that two of a kind are still seen to be equal.
        marks = embedded.detach().sum(-1)
        return (marks[:, :, None] == marks[:, None]).long().argmax(-1)

    def encode(self, tokens: Tokens, **options: object) -> tuple[Tensor, BaseModelOutput]:
        """Return a vector for each token, [batch, tokens, hidden], and the backbone's own output."""
        return self.pair_encoding.encode(self, tokens, **options)
