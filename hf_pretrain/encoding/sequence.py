"""A whole text or a pair with its label, and how a sentence encoder reads one."""

import numpy as np
from tokenizers import models, normalizers
from transformers import PreTrainedConfig, PreTrainedTokenizerFast

from hf_pretrain.encoding.codec import Codec
from hf_pretrain.models.base import HfpConfig
from hf_pretrain.models.layer_word_table import WordTableConfig
from hf_pretrain.runtime.feeder_sequence import SequenceFeeder, VectorFeeder
from hf_pretrain.runtime.inputs import Counts, Features
from hf_pretrain.runtime.rows import TextExample, chunks_of
from hf_pretrain.tasks.sequence import SequenceTask
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.task import Task
from hf_pretrain.text.tokenizer import with_normalizer
from hf_pretrain.training.sentence_modules import LONGEST_SENTENCE, SentenceEncoder


class SequenceCodec(Codec[TextExample], SequenceFeeder):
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


class EmbeddingCodec(SequenceCodec, VectorFeeder):
    """A sentence `encoder` reads and pools a text as sentence-transformers does."""

    auto_class = "AutoModel"

    def __init__(
        self,
        settings: TaskSettings,
        tokenizer: PreTrainedTokenizerFast,
        config: PreTrainedConfig,
        encoder: SentenceEncoder | None = None,
    ) -> None:
        self.encoder, self.prompt = encoder, None if encoder is None else encoder.prompt
        if encoder is not None and not isinstance(config, HfpConfig):  # some join a title and its text with [SEP]
            self.split_special_tokens = tokenizer.split_special_tokens
        super().__init__(settings, tokenizer, config)

    @property
    def usual_length(self) -> int:
        if self.encoder is None:
            return super().usual_length
        return self.encoder.max_length or LONGEST_SENTENCE
