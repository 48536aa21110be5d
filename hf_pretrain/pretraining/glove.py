"""GloVe fits the logarithm of how often two words stand near each other on a line."""

import os
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig

from hf_pretrain.messages import UserError, log
from hf_pretrain.models.glove import HfpGloveForPreTraining
from hf_pretrain.pretraining.kernels.base import Kernel, in_threads, move_to_huge_pages
from hf_pretrain.pretraining.objective import WordVectorObjective, epochs_for_corpus, require_neighbours
from hf_pretrain.text.cache import cached
from hf_pretrain.text.store import TokenStore, mapped, parts
from hf_pretrain.training import processes
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.batches import Example, pad
from hf_pretrain.training.recipe import Section

# Each word belongs to a stripe, and a tile is the cells of one stripe of words and one of contexts.
# A tile's vectors fit in the cache, and tiles that share no stripe share no weights.
STRIPES = 64
# Words are dealt to the stripes in runs. Rows that lay apart would crowd a few sets of the cache, and threads would
# share the cache lines of the biases.
_LONGEST_RUN = 16
_SCORED_TOGETHER = 2048  # cells
_CELLS_WORTH_THREADS = 20_000  # in a step. Fewer take less time than handing out their tiles.


class GloveCollator:
    """Stacks GloVe's co-occurrence cells, each an `input_ids`, a `context_ids` and a count `labels`."""

    def __call__(self, examples: list[Example]) -> dict[str, Tensor]:
        if "context_ids" not in examples[0]:
            raise UserError("GloVe trains on counts from the whole corpus. Make its examples with `examples_for`.")
        batch = pad(examples, 0, ("input_ids", "context_ids", "labels"))
        return batch | {"labels": batch["labels"].float()}


def _allocate(folder: Path, most_bytes: float, length: int, dtype: np.dtype) -> np.ndarray:
    """Return an array to fill: in memory if it is small enough, and otherwise in a temporary file."""
    size = int(length) * dtype.itemsize
    if size <= most_bytes:
        return np.empty(length, dtype)
    with tempfile.TemporaryFile(dir=folder) as file:
        if hasattr(os, "posix_fallocate"):  # or a full disk would show only later, as a crash
            os.posix_fallocate(file.fileno(), 0, size)
        return np.memmap(file, dtype, "w+", shape=length).view(np.ndarray)


