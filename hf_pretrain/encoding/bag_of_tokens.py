"""What a sequence head over a table of word vectors sees of single texts, for fitting it; and its weights as `Bags`."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel

from hf_pretrain.models.head_sequence import SequenceHead
from hf_pretrain.models.layer_tfidf import TfidfPath, bigram_key, bigram_of, slot_of
from hf_pretrain.models.layer_word_table import WordTable
from hf_pretrain.runtime.bags import Bags, bigram_keys

_KEY_BITS = 32


class Terms(NamedTuple):
    """The distinct terms of each text, one text after another."""

    keys: np.ndarray  # [terms]
    counts: np.ndarray  # [terms] in its text
    texts: np.ndarray  # [terms]
    starts: np.ndarray  # [texts] no text is without a term

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Give each term the sum of `values` over its text."""
        return np.add.reduceat(values, self.starts)[self.texts]

    def tfidf(self, idf: Tensor) -> np.ndarray:
        return idf.numpy()[self.keys] * (1 + np.log(self.counts))

    def unit_tfidf(self, idf: Tensor) -> np.ndarray:
        values = self.tfidf(idf)
        return values / np.maximum(np.sqrt(self.totals(values * values)), 1e-9)

    def weighted_sums(self, table: Tensor, rows: np.ndarray, weights: np.ndarray) -> Tensor:
        """[texts, width], given each term's row of `table` and its weight."""
        indices, offsets = torch.from_numpy(rows), torch.from_numpy(self.starts)
        return F.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=torch.from_numpy(weights))


def reads_bags(model: PreTrainedModel) -> bool:
    if not (isinstance(model, SequenceHead) and isinstance(model.backbone, WordTable)):
        return False
    table = model.backbone.embeddings.weight
    is_paired = model.tfidf is not None and model.tfidf.paired
    return table.is_cpu and table.dtype == torch.float32 and not is_paired and not torch.is_autocast_enabled("cpu")


class PathInputs(NamedTuple):
    """What a TF-IDF path reads of some texts. Each kind of term comes as its `Terms`, rows and values."""

    unigrams: tuple[Terms, np.ndarray, np.ndarray]
    bigrams: tuple[Terms, np.ndarray, np.ndarray]
    means: Tensor | None  # [texts, hidden], for a table of word vectors
    text_sums: Tensor | None  # [texts, tfidf_text_size]


def path_inputs(path: TfidfPath, backbone: PreTrainedModel, ids: np.ndarray, lengths: np.ndarray) -> PathInputs:
    """Compute `TfidfPath.features` for single texts whose `ids` lie end to end."""
    ids, texts = ids.astype(np.int64), np.arange(len(lengths)).repeat(lengths)
    unigrams, bigrams = _bags(ids, texts), _bags(_bigram_rows(path, ids, texts), texts)
    means = text_sums = None
    if isinstance(backbone, WordTable):
        rarities = unigrams.tfidf(path.idf)
        weights = rarities / np.maximum(unigrams.totals(rarities), 1e-9)
        means = unigrams.weighted_sums(*_vectors_of(backbone, unigrams.keys), weights)
    if path.text_vectors is not None:
        text_sums = unigrams.weighted_sums(path.text_table, unigrams.keys, unigrams.counts)
    rows = path.unigram_rows.numpy()[unigrams.keys, 0].astype(np.int64)
    return PathInputs(
        (unigrams, rows, unigrams.unit_tfidf(path.unigram_idf) * (rows > 0)),
        (bigrams, bigrams.keys, bigrams.unit_tfidf(path.bigram_idf)),
        means,
        text_sums,
    )


@torch.no_grad()
def bags_of(head: SequenceHead) -> Bags:
    """Lay out the weights of a head that `reads_bags` for runtime/. Some are copied, so later training is not seen."""
    backbone, hidden = head.backbone, head.config.hidden_size
    size = len(backbone.embeddings.weight)
    if (path := head.tfidf) is None:
        path = TfidfPath(head.config)
        path.reset_parameters()  # to weights of 0
        path.vectors.weight.zero_()
    # A bigram is found only in the slot that its key leads to.
    keys, slots = path.bigram_keys.numpy(), path.bigram_slots.numpy()
    [found] = np.nonzero((slots[slot_of(keys, len(slots))] == np.arange(len(keys))) & (keys > 0))
    found = found[keys[found].argsort()]
    rows, unigrams = np.append(found, 0), path.unigram_weights.detach().numpy()
    weights = np.concatenate([unigrams, path.bigram_weights.detach().numpy()])
    weights[0] = 0  # for the tokens that have none
    combiner = head.combiner[0].weight.unflatten(1, (4, hidden))[:, ::2].flatten(1)  # the others read a second text
    layers = [head.classifier.weight / 2, path.vectors.weight]
    text_vectors, text_center = torch.empty(size, 0), torch.empty(0)
    if path.text_vectors is not None:
        text_vectors, text_center = path.text_table, path.text_center
        layers.append(path.text_vectors.weight)
    arrays: dict[str, Tensor | np.ndarray] = {
        "vectors": _vectors_of(backbone, np.arange(size))[0],
        "rarities": path.idf,
        "center": path.center,
        "scale": path.scale,
        "text_vectors": text_vectors,
        "text_center": text_center,
        "bigrams": np.append(bigram_keys(*bigram_of(keys[found]), size), size * size),
        "idf": torch.cat([path.unigram_idf, path.bigram_idf[rows]]),
        "rows": np.append(path.unigram_rows[:, 0], len(unigrams) + rows),
        "weights": weights,
        "combiner": combiner.T,
        "combiner_bias": head.combiner[0].bias,
        "classifier": torch.cat(layers, dim=1).T,
        "classifier_bias": head.classifier.bias,
    }
    return Bags(**{name: torch.as_tensor(each).detach().contiguous().numpy() for name, each in arrays.items()})


def _bags(keys: np.ndarray, texts: np.ndarray) -> Terms:
    ordered = texts << _KEY_BITS | keys
    ordered.sort()
    bounds = _run_bounds(ordered)
    firsts = bounds[:-1]
    counts = (bounds[1:] - firsts).astype(np.float32)
    texts = texts[firsts]
    return Terms(ordered[firsts] & (1 << _KEY_BITS) - 1, counts, texts, _run_bounds(texts)[:-1])


def _run_bounds(values: np.ndarray) -> np.ndarray:
    """Return where each run of equal values starts, and then where the last ends."""
    return np.concatenate(([True], values[1:] != values[:-1], [True])).nonzero()[0]


def _vectors_of(backbone: WordTable, ids: np.ndarray) -> tuple[Tensor, np.ndarray]:
    """Return a table of word vectors, and the row of each id in it."""
    if type(backbone).word_vectors is WordTable.word_vectors:
        return backbone.embeddings.weight.detach(), ids
    distinct, rows = np.unique(ids, return_inverse=True)  # GloVe adds two tables
    return backbone.word_vectors(torch.from_numpy(distinct)), rows


def _bigram_rows(path: TfidfPath, ids: np.ndarray, texts: np.ndarray) -> np.ndarray:
    """Find the row of each token with the one before it; 0 at the start of a text, and for a bigram with none."""
    keys = bigram_key(ids[:-1], ids[1:])
    slots = path.bigram_slots.numpy()
    rows = slots[slot_of(keys, len(slots))]
    found = (path.bigram_keys.numpy()[rows] == keys) & (texts[1:] == texts[:-1])
    return np.concatenate(([0], rows * found))
