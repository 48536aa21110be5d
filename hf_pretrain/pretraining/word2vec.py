"""word2vec predicts each word from its neighbours on the same line, after frequent words have been thinned out."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedTokenizerFast

from hf_pretrain.messages import log
from hf_pretrain.models.base import IGNORED
from hf_pretrain.models.word2vec import HfpWord2VecForPreTraining, HuffmanTree
from hf_pretrain.pretraining.kernels.base import Kernel, in_threads, move_to_huge_pages
from hf_pretrain.pretraining.objective import WordVectorObjective, epochs_for_corpus, require_neighbours
from hf_pretrain.text.corpus import Boundary
from hf_pretrain.text.store import TokenStore, parts
from hf_pretrain.training import processes
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.batches import Example, Examples, pad, shuffled
from hf_pretrain.training.recipe import Section

_LEAST_STEPS = 20  # in an epoch, so that the rate decays smoothly on a small corpus too
_CHUNK_TOKENS = 1 << 14  # what is drawn for a chunk stays in the cache, and the threads finish together
_SCORED_LINES = 1000


class Subsampling(NamedTuple):
    """Which tokens of the text are trained on."""

    keep: np.ndarray  # [vocab] chances
    continues: np.ndarray  # [vocab] whether a token is a later piece of its word
    fragment_share: float  # a further chance for the first piece of such a word, which may be a word itself

    @classmethod
    def of(cls, model: HfpWord2VecForPreTraining, tokenizer: PreTrainedTokenizerFast | None) -> "Subsampling":
        tokens = [] if tokenizer is None else tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
        continues, fragments = np.zeros((2, model.config.vocab_size), bool)
        continues[: len(tokens)] = [token.startswith("##") for token in tokens]
        fragments[: len(tokens)] = [not any(map(str.isalpha, token)) for token in tokens]
        keep = model.keep_probabilities(torch.from_numpy(fragments | continues)).cpu().numpy()
        return cls(keep, continues, float(model.config.fragment_share))

    def chances(self, ids: np.ndarray) -> np.ndarray:
        opens_pieces = np.append(self.continues[ids[1:]], False) & ~self.continues[ids]
        return self.keep[ids] * np.where(opens_pieces, self.fragment_share, 1)


class Word2VecCollator:
    """Subsamples word2vec's `input_ids`, and pads them. The model draws the windows and the negatives.

    Args:
        model: The model, whose token counts decide what is thinned out.
        tokenizer: Tells words from fragments, for the config's `fragment_share`.
    """

    def __init__(self, model: HfpWord2VecForPreTraining, tokenizer: PreTrainedTokenizerFast | None = None) -> None:
        if model.needs_token_counts:
            log.warning(
                "This word2vec has no token counts, so all words count alike. Call model.set_token_counts first."
            )
        self.pad_token_id = model.config.pad_token_id or 0
        self._subsampling = Subsampling.of(model, tokenizer)

    def __call__(self, examples: list[Example]) -> dict[str, Tensor]:
        subsampled = []
        for example in examples:
            ids = torch.tensor(np.asarray(example["input_ids"]), dtype=torch.long)
            ids = ids[torch.tensor(np.asarray(example.get("attention_mask", np.ones(len(ids))))) == 1]
            kept = ids[torch.rand(len(ids)) < torch.from_numpy(self._subsampling.chances(ids.numpy()))]
            subsampled.append({"input_ids": kept if len(kept) else ids[:1]})
        batch = pad(subsampled, self.pad_token_id)
        return batch | {"labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, IGNORED)}


class Lines(Sequence[Example]):
    """The store's lines of two tokens or more, long ones cut to `length`."""

    def __init__(self, store: TokenStore, length: int) -> None:
        self.store = store
        self.length = length
        self.starts = store.index(("lines", length), lambda: self._starts(store.positions(Boundary.LINE)))

    def _starts(self, lines: np.ndarray) -> Iterator[np.ndarray]:
        for part in parts(len(lines) - 1):
            firsts, ends = lines[part], lines[1:][part]
            pieces = -((firsts + 1 - ends) // self.length)  # a last piece of one token is left out
            within = np.arange(pieces.sum()) - np.repeat(pieces.cumsum() - pieces, pieces)
            yield np.repeat(firsts, pieces) + self.length * within

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> Any:
        span = slice(self.starts[index], self.starts[index] + self.length)
        later_lines = np.cumsum(self.store.boundaries[span][1:] >= Boundary.LINE)
        return {"input_ids": self.store.tokens[span][: 1 + np.count_nonzero(later_lines == 0)]}


class Word2VecKernel(Kernel):
    """Each step gives the threads a chunk each of some shuffled blocks of the store. They update without locks."""

    def __init__(
        self,
        model: HfpWord2VecForPreTraining,
        store: TokenStore,
        length: int,
        arguments: RunArguments,
        tokenizer: PreTrainedTokenizerFast | None,
    ) -> None:
        from hf_pretrain.pretraining.kernels import word2vec as loops

        self.model = model
        self.store = store
        self.length = length
        self.seed = arguments.seed
        self.threads = arguments.threads or 1
        self.blocks = math.ceil(len(store) / length)
        self.size = min(
            arguments.per_device_train_batch_size * processes.count(), math.ceil(self.blocks / _LEAST_STEPS)
        )
        move_to_huge_pages(model)
        config, objective = model.config, model.objective
        if isinstance(objective, HuffmanTree):
            self.paths = loops.tree_paths(objective.leaf_links.numpy(), objective.node_links.numpy())
            noise = (np.empty(0, np.float32), np.empty(0, np.int32))
            negatives = 0
        else:
            self.paths = (np.empty(0, np.uint32), np.empty(0, np.int32))
            noise = loops.alias_table(objective.noise().double().numpy())
            negatives = config.negatives
        self.sampling = loops.Sampling(
            *Subsampling.of(model, tokenizer), *noise, config.window, config.shrink_windows, negatives
        )
        self.update = loops.updater(config.hidden_size, config.architecture == "cbow")
        self._train(np.empty(0, np.int64), np.random.SeedSequence(0), 0.0)  # compiling is no part of training

    def __len__(self) -> int:
        return math.ceil(self.blocks / self.size)

    def step(self, epoch: int, index: int, rate: float, memory: dict[Tensor, dict[str, Tensor]]) -> tuple[float, int]:
        blocks = shuffled(self.blocks, slice(index * self.size, (index + 1) * self.size), self.seed, epoch)
        starts = self.length * blocks[processes.rank() :: processes.count()]
        loss = self.train_blocks(starts, rate, key=(epoch, index, processes.rank()))
        return loss, int(np.minimum(self.length, len(self.store) - starts).sum())

    def train_blocks(self, starts: np.ndarray, rate: float, key: tuple[int, ...]) -> float:
        """Train on the blocks at `starts`, and return their mean loss. `key` seeds their draws."""
        chunks = np.array_split(starts, max(self.threads, len(starts) * self.length // _CHUNK_TOKENS))
        seeds = np.random.SeedSequence((self.seed, *key)).spawn(len(chunks))
        outcomes = in_threads(lambda i: self._train(chunks[i], seeds[i], rate), range(len(chunks)), self.threads)
        loss, centres = np.sum(outcomes, axis=0)
        return loss / max(centres, 1)

    def _train(self, starts: np.ndarray, seed: np.random.SeedSequence, rate: float) -> tuple[float, int]:
        from hf_pretrain.pretraining.kernels.word2vec import draw

        state = seed.generate_state(1, np.uint64)[0]
        words, windows, negatives = draw(
            self.store.tokens, self.store.boundaries, starts, self.length, self.sampling, state
        )
        return self.train_on(words, windows, negatives, rate), len(words)

    def train_on(self, words: np.ndarray, windows: np.ndarray, negatives: np.ndarray, rate: float) -> float:
        """Take an SGD step on each centre in turn. `windows` [words, 2] holds where each context starts and ends."""
        mean = self.model.config.context_pooling == "mean"
        tables = (
            weight.detach().numpy() for weight in (self.model.backbone.embeddings.weight, self.model.objective.vectors)
        )
        return self.update(*tables, words, windows, negatives, *self.paths, mean, np.float32(rate))


class Word2Vec(WordVectorObjective):
    @classmethod
    def training_defaults(cls, config: PreTrainedConfig) -> Section:
        fast = (config.architecture, config.objective) == ("cbow", "negative_sampling")
        return {"kernels": True, "learning_rate": 0.05 if fast else 0.025}

    @classmethod
    def default_epochs(cls, tokens: int) -> float:
        return epochs_for_corpus(tokens, least=5)

    def examples(self, store: TokenStore) -> Examples:
        require_neighbours(store, "training")
        return Lines(store, min(self.max_length, 128))  # autograd holds every window of a padded batch at once

    def collator(self) -> Word2VecCollator:
        return Word2VecCollator(self.model, self.tokenizer)

    def kernel(self, store: TokenStore, arguments: RunArguments) -> Kernel:
        require_neighbours(store, "training")
        return Word2VecKernel(self.model, store, self.max_length, arguments, self.tokenizer)

    def score(self, held_out: TokenStore) -> dict[str, float]:
        """Compute the loss per centre word, on lines spread evenly over the held-out text, with fixed draws."""
        lines, collator = Lines(held_out, 64), self.collator()
        chosen = [lines[i] for i in range(0, len(lines), max(1, len(lines) // _SCORED_LINES))]
        chosen.sort(key=lambda line: len(line["input_ids"]))
        total, centres = 0.0, 0
        for start in range(0, len(chosen), 16):
            batch = collator(chosen[start : start + 16])
            batch["reach"] = self.model.draw_reach(batch["input_ids"])  # on the CPU, so every device gets the same
            if not isinstance(self.model.objective, HuffmanTree):
                batch["negatives"] = self.model.objective.draw(batch["input_ids"])
            placed = {name: values.to(self.model.device) for name, values in batch.items()}
            total += self.model(**placed).token_losses.sum().item()
            centres += int(batch["attention_mask"].sum())
        return {"loss": total / max(centres, 1)}
