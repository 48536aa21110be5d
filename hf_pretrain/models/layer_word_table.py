"""The base model of NNLM, word2vec and GloVe: one vector for each token, whatever its context."""

from huggingface_hub.dataclasses import strict
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput
from transformers.utils import can_return_tuple

from .base import Backbone, HfpConfig
from .head_readers import SeparateEncoding


@strict
class WordTableConfig(HfpConfig):
    task_encoder: bool = True


class WordTable(Backbone):
    pair_encoding = SeparateEncoding(contextual=False)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        *,
        output_hidden_states: bool | None = None,
        **kwargs: object,
    ) -> BaseModelOutput:
        vectors = self.word_vectors(input_ids)  # [batch, tokens, hidden]
        return BaseModelOutput(vectors, (vectors,) if self.wants("hidden_states", output_hidden_states) else None)
