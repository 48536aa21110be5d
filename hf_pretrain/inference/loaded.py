"""A checkpoint that is loaded once, and then called."""

import os
import pickle
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.encoding.network import Network, open_network, task_and_codec
from hf_pretrain.encoding.predictor import Predictor
from hf_pretrain.inference.exported import ExportedNetwork
from hf_pretrain.inference.int8 import in_int8
from hf_pretrain.inference.sharing import Turns, pickled
from hf_pretrain.inference.words.vectors import WordVectors
from hf_pretrain.messages import UserError, require_count
from hf_pretrain.runtime import bags, familiarity, manifest
from hf_pretrain.runtime.export import GRAPH, POOLER
from hf_pretrain.runtime.model import Model
from hf_pretrain.training.arguments import inference_device, inference_threads
from hf_pretrain.training.checkpoint import Checkpoint, as_checkpoint, file_of, is_baseline, load_config, load_tokenizer
from hf_pretrain.training.hardware import configured
from hf_pretrain.training.recipe import Recipe, Settings


class LoadedModel(Model):
    """What `load` returns. Threads may share it: their calls take turns. It can be copied and pickled."""

    _predictor: Predictor[Any]

    def __init__(self, predictor: Predictor[Any], checkpoint: str | None, settings: Settings) -> None:
        threads = inference_threads(settings) if "training.threads" in settings else None
        super().__init__(replace(predictor, in_use=Turns(threads, shared_with=predictor.in_use)))
        self._checkpoint = str(Path(checkpoint).resolve()) if checkpoint and Path(checkpoint).is_dir() else checkpoint
        self._settings = dict(settings)

    @property
    def words(self) -> list[str]:
        """The whole words of the vocabulary, the most frequent first."""
        return self._word_vectors.space.words

    @property
    def vectors(self) -> np.ndarray:
        """[words, width]: their vectors without any context."""
        return self._word_vectors.table

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and self._word_vectors.space.knows(word)

    def __getitem__(self, word: str) -> np.ndarray:
        with self._predictor.in_use():
            return self._word_vectors.vector(word)

    def similarity(self, first: str, second: str) -> float:
        """Return the cosine of two words' vectors."""
        with self._predictor.in_use():
            return float(self._word_vectors.direction(first) @ self._word_vectors.direction(second))

    def most_similar(
        self, positive: str | Iterable[str], negative: str | Iterable[str] = (), topn: int = 10
    ) -> list[tuple[str, float]]:
        """Find the words nearest to the sum of some words less some others, each with its cosine, as gensim does."""
        with self._predictor.in_use():
            return self._word_vectors.most_similar(positive, negative, require_count("topn", topn))

    def __fspath__(self) -> str:
        """Return the checkpoint's folder, for the functions that work on its files."""
        if self._checkpoint is None:
            raise UserError("This model was not loaded from a checkpoint. Save it, and give its folder.")
        return self._checkpoint

    def __repr__(self) -> str:
        return f"<{self._predictor.task.settings.task or 'embedding'} model from {self._checkpoint or 'memory'}>"

    def __getstate__(self) -> tuple[bytes, str | None, Settings]:
        """Pickle to plain bytes, or `multiprocessing` would move each tensor to shared memory, even in mid-call."""
        with self._predictor.in_use():
            return pickled(self._predictor), self._checkpoint, self._settings

    def __setstate__(self, state: tuple[bytes, str | None, Settings]) -> None:
        predictor, checkpoint, settings = state
        LoadedModel.__init__(self, pickle.loads(predictor), checkpoint, settings)

    @cached_property
    def _word_vectors(self) -> WordVectors:
        if not isinstance(network := self._predictor, Network):
            raise UserError("A TF-IDF baseline or an export has no word vectors. Load a network's checkpoint.")
        with network.in_use():
            return WordVectors(network.model.base_model, network.codec.tokenizer)

    def _rows_of_table(self, table: Any) -> list[Any]:
        return list(self._predictor.read(table))


def load_checkpoint(checkpoint: Checkpoint, int8: bool, settings: dict[str, Any]) -> LoadedModel:
    checkpoint = os.fspath(as_checkpoint(checkpoint))
    if int8:
        settings["training.use_cpu"] = True
    with configured(inference_threads(settings)):
        predictor = open_predictor(checkpoint, settings)
        return LoadedModel(in_int8(predictor) if int8 else predictor, checkpoint, settings)


def word_vectors_of(model: LoadedModel) -> WordVectors:
    return model._word_vectors


def open_predictor(checkpoint: Checkpoint, settings: Settings | None) -> Predictor[Any]:
    if is_baseline(checkpoint):
        from hf_pretrain.baselines.saving import open_baseline  # a network need not wait for scikit-learn

        return open_baseline(checkpoint, settings)
    if not Path(checkpoint).is_dir() and load_config(checkpoint) and (path := file_of(checkpoint, manifest.FILE)):
        for name in ("tokenizer.json", GRAPH, POOLER, bags.FILE, familiarity.FILE):
            file_of(checkpoint, name)  # which the Hub's cache lays beside the first
        return ExportedNetwork.open(path.parent, Recipe.of("inference", settings or {}))
    return open_network(checkpoint, settings)


def torch_predictor_of(
    model: Checkpoint | PreTrainedModel,
    settings: dict[str, Any],
    on_cpu: bool,
    tokenizer: PreTrainedTokenizerFast | None,
) -> Predictor[Any]:
    if isinstance(model, PreTrainedModel):
        recipe = Recipe.of("inference", settings)
        recipe.refuse("model", "tokenizer", "training", because="a loaded model takes data.* settings only")
        if tokenizer is None and not model.name_or_path:
            raise UserError(f"Give a checkpoint, not a {type(model).__name__} with no tokenizer. Save the two first.")
        return Network(*task_and_codec(model.config, tokenizer or load_tokenizer(model.name_or_path), recipe), model)
    if tokenizer is not None:
        raise UserError("A checkpoint has its own tokenizer. Pass `tokenizer` only with a model of transformers.")
    if not isinstance(model, LoadedModel):
        settings["training.threads"] = inference_threads(settings)
        return load_checkpoint(model, False, settings | ({"training.use_cpu": True} if on_cpu else {}))._predictor
    if not settings:
        return model._predictor
    merged = model._settings | settings
    recipe = Recipe.of("inference", merged)
    if inference_device(recipe) != inference_device(Recipe.of("inference", model._settings)):
        raise UserError("A loaded model stays on its device. Give training.use_cpu to `load`.")
    with model._predictor.in_use():
        return LoadedModel(model._predictor.using(recipe), None, merged)._predictor
