"""What the span head knows of each token before it trains: its shape, its stem, and how often the data has it."""

import re
import unicodedata
from collections.abc import Iterable
from enum import IntEnum

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerFast
from transformers import initialization as init

from .base import resized

COMMON_TOKENS = 200  # each gets an embedding in the head; a thousand questions cannot train more

_STEM_LETTERS = 5
_ENDING = re.compile(r"(?<=...)(ing|ed|es|e|s)$")
_PRIOR_COUNT = 20  # added to a token's count in the passages, so that no rare token passes for a question word


class Shape(IntEnum):
    UNKNOWN = 0
    WORD = 1
    LETTER = 2
    HAN = 3
    SHORT_NUMBER = 4
    FOUR_DIGITS = 5
    NUMBER = 6
    WITH_DIGITS = 7
    FULL_STOP = 8  # which may also follow an initial, or lie within a number
    SENTENCE_END = 9
    MARK = 10


SHAPES = 2 * len(Shape)  # each again for a piece that continues a word


class Lexicon(nn.Module):
    """Tables with a row for each token. Unfilled, they say that all tokens are equally rare and have no shape."""

    shapes: Tensor
    stems: Tensor  # equal for the forms of a word; 0 for a token that has none
    ranks: Tensor  # by frequency, up to COMMON_TOKENS for all the others
    passage_rarity: Tensor  # inverse document frequency, at most 1
    question_rarity: Tensor
    interrogative: Tensor  # the log of how much commoner a token is in questions than in passages, at least 0

    def __init__(self, vocab_size: int) -> None:
        super().__init__()
        for name, table in _blank_tables(vocab_size).items():
            self.register_buffer(name, table)

    def reset_parameters(self) -> None:
        for name, table in _blank_tables(len(self.shapes)).items():
            init.copy_(getattr(self, name), table)

    def resize_vocabulary(self, size: int) -> None:
        for name, table in _blank_tables(size).items():
            known = getattr(self, name)[:size]
            setattr(self, name, torch.cat([known, table[len(known) :].to(known)]))

    def fill(self, tokenizer: PreTrainedTokenizerFast, questions: Iterable[str], passages: Iterable[str]) -> None:
        """Read the vocabulary and count the training texts. Earlier counts stay, since the weights depend on them."""
        if not self.shapes.any():
            self._count(tokenizer, questions, passages)
        size = len(self.shapes)
        special = {None, *tokenizer.all_special_tokens}
        tokens = tokenizer.convert_ids_to_tokens(range(min(size, len(tokenizer))))
        numbers: dict[str, int] = {}
        shapes = [Shape.UNKNOWN if token in special else _shape(token) for token in tokens]
        stems = [0 if token in special else numbers.setdefault(_stem(token), len(numbers) + 1) for token in tokens]
        self.shapes.copy_(resized(torch.tensor(shapes), size))
        self.stems.copy_(resized(torch.tensor(stems), size))

    def _count(self, tokenizer: PreTrainedTokenizerFast, questions: Iterable[str], passages: Iterable[str]) -> None:
        size = len(self.shapes)
        in_questions, question_frequency, question_count = _frequencies(tokenizer, questions, size)
        in_passages, passage_frequency, passage_count = _frequencies(tokenizer, passages, size)
        self.question_rarity.copy_(_rarity(question_frequency, question_count))
        self.passage_rarity.copy_(_rarity(passage_frequency, passage_count))
        question_rate = in_questions / in_questions.sum().clamp(min=1)
        passage_rate = (in_passages + _PRIOR_COUNT) / in_passages.sum().clamp(min=1)
        self.interrogative.copy_((question_rate / passage_rate).clamp(min=1).log())
        # Questions are short, so one counts for more than a passage.
        commonness = 3 * question_frequency / max(question_count, 1) + passage_frequency / max(passage_count, 1)
        ranks = commonness.argsort(descending=True, stable=True).argsort()
        self.ranks.copy_(ranks.clamp(max=COMMON_TOKENS).masked_fill(commonness == 0, COMMON_TOKENS))


def _blank_tables(size: int) -> dict[str, Tensor]:
    return {
        "shapes": torch.zeros(size, dtype=torch.int32),
        "stems": torch.zeros(size, dtype=torch.int32),
        "ranks": torch.arange(size, dtype=torch.int32).clamp(max=COMMON_TOKENS),  # our ids follow frequency
        "passage_rarity": torch.ones(size),
        "question_rarity": torch.ones(size),
        "interrogative": torch.zeros(size),
    }


def _frequencies(tokenizer: PreTrainedTokenizerFast, texts: Iterable[str], size: int) -> tuple[Tensor, Tensor, int]:
    """Count, over the distinct texts, each token's occurrences, the texts that have it, and all the texts."""
    distinct = sorted(set(texts))
    occurrences, frequency = torch.zeros(2, size, dtype=torch.long)
    for start in range(0, len(distinct), 1000):
        rows = tokenizer(distinct[start : start + 1000], add_special_tokens=False, verbose=False)["input_ids"]
        for counts, groups in ((occurrences, rows), (frequency, map(set, rows))):
            ids = [i for group in groups for i in group]
            counts += torch.tensor(ids, dtype=torch.long).bincount(minlength=size)
    if "char_ids" in tokenizer.model_input_names:  # unknown words are then told apart, and each of them is rare
        occurrences[tokenizer.unk_token_id] = frequency[tokenizer.unk_token_id] = 0
    return occurrences, frequency, len(distinct)


def _rarity(frequency: Tensor, texts: int) -> Tensor:
    """Scale the IDF to at most 1. An unseen token is as rare as one seen once, since training meets only those."""
    most = torch.tensor(max(texts, 1) + 1.0)
    return (most / frequency.clamp(min=1)).log() / most.log()


def _shape(token: str) -> int:
    if token.startswith("##") and len(token) > 2:
        return len(Shape) + _shape(token[2:]) % len(Shape)
    if token.isdigit():
        return Shape.SHORT_NUMBER if len(token) < 3 else Shape.FOUR_DIGITS if len(token) == 4 else Shape.NUMBER
    if any(map(str.isdigit, token)):
        return Shape.WITH_DIGITS
    if any(map(str.isalpha, token)):
        if unicodedata.name(token[0], "").startswith("CJK"):
            return Shape.HAN
        return Shape.LETTER if len(token) == 1 else Shape.WORD
    if token == ".":
        return Shape.FULL_STOP
    return Shape.SENTENCE_END if token in ("!", "?", "。", "！", "？", "।", "؟") else Shape.MARK


def _stem(token: str) -> str:
    """Keep a word's first letters, which in many languages its forms share, less a short English word's ending."""
    return _ENDING.sub("", token.lower())[:_STEM_LETTERS] if token.isalpha() else token
