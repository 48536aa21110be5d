"""Tokenising by look-up. Where no token spans a space, what lies between two spaces needs tokenising only once."""

from collections.abc import Iterable
from itertools import chain, pairwise
from typing import NamedTuple, Self

import numpy as np
from tokenizers import models
from transformers import PreTrainedTokenizerFast

from hf_pretrain.text.chunks import split_words
from hf_pretrain.text.tokenizer import plain_backend

_PLAIN_INPUTS = {"input_ids", "token_type_ids", "attention_mask"}
_CACHED_BYTES = 16 << 20
_BYTES_PER_ENTRY = 120  # beside its characters and ids
_CHUNKS_PER_GROUP = 500  # given to the tokenizer as the words of one text
_ID_BYTES = 4  # int32


class PackedTokens(NamedTuple):
    """Several inputs end to end, with no padding."""

    ids: np.ndarray  # [tokens]
    lengths: np.ndarray  # [inputs]


def splits_at_spaces(tokenizer: PreTrainedTokenizerFast) -> bool:
    """Whether a text's tokens are those of its parts between spaces, inside a template that is never empty."""
    backend = tokenizer.backend_tokenizer
    return (
        isinstance(backend.model, models.WordPiece | models.WordLevel)
        and split_words(backend, "a b") == ["a", "b"]
        and tokenizer.truncation_side == "right"
        and tokenizer.num_special_tokens_to_add() > 0
        and " " not in "".join(backend.get_vocab())
    )


class TokenCache:
    """Gives single texts the `input_ids` that the tokenizer gives them."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast, split_special_tokens: bool) -> None:
        self.backend = plain_backend(tokenizer)
        self.backend.encode_special_tokens = split_special_tokens
        probe = self.backend.encode("a")
        position = probe.sequence_ids.index(0)
        self.opening = np.array(probe.ids[:position], np.int32).tobytes()
        self.closing = np.array(probe.ids[position + 1 :], np.int32).tobytes()
        self.ids: dict[str, bytes] = {}
        self.size = 0  # in bytes, roughly

    @classmethod
    def of(cls, tokenizer: PreTrainedTokenizerFast, split_special_tokens: bool = True) -> Self | None:
        """None for a tokenizer whose output cannot be put together in this way."""
        is_plain = _PLAIN_INPUTS.issuperset(tokenizer.model_input_names)
        return cls(tokenizer, split_special_tokens) if is_plain and splits_at_spaces(tokenizer) else None

    def encode(self, texts: list[str], max_length: int) -> tuple[PackedTokens, int]:
        """The texts' tokens, and how many texts were cut to `max_length`."""
        if self.size > _CACHED_BYTES:
            self.ids.clear()
            self.size = 0
        chunked = [text.split(" ") for text in texts]  # other white space is for the tokenizer to judge
        self._add(set(chain.from_iterable(chunked)).difference(self.ids))
        look_up = self.ids.__getitem__
        bodies = [b"".join(map(look_up, chunks)) for chunks in chunked]
        added = len(self.opening) + len(self.closing)
        room = _ID_BYTES * max_length - added
        truncated = sum(len(body) > room for body in bodies)
        if truncated:
            bodies = [body[:room] for body in bodies]
        joined = self.opening + (self.closing + self.opening).join(bodies) + self.closing
        lengths = np.array([(len(body) + added) // _ID_BYTES for body in bodies])
        return PackedTokens(np.frombuffer(joined, np.int32), lengths), truncated

    def _add(self, new: Iterable[str]) -> None:
        if not (chunks := list(new)):
            return
        groups = [chunks[start : start + _CHUNKS_PER_GROUP] for start in range(0, len(chunks), _CHUNKS_PER_GROUP)]
        encodings = self.backend.encode_batch(groups, is_pretokenized=True, add_special_tokens=False)
        for group, encoding in zip(groups, encodings, strict=True):
            ids = np.array(encoding.ids, np.int32).tobytes()
            bounds = _ID_BYTES * np.array(encoding.word_ids, np.int32).searchsorted(np.arange(len(group) + 1))
            self.ids.update(zip(group, (ids[start:end] for start, end in pairwise(bounds.tolist())), strict=True))
            self.size += len(ids) + sum(map(len, group)) + _BYTES_PER_ENTRY * len(group)
