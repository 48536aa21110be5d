"""What a sequence head over a table of word vectors sees of single texts, for fitting it; and its weights as `Bags`."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel

from hf_pretrain.models.bigrams import bigram_key, slot_of
from hf_pretrain.models.head_sequence import SequenceHead
from hf_pretrain.models.layer_tfidf import TfidfPath
from hf_pretrain.models.layer_word_table import WordTable
from hf_pretrain.runtime.bags import Bags, Terms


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
    unigrams, bigrams = Terms.of(ids, texts), Terms.of(_bigram_rows(path, ids, texts), texts)
    means = text_sums = None
    if isinstance(backbone, WordTable):
        rarities = unigrams.tfidf(path.idf.numpy())
        weights = rarities / unigrams.totals(rarities)
        means = _weighted_sums(unigrams, *_vectors_of(backbone, unigrams.keys), weights)
    if path.text_vectors is not None:
        text_sums = _weighted_sums(unigrams, path.text_table, unigrams.keys, unigrams.counts)
    rows = path.unigram_rows.numpy()[unigrams.keys, 0].astype(np.int64)
    return PathInputs(
        (unigrams, rows, _unit_tfidf(unigrams, path.unigram_idf) * (rows > 0)),
        (bigrams, bigrams.keys, _unit_tfidf(bigrams, path.bigram_idf)),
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
    weights = torch.cat([path.unigram_weights, path.bigram_weights])
    weights[0] = 0  # for the tokens that have none
    bigram_rows = len(path.unigram_weights) + torch.arange(len(path.bigram_weights))
    combiner = head.combiner[0].weight.unflatten(1, (4, hidden))[:, ::2].flatten(1)  # the others read a second text
    is_read = head.classifier.weight.any(0)  # [units]. A head that was only fitted reads none.
    vectors = _vectors_of(backbone, np.arange(size))[0]
    layers = [head.classifier.weight[:, is_read] / 2, path.vectors.weight]
    if path.text_vectors is not None:
        vectors = torch.cat([vectors, path.text_table], dim=1)
        layers.append(path.text_vectors.weight)
    arrays = {
        "vectors": vectors,
        "rarities": path.idf,
        "center": path.center,
        "scale": path.scale,
        "text_center": torch.empty(0) if path.text_vectors is None else path.text_center,
        "bigram_slots": path.bigram_slots,
        "bigram_keys": path.bigram_keys,
        "idf": torch.cat([path.unigram_idf, path.bigram_idf]),
        "rows": torch.cat([path.unigram_rows[:, 0], bigram_rows]),
        "weights": weights,
        "combiner": combiner[is_read].T,
        "combiner_bias": head.combiner[0].bias[is_read],
        "classifier": torch.cat(layers, dim=1).T,
        "classifier_bias": head.classifier.bias,
    }
    return Bags(**{name: each.detach().contiguous().numpy() for name, each in arrays.items()})


def _unit_tfidf(terms: Terms, idf: Tensor) -> np.ndarray:
    values = terms.tfidf(idf.numpy())
    return values / np.sqrt(terms.totals(values * values))


def _weighted_sums(terms: Terms, table: Tensor, rows: np.ndarray, weights: np.ndarray) -> Tensor:
    """[texts, width], given each term's row of `table` and its weight."""
    indices, offsets = torch.from_numpy(rows), torch.from_numpy(terms.starts)
    return F.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=torch.from_numpy(weights))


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
