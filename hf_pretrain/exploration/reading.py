"""A checkpoint that reads one text at a time, and knows where in the text each token is."""

from collections.abc import Sequence

import torch
from transformers import BatchEncoding
from transformers.utils import ModelOutput

from hf_pretrain.messages import UserError
from hf_pretrain.runtime import chinese
from hf_pretrain.text.tokenizer import our_fields
from hf_pretrain.training.checkpoint import Checkpoint, load_model, load_tokenizer, public_name

_LONGEST = 512  # tokens


class ExploredModel:
    """A checkpoint that is being explored: its model and its tokenizer, which take one text at a time."""

    def __init__(self, checkpoint: Checkpoint, auto_class: str = "AutoModel") -> None:
        self.name = public_name(checkpoint)
        self.model = load_model(auto_class, checkpoint)
        self.tokenizer = load_tokenizer(checkpoint)
        if auto_class == "AutoModel" and getattr(self.model.config, "is_encoder_decoder", False):
            self.model = self.model.get_encoder()
        self.segment = chinese.segmenter(our_fields(self.tokenizer).get("segmenter"))
        self.limit = min(self.tokenizer.model_max_length, _LONGEST)

    def encode(self, segmented: str) -> BatchEncoding:
        encoded = self.tokenizer(segmented, return_tensors="pt", verbose=False)
        length = encoded["input_ids"].shape[1]
        if not 0 < length <= self.limit:
            raise UserError(f"The text has {length:,} tokens, and {self.name} reads from 1 to {self.limit} here.")
        return encoded

    @torch.no_grad()
    def run(self, encoded: BatchEncoding, **options: bool) -> ModelOutput:
        return self.model(**encoded, **options)


def numbered(
    items: Sequence[torch.Tensor] | torch.Tensor, number: int, first: int, what: str, owner: str
) -> torch.Tensor:
    """Return the layer or head (`what`) of the model `owner` that has this `number`, counting from `first`."""
    if not first <= number < first + len(items):
        raise UserError(f"{owner} has no {what} {number}. Give --{what} from {first} to {first + len(items) - 1}.")
    return items[number - first]
