"""A tokenizer with inputs of its own, which are made from the text that each token came from."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from tokenizers import Encoding
from transformers import BatchEncoding, PreTrainedTokenizerFast
from transformers.utils import to_py_obj

from .letters import Texts


class Column(NamedTuple):
    """An input with a row of numbers for each token."""

    rows: Callable[[Encoding, Texts], list[list[int]]]
    padding: list[int]


class ColumnTokenizer(PreTrainedTokenizerFast):
    """Returns and pads `extra_columns` beside the usual ones."""

    _auto_class = "AutoTokenizer"

    # There must be no `__init__`: transformers loads a class that has one without its tokenizer.json, silently.
    def extra_columns(self) -> dict[str, Column]:
        return {}

    @classmethod
    def from_pretrained(cls, *args: object, **kwargs: object) -> Self:
        """Load the tokenizer, also from a plain one's folder, whose own list of inputs lacks the extra ones."""
        return super().from_pretrained(*args, **{"model_input_names": cls.model_input_names} | kwargs)

    def __call__(
        self,
        text: Any = None,
        text_pair: Any = None,
        *args: object,
        return_tensors: str | None = None,
        **kwargs: object,
    ) -> BatchEncoding:
        if text is None:
            return super().__call__(text, text_pair, *args, return_tensors=return_tensors, **kwargs)
        batch = super().__call__(text, text_pair, *args, **kwargs)
        inputs, batched = _split_batch(text, text_pair, bool(kwargs.get("is_split_into_words")))
        owners = batch.get("overflow_to_sample_mapping", range(len(inputs)))
        flat = not batched and "overflow_to_sample_mapping" not in batch
        for name, column in self.extra_columns().items():
            rows = [column.rows(encoding, inputs[i]) for encoding, i in zip(batch.encodings, owners, strict=True)]
            batch[name] = rows[0] if flat else rows
        return batch.convert_to_tensors(return_tensors, prepend_batch_axis=flat)

    def pad(self, encoded_inputs: Any, *args: object, **kwargs: object) -> BatchEncoding:
        if not isinstance(encoded_inputs, Mapping):  # a list of examples
            encoded_inputs = {name: [example[name] for example in encoded_inputs] for name in encoded_inputs[0]}
        columns = {name: column for name, column in self.extra_columns().items() if name in encoded_inputs}
        usual = {name: values for name, values in encoded_inputs.items() if name not in columns}
        padded = super().pad(usual, *args, **kwargs)
        ids = padded["input_ids"]
        side = str(kwargs.get("padding_side") or self.padding_side)
        for name, column in columns.items():
            rows = _filled(to_py_obj(encoded_inputs[name]), to_py_obj(ids), column.padding, side)
            if isinstance(ids, list):
                padded[name] = rows
            else:
                padded[name] = np.array(rows) if isinstance(ids, np.ndarray) else ids.new_tensor(rows)
        return padded


def _filled(rows: list[Any], ids: list[Any], padding: list[int], side: str) -> list[Any]:
    """Pad the rows of one text, or of each of several, to as many as the padded `ids`."""
    if ids and isinstance(ids[0], list):
        return [_filled(*text, padding, side) for text in zip(rows, ids, strict=True)]
    filling = [list(padding) for _ in range(len(ids) - len(rows))]
    return rows + filling if side == "right" else filling + rows


def _split_batch(text: Any, text_pair: Any, as_words: bool) -> tuple[list[Texts], bool]:
    """List the texts of each input that a tokenizer was called with, and tell whether they came as a batch."""
    if isinstance(text, str) or (as_words and (not text or isinstance(text[0], str))):
        return [(text, text_pair)], False
    if text_pair is not None:
        return list(zip(text, text_pair, strict=True)), True
    # An item may be a pair already.
    return [(item,) if isinstance(item[0] if as_words and item else item, str) else item for item in text], True
