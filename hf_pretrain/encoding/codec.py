"""Between rows and a model: rows are encoded as its inputs, and its outputs are decoded as predictions."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Generic, Self

import numpy as np
import torch
from torch import nn
from transformers import BatchEncoding, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.data import chinese
from hf_pretrain.data.readers.examples import length_of
from hf_pretrain.data.sources import Source
from hf_pretrain.messages import UserError, log
from hf_pretrain.tasks.settings import REMEMBERED, TaskSettings
from hf_pretrain.tasks.task import Prediction, Row, Task
from hf_pretrain.text.chunks import keeps_chinese_words
from hf_pretrain.text.tokenizer import our_fields
from hf_pretrain.training.batches import pad
from hf_pretrain.training.checkpoint import require_feasible_length, require_rows_for
from hf_pretrain.training.method import Method
from hf_pretrain.training.model_kinds import output_layer

Features = dict[str, Any]  # one input of the model

ROWS_AT_ONCE = 2048  # predicted together, so that like lengths meet while memory stays level
_CHARACTERS_AT_ONCE = 1 << 22
_CHARACTERS_PER_TOKEN = 16  # more than any ordinary text has
_SPARE_TOKENS = 256  # enough for a word that a cut has changed
_MANY_UNKNOWN = 0.25


def chunks_of(rows: Iterable[Row], size: int = ROWS_AT_ONCE) -> Iterator[list[Row]]:
    """Of `size` rows, or fewer long ones."""
    chunk, characters = [], 0
    for row in rows:
        chunk.append(row)
        characters += length_of(row)
        if len(chunk) == size or characters > _CHARACTERS_AT_ONCE:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


class Codec(ABC, Generic[Row]):
    """Runs a model over rows. `config` is the model's own."""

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
        self.max_length = self._max_length()
        self.truncated = 0  # inputs that lost their end, since this was last reset
        self._unknown = self._tokens = 0
        self._added_tokens = tokenizer.num_special_tokens_to_add()
        spells = "char_ids" in tokenizer.model_input_names  # and so reads any word
        self._unknown_id = (
            -1 if spells or tokenizer.unk_token_id in (None, tokenizer.eos_token_id) else tokenizer.unk_token_id
        )
        self.rows_per_second = 0.0  # in the last `predictions`, tokenising included
        fields = our_fields(tokenizer)
        self.segment = chinese.segmenter(fields.get("segmenter"))
        self._expects_spaces = "whole_words" in fields and keeps_chinese_words(tokenizer.backend_tokenizer)

    @property
    def usual_length(self) -> int:
        return 512

    @property
    def tokens_in_a_batch(self) -> int:
        """When predicting."""
        return 2048

    def _max_length(self) -> int:
        positions = getattr(self.config, "max_position_embeddings", None) or 10**9
        limit = min(self.tokenizer.model_max_length, positions)
        asked = self.settings.max_length
        if asked is None:
            return min(limit, self.usual_length)
        if asked > limit and getattr(self.config, "positions", None) != "rotary":
            raise UserError(f"This model reads at most {limit} tokens. Lower data.max_length.")
        require_feasible_length(asked, self.config)
        return asked

    @abstractmethod
    def read(self, source: Source) -> Iterator[Row]:
        """The rows to predict, which need no labels."""

    @abstractmethod
    def predict(self, model: PreTrainedModel, rows: list[Row], top_k: int | None = None) -> list[Prediction]: ...

    def predictions(self, model: PreTrainedModel, rows: Iterable[Row]) -> Iterator[tuple[Row, Prediction]]:
        self.truncated = self._unknown = self._tokens = 0
        done, seconds = 0, 1e-9
        for chunk in chunks_of(rows):
            start = time.perf_counter()
            predictions = self.predict(model, chunk)
            done, seconds = done + len(chunk), seconds + time.perf_counter() - start
            self.rows_per_second = done / seconds
            yield from zip(chunk, predictions, strict=True)

    def report_truncation(self, what: str) -> int:
        """Of those since the last report, whose number it returns."""
        count, self.truncated = self.truncated, 0
        if count:
            log.warning(f"{count:,} {what} {self.truncation}.")
        return count

    @property
    def truncation(self) -> str:
        return f"were cut to fit {self.max_length} tokens (data.max_length)"

    def tokenize(self, texts: list[str], pairs: list[str] | None = None, **options: Any) -> BatchEncoding:
        self.warn_if_unsegmented(texts)
        options["split_special_tokens"] = self.split_special_tokens
        if pairs is None:
            return self.tokenizer(texts, max_length=self.max_length, **options)
        if options.get("truncation") is True:  # or each overflow is paired with each other
            texts = self.shortened(texts, self.max_length)
            pairs = self.shortened(pairs, self.max_length)
        return self.tokenizer(list(zip(texts, pairs, strict=True)), max_length=self.max_length, **options)

    def warn_if_unsegmented(self, texts: list[str]) -> None:
        if not self._expects_spaces:
            return
        found = chinese.census("\n".join(texts[:200]))
        if found.unsegmented and found.fraction > 0.1:
            self._expects_spaces = False
            log.warning(
                "The tokenizer learned segmented Chinese, but this is not. "
                "Segment it, or fine-tune with tokenizer.segmenter."
            )

    def shortened(self, texts: list[str], room: int) -> list[str]:
        """Each text up to the end of its first `room` tokens."""
        shortened = [self.clipped(text) for text in texts]
        long = [i for i, text in enumerate(shortened) if len(text.encode()) > room]  # a token is a byte at least
        for i, encoding in zip(long, self.untruncated([shortened[i] for i in long]), strict=True):
            if len(encoding) > room:
                shortened[i] = texts[i][: encoding.offsets[room][0]]
        return shortened

    def clipped(self, text: str) -> str:
        """The start of a very long text, with well over `max_length` tokens, so that the rest costs nothing."""
        size = _CHARACTERS_PER_TOKEN * (self.max_length + _SPARE_TOKENS)
        while size < len(text) and self.tokenizer.truncation_side == "right":
            if len(self.untruncated([text[:size]])[0]) > self.max_length + _SPARE_TOKENS:
                return text[:size]
            size *= 4
        return text

    def untruncated(self, texts: list[str]) -> list[Any]:
        options = {"add_special_tokens": False, "split_special_tokens": self.split_special_tokens, "verbose": False}
        return self.tokenizer(texts, **options).encodings if texts else []

    def count_unknown(self, ids: np.ndarray, inputs: int) -> None:
        """Of so many `inputs`, end to end."""
        self._unknown += int(np.count_nonzero(ids == self._unknown_id))
        self._tokens += len(ids) - inputs * self._added_tokens

    def report_unknown(self, what: str, features: list[Features] | None = None) -> float:
        """The fraction of tokens that the tokenizer does not know: of `features`, or of all since the last report."""
        if features:
            self._unknown = self._tokens = 0
            self.count_unknown(np.concatenate([item["input_ids"] for item in features]), len(features))
        fraction = self._unknown / max(self._tokens, self._unknown, 1)
        self._unknown = self._tokens = 0
        if fraction > _MANY_UNKNOWN:
            log.warning(
                f"{fraction:.0%} of the tokens of the {what} are unknown to the tokenizer, "
                "so the model cannot read them. Check the encoding, or use a model that has learned this language."
            )
        return fraction

    def features(self, encoded: BatchEncoding) -> list[Features]:
        """Each encoded input on its own. One with no tokens at all gets a filler, so that it still has a result."""
        names = [name for name in encoded if name in self.tokenizer.model_input_names and name != "attention_mask"]
        filler = {name: [self.tokenizer.pad_token_id if name == "input_ids" else 0] for name in names}
        rows = zip(*(encoded[name] for name in names), strict=True)
        return [
            {name: np.array(values or filler[name], np.int32) for name, values in zip(names, row, strict=True)}
            for row in rows
        ]

    def collate(self, features: Sequence[Any]) -> dict[str, torch.Tensor]:
        return pad(features, self.config.pad_token_id)

    def batches(self, features: list[Features], device: torch.device) -> Iterator[tuple[list[int], dict[str, Any]]]:
        """Batches of like length, each with the numbers of its inputs."""
        lengths = [len(item["input_ids"]) for item in features]
        order = sorted(range(len(features)), key=lambda i: -lengths[i])
        start = 0
        while start < len(order):
            size = max(1, self.tokens_in_a_batch // lengths[order[start]])
            chosen = order[start : start + size]
            batch = self.collate([features[i] for i in chosen])
            yield chosen, {name: values.to(device) for name, values in batch.items()}
            start += size

    @torch.no_grad()
    def run(
        self, model: PreTrainedModel, features: list[Features], keep: Callable[[Any, list[int]], Any]
    ) -> list[np.ndarray]:
        """For each input, in order, its row of the tensor that `keep(output, numbers of the inputs)` picks."""
        if model.training:  # the switch walks over every module, which a single short text would feel
            model.eval()
        if features:
            self.count_unknown(np.concatenate([item["input_ids"] for item in features]), len(features))
        results: list[Any] = [None] * len(features)
        for chosen, batch in self.batches(features, model.device):
            kept = keep(model(**batch), chosen).float().cpu().numpy()
            if np.isnan(kept).any():
                raise UserError("The model's outputs are not numbers (NaN). Its weights are damaged: train it again.")
            for i, row in zip(chosen, kept, strict=True):
                results[i] = row
        return results


class TaskCodec(Codec[Row], Method):
    """The codec of a task's head. It encodes labels too, and is the method by which the head is trained."""

    def __init__(self, task: Task[Row], tokenizer: PreTrainedTokenizerFast, config: PreTrainedConfig) -> None:
        super().__init__(task.settings, tokenizer, config)
        self.task = task
        self.has_new_labels = False  # whether the checkpoint's output layer, if it has one, was for others

    @classmethod
    def for_training(
        cls, task: Task[Row], tokenizer: PreTrainedTokenizerFast, config: PreTrainedConfig, rows: list[Row]
    ) -> Self:
        """Changes `config` into that of the model to be trained on `rows`."""
        codec = cls(task, tokenizer, config)
        codec.has_new_labels = not cls.fits_head_of(task, config)
        config.id2label = dict(enumerate(task.classes))
        config.label2id = dict(task.class_ids)
        config.problem_type = task.problem_type
        config.hfp_data = {name: getattr(task.settings, name) for name in REMEMBERED} | {"max_length": codec.max_length}
        return codec

    @classmethod
    def fits_head_of(cls, task: Task[Row], config: PreTrainedConfig) -> bool:
        """Whether a head of this kind that was saved with `config` means the same as one for `task`."""
        return task.classes == task.from_config(task.settings, config).classes

    def prepare(self, model: PreTrainedModel, rows: list[Row]) -> list[Features]:
        """Make the head ready for training on `rows`, and return their inputs."""
        if self.has_new_labels:
            reset_output_layer(model)
        return self.encode(rows)

    @abstractmethod
    def encode(self, rows: list[Row]) -> list[Features]:
        """The training inputs, with their labels."""

    def read(self, source: Source) -> Iterator[Row]:
        return self.task.read_unlabelled(source, self.segment)

    @abstractmethod
    def logits(self, model: PreTrainedModel, rows: list[Row]) -> Any:
        """In the form that the task decodes."""

    def predict(self, model: PreTrainedModel, rows: list[Row], top_k: int | None = None) -> list[Prediction]:
        return self.task.decode(rows, self.logits(model, rows), top_k)

    def finish(self, model: PreTrainedModel) -> None:
        """Called after training, before the last evaluation."""

    def metrics(self, model: PreTrainedModel, rows: list[Row]) -> dict[str, float]:
        return self.task.score(self.predictions(model, rows)).metrics()

    def evaluate(self, model: PreTrainedModel, rows: Iterable[Row]) -> dict[str, Any]:
        results = self.task.evaluate(self.predictions(model, rows))
        what = "scored inputs"
        return results | {"truncated": self.report_truncation(what), "unknown_tokens": self.report_unknown(what)}


def reset_output_layer(model: PreTrainedModel) -> None:
    layer = output_layer(model)
    nn.init.normal_(layer.weight, std=0.02)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
