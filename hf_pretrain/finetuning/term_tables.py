"""What a TF-IDF path knows before it is fitted: which tokens and bigrams have weights, their rarity and spelling."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import norm
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize
from transformers import PreTrainedConfig, PreTrainedTokenizerFast

from hf_pretrain.data.readers.examples import TextExample
from hf_pretrain.data.splitting import text_key
from hf_pretrain.models.bigrams import bigram_key, slot_of
from hf_pretrain.models.layer_tfidf import TfidfPath
from hf_pretrain.runtime.inputs import Features

_MOST_WEIGHTS = 2_000_000  # in each of the two tables
_MOST_TERMS = 100_000
_ROWS_FOR_NGRAMS, _TOKENS_FOR_NGRAMS = 20_000, 500_000  # on which their IDF is counted
_NGRAM_LENGTHS = range(2, 6)


class TermTables(NamedTuple):
    path: TfidfPath  # with zero weights
    char_ngrams: sparse.csr_matrix  # [unigram rows, n-grams]: weighted by their IDF, of unit length


def build_term_tables(
    config: PreTrainedConfig,
    tokenizer: PreTrainedTokenizerFast,
    features: list[Features],
    paired: bool,
    allowed: np.ndarray,
) -> TermTables:
    """Build the tables for the tokens of these inputs, and for those of their bigrams whose keys are `allowed`.

    The path's sizes are written into `config`.
    """
    most = min(_MOST_TERMS, _MOST_WEIGHTS // config.num_labels)
    roles = 4 if paired else 1
    presence = _presence([item["input_ids"] for item in features], config.vocab_size)
    token_counts = presence.getnnz(axis=0)
    # Tokens that no training row has get weights too, through their spelling. Low ids are the frequent ones.
    tokens = np.argsort(-token_counts, kind="stable")[: most // roles]
    counted = min(_ROWS_FOR_NGRAMS, presence.indptr.searchsorted(_TOKENS_FOR_NGRAMS))
    ngrams = _ngram_idf(tokenizer, tokens, presence[:counted][:, tokens])
    keys, bigram_counts = _bigrams(features, paired, allowed, most)

    config.tfidf_paired, config.tfidf_unigrams, config.tfidf_bigrams = paired, roles * len(tokens), len(keys)
    path = TfidfPath(config)
    path.reset_parameters()
    path.idf.copy_(torch.from_numpy(_idf(token_counts, len(features))))
    path.unigram_idf.zero_()
    path.unigram_idf[tokens] = torch.from_numpy(norm(ngrams, axis=1)).float()
    path.unigram_rows[tokens] = torch.arange(1, roles * len(tokens) + 1, dtype=torch.int32).view(-1, roles)
    path.bigram_keys[1:] = torch.from_numpy(keys)
    path.bigram_idf[1:] = torch.from_numpy(_idf(bigram_counts, len(features)))
    slots, first = np.unique(slot_of(path.bigram_keys[1:], len(path.bigram_slots)), return_index=True)
    path.bigram_slots[slots] = torch.from_numpy(first + 1).int()  # of two that collide, the more frequent

    by_role = sparse.kron(normalize(ngrams), sparse.identity(roles, dtype=np.float32))
    no_term = sparse.csr_matrix((1, by_role.shape[1]), dtype=np.float32)
    return TermTables(path, sparse.vstack([no_term, by_role], "csr"))


def _presence(inputs: list[np.ndarray], vocab_size: int) -> sparse.csr_matrix:
    """[inputs, vocab]: 1 where an input has a token."""
    distinct = [np.unique(ids) for ids in inputs]
    starts = np.cumsum([0, *map(len, distinct)])
    ones = np.ones(starts[-1], np.float32)
    return sparse.csr_matrix((ones, np.concatenate(distinct), starts), (len(inputs), vocab_size))


def shared_bigrams(encoded: Iterable[tuple[TextExample, Features]], paired: bool) -> np.ndarray:
    """Return the keys of the bigrams that two texts or more have. The others would spell their one text out.

    `encoded` has each row with its input. A text counts once, in whatever case and spacing and beside whatever other.
    """
    seen, of_each_text = set(), [np.empty(0, np.int64)]
    for row, item in encoded:
        keys = _distinct_bigrams(item, paired)
        for side, text in enumerate([row.text, row.pair or ""] if paired else [row.text + (row.pair or "")]):
            if (plain := (side, text_key([text]))) not in seen:
                seen.add(plain)
                of_each_text.append(keys[keys % 2 == side])
    keys, counts = np.unique(np.concatenate(of_each_text), return_counts=True)
    return keys[counts > 1]


def _distinct_bigrams(item: Features, paired: bool) -> np.ndarray:
    """Return the keys of an input's bigrams. Those of a second text are odd."""
    ids = item["input_ids"].astype(np.int64)
    return np.unique(bigram_key(ids[:-1], ids[1:]) + (item["token_type_ids"][1:] == 1 if paired else 0))


def _bigrams(features: list[Features], paired: bool, allowed: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Their keys, the most frequent first, and the number of inputs that have each."""
    keys, counts = np.unique(np.concatenate([_distinct_bigrams(item, paired) for item in features]), return_counts=True)
    kept = (counts > 1) & np.isin(keys, allowed)
    keys, counts = keys[kept], counts[kept]
    order = np.argsort(-counts, kind="stable")
    if len(order) > most:  # those as rare as the first that has no room all go, whatever their ids
        order = order[counts[order] > counts[order[most]]]
    return keys[order], counts[order]


def _idf(counts: np.ndarray, inputs: int) -> np.ndarray:
    return (np.log((1 + inputs) / (1 + counts)) + 1).astype(np.float32)


def _ngram_idf(tokenizer: PreTrainedTokenizerFast, ids: np.ndarray, presence: sparse.csr_matrix) -> sparse.csr_matrix:
    """[ids, n-grams]: the IDF of each token's character n-grams, of those that the inputs of `presence` have.

    A linear model on a text's n-grams is also one on its tokens, so the checkpoint needs no n-grams.
    """
    special = {None, *tokenizer.all_special_tokens}
    tokens = ["" if token in special else token for token in tokenizer.convert_ids_to_tokens(ids.tolist())]
    seen = sorted({ngram for column in np.unique(presence.indices) for ngram in _ngrams(tokens[column])})
    ngrams = CountVectorizer(analyzer=_ngrams, vocabulary=seen or [""], dtype=np.float32).transform(tokens)
    return ngrams @ sparse.diags(_idf((presence @ ngrams).getnnz(axis=0), presence.shape[0]))


def _ngrams(token: str) -> list[str]:
    """A space marks where a word may begin or end."""
    text = f"{token[2:]} " if token.startswith("##") else f" {token} "
    return [text[start : start + length] for length in _NGRAM_LENGTHS for start in range(len(text) - length + 1)]
