"""What both forms of the whole-text objective share: the texts of a store, and the loss between their halves."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hf_pretrain.text.corpus import Boundary
from hf_pretrain.text.store import TokenStore, parts

TEMPERATURE = 0.3
MOST_DRAWN = 128  # of a text's distinct terms, that a table's two halves have between them


def cosines(halves: Tensor) -> Tensor:
    """[2 texts, width], the first halves and then the second -> [texts, texts]."""
    firsts, seconds = F.normalize(halves.float()).chunk(2)
    return firsts @ seconds.T


def info_nce(halves: Tensor) -> Tensor:
    """Return the cross-entropy of each half's finding its other half, among those of all the texts."""
    logits = cosines(halves) / TEMPERATURE
    return (logits.logsumexp(0) + logits.logsumexp(1)).mean() / 2 - logits.diagonal().mean()


def text_spans(store: TokenStore, length: int) -> np.ndarray:
    """[texts, 2]: the start and end of each text of two tokens or more. One over `length` is cut into even pieces."""

    def spans() -> Iterator[np.ndarray]:
        documents = store.positions(Boundary.DOCUMENT)
        for part in parts(len(documents) - 1, 1 << 16):
            sizes = documents[1:][part] - documents[part] - 1  # less the separator
            counts = np.where(sizes > 1, -(-sizes // length), 0)
            piece = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
            start, size, count = (np.repeat(each, counts)[:, None] for each in (documents[part], sizes, counts))
            yield start + size * (piece[:, None] + [0, 1]) // count

    return store.index(("texts", length), spans).reshape(-1, 2)


def spread(spans: np.ndarray, most: int) -> np.ndarray:
    """Return at most so many of the spans, from all over the corpus."""
    return spans[np.linspace(0, len(spans), min(most, len(spans)), endpoint=False).astype(np.int64)]


def recall_at_1(halves: Tensor) -> float:
    """Return the share of the halves that are nearest to their own other half. Halves that tie share the credit."""
    scores = cosines(halves)
    scores = torch.cat([scores, scores.T])
    nearest = (scores >= scores.amax(1, keepdim=True) - 1e-6).float()
    return torch.cat([part.diagonal() for part in (nearest / nearest.sum(1, keepdim=True)).chunk(2)]).mean().item()
