"""What the baselines share. A task decodes their logits as it does a network's, so the results have one shape."""

import json
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Self

import numpy as np

from hf_pretrain.baselines.linear import Linear
from hf_pretrain.baselines.tfidf import Tfidf
from hf_pretrain.data.readers.examples import Row
from hf_pretrain.encoding.predictor import Predictor
from hf_pretrain.runtime import chinese
from hf_pretrain.runtime.inputs import Counts
from hf_pretrain.runtime.rows import chunks_of
from hf_pretrain.tasks.settings import TRAINING_ONLY, TaskSettings
from hf_pretrain.tasks.task import Logits
from hf_pretrain.training.recipe import Recipe

_ROWS_AT_ONCE = 512


@dataclass
class Baseline(Predictor[Row]):
    """TF-IDF features under a linear layer."""

    vocabularies: dict[str, Tfidf]
    linear: Linear
    pair: bool = False  # whether it reads two texts
    segmenter: str | None = None  # which splits raw Chinese into the words that get tags

    @classmethod
    @abstractmethod
    def fit(cls, task: Any, rows: list[Row]) -> Self: ...

    @abstractmethod
    def logits(self, rows: list[Row]) -> Logits:
        """Return the logits of `rows` in the form that the task decodes."""

    @property
    def parameters(self) -> int:
        return self.linear.weights.size + self.linear.bias.size

    @property
    def nbytes(self) -> int:
        terms = sum(tfidf.idf.nbytes + len(json.dumps(tfidf.terms)) for tfidf in self.vocabularies.values())
        return self.linear.weights.nbytes + self.linear.bias.nbytes + terms

    @property
    def segment(self) -> Callable[[str], str]:
        return chinese.segmenter(self.segmenter)

    def run(self, rows: list[Row]) -> tuple[Logits, Counts]:
        """Return the rows' logits, and empty counts: a baseline reads a text of any length, and so loses nothing."""
        parts = list(map(self.logits, chunks_of(rows, _ROWS_AT_ONCE)))
        return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else list(chain(*parts)), Counts()

    def using(self, recipe: Recipe) -> Self:
        given = recipe.read("data", TaskSettings, without=("task", *TRAINING_ONLY))
        return replace(self, task=self.task.with_settings(**given))
