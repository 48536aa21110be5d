"""A word's tag is read from its first token. A long sentence is covered by overlapping windows."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from tokenizers import Encoding
from tokenizers.models import BPE
from transformers import PreTrainedModel

from hf_pretrain.files.sources import Source
from hf_pretrain.messages import UserError
from hf_pretrain.models.base import IGNORED
from hf_pretrain.tasks.codec import Features, TaskCodec
from hf_pretrain.tasks.readers import TaggedSentence, Tagger, read_tagged
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.tasks.task import Prediction

# In raw text a quote or a bracket clings to the next word, and would be the token that its tag is read from.
_OPENING = re.compile(r"""^(["(\[{“‘«]+(?=\w)|'(?=[A-Z][a-z]))""")


class Place(NamedTuple):
    """Where a window has a word. The least is the best: the word's very first token, with the most context."""

    character: int
    lack_of_context: int
    window: int
    position: int


class TaggingCodec(TaskCodec[TaggedSentence]):
    task: Tagging
    auto_class = "AutoModelForTokenClassification"

    def read(self, source: Source) -> Iterator[TaggedSentence]:
        tagger = Tagger(self.task.classes, self.settings.chinese, self.segment)
        return read_tagged(source, self.settings.reading, labelled=False, tagger=tagger)

    def encode(self, rows: list[TaggedSentence]) -> list[Features]:
        features, places = self._windows(rows)
        for window in features:
            window["labels"] = np.full(len(window["input_ids"]), IGNORED)
        for ids, row_places in zip(self.task.label_ids(rows), places, strict=True):
            for label, place in zip(ids, row_places, strict=True):
                features[place.window]["labels"][place.position] = label
        return features

    def predict(self, model: PreTrainedModel, rows: list[TaggedSentence]) -> list[Prediction]:
        features, places = self._windows(rows)
        logits = self.run(model, features, lambda output, _: output.logits)
        predictions = []
        for row, row_places in zip(rows, places, strict=True):
            by_word = [logits[place.window][place.position] for place in row_places]
            predictions.append(self.task.decode(row, np.reshape(by_word, (-1, len(self.task.classes)))))
        return predictions

    def _windows(self, rows: list[TaggedSentence]) -> tuple[list[Features], list[list[Place]]]:
        """The windows of all rows, and the place of each word."""
        sentences = [[self._tokenizable(_OPENING.sub("", word)) for word in row.words] for row in rows]
        lead = " " if isinstance(self.tokenizer.backend_tokenizer.model, BPE) else ""  # such a word starts with a space
        encoded = self.tokenize(
            [lead + " ".join(words) for words in sentences],
            truncation=True,
            stride=min(self.settings.stride, (self.max_length - 2) // 2),
            return_overflowing_tokens=True,
        )
        starts = [list(accumulate((len(word) + 1 for word in words), initial=len(lead))) for words in sentences]
        best: list[dict[int, Place]] = [{} for _ in rows]
        for window, row_number in enumerate(encoded["overflow_to_sample_mapping"]):
            for word, place in _first_tokens(encoded.encodings[window], window, starts[row_number]):
                best[row_number][word] = min(best[row_number].get(word, place), place)
        places = []
        for row, found in zip(rows, best, strict=True):
            if len(found) < len(row.words):
                raise UserError(f"{row.where}: the tokenizer gives no token of its own to one of the words. Remove it.")
            places.append([found[word] for word in range(len(row.words))])
        return self.features(encoded), places

    def _tokenizable(self, word: str) -> str:
        """A word that the tokenizer would drop, such as a zero-width space, still needs a token to carry its tag."""
        if word.isalnum() or self.tokenizer.backend_tokenizer.encode(word, add_special_tokens=False).ids:
            return word
        return self.tokenizer.unk_token or "?"


def _first_tokens(encoding: Encoding, window: int, starts: list[int]) -> Iterator[tuple[int, Place]]:
    """Each word of a window, with its place there. `starts` are the words' first characters in the sentence."""
    previous = None
    for position, ((start, end), part) in enumerate(zip(encoding.offsets, encoding.sequence_ids, strict=True)):
        word = bisect_right(starts, end - 1) - 1  # by its end: a token may include the space before
        if part is not None and end > max(start, starts[0]) and word != previous:
            yield word, Place(start, -min(position, len(encoding) - position), window, position)
            previous = word
