"""A model's inputs through the token cache. Between two spaces, tokens and spelling owe nothing to the neighbours."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, chain

import numpy as np
from tokenizers import models
from transformers import BatchEncoding, PreTrainedTokenizerFast

from hf_pretrain.encoding.inputs import Features
from hf_pretrain.runtime.token_cache import TokenCache
from hf_pretrain.text.chunks import split_words
from hf_pretrain.text.tokenizer import plain_backend

_PLAIN_INPUTS = {"input_ids", "token_type_ids", "attention_mask"}
_CACHED_BYTES = 32 << 20


class PackedInputs(Sequence[Features]):
    """Several inputs end to end, with no padding. A token is a row: its id, and all else that the tokenizer gives."""

    def __init__(self, tokens: np.ndarray, lengths: np.ndarray, columns: Mapping[str, int | slice | None]) -> None:
        self.tokens = tokens  # [tokens, width]
        self.lengths = lengths  # [inputs]
        self.columns = columns  # where each input of the model lies in a row; None for one that is all zeros

    @property
    def ids(self) -> np.ndarray:
        return self.tokens[:, self.columns["input_ids"]]

    @cached_property
    def _bounds(self) -> list[int]:
        return [0, *self.lengths.cumsum().tolist()]

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> Features:  # type: ignore[override]
        own = self.tokens[self._bounds[index] : self._bounds[index + 1]]
        return {name: np.zeros(len(own), np.int32) if at is None else own[:, at] for name, at in self.columns.items()}


def splits_at_spaces(tokenizer: PreTrainedTokenizerFast) -> bool:
    """Tell whether a text's tokens are those of its parts between spaces, inside a template that is never empty."""
    backend = tokenizer.backend_tokenizer
    return (
        isinstance(backend.model, models.WordPiece | models.WordLevel)
        and split_words(backend, "a b") == ["a", "b"]
        and tokenizer.truncation_side == "right"
        and tokenizer.num_special_tokens_to_add() > 0
        and " " not in "".join(backend.get_vocab())
    )


class LookUp:
    """Gives single texts the inputs that a tokenizer gives them, if it `splits_at_spaces`.

    `as_text` gives what is tokenised for a chunk.
    """

    def __init__(
        self, tokenizer: PreTrainedTokenizerFast, split_special_tokens: bool, as_text: Callable[[str], str] = str
    ) -> None:
        self.tokenizer, self.as_text = tokenizer, as_text
        self.backend = plain_backend(tokenizer)
        self.backend.encode_special_tokens = split_special_tokens
        self.cache = TokenCache(_CACHED_BYTES)
        self.is_plain = _PLAIN_INPUTS.issuperset(tokenizer.model_input_names)
        probe = tokenizer(["a"], return_attention_mask=False)
        self.columns: dict[str, int | slice | None] = {}
        self.width = 0
        for name, [[first, *_]] in probe.items():
            if name == "token_type_ids":
                self.columns[name] = None
                continue
            size = len(first) if isinstance(first, list) else 1
            self.columns[name] = slice(self.width, self.width + size) if isinstance(first, list) else self.width
            self.width += size
        position, tokens = probe.sequence_ids(0).index(0), self._rows(probe, 0).astype(np.int32)
        self.opening, self.closing = tokens[:position].tobytes(), tokens[position + 1 :].tobytes()

    def encode(self, texts: list[list[str]], max_length: int) -> tuple[PackedInputs, list[int]]:
        """Return the inputs of `texts`, each given as its chunks, and the numbers of those that were cut to fit."""
        self.cache.make_room()
        self.cache.add(list(set(chain.from_iterable(texts)).difference(self.cache.tokens)), self._tokenize)
        look_up, token_bytes = self.cache.tokens.__getitem__, 4 * self.width
        bodies = [b"".join(map(look_up, chunks)) for chunks in texts]
        added = len(self.opening) + len(self.closing)
        room = token_bytes * max_length - added
        if cut := [i for i, body in enumerate(bodies) if len(body) > room]:
            bodies = [body[:room] for body in bodies]
        joined = bytearray().join([self.opening, (self.closing + self.opening).join(bodies), self.closing])
        lengths = np.array([(len(body) + added) // token_bytes for body in bodies])
        return PackedInputs(np.frombuffer(joined, np.int32).reshape(-1, self.width), lengths, self.columns), cut

    def positions(self, chunks: list[str]) -> list[int]:
        """Return the position of each chunk's first token, in a text that has just been encoded."""
        sizes = map(len, [self.opening, *map(self.cache.tokens.__getitem__, chunks)][:-1])
        return [end // (4 * self.width) for end in accumulate(sizes)]

    def _tokenize(self, groups: list[list[str]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        groups = [list(map(self.as_text, group)) for group in groups]
        if self.is_plain:  # the backend alone is much quicker
            for encoding in self.backend.encode_batch(groups, is_pretokenized=True, add_special_tokens=False):
                yield np.array(encoding.ids, np.int32), np.array(encoding.word_ids, np.int32)
            return
        options = {"add_special_tokens": False, "split_special_tokens": self.backend.encode_special_tokens}
        encoded = self.tokenizer(groups, is_split_into_words=True, **options, verbose=False)
        for group in range(len(groups)):
            yield self._rows(encoded, group), np.array(encoded.word_ids(group), np.int32)

    def _rows(self, encoded: BatchEncoding, text: int) -> np.ndarray:
        """Return [tokens, width] for one of the encoded texts."""
        return np.column_stack([encoded[name][text] for name, at in self.columns.items() if at is not None])
