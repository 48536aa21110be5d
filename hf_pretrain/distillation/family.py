"""The backbone of a student that is given as the name of a family."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from transformers import PreTrainedTokenizerFast, set_seed

from hf_pretrain import storage
from hf_pretrain.data.sources import Part
from hf_pretrain.distillation.plan import START, Plan
from hf_pretrain.encoding.network import Network
from hf_pretrain.models.head_readers import pool
from hf_pretrain.pretraining.start import new_model
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.phrases import learn_with_phrases
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.checkpoint import save_checkpoint
from hf_pretrain.training.word_vectors import principal_components

_MIN_COUNT = 2
_TABLE_DEVIATION = 0.3


def with_vectors_of(teacher: Network, plan: Plan, text: list[Part], arguments: RunArguments) -> Path:
    """Save a backbone whose table is what the teacher makes of each token of `text` alone. The rest is random."""
    folder = plan.output / START
    if (folder / "config.json").exists():
        return folder
    family = plan.family
    assert family is not None
    is_given = "min_count" in plan.recipe.sections["tokenizer"]
    settings = family.tokenizer if is_given else replace(family.tokenizer, min_count=_MIN_COUNT)
    tokenizer = family.objective.adapt_tokenizer(learn_with_phrases(Corpus(text), settings), family.config)
    set_seed(arguments.seed)
    model = new_model(family.config, tokenizer, arguments).base_model
    if (table := getattr(model, "embeddings", None)) is not None:  # an ELMo that reads characters has none
        vectors = _vectors(teacher, _spellings(tokenizer, text), arguments.bf16)
        reduced = principal_components(vectors, table.embedding_dim)(vectors)
        reduced[tokenizer.all_special_ids] = 0
        table.weight.data.copy_(torch.from_numpy(reduced * (_TABLE_DEVIATION / reduced.std())))
    with storage.atomic_update(folder) as scratch:
        save_checkpoint(model, tokenizer, scratch)
    return folder


def _spellings(tokenizer: PreTrainedTokenizerFast, text: list[Part]) -> list[str]:
    """Spell each token in the case that the text mostly has, which matters to a cased teacher."""
    counts = Counter(word for passage in Corpus(text) for word in re.findall(r"\w+", passage.text))
    usual = {word.lower(): word for word, _ in reversed(counts.most_common())}
    tokens = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
    return [usual.get(token, token.removeprefix("##")) for token in tokens]


def _vectors(teacher: Network, words: list[str], half_precision: bool) -> np.ndarray:
    """Return the teacher's vector of each word alone: [words, its width]."""
    codec = teacher.codec
    encoded = codec.tokenizer(words, truncation=True, max_length=codec.max_length)
    features = list(map(codec.tokenizing.features, encoded.encodings, zip(words)))
    vectors = np.zeros((len(words), teacher.model.config.get_text_config().hidden_size), np.float32)
    with torch.no_grad(), torch.autocast(teacher.model.device.type, torch.bfloat16, half_precision):
        for chosen, batch in teacher.batches(features):
            states = teacher.model.base_model(**batch).last_hidden_state
            vectors[chosen] = pool(states.float(), batch["attention_mask"].bool(), "mean").cpu().numpy()
    return vectors
