"""The text that a task's model is pre-trained on: the corpus and the training rows, but no row that is scored."""

import random
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from hf_pretrain.data import chinese
from hf_pretrain.data.readers.examples import Example, TextExample, texts_of
from hf_pretrain.data.sources import Source, find_parts
from hf_pretrain.data.splitting import text_key
from hf_pretrain.finetuning.sources import source_name
from hf_pretrain.finetuning.splits import LabelledData, Splits
from hf_pretrain.messages import UserError, log
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.texts import whole_texts

# A head is fitted with a sample of the corpus, and with the start of each of its texts.
_SAMPLED_TEXTS, _SAMPLED_CHARACTERS, _CHARACTERS_A_TEXT = 20_000, 12_000_000, 3000


class Unlabelled(NamedTuple):
    """What a new sequence head takes from a corpus."""

    texts: list[TextExample]  # none of which is a labelled row
    vectors: np.ndarray | None = None  # [vocab, width]: a table that was pre-trained on whole texts


class DomainText:
    """Each distinct text of a corpus and of the training rows, copied to a file that can be read many times.

    Args:
        corpus: The user's unlabelled text, if there is any.
        data: All the labelled rows.
        splits: Which of those are scored. Their texts are left out, whatever their case and spacing.
        may_be_empty: Whether nothing is to be pre-trained on it.
    """

    def __init__(self, corpus: Source | None, data: LabelledData, splits: Splits, may_be_empty: bool = False) -> None:
        given = None if corpus is None else find_parts(corpus, one_line_each=True)
        self.name = None if given is None else source_name(given)
        self.count = self.characters = 0
        self.sample: list[TextExample] = []
        unlabelled = self._texts_in(given, splits) if given else iter(())
        self.parts = find_parts(self._documents(unlabelled, data, splits))
        self.fingerprint = Corpus(self.parts).fingerprint
        own = "".join(f"{text}\n" for text in _texts(splits.train[:1000]))
        found = chinese.census(own)
        # Whether the task's Chinese has no spaces or, as in many tagged files, a space after every character.
        self.is_by_character = found.unsegmented or (
            found.characters > 0 and not re.search(f"[{chinese.HAN}]{{2}}", own)
        )

    def _texts_in(self, corpus: Source, splits: Splits) -> Iterator[str]:
        """The corpus of a task on two texts may be a table of such rows, or running text like any other."""
        settings = splits.task.settings
        if settings.pair or settings.task == "qa":
            with suppress(UserError):
                next(splits.task.read_unlabelled(corpus, str))
                return _texts(splits.task.read_unlabelled(corpus, str))
        with suppress(UserError):  # a table with the labelled file's column of text, whatever others it has
            opened = Corpus(
                corpus, text_column=(settings.trained_columns or {}).get("text"), encoding=settings.encoding
            )
            next(iter(opened))
            return whole_texts(opened)
        return whole_texts(Corpus(corpus, encoding=settings.encoding))

    def _documents(self, unlabelled: Iterable[str], data: LabelledData, splits: Splits) -> Iterator[str]:
        """Yield each new text as a document, and keep an even sample of those that have no label."""
        scored = [*splits.valid, *(row for name, rows in data.rows.items() if name != "train" for row in rows)]
        has_label = {text_key([text]) for text in _texts(splits.train)}
        excluded = {text_key([text]) for text in _texts(scored)} - has_label
        own, seen = list(_texts(data.rows["train"])), set[int]()
        generator, candidates, left_out = random.Random(0), 0, 0

        def texts() -> Iterator[tuple[str, bool]]:
            """Yield each text, and whether it is the corpus's. Under cross-validation the training rows are scored."""
            yield from ((text, False) for text in (() if splits.folds else own))
            yield from ((text, True) for text in unlabelled)
            if splits.folds and self.characters < sum(map(len, own)):  # too little to do without them
                yield from ((text, False) for text in own)

        for text, is_of_corpus in texts():
            key = text_key([text])
            left_out += is_of_corpus and key in excluded
            if key in excluded or key in seen or (is_of_corpus and key in has_label):
                continue
            seen.add(key)
            text = " ".join(text.split())
            self.count, self.characters = self.count + 1, self.characters + len(text)
            yield f"{text}\n\n"
            if key not in has_label:
                candidates += 1
                row = TextExample(text[:_CHARACTERS_A_TEXT], None, None, self.name or "", None)
                if candidates <= _SAMPLED_TEXTS:
                    self.sample.append(row)
                elif (place := generator.randrange(candidates)) < _SAMPLED_TEXTS:
                    self.sample[place] = row
        generator.shuffle(self.sample)
        del self.sample[np.cumsum([len(row.text) for row in self.sample]).searchsorted(_SAMPLED_CHARACTERS) :]
        if left_out:
            log.info(f"{left_out:,} texts of {self.name} are validation or test rows too, and are left out of it.")


def _texts(rows: Iterable[Example]) -> Iterator[str]:
    return (text for row in rows for text in texts_of(row) if text.strip())
