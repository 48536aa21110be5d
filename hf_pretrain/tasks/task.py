"""What a kind of task supplies: reading, learning its labels, encoding, predicting and scoring."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import nn
from transformers import BatchEncoding, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.files.sources import Source
from hf_pretrain.messages import UserError, log
from hf_pretrain.tasks.labels import LabelMatcher
from hf_pretrain.tasks.scoring import Scoring
from hf_pretrain.tasks.settings import REMEMBERED, TaskSettings
from hf_pretrain.text import chinese
from hf_pretrain.text.chunks import keeps_chinese_words
from hf_pretrain.text.tokenizer import our_fields
from hf_pretrain.training.batches import pad

Row = TypeVar("Row")  # one of the readers' examples
Features = dict[str, Any]  # one input of the model
Prediction = dict[str, Any]  # one line of `predict`

ROWS_AT_ONCE = 2048  # predicted together, so that like lengths meet while memory stays level
_TOKENS_IN_A_BATCH = 2048


class Predictor(ABC, Generic[Row]):
    """Runs a model over rows. `config` is the model's own, and holds its labels."""

    auto_class: ClassVar[str]
    usual_length: ClassVar[int] = 512

    def __init__(self, settings: TaskSettings, tokenizer: PreTrainedTokenizerFast, config: PreTrainedConfig) -> None:
        self.settings, self.tokenizer, self.config = settings, tokenizer, config
        if tokenizer.pad_token is None:  # the stock GPTs have none
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
        if getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = tokenizer.pad_token_id
        limit = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", None) or 10**9)
        if (settings.max_length or 0) > limit and getattr(config, "positions", None) != "rotary":
            raise UserError(f"This model reads at most {limit} tokens. Lower data.max_length.")
        self.max_length = settings.max_length or min(limit, self.usual_length)
        self.truncated = 0  # inputs that lost their end, since this was last reset
        self.segment = chinese.segmenter(our_fields(tokenizer).get("segmenter"))
        self._expects_spaces = "whole_words" in our_fields(tokenizer) and keeps_chinese_words(
            tokenizer.backend_tokenizer
        )

    @abstractmethod
    def read(self, source: Source, labelled: bool) -> Iterator[Row]: ...

    @abstractmethod
    def predict(self, model: PreTrainedModel, rows: list[Row]) -> list[Prediction]: ...

    def predictions(self, model: PreTrainedModel, rows: Iterable[Row]) -> Iterator[tuple[Row, Prediction]]:
        self.truncated, remaining = 0, iter(rows)
        while chunk := list(islice(remaining, ROWS_AT_ONCE)):
            yield from zip(chunk, self.predict(model, chunk), strict=True)

    def report_truncation(self, what: str) -> int:
        if self.truncated:
            log.warning(f"{self.truncated:,} {what} were cut to fit {self.max_length} tokens (data.max_length).")
        return self.truncated

    def tokenize(self, texts: list[str], pairs: list[str] | None = None, **options: Any) -> BatchEncoding:
        if self._expects_spaces and (found := chinese.census("\n".join(texts[:200]))).unsegmented and found.share > 0.1:
            self._expects_spaces = False
            log.warning(
                "The tokenizer learned segmented Chinese, but this is not. "
                "Segment it, or fine-tune with tokenizer.segmenter."
            )
        if pairs is not None and options.get("truncation") is True:  # or each overflow is paired with each other
            texts, pairs = self.shortened(texts, self.max_length), self.shortened(pairs, self.max_length)
        inputs = texts if pairs is None else list(zip(texts, pairs, strict=True))
        return self.tokenizer(inputs, max_length=self.max_length, **options)

    def shortened(self, texts: list[str], room: int) -> list[str]:
        """Each text up to the end of its first `room` tokens."""
        long = [i for i, text in enumerate(texts) if len(text.encode()) > room]  # a token is a byte at least
        encodings = (
            self.tokenizer([texts[i] for i in long], add_special_tokens=False, verbose=False).encodings if long else []
        )
        ends = {
            i: encoding.offsets[room][0] for i, encoding in zip(long, encodings, strict=True) if len(encoding) > room
        }
        return [text[: ends.get(i)] for i, text in enumerate(texts)]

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

    def run(
        self, model: PreTrainedModel, features: list[Features], keep: Callable[[Any, Any], Any]
    ) -> list[np.ndarray]:
        """For each input, in order, its row of the tensor that `keep(output, numbers of the inputs)` picks."""
        model.eval()
        order = sorted(range(len(features)), key=lambda i: -len(features[i]["input_ids"]))
        results: list[Any] = [None] * len(features)
        start = 0
        while start < len(order):
            chosen = order[start : start + max(1, _TOKENS_IN_A_BATCH // len(features[order[start]]["input_ids"]))]
            batch = {
                name: values.to(model.device) for name, values in self.collate([features[i] for i in chosen]).items()
            }
            with torch.no_grad():
                kept = keep(model(**batch), chosen).float().cpu().numpy()
            for i, row in zip(chosen, kept, strict=True):
                results[i] = row
            start += len(chosen)
        return results


class Task(Predictor[Row]):
    """A predictor that can be trained and scored."""

    lenient = False  # whether to score labels that the model lacks as errors, however many there are
    earlier_classes: list[str] | None = None  # of the checkpoint that training starts from
    _matcher: LabelMatcher | None = None

    @abstractmethod
    def label(self, row: Row) -> Any:
        """What the row is scored against; None if it has nothing."""

    @abstractmethod
    def text(self, row: Row) -> Hashable:
        """What the model sees of the row."""

    def group(self, row: Row) -> Hashable:
        """Rows of one group stay on one side of a split."""
        return self.text(row)

    def stratum(self, row: Row) -> Any:
        """A sortable value whose distribution a split keeps."""
        return 0

    @abstractmethod
    def learn(self, rows: list[Row]) -> list[Row]:
        """Write the labels of these training rows into the config, and return the rows that can be trained on."""

    @abstractmethod
    def encode(self, rows: list[Row]) -> list[Features]:
        """The training inputs, with their labels."""

    @abstractmethod
    def guess(self, prediction: Prediction) -> Any:
        """The part of a prediction that is scored."""

    @abstractmethod
    def scoring(self, guesses: list[Any], labels: list[Any]) -> Scoring: ...

    def prepare(self, model: PreTrainedModel) -> None:
        """Before training: a head that was trained on other labels would only mislead, so it starts afresh."""
        if self.classes != self.earlier_classes:
            layer = self.output_layer(model)
            nn.init.normal_(layer.weight, std=0.02)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)

    def output_layer(self, model: PreTrainedModel) -> nn.Linear:
        layers = [module for module in model.modules() if isinstance(module, nn.Linear)]
        return [layer for layer in layers if layer.out_features == self.config.num_labels][-1]

    def finish(self, model: PreTrainedModel) -> None:
        """Called after training, before the last evaluation."""

    @property
    def classes(self) -> list[str]:
        return [self.config.id2label[i] for i in range(self.config.num_labels)]

    def set_classes(self, names: Sequence[str]) -> None:
        self.earlier_classes = self.classes
        self.config.id2label = dict(enumerate(names))
        self.config.label2id = {name: i for i, name in enumerate(names)}

    @property
    def matcher(self) -> LabelMatcher:
        if self._matcher is None or self._matcher.names != self.classes:
            self._matcher = LabelMatcher(self.classes, self.settings.label_map)
        return self._matcher

    def remembered(self) -> dict[str, Any]:
        return {name: getattr(self.settings, name) for name in REMEMBERED} | {"max_length": self.max_length}

    def dry_run(self, rows: Iterable[Row]) -> list[str]:
        """The metrics' names, the main one first. Labels that do not fit are found now, rather than after training."""
        labels = [label for row in rows if (label := self.label(row)) is not None]
        return list(self.scoring([self.any_guess(label) for label in labels], labels).metrics())

    def any_guess(self, label: Any) -> Any:
        return label

    def evaluate(self, model: PreTrainedModel, rows: Iterable[Row], in_full: bool = True) -> dict[str, Any]:
        """The `metrics`; `in_full`, with all else that results hold, and with warnings."""
        guesses, labels, total = [], [], 0
        for row, prediction in self.predictions(model, rows):
            total += 1
            if (label := self.label(row)) is not None:
                guesses.append(self.guess(prediction))
                labels.append(label)
        scoring = self.scoring(guesses, labels)
        if not in_full:
            return {"metrics": scoring.metrics()}
        if unlabelled := total - len(scoring.labels):
            log.warning(f"{unlabelled:,} of {total:,} rows have no label, and are not scored.")
        return self.report(scoring) | {"unlabelled": unlabelled, "truncated": self.report_truncation("scored inputs")}

    def report(self, scoring: Scoring) -> dict[str, Any]:
        return scoring.report()
