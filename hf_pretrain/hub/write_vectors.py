"""A model's word vectors, written in the formats of word2vec and GloVe."""

import bz2
import gzip
import lzma
import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.messages import UserError
from hf_pretrain.training.word_vectors import word_table

_BLOCK_WORDS = 1024
_WORD_END = re.compile("[ \r\n]")
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def write_vectors(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, path: Path, *, header: bool, binary: bool
) -> None:
    """Write a word and its vector a line, after a `words width` line if `header`. The suffix may ask to compress."""
    words, vectors = word_table(model, tokenizer)
    if unwritable := [word for word in words if _WORD_END.search(word)]:
        raise UserError(
            f"The word {unwritable[0]!r} cannot be written: in these formats a space or a line break ends a word."
        )
    with _OPENERS.get(path.suffix, open)(path, "wb") as stream:
        if header:
            stream.write(f"{len(words)} {vectors.shape[1]}\n".encode())
        for start in range(0, len(words), _BLOCK_WORDS):
            block = slice(start, start + _BLOCK_WORDS)
            rows = [row.tobytes() for row in vectors[block].astype("<f4")] if binary else _decimals(vectors[block])
            stream.writelines(b"%s %s\n" % (word.encode(), row) for word, row in zip(words[block], rows, strict=True))


def _decimals(vectors: np.ndarray) -> list[bytes]:
    """Format each row as the shortest decimals that read back to the same bits. Arrow is faster than Python."""
    numbers = pa.array(vectors.ravel()).cast(pa.string())
    rows = pa.ListArray.from_arrays(np.arange(0, vectors.size + 1, vectors.shape[1]), numbers)
    return pc.binary_join(rows, " ").cast(pa.binary()).to_pylist()
