"""A tokenizer without transformers. Nothing in it changes between calls, so threads can share it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
from tokenizers import Encoding, Tokenizer

from .inputs import Features
from .letters import NO_WORD, Characters, Texts, spell_tokens


@dataclass(frozen=True)
class TokenizerFacts:
    """All that decides a model's inputs, beside tokenizer.json."""

    inputs: list[str]  # of the model, less the attention mask
    pad_id: int
    unknown_id: int  # -1 if any word can be read
    split_special_tokens: bool  # whether a [SEP] in the data is text
    truncation_side: str
    splits_at_spaces: bool  # whether a text's tokens are those of its parts between spaces, in a template
    segmenter: str | None  # of Chinese
    expects_spaces: bool  # between Chinese words
    characters: Sequence[int | str] | None  # the fields of `Characters`, for `char_ids`
    letter_pattern: str | None = None  # of the letters that a tagger's tokenizer sets apart


class Truncation(NamedTuple):
    max_length: int
    stride: int = 0
    strategy: str = "longest_first"


class Tokenizing:
    def __init__(self, saved: str, facts: TokenizerFacts) -> None:
        self.saved, self.facts = saved, facts  # the first is the text of tokenizer.json
        self._backends: dict[Truncation | None, Tokenizer] = {}

    def __reduce__(self) -> tuple[type["Tokenizing"], tuple[str, TokenizerFacts]]:
        return Tokenizing, (self.saved, self.facts)  # a backend's own pickle forgets `encode_special_tokens`

    def backend(self, truncation: Truncation | None = None) -> Tokenizer:
        """Return the Rust tokenizer that truncates so. That is a setting of the tokenizer, and not of a call."""
        if truncation not in self._backends:
            backend = Tokenizer.from_str(self.saved)
            backend.encode_special_tokens = self.facts.split_special_tokens
            backend.no_padding()
            backend.no_truncation()
            if truncation:
                backend.enable_truncation(**truncation._asdict(), direction=self.facts.truncation_side)
            self._backends[truncation] = backend
        return self._backends[truncation]

    def untruncated(self, texts: list[str]) -> list[Encoding]:
        """Return the texts' own tokens, with nothing added."""
        return self.backend().encode_batch(texts, add_special_tokens=False) if texts else []

    def column(self, name: str, encoding: Encoding, texts: Texts) -> np.ndarray:
        """Return one of the model's inputs for each token of an encoding, which was made of `texts`."""
        if name == "spelling_ids":
            rows, width = spell_tokens(encoding, texts, self.facts.letter_pattern), len(NO_WORD)
        elif name == "char_ids":
            characters = Characters(*self.facts.characters or ())
            rows, width = characters.spell_tokens(encoding, texts, self.backend().normalizer), characters.width
        else:
            return np.array(encoding.ids if name == "input_ids" else encoding.type_ids, np.int32)
        return np.fromiter(chain.from_iterable(rows), np.int32).reshape(-1, width)

    def features(self, encoding: Encoding, texts: Texts) -> Features:
        """Return one input. One with no tokens at all gets a filler, so that it still has a result."""
        if not len(encoding):
            encoding.pad(1, pad_id=self.facts.pad_id)
        return {name: self.column(name, encoding, texts) for name in self.facts.inputs}


def with_overflows(encodings: list[Encoding]) -> Iterator[tuple[int, Encoding]]:
    """Yield every window of each truncated encoding, after that encoding's number."""
    return ((number, each) for number, first in enumerate(encodings) for each in (first, *first.overflowing))
