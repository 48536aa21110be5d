"""A checkpoint that is loaded once, and then called."""

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.data.readers import TextExample
from hf_pretrain.encoding.codec import chunks_of
from hf_pretrain.encoding.loading import codec_for
from hf_pretrain.encoding.sequence import EmbeddingCodec
from hf_pretrain.inference.blanks import counting_blanks, lacks_text, no_answer
from hf_pretrain.inference.inputs import INPUT_NAMES, rows_of
from hf_pretrain.inference.predictors import Network, Predictor, open_predictor
from hf_pretrain.inference.sharing import Turns, pickled
from hf_pretrain.inference.words.vectors import WordVectors
from hf_pretrain.messages import UserError, require_count
from hf_pretrain.tasks.task import Prediction
from hf_pretrain.training.arguments import inference_device, inference_threads
from hf_pretrain.training.checkpoint import Checkpoint, as_checkpoint, load_tokenizer
from hf_pretrain.training.hardware import configured
from hf_pretrain.training.recipe import Recipe, Settings, checked_settings


class LoadedModel:
    """What `load` returns. Threads may share it: their calls take turns. It can be copied and pickled."""

    def __init__(
        self, predictor: Predictor, checkpoint: str | None, settings: Settings, turns: Turns | None = None
    ) -> None:
        self.predictor = predictor
        self._checkpoint = str(Path(checkpoint).resolve()) if checkpoint and Path(checkpoint).is_dir() else checkpoint
        self._settings = dict(settings)
        self._turns = turns or Turns()  # a tokenizer holds the truncation of its last call
        self._threads = inference_threads(settings) if "training.threads" in settings else None

    def __call__(self, inputs: Any = ..., second: Any = None, /, *, top_k: int | None = None, **named: str) -> Any:
        """A text, two texts, or a question and its passage give one result, as a line of `predict`; a list, a list."""
        if unknown := [name for name in named if inputs is not ... or name not in INPUT_NAMES]:
            raise UserError(f"A model takes no argument {unknown[0]}. Give settings to `load`.")
        self.require_ranking(top_k)
        chunks, is_list = self._chunks(named if inputs is ... else inputs, second)
        predictions = [prediction for chunk in chunks for prediction in self.predict(chunk, top_k)]
        self.report_truncation()
        return predictions if is_list else predictions[0]

    def embed(self, texts: Any) -> np.ndarray:
        """[width] for a text, and [texts, width] for a list: the `embedding` of each, as an array."""
        width = self._width
        chunks, is_list = self._chunks(texts, None)
        vectors = np.concatenate([np.empty((0, width), np.float32), *map(self.vectors_of, chunks)])
        self.report_truncation()
        return vectors if is_list else vectors[0]

    @property
    def words(self) -> list[str]:
        """The whole words of the vocabulary, the most frequent first."""
        return self.word_vectors.space.words

    @property
    def vectors(self) -> np.ndarray:
        """[words, width]: their vectors without any context."""
        return self.word_vectors.table

    def __contains__(self, word: object) -> bool:
        return isinstance(word, str) and self.word_vectors.space.knows(word)

    def __getitem__(self, word: str) -> np.ndarray:
        with self.in_use():
            return self.word_vectors.vector(word)

    def similarity(self, first: str, second: str) -> float:
        """The cosine of two words' vectors."""
        with self.in_use():
            return float(self.word_vectors.direction(first) @ self.word_vectors.direction(second))

    def most_similar(self, positive: Any, negative: Any = (), topn: int = 10) -> list[tuple[str, float]]:
        """As in gensim: the words nearest to the sum of some words less some others, each with its cosine."""
        with self.in_use():
            return self.word_vectors.most_similar(positive, negative, require_count("topn", topn))

    def __fspath__(self) -> str:
        """For the functions that work on a checkpoint's files."""
        if self._checkpoint is None:
            raise UserError("This model was not loaded from a checkpoint. Save it, and give its folder.")
        return self._checkpoint

    def __repr__(self) -> str:
        task = self.predictor.task
        return f"<{task.settings.task if task else 'embedding'} model from {self._checkpoint or 'memory'}>"

    def __getstate__(self) -> tuple[bytes, str | None, Settings]:
        """As plain bytes: `multiprocessing` would move each tensor to shared memory, under any call that uses it."""
        with self._turns.lock:
            return pickled(self.predictor), self._checkpoint, self._settings

    def __setstate__(self, state: tuple[bytes, str | None, Settings]) -> None:
        predictor, checkpoint, settings = state
        LoadedModel.__init__(self, pickle.loads(predictor), checkpoint, settings)

    # The rest is for `predict` and `evaluate`.

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Unless it was given `training.threads`, a loaded model runs under its caller's settings."""
        threads = None if Turns.is_in_forked_child else self._threads
        with self._turns.lock, nullcontext() if threads is None else configured(threads):
            yield

    def predict(self, rows: list[Any], top_k: int | None) -> list[Prediction]:
        blank = [lacks_text(row, self.predictor.settings) for row in rows]
        filled = [row for row, is_blank in zip(rows, blank, strict=True) if not is_blank]
        with self.in_use():
            answers = iter(self.predictor.predict(filled, top_k) if filled else ())
        predictions = []
        for row, is_blank in zip(rows, blank, strict=True):
            if not is_blank:
                prediction = next(answers)
            elif self.predictor.task is None:
                prediction = {"embedding": self.vectors_of([row])[0].tolist()}
            else:
                prediction = no_answer(row, top_k)
            if row.id is not None:
                prediction["id"] = row.id
            if path := getattr(row, "path", None):
                prediction["path"] = path
            predictions.append(prediction)
        return predictions

    def vectors_of(self, rows: list[Any]) -> np.ndarray:
        """[rows, width], with zeros for a row that has no text."""
        network: Any = self.require_encoder()
        filled = [i for i, row in enumerate(rows) if not lacks_text(row, network.settings)]
        vectors = np.zeros((len(rows), self._width), np.float32)
        if filled:
            with self.in_use():
                vectors[filled] = network.codec.vectors(network.model, [rows[i] for i in filled])
        return vectors

    @cached_property
    def _width(self) -> int:
        """The size of a text's vector, which a sentence encoder's last layers may change."""
        network: Any = self.require_encoder()
        with self.in_use():
            width: int = network.codec.vectors(network.model, [TextExample("", None, None, "", None)]).shape[1]
        return width

    def report_truncation(self) -> None:
        with self._turns.lock:
            self.predictor.report_truncation("inputs")

    def require_ranking(self, top_k: int | None) -> None:
        if top_k is None:
            return
        require_count("top_k", top_k)
        if self.predictor.task is None or not self.predictor.task.ranks:
            raise UserError("top_k is for a model that gives classes or answers, and this one does not. Leave it out.")

    def require_encoder(self) -> Network:
        if not (isinstance(self.predictor, Network) and isinstance(self.predictor.codec, EmbeddingCodec)):
            raise UserError("This model has a task's head, and gives no embeddings. Use the one that it came from.")
        return self.predictor

    @cached_property
    def word_vectors(self) -> WordVectors:
        if not isinstance(self.predictor, Network):
            raise UserError("A TF-IDF baseline has no word vectors. Load a network.")
        with self.in_use():
            return WordVectors(self.predictor.model.base_model, self.predictor.codec.tokenizer)

    def using(self, settings: Settings) -> Self:
        """The same weights, with further settings."""
        merged = self._settings | dict(settings)
        recipe = Recipe.of("inference", merged)
        if inference_device(recipe) != inference_device(Recipe.of("inference", self._settings)):
            raise UserError("A loaded model stays on its device. Give training.use_cpu to `load`.")
        with self._turns.lock:
            return type(self)(self.predictor.using(recipe), self._checkpoint, merged, self._turns)

    def in_int8(self) -> Self:
        with self.in_use():
            return type(self)(self.predictor.in_int8(), self._checkpoint, self._settings, self._turns)

    def _chunks(self, inputs: Any, second: Any) -> tuple[Iterator[list[Any]], bool]:
        """The rows of a call's arguments, a chunk at a time, and whether they came as a list."""
        if second is None and (hasattr(inputs, "columns") or hasattr(inputs, "column_names")):  # a DataFrame, a Dataset
            rows, is_list = list(self.predictor.read(inputs)), True
        else:
            rows, is_list = rows_of(inputs, second, self.predictor.task, self.predictor.segment)
        return counting_blanks(chunks_of(rows), self.predictor.settings), is_list


