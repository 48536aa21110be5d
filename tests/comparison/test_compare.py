"""Comparisons of tiny models: their figures, the verdict, the page, and what is kept when something fails."""

import json
import random
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
import yaml
from datasets import Dataset
from scipy import stats
from support import WIDTH
from toy_tasks import classification, nli, qa, regression, rows, several, tagging
from transformers import AutoModel, AutoTokenizer

import hf_pretrain
from hf_pretrain import UserError
from hf_pretrain.cli.main import main
from hf_pretrain.comparison.evaluator import Evaluator
from hf_pretrain.comparison.plan import resolve
from hf_pretrain.comparison.verdict import rank
from hf_pretrain.finetuning.procedure import Finetuning
from hf_pretrain.models import FAMILIES

BRIEF = {"training.max_steps": 4, "data.valid_share": 0.1}  # with no folds, however few the rows


def by_name(results):
    return {model["name"]: model for model in results["models"]}


def assert_interchangeable(baseline, network, data):
    def shapes(folder):
        return [{key: type(value) for key, value in line.items()} for line in hf_pretrain.predict(folder, data)]

    assert shapes(baseline) == shapes(network)
    assert hf_pretrain.evaluate(baseline, data).keys() == hf_pretrain.evaluate(network, data).keys()


@pytest.mark.parametrize("make", [classification, several, regression, nli, tagging, qa])
def test_each_kind_of_task_is_scored_on_the_rows_that_finetune_holds_out(pretrained, make, tmp_path):
    recipe = "classification" if make is several else make.__name__
    data = {"train": rows(make, 300, seed=0), "valid": rows(make, 40, seed=1) if make is several else None}
    unfitted = BRIEF | {"training.fit_head": False}  # so that it makes mistakes
    results = hf_pretrain.compare(recipe, output=tmp_path, **data, models=[pretrained("gpt")], settings=unfitted)
    models, metric = by_name(results), results["metric"]
    tuned, untrained = (
        json.loads((tmp_path / models["gpt"]["checkpoint"]).with_name(name).joinpath("results.json").read_text())
        for name in ("finetuned", "random-finetuned")
    )
    assert (models["gpt"]["metrics"], results["rows"]) == (pytest.approx(tuned["metrics"], rel=1e-4), tuned["rows"])
    with_pretraining, without = (run.get("without_overlap", run)["metrics"][metric] for run in (tuned, untrained))
    assert models["gpt"]["gain"]["value"] == pytest.approx(with_pretraining - without, abs=1e-5)
    assert models["majority"]["metrics"] == tuned["baseline"]
    assert models["tf-idf"]["metrics"][metric] > 0.9
    assert results["recommended"] == "tf-idf"
    assert "Use TF-IDF" in results["verdict"]
    assert models["tf-idf"]["checkpoint"] in results["verdict"]
    baseline, network = (tmp_path / models[name]["checkpoint"] for name in ("tf-idf", "gpt"))
    assert_interchangeable(baseline, network, rows(make, 9, seed=2))
    assert np.sum(models["gpt"]["confusion"]["counts"]) == results["rows"] * (4 if make is tagging else 1)
    assert models["gpt"]["mistakes"]
    assert all(mistake["actual"] != mistake["predicted"] for mistake in models["gpt"]["mistakes"])
    assert results == json.loads((tmp_path / "results.json").read_text())


