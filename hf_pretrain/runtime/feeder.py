"""What every feeder shares. It encodes rows as a model's inputs, and puts the outputs back in the rows' order."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Generic

import numpy as np

from . import chinese
from .inputs import Counts, Features, Inputs, PackedInputs, Place
from .kinds import Answers, Logits
from .look_up import LookUp
from .rows import Row
from .settings import AnswerSettings
from .tokenizing import Tokenizing

# For each `Inputs`, its places and each input's output.
Outputs = list[tuple[Sequence[Place], Sequence[np.ndarray] | np.ndarray]]

_CHARACTERS_PER_TOKEN = 16  # more than any ordinary text has
_SPARE_TOKENS = 256  # enough for a word that a cut has changed


class Feeder(ABC, Generic[Row]):
    """A tokenizer, as one kind of head reads through it."""

    def __init__(self, settings: AnswerSettings, tokenizing: Tokenizing, max_length: int) -> None:
        self.settings, self.tokenizing, self.max_length = settings, tokenizing, max_length
        self.segment = chinese.segmenter(tokenizing.facts.segmenter)

    @abstractmethod
    def inputs(self, rows: list[Row]) -> Iterator[Inputs]:
        """Encode rows to predict. Those of long rows come a part at a time, so that memory stays level."""

    @abstractmethod
    def by_row(self, task: Answers[Row], rows: list[Row], outputs: Outputs) -> Logits:
        """Join the model's outputs for the `inputs` of rows, into the form that their task decodes."""

    @property
    def truncation(self) -> str:
        return f"were cut to fit {self.max_length} tokens (data.max_length)"

    def count(self, features: Sequence[Features], truncated: int = 0, texts: Sequence[str] = ()) -> Counts:
        """Count the unknown tokens of some inputs. `texts` are those that they were made from."""
        facts = self.tokenizing.facts
        if isinstance(features, PackedInputs):
            ids = features.ids
        else:
            ids = np.concatenate([np.empty(0, np.int32), *(item["input_ids"] for item in features)])
        found = chinese.census("\n".join(texts[:200])) if facts.expects_spaces else None
        return Counts(
            truncated,
            self.truncation if truncated else "",
            int(np.count_nonzero(ids == facts.unknown_id)),
            len(ids) - len(features) * self._added_tokens,
            found is not None and found.unsegmented and found.fraction > 0.1,
        )

    @cached_property
    def _added_tokens(self) -> int:
        return self.tokenizing.backend().num_special_tokens_to_add(False)

    @cached_property
    def look_up(self) -> LookUp | None:
        """A quicker way to the inputs of single texts, where the tokenizer allows it."""
        return LookUp(self.tokenizing, self.tokenizable) if self.tokenizing.facts.splits_at_spaces else None

    def tokenizable(self, chunk: str) -> str:
        """Return what is tokenised for a chunk of text between two spaces."""
        return chunk

    def shortened(self, texts: list[str], room: int) -> list[str]:
        """Return each text up to the end of its first `room` tokens."""
        shortened = self.clipped(texts)
        long = [i for i, text in enumerate(shortened) if len(text.encode()) > room]  # a token is a byte at least
        for i, encoding in zip(long, self.tokenizing.untruncated([shortened[i] for i in long]), strict=True):
            if len(encoding) > room:
                shortened[i] = texts[i][: encoding.offsets[room][0]]
        return shortened

    def clipped(self, texts: list[str]) -> list[str]:
        """Cut each very long text to well over `max_length` tokens, so that the rest costs nothing."""
        size = _CHARACTERS_PER_TOKEN * (self.max_length + _SPARE_TOKENS)
        return [text if len(text) <= size else self._clipped(text, size) for text in texts]

    def _clipped(self, text: str, size: int) -> str:
        while size < len(text) and self.tokenizing.facts.truncation_side == "right":
            if len(self.tokenizing.untruncated([text[:size]])[0]) > self.max_length + _SPARE_TOKENS:
                return text[:size]
            size *= 4
        return text
