"""The whole-text objective, for any family: the mean vector of half a text learns to find that of its other half."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.messages import UserError
from hf_pretrain.models.base import real_tokens
from hf_pretrain.models.head_readers import pool
from hf_pretrain.models.layer_word_table import WordTableConfig
from hf_pretrain.pretraining.elmo import SpeltBlocks
from hf_pretrain.pretraining.families import objective_for
from hf_pretrain.pretraining.halves import MOST_DRAWN, info_nce, recall_at_1, spread, text_spans
from hf_pretrain.pretraining.kernels.base import Kernel
from hf_pretrain.pretraining.objective import Objective
from hf_pretrain.text.store import TokenStore
from hf_pretrain.text.texts import TextCorpus
from hf_pretrain.text.tokenizer import added_around
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.batches import Collator, Example, Examples, pad
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.method import Step
from hf_pretrain.training.sentence_modules import LONGEST_SENTENCE, set_up_for_sentences, write_modules

_SAMPLED_TEXTS = 1000  # that are scored, and from which the number of epochs is chosen
_SCORED_AT_ONCE = 32
_UNCUT = 1 << 40  # tokens

Split = Callable[[np.ndarray], list[np.ndarray]]  # from a text's ids to those of its two halves


class Halves:
    """Each text of `spans` as an example, whose `halves` are a model's inputs."""

    def __init__(self, store: TokenStore, spans: np.ndarray, tokenizer: PreTrainedTokenizerFast, split: Split) -> None:
        self.store = store
        self.spans = spans
        self.split = split
        self.spelt = SpeltBlocks(store, 0, tokenizer) if "char_ids" in tokenizer.model_input_names else None

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, index: int) -> Example:
        halves = self.split(self.store.tokens[slice(*self.spans[index])])
        return {"halves": [{"input_ids": ids} if self.spelt is None else self.spelt.spell(ids) for ids in halves]}


def _pad_halves(examples: list[Example], pad_token_id: int) -> dict[str, Tensor]:
    """Return a batch of all the first halves, and then all the second."""
    return pad([example["halves"][side] for side in (0, 1) for example in examples], pad_token_id)


def _in_order(ids: np.ndarray, added: list[np.ndarray], leeway: int) -> list[np.ndarray]:
    """Cut a text in the middle, or up to `leeway` sixths of it to either side, and put `added` around each half."""
    reach = leeway * len(ids) // 6
    cut = len(ids) // 2 + int(torch.randint(-reach, reach + 1, ()))
    return [np.concatenate([added[0], half, added[1]]) for half in (ids[:cut], ids[cut:])]


def _dealt(ids: np.ndarray, special: list[int]) -> list[np.ndarray]:
    """Deal a text's distinct tokens to the two halves in turn."""
    distinct = np.setdiff1d(ids, special)
    drawn = distinct[torch.randperm(len(distinct)).numpy()[:MOST_DRAWN]]
    return [drawn[::2], drawn[1::2]]


def _vectors(model: nn.Module, inputs: Mapping[str, Tensor]) -> Tensor:
    states = model(**inputs).last_hidden_state.float()
    return pool(states, real_tokens(inputs["input_ids"], inputs.get("attention_mask")), "mean")


def _training_spans(store: TokenStore, length: int) -> np.ndarray:
    spans = text_spans(store, length)
    if len(spans) < 2:
        raise UserError("An embedding learns to tell texts apart, so it needs two or more, of two words or more.")
    return spans


