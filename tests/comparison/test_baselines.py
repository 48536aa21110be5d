"""The TF-IDF baselines: their arithmetic, their probabilities, and their folders."""

import json
import random

import numpy as np
import pytest
from datasets import Dataset
from sklearn.feature_extraction.text import TfidfVectorizer
from toy_tasks import classification, nli, qa, regression, rows, several, tagging

import hf_pretrain
from hf_pretrain import UserError
from hf_pretrain.baselines import sequence
from hf_pretrain.baselines.kinds import fit_baseline, fit_for_metrics
from hf_pretrain.baselines.saving import save_baseline
from hf_pretrain.baselines.terms import count, count_character_ngrams
from hf_pretrain.baselines.tfidf import Tfidf
from hf_pretrain.cli.main import main
from hf_pretrain.encoding.kinds import TASKS
from hf_pretrain.finetuning.splits import Eligibility, LabelledData
from hf_pretrain.tasks.settings import TaskSettings


def saved(folder, task, train, valid=None, **settings):
    """Returns the baseline, and the splits that have its rows."""
    sources = {"train": train, "valid": valid or train}
    splits = LabelledData.read(TASKS[task].task, TaskSettings(task, **settings), sources).split(0, Eligibility())
    baseline = fit_baseline(splits.task, splits.train)
    save_baseline(baseline, folder)
    return baseline, splits


@pytest.fixture
def folder(tmp_path):
    saved(tmp_path / "tf-idf", "classification", rows(classification, 100, seed=0))
    return tmp_path / "tf-idf"


def test_the_vectors_are_those_of_scikit_learn():
    train, new = ["the bank of the river", "banks banking bank", "on rivers"], ["riverbank banks banks", "", "zzz"]
    theirs = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True).fit(train)
    ours, _ = Tfidf.fit(count_character_ngrams(train))
    assert set(ours.terms) == set(theirs.vocabulary_)
    expected = theirs.transform(new)[:, [theirs.vocabulary_[term] for term in ours.terms]]
    vectors = ours.weigh(count_character_ngrams(new, ours.count))
    assert vectors.toarray() == pytest.approx(expected.toarray(), abs=1e-6)


def test_a_vowel_sign_ends_no_word_but_in_a_baseline_that_learned_so(tmp_path):
    texts = ["दिल्ली। किताब", "İçin ışık"]
    saved(tmp_path, "classification", Dataset.from_dict({"text": texts, "label": ["a", "b"]}))
    assert {*json.loads((tmp_path / "terms.json").read_text())["whole words"]} == {
        "दिल्ली",
        "।",
        "किताब",
        "için",
        "ışık",
    }
    assert {*sequence.BLOCKS["words"].count_terms(texts[:1], count).terms} == {*texts[0].replace(" ", "")}


@pytest.mark.parametrize("kind", ["classification", "chinese", "nli", "tagging", "qa"])
def test_the_folder_does_not_spell_out_a_row_though_it_is_repeated(kind, tmp_path):
    def row(text):
        words = text.split()
        return {
            "nli": {"premise": text, "hypothesis": f"{len(text)}", "label": "neutral"},
            "tagging": {"tokens": words, "tags": ["O"] * len(words)},
            "qa": {"question": text, "context": text, "answer": words[-1]},
        }.get(kind, {"text": text, "label": "trade"})

    make = {"nli": nli, "tagging": tagging, "qa": qa}.get(kind, classification)
    secret, common = ("龘 麤 爨", "足球比赛" * 9) if kind == "chinese" else ("zara xenon yacht", "cats chase")
    shared = [f"{common} {word}" for word in ("soup", "iron", "grass") * 9] + [f"{common} owls"]
    private = [secret, secret.title(), secret.replace(" ", "  ")]
    train = Dataset.from_list([*rows(make, 20, seed=0), *map(row, private + shared)])
    saved(tmp_path, make.__name__, train)

    terms = [term for block in json.loads((tmp_path / "terms.json").read_text()).values() for term in block]
    of_secret = [term for term in terms if set(term.split()) & set(secret.split()) and term == term.strip()]
    assert [term.removeprefix("word ") for term in of_secret if not term.startswith(("prefix", "suffix"))][
        :3
    ] == sorted(secret.split())
    assert [term for term in of_secret if len(term.split()) > 1 + term.startswith(("word ", "prefix", "suffix"))] == []
    assert any(("足 球" if kind == "chinese" else common) in term for term in terms)


@pytest.mark.parametrize("make", [classification, regression, nli, tagging, qa])
def test_the_folder_predicts_and_scores_as_the_fitted_baseline_did(make, tmp_path):
    valid = rows(make, 30, seed=1)
    baseline, splits = saved(tmp_path, make.__name__, rows(make, 40, seed=0), valid)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}
    predictions = baseline.predict(splits.valid)
    assert list(hf_pretrain.predict(tmp_path, valid)) == predictions
    scoring = splits.task.score(zip(splits.valid, predictions, strict=True))
    assert hf_pretrain.evaluate(tmp_path, valid)["metrics"] == scoring.metrics()
    if make is qa:
        assert hf_pretrain.answer_question(tmp_path, valid[0]["question"], valid[0]["context"]) == predictions[0]
        assert hf_pretrain.answer_question(tmp_path, "", "")["answer"] is None
    elif make is not nli:
        assert len(list(hf_pretrain.predict(tmp_path, iter(["", "ξ"])))) == 2


