"""One command goes from labels and unlabelled text to a model, and the text pays."""

import json
import random
import shutil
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
from hf_pretrain.data.readers.examples import texts_of
from hf_pretrain.finetuning.corpus import DomainText
from hf_pretrain.finetuning.self_training import FoldLogits, balancing_bias, self_train
from hf_pretrain.finetuning.splits import Eligibility, LabelledData
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.text.corpus import Corpus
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


def test_a_self_trained_head_is_only_fitted_and_its_results_and_card_say_so(run):
    folder, results = run
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokens = sum(len(tokenizer(row["text"]).input_ids) for row in texts_on_topics(30, 0))
    assert (results["steps"], results["tokens"], results["training_loss"]) == (0, tokens, [])
    assert not results["validation_curve"]  # there is no epoch to choose
    assert "one fit of its head" in (folder / "README.md").read_text()
    assert not transformers.AutoModelForSequenceClassification.from_pretrained(folder).classifier.weight.any()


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


def text_of(train, corpus, task=Classification):
    """Return the texts that would be pre-trained on, and the splits."""
    data = LabelledData.read(task, TaskSettings(task.__name__.lower()), {"train": train})
    splits = data.split(0, Eligibility())
    return [passage.text for passage in Corpus(DomainText(corpus, data, splits).parts)], splits


@pytest.mark.parametrize("task", [Classification, Tagging])
def test_the_training_file_as_corpus_gives_away_no_label_and_no_scored_row(task, tmp_path):
    layouts = {
        Classification: lambda row: f"__label__{row['label']} {row['text']}\n",
        Tagging: lambda row: "".join(f"{word} B-{row['label']}\n" for word in row["text"].split()) + "\n",
    }
    (file := tmp_path / "rows.txt").write_text("".join(map(layouts[task], texts_on_topics(400, 0))))
    texts, splits = text_of(file, file, task)
    assert splits.valid and sorted(texts) == sorted(texts_of(row)[0] for row in splits.train)


@pytest.mark.parametrize("count", [30, 400])
def test_a_scored_row_is_left_out_of_a_document(count, corpus, tmp_path):
    labelled = texts_on_topics(count, 0)
    documents = (f"{one}\n{row['text']}\n{one.title()} too\n\n" for row, one in zip(labelled, corpus, strict=False))
    (file := tmp_path / "documents.txt").write_text("".join(documents))
    texts, splits = text_of(Dataset.from_list(labelled), file)
    whole = "\n".join(texts)
    assert corpus[0] in whole and not any(row.text in whole for row in splits.valid or splits.train)


def test_rows_with_no_label_stand_in_for_the_cross_validated_ones(corpus):
    train = Dataset.from_list(texts_on_topics(30, 0) + [{"text": text, "label": None} for text in corpus[:100]])
    assert text_of(train, train)[0] == text_of(train, None)[0] == corpus[:100]


def test_running_text_for_pairs_may_begin_with_a_blank_line(corpus):
    train = Dataset.from_list([row | {"text_pair": "the other"} for row in texts_on_topics(30, 0)])
    assert text_of(train, iter(["", *corpus]))[0] == corpus


@pytest.mark.parametrize("empty", [[], iter([]), iter([" "])])
def test_an_empty_corpus_is_refused(empty):
    with pytest.raises(UserError, match="corpus is empty"):
        text_of(Dataset.from_list(texts_on_topics(30, 0)), empty)


def test_a_string_of_several_lines_is_one_text_with_seeds_too(corpus, tmp_path, monkeypatch):
    def stop(model, text, *_):
        raise InterruptedError(text.count)

    monkeypatch.setattr("hf_pretrain.finetuning.run.pretrain_for_task", stop)
    with pytest.raises(InterruptedError, match=r"^80$"):
        classify("word2vec", tmp_path, [text.replace(" ", "\n") for text in corpus[:50]], seeds=2)


def test_words_that_never_recur_are_learned_by_their_pieces(tmp_path):
    names = [{"text": word + end, "label": end} for word, end in zip(WORDS, ["son", "ova"] * 30, strict=False)]
    train, valid = Dataset.from_list(names[:40]), Dataset.from_list(names[40:])
    settings = SMALL | {"training.max_steps": 2}
    results = hf_pretrain.finetune("classification", "word2vec", tmp_path, train=train, valid=valid, settings=settings)
    assert results["metrics"]["accuracy"] > 0.8


def test_a_mistake_is_found_before_overwrite_removes_the_model(run, corpus, tmp_path):
    folder = shutil.copytree(run[0], tmp_path / "run")
    with pytest.raises(UserError, match="metric_for_best_model"):
        classify("word2vec", folder, corpus, settings={"training.metric_for_best_model": "acc"}, overwrite=True)
    assert (folder / "model.safetensors").exists()


def test_adapting_does_not_trade_a_head_for_fewer_labels(run, corpus, tmp_path):
    with pytest.raises(UserError, match="would lose the 30 rows"):
        classify(run[0], tmp_path, corpus, train=Dataset.from_list(texts_on_topics(20, 7)), settings={})


def test_the_folder_of_the_corpus_is_no_output(tmp_path):
    (tmp_path / "texts.txt").write_text("some text")
    with pytest.raises(UserError, match="folder of the text"):
        hf_pretrain.finetune("classification", "word2vec", tmp_path, train="rows.csv", corpus=tmp_path)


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