class WholeText(Objective):
    """For a model that reads its tokens in order. Each process finds a half among those of its own batch."""

    auto_class = "AutoModel"
    corpus_class = TextCorpus
    best_metric = "recall_at_1"
    note = "Recall is how often half a held-out text is nearest to its own other half."

    @classmethod
    def tokenizer_defaults(cls, config: PreTrainedConfig) -> dict[str, object]:
        return objective_for(config).tokenizer_defaults(config)

    @classmethod
    def adapt_tokenizer(cls, tokenizer: PreTrainedTokenizerFast, config: PreTrainedConfig) -> PreTrainedTokenizerFast:
        return objective_for(config).adapt_tokenizer(tokenizer, config)

    @classmethod
    def example_tokens(cls, store: TokenStore, max_length: int) -> int:
        return len(store) // len(_training_spans(store, max_length))

    @classmethod
    def can_score(cls, held_out: TokenStore) -> bool:
        return len(text_spans(held_out, _UNCUT)) > 1

    def set_up(self, start_from: Checkpoint | None) -> None:
        positions = getattr(self.model.config, "max_position_embeddings", LONGEST_SENTENCE)
        set_up_for_sentences(self.tokenizer, min(self.tokenizer.model_max_length, positions))

    def write_beside(self, folder: Path) -> None:
        write_modules(folder, self.model.config.hidden_size)

    def _split_in_order(self, leeway: int) -> Split:
        added = [np.array(ids, np.int64) for ids in added_around(self.tokenizer)]
        return partial(_in_order, added=added, leeway=leeway)

    def examples(self, store: TokenStore) -> Examples:
        return Halves(store, _training_spans(store, self.max_length), self.tokenizer, self._split_in_order(leeway=1))

    def collator(self) -> Collator:
        return partial(_pad_halves, pad_token_id=self.tokenizer.pad_token_id or 0)

    def count_labels(self, model: PreTrainedModel, inputs: Mapping[str, Tensor]) -> None:
        return None

    def loss(self, model: nn.Module, inputs: Mapping[str, Tensor], step: Step) -> Tensor:
        vectors = _vectors(model, inputs)
        with torch.autocast(vectors.device.type, enabled=False):
            return info_nce(vectors)

    def baseline(self, training: TokenStore, held_out: TokenStore) -> dict[str, float]:
        self._scored_spans(held_out)
        return {}

    def _scored_spans(self, held_out: TokenStore) -> np.ndarray:
        if not self.can_score(held_out):
            raise UserError("An embedding is scored by telling texts apart. Give two or more, of two words or more.")
        starts, ends = spread(text_spans(held_out, _UNCUT), _SAMPLED_TEXTS).T
        return np.stack([starts, np.minimum(ends, starts + self.max_length)], 1)

    def score(self, held_out: TokenStore) -> dict[str, float]:
        """Match the first halves of texts from all over `held_out` with their second, in the same way for any model."""
        texts = Halves(held_out, self._scored_spans(held_out), self.tokenizer, self._split_in_order(leeway=0))
        found = []
        for start in range(0, len(texts), _SCORED_AT_ONCE):
            batch = self.collator()([texts[i] for i in range(start, min(start + _SCORED_AT_ONCE, len(texts)))])
            vectors = _vectors(self.model, {name: values.to(self.model.device) for name, values in batch.items()})
            found.append(vectors.unflatten(0, (2, -1)))
        halves = torch.cat(found, 1).flatten(0, 1)
        return {"recall_at_1": recall_at_1(halves), "chance_recall": 1 / len(texts), "loss": info_nce(halves).item()}


class WholeTextTable(WholeText):
    """For a table of word vectors, to which the order of the tokens means nothing."""

    ends_by_epochs = True

    @classmethod
    def epochs_for(cls, store: TokenStore, max_length: int, batch_size: int) -> float:
        """Take 6 sqrt(texts) steps, or three epochs if that is more, and more again where a step draws few terms."""
        spans = _training_spans(store, max_length)
        sizes = np.array([len(np.unique(store.tokens[start:end])) for start, end in spread(spans, _SAMPLED_TEXTS)])
        epochs = max(6 * math.sqrt(len(spans)) / max(len(spans) // batch_size, 1), 3)
        return round(float(epochs * sizes.sum() / sizes.clip(max=MOST_DRAWN).sum()), 1)

    @torch.no_grad()
    def set_up(self, start_from: Checkpoint | None) -> None:
        """[CLS] and [SEP] are in every mean, so they get no vector, unless a sentence encoder has learned theirs."""
        super().set_up(start_from)
        if start_from is None or checkpoints.file_of(start_from, "modules.json") is None:
            for table in self.model.parameters():
                table[self.tokenizer.all_special_ids] = 0

    def examples(self, store: TokenStore) -> Examples:
        split = partial(_dealt, special=self.tokenizer.all_special_ids)
        return Halves(store, _training_spans(store, self.max_length), self.tokenizer, split)

    def kernel(self, store: TokenStore, arguments: RunArguments) -> Kernel:
        from hf_pretrain.pretraining.kernels.whole_text import WholeTextKernel  # which needs SciPy

        spans = _training_spans(store, self.max_length)
        return WholeTextKernel(self.model.embeddings.weight, self.tokenizer, store.tokens, spans, arguments)


def whole_text_objective(config: PreTrainedConfig) -> type[WholeText]:
    objective_for(config)  # refuses what is no language model
    return WholeTextTable if isinstance(config, WordTableConfig) else WholeText
