"""The text that a task's model is pre-trained on: the corpus and the training rows, but no row that is scored."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from hf_pretrain.data.decoding import TextFile
from hf_pretrain.data.file import File
from hf_pretrain.data.readers.examples import Example, TextExample, texts_of
from hf_pretrain.data.readers.fasttext import is_fasttext, read_fasttext
from hf_pretrain.data.readers.reading import is_slot_file
from hf_pretrain.data.sources import Part, Source, find_parts
from hf_pretrain.data.splitting import StableSample, text_key
from hf_pretrain.finetuning.class_evidence import ClassEvidence
from hf_pretrain.finetuning.sources import rereadable, source_name
from hf_pretrain.finetuning.splits import LabelledData, Splits
from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime import chinese
from hf_pretrain.tasks.task import Task
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.texts import whole_texts

# A head is fitted with a sample of the corpus, and with the start of each of its texts.
_SAMPLED_TEXTS, _SAMPLED_CHARACTERS, _CHARACTERS_A_TEXT = 20_000, 12_000_000, 3000
_COUNTED_CHARACTERS = 100_000
_TRIAL_ROWS = 20  # that are read to tell whether a file holds a task's rows


class Unlabelled(NamedTuple):
    """What a new sequence head takes from a corpus."""

    texts: list[TextExample]  # none of which is a labelled row
    vectors: np.ndarray | None = None  # [vocab, width]: a table that was pre-trained on whole texts
    evidence: ClassEvidence | None = None  # under a sentence encoder, in place of those two


class DomainText:
    """Each distinct text of a corpus and of the training rows, copied to a file that can be read many times.

    Args:
        corpus: The user's unlabelled text, if there is any.
        data: All the labelled rows.
        splits: Which of those are scored. Their texts are left out, whatever their case and spacing.
    """

    def __init__(self, corpus: Source | None, data: LabelledData, splits: Splits) -> None:
        given = None if corpus is None else rereadable(corpus, one_line_each=True)
        self.name = None if given is None else source_name(given)
        self.count = self.characters = 0
        self.sample: list[TextExample] = []
        self.words: Counter[str] = Counter()  # of the first texts
        unlabelled = () if given is None else _texts_in(find_parts(given), splits.task)
        self.parts = find_parts(self._documents(unlabelled, data, splits))
        self.fingerprint = Corpus(self.parts).fingerprint
        own = "".join(f"{text}\n" for text in _texts(splits.train[:1000]))
        found = chinese.census(own)
        # Whether the task's Chinese has no spaces or, as in many tagged files, a space after every character.
        self.is_by_character = found.unsegmented or (
            found.characters > 0 and not re.search(f"[{chinese.HAN}]{{2}}", own)
        )

    def _documents(self, unlabelled: Iterable[str], data: LabelledData, splits: Splits) -> Iterator[str]:
        """Yield each new text as a document, and keep an even sample of those that have no label."""
        scored = [*splits.valid, *(row for name, rows in data.rows.items() if name != "train" for row in rows)]
        has_label = {text_key([text]) for text in _texts(splits.train)}
        excluded = {text_key([text]) for text in _texts(scored)} - has_label
        folded = has_label if splits.folds else set()  # under cross-validation the training rows are scored too
        own, seen, hidden = list(_texts(data.rows["train"])), set[int](), excluded | folded
        sample, left_out = StableSample[TextExample](_SAMPLED_TEXTS, _SAMPLED_CHARACTERS), 0

        def texts() -> Iterator[tuple[str, bool]]:
            """Yield each text, and whether it is the corpus's."""
            yield from ((text, False) for text in own if text_key([text]) not in folded)
            text = None
            for text in unlabelled:
                if "\n" in text and text_key([text]) not in hidden:  # a scored row may be one line of a document
                    text = "\n".join(line for line in text.split("\n") if text_key([line]) not in hidden)
                if text.strip():
                    yield text, True
            if text is None and self.name:
                raise UserError(f"The corpus is empty: there is no text in {self.name}.")
            if folded and self.characters < sum(map(len, _texts(splits.train))):  # too little to do without them
                yield from ((text, False) for text in own)

        for text, is_of_corpus in texts():
            key = text_key([text])
            left_out += is_of_corpus and key in excluded
            if key in excluded or key in seen or (is_of_corpus and key in has_label):
                continue
            seen.add(key)
            text = " ".join(text.split())
            if self.characters < _COUNTED_CHARACTERS:
                self.words.update(chinese.CHARACTER_OR_WORD.findall(text))
            self.count, self.characters = self.count + 1, self.characters + len(text)
            yield f"{text}\n\n"
            if key not in has_label:
                sample.add(key, TextExample(text[:_CHARACTERS_A_TEXT], None, None, self.name or "", None))
        self.sample = sample.rows()
        if left_out:
            log.info(f"{left_out:,} texts of {self.name} are validation or test rows too, and are left out of it.")


def _texts_in(parts: list[Part], task: Task[Example]) -> Iterator[str]:
    """Yield the texts of a corpus, whose files may hold running text or the task's rows, and none of their labels."""
    running = []
    for part in list(filter(is_slot_file, parts)) or parts:
        if (rows := _rows_in(part, task)) is None:
            running.append(part)
        else:
            yield from _texts(rows)
    if not running:
        return
    column, encoding = (task.settings.trained_columns or {}).get("text"), task.settings.encoding
    corpus = Corpus(running, text_column=column, encoding=encoding)
    try:  # a table with the labelled file's column of text, whatever others it has
        corpus.by_source()
    except UserError:
        corpus = Corpus(running, encoding=encoding)
    yield from whole_texts(corpus)


def _rows_in(part: Part, task: Task[Example]) -> Iterable[Example] | None:
    """Read a part as the task does, if running text would lose one of its rows' two texts, or take in their labels."""
    settings = task.settings
    with suppress(UserError):
        if settings.pair or settings.task == "qa":
            rows = task.read_unlabelled([part], str)
            return chain(list(islice(rows, _TRIAL_ROWS)), rows)
        if settings.task == "tagging":
            rows = task.read([part], settings)
            first = list(islice(rows, _TRIAL_ROWS))
            if any(tag in task.classes for row in first for tag in task.label(row, settings) or ()):
                return chain(first, rows)
        elif isinstance(part, File) and is_fasttext(file := TextFile(part, settings.encoding)):
            return read_fasttext(file, labelled=False)
    return None


def _texts(rows: Iterable[Example]) -> Iterator[str]:
    return (text for row in rows for text in texts_of(row) if text.strip())
