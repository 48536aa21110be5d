"""ELMo against its equations, and the tokenizer that spells for it."""

import numpy as np
import pytest
import torch
from support import WIDTH, model_and_tokenizer, scrambled, tiny_model
from torch.testing import assert_close
from transformers import AutoModel, AutoTokenizer, DataCollatorWithPadding

from hf_pretrain.models.characters import HfpElmoTokenizer
from hf_pretrain.models.layer_recurrent import Lstm

TEXT = [2, 7, 12, 9, 30, 7, 3]
HALF = WIDTH // 2


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def weights(model):
    return {name.removeprefix("backbone."): value.double().numpy() for name, value in model.state_dict().items()}


def read(w, prefix, inputs, cell_clip, projection_clip):
    state, cell, outputs = np.zeros(HALF), 0, []
    for x in inputs:
        gates = w[f"{prefix}.weight_ih_l0"] @ x + w[f"{prefix}.weight_hh_l0"] @ state
        i, f, g, o = np.split(gates + w[f"{prefix}.bias_ih_l0"] + w[f"{prefix}.bias_hh_l0"], 4)
        cell = np.clip(sigmoid(f) * cell + sigmoid(i) * np.tanh(g), -cell_clip, cell_clip)
        state = w.get(f"{prefix}.weight_hr_l0", np.eye(HALF)) @ (sigmoid(o) * np.tanh(cell))
        state = np.clip(state, -projection_clip, projection_clip)
        outputs.append(state)
    return np.array(outputs)


@pytest.mark.parametrize(
    "fields",
    [{}, {"skip_connections": False, "cell_size": 12}, {"cell_size": 12, "cell_clip": 0.3, "projection_clip": 0.1}],
)
def test_the_layers_and_the_loss_follow_the_paper(fields):
    model = scrambled(tiny_model("elmo", **fields))
    w, clips = weights(model), [fields.get(name, np.inf) for name in ("cell_clip", "projection_clip")]
    halves, loss = [], 0
    for name, way in (("forward_layers", 1), ("backward_layers", -1)):
        text = TEXT[::way]
        layers = [w["embeddings.weight"][text]]
        layers.append(read(w, f"{name}.0", layers[0], *clips))
        layers.append(read(w, f"{name}.1", layers[1], *clips) + layers[1] * fields.get("skip_connections", True))
        halves.append(np.array(layers)[:, ::way])
        scores = layers[2] @ w["lm_head.weight"].T + w["lm_head.bias"]
        loss += np.mean([np.log(np.exp(y).sum()) - y[word] for y, word in zip(scores, text[1:], strict=False)])

    ids = torch.tensor([TEXT])
    output = model(ids, labels=ids, output_hidden_states=True)
    np.testing.assert_allclose(torch.cat(output.hidden_states).detach(), np.concatenate(halves, axis=-1), atol=1e-5)
    assert output.loss.item() == pytest.approx(loss, rel=1e-5)
    assert model.train()(ids, labels=ids).loss.item() == pytest.approx(loss, rel=1e-5)


def test_the_directions_never_mix():
    model, ids = scrambled(tiny_model("elmo", "AutoModel")), torch.tensor([TEXT, [*TEXT[:3], 20, *TEXT[4:]]])
    for layer in model(ids, output_hidden_states=True).hidden_states[1:]:
        changed = layer[0] != layer[1]
        assert changed[:, :HALF].any(1).tolist() == [False] * 3 + [True] * 4
        assert changed[:, HALF:].any(1).tolist() == [True] * 4 + [False] * 3


def test_a_head_reads_a_scaled_softmax_mix_of_all_layers():
    model, ids = scrambled(tiny_model("elmo", "AutoModelForTokenClassification")), torch.tensor([TEXT])
    w, layers = weights(model), torch.cat(model.base_model(ids, output_hidden_states=True).hidden_states).detach()
    shares = np.exp(w["layer_mix.weights"]) / np.exp(w["layer_mix.weights"]).sum()
    mixed = w["layer_mix.scale"] * np.einsum("l,ltw->tw", shares, layers.numpy())
    expected = mixed @ w["classifier.weight"].T + w["classifier.bias"]
    np.testing.assert_allclose(model(ids).logits[0].detach(), expected, atol=1e-5)


@pytest.mark.parametrize("projection", [0, 4])
def test_the_clipping_loop_equals_torchs_lstm_while_nothing_is_clipped(projection):
    loop = scrambled(Lstm(5, 7, projection, cell_clip=1e6, output_clip=1e6))
    stock = torch.nn.LSTM(5, 7, batch_first=True, proj_size=projection)
    stock.load_state_dict(loop.state_dict())
    inputs = torch.randn(3, 9, 5)
    found, expected = loop.read(inputs), stock(inputs)[0]
    assert_close(found, expected)
    gradients = torch.autograd.grad(found.square().sum(), list(loop.parameters()))
    assert_close(gradients, torch.autograd.grad(expected.square().sum(), list(stock.parameters())))


def spelling(word):
    """Ten characters, numbered as in the published models."""
    body = {"[CLS]": [256], "[SEP]": [257]}.get(word) or list(word.encode())[:8]
    return [258, *body, 259] + [260] * (8 - len(body))


