"""What a family supplies to be pre-trained. `families.py` says which has which."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.messages import UserError
from hf_pretrain.pretraining.kernels.base import Kernel
from hf_pretrain.pretraining.settings import CorpusSettings
from hf_pretrain.text.corpus import Boundary, Corpus
from hf_pretrain.text.store import TokenStore
from hf_pretrain.text.tokenizer import with_template
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.batches import Collator, Example, Examples
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.method import Method
from hf_pretrain.training.recipe import Section

_MOST_EPOCHS = 100
_VALIDATION_TOKENS = 4096  # in a batch. Fixed, like the seed, so that no setting changes the held-out masks.


class Objective(Method, ABC):
    continues_text: ClassVar[bool] = False  # whether a single text is left open, with no closing [SEP]
    ends_by_epochs: ClassVar[bool] = False  # whether more than `default_epochs` are of no use, whatever time there is
    auto_class: ClassVar[str] = "AutoModelForPreTraining"  # that gives the model which it trains
    corpus_class: ClassVar[type[Corpus]] = Corpus
    best_metric: ClassVar[str] = "loss"  # by which the best weights are kept
    note: ClassVar[str | None] = None  # on what the metrics mean
    is_slow_to_score: ClassVar[bool] = False  # and so has less text held out
    warnings: Sequence[str] = ()  # about the trained model, for the log and the card

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, data: CorpusSettings) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.data = data
        self.max_length = data.max_length

    @classmethod
    def tokenizer_defaults(cls, config: PreTrainedConfig) -> Section:
        return {}

    @classmethod
    def training_defaults(cls, config: PreTrainedConfig) -> Section:
        return {}

    @classmethod
    def default_epochs(cls, tokens: int) -> float:
        """Choose the epochs for a corpus, where the recipe has none. In more, a causal model learns it by heart."""
        return 3.0

    @classmethod
    def epochs_for(cls, store: TokenStore, max_length: int, batch_size: int) -> float:
        """Choose the epochs where the recipe has none. Most objectives go by the corpus's size alone."""
        return cls.default_epochs(len(store))

    @classmethod
    def example_tokens(cls, store: TokenStore, max_length: int) -> int:
        """Return the number of tokens in an example, on average."""
        return max_length

    @classmethod
    def can_score(cls, held_out: TokenStore) -> bool:
        return True

    @classmethod
    def adapt_tokenizer(cls, tokenizer: PreTrainedTokenizerFast, config: PreTrainedConfig) -> PreTrainedTokenizerFast:
        adapted = with_template(tokenizer, closes_text=not cls.continues_text)
        adapted.model_max_length = getattr(config, "max_position_embeddings", adapted.model_max_length)
        return adapted

    def set_up(self, start_from: Checkpoint | None) -> None:
        """Ready the model and the tokenizer for a run."""

    def write_beside(self, folder: Path) -> None:
        """Write any further files that the trained model needs."""

    @abstractmethod
    def examples(self, store: TokenStore) -> Examples: ...

    @abstractmethod
    def collator(self) -> Collator: ...

    def target_counts(self, store: TokenStore) -> Tensor:
        """Count how often each token is to be predicted: [vocab]."""
        return torch.tensor(store.counts)

    def set_token_counts(self, store: TokenStore) -> None:
        """Tell what draws tokens by their frequency, or starts from it, how often each is predicted."""
        if hasattr(self.model, "set_token_counts"):
            self.model.set_token_counts(self.target_counts(store))

    def run_collator(self) -> Collator:
        """Return the collator of our own runs, whose batches need not survive being split among devices."""
        return self.collator()

    @abstractmethod
    def score(self, held_out: TokenStore) -> dict[str, float]:
        """Return the metrics of the model, which is in evaluation mode, on `held_out`."""

    def baseline(self, training: TokenStore, held_out: TokenStore) -> dict[str, float]:
        """Return what a model that has learned nothing about context would score. Call this before training."""
        probabilities = (training.counts + 1) / (training.counts + 1).sum()
        return {"unigram_loss": float(-(held_out.counts * np.log(probabilities)).sum() / held_out.counts.sum())}

    def kernel(self, store: TokenStore, arguments: RunArguments) -> Kernel:
        raise UserError("Only word2vec and GloVe have kernels. Leave training.kernels off for this model.")

    def validate(self, held_out: TokenStore) -> dict[str, float]:
        self.model.eval()
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return self.score(held_out)

    def validation_batches(self, examples: Examples, collator: Collator) -> Iterator[dict[str, Tensor]]:
        size = max(1, _VALIDATION_TOKENS // self.max_length)
        for start in range(0, len(examples), size):
            batch = collator([examples[i] for i in range(start, min(start + size, len(examples)))])
            yield {name: values.to(self.model.device) for name, values in batch.items()}


class Blocks(Sequence[Example]):
    """The store cut into pieces that are `length` long with their added tokens. The last may be shorter."""

    def __init__(self, store: TokenStore, length: int, before: Sequence[int] = (), after: Sequence[int] = ()) -> None:
        self.store = store
        self.before = np.array(before, np.int32)
        self.after = np.array(after, np.int32)
        self.width = length - len(before) - len(after)

    def __len__(self) -> int:
        return math.ceil(len(self.store) / self.width)

    def span(self, index: int) -> slice:
        if not 0 <= index < len(self):
            raise IndexError(index)
        return slice(index * self.width, min((index + 1) * self.width, len(self.store)))

    def __getitem__(self, index: Any) -> Any:
        return {"input_ids": np.concatenate([self.before, self.store.tokens[self.span(index)], self.after])}


class WordVectorObjective(Objective):
    """What word2vec and GloVe share: whole words as tokens, and an untrained model as the baseline."""

    ends_by_epochs = True

    @classmethod
    def tokenizer_defaults(cls, config: PreTrainedConfig) -> Section:
        return {"kind": "word_first"}

    def baseline(self, training: TokenStore, held_out: TokenStore) -> dict[str, float]:
        require_neighbours(held_out, "held-out")
        return {"initial_loss": self.validate(held_out)["loss"]}


def epochs_for_corpus(tokens: int, least: int) -> float:
    """Give word vectors more epochs of a smaller corpus: 45 of 100,000 tokens, and half as many of four times that."""
    return float(min(max(least, round(45 * math.sqrt(100_000 / tokens))), _MOST_EPOCHS))


def require_neighbours(store: TokenStore, part: str) -> None:
    """Refuse a text in which no words share a line, since word vectors are learned and scored from those that do."""
    if store.boundaries.min() >= Boundary.LINE:
        raise UserError(f"No line of the {part} text has two words. Put a sentence or more on each line.")


def exponential(nats: float) -> float:
    return math.exp(nats) if nats < 700 else math.inf
