"""model2vec, its Rust port and sentence-transformers read our export, and give our vectors."""

import model2vec
import model2vec_rs
import numpy as np
import pytest
from sentence_transformers import SentenceTransformer
from support import WIDTH

import hf_pretrain
from hf_pretrain.training.sentence_modules import write_modules

TEXTS = [
    "The cats chase mice.",
    "ＣＡＴＳ\u200bchase  ﬂy\tplanes",
    "owls",
    "",
    "The cats chase mice. The poets write verse. " * 9,
]
UNKNOWN = "the cats🙂 [SEP] 足球 chase"


def their_vectors(folder, texts):
    yield model2vec.StaticModel.from_pretrained(folder).encode(texts)
    yield model2vec_rs.StaticModel.from_pretrained(folder).encode(texts)
    yield SentenceTransformer(str(folder), device="cpu").encode(texts)


def test_a_sentence_encoder_and_its_push(corpus_file, hub, tmp_path):
    settings = {"model.hidden_size": WIDTH, "training.max_steps": 4}
    hf_pretrain.pretrain("embedding", corpus_file, tmp_path / "run", settings=settings)
    folder = hf_pretrain.export_model(tmp_path / "run", "model2vec", tmp_path / "static")
    expected = hf_pretrain.load(tmp_path / "run").embed([*TEXTS, UNKNOWN])
    for found in their_vectors(folder, [*TEXTS, UNKNOWN]):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    hf_pretrain.push(folder, "ada/static")
    np.testing.assert_allclose(
        model2vec.StaticModel.from_pretrained("ada/static").encode(TEXTS), expected[:-1], atol=1e-5
    )


@pytest.mark.parametrize("pools_added_tokens", [False, True])
def test_any_table_though_cls_and_sep_have_vectors(pools_added_tokens, saved, tmp_path, capsys):
    checkpoint = saved("glove", "AutoModel")
    if pools_added_tokens:
        write_modules(checkpoint, WIDTH)
    folder = hf_pretrain.export_model(checkpoint, "model2vec", tmp_path / "static")
    assert "leaves unknown tokens out" in capsys.readouterr().err
    for found in their_vectors(folder, TEXTS):
        np.testing.assert_allclose(found, hf_pretrain.load(checkpoint).embed(TEXTS), atol=1e-5)


def test_a_contextual_model_is_refused(pretrained, tmp_path):
    with pytest.raises(hf_pretrain.UserError, match="table of word vectors"):
        hf_pretrain.export_model(pretrained("bert"), "model2vec", tmp_path / "static")
    assert not (tmp_path / "static").exists()
