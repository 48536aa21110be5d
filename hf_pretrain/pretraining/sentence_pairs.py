"""BERT's inputs, `[CLS] A [SEP] B [SEP]`: running text cut in two, or sentence pairs for the next-sentence task."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import PreTrainedTokenizerFast

from hf_pretrain.messages import UserError, log
from hf_pretrain.pretraining.objective import Blocks
from hf_pretrain.text.corpus import Boundary
from hf_pretrain.text.store import TokenStore
from hf_pretrain.training.batches import Example

_ADDED_TOKENS = 3


def _below(limit: int) -> int:
    return int(torch.randint(int(limit), ()))


def _join(store: TokenStore, tokenizer: PreTrainedTokenizerFast, first: slice, second: slice) -> dict[str, Any]:
    cls, sep, word = [tokenizer.cls_token_id], [tokenizer.sep_token_id], [Boundary.WORD]
    input_ids = np.concatenate([cls, store.tokens[first], sep, store.tokens[second], sep])
    opens = np.concatenate([word, store.opens[first], word, store.opens[second], word])
    in_second = np.arange(len(input_ids)) >= first.stop - first.start + 2
    return {"input_ids": input_ids, "token_type_ids": in_second.astype(np.int64), "word_ids": np.cumsum(opens > 0)}


class CutBlocks(Blocks):
    """Blocks cut where a sentence begins, so that the second segment is no stranger when fine-tuning brings pairs."""

    def __init__(self, store: TokenStore, length: int, tokenizer: PreTrainedTokenizerFast) -> None:
        super().__init__(store, length - _ADDED_TOKENS)
        self.tokenizer = tokenizer

    def __getitem__(self, index: Any) -> Any:
        span = self.span(index)
        cuts = span.start + 1 + np.flatnonzero(self.store.opens[span][1:] >= Boundary.SENTENCE)
        cut = cuts[_below(len(cuts))] if len(cuts) else span.stop
        return _join(self.store, self.tokenizer, slice(span.start, cut), slice(cut, span.stop))


class SentencePairs(Sequence[Example]):
    """A is whole sentences. B is the sentences that follow it or, half the time, some from elsewhere; drawn afresh."""

    def __init__(self, store: TokenStore, length: int, tokenizer: PreTrainedTokenizerFast) -> None:
        self.store, self.tokenizer, self.room = store, tokenizer, length - _ADDED_TOKENS
        # A "sentence" here is an index into `starts`. Each document ends with a separator, which counts as one.
        self.starts = np.append(np.flatnonzero(store.opens >= Boundary.SENTENCE), len(store))
        opens_document = store.opens[self.starts[:-1]] == Boundary.DOCUMENT
        self.documents = np.cumsum(opens_document) - 1
        self.separators = np.append(np.flatnonzero(opens_document)[1:], len(opens_document)) - 1
        leaders = np.flatnonzero(np.arange(len(opens_document)) + 1 < self.separators[self.documents])
        self.followers = leaders + 1
        # One example for each `room` tokens of a document, starting at the first sentence there that has a successor.
        document_starts = self.starts[:-1][opens_document][self.documents[leaders]]
        slots = document_starts + (self.starts[leaders] - document_starts) // self.room * self.room
        self.anchors = leaders[np.unique(slots, return_index=True)[1]]

    def require_enough(self) -> None:
        paired = np.isin(self.documents, self.documents[self.followers])
        share = np.diff(self.starts)[paired].sum() / len(self.store)
        advice = "Put blank lines between documents only, not between sentences, or set model.next_sentence=false."
        if len(self.followers) < 4 or share < 0.5:
            raise UserError(f"Next-sentence prediction needs documents of several sentences, and finds few. {advice}")
        if share < 0.9:
            log.warning(f"{1 - share:.0%} of the text is in one-sentence documents, and is left out. {advice}")

    def __len__(self) -> int:
        return len(self.anchors)

    def __getitem__(self, index: Any) -> Any:
        first = self.anchors[index]
        end = max(self._fitting(first, self.room), first + 2)
        second = first + 1 + _below(end - first - 1)
        a = slice(self.starts[first], self.starts[second])
        is_random = bool(_below(2))
        if is_random:
            stranger = self._stranger(first, second, end)
            second, is_random = (second, False) if stranger is None else (stranger, True)
        # Both kinds of B are measured out alike, so that its length says nothing about the label.
        b = slice(
            self.starts[second], self.starts[max(self._fitting(second, self.room - (a.stop - a.start)), second + 1)]
        )
        keep_a = min(a.stop - a.start, max(self.room - (b.stop - b.start), self.room // 2))
        a, b = slice(a.stop - keep_a, a.stop), slice(b.start, min(b.stop, b.start + self.room - keep_a))
        return _join(self.store, self.tokenizer, a, b) | {"is_random_next": int(is_random)}

    def _fitting(self, sentence: int, room: int) -> int:
        """The sentence after the last that fits in `room` tokens from `sentence` on, within its document."""
        beyond = np.searchsorted(self.starts, self.starts[sentence] + room, side="right") - 1
        return int(min(beyond, self.separators[self.documents[sentence]]))

    def _stranger(self, first: int, second: int, end: int) -> int | None:
        """A sentence that does not follow A: from another document if one turns up, and never a copy of the true B."""
        true_text = self._text(second)
        for attempt in range(40):
            other = self.followers[_below(len(self.followers))]
            elsewhere = self.documents[other] != self.documents[first]
            apart = not first <= other < end if attempt < 25 else other != second
            if (elsewhere or (attempt >= 10 and apart)) and not np.array_equal(self._text(other), true_text):
                return int(other)
        return None

    def _text(self, sentence: int) -> np.ndarray:
        return self.store.tokens[self.starts[sentence] : self.starts[sentence + 1]]
