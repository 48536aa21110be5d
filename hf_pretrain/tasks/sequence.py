"""What the tasks on a whole text or a pair of texts share: classification, regression, and just a vector."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from transformers import BatchEncoding, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.files.sources import Source
from hf_pretrain.models.readers import Pooling, pool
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
_LONGEST_SENTENCE = 8192  # tokens, for a sentence encoder that sets no limit


def _read(source: Source, settings: TaskSettings, label: LabelKind, labelled: bool) -> Iterator[TextExample]:
    pair = True if settings.task == "nli" else settings.pair
    return read_texts(source, settings.reading, label=label, pair=pair, labelled=labelled)


class SequenceTask(Task[TextExample]):
    label_kind: ClassVar[LabelKind]

    @classmethod
    def read(cls, source: Source, settings: TaskSettings) -> Iterator[TextExample]:
        return _read(source, settings, cls.label_kind, labelled=True)

    def read_unlabelled(self, source: Source, segment: Callable[[str], str]) -> Iterator[TextExample]:
        return _read(source, self.settings, self.label_kind, labelled=False)

    def scaled(self, logits: np.ndarray, factor: float) -> np.ndarray:
        return factor * logits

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
    def tokenize_rows(self, rows: list[TextExample], **options: Any) -> BatchEncoding:
        texts = [self.segment(self.clipped(row.text)) for row in rows]
        pairs = None
        if any(row.pair is not None for row in rows):
            pairs = [self.segment(self.clipped(row.pair or "")) for row in rows]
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
        texts = [self.segment(self.clipped(row.text)) for row in rows]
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
    """A text's vector is the mean of its own tokens' last layer, without the added [CLS] and [SEP].

    A sentence encoder has its own `pooling`, of all tokens, and may `normalize` it and `limit` its inputs' length.
    """

    auto_class = "AutoModel"

    def __init__(
        self,
        settings: TaskSettings,
        tokenizer: PreTrainedTokenizerFast,
        config: PreTrainedConfig,
        pooling: Pooling | None = None,
        normalize: bool = False,
        limit: int | None = None,
    ) -> None:
        self.pooling = pooling
        self.normalize = normalize
        self.limit = limit
        super().__init__(settings, tokenizer, config)

    @property
    def usual_length(self) -> int:
        if self.pooling is None:
            return super().usual_length
        return self.limit or _LONGEST_SENTENCE

    def read(self, source: Source) -> Iterator[TextExample]:
        return _read(source, self.settings, "class", labelled=False)

    def vectors(self, model: PreTrainedModel, rows: list[TextExample]) -> np.ndarray:
        """[rows, hidden]."""
        if self.pooling is None:
            encoded = self.tokenize_rows(rows, return_special_tokens_mask=True)
            features = self.features(encoded)
            masks = [np.equal(added, 0) for added in encoded["special_tokens_mask"]]
        else:
            features = self.row_features(rows)
            masks = [np.ones(len(item["input_ids"]), bool) for item in features]

        def pooled(output: Any, chosen: list[int]) -> torch.Tensor:
            states = output.last_hidden_state
            counted = np.zeros(states.shape[:2], bool)
            for target, i in zip(counted, chosen, strict=True):
                target[: len(masks[i])] = masks[i]
            vectors = pool(states, torch.from_numpy(counted).to(states.device), self.pooling or "mean")
            return F.normalize(vectors, dim=-1) if self.normalize else vectors

        return np.stack(self.run(model, features, pooled))

    def predict(self, model: PreTrainedModel, rows: list[TextExample], top_k: int | None = None) -> list[Prediction]:
        vectors = self.vectors(model, rows).tolist()
        return [{"embedding": [float(f"{value:.7g}") for value in vector]} for vector in vectors]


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
            self.count_unknown(tokens.ids, len(rows))
            return bag_logits(model, tokens)
        return np.stack(self.run(model, self.row_features(rows), lambda output, _: output.logits))
