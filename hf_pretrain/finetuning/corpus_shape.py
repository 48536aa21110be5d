"""What the shape of a corpus says of its classes: neighbours share one, and a large class fills a large part."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from hf_pretrain.training.sparse_products import times

NEIGHBOURS = 10
_OWN_SHARE, _SPREADS = 0.2, 8  # of a text's own guess beside its neighbours', and how often they are blended
PROBES = 200  # texts or rows, which are enough to tell how near their neighbours usually are
_LONELIEST = 0.05  # of the texts, among which a typical row of another domain lies
_TYPICAL_TEXTS = 10  # of a class: those nearest to its name
_FEEDBACK = 0.4  # the weight of its texts beside a name
# Divergences of counted shares from equal ones, in nats. Vague names make even classes look as uneven as the first.
_BY_CHANCE, _SURELY_UNEVEN = 0.12, 0.25
_LEAST_SHARE = 0.03  # of an equal one


def neighbour_graph(directions: Tensor) -> sparse.csr_array:
    """Return the matrix [texts, texts] that averages over each text's neighbours, given their unit vectors."""
    nearest = torch.cat([(part @ directions.T).topk(NEIGHBOURS + 1).indices for part in directions.split(1000)])
    places = np.arange(len(directions)).repeat(NEIGHBOURS + 1), nearest.flatten().numpy()
    edges = sparse.csr_array((np.ones(nearest.numel(), np.float32), places), shape=(len(directions),) * 2)
    edges = edges + edges.T
    return sparse.csr_array(sparse.diags_array(1 / edges.sum(1)) @ edges)


def has_neighbours_for(texts: Tensor, rows: Tensor) -> bool:
    """Tell whether a corpus has neighbours for some rows as it has for its own texts. Both are [count, width]."""
    texts = F.normalize(texts, dim=1)
    own = (texts[:PROBES] @ texts.T).topk(NEIGHBOURS + 1).values[:, -1]
    theirs = (F.normalize(rows, dim=1) @ texts.T).topk(NEIGHBOURS).values[:, -1]
    return bool(theirs.median() >= own.quantile(_LONELIEST) - 1e-3)


def spread_guesses(guesses: Tensor, graph: sparse.csr_array, shares: Tensor) -> Tensor:
    """Return sharper `guesses` [texts, classes] that neighbours agree on, with about those `shares` of the classes.

    The shares are an estimate, and may come from labels that were picked evenly, so the guesses' own count as much.
    """
    wanted = (shares * guesses.mean(0)).sqrt()

    def balanced(values: Tensor, iterations: int) -> Tensor:
        for _ in range(iterations):
            values.mul_(wanted / values.mean(0).clip(1e-9))
            values.div_(values.sum(1, keepdim=True))
        return values

    own = agreed = balanced(guesses.clone(), 5)
    for _ in range(_SPREADS):
        agreed = balanced(times(graph, agreed).lerp_(own, _OWN_SHARE), 1)
    return balanced(agreed.square_(), 5)


def typical_vectors(vectors: Tensor, names: Tensor, count: int = _TYPICAL_TEXTS) -> Tensor:
    """Return [names, width]: for each name, the mean of the `count` texts' `vectors` that lie most toward it."""
    return vectors[(names @ F.normalize(vectors - vectors.mean(0), dim=1).T).topk(count).indices].mean(1)


def center_among_classes(vectors: Tensor, names: Tensor) -> Tensor:
    """Return a point to measure the texts' directions from. Their mean may lie inside a large class, and hide it."""
    if len(names) < 2 or len(vectors) < _TYPICAL_TEXTS:
        return vectors.mean(0)
    return typical_vectors(vectors, names, max(_TYPICAL_TEXTS, len(vectors) // len(names) // 8)).mean(0)


def moved_toward_texts(names: Tensor, texts: Tensor, shares: Tensor) -> Tensor:
    """Move each name toward the nearer half of the texts that its class should have, after Rocchio.

    Args:
        names: [names, width], centred and of unit length, as the result is.
        texts: [texts, width], their directions.
        shares: [names], of the corpus.
    """
    counts = (shares * len(texts) / 2).long().clip(_TYPICAL_TEXTS)
    by_name = zip(names @ texts.T, counts.tolist(), strict=True)
    nearer = torch.stack([texts[scores.topk(count).indices].mean(0) for scores, count in by_name])
    return F.normalize(names + _FEEDBACK * F.normalize(nearer - nearer.mean(0), dim=1), dim=1)


def shares_by_name(vectors: Tensor, names: Tensor, graph: sparse.csr_array) -> Tensor:
    """Estimate the classes' shares of a corpus with no label.

    Counting the texts nearest to each name mistakes a vague name for a large class. So the shares stay equal unless
    the counts are still uneven when each name is joined by its most typical texts, which are as precise as any.

    Args:
        vectors: [texts, width].
        names: [classes, width], centred on their own mean and of unit length.
        graph: The texts' `neighbour_graph`.
    """
    texts, equal = F.normalize(vectors, dim=1), torch.full([len(names)], 1 / len(names))

    def counted(scores: Tensor) -> Tensor:
        return (scores.argmax(1).bincount(minlength=len(names)) / len(texts)).lerp(equal, _LEAST_SHARE)

    typical = typical_vectors(texts, names)
    center = typical.mean(0)
    precise = counted((texts - center) @ F.normalize(names + F.normalize(typical - center, dim=1), dim=1).T)
    of_sampling = (len(names) - 1) / (2 * len(texts))
    divergence = (precise * (precise / equal).log()).sum() - of_sampling

    # What all texts have in common is partly the largest class, and partly the encoder's bias toward some names.
    own = scores = (texts - center / 2) @ names.T
    for _ in range(_SPREADS):
        scores = times(graph, scores).lerp_(own, _OWN_SHARE)
    return equal.lerp(counted(scores), ((divergence - _BY_CHANCE) / (_SURELY_UNEVEN - _BY_CHANCE)).clip(0, 1))
