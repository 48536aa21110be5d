"""Predicting each token from those beside it: the objective of NNLM and GPT, and of ELMo in two directions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerFast

from hf_pretrain.models.base import IGNORED
from hf_pretrain.pretraining.objective import Blocks, Objective, exponential
from hf_pretrain.text.store import TokenStore, filler_token, start_token
from hf_pretrain.training.batches import Example, Examples, pad
from hf_pretrain.training.method import Step


@dataclass
class LanguageModelCollator:
    """Pads the `input_ids` of NNLM, ELMo or GPT, and copies them to `labels`, which the model shifts.

    Args:
        tokenizer: The model's tokenizer.
    """

    tokenizer: PreTrainedTokenizerFast

    def __call__(self, examples: list[Example]) -> dict[str, Tensor]:
        batch = pad(examples, filler_token(self.tokenizer), ("input_ids", "attention_mask", "char_ids"))
        return batch | {"labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, IGNORED)}


class TokenPrediction(Objective):
    """An objective whose loss is a softmax over the vocabulary, or over a sample of it."""

    def loss(self, model: nn.Module, inputs: Mapping[str, Tensor], step: Step) -> Tensor:
        config, device = self.model.config, self.model.device
        if config.sampled_softmax:  # one sample for all the batches of a step, so that dividing it changes nothing
            generator = torch.Generator(device).manual_seed(step.seed)
            inputs = {**inputs, "sampling_noise": torch.rand(config.vocab_size, generator=generator, device=device)}
        return super().loss(model, inputs, step)

    def mean_loss(self, batch: Mapping[str, Tensor]) -> float:
        """Return the loss of a held-out batch, over the whole vocabulary."""
        return self.model(**batch, skip_logits=True).loss.item()


class NextToken(TokenPrediction):
    continues_text: ClassVar[bool] = True
    directions: ClassVar[int] = 1

    def examples(self, store: TokenStore) -> Examples:
        return Blocks(store, self.max_length, before=[start_token(self.tokenizer)])

    def collator(self) -> LanguageModelCollator:
        return LanguageModelCollator(self.tokenizer)

    def score(self, held_out: TokenStore) -> dict[str, float]:
        """Score each token of the store once in each direction, but not the tokens added around a block."""
        nats = 0.0
        for batch in self.validation_batches(self.examples(held_out), self.collator()):
            labels = batch["labels"]
            labels[:, 0] = IGNORED
            if not self.continues_text:
                labels.scatter_(1, batch["attention_mask"].sum(1, keepdim=True) - 1, IGNORED)
            nats += self.mean_loss(batch) / self.directions * (labels != IGNORED).sum().item()
        return {
            "loss": nats / len(held_out),
            "perplexity": exponential(nats / len(held_out)),
            "word_perplexity": exponential(nats / held_out.words),
            "bits_per_byte": nats / math.log(2) / held_out.bytes,
        }
