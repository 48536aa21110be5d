"""The loss of a stock language model by our own softmax, which never makes the logits that nothing is asked of."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.models.base import IGNORED
from hf_pretrain.models.layer_softmax import summed_loss

_PROBE_TOKENS = 8


class Sampling(NamedTuple):
    """What `summed_loss` needs for a sampled softmax."""

    log_counts: Tensor
    size: int
    noise: Tensor


def probe_ids(model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast) -> Tensor:
    """Return a short input [1, tokens] of ordinary tokens, to try a model on."""
    special = set(tokenizer.all_special_ids)
    ordinary = [i for i in range(len(tokenizer)) if i not in special]
    return torch.tensor([ordinary[len(ordinary) // 2 :][:_PROBE_TOKENS]], device=model.device)


class StockLoss:
    """Gives the summed loss of `targets` [batch, tokens], the token that each position is to predict.

    Most models end in a linear layer. Hooks make that one return the loss in place of the logits, so that the loss is
    still computed inside `forward`, where mixed precision and the averaging among processes expect it. A model that
    does more to its logits, as Gemma 2 caps them, makes them all.
    """

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast) -> None:
        self._asked: tuple[Tensor, Sampling | None] | None = None  # during a call
        self._vectors = torch.empty(0)
        self._options = {"use_cache": False} if model.can_generate() else {}
        layer = model.get_output_embeddings()
        self.is_fused = type(layer) is nn.Linear and _ends_in(model, layer, probe_ids(model, tokenizer))
        if self.is_fused:
            layer.register_forward_pre_hook(self._take_vectors)
            layer.register_forward_hook(self._give_loss)

    def __call__(
        self, model: nn.Module, inputs: Mapping[str, Tensor], targets: Tensor, sampling: Sampling | None = None
    ) -> Tensor:
        self._asked = targets, sampling
        try:
            output = model(input_ids=inputs["input_ids"], attention_mask=inputs.get("attention_mask"), **self._options)
        finally:
            self._asked = None
        if self.is_fused:
            return output[0].sum()
        scored = targets != IGNORED
        return F.cross_entropy(output[0][scored].float(), targets[scored], reduction="sum")

    def _take_vectors(self, layer: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor] | None:
        if self._asked is None:
            return None
        [self._vectors] = inputs
        return (self._vectors[:0],)  # which leaves the layer nothing to multiply

    def _give_loss(self, layer: nn.Linear, inputs: object, logits: Tensor) -> Tensor | None:
        if self._asked is None:
            return None
        (targets, sampling), vectors, self._vectors = self._asked, self._vectors, torch.empty(0)
        scored = targets != IGNORED
        self._asked = None  # since the loss may call the layer
        return summed_loss(vectors[scored], layer, targets[scored], *sampling or ()).view(1, 1, 1)


@torch.no_grad()
def _ends_in(model: PreTrainedModel, layer: nn.Module, ids: Tensor) -> bool:
    """Tell whether the model's logits are exactly what `layer` gives."""
    given: list[Tensor] = []
    with layer.register_forward_hook(lambda _, inputs, output: given.append(output.clone())):
        logits = model(input_ids=ids)[0]
    return len(given) == 1 and torch.equal(given[0], logits)
