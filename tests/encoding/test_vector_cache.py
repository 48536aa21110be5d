"""Cached vectors are those that `predict` gives, and no other backbone's."""

import shutil

import numpy as np
import pytest
from support import corpus_text, model_and_tokenizer
from toy_tasks import classification, rows

import hf_pretrain
from hf_pretrain.encoding.network import Network
from hf_pretrain.encoding.vector_cache import cached_vectors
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
    monkeypatch.setattr(Network, "run", lambda *_: pytest.fail("The model ran again."))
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
