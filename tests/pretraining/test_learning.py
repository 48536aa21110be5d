"""The shipped recipes learn, and no text is lost on the way to them."""

import json
import math
import random

import pytest
import torch
import yaml
from support import TOPICS, assert_same_weights, corpus_text, shrunk
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoModel, AutoModelForCausalLM, AutoTokenizer, pipeline

from hf_pretrain.models import FAMILIES
from hf_pretrain.pretraining.run import pretrain
from hf_pretrain.training.recipe import built_in_recipes

RECIPES = [
    name
    for name, path in built_in_recipes().items()
    if "model_type" in (yaml.safe_load(path.read_text()).get("model") or {})
]


def word_vectors(folder):
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    vectors = model.word_vectors(torch.arange(len(tokenizer))).detach()
    return {word: vectors[i] for word, i in tokenizer.get_vocab().items()}


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_takes_a_few_steps(recipe, corpus_file, tmp_path):
    results = pretrain(recipe, corpus_file, tmp_path, settings=shrunk(recipe))
    assert results["steps"] == 4
    assert math.isfinite(results["metrics"]["loss"])
    assert ("next_sentence_accuracy" in results["metrics"]) == (recipe == "bert-paper")
    assert results == json.loads((tmp_path / "results.json").read_text())
    model, tokenizer = AutoModel.from_pretrained(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    assert model.config.vocab_size == len(tokenizer)
    inputs = tokenizer("cats chase mice", return_tensors="pt")
    continues_text = type(model.config) in MODEL_FOR_CAUSAL_LM_MAPPING
    assert inputs.tokens() == ["[CLS]", "cats", "chase", "mice"] + ["[SEP]"] * (not continues_text)
    assert model(**inputs).last_hidden_state.shape == (*inputs["input_ids"].shape, 16)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_laptop_recipe_clearly_beats_its_baseline(family, pretrained):
    metrics = json.loads((pretrained(family) / "results.json").read_text())["metrics"]
    assert metrics["loss"] < 0.75 * (metrics.get("unigram_loss") or metrics["initial_loss"])
    if "unigram_loss" in metrics:  # of 46 tokens, 9 are "the", 9 are full stops, 1 is [SEP] and 27 are among 30 words
        entropy = -sum(count * math.log(count / 46) for count in [9, 9, 1] + [0.9] * 30) / 46
        assert metrics["unigram_loss"] == pytest.approx(entropy, abs=0.1)


@pytest.mark.parametrize("family", ["nnlm", "gpt"])
def test_a_language_model_finishes_the_sentences_it_has_read(family, pretrained):
    folder = pretrained(family)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    for sentence in TOPICS["animals"]:
        prompt = tokenizer(f"The {sentence.split()[0]}", return_tensors="pt")
        assert tokenizer.decode(model.generate(**prompt, max_new_tokens=3)[0]) == f"[CLS] the {sentence}."


def test_bert_fills_a_gap_from_its_context(pretrained):
    fill = pipeline("fill-mask", pretrained("bert"))
    assert fill("The dogs bury bones. The cats [MASK] mice. The bees make honey.")[0]["token_str"] == "chase"


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        ("word2vec", {}),
        ("word2vec", {"model.objective": "hierarchical_softmax"}),
        ("word2vec", {"model.architecture": "cbow"}),
        ("word2vec", {"model.architecture": "cbow", "model.objective": "hierarchical_softmax"}),
        ("word2vec", {"training.kernels": False, "training.max_steps": 60, "training.per_device_train_batch_size": 32}),
        ("glove", {"training.max_steps": 256, "training.learning_rate": 0.3}),
    ],
    ids=["skipgram", "skipgram-tree", "cbow", "cbow-tree", "autograd", "glove"],
)
def test_segmented_chinese_words_get_their_topic_as_neighbours(recipe, changes, tmp_path):
    rng, sport, food = (
        random.Random(0),
        ["足球", "篮球", "比赛", "球队", "冠军"],
        ["米饭", "面条", "好吃", "饺子", "厨房"],
    )
    lines = (" ".join(rng.choices(rng.choice([sport, food]), k=6)) for _ in range(900))
    settings = {"training.max_steps": 60} | ({"model.subsample": 0} if recipe == "word2vec" else {}) | changes
    pretrain(recipe, lines, tmp_path, settings=shrunk(recipe, settings))
    vectors = word_vectors(tmp_path)
    nearest = sorted(sport + food, key=lambda word: -torch.cosine_similarity(vectors[word], vectors["足球"], 0))
    assert set(nearest[:5]) == set(sport)


@pytest.mark.parametrize("recipe", ["word2vec", "gpt"])
def test_a_generator_trains_as_the_same_lines_in_a_file_do(recipe, tmp_path):
    lines = corpus_text(7).replace("\n\n", "\n").splitlines()[:20]
    (tmp_path / "lines.txt").write_text("\n".join(lines))
    settings = shrunk(recipe, {"training.max_steps": -1, "training.num_train_epochs": 2, "tokenizer.min_count": 1})
    once = pretrain(recipe, (line for line in lines), tmp_path / "once", settings=settings)
    file = pretrain(recipe, tmp_path / "lines.txt", tmp_path / "file", settings=settings)
    assert once["data"]["train_tokens"] == 20 * 15 + 1
    assert once["tokens"] == file["tokens"] >= 2 * (20 * 15 + 1)
    assert_same_weights(*(AutoModel.from_pretrained(tmp_path / name) for name in ("once", "file")))


@pytest.mark.parametrize("recipe", ["word2vec", "glove", "nnlm"])
def test_the_last_word_of_a_very_long_line_is_trained(recipe, tmp_path):
    line = "cats chase mice " * 8333 + "finale"
    settings = {"training.max_steps": -1, "training.num_train_epochs": 1, "training.per_device_train_batch_size": 128}
    settings |= {"tokenizer.kind": "word_first", "tokenizer.min_count": 1, "training.weight_decay": 0}
    if recipe == "word2vec":  # among three words, subsampling would leave the last no neighbour
        settings["model.subsample"] = 0
    settings["training.initial_vectors"] = None
    still = {"training.learning_rate": 0, "training.embedding_learning_rate": None}
    for name, changes in (("trained", {}), ("still", still)):
        results = pretrain(recipe, iter([line + " cats"]), tmp_path / name, settings=shrunk(recipe, settings | changes))
        assert results["data"]["train_tokens"] == 25_002
    trained, untrained = word_vectors(tmp_path / "trained"), word_vectors(tmp_path / "still")
    assert not torch.equal(trained["finale"], untrained["finale"])
    assert torch.equal(trained["z"], untrained["z"])  # which the text lacks


@pytest.mark.parametrize("family", FAMILIES)
def test_nine_words_beside_an_empty_file_are_trained_on(family, tmp_path):
    (text := tmp_path / "text").mkdir()
    (text / "empty.txt").touch()
    (text / "nine.txt").write_text("one two three four five six seven eight nine")
    settings = {
        "data.max_length": 128,
        "tokenizer.min_count": 1,
        "training.max_steps": -1,
        "training.num_train_epochs": 2,
    }
    results = pretrain(family, text, tmp_path / "run", settings=shrunk(family, settings))
    assert results["data"]["train_tokens"] == 10
    assert results["tokens"] >= 20
    assert results["metrics"] == {}
