"""A word that the model lacks gets a vector from the words that are spelt like it."""

import pytest
from support import shrunk

import hf_pretrain

WORDS = "receive relieve believe separate operate accommodate happiness sadness government cabinet".split()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Its vectors are all but random, so only spelling can find the right word."""
    folder = tmp_path_factory.mktemp("spelt")
    hf_pretrain.pretrain("word2vec", iter([" ".join(WORDS)] * 10), folder, settings=shrunk("word2vec"))
    return hf_pretrain.load(folder)


@pytest.mark.parametrize(
    ("word", "meant"),
    [
        ("recieve", "receive"),
        ("Seperate", "separate"),
        ("accomodate", "accommodate"),
        ("unhappiness", "happiness"),
        ("governmental", "government"),
    ],
)
def test_a_misspelt_or_derived_word_lies_by_the_known_one(word, meant, model, capsys):
    assert word not in model
    assert model.most_similar(word, topn=1)[0][0] == meant
    assert model.similarity(word, meant) > 0.8
    assert f"and from {meant}" in capsys.readouterr().err


def test_a_word_like_no_other_comes_with_a_warning(model, capsys):
    model["kubernetes"]
    assert "do not rely on that" in capsys.readouterr().err
