"""The tokenizer that returns spellings, and the token head that reads them."""

import zlib

import pytest
import torch
import transformers
from support import model_and_tokenizer, scrambled, tiny_config, tokenizer_for

from hf_pretrain.hub.word_list import word_list_tokenizer
from hf_pretrain.models import FAMILIES
from hf_pretrain.models.base import IGNORED
from hf_pretrain.models.letters import SHAPE_FEATURES
from hf_pretrain.models.spelling import HfpSpellingTokenizer
from hf_pretrain.text.spelling import with_spelling, without_spelling

TOKEN = "AutoModelForTokenClassification"
SWITCHES = {"spelling_features": True, "crf": True, "task_encoder": True, "adversarial_step": 0.3, "num_labels": 3}
TEXTS = ["The McCats chase U.S. mice, 足球 and YAKS", "Owls", "poets write 12.5 verses"]


@pytest.fixture(scope="module", params=["pieces", "closed", "imported", "bytes"])
def plain(request, corpus_file):
    if request.param == "imported":
        return word_list_tokenizer(["The", "the", "U.S.", "mice", "足球"])
    if request.param == "bytes":
        tokenizer = transformers.GPT2Tokenizer().train_new_from_iterator(["the owls"], 300, show_progress=False)
        tokenizer.pad_token = tokenizer.eos_token
        return tokenizer
    return tokenizer_for(tiny_config("bert" if request.param == "pieces" else "elmo-characters"), corpus_file)


def words_of(tokenizer, *texts, **options):
    return [row for row in tokenizer(*texts, add_special_tokens=False, **options)["spelling_ids"] if any(row)]


def test_all_else_that_the_tokenizer_returns_is_unchanged(plain, tmp_path):
    expected = plain(TEXTS, padding=True)
    with_spelling(plain).save_pretrained(tmp_path)
    tiny_config("word2vec").save_pretrained(tmp_path)
    reloaded = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert reloaded(TEXTS, padding=True)["spelling_ids"] == with_spelling(plain)(TEXTS, padding=True)["spelling_ids"]
    for tokenizer in (reloaded, without_spelling(reloaded)):
        found = tokenizer(TEXTS, padding=True)
        assert {name: found[name] for name in expected} == dict(expected)
    assert "spelling_ids" not in found


def test_case_shows_in_words_that_the_vocabulary_lacks(plain):
    words = words_of(with_spelling(plain), "zyzzyva Zyzzyva ZYZZYVA ZyZzyva Quokka")
    assert len(words) == 5
    assert len({word[0] for word in words[:4]}) == 4
    assert words[1][0] == words[4][0]
    assert len({tuple(word[SHAPE_FEATURES:]) for word in words[:4]}) == 1


def test_running_text_reads_as_its_words_do(corpus_file):
    tokenizer = with_spelling(tokenizer_for(tiny_config("bert"), corpus_file))
    words = ["(", "Yaks", "'s", "anti-war", "足", "球", ",", "Paris", ")", "."]
    expected = words_of(tokenizer, " ".join(words))
    assert words_of(tokenizer, "(Yaks's anti-war 足球, Paris).") == expected
    assert words_of(tokenizer, words, is_split_into_words=True) == expected
    assert words_of(tokenizer, "(Yaks's", "anti-war 足球, Paris).") == expected
    assert words_of(tokenizer, "anti - war") != words_of(tokenizer, "anti-war")


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_stock_collator_pads_as_the_tokenizer_does(plain, side):
    tokenizer = with_spelling(plain)
    tokenizer.padding_side = side
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    collated = transformers.DataCollatorWithPadding(tokenizer)([tokenizer(text) for text in TEXTS])
    assert torch.equal(collated["spelling_ids"], batch["spelling_ids"])
    assert not batch["spelling_ids"][batch["attention_mask"] == 0].any()


def test_the_features_that_stored_taggers_depend_on():
    [word] = words_of(with_spelling(word_list_tokenizer(["café"])), "Café")
    names = ["Xx", "Xx 4", "Xx 3", "0", "café", "c", "ca", "caf", "café", "é", "fé", "afé", "café"]
    assert word == [1 + zlib.crc32(name.encode(), column) % (2**31 - 1) for column, name in enumerate(names)]


@pytest.fixture(scope="module", params=[*FAMILIES, "elmo-characters"])
def tagger(request, corpus_file):
    model, tokenizer = model_and_tokenizer(request.param, corpus_file, TOKEN, **SWITCHES)
    return scrambled(model), with_spelling(tokenizer)


def labelled(tokenizer, texts, **options):
    batch = tokenizer(texts, padding=True, return_tensors="pt", **options)
    return batch | {"labels": (batch["input_ids"] % 3).masked_fill(batch["spelling_ids"][..., 0] == 0, IGNORED)}


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_changes_neither_the_logits_nor_the_adversarial_loss(tagger, side):
    model, tokenizer = tagger
    batch, once = labelled(tokenizer, TEXTS, padding_side=side), torch.tensor(1)
    together = model.train()(**batch, num_items_in_batch=once)
    alone = [model(**labelled(tokenizer, [text]), num_items_in_batch=once) for text in TEXTS]
    expected = torch.cat([output.logits[0] for output in alone])
    torch.testing.assert_close(together.logits[batch["attention_mask"].bool()], expected, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(together.loss, sum(output.loss for output in alone), atol=1e-3, rtol=1e-4)
    assert together.loss > model.eval()(**batch, num_items_in_batch=once).loss


def test_every_weight_of_the_head_gets_a_gradient(tagger):
    model, tokenizer = tagger
    model.train()(**labelled(tokenizer, TEXTS)).loss.backward()
    assert [name for name, weight in model.named_parameters() if weight.grad is None or not weight.grad.any()] == []


def test_the_fitted_head_ignores_the_scale_and_the_offset_of_the_backbone(corpus_file):
    model, tokenizer = model_and_tokenizer("word2vec", corpus_file, TOKEN, **SWITCHES)
    batch = with_spelling(tokenizer)(TEXTS, padding=True, return_tensors="pt")
    scrambled(model).fit_standardizer([batch])
    expected = model(**batch).logits
    model.backbone.embeddings.weight.data.add_(3).mul_(1e-4)
    model.fit_standardizer([batch])
    torch.testing.assert_close(model(**batch).logits, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("spelling_features", [False, True])
def test_words_are_dropped_only_in_training(spelling_features, corpus_file):
    switches = {"spelling_features": spelling_features, "word_dropout": 0.5}
    model, tokenizer = model_and_tokenizer("word2vec", corpus_file, TOKEN, **switches)
    batch = with_spelling(tokenizer)(TEXTS, padding=True, return_tensors="pt")
    assert torch.equal(scrambled(model)(**batch).logits, model(**batch).logits)
    assert not torch.equal(model.train()(**batch).logits, model(**batch).logits)


def test_a_plain_tokenizer_is_refused_and_the_remedy_works(corpus_file, tmp_path):
    model, plain = model_and_tokenizer("word2vec", corpus_file, TOKEN, **SWITCHES)
    with pytest.raises(ValueError, match=r"HfpSpellingTokenizer\.from_pretrained"):
        model(**plain("cats", return_tensors="pt"))
    plain.save_pretrained(tmp_path)
    assert model(**HfpSpellingTokenizer.from_pretrained(tmp_path)("cats", return_tensors="pt")).logits.isfinite().all()
