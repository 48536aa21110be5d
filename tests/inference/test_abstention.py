"""A classifier turns away what is unlike its training rows, and about the asked share of what is like them."""

import json
import random
import shutil

import numpy as np
import pytest
from datasets import Dataset
from sklearn.metrics import roc_auc_score
from support import WIDTH, model_and_tokenizer, scrambled, stock_checkpoint
from toy_tasks import ANIMALS, FILLERS, TRADES, classification, regression, rows, several

import hf_pretrain
from hf_pretrain import UserError
from hf_pretrain.baselines.kinds import fit_baseline
from hf_pretrain.cli.main import main
from hf_pretrain.comparison.candidates import TFIDF_FOLDER
from hf_pretrain.data.readers.examples import TextExample
from hf_pretrain.encoding.network import open_network
from hf_pretrain.finetuning.defaults import FIT_ALONE
from hf_pretrain.finetuning.familiarity import Placed, fit_familiarity
from hf_pretrain.runtime.familiarity import FILE, Familiarity, directions
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.training.checkpoint import save_checkpoint

RNG = random.Random(0)
STRANGE = [" ".join(RNG.choices(["verse", "planes", "honey", "cases", "voles", "bones"], k=5)) for _ in range(40)]
KNOWN = rows(classification, 200, seed=7)
QUICK = {"training.max_steps": 3, "training.eval_strategy": "no"}


def refused(model, texts, share):
    return np.array([answer["label"] is None for answer in model(list(texts), abstain=share)])


def scores(folder, texts):
    network = open_network(folder, None)
    return network.familiarity.scores(*network.run_with_vectors(list(network.read(iter(texts))))[0], False)


def test_strange_texts_are_refused_and_others_answered_as_ever(tuned):
    assert not set(" ".join(STRANGE).split()) & {*ANIMALS, *TRADES, *FILLERS}
    model, texts = hf_pretrain.load(tuned(classification)), list(KNOWN["text"])
    assert refused(model, STRANGE, 0.1).mean() > 0.9
    assert refused(model, texts, 0.3).mean() == pytest.approx(0.3, abs=0.2)
    assert not refused(model, STRANGE, 0).any()
    for plain, answer in zip(model([*texts, ""], top_k=2), model([*texts, ""], top_k=2, abstain=0.3), strict=True):
        assert answer in (plain, plain | {"label": None})
    lost = refused(hf_pretrain.load(tuned(several)), rows(several, 200, seed=7)["text"], 0.5)
    assert 0.1 < lost.mean() < 0.7


def test_evaluate_counts_what_predict_refuses(tuned, tmp_path, capsys):
    folder, path = tuned(classification), tmp_path / "mixed.jsonl"
    mixed = [*KNOWN, *({"text": text, "label": "other"} for text in STRANGE)]
    path.write_text("".join(json.dumps(row) + "\n" for row in mixed))
    flags = ["--model", str(folder), "--data", str(path), "--abstain", "0.2"]
    main(["predict", *flags])
    nulls = [json.loads(line)["label"] is None for line in capsys.readouterr().out.splitlines()]
    main(["evaluate", *flags, "--json"])
    results = json.loads(capsys.readouterr().out)
    caught, lost = sum(nulls[200:]), sum(nulls[:200])
    assert results["abstention"] == {"share": 0.2, "out_of_scope": 40, "caught": caught, "in_scope": 200, "lost": lost}
    auroc = roc_auc_score([True] * 200 + [False] * 40, scores(folder, [row["text"] for row in mixed]))
    own = {"caught": caught / 40, "lost": lost / 200, "auroc": auroc}
    assert results["metrics"] == pytest.approx(hf_pretrain.evaluate(folder, KNOWN)["metrics"] | own)
    main(["evaluate", *flags])
    assert f"caught {caught} of 40" in capsys.readouterr().out
    only_strange = hf_pretrain.evaluate(folder, Dataset.from_list(mixed[200:]), abstain=0.2)
    assert only_strange["metrics"] == {"caught": caught / 40}


def test_no_centroid_is_made_of_fewer_than_three_rows():
    classes = np.repeat(np.arange(5), [1, 1, 2, 4, 30])
    vectors = np.eye(len(classes))  # so that a centroid shows which rows it was made of
    members = Placed(np.arange(len(classes)), np.eye(5)[classes], vectors).centroids() > 0
    assert members.sum(1).min() >= 3
    assert members.sum(0).tolist() == [1] * len(classes)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("elmo", {"data.folds": 2, "training.freeze_backbone": False}),
        ("word2vec", {"data.folds": 2, "training.freeze_backbone": True}),
        ("gpt2", {"data.folds": 0, "data.valid_share": 0, "training.freeze_backbone": True}),
    ],
)
def test_with_no_validation_rows_the_asked_share_is_lost(model, settings, pretrained, tmp_path):
    start = stock_checkpoint(model, pretrained, tmp_path / "stock") if model == "gpt2" else pretrained(model)
    train = rows(classification, 100, seed=0)
    hf_pretrain.finetune("classification", start, tmp_path / "run", train=train, settings=QUICK | settings)
    assert refused(hf_pretrain.load(tmp_path / "run"), KNOWN["text"], 0.4).mean() == pytest.approx(0.4, abs=0.22)


