"""BERT's inputs, `[CLS] A [SEP] B [SEP]`: running text cut in two, or sentence pairs for the next-sentence task."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedTokenizerFast

from hf_pretrain.messages import UserError, log
from hf_pretrain.pretraining.objective import Blocks
from hf_pretrain.text.corpus import Boundary
from hf_pretrain.text.store import TokenStore, parts
from hf_pretrain.training.batches import Example

_ADDED_TOKENS = 3
NEARLY_ALL = 0.9  # of the text, for the next-sentence task to leave out none worth a mention


def _below(limit: int) -> int:
    return int(torch.randint(int(limit), ()))


def _join(store: TokenStore, tokenizer: PreTrainedTokenizerFast, first: slice, second: slice) -> dict[str, np.ndarray]:
    cls, sep, word = [tokenizer.cls_token_id], [tokenizer.sep_token_id], [Boundary.WORD]
    input_ids = np.concatenate([cls, store.tokens[first], sep, store.tokens[second], sep])
    boundaries = np.concatenate([word, store.boundaries[first], word, store.boundaries[second], word])
    in_second = np.arange(len(input_ids)) >= first.stop - first.start + 2
    return {"input_ids": input_ids, "token_type_ids": in_second.astype(np.int64), "word_ids": np.cumsum(boundaries > 0)}


class CutBlocks(Blocks):
    """Blocks cut where a sentence begins, so that the second segment is no stranger when fine-tuning brings pairs."""

    def __init__(self, store: TokenStore, length: int, tokenizer: PreTrainedTokenizerFast) -> None:
        super().__init__(store, length - _ADDED_TOKENS)
        self.tokenizer = tokenizer

    def __getitem__(self, index: Any) -> Any:
        span = self.span(index)
        cuts = span.start + 1 + np.flatnonzero(self.store.boundaries[span][1:] >= Boundary.SENTENCE)
        cut = cuts[_below(len(cuts))] if len(cuts) else span.stop
        return _join(self.store, self.tokenizer, slice(span.start, cut), slice(cut, span.stop))


class SentencePairs(Sequence[Example]):
    """A is whole sentences. B is the sentences that follow it or, half the time, some from elsewhere; drawn afresh."""

    def __init__(self, store: TokenStore, length: int, tokenizer: PreTrainedTokenizerFast) -> None:
        self.store = store
        self.tokenizer = tokenizer
        self.room = length - _ADDED_TOKENS
        # A "sentence" here is an index into `starts`. Each document ends with a separator, which counts as one.
        self.starts = store.positions(Boundary.SENTENCE)
        self.documents = store.positions(Boundary.DOCUMENT)
        self.leaders = store.index("leaders", self._leaders)
        self.anchors = store.index(("anchors", self.room), self._anchors)

    def _leaders(self) -> Iterator[np.ndarray]:
        """Yield the sentences that are followed by another of their document, other than its separator."""
        for part in parts(max(len(self.starts) - 3, 0)):
            following, beyond = (self.store.boundaries[self.starts[step:][part]] for step in (1, 2))
            yield part.start + np.flatnonzero(np.maximum(following, beyond) < Boundary.DOCUMENT)

    def _anchors(self) -> Iterator[np.ndarray]:
        """Yield the first leader in each `room` tokens of a document, where an example starts."""
        last = -1
        for part in parts(len(self.leaders)):
            starts = self.starts[self.leaders[part]]
            slots = starts - (starts - self.documents[self._document(self.leaders[part])]) % self.room
            yield self.leaders[part][np.diff(slots, prepend=last) > 0]
            last = slots[-1]

    def _document(self, sentence: Any) -> Any:
        return np.searchsorted(self.documents, self.starts[sentence], side="right") - 1

    def coverage(self) -> float:
        """Return the share of the text that is in documents of several sentences, or 0 if they make too few pairs."""
        paired = 0
        for part in parts(len(self.anchors)):
            documents = self._document(self.anchors[part])
            documents = documents[self.documents[documents] == self.starts[self.anchors[part]]]  # once each
            paired += (self.documents[documents + 1] - self.documents[documents]).sum()
        return paired / len(self.store) if len(self.leaders) >= 4 else 0.0

    def require_enough(self) -> None:
        fraction = self.coverage()
        advice = "Put blank lines between documents only, not between sentences, or set model.next_sentence=false."
        if fraction < 0.5:
            raise UserError(f"Next-sentence prediction needs documents of several sentences, and finds few. {advice}")
        if fraction < NEARLY_ALL:
            log.warning(f"{1 - fraction:.0%} of the text is in one-sentence documents, and is left out. {advice}")

    def __len__(self) -> int:
        return len(self.anchors)

    def __getitem__(self, index: Any) -> Any:
        first = self.anchors[index]
        end = max(self._fitting(first, self.room), first + 2)
        second = first + 1 + _below(end - first - 1)
        a = slice(self.starts[first], self.starts[second])
        stranger = self._stranger(first, second, end) if _below(2) else None
        is_random = stranger is not None
        if stranger is not None:
            second = stranger

        # Both kinds of B are measured out alike, so that its length says nothing about the label.
        a_length = a.stop - a.start
        after_b = max(self._fitting(second, self.room - a_length), second + 1)
        b = slice(self.starts[second], self.starts[after_b])

        # If the two overfill the room, A loses its beginning, down to half the room, and B its end.
        b_length = b.stop - b.start
        a_length = min(a_length, max(self.room - b_length, self.room // 2))
        b_length = min(b_length, self.room - a_length)
        a = slice(a.stop - a_length, a.stop)
        b = slice(b.start, b.start + b_length)
        return _join(self.store, self.tokenizer, a, b) | {"is_random_next": int(is_random)}

    def _fitting(self, sentence: int, room: int) -> int:
        """Return the sentence after the last that fits in `room` tokens from `sentence` on, within its document."""
        separator = self.documents[self._document(sentence) + 1] - 1
        return int(np.searchsorted(self.starts, min(self.starts[sentence] + room, separator), side="right") - 1)

    def _stranger(self, first: int, second: int, end: int) -> int | None:
        """Draw a sentence that does not follow A: from another document if one turns up, and never a copy of B."""
        true_text = self._text(second)
        for attempt in range(40):
            other = self.leaders[_below(len(self.leaders))] + 1
            if self._document(other) != self._document(first):
                far_enough = True
            elif attempt < 10:
                far_enough = False
            elif attempt < 25:
                far_enough = not first <= other < end
            else:
                far_enough = other != second
            if far_enough and not np.array_equal(self._text(other), true_text):
                return int(other)
        return None

    def _text(self, sentence: int) -> np.ndarray:
        return self.store.tokens[self.starts[sentence] : self.starts[sentence + 1]]
