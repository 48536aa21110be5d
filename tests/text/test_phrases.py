"""Phrases are those of the paper's formula, and every reader of the tokenizer agrees on them."""

import random
from collections import Counter
from itertools import pairwise

import pytest
from gensim.models import KeyedVectors
from support import shrunk
from toy_tasks import rows, tagging
from transformers import AutoTokenizer

import hf_pretrain
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.store import encode_corpus

WORDS = "the a of in we saw flew to new old york times los angeles big city".split()


@pytest.fixture(scope="module")
def lines():
    rng = random.Random(0)
    units = [*WORDS, "New York", "los angeles"]
    return [" ".join(rng.choices(units, k=8)) for _ in range(500)]


def test_the_phrases_are_the_pairs_that_score_above_the_threshold(lines):
    split = [line.lower().split() for line in lines]
    words = Counter(word for line in split for word in line)
    pairs = Counter(pair for line in split for pair in pairwise(line))
    scores = {f"{a} {b}": (n - 5) * words.total() / words[a] / words[b] for (a, b), n in pairs.items()}
    settings = {"tokenizer.kind": "word_first", "tokenizer.phrase_threshold": 1.0}
    tokenizer = hf_pretrain.train_tokenizer(iter(lines), settings=settings)
    phrases = {token for token in tokenizer.get_vocab() if " " in token}
    assert phrases == {phrase for phrase, score in scores.items() if score > 1} > {"new york", "los angeles"}

    texts = [*lines[:50], "New Yorker, renew york. New York's times"]
    expected = [i for ids in tokenizer(texts, add_special_tokens=False)["input_ids"] for i in ids]
    assert encode_corpus(Corpus(iter(texts)), tokenizer)[0].tokens.tolist() == [*expected, tokenizer.sep_token_id]


def test_a_phrase_has_a_vector_under_its_usual_name(lines, tmp_path):
    settings = shrunk("word2vec", {"tokenizer.phrase_threshold": 3})
    hf_pretrain.pretrain("word2vec", iter(lines), tmp_path / "run", settings=settings)
    assert AutoTokenizer.from_pretrained(tmp_path / "run").tokenize("To New York") == ["to", "new york"]
    exported = KeyedVectors.load_word2vec_format(hf_pretrain.export_model(tmp_path / "run", "word2vec", tmp_path / "v"))
    model = hf_pretrain.load(tmp_path / "run")
    assert exported["new_york"].tolist() == model["new_york"].tolist() == model["New York"].tolist()
    assert "new_york" not in dict(model.most_similar("new york", topn=100))
    with pytest.raises(hf_pretrain.UserError, match="with phrases cannot tag"):
        hf_pretrain.finetune("tagging", tmp_path / "run", tmp_path / "tagger", train=rows(tagging, 20, seed=0))
