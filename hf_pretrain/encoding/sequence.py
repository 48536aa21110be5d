"""A whole text or a pair as one input: for classes, for a number, or just for its vector."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from tokenizers import models, normalizers
from transformers import BatchEncoding, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.data.readers import TextExample
from hf_pretrain.data.sources import Source
from hf_pretrain.encoding.bag_of_tokens import bag_logits, reads_bags
from hf_pretrain.encoding.codec import Codec, Features, TaskCodec, chunks_of
from hf_pretrain.encoding.sentence_encoders import SentenceEncoder
from hf_pretrain.encoding.token_cache import PackedTokens, TokenCache
from hf_pretrain.encoding.windows import TokenizedText, join_logits, windows_of
from hf_pretrain.models.base import HfpConfig
from hf_pretrain.models.layer_word_table import WordTableConfig
from hf_pretrain.models.sentence_encoder import SentencePooler
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.regression import Regression
from hf_pretrain.tasks.sequence import read_rows
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.task import Prediction, Task
from hf_pretrain.text.tokenizer import with_normalizer
from hf_pretrain.training.model_kinds import output_layer, scale_logits

_ENCODED_TOGETHER = 4096  # rows


_LONGEST_SENTENCE = 8192  # tokens, for a sentence encoder that sets no limit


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
        return TokenCache.of(self.tokenizer, self.split_special_tokens)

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

    A sentence `encoder` gives the vector that sentence-transformers gives instead.
    """

    auto_class = "AutoModel"

    def __init__(
        self,
        settings: TaskSettings,
        tokenizer: PreTrainedTokenizerFast,
        config: PreTrainedConfig,
        encoder: SentenceEncoder | None = None,
    ) -> None:
        self.encoder = encoder
        super().__init__(settings, tokenizer, config)
        if encoder is not None and not isinstance(config, HfpConfig):  # some join a title and its text with [SEP]
            self.split_special_tokens = tokenizer.split_special_tokens

    @property
    def usual_length(self) -> int:
        if self.encoder is None:
            return super().usual_length
        return self.encoder.max_length or _LONGEST_SENTENCE

    @cached_property
    def pooler(self) -> SentencePooler:
        encoder, width = self.encoder or SentenceEncoder(), self.config.get_text_config().hidden_size
        unpooled = encoder.unpooled_tokens(self.tokenizer)
        pooler = SentencePooler(width, encoder.pooling, unpooled, encoder.dense, encoder.normalize)
        encoder.load_dense(pooler)
        return pooler

    def read(self, source: Source) -> Iterator[TextExample]:
        return read_rows(source, self.settings, "class", labelled=False)

    def vectors(self, model: PreTrainedModel, rows: list[TextExample]) -> np.ndarray:
        """Return [rows, width]."""
        if self.encoder is None:
            encoded = self.tokenize_rows(rows, return_special_tokens_mask=True)
            features = self.features(encoded)
            masks = [np.equal(added, 0) for added in encoded["special_tokens_mask"]]
        else:
            if prompt := self.encoder.prompt:
                rows = [dataclasses.replace(row, text=prompt + row.text) for row in rows]
            features = self.row_features(rows)
            masks = [np.ones(len(item["input_ids"]), bool) for item in features]

        def pooled(output: Any, chosen: list[int]) -> torch.Tensor:
            states = output.last_hidden_state
            counted = np.zeros(states.shape[:2], bool)
            for target, i in zip(counted, chosen, strict=True):
                target[: len(masks[i])] = masks[i]
            return self.pooler.to(states)(states, torch.from_numpy(counted).to(states.device))

        return np.stack(self.run(model, features, pooled))

    def predict(self, model: PreTrainedModel, rows: list[TextExample], top_k: int | None = None) -> list[Prediction]:
        vectors = self.vectors(model, rows).tolist()
        return [{"embedding": [float(f"{value:.7g}") for value in vector]} for vector in vectors]