class Cooccurrences(Sequence[Example]):
    """The non-zero cells, counted a stripe at a time into memory-mapped files, and shuffled within each tile."""

    def __init__(self, store: TokenStore, window: int, megabytes: float) -> None:
        from hf_pretrain.pretraining.kernels.glove import CELL, count_cells, deal_to_tiles

        run = min(_LONGEST_RUN, 1 + len(store.counts) // STRIPES // _LONGEST_RUN)
        threads = torch.get_num_threads()
        stripe_of = (np.arange(len(store.counts)) // run % STRIPES).astype(np.uint8)

        def count(stripe: int, folder: Path) -> np.ndarray:
            most_bytes = megabytes * 2**20 / threads / 2  # a thread holds two arrays at a time
            allocate = partial(_allocate, folder, most_bytes)
            words = np.flatnonzero(stripe_of == stripe)
            cells = allocate(np.minimum(2 * window * store.counts[words], len(store.counts)).sum(), CELL)
            positions = allocate(store.counts[words].sum(), np.dtype(np.int64))
            cells = cells[: count_cells(store.tokens, store.boundaries, store.counts, window, words, positions, cells)]
            del positions
            tiled = allocate(len(cells), CELL)
            bounds = deal_to_tiles(cells, tiled, stripe_of, STRIPES, np.uint64(stripe))
            with (folder / f"{stripe}.cells").open("wb") as file:
                file.write(tiled.data)
            return bounds

        def build(folder: Path) -> None:
            log.info(f"Counting co-occurrences in {len(store):,} tokens.")
            np.save(folder / "bounds.npy", in_threads(partial(count, folder=folder), range(STRIPES), threads))

        folder = cached("cooccurrences", (store.cache_key, window, STRIPES), build)
        self.stripes = [mapped(folder / f"{stripe}.cells", CELL) for stripe in range(STRIPES)]
        self._bounds = np.load(folder / "bounds.npy")  # [stripes, stripes + 1]
        self._ends = np.cumsum(self._bounds[:, -1])

    def tile(self, words: int, contexts: int) -> np.ndarray:
        return self.stripes[words][self._bounds[words, contexts] : self._bounds[words, contexts + 1]]

    def __len__(self) -> int:
        return int(self._ends[-1])

    def __getitem__(self, index: Any) -> Any:
        stripe = np.searchsorted(self._ends, index, side="right")
        word, context, log_count = self.stripes[stripe][index - self._ends[stripe]].tolist()
        return {"input_ids": word, "context_ids": context, "labels": float(np.exp(log_count))}


class GloveKernel(Kernel):
    """A step is one diagonal of tiles. No two threads touch the same weight, so any number gives the same result."""

    def __init__(self, model: HfpGloveForPreTraining, cells: Cooccurrences, arguments: RunArguments) -> None:
        from hf_pretrain.pretraining.kernels.glove import updater

        move_to_huge_pages(model)
        self.model = model
        self.cells = cells
        self.seed = arguments.seed
        self.threads = arguments.threads or 1
        self.update = updater(model.config.hidden_size)
        tables = model.backbone.embeddings.weight, model.backbone.context_embeddings.weight
        self.weights = [*tables, model.objective.word, model.objective.context]
        self.train_on([cells.stripes[0][:0]], 0.0, {})  # compiling belongs to preparation, not to training

    def __len__(self) -> int:
        return STRIPES

    def step(self, epoch: int, index: int, rate: float, memory: dict[Tensor, dict[str, Tensor]]) -> tuple[float, int]:
        # Pair the stripes at random. A plain diagonal would put every word with itself in one step.
        rows, columns, steps = np.random.default_rng((self.seed, epoch)).permuted([range(STRIPES)] * 3, axis=1)
        tiles = [self.cells.tile(rows[i], columns[(i + steps[index]) % STRIPES]) for i in range(STRIPES)]
        tiles = sorted(tiles, key=len, reverse=True)[processes.rank() :: processes.count()]  # so that all end together
        size = sum(map(len, tiles))
        return self.train_on(tiles, rate, memory) / max(size, 1), size

    def remembered(self, memory: dict[Tensor, dict[str, Tensor]]) -> list[Tensor]:
        """Return AdaGrad's sums."""
        for weight in self.weights:
            if not memory.get(weight):
                memory[weight] = {"sum": torch.ones_like(weight)}
        return [memory[weight]["sum"] for weight in self.weights]

    def train_on(self, tiles: list[np.ndarray], rate: float, memory: dict[Tensor, dict[str, Tensor]]) -> float:
        """Take one AdaGrad step on each cell in turn, and return the summed loss."""
        weights = tuple(weight.detach().numpy() for weight in self.weights)
        sums = tuple(values.numpy() for values in self.remembered(memory))
        constants = np.array([np.log(self.model.config.x_max), self.model.config.alpha, rate], np.float32)
        threads = self.threads if sum(map(len, tiles)) >= _CELLS_WORTH_THREADS else 1
        return sum(in_threads(lambda tile: self.update(tile, weights, sums, *constants), tiles, threads))


class Glove(WordVectorObjective):
    unit: ClassVar[str] = "cells"

    @classmethod
    def training_defaults(cls, config: PreTrainedConfig) -> Section:
        return {"kernels": True, "learning_rate": 0.05}

    @classmethod
    def default_epochs(cls, tokens: int) -> float:
        return epochs_for_corpus(tokens, least=15)

    def examples(self, store: TokenStore) -> Cooccurrences:
        require_neighbours(store, "training")
        return Cooccurrences(store, self.model.config.window, self.data.counts_megabytes)

    def collator(self) -> GloveCollator:
        return GloveCollator()

    def kernel(self, store: TokenStore, arguments: RunArguments) -> Kernel:
        return GloveKernel(self.model, self.examples(store), arguments)

    def score(self, held_out: TokenStore) -> dict[str, float]:
        """Compute the objective on the held-out text's own counts, per unit of weight f(X).

        A shorter text has smaller counts throughout, and squeezes their range because none can fall below one
        sighting. So the predictions are first given the best scale and offset: two numbers fitted to the text.
        """
        moments = torch.zeros(3, 3, dtype=torch.float64)  # weighted products of 1, the prediction and the target
        stripes = Cooccurrences(held_out, self.model.config.window, self.data.counts_megabytes).stripes
        for cells in (stripe[part] for stripe in stripes for part in parts(len(stripe), _SCORED_TOGETHER)):
            words, contexts, targets = (
                torch.tensor(cells[name].copy(), device=self.model.device) for name in ("word", "context", "log_count")
            )
            predictions = self.model(words, contexts).log_counts
            columns = torch.stack([torch.ones_like(targets), predictions, targets]).cpu().double()
            moments += (columns * self.model.cell_weights(targets.exp()).cpu()) @ columns.T
        moments = moments / moments[0, 0]
        covariances = moments - moments[0, :, None] * moments[0]
        prediction_variance = covariances[1, 1].item()
        target_variance = covariances[2, 2].item()
        covariance = max(covariances[1, 2].item(), 0)  # a negative scale is no fit
        explained = covariance**2 / prediction_variance if prediction_variance > 0 else 0
        return {"loss": target_variance - explained}
