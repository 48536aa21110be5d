"""The objectives of stock masked and causal language models, which keep their own class and tokenizer."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.messages import UserError, log
from hf_pretrain.models.base import IGNORED, average
from hf_pretrain.pretraining.bert import MaskedLM, MaskedLMCollator
from hf_pretrain.pretraining.language_model import LanguageModelCollator, NextToken, TokenPrediction
from hf_pretrain.pretraining.objective import Blocks
from hf_pretrain.pretraining.stock_loss import Sampling, StockLoss, probe_ids
from hf_pretrain.text.corpus import VerbatimCorpus
from hf_pretrain.text.store import TokenStore
from hf_pretrain.text.tokenizer import added_around, has_whole_word_pieces
from hf_pretrain.training.batches import Collator, Example, Examples
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.method import Step
from hf_pretrain.training.recipe import Section
from hf_pretrain.training.sentence_modules import SentenceEncoder, read_encoder

_TOKENS_TO_SAMPLE_BY = 5  # of the corpus, for each of the vocabulary. Fewer do not show which tokens to draw.
_NOT_ITS_OBJECTIVE = (
    "This is a sentence encoder, and keeps its pooling. Predicting tokens is not what made its vectors good, and may "
    "well make them worse, so score it beside the original before you use it"
)


class StockObjective(TokenPrediction):
    corpus_class = VerbatimCorpus
    is_slow_to_score = True
    family: ClassVar[str]  # whose recipes continue such a model
    kind: ClassVar[str]  # of language model
    settings: ClassVar[Section]  # the `model` keys that it takes from a recipe, with their defaults

    encoder: SentenceEncoder | None = None
    log_counts: Tensor | None = None  # [vocab], by which a sampled softmax draws
    sampled = 0  # the tokens that it draws

    @classmethod
    def training_defaults(cls, config: PreTrainedConfig) -> Section:
        return {"ddp_find_unused_parameters": True}  # such as a pooler

    @classmethod
    def adapt_tokenizer(cls, tokenizer: PreTrainedTokenizerFast, config: PreTrainedConfig) -> PreTrainedTokenizerFast:
        return tokenizer

    @abstractmethod
    def require_usable(self, checkpoint: Checkpoint) -> None:
        """Refuse a model or a tokenizer that would not learn by this objective, before the corpus is read."""

    def set_up(self, start_from: Checkpoint | None) -> None:
        assert start_from is not None
        self.encoder = read_encoder(start_from)
        self.warnings = () if self.encoder is None else (_NOT_ITS_OBJECTIVE,)
        self.token_loss  # noqa: B018 (its trial run must not be a part of the first step)

    def write_beside(self, folder: Path) -> None:
        if self.encoder is not None:
            self.encoder.copy_files(folder)

    def set_token_counts(self, store: TokenStore) -> None:
        vocab_size = self.model.config.get_text_config().vocab_size  # which may exceed the tokenizer's
        self.log_counts = torch.zeros(vocab_size)
        self.log_counts[: len(store.counts)] = torch.from_numpy(np.log1p(store.counts))
        self.sampled = self.setting("sampled_softmax")
        if 0 < self.sampled <= vocab_size // 2 and len(store) < _TOKENS_TO_SAMPLE_BY * vocab_size:
            log.info("The corpus is small for this vocabulary, so the softmax is over all of it, and not a sample.")
            self.sampled = 0

    @cached_property
    def token_loss(self) -> StockLoss:
        return StockLoss(self.model, self.tokenizer)

    def setting(self, name: str) -> Any:
        return getattr(self.model.config, name, self.settings[name])

    def targets(self, labels: Tensor) -> Tensor:
        """Return the token that each position is to predict."""
        return labels

    def count_labels(self, model: PreTrainedModel, inputs: Mapping[str, Tensor]) -> Tensor:
        return (self.targets(inputs["labels"]) != IGNORED).sum()

    def loss(self, model: nn.Module, inputs: Mapping[str, Tensor], step: Step) -> Tensor:
        sampling, device = None, self.model.device
        if self.log_counts is not None and self.sampled:
            generator = torch.Generator(device).manual_seed(step.seed)
            noise = torch.rand(len(self.log_counts), generator=generator, device=device)
            sampling = Sampling(self.log_counts.to(device), self.sampled, noise)
        total = self.token_loss(model, inputs, self.targets(inputs["labels"]), sampling)
        return average(total, self.count_labels(self.model, inputs), step.num_items_in_batch)

    def mean_loss(self, batch: Mapping[str, Tensor]) -> float:
        total = self.token_loss(self.model, batch, self.targets(batch["labels"]))
        return total.item() / max(int(self.count_labels(self.model, batch)), 1)


class StockMaskedLM(StockObjective, MaskedLM):
    auto_class = "AutoModelForMaskedLM"
    family, kind = "bert", "masked"
    settings: ClassVar[Section] = {"mask_rate": 0.15, "mask_whole_words": False, "sampled_softmax": 0}
    predicts_next_sentence = False

    def require_usable(self, checkpoint: Checkpoint) -> None:
        self.collator()  # which checks the tokenizer

    def blocks(self, store: TokenStore) -> Examples:
        return Blocks(store, self.max_length, *added_around(self.tokenizer))

    def collator(self) -> MaskedLMCollator:
        if self.setting("mask_whole_words") and not has_whole_word_pieces(self.tokenizer.backend_tokenizer):
            raise UserError("model.mask_whole_words needs a WordPiece tokenizer. Leave it false for this one.")
        return MaskedLMCollator(self.tokenizer, self.setting("mask_rate"), self.setting("mask_whole_words"))

    def run_collator(self) -> Collator:
        return self.collator()


class _Continuations(Blocks):
    """Each block has the token before it as its context, since most begin in the middle of a text."""

    def __getitem__(self, index: Any) -> Any:
        span = self.span(index)
        return {
            "input_ids": np.concatenate([self.before, self.store.tokens[[span.start - 1]], self.store.tokens[span]])
        }


@dataclass
class _ContinuationCollator(LanguageModelCollator):
    context: int  # the tokens that begin an example, and are not predicted

    def __call__(self, examples: list[Example]) -> dict[str, Tensor]:
        batch = super().__call__(examples)
        batch["labels"][:, : self.context] = IGNORED
        return batch


class StockNextToken(StockObjective, NextToken):
    auto_class = "AutoModelForCausalLM"
    family, kind = "gpt", "causal"
    settings: ClassVar[Section] = {"sampled_softmax": 0}

    @torch.no_grad()
    def require_usable(self, checkpoint: Checkpoint) -> None:
        """Refuse a model that reads ahead, as some do that transformers lists as causal. It would learn to copy."""
        ids = probe_ids(self.model, self.tokenizer)
        changed = torch.cat([ids[:, :-1], ids[:, :1]], dim=1)
        usual, other = (self.model(input_ids=each)[0][:, :-1] for each in (ids, changed))
        if (usual - other).abs().max() > 1e-4 * usual.abs().max():
            raise UserError(f"{checkpoint} reads the tokens after the one that it predicts, so it cannot be continued.")

    @cached_property
    def opening(self) -> list[int]:
        return added_around(self.tokenizer)[0]

    def examples(self, store: TokenStore) -> Examples:
        return _Continuations(store, self.max_length - 1, self.opening)

    def collator(self) -> _ContinuationCollator:
        return _ContinuationCollator(self.tokenizer, context=len(self.opening) + 1)

    def targets(self, labels: Tensor) -> Tensor:
        return F.pad(labels[:, 1:], (0, 1), value=IGNORED)
