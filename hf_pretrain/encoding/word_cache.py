"""A tagger's inputs by look-up. Between two spaces, a word's tokens and spelling owe nothing to its neighbours."""

from collections.abc import Callable
from itertools import accumulate, chain, pairwise

import numpy as np
from transformers import PreTrainedTokenizerFast

from hf_pretrain.encoding.codec import Features

_MOST_WORDS = 100_000
_WORDS_PER_GROUP = 500  # given to the tokenizer as the words of one text


class WordCache:
    """A token is kept as one row of numbers: its id, and whatever else the tokenizer returns for it."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast, as_text: Callable[[str], str]) -> None:
        """`as_text` gives what is tokenised for a word."""
        self.tokenizer = tokenizer
        self.as_text = as_text
        probe = tokenizer(["a"], return_attention_mask=False)
        self.columns: dict[str, int | slice] = {}
        self.width = 0
        for name, [values] in probe.items():
            is_list = isinstance(values[0], list)
            size = len(values[0]) if is_list else 1
            self.columns[name] = slice(self.width, self.width + size) if is_list else self.width
            self.width += size
        position, tokens = probe.sequence_ids(0).index(0), self._as_rows(probe)
        self.opening, self.closing = tokens[:position].tobytes(), tokens[position + 1 :].tobytes()
        self.tokens: dict[str, bytes] = {}

    def encode(self, sentences: list[list[str]]) -> tuple[list[Features], list[list[int]]]:
        """Each sentence's input, however long, and the position of each of its words there."""
        if len(self.tokens) > _MOST_WORDS:
            self.tokens.clear()
        self._add(list(set(chain.from_iterable(sentences)).difference(self.tokens)))
        row_bytes = 4 * self.width
        features, positions = [], []
        for words in sentences:
            blocks = [self.opening, *map(self.tokens.__getitem__, words), self.closing]
            tokens = np.frombuffer(b"".join(blocks), np.int32).reshape(-1, self.width)
            features.append({name: tokens[:, column] for name, column in self.columns.items()})
            positions.append([end // row_bytes for end in accumulate(map(len, blocks[:-2]))])
        return features, positions

    def _add(self, words: list[str]) -> None:
        if not words:
            return
        texts = list(map(self.as_text, words))
        groups = [texts[start : start + _WORDS_PER_GROUP] for start in range(0, len(texts), _WORDS_PER_GROUP)]
        options = {"add_special_tokens": False, "split_special_tokens": True, "return_attention_mask": False}
        encoded = self.tokenizer(groups, is_split_into_words=True, **options, verbose=False)
        owners = [np.add(encoded.word_ids(group), group * _WORDS_PER_GROUP) for group in range(len(groups))]
        bounds = np.concatenate(owners).searchsorted(np.arange(len(words) + 1)).tolist()
        tokens = self._as_rows(encoded)
        self.tokens.update(zip(words, (tokens[start:end].tobytes() for start, end in pairwise(bounds)), strict=True))

    def _as_rows(self, encoded: Features) -> np.ndarray:
        """[the tokens of all its texts, width]."""
        return np.column_stack([np.array(list(chain.from_iterable(encoded[name])), np.int32) for name in self.columns])
