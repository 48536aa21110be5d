"""A whole text or a pair as one input: for classes, for a number, or just for its vector."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
from tokenizers import models, normalizers
from transformers import BatchEncoding, PreTrainedConfig, PreTrainedTokenizerFast

from hf_pretrain.data.readers.examples import TextExample
from hf_pretrain.encoding.codec import Codec, Outputs
from hf_pretrain.encoding.inputs import Counts, Features, Inputs, Place, chunks_of
from hf_pretrain.encoding.sentence_encoders import SentenceEncoder
from hf_pretrain.models.base import HfpConfig
from hf_pretrain.models.layer_word_table import WordTableConfig
from hf_pretrain.runtime.windows import TokenizedText, join_logits, windows_of
from hf_pretrain.tasks.sequence import SequenceTask
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.task import Task
from hf_pretrain.text.tokenizer import with_normalizer
from hf_pretrain.training.sentence_modules import LONGEST_SENTENCE

_WINDOWS_AT_ONCE = 256


class SequenceCodec(Codec[TextExample]):
    """Training reads the start of a long text. With `data.windows`, predicting reads all of it."""

    auto_class = "AutoModelForSequenceClassification"

    def __init__(self, settings: TaskSettings, tokenizer: PreTrainedTokenizerFast, config: PreTrainedConfig) -> None:
        backend, end = tokenizer.backend_tokenizer, tokenizer.eos_token
        if settings.task and config.is_encoder_decoder and isinstance(backend.model, models.Unigram):
            # T5's head counts the </s> in each input, and its vocabulary finds that piece in any text that spells it.
            tokenizer = with_normalizer(tokenizer, normalizers.Replace(end, f"{end[:-1]} {end[-1]}"))
        super().__init__(settings, tokenizer, config)

    @property
    def usual_length(self) -> int:
        """A table of word vectors reads a long document at little cost, and its TF-IDF path gains by the whole."""
        is_table = isinstance(self.config, WordTableConfig) and self.config.tfidf_features
        return 4096 if is_table and self.settings.task else 512

    def examples(self, task: Task[TextExample], rows: list[TextExample]) -> tuple[list[Features], Counts]:
        assert isinstance(task, SequenceTask)
        features: list[Features] = []
        counts = Counts()
        for inputs, _ in map(self.first_windows, chunks_of(rows)):
            features += inputs.features
            counts = counts.plus(inputs.counts)
        targets = map(np.asarray, task.targets(rows))
        return [item | {"labels": target} for item, target in zip(features, targets, strict=True)], counts

    def first_windows(self, rows: list[TextExample]) -> tuple[Inputs, list[int]]:
        """Encode each row as one input, and return the numbers of those that were cut too."""
        if self.look_up is None or any(row.pair is not None for row in rows):
            return self._tokenized(rows)[:2]
        texts = [self.segment(self.clipped(row.text)) for row in rows]
        # Other white space is for the tokenizer to judge.
        packed, cut = self.look_up.encode([text.split(" ") for text in texts], self.max_length)
        return Inputs(packed, self.count(packed, len(cut), texts)), cut

    def _tokenized(self, rows: list[TextExample]) -> tuple[Inputs, list[int], BatchEncoding]:
        texts = [self.segment(self.clipped(row.text)) for row in rows]
        pairs = None
        if any(row.pair is not None for row in rows):
            pairs = [self.segment(self.clipped(row.pair or "")) for row in rows]
        encoded = self.tokenize(texts, pairs, truncation=True, return_special_tokens_mask=True)
        features, cut = self.features(encoded), [i for i, each in enumerate(encoded.encodings) if each.overflowing]
        return Inputs(features, self.count(features, len(cut), texts)), cut, encoded

    def inputs(self, rows: list[TextExample]) -> Iterator[Inputs]:
        first, cut = self.first_windows(rows)
        if not self.settings.windows:
            yield first
            return
        yield first._replace(counts=first.counts._replace(truncated=0))
        windows = ((Place(i), window) for i in cut for window in self._windows(rows[i]))
        while some := list(islice(windows, _WINDOWS_AT_ONCE)):
            inputs, _ = self.first_windows([window for _, window in some])
            yield Inputs(inputs.features, inputs.counts._replace(truncated=0), [place for place, _ in some])

    def _windows(self, row: TextExample) -> Iterator[TextExample]:
        parts = [row.text] if row.pair is None else [row.text, row.pair]
        texts = [TokenizedText.of(self.segment(part), lambda text: self.untruncated([text])[0]) for part in parts]
        added = len(self.tokenizer(*["a"] * len(parts)).input_ids) - len(parts)  # [CLS] and [SEP], and any prompt
        for text, *pair in windows_of(texts, max(self.max_length - added, len(parts)), self.settings.stride):
            yield TextExample(text, pair[0] if pair else None, None, row.where, None)

    def by_row(self, rows: list[TextExample], outputs: Outputs) -> np.ndarray:
        (_, first), *others = outputs
        logits = np.asarray(first)  # [rows, labels]
        windows = defaultdict(list)
        for places, found in others:
            for place, own in zip(places, found, strict=True):
                windows[place.row].append(own)
        problem_type = "regression" if logits.shape[1] == 1 else self.config.problem_type
        for row, each in windows.items():
            logits[row] = join_logits(np.stack(each), problem_type) if len(each) > 1 else logits[row]
        return logits


class EmbeddingCodec(SequenceCodec):
    """A text's vector is pooled from its own tokens, without the added [CLS] and [SEP].

    A sentence `encoder` reads and pools a text as sentence-transformers does instead.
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
        return self.encoder.max_length or LONGEST_SENTENCE

    def inputs(self, rows: list[TextExample]) -> Iterator[Inputs]:
        if self.encoder is None:
            inputs, _, encoded = self._tokenized(rows)
            pooled = [np.flatnonzero(np.equal(added, 0)) for added in encoded["special_tokens_mask"]]
        else:
            inputs, _ = self.first_windows([replace(row, text=self.encoder.prompt + row.text) for row in rows])
            pooled = [np.arange(len(item["input_ids"])) for item in inputs.features]
        yield inputs._replace(places=[Place(row, positions) for row, positions in enumerate(pooled)])
