"""The token store: a corpus encoded once into memory-mapped arrays that keep its sentences, lines and documents."""

import json
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from transformers import PreTrainedTokenizerFast

from hf_pretrain.messages import UserError, log
from hf_pretrain.text.cache import cached
from hf_pretrain.text.corpus import Boundary, Corpus
from hf_pretrain.text.encoder import Encoder, Sentences
from hf_pretrain.text.tokenizer import fingerprint

_PART = 1 << 20
_STRETCH_TOKENS = 256  # text is held out in stretches of whole sentences, at least this long


def mapped(path: Path, dtype: DTypeLike) -> np.ndarray:
    """A file as a read-only array. An empty one cannot be mapped."""
    return np.memmap(path, dtype, mode="r").view(np.ndarray) if path.stat().st_size else np.frombuffer(b"", dtype)


def parts(length: int, size: int | None = None) -> Iterator[slice]:
    """Slices of a mapped array that are small enough to compute with."""
    size = size or _PART
    return (slice(start, min(start + size, length)) for start in range(0, length, size))


class TokenStore:
    """`tokens[i]` is a token's id and `opens[i]` the `Boundary` that begins at it.

    The tokenizer's separator ends each document, as a line of its own. Ids from the tokenizer's size up index
    `unknown_words`, which are kept for a tokenizer that spells.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.cache_key = folder, folder.parts[-2:]
        self.tokens, self.opens = mapped(folder / "tokens.int32", np.int32), mapped(folder / "opens.uint8", np.uint8)
        self.counts = np.load(folder / "counts.npy")  # [vocab]
        facts = json.loads((folder / "facts.json").read_text())
        self.words: int = facts["words"]
        self.bytes: int = facts["bytes"]

    def __len__(self) -> int:
        return len(self.tokens)

    def __reduce__(self) -> tuple[Any, ...]:
        return TokenStore, (self.folder,)  # a data-loading process maps the files again

    def index(self, key: object, numbers: Callable[[], Iterable[np.ndarray]]) -> np.ndarray:
        """The whole numbers that come in parts from `numbers`, as one array that is cached and mapped from disk."""

        def build(folder: Path) -> None:
            with (folder / "index.int64").open("wb") as file:
                file.writelines(np.asarray(part, np.int64).tobytes() for part in numbers())

        return mapped(cached("index", (self.cache_key, key), build) / "index.int64", np.int64)

    def positions(self, boundary: Boundary) -> np.ndarray:
        """Of the tokens that open at least `boundary`, and then of the store's end."""
        found = (part.start + np.flatnonzero(self.opens[part] >= boundary) for part in parts(len(self)))
        return self.index(int(boundary), lambda: chain(found, [np.array([len(self)])]))

    @property
    def unknown_words(self) -> list[str]:
        return json.loads((self.folder.parent / "unknown_words.json").read_text())


def encode_corpus(
    corpus: Corpus, tokenizer: PreTrainedTokenizerFast, hold_out: bool = False
) -> tuple[TokenStore, TokenStore | None]:
    """The corpus's store and, if `hold_out` is set and there is text to spare, a second with the text held out."""
    keep_unknown = "char_ids" in tokenizer.model_input_names  # a model that reads spellings needs every word's

    def build(folder: Path) -> None:
        log.info(f"Encoding {corpus.name}.")
        encoder = Encoder(tokenizer, keep_unknown)
        with ExitStack() as files:
            kept, held = (_Writer(folder / name, tokenizer, files) for name in ("kept", "held_out"))
            last = None
            for sentences, held_out in _holding_out(encoder.sentences(corpus)):
                writer = held if hold_out and held_out else kept
                writer.add(sentences, follows=writer is last)
                last = writer
            if last is None:
                raise UserError(f"{corpus.name} has no words in it. Pass some text to --data.")
        (folder / "unknown_words.json").write_text(json.dumps(encoder.unknown_words()))

    folder = cached("tokens", (corpus.fingerprint, fingerprint(tokenizer), hold_out, keep_unknown), build)
    store, held_out = TokenStore(folder / "kept"), folder / "held_out"
    loses_words = tokenizer.unk_token_id not in (None, end_token(tokenizer)) and not keep_unknown
    if loses_words and (unknown := store.counts[tokenizer.unk_token_id] / len(store)) > 0.02:
        log.warning(f"{unknown:.1%} of the tokens of {corpus.name} are unknown to the tokenizer.")
    return store, TokenStore(held_out) if (held_out / "facts.json").exists() else None


def start_token(tokenizer: PreTrainedTokenizerFast) -> int:
    return tokenizer.bos_token_id if tokenizer.cls_token_id is None else tokenizer.cls_token_id


def end_token(tokenizer: PreTrainedTokenizerFast) -> int:
    return tokenizer.eos_token_id if tokenizer.sep_token_id is None else tokenizer.sep_token_id


def _holding_out(blocks: Iterator[Sentences]) -> Iterator[tuple[Sentences, bool]]:
    """Runs of sentences, and whether each may be held out.

    The k-th stretch to be held out is number 25k + k²/4. That samples the whole corpus without knowing its length:
    nothing under 6,000 tokens, 4% of a small text, and a share that falls as the text grows.
    """
    number, held = 0, 1
    for block in blocks:
        bounds, given, start = block.bounds.tolist(), 0, 0
        while (end := bisect_left(bounds, bounds[start] + _STRETCH_TOKENS, start)) < len(block.opens):
            number += 1
            if number >= 25 * held + held**2 // 4:
                if given < start:
                    yield block.part(given, start), False
                yield block.part(start, end), True
                given, held = end, held + 1
            start = end
        yield block.part(given, len(block.opens)), False


class _Writer:
    def __init__(self, folder: Path, tokenizer: PreTrainedTokenizerFast, files: ExitStack) -> None:
        folder.mkdir()
        self.folder, self.unknown, self.separator = folder, tokenizer.unk_token_id, end_token(tokenizer)
        self.tokens, self.opens = (
            files.enter_context((folder / name).open("wb")) for name in ("tokens.int32", "opens.uint8")
        )
        files.push(lambda error, *_: None if error else self._finish())
        self.counts = np.zeros(len(tokenizer), np.int64)
        self.facts = {"words": 0, "bytes": 0}

    def add(self, sentences: Sentences, follows: bool) -> None:
        """Append sentences. Unless they follow the last ones in the text, they begin a document."""
        tokens, opens = sentences.codes >> 1, (sentences.codes & 1).astype(np.uint8)
        opens[sentences.bounds[:-1]] = sentences.opens
        if not follows:
            opens[0] = Boundary.DOCUMENT
        ends = np.flatnonzero(opens == Boundary.DOCUMENT)[0 if self.tokens.tell() else 1 :]
        self._write(np.insert(tokens, ends, self.separator), np.insert(opens, ends, Boundary.LINE))
        self.facts["words"] += int(sentences.words.sum())
        self.facts["bytes"] += int(sentences.bytes.sum())

    def _write(self, tokens: np.ndarray, opens: np.ndarray) -> None:
        self.tokens.write(tokens.tobytes())
        self.opens.write(opens.tobytes())
        if tokens.max() >= len(self.counts):
            tokens = np.where(tokens < len(self.counts), tokens, self.unknown)
        np.add.at(self.counts, tokens, 1)

    def _finish(self) -> None:
        if self.tokens.tell():
            self._write(np.array([self.separator], np.int32), np.array([Boundary.LINE], np.uint8))
            np.save(self.folder / "counts.npy", self.counts)
            (self.folder / "facts.json").write_text(json.dumps(self.facts))
