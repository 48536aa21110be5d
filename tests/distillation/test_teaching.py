"""A student learns from a teacher alone, though their tokenizers differ."""

import json
from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from datasets import Dataset
from sentence_transformers import SentenceTransformer
from support import WIDTH, shrunk
from toy_tasks import ANIMALS, classification, nli, qa, regression, rows, several, tagging

import hf_pretrain
from hf_pretrain.finetuning.procedure import Finetuning
from hf_pretrain.models import FAMILIES

QUICK = {
    "training.learning_rate": 1e-2,
    "training.max_steps": 60,
    "training.per_device_train_batch_size": 16,
    "model.hidden_size": WIDTH,
}
LABEL_COLUMNS = {"label", "labels", "score", "tags", "answer"}


def unlabelled(make, count=300):
    data = rows(make, count, seed=0)
    return data.remove_columns(list(LABEL_COLUMNS.intersection(data.column_names)))


# A family decides how the student starts, and a task what it is taught. Each is tried once, and not every pair.
TOY_TASKS = [classification, several, regression, nli, tagging, qa]


@pytest.mark.parametrize(("make", "family"), list(zip(TOY_TASKS, FAMILIES, strict=True)))
def test_a_family_learns_with_no_labels(teacher, family, make, tmp_path):
    recipe = "classification" if make is several else make.__name__
    settings = QUICK | ({"training.max_steps": 200} if make in (nli, qa) else {})
    results = hf_pretrain.distill(recipe, teacher(make), family, tmp_path, corpus=unlabelled(make), settings=settings)
    scored = hf_pretrain.evaluate(tmp_path, rows(make, 60, seed=1))
    metric, score = next(iter(scored["metrics"].items()))
    assert score >= 0.9 > 0.7 > scored["baseline"][metric]
    assert transformers.AutoConfig.from_pretrained(tmp_path).model_type == f"hfp_{family}"
    assert [model["name"] for model in results["models"]] == ["teacher", "student"]
    if make is regression:
        assert scored["metrics"]["rmse"] < 200
    if make is not nli:  # which has too few distinct rows to hold many out
        assert results["agreement"][metric] >= 0.8


def test_a_teacher_with_no_head_is_fine_tuned_and_kept(blank_teacher, pretrained, tmp_path):
    data = {
        "train": rows(classification, 60, 1),
        "valid": rows(classification, 40, 2),
        "test": rows(classification, 40, 3),
    }
    student = pretrained("word2vec")
    results = hf_pretrain.distill(
        "classification", blank_teacher, student, tmp_path, **data, corpus=unlabelled(classification)
    )
    folders = [tmp_path / "teacher", tmp_path, tmp_path / "untaught"]
    for model, folder in zip(results["models"], folders, strict=True):
        assert model["metrics"] == hf_pretrain.evaluate(folder, data["valid"])["metrics"]
        assert model["test_metrics"] == hf_pretrain.evaluate(folder, data["test"])["metrics"]
        assert model["megabytes"] == pytest.approx((folder / "model.safetensors").stat().st_size / 2**20, abs=0.02)
        assert model["predictions_per_second"] > 0
    assert results["test"]["metrics"]["accuracy"] > 0.9

    [found], [expected] = (
        transformers.pipeline(model=str(tmp_path), task="text-classification")("the owls"),
        hf_pretrain.predict(tmp_path, iter(["the owls"])),
    )
    assert found == {"label": "animal", "score": pytest.approx(expected["score"], abs=1e-4)}
    card = (tmp_path / "README.md").read_text()
    assert "distilled from an unpublished model" in card
    assert "licence" in card


@pytest.mark.parametrize("make", [classification, regression, tagging, qa])
def test_a_teacher_that_is_wrong_is_not_believed(teacher, pretrained, make, tmp_path):
    model = getattr(transformers, transformers.AutoConfig.from_pretrained(teacher(make)).architectures[0])
    wrong = model.from_pretrained(teacher(make))
    with torch.no_grad():
        list(wrong.children())[-1].weight.neg_()
    wrong.save_pretrained(tmp_path / "wrong")
    transformers.AutoTokenizer.from_pretrained(teacher(make)).save_pretrained(tmp_path / "wrong")
    data = {"train": rows(make, 100, seed=1), "valid": rows(make, 29, seed=2), "corpus": unlabelled(make)}
    results = hf_pretrain.distill(
        make.__name__, tmp_path / "wrong", pretrained("word2vec"), tmp_path / "run", **data, settings=QUICK
    )
    of_teacher, of_student, _ = (next(iter(model["metrics"].values())) for model in results["models"])
    assert of_teacher < 0.4 < 0.9 < of_student
    assert results["teacher_weight"] < 0.4


