"""A model's inputs through the token cache. Between two spaces, tokens and spelling owe nothing to the neighbours."""

from array import array
from collections.abc import Callable, Iterator
from itertools import accumulate, chain, pairwise

import numpy as np
from tokenizers import Encoding

from .inputs import PackedInputs, columns_of
from .letters import Texts
from .token_cache import TokenCache
from .tokenizing import Tokenizing

_CACHED_BYTES = 32 << 20
_FEW_CHUNKS = 4  # which are quicker to tokenise one by one


class LookUp:
    """Gives single texts the inputs that a tokenizer gives them, if it `splits_at_spaces`. Threads can share it.

    `as_text` gives what is tokenised for a chunk.
    """

    def __init__(self, tokenizing: Tokenizing, as_text: Callable[[str], str] = str) -> None:
        self.tokenizing, self.as_text = tokenizing, as_text
        self.cache = TokenCache(_CACHED_BYTES)
        probe = tokenizing.backend().encode("a")
        features = tokenizing.features(probe, ("a",))
        self.names = [name for name in features if name != "token_type_ids"]
        self.columns = dict.fromkeys(features) | dict(columns_of({name: features[name] for name in self.names}))
        position, tokens = probe.sequence_ids.index(0), self._rows(probe, ("a",))
        self.width = tokens.shape[1]
        self.opening, self.closing = tokens[:position].tobytes(), tokens[position + 1 :].tobytes()

    def encode(self, texts: list[list[str]], max_length: int) -> tuple[PackedInputs, list[int]]:
        """Return the inputs of `texts`, each given as its chunks, and the numbers of those that were cut to fit."""
        look_up, token_bytes = self._knowing(texts), 4 * self.width
        bodies = [b"".join(map(look_up, chunks)) for chunks in texts]
        added = len(self.opening) + len(self.closing)
        room = token_bytes * max_length - added
        if cut := [i for i, body in enumerate(bodies) if len(body) > room]:
            bodies = [body[:room] for body in bodies]
        joined = bytearray().join([self.opening, (self.closing + self.opening).join(bodies), self.closing])
        lengths = np.array([(len(body) + added) // token_bytes for body in bodies])
        return PackedInputs(np.frombuffer(joined, np.int32).reshape(-1, self.width), lengths, self.columns), cut

    def ids(self, text: str) -> list[int]:
        """Return the whole input of one text, for a model that reads only ids."""
        chunks = text.split(" ")
        try:
            body = b"".join(map(self.cache.tokens.__getitem__, chunks))
        except KeyError:
            body = b"".join(map(self._knowing([chunks]), chunks))
        return memoryview(self.opening + body + self.closing).cast("i").tolist()

    def positions(self, texts: list[list[str]]) -> list[np.ndarray]:
        """Return for each text the position of each chunk's first token."""
        sizes = np.array([0, *map(len, map(self._knowing(texts), chain.from_iterable(texts)))])
        starts, first = sizes.cumsum() // (4 * self.width), len(self.opening) // (4 * self.width)
        bounds = list(accumulate(map(len, texts), initial=0))
        starts = starts[:-1] + (first - starts[bounds[:-1]]).repeat(np.diff(bounds))
        return [starts[start:end] for start, end in pairwise(bounds)]

    def _knowing(self, texts: list[list[str]]) -> Callable[[str], bytes]:
        """Return what gives the tokens of any chunk of these texts."""
        cache = self.cache
        if cache.size > cache.most_bytes:  # another thread may still be reading the full one
            cache = self.cache = TokenCache(cache.most_bytes)
        new = set(chain.from_iterable(texts)).difference(cache.tokens)
        if len(new) > _FEW_CHUNKS or self.width > 1:
            cache.add(list(new), self._tokenize)
        else:
            for chunk in new:
                ids = self.tokenizing.backend().encode(self.as_text(chunk), add_special_tokens=False).ids
                cache.put(chunk, array("i", ids).tobytes())
        return cache.tokens.__getitem__

    def _tokenize(self, groups: list[list[str]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Tokenise each group as one text, which is several times as fast as a word at a time."""
        for group in groups:
            words = list(map(self.as_text, group))
            encoding = self.tokenizing.backend().encode(text := " ".join(words), add_special_tokens=False)
            ends = np.cumsum([len(word) + 1 for word in words])
            owners = ends.searchsorted([start for start, _ in encoding.offsets], side="right")
            yield self._rows(encoding, (text,)), owners

    def _rows(self, encoding: Encoding, texts: Texts) -> np.ndarray:
        """Return [tokens, width]."""
        return np.column_stack([self.tokenizing.column(name, encoding, texts) for name in self.names])