class SequenceCodec(TextCodec, TaskCodec[TextExample]):
    auto_class = "AutoModelForSequenceClassification"

    def __init__(self, task: Task[TextExample], tokenizer: PreTrainedTokenizerFast, config: PreTrainedConfig) -> None:
        backend, end = tokenizer.backend_tokenizer, tokenizer.eos_token
        if config.is_encoder_decoder and isinstance(backend.model, models.Unigram):
            # T5's head counts the </s> in each input, and its vocabulary finds that piece in any text that spells it.
            tokenizer = with_normalizer(tokenizer, normalizers.Replace(end, f"{end[:-1]} {end[-1]}"))
        super().__init__(task, tokenizer, config)

    @classmethod
    def for_training(
        cls,
        task: Task[TextExample],
        tokenizer: PreTrainedTokenizerFast,
        config: PreTrainedConfig,
        rows: list[TextExample],
    ) -> Self:
        codec = super().for_training(task, tokenizer, config, rows)
        if codec.settings.windows is None:
            as_published = bool(codec.settings.glue or getattr(config, "paper_heads", False))  # the papers cut
            codec.settings = dataclasses.replace(codec.settings, windows=not as_published)
            config.hfp_data["windows"] = not as_published
        return codec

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
        """Return [rows, labels]. With `data.windows`, a text that is too long for one input is read in several."""
        truncated = self.truncated
        logits, lengths = self._logits_of_inputs(model, rows)
        if not self.settings.windows or self.truncated == truncated:
            return logits
        full = np.flatnonzero(lengths == self.max_length).tolist()
        counts: Counter[int] = Counter()

        def windows() -> Iterator[TextExample]:
            for i in full:
                for window in self._windows(rows[i]):
                    counts[i] += 1
                    yield window

        found = np.concatenate([self._logits_of_inputs(model, chunk)[0] for chunk in chunks_of(windows())])
        for i, own in zip(full, np.split(found, np.cumsum([counts[i] for i in full[:-1]], dtype=int)), strict=True):
            if len(own) > 1:
                logits[i] = join_logits(own, self.task.problem_type)
        self.truncated = truncated
        return logits

    def _logits_of_inputs(self, model: PreTrainedModel, rows: list[TextExample]) -> tuple[np.ndarray, np.ndarray]:
        """Cut each row to one input, and return the inputs' logits and their lengths."""
        if reads_bags(model) and (tokens := self.packed(rows)) is not None:
            self.count_unknown(tokens.ids, len(rows))
            return bag_logits(model, tokens), tokens.lengths
        features = self.row_features(rows)
        logits = self.run(model, features, lambda output, _: output.logits)
        return np.stack(logits), np.array([len(item["input_ids"]) for item in features])

    def _windows(self, row: TextExample) -> Iterator[TextExample]:
        parts = [row.text] if row.pair is None else [row.text, row.pair]
        texts = [TokenizedText.of(self.segment(part), lambda text: self.untruncated([text])[0]) for part in parts]
        added = len(self.tokenizer(*["a"] * len(parts)).input_ids) - len(parts)  # [CLS] and [SEP], and any prompt
        for text, *pair in windows_of(texts, max(self.max_length - added, len(parts)), self.settings.stride):
            yield TextExample(text, pair[0] if pair else None, None, row.where, None)


class ClassificationCodec(SequenceCodec):
    task: Classification

    def targets(self, rows: list[TextExample]) -> list[Any]:
        ids = self.task.label_ids(rows)
        return list(self.task.indicators(ids)) if self.task.multi_label else [own[0] for own in ids]


class RegressionCodec(SequenceCodec):
    """Trains on standardised labels, so that prices suit the same rates as stars, and then scales the head back."""

    task: Regression
    offset, scale = 0.0, 1.0  # from the head's output to the labels' units

    @classmethod
    def fits_head_of(cls, task: Task[TextExample], config: PreTrainedConfig) -> bool:
        return False  # an earlier head has its own data's scale folded in

    def prepare(self, model: PreTrainedModel, rows: list[TextExample]) -> list[Features]:
        self.offset, self.scale = self.task.mean, self.task.deviation
        if output_layer(model).bias is None:  # as in stock GPT-2: there is nothing to fold an offset into
            self.offset, self.scale = 0.0, float(np.hypot(self.task.mean, self.task.deviation))
        return super().prepare(model, rows)

    def targets(self, rows: list[TextExample]) -> list[Any]:
        return [(self.task.label(row, self.settings) - self.offset) / self.scale for row in rows]

    @torch.no_grad()
    def finish(self, model: PreTrainedModel) -> None:
        scale_logits(model, self.scale)
        if (bias := output_layer(model).bias) is not None:
            bias.add_(self.offset)
        self.offset, self.scale = 0.0, 1.0

    def logits(self, model: PreTrainedModel, rows: list[TextExample]) -> np.ndarray:
        return super().logits(model, rows).astype(float) * self.scale + self.offset
