"""What every codec shares. A codec encodes rows as a model's inputs, and puts the outputs back in the rows' order."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import ClassVar, Generic

import numpy as np
from tokenizers import Encoding
from transformers import BatchEncoding, PreTrainedConfig, PreTrainedTokenizerFast

from hf_pretrain.data import chinese
from hf_pretrain.data.readers.examples import Row
from hf_pretrain.encoding.inputs import Counts, Features, Inputs, Place
from hf_pretrain.encoding.look_up import LookUp, PackedInputs, splits_at_spaces
from hf_pretrain.messages import UserError
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.task import Logits, Task
from hf_pretrain.text.chunks import keeps_chinese_words
from hf_pretrain.text.tokenizer import our_fields
from hf_pretrain.training.checkpoint import require_feasible_length, require_rows_for

Outputs = list[tuple[Sequence[Place], Sequence[np.ndarray]]]  # for each `Inputs`, its places and each input's output

_CHARACTERS_PER_TOKEN = 16  # more than any ordinary text has
_SPARE_TOKENS = 256  # enough for a word that a cut has changed


class Codec(ABC, Generic[Row]):
    """A tokenizer, as one kind of head reads through it. `config` is the model's own."""

    auto_class: ClassVar[str]
    split_special_tokens = True  # a [SEP] in the data is text

    def __init__(self, settings: TaskSettings, tokenizer: PreTrainedTokenizerFast, config: PreTrainedConfig) -> None:
        self.settings = settings
        self.tokenizer = tokenizer
        self.config = config
        if tokenizer.pad_token is None:  # the stock GPTs have none
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
        if getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = tokenizer.pad_token_id
        require_rows_for(tokenizer, getattr(config, "vocab_size", None))
        limit = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", None) or 10**9)
        self.max_length: int = settings.max_length or min(limit, self.usual_length)
        if self.max_length > limit and getattr(config, "positions", None) != "rotary":
            raise UserError(f"This model reads at most {limit} tokens. Lower data.max_length.")
        if settings.max_length:
            require_feasible_length(settings.max_length, config)
        self._added_tokens = tokenizer.num_special_tokens_to_add()
        spells = "char_ids" in tokenizer.model_input_names  # and so reads any word
        self._unknown_id = (
            -1 if spells or tokenizer.unk_token_id in (None, tokenizer.eos_token_id) else tokenizer.unk_token_id
        )
        fields = our_fields(tokenizer)
        self.segment = chinese.segmenter(fields.get("segmenter"))
        self._expects_spaces = "whole_words" in fields and keeps_chinese_words(tokenizer.backend_tokenizer)

    @property
    def usual_length(self) -> int:
        return 512

    @abstractmethod
    def examples(self, task: Task[Row], rows: list[Row]) -> tuple[list[Features], Counts]:
        """Encode rows to train on, with their labels as the task's classes have them."""

    @abstractmethod
    def inputs(self, rows: list[Row]) -> Iterator[Inputs]:
        """Encode rows to predict. Those of long rows come a part at a time, so that memory stays level."""

    @abstractmethod
    def by_row(self, rows: list[Row], outputs: Outputs) -> Logits:
        """Join the model's outputs for the `inputs` of rows, into the form that their task decodes."""

    @property
    def truncation(self) -> str:
        return f"were cut to fit {self.max_length} tokens (data.max_length)"

    def count(self, features: Sequence[Features], truncated: int = 0, texts: Sequence[str] = ()) -> Counts:
        """Count the unknown tokens of some inputs. `texts` are those that they were made from."""
        if isinstance(features, PackedInputs):
            ids = features.ids
        else:
            ids = np.concatenate([np.empty(0, np.int32), *(item["input_ids"] for item in features)])
        found = chinese.census("\n".join(texts[:200]) if self._expects_spaces else "")
        return Counts(
            truncated,
            self.truncation if truncated else "",
            unknown=int(np.count_nonzero(ids == self._unknown_id)),
            tokens=len(ids) - len(features) * self._added_tokens,
            unsegmented=found.unsegmented and found.fraction > 0.1,
        )

    @cached_property
    def look_up(self) -> LookUp | None:
        """A quicker way to the inputs of single texts, where the tokenizer allows it."""
        is_possible = splits_at_spaces(self.tokenizer)
        return LookUp(self.tokenizer, self.split_special_tokens, self.tokenizable) if is_possible else None

    def tokenizable(self, chunk: str) -> str:
        """Return what is tokenised for a chunk of text between two spaces."""
        return chunk

    def tokenize(self, texts: list[str], pairs: list[str] | None = None, **options: object) -> BatchEncoding:
        options["split_special_tokens"] = self.split_special_tokens
        if pairs is None:
            return self.tokenizer(texts, max_length=self.max_length, **options)
        if options.get("truncation") is True:  # or each overflow is paired with each other
            texts = self.shortened(texts, self.max_length)
            pairs = self.shortened(pairs, self.max_length)
        return self.tokenizer(list(zip(texts, pairs, strict=True)), max_length=self.max_length, **options)

    def shortened(self, texts: list[str], room: int) -> list[str]:
        """Return each text up to the end of its first `room` tokens."""
        shortened = [self.clipped(text) for text in texts]
        long = [i for i, text in enumerate(shortened) if len(text.encode()) > room]  # a token is a byte at least
        for i, encoding in zip(long, self.untruncated([shortened[i] for i in long]), strict=True):
            if len(encoding) > room:
                shortened[i] = texts[i][: encoding.offsets[room][0]]
        return shortened

    def clipped(self, text: str) -> str:
        """Cut a very long text to well over `max_length` tokens, so that the rest costs nothing."""
        size = _CHARACTERS_PER_TOKEN * (self.max_length + _SPARE_TOKENS)
        while size < len(text) and self.tokenizer.truncation_side == "right":
            if len(self.untruncated([text[:size]])[0]) > self.max_length + _SPARE_TOKENS:
                return text[:size]
            size *= 4
        return text

    def untruncated(self, texts: list[str]) -> list[Encoding]:
        options = {"add_special_tokens": False, "split_special_tokens": self.split_special_tokens, "verbose": False}
        return self.tokenizer(texts, **options).encodings if texts else []

    def features(self, encoded: BatchEncoding) -> list[Features]:
        """Part the encoded inputs. One with no tokens at all gets a filler, so that it still has a result."""
        names = [name for name in encoded if name in self.tokenizer.model_input_names and name != "attention_mask"]
        filler = {name: [self.tokenizer.pad_token_id if name == "input_ids" else 0] for name in names}
        rows = zip(*(encoded[name] for name in names), strict=True)
        return [
            {name: np.array(values or filler[name], np.int32) for name, values in zip(names, row, strict=True)}
            for row in rows
        ]