def test_the_six_are_pretrained_on_the_training_rows_alone(tmp_path):
    train = rows(classification, 200, seed=0)
    valid = Dataset.from_list([{"text": "zebras zebras zebras zebras zebras", "label": "animal"}, *train.take(3)])
    settings = BRIEF | {"model.hidden_size": WIDTH, "model.order": 3}
    models = by_name(
        hf_pretrain.compare("classification", train, tmp_path, valid=valid, minutes=0.002, settings=settings)
    )
    assert models.keys() == {*FAMILIES, "majority", "tf-idf"}
    for family in FAMILIES:
        folder, model = tmp_path / "candidates" / family, models[family]
        assert model["seconds"] > model["pretraining_seconds"] > 0
        recipes = [yaml.safe_load((folder / name / "recipe.yaml").read_text()) for name in ("pretrained", "embedding")]
        assert sum(recipe["training"]["max_minutes"] for recipe in recipes) == pytest.approx(0.002)
        identity = json.loads((folder / "pretrained/run.json").read_text())["identity"]
        assert (identity.get("training.num_train_epochs") == 20) == (family not in ("word2vec", "glove"))
        assert "zebras" not in (folder / "pretrained/tokenizer.json").read_text()
        trained, fresh = (
            AutoModel.from_pretrained(folder / name).embeddings.weight for name in ("pretrained", "random")
        )
        assert trained.shape == fresh.shape
        assert not (trained == fresh).all(1).any()


def ranked(correct, costs):
    """The verdict on models that each get the rows `correct[name]` of 400 right."""
    data = Dataset.from_dict({"text": [f"row {n}" for n in range(400)], "label": ["yes", "no"] * 200})
    plan = resolve("classification", None, "unused", None, None, None, has_corpus=False, random_twins=False)
    evaluator = Evaluator(plan, {"train": data, "valid": data}, overwrite=False)
    entries = [evaluator.majority()]
    entries[0].record["name"] = "majority"
    for name, right in correct.items():
        guesses = [{"label": "yes" if (n % 2 == 0) == (n in right) else "no", "score": 1.0} for n in range(400)]
        entries.append(evaluator.evaluate(lambda _, guesses=guesses: guesses, out_of_fold=None))
        entries[-1].record |= {"name": name, "seconds": costs[name], "predictions_per_second": 1e6, "checkpoint": name}
    return rank(entries, evaluator)


def test_the_test_is_paired():
    """Both rivals are 10 rows behind. One is behind on those alone, and the other also differs on 120 more."""
    correct = {"large": range(300), "steady": range(290), "erratic": range(70, 360)}
    results = ranked(correct, {"large": 100, "steady": 1, "erratic": 10})
    assert stats.binomtest(0, 10).pvalue < 0.05 < stats.binomtest(60, 130).pvalue  # McNemar's exact test agrees
    assert {name: model["as_good_as_best"] for name, model in by_name(results).items()} == {
        "large": True,
        "steady": False,
        "erratic": True,
        "majority": False,
    }
    assert (results["best"], results["recommended"]) == ("large", "erratic")
    assert "0.025 behind" in results["verdict"]
    assert (
        "every cheaper model is measurably worse"
        in ranked(correct, {"large": 5, "steady": 1, "erratic": 10})["verdict"]
    )


def test_no_model_is_recommended_when_none_beats_the_majority():
    assert (
        "Use none of them"
        in ranked({"guesser": set(random.Random(0).sample(range(400), 205))}, {"guesser": 1})["verdict"]
    )


