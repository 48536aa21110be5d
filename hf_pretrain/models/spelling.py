"""A tokenizer that also says how each word was spelt, which lower-casing and unknown tokens would hide."""

from typing import ClassVar

from tokenizers import Encoding

from .letters import NO_WORD, Texts, spell_tokens
from .tokenizer_columns import Column, ColumnTokenizer


class HfpSpellingTokenizer(ColumnTokenizer):
    """Also returns `spelling_ids` [tokens, features]. The tokens stay those of the backbone."""

    model_input_names: ClassVar = ["input_ids", "token_type_ids", "attention_mask", "spelling_ids"]

    def extra_columns(self) -> dict[str, Column]:
        return super().extra_columns() | {"spelling_ids": Column(self._spelling_ids, list(NO_WORD))}

    def _spelling_ids(self, encoding: Encoding, texts: Texts) -> list[list[int]]:
        return list(map(list, spell_tokens(encoding, texts, self.init_kwargs.get("letter_pattern"))))
