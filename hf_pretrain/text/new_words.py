"""Giving a trained tokenizer the frequent words of a new corpus, as tokens of its own model that any class reloads."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from hf_pretrain.messages import log
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.tokenizer import TokenizerSettings, count_words, has_whole_word_pieces, our_fields, plain_backend
from hf_pretrain.text.vocabulary import frequent_words

_AFTER_A_SPACE = re.compile(r"(?<= )[^\W\d_]+")
_BYTE = re.compile("<0x[0-9A-F]{2}>")

Spellings = dict[str, list[int]]  # the new tokens in the order of their ids, each with the old ones that spelt it


def add_frequent_words(
    tokenizer: PreTrainedTokenizerFast, corpus: Corpus, settings: TokenizerSettings
) -> list[list[int]]:
    """Give the corpus's most frequent new words ids after the old ones. Returns the tokens that used to spell each.

    Byte pairs reach a word through its beginnings, so those become tokens too.
    """
    backend, least = plain_backend(tokenizer), settings.min_count or 5
    known, state = backend.get_vocab(), json.loads(backend.to_str())
    model = state["model"]
    if has_whole_word_pieces(backend):
        counts = count_words(corpus, backend, our_fields(tokenizer).get("segmenter"))
        words = [word for word in frequent_words(counts, least) if word not in known][: settings.add_words]
        new = {word: backend.encode(word, add_special_tokens=False).ids for word in words}
    else:
        spelt = dict(islice(_words_in_pieces(backend, corpus, least, tokenizer.all_special_ids), settings.add_words))
        words = [backend.decode(ids).strip() for ids in spelt.values()]
        new = _add_merges(model, backend, spelt) if model["type"] == "BPE" else spelt
    if model["type"] == "Unigram":
        _add_scores(model, backend, new)
    else:
        model["vocab"] = known | {token: i for i, token in enumerate(new, len(tokenizer))}
    if "whole_words" in tokenizer.init_kwargs:
        tokenizer.init_kwargs["whole_words"].append([len(tokenizer), len(tokenizer) + len(new)])
    tokenizer.backend_tokenizer.model = Tokenizer.from_str(json.dumps(state)).model
    examples = f": {' '.join(words[:10])}" if words else "."
    log.info(f"Added {len(words):,} new words to the vocabulary{examples}")
    return list(new.values())


def _words_in_pieces(
    backend: Tokenizer, corpus: Corpus, least: int, special: list[int]
) -> Iterator[tuple[str, list[int]]]:
    """Yield the words that take several tokens after a space, most frequent first, as those joined and as their ids."""
    counts = Counter(word for passage in corpus for word in _AFTER_A_SPACE.findall(passage.text))
    lead, seen = len(backend.encode("a", add_special_tokens=False)), set()
    for word in frequent_words(counts, least):
        encoding = backend.encode(f"a {word}", add_special_tokens=False)  # a text's first word may be spelt otherwise
        ids, token = encoding.ids[lead:], "".join(encoding.tokens[lead:])
        is_joinable = len(set(encoding.word_ids[lead:])) == 1 and set(ids).isdisjoint(special)
        if is_joinable and not (_BYTE.search(token) or token in seen) and backend.token_to_id(token) is None:
            seen.add(token)
            yield token, ids


def _add_merges(model: dict[str, Any], backend: Tokenizer, words: Spellings) -> Spellings:
    """Join each word's pieces from the left, after all the old merges. Returns the tokens that this makes."""
    new: Spellings = {}
    merges: dict[tuple[str, str], None] = {}
    for ids in words.values():
        token, *rest = (str(backend.id_to_token(i)) for i in ids)
        for count, piece in enumerate(rest, 2):
            merges[token, piece] = None
            token += piece
            if backend.token_to_id(token) is None:
                new.setdefault(token, ids[:count])
    model["merges"] += list(merges)
    return new


def _add_scores(model: dict[str, Any], backend: Tokenizer, words: Spellings) -> None:
    """Make each word a little likelier than its pieces together. A token's id is its place in the list."""
    scored = model["vocab"]
    least = min(score for _, score in scored)
    scored += [[backend.id_to_token(i), least] for i in range(len(scored), backend.get_vocab_size())]  # added tokens
    scored += [[token, min(sum(scored[i][1] for i in ids) + 1, 0)] for token, ids in words.items()]
