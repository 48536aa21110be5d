"""ELMo's open vocabulary: a tokenizer that spells each word, and the network that reads the spelling."""

from typing import ClassVar

import torch
from tokenizers import Encoding
from torch import Tensor, nn

from .spelling import HfpSpellingTokenizer
from .tokenizer_columns import Column, ColumnTokenizer, Texts

# Ids below 256 are UTF-8 bytes. The markers are those of the published models.
BEGIN_TEXT, END_TEXT, BEGIN_WORD, END_WORD, FILLER = range(256, 261)


class HfpElmoTokenizer(ColumnTokenizer):
    """A word tokenizer that also returns `char_ids` [tokens, max_characters], for unknown words too."""

    model_input_names: ClassVar = ["input_ids", "token_type_ids", "attention_mask", "char_ids"]

    @property
    def max_characters(self) -> int:
        return self.init_kwargs.get("max_characters", 50)

    def spell(self, word: str) -> list[int]:
        """Return the word's bytes between its two markers, cut or filled to `max_characters`."""
        markers = {self.cls_token: [BEGIN_TEXT], self.sep_token: [END_TEXT]}
        body = markers.get(word) or list(word.encode()[: self.max_characters - 2])
        return [BEGIN_WORD, *body, END_WORD] + [FILLER] * (self.max_characters - 2 - len(body))

    def extra_columns(self) -> dict[str, Column]:
        return super().extra_columns() | {"char_ids": Column(self._spell_all, self.spell(self.pad_token))}

    def _spell_all(self, encoding: Encoding, texts: Texts) -> list[list[int]]:
        normalizer, words = self.backend_tokenizer.normalizer, []
        for token, part, word, (start, end) in zip(
            encoding.tokens, encoding.sequence_ids, encoding.word_ids, encoding.offsets, strict=True
        ):
            if token == self.unk_token and part is not None:  # only the text still knows which word this was
                text = texts[part]
                token = (text if isinstance(text, str) else text[word or 0])[start:end]
                token = normalizer.normalize_str(token).strip() if normalizer else token
            words.append(token)
        return [self.spell(word) for word in words]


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
