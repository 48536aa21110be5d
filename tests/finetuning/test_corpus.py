"""One command goes from labels and unlabelled text to a model, and the text pays."""

import json
import random
import string

import numpy as np
import pytest
import torch
import transformers
from datasets import Dataset
from scipy import sparse
from sklearn.linear_model import Ridge
from toy_tasks import qa, rows, tagging

import hf_pretrain
from hf_pretrain import UserError
from hf_pretrain.finetuning.corpus import DomainText
from hf_pretrain.finetuning.self_training import FoldLogits, balancing_bias, self_train
from hf_pretrain.finetuning.splits import Eligibility, LabelledData
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.training.sparse_products import ridge

SMALL = {"model.hidden_size": 16, "training.threads": 1}
WORDS = ["".join(random.Random(number).choices(string.ascii_lowercase, k=6)) for number in range(300)]
TOPICS = {"red": WORDS[:100], "green": WORDS[100:200], "blue": WORDS[200:]}


def texts_on_topics(count, seed):
    """Each has four words of its topic, so thirty labelled texts lack most of the words."""
    rng = random.Random(seed)
    topics = rng.choices(list(TOPICS), k=count)
    return [{"text": " ".join(rng.sample(TOPICS[topic], 4)), "label": topic} for topic in topics]


def classify(model, output, corpus, **options):
    train, valid = Dataset.from_list(texts_on_topics(30, 0)), Dataset.from_list(texts_on_topics(150, 1))
    options = {"train": train, "valid": valid, "settings": SMALL} | options
    return hf_pretrain.finetune("classification", model, output, corpus=iter(corpus), **options)


@pytest.fixture(scope="module")
def corpus():
    return [row["text"] for row in texts_on_topics(900, 2)]


@pytest.fixture(scope="module")
def run(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    scored = [row["text"].upper() + " " for row in texts_on_topics(150, 1)]
    return folder, classify("word2vec", folder, corpus + scored)


def test_unlabelled_text_teaches_the_words_that_no_label_has(run):
    folder, results = run
    assert results["metrics"]["accuracy"] > 0.95
    assert results["tfidf"]["accuracy"] < 0.9
    assert f"{results['tfidf']['accuracy']:.4g} |" in (folder / "README.md").read_text()


def test_scored_rows_stay_out_of_the_corpus_and_a_rerun_trains_nothing(run, corpus):
    folder, results = run
    distinct = {row["text"] for row in texts_on_topics(30, 0)} | set(corpus)
    assert results["data"]["corpus_rows"] == len(distinct - {row["text"] for row in texts_on_topics(150, 1)})
    assert classify("word2vec", folder, corpus) == results
    with pytest.raises(UserError, match="--corpus"):
        classify("word2vec", folder, corpus[1:])


def test_the_model_needs_neither_its_corpus_nor_its_stages(run, tmp_path):
    folder, _ = run
    texts = [row["text"] for row in texts_on_topics(20, 3)] + ["zebra", f"{WORDS[0]} " * 3 + WORDS[150]]
    ours = hf_pretrain.load(folder)(texts)
    transformers.AutoModelForSequenceClassification.from_pretrained(folder).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(tmp_path)
    theirs = transformers.pipeline("text-classification", str(tmp_path))(texts)
    assert ours == [line | {"score": pytest.approx(line["score"], abs=1e-4)} for line in theirs]


def test_a_contextual_family_keeps_what_the_table_knows(corpus, tmp_path):
    assert classify("gpt", tmp_path, corpus, settings=SMALL | {"training.bf16": False})["metrics"]["accuracy"] > 0.95


def test_a_checkpoint_is_adapted_and_learns_the_new_words(pretrained, corpus, tmp_path):
    results = classify(pretrained("word2vec"), tmp_path, corpus, settings={})
    assert results["metrics"]["accuracy"] > 0.95
    assert results["base_model"] == "word2vec"


@pytest.mark.parametrize("make", [tagging, qa])
def test_other_tasks_take_running_text_and_a_family(make, corpus_file, tmp_path):
    options = {"train": rows(make, 40, 0), "valid": rows(make, 10, 1), "settings": SMALL | {"training.max_steps": 2}}
    results = hf_pretrain.finetune(make.__name__, "word2vec", tmp_path, corpus=corpus_file, **options)
    assert results["data"]["corpus"] == "corpus.txt"
    assert json.loads((tmp_path / "pretrained" / "results.json").read_text())["data"]["train_tokens"] > 5000
    assert not (tmp_path / "embedding").exists()


@pytest.mark.parametrize(("texts", "expected"), [(2, 32), (900, 900)])
def test_cross_validated_rows_stay_out_of_a_corpus_that_can_do_without_them(texts, expected, corpus):
    labelled = texts_on_topics(30, 0)
    data = LabelledData.read(Classification, TaskSettings("classification"), {"train": Dataset.from_list(labelled)})
    given = iter(corpus[:texts] + [row["text"] for row in labelled])
    assert DomainText(given, data, data.split(0, Eligibility())).count == expected


def test_ridge_is_scikit_learns():
    features = sparse.random(60, 30, 0.2, "csr", np.float32, random_state=0)
    targets = np.random.default_rng(0).standard_normal((60, 3), np.float32)
    expected = Ridge(1.0, fit_intercept=False).fit(features.toarray(), targets).coef_.T
    np.testing.assert_allclose(ridge(features, torch.from_numpy(targets), 30), expected, atol=1e-4)


def test_the_balance_gives_each_class_its_share():
    logits, shares = np.random.default_rng(0).standard_normal((500, 3)) + np.array([2, 0, 0]), np.array([0.2, 0.3, 0.5])
    odds = np.exp(logits + balancing_bias(logits, shares, 30))
    np.testing.assert_allclose((odds / odds.sum(1, keepdims=True)).mean(0), shares, atol=1e-4)


def test_labels_that_were_picked_evenly_do_not_force_an_uneven_corpus_to_be_even():
    rng = np.random.default_rng(0)
    labels, hidden = np.arange(200) % 2, (rng.random(2000) < 0.1).astype(int)
    own, theirs = (np.outer(2 * (2 * ids - 1) + 2 * rng.standard_normal(len(ids)), [0, 1]) for ids in (labels, hidden))
    folds = [FoldLogits(held, own[held], own[held], theirs) for held in np.arange(200).reshape(4, -1)]
    empty = [sparse.csr_array((count, 1), dtype=np.float32) for count in (200, 2000)]
    lesson = self_train(np.eye(2, dtype=np.float32)[labels], *empty, theirs, folds)
    assert lesson.bias[1] - lesson.bias[0] == pytest.approx(0, abs=1e-6)


def test_from_200_real_labels_the_defaults_beat_tf_idf(real_data, tmp_path):
    folder = real_data / "few_labels" / "thucnews"
    sources = {
        "train": folder / "train.jsonl",
        "valid": folder / "dev.jsonl",
        "corpus": next(folder.glob("unlabelled.*")),
    }
    results = hf_pretrain.finetune(
        "classification", "word2vec", tmp_path, **sources, settings={"data.max_train_rows": 200}
    )
    assert results["metrics"]["accuracy"] > results["tfidf"]["accuracy"] + 0.1
