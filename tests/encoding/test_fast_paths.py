"""The ways round the tokenizer and `forward`, against the tokenizer and `forward`."""

import random

import numpy as np
import pytest
import torch
from support import model_and_tokenizer, scrambled, tiny_config, tokenizer_for
from transformers import BertTokenizer, GPT2Tokenizer

from hf_pretrain.data.readers.examples import TextExample
from hf_pretrain.encoding.bag_of_tokens import bags_of, reads_bags
from hf_pretrain.encoding.codec import tokenizing_of
from hf_pretrain.encoding.network import Network, task_and_codec
from hf_pretrain.finetuning.term_tables import build_term_tables
from hf_pretrain.hub.word_list import word_list_tokenizer
from hf_pretrain.models.bigrams import bigram_key
from hf_pretrain.runtime.look_up import LookUp
from hf_pretrain.runtime.model import Model
from hf_pretrain.training.recipe import Recipe

PIECES = (
    "The cats chase mice honey U.S. don't [SEP] [MASK]s 足球 cafe\u0301 \u0301 \u200b \x1c \x85 \xa0 , . İ 3.5".split(
        " "
    )
)


def odd_texts(count):
    rng = random.Random(0)
    gaps = [" ", " ", " ", "", "  ", "\t", "\n"]
    return ["".join(rng.choice(PIECES) + rng.choice(gaps) for _ in range(rng.randrange(14))) for _ in range(count)]


@pytest.fixture(params=["word2vec", "gpt", "elmo-characters", "stock", "word list"])
def tokenizer(request, corpus_file):
    if request.param == "stock":
        return BertTokenizer(vocab=tokenizer_for(tiny_config("bert"), corpus_file).get_vocab())
    if request.param == "word list":
        return word_list_tokenizer(["The", "cats", "U.S.", "do", "n't", "足球", ",", "3.5"])
    return tokenizer_for(tiny_config(request.param), corpus_file)


def test_the_cache_gives_the_tokenizers_inputs_and_stays_small(tokenizer, monkeypatch):
    monkeypatch.setattr("hf_pretrain.runtime.look_up._CACHED_BYTES", 5000)
    look_up, texts = LookUp(tokenizing_of(tokenizer, 0, split_special_tokens=True)), odd_texts(600)
    for start in range(0, 600, 20):
        batch = texts[start : start + 20]
        inputs, cut = look_up.encode([text.split(" ") for text in batch], 12)
        expected = tokenizer(batch, truncation=True, max_length=12, split_special_tokens=True)
        for name in set(expected) - {"attention_mask"}:
            assert [item[name].tolist() for item in inputs] == expected[name]
        whole = tokenizer(batch, split_special_tokens=True).input_ids
        assert cut == [i for i, ids in enumerate(whole) if len(ids) > 12]
        assert len(look_up.cache.tokens) < 200


def test_tokens_that_span_spaces_are_not_cached():
    byte_pairs = GPT2Tokenizer().train_new_from_iterator(["a cat"], 300, show_progress=False)
    for tokenizer in (byte_pairs, word_list_tokenizer(["cats", "New York"])):
        assert not tokenizing_of(tokenizer, 0, split_special_tokens=True).facts.splits_at_spaces


@pytest.mark.parametrize(
    ("family", "tfidf", "unread_units"),
    [("word2vec", True, 0), ("word2vec", True, None), ("glove", True, 3), ("nnlm", False, 0)],
)
def test_bags_give_the_logits_of_forward(family, tfidf, unread_units, corpus_file):
    model, tokenizer = model_and_tokenizer(family, corpus_file, "AutoModelForSequenceClassification")
    model.config.architectures = [type(model).__name__]
    task, codec = task_and_codec(model.config, tokenizer, Recipe.of("inference", {}))
    if tfidf:
        seen = [{"input_ids": np.array(ids)} for ids in tokenizer(["The cats chase mice", *odd_texts(10)]).input_ids]
        every = np.concatenate([bigram_key(item["input_ids"][:-1].astype(int), item["input_ids"][1:]) for item in seen])
        model.config.tfidf_text_size = 6 if family == "word2vec" else 0
        model.tfidf = build_term_tables(model.config, tokenizer, seen * 2, paired=False, allowed=every).path
        for name in ("center", "text_table", "text_center"):
            getattr(model.tfidf, name, torch.empty(0)).normal_()
        model.tfidf.scale.uniform_(1, 2)
    assert reads_bags(scrambled(model))
    model.classifier.weight.data[:, :unread_units] = 0  # None is all, as in a head that was only fitted
    assert len(bags_of(model).combiner_bias) == model.classifier.weight.any(0).sum()  # the others cost no time
    texts = ["", "The cats chase mice. The cats chase cats.", *odd_texts(50)]
    with torch.no_grad():
        expected = model(**codec.tokenizer(texts, padding=True, split_special_tokens=True, return_tensors="pt")).logits
    rows = [TextExample(text, None, None, "", None) for text in texts]
    np.testing.assert_allclose(Network(task, codec, model).logits(rows), expected, atol=2e-5, rtol=1e-5)
    np.testing.assert_allclose(Network(task, codec, model).logits(rows[1:2]), expected[1:2], atol=2e-5, rtol=1e-5)
    call = Model(Network(task, codec, model))  # which takes one text by a short cut
    for text, scores in zip(texts, expected.softmax(1).amax(1).tolist(), strict=True):
        assert call(text)["score"] == (pytest.approx(scores, abs=2e-5) if text.strip() else None)
