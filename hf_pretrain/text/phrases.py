"""Pairs of words that belong together, as tokens of their own: Mikolov et al. (2013), section 4.

score(a, b) = (count(a b) - discount) * words / (count(a) * count(b))
"""

import numpy as np
from tokenizers import AddedToken
from transformers import PreTrainedTokenizerFast

from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime.chinese import is_han
from hf_pretrain.text.corpus import Boundary, Corpus
from hf_pretrain.text.store import TokenStore, encode_corpus, parts
from hf_pretrain.text.tokenizer import TokenizerSettings, learn_tokenizer, our_fields, whole_words


def learn_with_phrases(corpus: Corpus, settings: TokenizerSettings) -> PreTrainedTokenizerFast:
    """Learn the tokenizer of this text and, if `phrase_threshold` asks for them, its phrases."""
    tokenizer = learn_tokenizer(corpus, settings)
    if settings.phrase_threshold is None:
        return tokenizer
    by_character = len(tokenizer.tokenize("中文")) > 1
    words = whole_words(tokenizer)
    is_word = np.zeros(len(tokenizer), bool)
    is_word[[i for word, i in words.items() if word.isalpha() and not (by_character and is_han(word))]] = True
    if not is_word.any():
        raise UserError("Phrases are made of words between spaces. For Chinese, set tokenizer.segmenter=jieba.")
    store, _ = encode_corpus(corpus, tokenizer)
    firsts, seconds, counts = _count_pairs(store, is_word)
    discount = settings.min_count or 5
    scores = (counts - discount) * float(store.words) / store.counts[firsts] / store.counts[seconds]
    chosen = [i for i in np.argsort(-counts, kind="stable") if scores[i] > settings.phrase_threshold]
    phrases = [" ".join(tokenizer.convert_ids_to_tokens([int(firsts[i]), int(seconds[i])])) for i in chosen]
    tokenizer.init_kwargs["whole_words"].append([len(tokenizer), len(tokenizer) + len(phrases)])
    tokenizer.add_tokens([AddedToken(phrase, single_word=True, normalized=True) for phrase in phrases])
    examples = f": {', '.join(phrases[:5])}" if phrases else ". A lower tokenizer.phrase_threshold finds more."
    log.info(f"Found {len(phrases):,} phrases{examples}")
    return tokenizer


def has_phrases(tokenizer: PreTrainedTokenizerFast) -> bool:
    return "whole_words" in our_fields(tokenizer) and any(" " in token for token in tokenizer.get_added_vocab())


def _count_pairs(store: TokenStore, is_word: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the first and second ids of the pairs of whole words within a sentence, and how often each occurs."""
    pairs: np.ndarray = np.empty(0, np.int64)
    counts: np.ndarray = np.empty(0)
    for part in parts(len(store) - 2, 1 << 23):
        firsts, seconds = store.tokens[part], store.tokens[1:][part]
        is_whole = (store.boundaries[1:][part] == Boundary.WORD) & (store.boundaries[2:][part] >= Boundary.WORD)
        found = (firsts.astype(np.int64) * len(is_word) + seconds)[is_whole & is_word[firsts] & is_word[seconds]]
        pairs, places = np.unique(np.concatenate([pairs, found]), return_inverse=True)
        counts = np.bincount(places, np.concatenate([counts, np.ones(len(found))]))
    return pairs // len(is_word), pairs % len(is_word), counts