def test_the_students_classes_are_the_teachers_however_the_file_names_them(teacher, pretrained, tmp_path):
    def renamed(count, seed):
        return rows(classification, count, seed).map(lambda row: {"label": {"animal": "b", "trade": "a"}[row["label"]]})

    options = {"train": renamed(60, 1), "valid": renamed(40, 2), "corpus": unlabelled(classification)}
    arguments = "classification", teacher(classification), pretrained("word2vec"), tmp_path / "run"
    with pytest.raises(hf_pretrain.UserError, match=r"(?s)does not fit.*data\.label_map"):
        hf_pretrain.distill(*arguments, **options)
    assert not (tmp_path / "run").exists()
    results = hf_pretrain.distill(*arguments, **options, settings={"data.label_map": "{a: Trade, b: Animal}"})
    assert all(model["metrics"]["accuracy"] > 0.9 for model in results["models"])
    assert [line["label"] for line in hf_pretrain.predict(tmp_path / "run", iter(["owls", "poets"]))] == [
        "animal",
        "trade",
    ]


def test_a_sentence_encoders_student_gives_the_same_vectors_in_sentence_transformers(corpus_file, tmp_path):
    # A teacher of its own, since how far a toy's cosines can be learned changes with each tuning of the recipe.
    rates = {"embedding_learning_rate": 0.05, "muon_learning_rate": 0.02, "adam_beta2": 0.99, "weight_decay": 0}
    fixed = {f"training.{name}": value for name, value in (rates | {"max_steps": 120, "eval_strategy": "no"}).items()}
    hf_pretrain.pretrain("bert", corpus_file, tmp_path / "teacher", settings=shrunk("bert", fixed))
    encoder = SentenceTransformer(str(tmp_path / "teacher"), device="cpu")
    encoder.save(str(tmp_path / "encoder"))
    texts = [" ".join(ANIMALS), "The poets write verse.", "Owls"]
    for family in FAMILIES:
        folder = tmp_path / family
        settings = QUICK | {"training.max_steps": 100}
        corpus = unlabelled(classification, 600)
        results = hf_pretrain.distill(
            "embedding", tmp_path / "encoder", family, folder, corpus=corpus, settings=settings
        )
        assert results["metrics"]["spearmanr"] > 0.6, family
        ours = [line["embedding"] for line in hf_pretrain.predict(folder, iter(texts))]
        np.testing.assert_allclose(SentenceTransformer(str(folder), device="cpu").encode(texts), ours, atol=1e-5)
        np.testing.assert_allclose(np.linalg.norm(ours, axis=1), 1, atol=1e-5)


def test_chinese_is_aligned_by_character(tmp_path):
    rng = np.random.default_rng(0)

    def sentence():
        words = rng.permutation([rng.choice(["北京", "上海"]), "我", "喜欢", "今天"]).tolist()
        tags = [
            tag for word in words for tag in (["B-LOC", "I-LOC"] if word in ("北京", "上海") else ["O"] * len(word))
        ]
        return {"tokens": list("".join(words)), "tags": tags}

    train = Dataset.from_list([sentence() for _ in range(200)])
    lines = ["".join(row["tokens"]) for row in train]
    hf_pretrain.pretrain("bert", iter(lines), tmp_path / "bert", settings=QUICK | {"training.max_steps": 2})
    hf_pretrain.finetune("tagging", tmp_path / "bert", tmp_path / "teacher", train=train, valid=train, settings=QUICK)
    hf_pretrain.distill("tagging", tmp_path / "teacher", "glove", tmp_path / "run", corpus=iter(lines), settings=QUICK)
    [line] = hf_pretrain.predict(tmp_path / "run", iter(["我喜欢上海"]))
    assert line["tags"] == ["O", "O", "O", "B-LOC", "I-LOC"]


def test_compare_ranks_the_teacher_and_its_students_and_trains_each_once(blank_teacher, tmp_path, monkeypatch):
    def prepare(finetuning, plan, learner, splits, folder, original=Finetuning._prepare):
        trainings[folder.path.name if folder.path.is_relative_to(tmp_path) else "fold"] += 1
        return original(finetuning, plan, learner, splits, folder)

    trainings = Counter()
    monkeypatch.setattr(Finetuning, "_prepare", prepare)
    data = {"train": rows(qa, 30, seed=1), "test": rows(qa, 20, seed=2), "corpus": unlabelled(qa)}
    settings = QUICK | {"training.max_steps": 4, "data.folds": 2}
    options = {"models": ["word2vec"], "random_twins": False, "settings": settings, "minutes": 0.01}
    results = hf_pretrain.compare("qa", output=tmp_path, teacher=blank_teacher, **data, **options)
    models = {model["name"]: model for model in results["models"]}
    assert models.keys() == {"majority", "tf-idf", "gpt2", "word2vec", "word2vec, taught"}
    student = models["word2vec, taught"]
    own = json.loads((tmp_path / student["checkpoint"] / "results.json").read_text())
    assert (student["metrics"], student["test_metrics"]) == (own["metrics"], own["test"]["metrics"])
    assert own["data"]["corpus_rows"] > 200
    assert student["seconds"] > models["gpt2"]["seconds"] + own["seconds"]
    assert "word2vec, taught" in (tmp_path / "report.html").read_text()
    for name, in_distill in zip(("gpt2", "word2vec, taught", "word2vec"), own["models"], strict=True):
        for key in ("metrics", "test_metrics", "parameters", "megabytes"):
            assert models[name][key] == in_distill[key]
    assert trainings == {"finetuned": 2, "fold": 4}
    assert [path.parent.name for path in tmp_path.glob("candidates/*/pretrained")] == ["word2vec"]
