"""Texts' vectors, each computed once and kept under a hash of the backbone and of the text."""

import dataclasses
import hashlib
import json
import os
import sqlite3
from contextlib import closing
from functools import lru_cache
from pathlib import Path

import numpy as np
from transformers import PreTrainedConfig

from hf_pretrain.data.readers.examples import Row, TextExample
from hf_pretrain.encoding.network import Network, open_network
from hf_pretrain.encoding.sequence import EmbeddingCodec
from hf_pretrain.messages import UserError
from hf_pretrain.models.sentence_encoder import HfpSentenceEncoderModel
from hf_pretrain.runtime.rows import chunks_of
from hf_pretrain.tasks.sequence import Embedding
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.text import cache, tokenizer
from hf_pretrain.text.spelling import without_spelling
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.sentence_modules import SentenceEncoder

_SECONDS_TO_WAIT = 600  # for another process that is writing
_PAGE_BYTES = 16_384  # SQLite's usual page would be left a quarter empty by vectors 384 wide
_NOT_READ = {"transformers_version", "_name_or_path", *(field.name for field in dataclasses.fields(PreTrainedConfig))}


def cached_vectors(checkpoint: Checkpoint, texts: list[str]) -> np.ndarray:
    """Return [texts, width]: the vectors that `predict` gives, or those of a fine-tuned checkpoint's backbone.

    The last checkpoint stays loaded, so a corpus can be given a chunk at a time. An empty text gets zeros.
    """
    files = sorted(filter(Path.is_file, Path(checkpoint).rglob("*")))
    state = tuple((path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in files)
    return _opened(os.fspath(checkpoint), state)(texts)


@lru_cache(maxsize=1)
def _opened(checkpoint: str, state_of_files: object) -> "VectorCache":
    return VectorCache(open_network(checkpoint, None))


class VectorCache:
    """Gives texts' vectors under a network's backbone. A frozen sentence encoder shares them with its classifiers."""

    def __init__(self, network: Network[Row]) -> None:
        self.encoder = _without_head(network)
        self._name = f"vectors-v{cache.FORMAT}-{_fingerprint(self.encoder)}.sqlite"

    def __call__(self, texts: list[str]) -> np.ndarray:
        cache.require_writable_cache()
        path = cache.cache_root() / self._name
        vectors = np.zeros((len(texts), self.encoder.pooler.width), np.float32)
        try:
            with closing(sqlite3.connect(path, timeout=_SECONDS_TO_WAIT)) as database:
                database.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
                database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
                self._fill(vectors, texts, database)
        except sqlite3.DatabaseError as error:
            raise UserError(
                f"Cannot use the cached vectors in {path}: {error}. "
                "Remove that file, or name another folder with HF_PRETRAIN_CACHE."
            ) from None
        return vectors

    def _fill(self, vectors: np.ndarray, texts: list[str], database: sqlite3.Connection) -> None:
        missing: dict[str, list[int]] = {}
        for place, text in enumerate(map(str.strip, texts)):
            if stored := database.execute("SELECT vector FROM vectors WHERE key = ?", [_key(text)]).fetchone():
                vectors[place] = np.frombuffer(stored[0], "<f4")
            elif text:
                missing.setdefault(text, []).append(place)
        for rows in chunks_of(TextExample(text, None, None, "", None) for text in missing):
            computed = list(zip((row.text for row in rows), self.encoder.logits(rows).astype("<f4"), strict=True))
            for text, vector in computed:
                vectors[missing[text]] = vector
            with database:  # one transaction
                entries = [(_key(text), vector.tobytes()) for text, vector in computed]
                database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", entries)


def _key(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()


def _without_head(network: Network[Row]) -> Network[TextExample]:
    """Return a network of the same weights that gives each text's vector."""
    if isinstance(network.task, Embedding) and isinstance(network.codec, EmbeddingCodec):
        return Network(network.task, network.codec, network.model)
    backbone, settings = network.model.base_model, TaskSettings()
    task, plain_tokenizer = Embedding(settings, []), without_spelling(network.codec.tokenizer)
    if not isinstance(backbone, HfpSentenceEncoderModel):
        return Network(task, EmbeddingCodec(settings, plain_tokenizer, backbone.config), backbone)
    reading = SentenceEncoder(max_length=network.codec.max_length)  # its prompt and casing are in the tokenizer
    bare = Network(task, EmbeddingCodec(settings, plain_tokenizer, backbone.encoder.config, reading), backbone.encoder)
    bare.pooler = backbone.sentence
    return bare


def _fingerprint(network: Network[TextExample]) -> str:
    """Hash all that decides a text's vector, as it is loaded, since a Hub id can come to stand for other weights."""
    codec, pooler = network.codec, network.pooler
    assert isinstance(codec, EmbeddingCodec)
    weights = hashlib.sha256()
    for name, tensor in [*network.model.state_dict().items(), *pooler.state_dict().items()]:
        if not name.startswith("pooler."):  # a stock one is never read, and is random where the checkpoint has none
            weights.update(tensor.cpu().contiguous().numpy().data)
    fields = network.model.config.to_dict().items()
    config = {name: value for name, value in fields if name not in _NOT_READ and "dropout" not in name}
    pooling = pooler.poolings, pooler.unpooled_tokens, pooler.normalize, str(pooler.dense)
    template = json.loads(codec.tokenizer.backend_tokenizer.to_str())["post_processor"]
    reading = codec.encoder and codec.encoder.prompt, codec.max_length, codec.split_special_tokens, template
    return cache.digest(weights.hexdigest(), config, pooling, tokenizer.fingerprint(codec.tokenizer), reading)