@pytest.mark.parametrize(("classes", "reliability"), [(2, 0.7), (10, 0.9)])
def test_the_score_is_a_probability(classes, reliability, tmp_path):
    rng = random.Random(0)

    def noisy():
        cue = rng.randrange(classes)
        label = cue if rng.random() < reliability else (cue + rng.randrange(1, classes)) % classes
        return {"text": chr(ord("a") + cue), "label": f"class {label}"}

    saved(tmp_path, "classification", Dataset.from_list([noisy() for _ in range(1000)]))
    lines = hf_pretrain.predict(tmp_path, iter(chr(ord("a") + cue) for cue in range(classes)))
    assert np.mean([line["score"] for line in lines]) == pytest.approx(reliability, abs=0.04)


@pytest.mark.parametrize("make", [classification, several])
def test_a_baseline_that_is_fitted_for_its_metrics_gives_the_same_answers(make, tmp_path):
    train, valid = rows(make, 12, seed=0), rows(make, 100, seed=1)
    baseline, splits = saved(tmp_path, "classification", train, valid)
    theirs, ours = (each.predict(splits.valid) for each in (baseline, fit_for_metrics(splits.task, splits.train)))
    assert ours != theirs  # in their scores
    assert [line["label"] for line in ours] == [line["label"] for line in theirs]


def test_a_misspelt_word_and_unspaced_chinese_are_read(tmp_path):
    for texts, new in [(["refunded", "delivery"], "delivrey"), (["我要退款", "快递到了"], "我的快递呢")]:
        saved(tmp_path, "classification", Dataset.from_dict({"text": texts * 5, "label": ["pay", "post"] * 5}))
        assert next(hf_pretrain.predict(tmp_path, iter([new])))["label"] == "post"


@pytest.mark.parametrize("most", [1, 2])
def test_a_class_that_the_sample_lacks_is_never_given(most, tmp_path):
    train = Dataset.from_dict({"text": ["cats", "poets", "soup"], "label": ["animal", "trade", "food"]})
    _, splits = saved(tmp_path, "classification", train, max_train_rows=most)
    assert {line["label"] for line in hf_pretrain.predict(tmp_path, train)} == {row.label for row in splits.train}


def test_the_weights_are_capped(tmp_path, monkeypatch):
    monkeypatch.setattr(sequence, "_MAX_WEIGHTS", 60)
    baseline, _ = saved(tmp_path, "classification", rows(classification, 100, seed=0))
    assert baseline.linear.weights.size == 60


def test_it_takes_the_settings_of_a_network(folder, tmp_path, capsys):
    (tmp_path / "rows.csv").write_text("a,b,c\npoets,the cats,beast\ncats,the poets,job\ncats,the poets,job\n")
    settings = ["data.text_column=b", "data.label_column=c", "data.label_map={beast: animal, job: trade}"]
    command = ["--model", str(folder), "--data", str(tmp_path / "rows.csv"), "--set", *settings, "training.threads=1"]
    assert main(["evaluate", "--json", *command, "data.max_valid_rows=2"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert (results["metrics"]["accuracy"], results["rows"]) == (1, 2)
    assert main(["predict", *command]) == 0
    assert [json.loads(line)["label"] for line in capsys.readouterr().out.splitlines()] == ["animal", "trade", "trade"]
    with pytest.raises(UserError, match="does not apply here"):
        hf_pretrain.predict(folder, iter(["cats"]), settings={"model.hidden_size": 8})


def test_other_commands_say_what_the_folder_is(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_pretrain.hub.pushing.get_token", lambda: "unused")  # it is refused before any request
    calls = [
        lambda: hf_pretrain.finetune("classification", folder, tmp_path / "out", train=rows(classification, 9, seed=0)),
        lambda: hf_pretrain.export_model(folder, "word2vec", tmp_path / "out"),
        lambda: hf_pretrain.export_model(folder, "transformers", tmp_path / "out"),
        lambda: hf_pretrain.push(folder, "owner/name"),
        lambda: hf_pretrain.neighbors(folder, "cats"),
        lambda: hf_pretrain.generate(folder, "cats"),
    ]
    for call in calls:
        with pytest.raises(UserError, match="is a TF-IDF baseline"):
            call()
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("baseline.json", '{"format_version": 99}', "format 99.*Upgrade"),
        ("baseline.json", "[]", "Cannot load"),
        ("terms.json", '{"whole words": []}', "do not belong together"),
        ("baseline.safetensors", "cut short", "Cannot load"),
    ],
)
def test_a_newer_or_damaged_folder_is_refused_in_plain_words(folder, file, content, message):
    (folder / file).write_text(content)
    with pytest.raises(UserError, match=message):
        hf_pretrain.predict(folder, iter(["cats"]))


def test_texts_of_one_word_have_no_pairs_to_count(tmp_path):
    saved(tmp_path, "classification", Dataset.from_dict({"text": ["cats", "poets"] * 3, "label": ["pet", "job"] * 3}))
    assert json.loads((tmp_path / "terms.json").read_text())["whole word bigrams"] == []
    assert [line["label"] for line in hf_pretrain.predict(tmp_path, iter(["two cats", "poets"]))] == ["pet", "job"]
