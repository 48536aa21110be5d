"""The sequence head over a table of word vectors, for single texts, without padding or a vector for each position.

Such a model sees only which tokens and bigrams a text has, and how often, so each of its sums is an embedding bag.
`SequenceHead.forward` is the specification, and a test compares the two.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import PreTrainedModel

from hf_pretrain.encoding.look_up import PackedInputs
from hf_pretrain.models.head_sequence import SequenceHead
from hf_pretrain.models.layer_tfidf import TfidfPath, bigram_key, slot_of
from hf_pretrain.models.layer_word_table import WordTable

_KEY_BITS = 32


class Bags(NamedTuple):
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
    """What a TF-IDF path reads of some texts. Each kind of term comes as its bags, rows and values."""

    unigrams: tuple[Bags, np.ndarray, np.ndarray]
    bigrams: tuple[Bags, np.ndarray, np.ndarray]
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


@torch.inference_mode()
def bag_logits(head: SequenceHead, tokens: PackedInputs) -> np.ndarray:
    """Return [texts, labels]."""
    path = head.tfidf
    read = None if path is None else path_inputs(path, head.backbone, tokens.ids, tokens.lengths)
    bags = read.unigrams[0] if read else _bags(tokens.ids, np.arange(len(tokens)).repeat(tokens.lengths))
    u = bags.weighted_sums(*_vectors_of(head.backbone, bags.keys), bags.counts / bags.totals(bags.counts))
    no_pair = torch.zeros_like(u)
    logits = head.classifier(head.combiner(torch.cat([u, no_pair, u.abs(), no_pair], dim=1)))
    if path is None or read is None or read.means is None:
        return logits.numpy()
    logits += path.vectors(path.directions(read.means))
    if path.text_vectors is not None and read.text_sums is not None:
        logits += path.text_vectors(path.text_directions(read.text_sums))
    for (bags, rows, values), weights in ((read.unigrams, path.unigram_weights), (read.bigrams, path.bigram_weights)):
        logits += bags.weighted_sums(weights.detach(), rows, values)
    return logits.numpy()


@torch.inference_mode()
def bag_means(head: SequenceHead, tokens: PackedInputs) -> np.ndarray:
    """Return [texts, hidden]: the mean of each text's word vectors."""
    bags = _bags(tokens.ids, np.arange(len(tokens)).repeat(tokens.lengths))
    return bags.weighted_sums(*_vectors_of(head.backbone, bags.keys), bags.counts / bags.totals(bags.counts)).numpy()


def _bags(keys: np.ndarray, texts: np.ndarray) -> Bags:
    ordered = texts << _KEY_BITS | keys
    ordered.sort()
    bounds = _run_bounds(ordered)
    firsts = bounds[:-1]
    counts = (bounds[1:] - firsts).astype(np.float32)
    texts = texts[firsts]
    return Bags(ordered[firsts] & (1 << _KEY_BITS) - 1, counts, texts, _run_bounds(texts)[:-1])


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