def test_a_head_that_is_fitted_alone_adds_folds_under_any_backbone(pretrained, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_pretrain.finetuning.cross_validation._CHEAP", 1e12)
    fit_alone = {f"training.{name}": value for name, value in FIT_ALONE.items()}
    train = rows(classification, 500, seed=0)
    results = hf_pretrain.finetune("classification", pretrained("word2vec"), tmp_path, train=train, settings=fit_alone)
    assert results["rows"] < 60 < 200 <= len(Familiarity.load(tmp_path / FILE).in_scope)


@pytest.mark.parametrize("labels", [100, 600])  # which are cross-validated, and held out from
def test_the_baseline_of_a_comparison_abstains_too(labels, pretrained, tmp_path):
    generator = random.Random(1)

    def with_a_rare_word(row):
        return {"text": f"{row['text']} item{generator.randrange(1000)}"}

    train, known = rows(classification, labels, seed=0).map(with_a_rare_word), KNOWN.map(with_a_rare_word)
    options = {"models": [pretrained("word2vec")], "settings": QUICK, "random_twins": False}
    hf_pretrain.compare("classification", output=tmp_path, train=train, **options)
    model = hf_pretrain.load(tmp_path / TFIDF_FOLDER)
    assert refused(model, known["text"], 0.3).mean() == pytest.approx(0.3, abs=0.15)
    # One known word makes it sure of a class, so only the unknown ones can give these away.
    assert refused(model, [f"{ANIMALS[0]} {text}" for text in STRANGE], 0.05).mean() > 0.9
    lost = hf_pretrain.evaluate(model, known, abstain=0.3)["metrics"]["lost"]
    assert lost == refused(model, known["text"], 0.3).mean()


def test_a_chinese_baseline_that_knows_every_letter_refuses_english():
    generator = random.Random(0)

    def row(label):
        text = "".join(generator.choices("猫狗鱼鸟车船路桥的了", k=20))
        return TextExample(text + generator.choice(ANIMALS) * (label == "yes"), None, label, "", None)

    train, unseen = ([row(label) for label in ["yes", "no"] * 100] for _ in range(2))
    baseline = fit_baseline(Classification.learn(TaskSettings(task="classification"), train), train)
    familiarity = fit_familiarity(baseline, train, [Placed.of(baseline, unseen)], is_frozen=False)
    english = Placed.of(baseline, [TextExample(word, None, None, "", None) for word in ANIMALS])
    assert familiarity.scores(english.logits, english.vectors, False).max() < familiarity.threshold(0.05)


def test_a_stock_export_scores_texts_alike_though_it_moves_their_vectors(corpus_file, tmp_path):
    model, tokenizer = model_and_tokenizer(
        "gpt", corpus_file, "AutoModelForSequenceClassification", intermediate_size=4 * WIDTH
    )
    save_checkpoint(scrambled(model), tokenizer, tmp_path / "ours")
    centroids = directions(np.random.default_rng(0).normal(size=(3, WIDTH)))
    Familiarity(np.zeros(WIDTH), centroids, np.ones(2), np.zeros(20)).save(tmp_path / "ours" / FILE)
    stock = hf_pretrain.export_model(tmp_path / "ours", "transformers", tmp_path / "stock")
    assert Familiarity.load(stock / FILE).origin.any()
    np.testing.assert_allclose(scores(stock, STRANGE), scores(tmp_path / "ours", STRANGE), atol=1e-3)


def test_what_cannot_abstain_says_why(tuned, tmp_path):
    folder = shutil.copytree(tuned(classification), tmp_path / "copy")
    for share in (5, -0.1, True, "0.05", float("nan")):
        with pytest.raises(UserError, match=r"such as 0\.05"):
            hf_pretrain.predict(folder, iter(["cats"]), abstain=share)
    with pytest.raises(UserError, match="gives classes"):
        hf_pretrain.load(tuned(regression))("cats", abstain=0.05)
    (folder / FILE).write_text("cut short")
    with pytest.raises(UserError, match="damaged"):
        hf_pretrain.load(folder)
    (folder / FILE).unlink()
    with pytest.raises(UserError, match="Train it anew with this release"):
        hf_pretrain.load(folder)("cats", abstain=0.05)
