"""ELMo's open vocabulary: a tokenizer that spells each word, and the network that reads the spelling."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers import BatchEncoding, PreTrainedTokenizerFast

from .spelling import HfpSpellingTokenizer, split_batch

# Ids below 256 are UTF-8 bytes. The markers are those of the published models.
BEGIN_TEXT, END_TEXT, BEGIN_WORD, END_WORD, FILLER = range(256, 261)


class HfpElmoTokenizer(PreTrainedTokenizerFast):
    """A word tokenizer that also returns `char_ids` [tokens, max_characters], for unknown words too."""

    model_input_names: ClassVar = ["input_ids", "token_type_ids", "attention_mask", "char_ids"]
    _auto_class = "AutoTokenizer"

    # There must be no `__init__`: transformers loads a class that has one without its tokenizer.json, silently.
    @property
    def max_characters(self) -> int:
        return self.init_kwargs.get("max_characters", 50)

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> "HfpElmoTokenizer":
        """Also from a plain tokenizer's folder, whose own list of inputs lacks `char_ids`."""
        return super().from_pretrained(*args, **{"model_input_names": cls.model_input_names} | kwargs)

    def spell(self, word: str) -> list[int]:
        """The word's bytes between its two markers, cut or filled to `max_characters`."""
        markers = {self.cls_token: [BEGIN_TEXT], self.sep_token: [END_TEXT]}
        body = markers.get(word) or list(word.encode()[: self.max_characters - 2])
        return [BEGIN_WORD, *body, END_WORD] + [FILLER] * (self.max_characters - 2 - len(body))

    def _encode_plus(
        self, text: Any, text_pair: Any = None, return_tensors: Any = None, **kwargs: Any
    ) -> BatchEncoding:
        batch = super()._encode_plus(text, text_pair, return_tensors=None, **kwargs)
        as_words = kwargs.get("is_split_into_words", False)
        inputs, batched = split_batch(text, text_pair, as_words)
        owners = batch.get("overflow_to_sample_mapping", range(len(inputs)))
        spelt = [self._spell_all(row, inputs[i], as_words) for row, i in zip(batch.encodings, owners, strict=True)]
        flat = not batched and "overflow_to_sample_mapping" not in batch
        batch["char_ids"] = spelt[0] if flat else spelt
        return batch.convert_to_tensors(return_tensors, prepend_batch_axis=flat)

    def _spell_all(self, encoding: Any, texts: Any, as_words: bool) -> list[list[int]]:
        normalizer, words = self.backend_tokenizer.normalizer, []
        for token, part, word, (start, end) in zip(
            encoding.tokens, encoding.sequence_ids, encoding.word_ids, encoding.offsets, strict=True
        ):
            if token == self.unk_token and part is not None:  # only the text still knows which word this was
                token = (texts[part][word] if as_words else texts[part])[start:end]
                token = normalizer.normalize_str(token).strip() if normalizer else token
            words.append(token)
        return [self.spell(word) for word in words]

    def _pad(self, encoded_inputs: Any, padding_side: str | None = None, **kwargs: Any) -> Any:
        padded = super()._pad(encoded_inputs, padding_side=padding_side, **kwargs)
        if "char_ids" in padded:
            spelt = list(padded["char_ids"])
            filling = [self.spell(self.pad_token)] * (len(padded["input_ids"]) - len(spelt))
            padded["char_ids"] = spelt + filling if (padding_side or self.padding_side) == "right" else filling + spelt
        return padded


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
