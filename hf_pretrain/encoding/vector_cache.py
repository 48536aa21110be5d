"""Texts' vectors, each computed once and kept under a hash of the backbone and of the text's tokens."""

import dataclasses
import hashlib
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from transformers import PreTrainedConfig

from hf_pretrain.data.readers.examples import TextExample
from hf_pretrain.encoding.network import Network, open_network
from hf_pretrain.encoding.sequence import EmbeddingCodec
from hf_pretrain.messages import UserError
from hf_pretrain.models.sentence_encoder import HfpSentenceEncoderModel
from hf_pretrain.runtime.inputs import Features
from hf_pretrain.runtime.rows import chunks_of
from hf_pretrain.tasks.sequence import Embedding
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.text import cache
from hf_pretrain.text.spelling import without_spelling
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.sentence_modules import SentenceEncoder

_SECONDS_TO_WAIT = 600  # for another process that is writing
_PAGE_BYTES = 16_384  # SQLite's usual page would be left a quarter empty by vectors 384 wide
_NOT_READ = {"transformers_version", "_name_or_path", *(field.name for field in dataclasses.fields(PreTrainedConfig))}


def cached_vectors(checkpoint: Checkpoint, texts: list[str]) -> np.ndarray:
    """Return [texts, width]: the vectors that `predict` gives, or those of a fine-tuned checkpoint's backbone.

    The last checkpoint stays loaded, so a corpus can be given a chunk at a time.
    """
    files = sorted(filter(Path.is_file, Path(checkpoint).rglob("*")))
    state = tuple((path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in files)
    return _opened(os.fspath(checkpoint), state).vectors(texts)


@lru_cache(maxsize=1)
def _opened(checkpoint: str, state_of_files: object) -> "CachedEncoder":
    """Open a checkpoint. `state_of_files` only keys the cache, so that a folder that has changed is opened anew."""
    return CachedEncoder.of(open_network(checkpoint, None))


class CachedEncoder(Network[TextExample]):
    """A backbone that reads each input once. A frozen sentence encoder shares its vectors with its classifiers."""

    @classmethod
    def of(cls, network: Network[Any]) -> Self:
        """Take the backbone of a network, whose weights must stay as they are from here on."""
        if isinstance(network.task, Embedding) and isinstance(network.codec, EmbeddingCodec):
            return cls(network.task, network.codec, network.model)
        backbone, settings = network.model.base_model, TaskSettings()
        task, tokenizer = Embedding(settings, []), without_spelling(network.codec.tokenizer)
        if not isinstance(backbone, HfpSentenceEncoderModel):
            return cls(task, EmbeddingCodec(settings, tokenizer, backbone.config), backbone)
        reading = SentenceEncoder(max_length=network.codec.max_length)  # its prompt and casing are in the tokenizer
        encoder = cls(task, EmbeddingCodec(settings, tokenizer, backbone.encoder.config, reading), backbone.encoder)
        encoder.pooler = backbone.sentence
        return encoder

    def vectors(self, texts: list[str]) -> np.ndarray:
        """Return [texts, width]. An empty text gets zeros."""
        vectors = np.zeros((len(texts), self.pooler.width), np.float32)
        rows = [TextExample(text.strip(), None, None, "", None) for text in texts]
        if filled := [row for row in rows if row.text]:
            vectors[[bool(row.text) for row in rows]] = np.vstack(list(map(self.logits, chunks_of(filled))))
        return vectors

    def forward(self, batch: Features, pooled: np.ndarray | None, with_vectors: bool = False) -> np.ndarray:
        assert pooled is not None
        lengths, arrays = batch["attention_mask"].sum(1), [pooled, *(batch[name] for name in sorted(batch))]
        keys = [
            hashlib.blake2b(b"".join(values[row, :length].tobytes() for values in arrays), digest_size=16).digest()
            for row, length in enumerate(lengths)
        ]
        with self._database() as database:
            query = "SELECT key, vector FROM vectors WHERE key = ?"
            found = dict(entry for key in keys for entry in database.execute(query, [key]))
            if missing := list({key: row for row, key in enumerate(keys) if key not in found}.values()):
                part = np.s_[missing, : lengths[missing].max()]
                computed = super().forward({name: values[part] for name, values in batch.items()}, pooled[part], False)
                new = {keys[row]: each.tobytes() for row, each in zip(missing, computed.astype("<f4"), strict=True)}
                with database:  # one transaction
                    database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", new.items())
                found |= new
        return np.stack([np.frombuffer(found[key], "<f4") for key in keys])

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=_SECONDS_TO_WAIT)) as database:
                database.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
                database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
                yield database
        except sqlite3.DatabaseError as error:
            raise UserError(
                f"Cannot use the cached vectors in {self._path}: {error}. "
                "Remove that file, or name another folder with HF_PRETRAIN_CACHE."
            ) from None

    @cached_property
    def _path(self) -> Path | str:
        """The cache's file. It only saves time, so a machine that can write none goes without."""
        try:
            cache.require_writable_cache()
        except UserError:
            return ":memory:"
        return cache.cache_root() / f"vectors-v{cache.FORMAT}-{self._fingerprint()}.sqlite"

    def _fingerprint(self) -> str:
        """Hash all that decides an input's vector, as it is loaded, since a Hub id can come to mean other weights."""
        pooler, weights = self.pooler, hashlib.sha256()
        for name, tensor in [*self.model.state_dict().items(), *pooler.state_dict().items()]:
            if not name.startswith("pooler."):  # a stock one is never read, and is random where the checkpoint has none
                weights.update(tensor.cpu().contiguous().numpy().data)
        fields = self.model.config.to_dict().items()
        config = {name: value for name, value in fields if name not in _NOT_READ and "dropout" not in name}
        pooling = pooler.poolings, pooler.unpooled_tokens, pooler.normalize, str(pooler.dense)
        return cache.digest(weights.hexdigest(), config, pooling)