def test_a_failure_or_an_interruption_costs_only_its_own_model(pretrained, tmp_path, monkeypatch):
    def compare(*models, **options):
        train = rows(classification, 100, seed=0)
        return by_name(
            hf_pretrain.compare(
                "classification", train, tmp_path / "run", models=models, **{"settings": BRIEF} | options
            )
        )

    def run(finetuning, output, original=Finetuning.run, **options):
        if finetuning.checkpoint == str(pretrained("bert")):
            raise trouble
        return original(finetuning, output, **options)

    given = [pretrained("nnlm"), pretrained("bert"), tmp_path / "later"]
    with monkeypatch.context() as patch:
        patch.setattr(Finetuning, "run", run)
        trouble = KeyboardInterrupt()
        with pytest.raises(KeyboardInterrupt):
            compare(*given)
        [weights] = tmp_path.glob("run/candidates/nnlm-*/finetuned/model.safetensors")
        written, trouble = weights.stat().st_mtime_ns, MemoryError("too large")
        models = compare(*given)
    assert (models["bert"], "metrics" in models["nnlm"]) == ({"name": "bert", "error": "MemoryError: too large"}, True)
    assert "no folder" in models[str(tmp_path / "later")]["error"]
    assert "too large" in (tmp_path / "run/report.html").read_text()

    shutil.copytree(pretrained("glove"), tmp_path / "later")
    mended = compare(*given)
    assert all("metrics" in model for model in mended.values())
    assert compare(*given) == mended  # the timings too, so nothing was run
    shutil.copytree(pretrained("word2vec"), tmp_path / "later", dirs_exist_ok=True)  # retrained under the same name
    assert compare(*given, "gpt", minutes=0.001)["later"]["parameters"] != mended["later"]["parameters"]
    assert compare(*given).keys() == mended.keys()
    assert weights.stat().st_mtime_ns == written
    (tmp_path / "run/README.md").write_text("mine")
    with pytest.raises(UserError, match=r"differs in training\.max_steps"):
        compare(*given, settings=BRIEF | {"training.max_steps": 5})
    with pytest.raises(UserError, match="holds the checkpoint"):
        compare(weights.parent, overwrite=True)
    with pytest.raises(UserError, match="no folder"):
        compare(tmp_path / "absent", overwrite=True)
    assert weights.exists()
    monkeypatch.setattr(Finetuning, "run", run)
    with pytest.raises(UserError, match="Every model failed"):
        compare(pretrained("bert"), overwrite=True)
    assert not weights.exists()
    assert (tmp_path / "run/README.md").read_text() == "mine"


def test_the_twins_can_be_skipped_and_added_later(pretrained, tmp_path):
    def compare(**options):
        train = rows(classification, 60, seed=0)
        return hf_pretrain.compare(
            "classification", train, tmp_path, models=[pretrained("nnlm")], settings=BRIEF, **options
        )

    assert "gain" not in by_name(compare(random_twins=False))["nnlm"]
    assert not list(tmp_path.glob("candidates/*/random*"))
    assert "random weights" not in (tmp_path / "report.html").read_text()
    with_twins = compare()
    assert "gain" in by_name(with_twins)["nnlm"]
    assert compare(random_twins=False) == with_twins


def test_a_flag_says_which_model_did_not_converge(pretrained, tmp_path, monkeypatch, capsys):
    def run(finetuning, output, original=Finetuning.run, **options):
        results = original(finetuning, output, **options)
        warnings = {
            ("nnlm", "finetuned"): ["underfitted"],
            ("gpt", "random-finetuned"): ["no better than the constant answer"],
        }
        return results | {"warnings": warnings.get((output.parent.name.partition("-")[0], output.name), [])}

    monkeypatch.setattr(Finetuning, "run", run)
    rows(classification, 200, seed=0).to_json(tmp_path / "train.jsonl")
    command = ["compare", "classification", "--train", tmp_path / "train.jsonl", "--output", tmp_path / "run"]
    command += [
        "--models",
        pretrained("nnlm"),
        pretrained("gpt"),
        "--set",
        "training.max_steps=2",
        "data.valid_share=0.1",
    ]
    assert main(list(map(str, command))) == 0
    printed = capsys.readouterr().out
    assert re.search(r"(?m)^nnlm( \*)? ![^!\n]*$", printed)
    assert re.search(r"(?m)^gpt[^!\n]*[+-]\d\.\d{3} !", printed)
    assert "Did not converge: nnlm (underfitted)." in printed
    assert "from random weights, which may overstate the gain from pre-training: gpt (no better" in printed
    results = json.loads((tmp_path / "run/results.json").read_text())
    recommended = tmp_path / "run" / by_name(results)[results["recommended"]]["checkpoint"]
    assert f"predict --model {recommended.as_posix()} " in printed
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert sorted(re.findall('class="flag">(.*?)<', page)) == [
        "from random weights: no better than the constant answer",
        "underfitted",
    ]


