"""AllenNLP's ELMo files, held to the equations and to the outputs of the original TensorFlow program."""

import json

import h5py
import numpy as np
import pytest
import torch
from gensim.models import KeyedVectors
from hub import tiny_elmo
from support import shrunk
from transformers import AutoModel, AutoModelForTokenClassification, AutoTokenizer

from hf_pretrain.hub.exporting import export_model
from hf_pretrain.hub.importing import import_model
from hf_pretrain.messages import UserError
from hf_pretrain.pretraining.run import pretrain


@pytest.fixture
def reference(real_data):
    return real_data / "elmo_reference"


@pytest.fixture
def weights(tmp_path):
    return tiny_elmo.write(tmp_path)[0]


@torch.no_grad()
def test_sentences_get_the_vectors_of_the_equations(tmp_path, run_card):
    path, values = tiny_elmo.write(tmp_path)
    imported = import_model(path, tmp_path / "elmo")
    sentences = ["The naïve owl hunts .", "Voles hide"]
    batch = AutoTokenizer.from_pretrained(imported)(sentences, padding=True, return_tensors="pt")
    for sentence, top in zip(sentences, AutoModel.from_pretrained(imported)(**batch).last_hidden_state, strict=True):
        expected = tiny_elmo.top_layer(values, sentence)
        np.testing.assert_allclose(top[: len(expected)], expected, atol=1e-5, rtol=0)
    assert AutoModelForTokenClassification.from_pretrained(imported)(**batch).logits.isfinite().all()
    assert run_card(imported).pipeline_tag == "feature-extraction"


@torch.no_grad()
def test_sentences_get_the_reference_vectors(reference, tmp_path):
    imported = import_model(reference, tmp_path / "elmo")
    tokenizer, model = AutoTokenizer.from_pretrained(imported), AutoModel.from_pretrained(imported)
    sentences = [group[0] for group in json.loads((reference / "sentences.json").read_text())]  # read from no state
    batch = tokenizer(sentences, padding=True, return_tensors="pt")
    for row, top in enumerate(model(**batch).last_hidden_state):
        with h5py.File(reference / f"lm_embeddings_{row}.hdf5") as file:
            expected = np.concatenate(file["0"][...], axis=-1)
        np.testing.assert_allclose(top[1 : len(sentences[row].split()) + 1], expected, atol=1e-5, rtol=0)


@torch.no_grad()
def test_words_get_the_reference_vectors(reference, tmp_path):
    imported = import_model(reference, tmp_path / "elmo")
    words = (reference / "vocab_test.txt").read_text("utf-8").split()
    with h5py.File(reference / "elmo_token_embeddings.hdf5") as file:
        expected = dict(zip(words, file["embedding"][...], strict=True))
    batch = AutoTokenizer.from_pretrained(imported)(words, add_special_tokens=False, return_tensors="pt")
    token_layer = AutoModel.from_pretrained(imported)(**batch, output_hidden_states=True).hidden_states[0]
    np.testing.assert_allclose(token_layer[:, 0, :16], [expected[word] for word in words], atol=1e-5, rtol=0)

    exported = KeyedVectors.load_word2vec_format(export_model(imported, "word2vec", tmp_path / "words.txt"))
    assert exported.index_to_key == [word for word in expected if word not in ("<S>", "</S>", "<UNK>")]
    np.testing.assert_allclose(exported.vectors, [expected[word] for word in exported.index_to_key], atol=1e-5, rtol=0)


def test_more_pretraining_learns_words_to_predict(weights, corpus_file, tmp_path):
    imported = import_model(weights, tmp_path / "elmo", settings={"tokenizer.split_punctuation": True})
    settings = {key: value for key, value in shrunk("elmo").items() if not key.startswith("model.")}
    results = pretrain("elmo", corpus_file, tmp_path / "more", start_from=imported, settings=settings)
    assert results["metrics"]["perplexity"] > 2  # it would be 1 if every word were the unknown one
    assert AutoTokenizer.from_pretrained(tmp_path / "more").tokenize("The cats.") == ["The", "cats", "."]


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("lstm", {"dim": 128}, "Use the matching pair"),
        ("lstm", {"n_layers": 3}, "Use the matching pair"),
        ("char_cnn", {"n_highway": 1}, "has CNN_high_1"),
        ("char_cnn", {"activation": "tanh"}, "only relu"),
    ],
)
def test_options_that_do_not_fit_are_refused(section, change, message, weights, tmp_path):
    options = json.loads((tmp_path / "small_options.json").read_text())
    options[section] |= change
    (tmp_path / "small_options.json").write_text(json.dumps(options))
    with pytest.raises(UserError, match=message):
        import_model(weights, tmp_path / "elmo")


def test_missing_options_are_asked_for(tmp_path):
    h5py.File(tmp_path / "big_weights.hdf5", "w").close()
    with pytest.raises(UserError, match=r"Put that there as big_options\.json"):
        import_model(tmp_path / "big_weights.hdf5", tmp_path / "elmo")
