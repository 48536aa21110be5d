"""A tagger's inputs with their labels. A word's label is at its first token."""

from itertools import islice, pairwise

import numpy as np
from transformers import PreTrainedConfig, PreTrainedTokenizerFast

from hf_pretrain.encoding.codec import Codec
from hf_pretrain.models.base import IGNORED
from hf_pretrain.runtime.feeder_tags import SECTION_WORDS, TagFeeder, section_of
from hf_pretrain.runtime.inputs import Counts, Features
from hf_pretrain.runtime.rows import TaggedSentence, chunks_of
from hf_pretrain.runtime.schemes import parse_tag
from hf_pretrain.runtime.units import letter_pattern
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.tasks.task import Task
from hf_pretrain.text.spelling import with_lone_letters

_ENCODED_TOGETHER = 64  # rows


class TaggingCodec(Codec[TaggedSentence], TagFeeder):
    auto_class = "AutoModelForTokenClassification"

    def __init__(self, settings: TaskSettings, tokenizer: PreTrainedTokenizerFast, config: PreTrainedConfig) -> None:
        super().__init__(settings, with_lone_letters(tokenizer, letter_pattern(settings.units)), config)

    def examples(self, task: Task[TaggedSentence], rows: list[TaggedSentence]) -> tuple[list[Features], Counts]:
        assert isinstance(task, Tagging)
        sections = [
            section_of(row, start, end)
            for row in rows
            for start, end in pairwise(range(0, max(len(row.words), 1) + SECTION_WORDS, SECTION_WORDS))
        ]
        labels = iter(task.label_ids(sections))  # matched together, since they are judged as a whole
        inner_labels = _inner_labels(task.classes) if getattr(self.config, "spelling_features", False) else {}
        features = []
        for chunk in chunks_of(sections, _ENCODED_TOGETHER):
            features += self._labelled(chunk, list(islice(labels, len(chunk))), inner_labels)
        return features, self.count(features)

    def _labelled(
        self, rows: list[TaggedSentence], labels: list[list[int]], inner_labels: dict[int, int]
    ) -> list[Features]:
        features, places = self.windows(rows)
        for window in features:
            window["labels"] = np.full(len(window["input_ids"]), IGNORED)
        for ids, row_places in zip(labels, places, strict=True):
            for label, place in zip(ids, row_places, strict=True):
                window = features[place.window]
                if label in inner_labels:
                    tokens = slice(place.position, place.end)
                    window["labels"][tokens][window["spelling_ids"][tokens, 0] != 0] = inner_labels[label]
                window["labels"][place.position] = label
        return features


def _inner_labels(classes: list[str]) -> dict[int, int]:
    """Map a word's label to that of its later parts, where the tags can say it. `pipeline` reads `U.S.` as four."""
    parsed = [parse_tag(tag) for tag in classes]
    marks_ends = any(place in "ES" for place, _ in parsed)
    inner = {}
    for label, (place, kind) in enumerate(parsed):
        if place == "O":
            inner[label] = label
        elif not marks_ends and ("I", kind) in parsed:
            inner[label] = parsed.index(("I", kind))
    return inner
