"""A new word table under the whole-text objective, trained on sparse rows.

While it trains, a text is its distinct terms, weighted by TF-IDF: its tokens and, where texts are short, its bigrams.
A token's vector is its own row plus those of its character 4-grams. `fold` then makes one row a token of all that.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from scipy.sparse.linalg import norm
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from hf_pretrain.pretraining.halves import MOST_DRAWN, info_nce, spread
from hf_pretrain.pretraining.kernel_trainer import FoldingKernel, Memory
from hf_pretrain.text.store import parts
from hf_pretrain.training import processes
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.batches import shuffled
from hf_pretrain.training.sparse_products import ridge, times

_SHORT_TEXT = 64  # distinct tokens. Texts with fewer on average have bigrams as terms too.
_MOST_BIGRAMS = 100_000
_SAMPLED_TEXTS, _SAMPLED_TOKENS = 100_000, 1 << 22  # at most, in which the bigrams are chosen
_TEXTS_AT_ONCE = 512
_FOLDED_TEXTS, _NEIGHBOURS, _SPREADS, _FROM_NEIGHBOURS = 20_000, 10, 3, 0.8
_RIDGE_ITERATIONS = 10


class WholeTextKernel(FoldingKernel):
    """Row-wise Adagrad on the rows that a batch touches. It holds nothing for each text but the mapped `spans`."""

    def __init__(
        self,
        weight: Tensor,
        tokenizer: PreTrainedTokenizerFast,
        tokens: np.ndarray,
        spans: np.ndarray,
        arguments: RunArguments,
    ) -> None:
        self.weight = weight
        self.tokens = tokens
        self.spans = spans
        self.seed = arguments.seed
        self.size = min(arguments.per_device_train_batch_size, len(spans))
        self.vocab = len(weight)
        self.is_term = np.ones(self.vocab, bool)
        self.is_term[tokenizer.all_special_ids] = False
        self.bigrams = np.empty(0, np.int64)  # sorted keys
        self.bigrams = self._common_bigrams()

        texts, counts, sublinear = np.zeros((3, self.vocab + len(self.bigrams)))  # for each term
        for part in self._counts_in_parts(spans):
            np.add.at(texts, part.indices, 1.0)
            np.add.at(counts, part.indices, part.data.astype(float))
            np.add.at(sublinear, part.indices, 1 + np.log(part.data, dtype=float))
        self.idf = (np.log((1 + len(spans)) / (1 + texts)) + 1).astype(np.float32)
        # A plain mean counts every repeat, so a token that comes in bursts is scaled down to its sublinear total.
        self.burst = ((sublinear + 1) / (counts + 1))[: self.vocab].astype(np.float32)
        spelt = tokenizer.convert_ids_to_tokens(list(range(self.vocab)))
        self.rows_of = _rows_of_terms([token if self.is_term[i] else None for i, token in enumerate(spelt)], texts > 0)

    def _sample(self, texts: int) -> np.ndarray:
        """Return the spans of so many texts, or of fewer if they are long."""
        return spread(self.spans, min(texts, max(2, _SAMPLED_TOKENS * len(self.spans) // len(self.tokens))))

    def _tokens_of(self, spans: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return for each token of these texts the number of its text, its id, and the key of the bigram it ends."""
        sizes = spans[:, 1] - spans[:, 0]
        firsts = sizes.cumsum() - sizes
        ids = self.tokens[np.arange(sizes.sum()) + np.repeat(spans[:, 0] - firsts, sizes)].astype(np.int64)
        previous = np.roll(ids, 1)
        previous[firsts] = self.vocab  # the start of a text
        return np.repeat(np.arange(len(spans)), sizes), ids, previous * self.vocab + ids

    def _common_bigrams(self) -> np.ndarray:
        """Return the keys of the commonest bigrams that two texts have, or none if the texts are long."""
        sample = self._sample(_SAMPLED_TEXTS)
        if sum(part.nnz for part in self._counts_in_parts(sample)) >= _SHORT_TEXT * len(sample):
            return np.empty(0, np.int64)
        once_a_text = []
        for part in parts(len(sample), _TEXTS_AT_ONCE):
            texts, _, keys = self._tokens_of(sample[part])
            once_a_text.append(np.unique(keys * _TEXTS_AT_ONCE + texts) // _TEXTS_AT_ONCE)
        keys, counts = np.unique(np.concatenate(once_a_text), return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:_MOST_BIGRAMS]
        return np.sort(keys[commonest[counts[commonest] > 1]])

    def _counts(self, spans: np.ndarray) -> sparse.csr_matrix:
        """[texts, terms]: the tokens, and then the bigrams."""
        texts, ids, keys = self._tokens_of(spans)
        rows, terms = texts[self.is_term[ids]], ids[self.is_term[ids]]
        if len(self.bigrams):
            places = np.searchsorted(self.bigrams, keys).clip(max=len(self.bigrams) - 1)
            found = self.bigrams[places] == keys
            rows, terms = np.append(rows, texts[found]), np.append(terms, self.vocab + places[found])
        shape = (len(spans), self.vocab + len(self.bigrams))
        return sparse.csc_matrix((np.ones(len(rows), np.float32), (rows, terms)), shape).tocsr()  # which needs no sort

    def _counts_in_parts(self, spans: np.ndarray) -> Iterator[sparse.csr_matrix]:
        return (self._counts(spans[part]) for part in parts(len(spans), _TEXTS_AT_ONCE))

    def __len__(self) -> int:
        return len(self.spans) // self.size

    def remembered(self, memory: Memory) -> list[Tensor]:
        """Return the rows that are trained, and Adagrad's sum for each."""
        if not memory.get(self.weight):
            count, width = self.rows_of.shape[1], self.weight.shape[1]
            rows = np.random.default_rng(self.seed).standard_normal((count, width), np.float32)
            memory[self.weight] = {"rows": torch.from_numpy(rows).div_(width**0.5), "sums": torch.zeros(count)}
        return [memory[self.weight][name] for name in ("rows", "sums")]

    def step(self, epoch: int, index: int, rate: float, memory: Memory) -> tuple[float, int]:
        positions = slice(index * self.size, (index + 1) * self.size)
        spans = self.spans[shuffled(len(self.spans), positions, self.seed, epoch)]
        halves = self.halves(spans, np.random.default_rng((self.seed, epoch, index)))
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # more gain nothing on such small products, and on a busy machine they lose much
        try:
            loss = self.train_on(halves, rate, memory)
        finally:
            torch.set_num_threads(threads)
        return loss, 0 if processes.rank() else int(np.diff(spans).sum())

    def halves(self, spans: np.ndarray, generator: np.random.Generator) -> sparse.csr_matrix:
        """[2 texts, terms]: the weights of terms that are drawn from each text, and dealt in turn to its halves."""
        weights = _weighted(self._counts(spans), self.idf)
        texts = np.repeat(np.arange(len(spans)), np.diff(weights.indptr))
        turn = np.arange(weights.nnz) - weights.indptr[texts]
        is_drawn = turn < MOST_DRAWN
        drawn = np.argsort(texts + generator.random(weights.nnz) / 2)[is_drawn]
        places = ((texts + len(spans) * (turn % 2))[is_drawn], weights.indices[drawn])
        return sparse.csc_matrix((weights.data[drawn], places), (2 * len(spans), weights.shape[1])).tocsr()

    def train_on(self, halves: sparse.csr_matrix, rate: float, memory: Memory) -> float:
        """Take one step down the loss of these halves, and return that loss."""
        table, sums = self.remembered(memory)
        terms, halves = _used_columns(halves)
        rows_of = self.rows_of[terms]
        vectors = times(halves, times(rows_of, table)).requires_grad_()
        loss = info_nce(vectors)
        [gradient] = torch.autograd.grad(loss * len(vectors), vectors)
        used, rows_of = _used_columns(rows_of)
        gradient = times(rows_of.T.tocsr(), times(halves.T.tocsr(), gradient))
        rows = torch.from_numpy(used)
        sums[rows] += torch.linalg.vector_norm(gradient, dim=1).square_()
        steps = -rate * (sums[rows] + 1e-12).rsqrt_()
        table.index_copy_(0, rows, table.index_select(0, rows).addcmul_(gradient, steps[:, None]))
        return loss.item()

    @torch.no_grad()
    def fold(self, memory: Memory) -> None:
        """Fit a row to each token, so that the plain mean of a text's rows is that of its neighbourhood's vectors."""
        term_vectors = times(self.rows_of, self.remembered(memory)[0])
        counts = sparse.vstack(list(self._counts_in_parts(self._sample(_FOLDED_TEXTS))), "csr")
        own = F.normalize(times(_weighted(counts, self.idf), term_vectors))
        own = target = F.normalize(own - own.mean(0))
        graph = _neighbour_graph(own)
        for _ in range(_SPREADS):
            target = torch.lerp(own, times(graph, target), _FROM_NEIGHBOURS)
        target = F.normalize(target)

        root_idf = np.sqrt(self.idf[: self.vocab])
        texts = _weighted(counts[:, : self.vocab], root_idf)
        texts.data /= np.repeat(norm(texts, axis=1), np.diff(texts.indptr))
        start = term_vectors[: self.vocab] * torch.from_numpy(root_idf)[:, None]
        reached = times(texts, start)
        factor = (reached * target).sum() / reached.square().sum().clamp(min=1e-20)
        rows = factor * start + ridge(texts, target - factor * reached, _RIDGE_ITERATIONS)
        self.weight.copy_(rows * torch.from_numpy(root_idf * self.burst)[:, None])


def _rows_of_terms(tokens: list[str | None], is_seen: np.ndarray) -> sparse.csr_matrix:
    """[terms, rows]: a term of the corpus has a row of its own, and a token those of the 4-grams that it shares."""
    marked = ["" if not token else f"{token[2:]} " if token.startswith("##") else f" {token} " for token in tokens]
    grams = [dict.fromkeys(text[i : i + 4] for i in range(len(text) - 3)) for text in marked]
    holders = Counter(gram for own in grams for gram in own)
    trained = dict.fromkeys(gram for i in np.flatnonzero(is_seen[: len(tokens)]) for gram in grams[i])
    columns = {gram: i for i, gram in enumerate(gram for gram in trained if holders[gram] > 1)}
    kept = [[columns[gram] for gram in own if gram in columns] for own in grams]
    sizes = np.pad([len(own) for own in kept], (0, len(is_seen) - len(tokens)))
    entries = (
        np.repeat(sizes, sizes) ** -0.5,
        [column for own in kept for column in own],
        np.append(0, sizes.cumsum()),
    )
    own_rows = sparse.identity(len(is_seen), format="csr")[:, np.flatnonzero(is_seen)]
    return sparse.hstack([own_rows, sparse.csr_matrix(entries, (len(is_seen), len(columns)))], "csr", np.float32)


def _weighted(counts: sparse.csr_matrix, weights: np.ndarray) -> sparse.csr_matrix:
    values = (1 + np.log(counts.data)) * weights[counts.indices]
    return sparse.csr_matrix((values, counts.indices, counts.indptr), counts.shape)


def _used_columns(matrix: sparse.csr_matrix) -> tuple[np.ndarray, sparse.csr_matrix]:
    """Return the columns that have an entry, and the matrix of those alone."""
    is_used = np.zeros(matrix.shape[1], bool)
    is_used[matrix.indices] = True
    used = np.flatnonzero(is_used)
    places = np.empty(matrix.shape[1], np.int32)
    places[used] = np.arange(len(used))
    return used, sparse.csr_matrix((matrix.data, places[matrix.indices], matrix.indptr), (matrix.shape[0], len(used)))


def _neighbour_graph(vectors: Tensor) -> sparse.csr_matrix:
    """[texts, texts]: the links between each and its nearest, both ways, in rows that sum to 1."""
    count = len(vectors)
    most = min(_NEIGHBOURS, 1 + count // _NEIGHBOURS**2 * 2)  # few texts have few neighbours on their subject
    nearest = torch.empty(count, most, dtype=torch.long)
    block = torch.empty(256, count)  # used again, or the freed blocks would fragment the heap
    for part in parts(count, len(block)):
        scores = torch.mm(vectors[part], vectors.T, out=block[: part.stop - part.start])
        scores.diagonal(part.start).fill_(-torch.inf)
        nearest[part] = scores.topk(most).indices
    links = (np.ones(count * most, np.float32), nearest.numpy().ravel(), np.arange(count + 1) * most)
    graph = sparse.csr_matrix(links, (count, count))
    graph = graph + graph.T
    graph.data /= np.repeat(norm(graph, 1, axis=1), np.diff(graph.indptr))
    return graph
