"""From rows to logits through a network, whatever computes it: torch for a checkpoint, ONNX Runtime for an export."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Generic

import numpy as np

from .bags import Bags
from .familiarity import Familiarity
from .feeder import Feeder, Outputs
from .inputs import Counts, Features, Inputs, PackedInputs, like_lengths
from .kinds import Answers, Logits
from .messages import UserError
from .rows import Row

TOKENS_IN_A_BATCH = 2048


class Answerer(ABC, Generic[Row]):
    """Something that gives logits for the rows of a task."""

    task: Answers[Row]
    in_use: Callable[[], AbstractContextManager[None]]  # where threads share it, each enters this around its calls

    @abstractmethod
    def run(self, rows: list[Row]) -> tuple[Logits, Counts]:
        """Return the rows' logits in the form that the task decodes, and counts of what could not be read."""

    @property
    @abstractmethod
    def segment(self) -> Callable[[str], str]:
        """What puts spaces between Chinese words, for a model that has learned them so."""


class Abstainer(Answerer[Row]):
    """One that has a vector for each text, by which a classifier can tell how familiar it is."""

    checkpoint: str | os.PathLike[str] | None  # where its files are
    familiarity: Familiarity | None  # of a classifier that can abstain

    @abstractmethod
    def run_with_vectors(self, rows: list[Row]) -> tuple[tuple[np.ndarray, np.ndarray], Counts]:
        """Do as `run` does for a classifier, but return the vectors [rows, width] beside the logits."""


class Runner(Abstainer[Row]):
    codec: Feeder[Row]
    bags: Bags | None  # which answer single texts in the network's place, if it is a table of word vectors

    @abstractmethod
    def forward(self, batch: Features, pooled: np.ndarray | None, with_vectors: bool) -> np.ndarray:
        """Return [batch, labels] or [batch, tokens, labels] for a padded batch.

        Args:
            batch: The model's inputs, by their names.
            pooled: For a model with no head, the tokens [batch, tokens] of which to return one vector instead.
            with_vectors: Whether to put each input's `text_vector` after a classifier's logits.
        """

    @property
    def segment(self) -> Callable[[str], str]:
        return self.codec.segment

    @property
    def tokens_in_a_batch(self) -> int:
        return TOKENS_IN_A_BATCH

    def run(self, rows: list[Row]) -> tuple[Logits, Counts]:
        outputs: Outputs = []
        counts = None
        for inputs in self.codec.inputs(rows):
            outputs.append((inputs.places, self.outputs(inputs)))
            counts = inputs.counts if counts is None else counts.plus(inputs.counts)
        return self.codec.by_row(self.task, rows, outputs), counts or Counts()

    def run_with_vectors(self, rows: list[Row]) -> tuple[tuple[np.ndarray, np.ndarray], Counts]:
        """Return a classifier's logits with each row's `text_vector`, which for a long text is its first window's."""
        outputs: Outputs = []
        counts, vectors, classes = Counts(), None, len(self.task.classes)
        for inputs in self.codec.inputs(rows):
            found = np.asarray(self.outputs(inputs, with_vectors=vectors is None))
            outputs.append((inputs.places, list(found[:, :classes])))
            vectors = found[:, classes:] if vectors is None else vectors
            counts = counts.plus(inputs.counts)
        assert vectors is not None
        return (self.codec.by_row(self.task, rows, outputs), vectors), counts

    def outputs(self, inputs: Inputs, with_vectors: bool = False) -> Sequence[np.ndarray] | np.ndarray:
        """Run the model, and return what the task reads of its output for each input, without the padding."""
        if isinstance(inputs.features, PackedInputs) and (bags := self.bags) is not None:
            logits, means = bags.of_many(inputs.features)
            return require_numbers(np.hstack([logits, means]) if with_vectors else logits)
        if not len(inputs.features):
            return []
        packed, found = PackedInputs.of(inputs.features), {}
        lengths = packed.lengths.tolist()
        for chosen in like_lengths(lengths, self.tokens_in_a_batch):
            batch, pooled = packed.padded(chosen, self.codec.tokenizing.facts.pad_id), None
            if self.task.kind == "vector":
                pooled = np.zeros(batch["input_ids"].shape, bool)
                for own, i in zip(pooled, chosen, strict=True):
                    own[inputs.places[i].positions] = True
            values = require_numbers(self.forward(batch, pooled, with_vectors))
            for i, own in zip(chosen, values, strict=True):
                found[i] = own[: lengths[i]] if own.ndim == 2 else own
        return [found[i] for i in range(len(packed))]


def require_numbers(values: np.ndarray) -> np.ndarray:
    if np.count_nonzero(np.isnan(values)):
        raise UserError("The model's outputs are not numbers (NaN). Its weights are damaged: train it again.")
    return values
