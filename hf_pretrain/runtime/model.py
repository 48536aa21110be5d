"""A model that is loaded once, and then called."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from . import answering
from .arguments import INPUT_NAMES, rows_of
from .messages import UserError
from .one_text import OneText
from .rows import chunks_of
from .runner import Answerer


class Model:
    def __init__(self, predictor: Answerer[Any]) -> None:
        self._predictor, self._one_text = predictor, OneText.of(predictor)

    def __call__(
        self,
        inputs: object = ...,
        second: object = None,
        /,
        *,
        top_k: int | None = None,
        abstain: float | None = None,
        **named: str,
    ) -> Any:
        """Answer one input with one result, as a line of `predict`, or a list of inputs with a list.

        Args:
            inputs: A text, a question, a list of either, or a table.
            second: The second text of a pair or a question's passage, or a list of those.
            top_k: How many of the best classes or answers to add under that key.
            abstain: The share of in-scope texts to give up. A text less familiar than the rest gets the `label` None.
            **named: The input by name instead: `text`, `text_pair`, `question`, `context` and so on.
        """
        if named and (unknown := [name for name in named if inputs is not ... or name not in INPUT_NAMES]):
            raise UserError(f"A model takes no argument {unknown[0]}. Give settings to `load`.")
        answering.require_ranking(self._predictor, top_k)
        if (
            self._one_text
            and type(inputs) is str
            and second is None
            and (found := self._one_text.answer(inputs, top_k, abstain))
        ):
            return found
        chunks, is_list = self._chunks(named if inputs is ... else inputs, second)
        predictions = [prediction for _, prediction in answering.answers(self._predictor, chunks, top_k, abstain)]
        return predictions if is_list else predictions[0]

    predict = __call__

    def embed(self, texts: object) -> np.ndarray:
        """Return the `embedding` of a text as [width], or those of a list as [texts, width]."""
        answering.require_encoder(self._predictor)
        chunks, is_list = self._chunks(texts, None)
        if not (found := list(answering.vectors(self._predictor, chunks))):
            return np.empty((0, answering.width_of(self._predictor)), np.float32)
        return np.concatenate(found) if is_list else found[0][0]

    def _chunks(self, inputs: Any, second: object) -> tuple[Iterable[list[Any]], bool]:
        """Return the rows of a call's arguments, a chunk at a time, and whether they came as a list."""
        if second is None and (hasattr(inputs, "columns") or hasattr(inputs, "column_names")):  # a DataFrame, a Dataset
            return chunks_of(self._rows_of_table(inputs)), True
        rows, is_list = rows_of(inputs, second, self._predictor.task, self._predictor.segment)
        return chunks_of(rows) if is_list else [rows], is_list

    def _rows_of_table(self, table: Any) -> list[Any]:
        """Read the columns that the model was trained on, or else those of the usual names."""
        columns = {name: table[name] for name in getattr(table, "column_names", None) or table.columns}
        return rows_of(columns, None, self._predictor.task, self._predictor.segment)[0]
