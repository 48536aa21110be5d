"""Classifying a long text on all of it: cutting it into windows, and joining their logits into one answer."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from tokenizers import Encoding

_SECTION = 1 << 15  # characters that are tokenised at once, so that memory stays level
_OPENING_WEIGHT = 0.25  # of what sets the first window apart: training reads that one, and titles are there
_WORD_TOKENS = 6  # how far a cut moves to reach the start of a word


class TokenizedText(NamedTuple):
    """A text, and the places at which it can be cut."""

    text: str
    cuts: np.ndarray  # [tokens + 1] the character at which each token begins, its leading space included
    opens_word: np.ndarray  # [tokens + 1]

    @classmethod
    def of(cls, text: str, encode: Callable[[str], Encoding]) -> "TokenizedText":
        cuts, opens_word = [np.zeros(1, int)], []
        for start in range(0, len(text), _SECTION):
            encoding = encode(text[start : start + _SECTION])
            cuts.append(start + np.array([end for _, end in encoding.offsets], int))
            opens_word.append(np.diff(np.array(encoding.word_ids, int), prepend=-1) != 0)
        return cls(text, np.concatenate(cuts), np.concatenate([*opens_word, [True]]))

    @property
    def tokens(self) -> int:
        return len(self.cuts) - 1

    def window(self, start: int, size: int) -> str:
        """Return the text of about `size` tokens from the token `start` on, in whole words."""
        tokens = start, min(start + size, self.tokens)
        first, last = (self.cuts[token + self.opens_word[token : token + _WORD_TOKENS].argmax()] for token in tokens)
        return self.text[first:last]


def windows_of(texts: list[TokenizedText], room: int, stride: int) -> Iterator[list[str]]:
    """Yield evenly spaced windows over a text or a pair, from its very start to its very end.

    Args:
        texts: One text, or the two of a pair. A short one is whole in each window, and two long ones move together.
        room: The number of tokens that a window holds of them all.
        stride: The least number of tokens that neighbouring windows share, up to half of a window.
    """
    sizes = [room]
    if len(texts) == 2:
        first = min(texts[0].tokens, max(room // 2, room - texts[1].tokens))
        sizes = [first, room - first]
    beyond = [max(text.tokens - size, 0) for text, size in zip(texts, sizes, strict=True)]
    moves = [max(size - min(stride, size // 2), 1) for size in sizes]
    steps = max(math.ceil(tokens / move) for tokens, move in zip(beyond, moves, strict=True))
    for step in range(steps + 1):
        starts = [tokens * step // max(steps, 1) for tokens in beyond]
        yield [text.window(start, size) for text, start, size in zip(texts, starts, sizes, strict=True)]


def join_logits(logits: np.ndarray, problem_type: str | None) -> np.ndarray:
    """Join the logits of a text's windows: [windows, labels] -> [labels].

    Each class takes its strongest window, so that a cue is not drowned by any amount of other text. A number is the
    mean. All of this commutes with calibration's factor, which therefore still changes no answer.
    """
    if problem_type == "regression":
        return logits.mean(0)
    if problem_type == "multi_label_classification":
        return logits.max(0)
    centered = logits - logits.mean(1, keepdims=True)
    return centered.max(0) + _OPENING_WEIGHT * (centered[0] - centered.mean(0))
