"""What the tasks on a whole text or a pair of texts share: classification, regression, and just a vector."""

import dataclasses
from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from transformers import BatchEncoding, PreTrainedModel

from hf_pretrain.files.sources import Source
from hf_pretrain.models.readers import pool
from hf_pretrain.models.word_table import WordTableConfig
from hf_pretrain.tasks.bag_of_tokens import bag_logits, reads_bags
from hf_pretrain.tasks.codec import Codec, Features, TaskCodec
from hf_pretrain.tasks.glue import GLUE
from hf_pretrain.tasks.readers import TextExample, read_texts
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.task import Prediction, Task
from hf_pretrain.tasks.token_cache import PackedTokens, TokenCache

LabelKind = Literal["class", "number"]

_ENCODED_TOGETHER = 4096  # rows


def _read(source: Source, settings: TaskSettings, label: LabelKind, labelled: bool) -> Iterator[TextExample]:
    pair = True if settings.task == "nli" else settings.pair
    return read_texts(source, settings.reading, label=label, pair=pair, labelled=labelled)


class SequenceTask(Task[TextExample]):
    label_kind: ClassVar[LabelKind]

    @classmethod
    def read(cls, source: Source, settings: TaskSettings) -> Iterator[TextExample]:
        return _read(source, settings, cls.label_kind, labelled=True)

    @classmethod
    def settings_after(cls, settings: TaskSettings, rows: list[TextExample]) -> TaskSettings:
        """The first data to be read settles whether there are two texts."""
        if settings.pair is None and rows:
            return dataclasses.replace(settings, pair=rows[0].pair is not None)
        return settings

    @staticmethod
    def label(row: TextExample, settings: TaskSettings) -> Any:
        return row.label

    @staticmethod
    def text(row: TextExample) -> Hashable:
        return row.text, row.pair

    def guess(self, prediction: Prediction) -> Any:
        return prediction["label"]

    @property
    def official_metrics(self) -> tuple[str, ...] | None:
        return GLUE[self.settings.glue].metrics if self.settings.glue in GLUE else None


class TextCodec(Codec[TextExample]):
    label_kind: ClassVar[LabelKind] = "class"

    def read(self, source: Source) -> Iterator[TextExample]:
        return _read(source, self.settings, self.label_kind, labelled=False)

    def tokenize_rows(self, rows: list[TextExample], **options: Any) -> BatchEncoding:
        texts = [self.segment(row.text) for row in rows]
        pairs = None
        if any(row.pair is not None for row in rows):
            pairs = [self.segment(row.pair or "") for row in rows]
        encoded = self.tokenize(texts, pairs, truncation=True, **options)
        self.truncated += sum(bool(encoding.overflowing) for encoding in encoded.encodings)
        return encoded

    @cached_property
    def _token_cache(self) -> TokenCache | None:
        return TokenCache.of(self.tokenizer)

    def packed(self, rows: list[TextExample]) -> PackedTokens | None:
        """The rows' tokens by look-up, several times as fast. None for pairs, and for a tokenizer that forbids it."""
        if not rows or any(row.pair is not None for row in rows) or self._token_cache is None:
            return None
        texts = [self.segment(row.text) for row in rows]
        self.warn_if_unsegmented(texts)
        tokens, truncated = self._token_cache.encode(texts, self.max_length)
        self.truncated += truncated
        return tokens

    def row_features(self, rows: list[TextExample]) -> list[Features]:
        if (tokens := self.packed(rows)) is None:
            return self.features(self.tokenize_rows(rows))
        columns = {"input_ids": tokens.ids.copy()}
        if "token_type_ids" in self.tokenizer.model_input_names:
            columns["token_type_ids"] = np.zeros_like(tokens.ids)
        spans = pairwise([0, *tokens.lengths.cumsum().tolist()])
        return [{name: values[start:end] for name, values in columns.items()} for start, end in spans]


class EmbeddingCodec(TextCodec):
    """A text's vector is the mean of its own tokens' last layer, without the added [CLS] and [SEP]."""

    auto_class = "AutoModel"

    def predict(self, model: PreTrainedModel, rows: list[TextExample]) -> list[Prediction]:
        encoded = self.tokenize_rows(rows, return_special_tokens_mask=True)
        own = [torch.tensor(added) == 0 for added in encoded["special_tokens_mask"]]

        def mean(output: Any, chosen: list[int]) -> torch.Tensor:
            states = output.last_hidden_state
            real = torch.stack([F.pad(own[i], (0, states.shape[1] - len(own[i]))) for i in chosen])
            return pool(states, real.to(states.device), "mean")

        means = self.run(model, self.features(encoded), mean)
        return [{"embedding": [float(f"{value:.7g}") for value in mean.tolist()]} for mean in means]


class SequenceCodec(TextCodec, TaskCodec[TextExample]):
    auto_class = "AutoModelForSequenceClassification"

    @property
    def usual_length(self) -> int:
        """A table of word vectors reads a long document at little cost, and its TF-IDF path gains by the whole."""
        return 4096 if isinstance(self.config, WordTableConfig) and self.config.tfidf_features else 512

    def targets(self, rows: list[TextExample]) -> list[Any]:
        """Each row's label, as the head's loss takes it."""
        raise NotImplementedError

    def encode(self, rows: list[TextExample]) -> list[Features]:
        features = []
        for start in range(0, len(rows), _ENCODED_TOGETHER):
            features += self.row_features(rows[start : start + _ENCODED_TOGETHER])
        return [item | {"labels": target} for item, target in zip(features, self.targets(rows), strict=True)]

    def logits(self, model: PreTrainedModel, rows: list[TextExample]) -> np.ndarray:
        if reads_bags(model) and (tokens := self.packed(rows)) is not None:
            return bag_logits(model, tokens)
        return np.stack(self.run(model, self.row_features(rows), lambda output, _: output.logits))
