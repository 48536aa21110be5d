"""Cached vectors are those that `predict` gives, and no other backbone's."""

import shutil

import numpy as np
import pytest
from support import corpus_text, model_and_tokenizer
from toy_tasks import classification, rows

import hf_pretrain
from hf_pretrain.encoding.frozen import with_cached_vectors
from hf_pretrain.encoding.network import Network, open_network
from hf_pretrain.encoding.vector_cache import cached_vectors
from hf_pretrain.finetuning import class_evidence
from hf_pretrain.inference.reviewing import next_rows
from hf_pretrain.models.bert import HfpBertModel
from hf_pretrain.storage import write_json

TEXTS = ["the cats chase the dogs", "", "cooks make soup", "the cats chase the dogs"]


@pytest.fixture
def encoder(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_PRETRAIN_CACHE", str(tmp_path / "cache"))
    folder = tmp_path / "encoder"
    for part in model_and_tokenizer("bert", iter(corpus_text(20).splitlines()), "AutoModel"):
        part.save_pretrained(folder)
    modules = [{"type": "models.Transformer", "path": ""}, {"type": "models.Pooling", "path": "1_Pooling"}]
    write_json(folder / "modules.json", modules)
    write_json(folder / "1_Pooling/config.json", {"pooling_mode": "mean"})
    return folder


def test_a_text_is_encoded_once_for_an_encoder_its_copy_and_its_frozen_classifier(encoder, tmp_path, monkeypatch):
    expected = hf_pretrain.load(encoder).embed(TEXTS)
    train = rows(classification, 8, seed=0)
    settings = {"training.freeze_backbone": True, "training.max_steps": 1, "data.valid_share": 0}
    hf_pretrain.finetune("classification", encoder, tmp_path / "tuned", train=train, settings=settings)
    np.testing.assert_allclose(cached_vectors(tmp_path / "tuned", TEXTS), expected, atol=1e-5)
    monkeypatch.setattr(Network, "forward", lambda *_: pytest.fail("The model ran again."))
    copy = shutil.copytree(encoder, tmp_path / "copy")
    np.testing.assert_allclose(cached_vectors(copy, TEXTS[:0:-1]), expected[:0:-1], atol=1e-5)


def test_another_pooling_or_other_weights_in_the_same_folder_give_their_own_vectors(encoder):
    def pool_otherwise():
        write_json(encoder / "1_Pooling/config.json", {"pooling_mode": "max"})

    def change_weights():
        model, _ = model_and_tokenizer("bert", iter(corpus_text(20).splitlines()), "AutoModel")
        model.get_input_embeddings().weight.data.neg_()
        model.save_pretrained(encoder)

    for change in (pool_otherwise, change_weights):
        before = cached_vectors(encoder, TEXTS)
        change()
        after = cached_vectors(encoder, TEXTS)
        assert not np.allclose(before, after, atol=1e-3)
        np.testing.assert_allclose(after, hf_pretrain.load(encoder).embed(TEXTS), atol=1e-5)


def test_a_damaged_cache_is_named(encoder, tmp_path):
    cached_vectors(encoder, TEXTS)
    next((tmp_path / "cache").glob("vectors-*")).write_text("not a database")
    with pytest.raises(hf_pretrain.UserError, match="Remove that file"):
        cached_vectors(encoder, TEXTS)


def test_a_machine_that_cannot_write_a_cache_does_without(encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_PRETRAIN_CACHE", str(encoder / "config.json" / "cache"))
    np.testing.assert_allclose(cached_vectors(encoder, TEXTS), hf_pretrain.load(encoder).embed(TEXTS), atol=1e-5)


@pytest.fixture
def encoded(monkeypatch):
    """The size of each batch that a Transformer reads, but for the timing of a finished model."""
    sizes, forward = [], HfpBertModel.forward

    def counting(self, input_ids, *arguments, **options):
        sizes.append(len(input_ids))
        return forward(self, input_ids, *arguments, **options)

    monkeypatch.setattr(HfpBertModel, "forward", counting)
    monkeypatch.setattr(Network, "rows_per_second", lambda *_: 1.0)
    return sizes


def test_a_second_round_encodes_nothing_anew_though_the_corpus_is_sampled(encoder, tmp_path, encoded, monkeypatch):
    monkeypatch.setattr(class_evidence, "_CHARACTERS", 3000)
    monkeypatch.setattr(next_rows, "_WEIGHTS_OF_A_SLOW_MODEL", 0)
    given = rows(classification, 300, seed=0)
    options = {"corpus": given, "settings": {"training.per_device_train_batch_size": 1}}
    hf_pretrain.finetune("classification", encoder, tmp_path / "first", train=given.take(20), **options)
    assert sum(encoded) > 60
    encoded.clear()
    hf_pretrain.finetune("classification", encoder, tmp_path / "second", train=given.take(24), **options)
    assert sum(encoded) < 10  # the new rows, their successors in the sample, and the one step that Trainer needs

    hf_pretrain.review(tmp_path / "first", tmp_path / "first.csv", corpus=given)
    encoded.clear()
    hf_pretrain.review(tmp_path / "second", tmp_path / "second.csv", corpus=given)
    assert encoded == []


@pytest.mark.parametrize("pooling", ["mean", "cls"])
@pytest.mark.parametrize("training", [{}, {"training.max_steps": 3, "training.learning_rate": 1e-5}])
def test_cached_vectors_give_the_answers_of_the_saved_model(pooling, training, encoder, tmp_path):
    write_json(encoder / "1_Pooling/config.json", {"pooling_mode": pooling})
    settings = {"data.max_length": 8, "data.folds": 0, "data.valid_share": 0} | training  # some texts take windows
    hf_pretrain.finetune(
        "classification", encoder, tmp_path / "run", train=rows(classification, 30, 0), settings=settings
    )
    network = open_network(tmp_path / "run", None)
    texts = list(network.read(iter([*rows(classification, 20, seed=1)["text"], "the cats chase " * 9])))
    expected = network.run_with_vectors(texts)[0]
    for _ in ("computed", "cached"):
        for ours, theirs in zip(with_cached_vectors(network).run_with_vectors(texts)[0], expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-3)
