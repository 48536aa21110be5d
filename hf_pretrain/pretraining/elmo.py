"""ELMo predicts the next token and the previous one, from ids or from spellings."""

from typing import Any, ClassVar

import numpy as np
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedTokenizerFast

from hf_pretrain.messages import UserError
from hf_pretrain.models.characters import HfpElmoTokenizer
from hf_pretrain.pretraining.language_model import NextToken
from hf_pretrain.pretraining.objective import Blocks
from hf_pretrain.text.store import TokenStore
from hf_pretrain.text.tokenizer import our_fields
from hf_pretrain.training.batches import Examples
from hf_pretrain.training.recipe import Section


class SpeltBlocks(Blocks):
    """A word outside the vocabulary is predicted as the unknown token, but read with its own spelling."""

    def __init__(self, store: TokenStore, length: int, tokenizer: HfpElmoTokenizer) -> None:
        super().__init__(store, length, [tokenizer.cls_token_id], [tokenizer.sep_token_id])
        self.known = len(tokenizer)
        self.unknown = tokenizer.unk_token_id
        words = [*tokenizer.convert_ids_to_tokens(list(range(self.known))), *store.unknown_words]
        self.spellings = np.array([tokenizer.spell(word) for word in words], np.int16)

    def __getitem__(self, index: Any) -> Any:
        return self.spell(super().__getitem__(index)["input_ids"])

    def spell(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        return {"input_ids": np.where(ids < self.known, ids, self.unknown), "char_ids": self.spellings[ids]}


class BothDirections(NextToken):
    continues_text: ClassVar[bool] = False
    directions: ClassVar[int] = 2

    @classmethod
    def tokenizer_defaults(cls, config: PreTrainedConfig) -> Section:
        return {"kind": "closed"} if config.token_input == "characters" else {}

    @classmethod
    def adapt_tokenizer(cls, tokenizer: PreTrainedTokenizerFast, config: PreTrainedConfig) -> PreTrainedTokenizerFast:
        tokenizer = super().adapt_tokenizer(tokenizer, config)
        if config.token_input == "table":
            return tokenizer
        return HfpElmoTokenizer(
            tokenizer_object=tokenizer.backend_tokenizer,
            max_characters=config.max_characters,
            **tokenizer.special_tokens_map,
            **our_fields(tokenizer),
        )

    def examples(self, store: TokenStore) -> Examples:
        if self.model.config.token_input == "characters":
            if getattr(self.tokenizer, "max_characters", None) != (length := self.model.config.max_characters):
                raise UserError(
                    f"This ELMo reads {length} characters of each word, and its tokenizer must spell as many: "
                    f"load it with HfpElmoTokenizer.from_pretrained(folder, max_characters={length})."
                )
            return SpeltBlocks(store, self.max_length, self.tokenizer)
        return Blocks(store, self.max_length, [self.tokenizer.cls_token_id], [self.tokenizer.sep_token_id])

    def target_counts(self, store: TokenStore) -> Tensor:
        counts = super().target_counts(store)
        blocks = len(store) // (self.max_length - 2)
        counts[[self.tokenizer.cls_token_id, self.tokenizer.sep_token_id]] += blocks // 2  # each ends one direction
        return counts