def test_many_classes_are_listed_rather_than_drawn_as_a_matrix(pretrained, tmp_path):
    names = [f"a_long_<b>name</b>_{n}" for n in range(20)]
    train = Dataset.from_list([{"text": f"w{n % 20}x", "label": names[n % 20]} for n in range(100)])
    right = [{"text": f"w{n}x", "label": names[n]} for n in range(20)]
    valid = Dataset.from_list(right + 3 * [{"text": "w1x", "label": names[0]}])
    options = {"valid": valid, "models": [pretrained("nnlm")], "random_twins": False, "settings": BRIEF}
    baseline = by_name(hf_pretrain.compare("classification", train, tmp_path, **options))["tf-idf"]
    assert baseline["confused_pairs"] == [{"actual": names[0], "predicted": names[1], "count": 3, "support": 4}]
    assert [(each["name"], each["f1"]) for each in baseline["worst_classes"]] == [(names[0], 0.4), (names[1], 0.4)]
    assert np.sum(baseline["confusion"]["counts"]) == 23
    page = Page((tmp_path / "report.html").read_text("utf-8"))
    assert ("Most confused pairs" in page.text, "Confusion matrix" in page.text) == (True, False)
    assert "<b>name" not in (tmp_path / "report.html").read_text("utf-8")


def test_characters_that_are_tagged_one_by_one_are_learned_so_from_a_segmented_corpus(tmp_path):
    train = Dataset.from_list([{"tokens": [*"我喜欢足球", str(n)], "tags": [*"OOOBIO"]} for n in range(30)])
    corpus, settings = iter(["我 喜欢 足球"] * 50), BRIEF | {"model.hidden_size": WIDTH}
    hf_pretrain.compare("tagging", train, tmp_path, corpus=corpus, models=["word2vec"], settings=settings)
    vocabulary = AutoTokenizer.from_pretrained(tmp_path / "candidates/word2vec/pretrained").get_vocab()
    assert ("足" in vocabulary, "足球" in vocabulary) == (True, False)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href") or name.startswith("on")]

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text_and_the_page_needs_nothing_else(pretrained, tmp_path, capsys):
    labels, text = ["<script>alert(1)</script>", "=1+1", "好评"], "</p><img src=x onerror=alert(2)> {{ 7*7 }}"
    lines = [json.dumps({"text": f"{text} {n}", "label": labels[n % 3]}) for n in range(90)]
    (tmp_path / "[bold]a&b.jsonl").write_text("\n".join(lines))
    shutil.copytree(pretrained("nnlm"), tmp_path / "[red]$x^$")
    command = ["compare", "classification", "--train", tmp_path / "[bold]a&b.jsonl", "--output", tmp_path / "run"]
    assert main([*map(str, command), "--models", str(tmp_path / "[red]$x^$"), "--set", "training.max_steps=2"]) == 0
    assert "[red]$x^$" in capsys.readouterr().out
    page = Page((tmp_path / "run/report.html").read_text("utf-8"))
    assert "script" not in page.tags
    assert str(tmp_path) not in page.text
    assert [address[:5] for address in page.addresses] == ["data:"] * 2
    assert all(written in page.text for written in [*labels, text, "[bold]a&b.jsonl"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "glue"}, "the recipe of one task"),
        ({"recipe": "bert"}, "pre-training recipe"),
        ({"minutes": 0}, "--minutes must be above 0"),
        ({"corpus": "absent.txt"}, "no such file"),
        ({"corpus": "absent.txt", "models": ["owner/name"]}, "names no family"),
        ({"settings": {"model.hiden_size": 8}}, "Did you mean model.hidden_size"),
        ({"settings": {"model.hidden_size": 8}, "models": ["owner/name"]}, "--models has none"),
        ({"settings": {"tokenizer.vocab_size": 0}}, "at least 1"),
        ({"settings": {"data.valid_share": 0}}, "no labelled rows to score on"),
    ],
)
def test_a_mistake_is_named_before_anything_is_trained(tmp_path, options, message):
    given = {"recipe": "classification", "train": rows(classification, 50, seed=0), "output": tmp_path / "run"}
    with pytest.raises(UserError, match=message):
        hf_pretrain.compare(**given | options)
    assert not (tmp_path / "run").exists()


def test_a_users_own_report_is_never_replaced(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(UserError, match=r"report\.html that would be lost"):
        hf_pretrain.compare("classification", rows(classification, 50, seed=0), tmp_path, overwrite=True)
