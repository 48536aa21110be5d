"""How much of a question lies near each token of its passage. Nothing here has weights.

Shapes use `passage` and `question` for the tokens of each, with the padding last.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .layer_lexicon import Shape

WINDOWS = (1, 3, 8, 20)  # tokens to each side, within the sentence
MATCHES = 4  # the same token, the same stem, the same stem after the same stem, a similar vector
REGIONS = MATCHES + 2 * len(WINDOWS) + 2  # the sentence by each match; the windows; the token by stem and by vector

_UNRELATED = 0.3  # a cosine up to which two tokens have nothing in common


class Text(NamedTuple):
    """The questions of a batch, or its passages. Each field is [batch, tokens, ...]."""

    real: Tensor
    input_ids: Tensor
    words: Tensor  # like the ids, but a character model's unknown words differ
    stems: Tensor
    shapes: Tensor
    directions: Tensor  # the backbone's vectors at unit length


def shifted(values: Tensor, by: int) -> Tensor:
    """[batch, tokens, ...] with each token given the value of the one `by` places before it, or 0. `by` is 1 or -1."""
    edge = torch.zeros_like(values[:, :1])
    if by == 1:
        return torch.cat([edge, values], dim=1)[:, :-1]
    return torch.cat([values, edge], dim=1)[:, 1:]


def match(passage: Text, question: Text) -> tuple[Tensor, Tensor]:
    """Return how tokens match, [batch, passage, MATCHES, question], and their cosine, [batch, passage, question]."""
    real = passage.real[:, :, None] & question.real[:, None]
    same_word = real & (passage.words[:, :, None] == question.words[:, None])
    same_stem = real & (passage.stems[:, :, None] == question.stems[:, None]) & (question.stems[:, None] > 0)
    stem = (same_word | same_stem).float()
    bigram = stem * shifted(shifted(stem, 1).mT, 1).mT
    cosine = (passage.directions.detach() @ question.directions.detach().mT).float() * real
    similar = ((cosine - _UNRELATED) / (1 - _UNRELATED)).relu().square().maximum(stem)
    return torch.stack([same_word.float(), stem, bigram, similar], dim=2), cosine


def sentence_bounds(passage: Text) -> tuple[Tensor, Tensor]:
    """Return where each token's sentence begins, and where the next does: [batch, passage] each."""
    shapes = passage.shapes * passage.real
    kinds = shapes % len(Shape)  # of a whole word or a piece alike
    is_number = ((kinds >= int(Shape.SHORT_NUMBER)) & (kinds <= int(Shape.NUMBER))).long()
    in_number = shifted(is_number, 1) * shifted(is_number, -1) > 0
    after_initial = shifted(shapes, 1) == int(Shape.LETTER)
    ends = (shapes == int(Shape.SENTENCE_END)) | ((shapes == int(Shape.FULL_STOP)) & ~in_number & ~after_initial)
    sentences = shifted(ends.long(), 1).cumsum(1)
    # The number of tokens in each sentence, then in all sentences up to it: [batch, sentences].
    lengths = torch.zeros_like(sentences).scatter_add(1, sentences, passage.real.long())
    stop = lengths.cumsum(1).gather(1, sentences)
    return stop - lengths.gather(1, sentences), stop


def coverage(matches: Tensor, start: Tensor, stop: Tensor) -> Tensor:
    """[batch, passage, REGIONS, question]: from 0 to 1, whether a region around a token has a token of the question."""
    batch, length = start.shape
    _, stem, _, similar = matches.unbind(2)
    # Squaring keeps many weak likenesses from adding up to a match.
    sharpened = torch.cat([matches[:, :, :-1], similar[:, :, None].square()], dim=2)
    totals = F.pad(sharpened, (0, 0, 0, 0, 1, 0)).cumsum(1)  # of the tokens before each position
    rows = torch.arange(batch, device=start.device)[:, None] * (length + 1)

    def at(values: Tensor, positions: Tensor) -> Tensor:
        """Pick whole rows, which is several times faster than `gather` on their elements."""
        return F.embedding(rows + positions, values.flatten(0, 1))

    sentence = at(totals.flatten(2), stop) - at(totals.flatten(2), start)
    stem_totals = totals[:, :, 1].contiguous()
    positions = torch.arange(length, device=start.device)
    before = [stem_totals[:, :-1] - at(stem_totals, start.maximum(positions - reach)) for reach in WINDOWS]
    after = [at(stem_totals, stop.minimum(positions + 1 + reach)) - stem_totals[:, 1:] for reach in WINDOWS]
    regions = torch.cat([sentence, *before, *after, stem, similar], dim=2)
    return regions.clamp(0, 1).unflatten(2, (REGIONS, -1))
