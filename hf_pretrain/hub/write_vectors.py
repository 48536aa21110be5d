"""Any model's word vectors, written in the formats of word2vec and GloVe."""

import bz2
import gzip
import lzma
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.messages import UserError
from hf_pretrain.models.base import Backbone
from hf_pretrain.text.tokenizer import whole_words

_BLOCK_WORDS = 1024
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def write_vectors(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, path: Path, *, header: bool, binary: bool
) -> None:
    """One word and its vector to a line, after a `words width` line if `header`. The suffix may ask for compression."""
    words = whole_words(tokenizer)
    if not words:
        raise UserError("This tokenizer has no whole words, only pieces. Train one with a lower tokenizer.min_count.")
    for word in filter(re.compile("[ \r\n]").search, words):
        raise UserError(f"The word {word!r} cannot be written: in these formats a space or a line break ends a word.")
    with _OPENERS.get(path.suffix, open)(path, "wb") as stream:
        for number, (block, vectors) in enumerate(_blocks(model, tokenizer, words)):
            if header and number == 0:
                stream.write(f"{len(words)} {vectors.shape[1]}\n".encode())
            rows = [row.tobytes() for row in vectors.astype("<f4")] if binary else _decimals(vectors)
            stream.write(b"".join(b"%s %s\n" % (word.encode(), row) for word, row in zip(block, rows, strict=True)))


@torch.no_grad()
def _blocks(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, words: dict[str, int]
) -> Iterator[tuple[list[str], np.ndarray]]:
    spelt = list(words)
    for start in range(0, len(spelt), _BLOCK_WORDS):
        block = spelt[start : start + _BLOCK_WORDS]
        ids = torch.tensor([words[word] for word in block])
        char_ids = torch.tensor([tokenizer.spell(word) for word in block]) if hasattr(tokenizer, "spell") else None
        vectors = (
            model.word_vectors(ids, char_ids) if isinstance(model, Backbone) else model.get_input_embeddings()(ids)
        )
        yield block, vectors.numpy()


def _decimals(vectors: np.ndarray) -> list[bytes]:
    """Each row as the shortest decimals that read back to the same bits. Arrow formats them faster than Python."""
    numbers = pa.array(vectors.ravel()).cast(pa.string())
    rows = pa.ListArray.from_arrays(np.arange(0, vectors.size + 1, vectors.shape[1]), numbers)
    return pc.binary_join(rows, " ").cast(pa.binary()).to_pylist()
