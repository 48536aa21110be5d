"""A model's context-free word vectors: what is exported, scored on word benchmarks and searched for neighbours."""

from collections.abc import Callable

import numpy as np
import torch
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.messages import UserError
from hf_pretrain.models.base import Backbone
from hf_pretrain.text.tokenizer import whole_words

_BLOCK_WORDS = 1024


def word_table(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, most: int | None = None
) -> tuple[list[str], np.ndarray]:
    """Return the whole words, most frequent first, and their vectors [words, width]. A phrase is spelt `new_york`."""
    ids = whole_words(tokenizer)
    if not ids:
        raise UserError("This tokenizer has no whole words, only pieces. Train one with a lower tokenizer.min_count.")
    words = list(ids)[:most]
    blocks = []
    for start in range(0, len(words), _BLOCK_WORDS):
        block = words[start : start + _BLOCK_WORDS]
        spellings = [tokenizer.spell(word) for word in block] if hasattr(tokenizer, "spell") else None
        blocks.append(token_vectors(model, [ids[word] for word in block], spellings))
    phrases = tokenizer.get_added_vocab()
    return [word.replace(" ", "_") if word in phrases else word for word in words], np.concatenate(blocks)


@torch.no_grad()
def token_vectors(model: PreTrainedModel, ids: list[int], char_ids: list[list[int]] | None) -> np.ndarray:
    tokens = torch.tensor(ids, device=model.device)
    if not isinstance(model, Backbone):
        return model.get_input_embeddings()(tokens).cpu().numpy()
    return model.word_vectors(tokens, None if char_ids is None else tokens.new_tensor(char_ids)).cpu().numpy()


def principal_components(sample: np.ndarray, width: int) -> Callable[[np.ndarray], np.ndarray]:
    """Return the projection that keeps the most of `sample` [count, its width]. Columns beyond its own are 0."""
    mean = sample.mean(0)
    _, directions = np.linalg.eigh(np.cov(sample - mean, rowvar=False, bias=True))
    basis = np.zeros((len(mean), width), np.float32)
    basis[:, : len(mean)] = directions[:, ::-1][:, :width]
    return lambda vectors: (vectors - mean) @ basis
