"""A text that is longer than `data.max_length` is classified on all of it."""

import random

import numpy as np
import pytest
import transformers
from datasets import Dataset
from toy_tasks import FILLERS

import hf_pretrain
from hf_pretrain.data.readers.examples import TextExample
from hf_pretrain.encoding.network import open_network
from hf_pretrain.runtime import windows

SETTINGS = {"data.max_length": 16, "training.max_steps": 2, "training.eval_strategy": "no"}


def filler(words, seed=0):
    return " ".join(random.Random(seed).choices(FILLERS, k=words))


def cued(words, count):
    """Each text ends in its label."""
    labels = ["cats", "cooks"] * (count // 2)
    return Dataset.from_dict({"text": [f"{filler(words, i)} {cue}" for i, cue in enumerate(labels)], "label": labels})


def test_a_cue_at_the_very_end_decides(pretrained, tmp_path):
    long = cued(100, 10)
    data = {"train": cued(12, 100), "valid": long}
    results = hf_pretrain.finetune("classification", pretrained("word2vec"), tmp_path, **data, settings=SETTINGS)
    assert (results["metrics"]["accuracy"], results["truncated"]) == (1, 0)
    answers = hf_pretrain.load(tmp_path)([f"{filler(40_000)} cats", "the cooks", f"{filler(40_000)} cooks"])
    assert [answer["label"] for answer in answers] == ["cats", "cooks", "cooks"]
    cut = hf_pretrain.evaluate(tmp_path, long, settings={"data.windows": False})
    assert (cut["metrics"]["accuracy"] < 0.9, cut["truncated"]) == (True, 10)


@pytest.mark.parametrize("settings", [{"model.paper_heads": True}, {"data.glue": "sst2"}, None])
def test_the_papers_runs_and_stored_checkpoints_cut(settings, pretrained, tmp_path):
    if settings is None:
        hf_pretrain.finetune("classification", pretrained("word2vec"), tmp_path, train=cued(5, 20), settings=SETTINGS)
        config = transformers.AutoConfig.from_pretrained(tmp_path)
        del config.hfp_data["windows"]
        config.to_json_file(tmp_path / "config.json")
    else:
        train = cued(5, 20).map(lambda row: {"label": int(row["label"] == "cats")})
        hf_pretrain.finetune(
            "classification", pretrained("word2vec"), tmp_path, train=train, settings=SETTINGS | settings
        )
    plain, with_cue = hf_pretrain.load(tmp_path)([filler(50), filler(50) + " cats"])
    assert plain == with_cue


@pytest.mark.parametrize("lengths", [(11,), (503,), (3, 200), (200, 0), (90, 200)])
@pytest.mark.parametrize("stride", [0, 128])
def test_windows_fit_and_leave_out_no_word(lengths, stride, monkeypatch):
    monkeypatch.setattr(windows, "_SECTION", 400)
    words = [f"w{i:03}" for i in range(600)]
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(["[UNK]", *words])})
    sizes = []

    def encode(text):
        sizes.append(len(text))
        return tokenizer.backend_tokenizer.encode(text, add_special_tokens=False)

    texts = [windows.TokenizedText.of(" ".join(words[:length]), encode) for length in lengths]
    found = [[text.split() for text in window] for window in windows.windows_of(texts, 10, stride)]
    assert {sum(map(len, window)) for window in found} == {10}
    for i, length in enumerate(lengths):
        assert {word for window in found for word in window[i]} == set(words[:length])
    assert max(sizes) <= 400


def test_a_long_pair_has_its_own_answer_whatever_is_beside_it(pretrained, tmp_path):
    train = cued(5, 40).add_column("text2", ["the soup"] * 40)
    hf_pretrain.finetune("classification", pretrained("word2vec"), tmp_path, train=train, settings=SETTINGS)
    network = open_network(tmp_path, {})
    texts = [(filler(60) + " cooks", "soup"), ("cats", "soup"), (filler(60) + " cats", "soup"), (filler(12), "soup")]
    rows = [TextExample(*pair, None, "", None) for pair in texts]
    together = network.logits(rows)
    np.testing.assert_allclose(together, [network.logits([row])[0] for row in rows], atol=1e-4)
    assert together[2].argmax() != together[0].argmax()
