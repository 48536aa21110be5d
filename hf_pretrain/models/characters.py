"""ELMo's open vocabulary: a tokenizer that spells each word, and the network that reads the spelling."""

from typing import ClassVar

import torch
from tokenizers import Encoding
from torch import Tensor, nn

from .letters import FILLER, Characters, Texts
from .spelling import HfpSpellingTokenizer
from .tokenizer_columns import Column, ColumnTokenizer


class HfpElmoTokenizer(ColumnTokenizer):
    """A word tokenizer that also returns `char_ids` [tokens, max_characters], for unknown words too."""

    model_input_names: ClassVar = ["input_ids", "token_type_ids", "attention_mask", "char_ids"]

    @property
    def max_characters(self) -> int:
        return self.init_kwargs.get("max_characters", 50)

    @property
    def characters(self) -> Characters:
        return Characters(self.max_characters, self.cls_token, self.sep_token, self.unk_token)

    def spell(self, word: str) -> list[int]:
        """Return the word's bytes between its two markers, cut or filled to `max_characters`."""
        return self.characters.spell(word)

    def extra_columns(self) -> dict[str, Column]:
        return super().extra_columns() | {"char_ids": Column(self._spell_all, self.spell(self.pad_token))}

    def _spell_all(self, encoding: Encoding, texts: Texts) -> list[list[int]]:
        return self.characters.spell_tokens(encoding, texts, self.backend_tokenizer.normalizer)


class HfpElmoSpellingTokenizer(HfpElmoTokenizer, HfpSpellingTokenizer):
    """For a tagger on such an ELMo, whose `char_ids` may be of the lower-cased word."""

    model_input_names: ClassVar = [*HfpElmoTokenizer.model_input_names, "spelling_ids"]


class Highway(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.transform, self.gate = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, inputs: Tensor) -> Tensor:
        gate = self.gate(inputs).sigmoid()
        return gate * self.transform(inputs).relu() + (1 - gate) * inputs


class CharacterEncoder(nn.Module):
    """Convolutions over a word's bytes, max-pooled, then highway layers and a projection."""

    def __init__(self, char_size: int, filters: list[list[int]], highway_layers: int, width: int) -> None:
        super().__init__()
        features = sum(count for _, count in filters)
        self.characters = nn.Embedding(FILLER + 1, char_size)
        self.convolutions = nn.ModuleList(nn.Conv1d(char_size, count, size) for size, count in filters)
        self.highways = nn.Sequential(*(Highway(features) for _ in range(highway_layers)))
        self.projection = nn.Linear(features, width)

    def forward(self, char_ids: Tensor) -> Tensor:
        """[..., characters] -> [..., width]."""
        spellings = self.characters(char_ids.reshape(-1, char_ids.shape[-1])).mT  # [words, char_size, characters]
        features = torch.cat([convolution(spellings).amax(-1) for convolution in self.convolutions], dim=-1).relu()
        return self.projection(self.highways(features)).unflatten(0, char_ids.shape[:-1])