def test_the_character_encoder_is_convolution_pooling_highways_and_projection():
    speller = scrambled(tiny_model("elmo-characters", "AutoModel")).speller
    w, features = weights(speller), []
    characters = w["characters.weight"][spelling("river")]
    for number, width in enumerate([1, 3]):
        kernel, bias = w[f"convolutions.{number}.weight"], w[f"convolutions.{number}.bias"]
        places = [(kernel * characters[i : i + width].T).sum((1, 2)) + bias for i in range(11 - width)]
        features.extend(np.maximum(np.max(places, axis=0), 0))
    x = np.array(features)
    for name in ("highways.0", "highways.1"):
        gate = sigmoid(w[f"{name}.gate.weight"] @ x + w[f"{name}.gate.bias"])
        x = gate * np.maximum(w[f"{name}.transform.weight"] @ x + w[f"{name}.transform.bias"], 0) + (1 - gate) * x
    found = speller(torch.tensor([spelling("river")]))[0].detach()
    np.testing.assert_allclose(found, w["projection.weight"] @ x + w["projection.bias"], atol=1e-5)


@pytest.mark.parametrize("variant", ["elmo", "elmo-characters"])
def test_a_sentence_always_gets_the_same_vectors_also_after_reloading(variant, tmp_path):
    text = iter(["中华人民共和国 成立 了", "我 喜欢 足球"] * 5)
    model, tokenizer = model_and_tokenizer(variant, text, "AutoModel")
    scrambled(model).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert tokenizer.tokenize("中华人民共和国") == ["中华人民共和国"]
    inputs = tokenizer(["中华人民共和国 成立"], return_tensors="pt")
    first = model(**inputs).last_hidden_state
    assert torch.equal(model(**inputs).last_hidden_state, first)
    model, tokenizer = AutoModel.from_pretrained(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    inputs = tokenizer(["中华人民共和国 成立", "我 喜欢 足球 了 了"], padding=True, return_tensors="pt")
    assert_close(model(**inputs).last_hidden_state[:1, :4], first, atol=1e-5, rtol=0)
    assert ("char_ids" in inputs) == (variant == "elmo-characters")


@pytest.fixture(scope="module")
def tokenizer(corpus_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spelling")
    for part in model_and_tokenizer("elmo-characters", corpus_file):
        part.save_pretrained(folder)
    return AutoTokenizer.from_pretrained(folder)


def spelt(words):
    return [spelling(word) for word in words.split()]


def test_unknown_words_keep_their_own_spelling(tokenizer):
    assert type(tokenizer) is HfpElmoTokenizer
    encoded = tokenizer("Cats annoy 足球 Hippopotamuses")
    assert tokenizer.convert_ids_to_tokens(encoded["input_ids"]) == ["[CLS]", "cats", *["[UNK]"] * 4, "[SEP]"]
    assert encoded["char_ids"] == spelt("[CLS] cats annoy 足 球 hippopotamuses [SEP]")


def test_every_way_of_passing_text_is_spelt_alike(tokenizer):
    single, pair = spelt("[CLS] cats annoy [SEP]"), spelt("[CLS] cats annoy [SEP] yaks [SEP]")
    assert tokenizer("cats annoy", return_tensors="pt")["char_ids"].tolist() == [single]
    assert tokenizer("cats annoy", "yaks")["char_ids"] == pair
    assert tokenizer(["cats annoy"], ["yaks"])["char_ids"] == [pair]
    assert tokenizer([("cats annoy", "yaks")])["char_ids"] == [pair]
    assert tokenizer(["cats", "annoy"], is_split_into_words=True)["char_ids"] == single
    assert tokenizer(["cats", "annoy"], ["yaks"], is_split_into_words=True)["char_ids"] == pair
    assert tokenizer([["cats", "annoy"]], is_split_into_words=True)["char_ids"] == [single]
    assert tokenizer("cats annoy yaks", truncation=True, max_length=4)["char_ids"] == single
    assert tokenizer("")["char_ids"] == spelt("[CLS] [SEP]")
    assert tokenizer.decode(tokenizer.encode("cats chase")) == "[CLS] cats chase [SEP]"


def test_each_window_of_a_long_text_is_spelt(tokenizer):
    options = {"max_length": 6, "stride": 1, "truncation": "only_second", "return_overflowing_tokens": True}
    windows = [spelt("[CLS] who [SEP] yaks annoy [SEP]"), spelt("[CLS] who [SEP] annoy gnus [SEP]")]
    assert tokenizer("who", "yaks annoy gnus", **options)["char_ids"] == windows
    assert tokenizer(["who"], ["yaks annoy gnus"], **options, return_tensors="pt")["char_ids"].tolist() == windows


@pytest.mark.parametrize(("side", "short"), [("right", "[CLS] yaks [SEP] [PAD]"), ("left", "[PAD] [CLS] yaks [SEP]")])
def test_spellings_are_padded_with_the_ids(tokenizer, monkeypatch, side, short):
    monkeypatch.setattr(tokenizer, "padding_side", side)
    texts, expected = ["yaks", "cats annoy"], [spelt(short), spelt("[CLS] cats annoy [SEP]")]
    assert tokenizer(texts, padding=True, return_tensors="pt")["char_ids"].tolist() == expected
    assert DataCollatorWithPadding(tokenizer)([tokenizer(text) for text in texts])["char_ids"].tolist() == expected
