"""BERT fills in masked tokens and, if its config asks, tells the next sentence from a random one."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from hf_pretrain.messages import UserError, log
from hf_pretrain.models.base import IGNORED
from hf_pretrain.pretraining.language_model import TokenPrediction
from hf_pretrain.pretraining.sentence_pairs import NEARLY_ALL, CutBlocks, SentencePairs
from hf_pretrain.text.store import TokenStore, filler_token
from hf_pretrain.training.batches import Collator, Example, Examples, pad

_DEFAULT_TOKENS, _MOST_EPOCHS = 10_000_000, 8
_COLUMNS = ("input_ids", "attention_mask", "token_type_ids", "is_random_next")


class MaskedLMCollator:
    """Masks BERT's batches afresh at each call. Of the chosen tokens 80% become `[MASK]`, 10% random, and 10% stay.

    Args:
        tokenizer: The model's tokenizer.
        mask_rate: The share of the tokens that are chosen.
        mask_whole_words: Whether to choose a word whole or not at all. Words are told by an example's `word_ids` if it
            has them, which is the only way for Chinese that is tokenised by character; otherwise by their `##`.
    """

    def __init__(
        self, tokenizer: PreTrainedTokenizerFast, mask_rate: float = 0.15, mask_whole_words: bool = False
    ) -> None:
        if tokenizer.mask_token_id is None:
            raise UserError("The tokenizer has no mask token. Name one as mask_token in its tokenizer_config.json.")
        self.tokenizer = tokenizer
        self.mask_rate = mask_rate
        self.whole_words = mask_whole_words
        tokens = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
        self._continues = torch.tensor([(token or "").startswith("##") for token in tokens])
        self._ordinary = torch.ones(len(tokens), dtype=torch.bool)
        self._ordinary[tokenizer.all_special_ids] = False
        self._replacements = self._ordinary.nonzero()[:, 0]

    def __call__(self, examples: list[Example]) -> dict[str, Tensor]:
        batch = pad(examples, filler_token(self.tokenizer), _COLUMNS)
        ids = batch["input_ids"]
        if "seed" in examples[0]:
            seeded = [np.random.default_rng(example["seed"]).random((ids.shape[1], 3)) for example in examples]
            draws = torch.from_numpy(np.stack(seeded))
        else:
            draws = torch.rand(*ids.shape, 3, dtype=torch.float64)
        choice, fate, pick = draws.unbind(-1)  # uniform numbers, [batch, tokens] each
        chosen = choice < self.mask_rate
        if self.whole_words:  # each token takes the draw of its word's number
            starts = ~self._continues[ids]
            for row, example in zip(starts, examples, strict=True):
                if "word_ids" in example:
                    words = np.asarray(example["word_ids"], float)  # None, at a special token, becomes NaN
                    row[1 : len(words)] = torch.from_numpy(words[1:] != words[:-1])
            chosen = chosen.gather(1, (starts.cumsum(1) - 1).clamp(min=0))
        chosen &= self._ordinary[ids] & batch["attention_mask"].bool()
        random_ids = self._replacements[(pick * len(self._replacements)).long()]
        random_or_kept = torch.where(fate < 0.9, random_ids, ids)
        corrupted = torch.where(fate < 0.8, self.tokenizer.mask_token_id, random_or_kept)
        return batch | {"input_ids": torch.where(chosen, corrupted, ids), "labels": ids.masked_fill(~chosen, IGNORED)}


def _with_scored_positions(collator: Collator, examples: list[Example]) -> dict[str, Tensor]:
    """Collate, and list the positions to score, filled up with unlabelled ones so that the same few sizes recur."""
    batch = collator(examples)
    unlabelled = batch["labels"].flatten() == IGNORED
    labelled = int((~unlabelled).sum())
    multiple = max(len(unlabelled) // 128, 1)
    rounded_up = multiple * math.ceil(labelled / multiple)
    return batch | {"scored": unlabelled.argsort(stable=True)[:rounded_up]}


class MaskedLM(TokenPrediction):
    dropped_next_sentence = False

    @classmethod
    def default_epochs(cls, tokens: int) -> float:
        """Take as many epochs as fit in some minutes. New masks make old text new, so more of them pay."""
        return float(min(max(3, round(_DEFAULT_TOKENS / tokens)), _MOST_EPOCHS))

    @property
    def predicts_next_sentence(self) -> bool:
        return self.model.config.next_sentence and not self.dropped_next_sentence

    def can_pair_sentences(self, store: TokenStore) -> bool:
        return SentencePairs(store, self.max_length, self.tokenizer).coverage() >= NEARLY_ALL

    def drop_next_sentence(self) -> None:
        """Train by masking alone. The other task's weights stay as they are, since fine-tuning uses the pooler."""
        log.info("Too few documents have several sentences, so training goes on without next-sentence prediction.")
        self.dropped_next_sentence = True
        for layer in (self.model.pooler, self.model.next_sentence):
            layer.requires_grad_(False)  # or several processes would wait for their gradients

    def blocks(self, store: TokenStore) -> Examples:
        """Return the examples for masking alone."""
        return CutBlocks(store, self.max_length, self.tokenizer)

    def examples(self, store: TokenStore) -> Examples:
        if not self.predicts_next_sentence:
            return self.blocks(store)
        pairs = SentencePairs(store, self.max_length, self.tokenizer)
        pairs.require_enough()
        return pairs

    def collator(self) -> MaskedLMCollator:
        return MaskedLMCollator(self.tokenizer, self.model.config.mask_rate, self.model.config.mask_whole_words)

    def run_collator(self) -> Collator:
        return partial(_with_scored_positions, self.collator())

    def score(self, held_out: TokenStore) -> dict[str, float]:
        """Score at 15% by piece with the same masks, however the model trains. There is no perplexity to give."""
        collator, blocks = MaskedLMCollator(self.tokenizer), self.blocks(held_out)
        nats, count = 0.0, 0
        for _ in range(100):  # one epoch, unless the text is so short that nothing was chosen
            for batch in self.validation_batches(blocks, collator):
                chosen = int((batch["labels"] != IGNORED).sum())
                nats += self.mean_loss(batch) * chosen
                count += chosen
            if count:
                break
        metrics = {"loss": nats / count if count else float("nan")}
        if self.predicts_next_sentence and len(pairs := SentencePairs(held_out, self.max_length, self.tokenizer)):
            correct = 0
            for batch in self.validation_batches(pairs, collator):
                guesses = self.model(**batch, skip_logits=True).next_sentence_logits.argmax(-1)
                correct += int((guesses == batch["is_random_next"]).sum())
            metrics["next_sentence_accuracy"] = correct / len(pairs)
        return metrics