Model: TypeAlias = Checkpoint | LoadedModel | PreTrainedModel


def load(checkpoint: Checkpoint, *, int8: bool = False, settings: Settings | None = None) -> LoadedModel:
    """Load any checkpoint that `predict` takes, to be called with texts. `int8` trades a little accuracy for speed."""
    checkpoint, settings = os.fspath(as_checkpoint(checkpoint)), checked_settings(settings)
    if int8:
        settings["training.use_cpu"] = True
    with configured(inference_threads(settings)):
        predictor = open_predictor(checkpoint, settings)
    loaded = LoadedModel(predictor, checkpoint, settings)
    return loaded.in_int8() if int8 else loaded


def as_loaded(
    model: Model, settings: Settings | None, on_cpu: bool = False, tokenizer: PreTrainedTokenizerFast | None = None
) -> LoadedModel:
    """For one call. A checkpoint that is loaded here runs on our own number of threads."""
    settings = checked_settings(settings)
    if isinstance(model, PreTrainedModel):
        recipe = Recipe.of("inference", settings)
        recipe.refuse("model", "tokenizer", "training", because="a loaded model takes data.* settings only")
        if tokenizer is None and not model.name_or_path:
            raise UserError(f"Give a checkpoint, not a {type(model).__name__} with no tokenizer. Save the two first.")
        codec = codec_for(model.config, tokenizer or load_tokenizer(model.name_or_path), recipe)
        return LoadedModel(Network(codec, model), None, settings)
    if tokenizer is not None:
        raise UserError("A checkpoint has its own tokenizer. Pass `tokenizer` only with a model of transformers.")
    if isinstance(model, LoadedModel):
        return model.using(settings) if settings else model
    settings["training.threads"] = inference_threads(settings)
    return load(model, settings=settings | ({"training.use_cpu": True} if on_cpu else {}))
