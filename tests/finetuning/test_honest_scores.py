"""No score, temperature, ranking or weight comes from a row that a model has learned.

Labels here are random, so that chance is the only honest score, and a model that has met a row gives itself away.
"""

import json
import random
import shutil
import string
from pathlib import Path

import numpy as np
import pytest
from datasets import Dataset
from safetensors.torch import load_file
from scipy import stats
from support import shrunk

import hf_pretrain
from hf_pretrain import UserError, storage
from hf_pretrain.tasks.scoring import interval

FROZEN = Path(__file__).parents[1] / "frozen" / "format-2"
BRIEF = {"training.max_steps": 2}
NEAR_CHANCE = 0.45  # of four classes


def noise(count, seed=0):
    rng = random.Random(seed)
    words = ["".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(count)]
    return [{"text": f"{word} {word[::-1]}", "label": rng.choice("abcd")} for word in words]


ROWS = noise(700)


def finetune(model, output, rows, settings=None, **splits):
    splits = {name: Dataset.from_list(own) for name, own in {"train": rows, **splits}.items()}
    return hf_pretrain.finetune("classification", model, output, **splits, settings=BRIEF | (settings or {}))


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    settings = shrunk("word2vec", {"tokenizer.min_count": 1})
    hf_pretrain.pretrain("word2vec", iter([row["text"] for row in ROWS]), folder, settings=settings)
    return folder


@pytest.fixture(scope="module")
def memoriser(backbone, tmp_path_factory):
    """It has learned the first 350 rows by heart."""
    folder = tmp_path_factory.mktemp("memoriser")
    settings = {"data.valid_share": 0, "training.max_steps": 60, "training.learning_rate": 0.1}
    finetune(backbone, folder, ROWS[:350], settings)
    assert hf_pretrain.evaluate(folder, Dataset.from_list(ROWS[:350]))["metrics"]["accuracy"] > 0.9
    return folder


@pytest.mark.parametrize(("rows", "scored", "trained"), [(700, 35, 665), (400, 50, 400)])
def test_a_model_that_is_trained_again_is_scored_on_new_rows_alone(rows, scored, trained, memoriser, tmp_path):
    results = finetune(memoriser, tmp_path, ROWS[:rows], {"data.folds": 2} if rows < 700 else {})
    assert (results["rows"], results["data"]["train_rows"]) == (scored, trained)
    assert results["metrics"]["accuracy"] < NEAR_CHANCE


def test_the_record_passes_to_descendants_and_holds_no_text(memoriser, tmp_path):
    finetune(memoriser, tmp_path, ROWS[350:400], {"data.valid_share": 0})
    assert hf_pretrain.evaluate(tmp_path, Dataset.from_list(ROWS))["overlap"] == 400
    assert not any(row["text"][:7].encode() in (tmp_path / "learned_rows.npy").read_bytes() for row in ROWS)


def test_without_a_record_any_row_may_have_been_learned_unless_the_file_only_grew(memoriser, tmp_path):
    unrecorded = shutil.copytree(memoriser, tmp_path / "unrecorded")
    (unrecorded / "learned_rows.npy").unlink()
    assert finetune(unrecorded, tmp_path / "grown", ROWS)["rows"] == 35
    assert finetune(unrecorded, tmp_path / "shuffled", ROWS[::-1])["metrics"] == {}


def test_repeats_in_case_and_spacing_stay_on_one_side(backbone, tmp_path):
    repeats = [row | {"text": row["text"].title().replace(" ", "  ")} for row in ROWS[:350]]
    settings = {"training.max_steps": 60, "training.learning_rate": 0.1}
    results = finetune(backbone, tmp_path, ROWS[:350] + repeats, settings)
    assert results["overlap"] == 0
    assert results["metrics"]["accuracy"] < NEAR_CHANCE


def test_given_rows_are_scored_as_given_with_the_score_of_the_unseen_beside_them(memoriser, tmp_path):
    given = [row | {"text": row["text"].upper()} for row in ROWS[250:350]] + ROWS[600:]
    results = finetune(memoriser, tmp_path, ROWS[350:400], valid=given, test=given[:150] + ROWS[500:550])
    unseen = hf_pretrain.evaluate(tmp_path, Dataset.from_list(ROWS[600:]))
    for scores in (results, hf_pretrain.evaluate(tmp_path, Dataset.from_list(given))):
        assert (scores["rows"], scores["overlap"]) == (200, 100)
        assert scores["metrics"]["accuracy"] > 0.5
        assert scores["without_overlap"]["metrics"] == unseen["metrics"]
        assert scores["coverage"] == scores["without_overlap"]["coverage"]
    assert results["test"]["overlap"] == 150
    assert unseen["mean_score"] < NEAR_CHANCE  # calibrated on the unseen rows


def test_few_labels_are_all_learned_and_all_scored(backbone, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_pretrain.finetuning.cross_validation._CHEAP", 1e12)
    results = finetune(backbone, tmp_path, ROWS[:50], {"training.max_steps": 30, "training.learning_rate": 0.1})
    assert (results["data"]["train_rows"], results["rows"], results["folds"]) == (50, 50, 5)
    assert results["metrics"]["accuracy"] < NEAR_CHANCE
    assert results["temperature"] > 1
    assert hf_pretrain.evaluate(tmp_path, Dataset.from_list(ROWS[:50]))["metrics"]["accuracy"] > 0.9


def test_a_share_that_the_user_asks_for_is_held_out(backbone, tmp_path):
    results = finetune(backbone, tmp_path, ROWS[:50], {"data.valid_share": 0.1})
    assert (results["data"]["train_rows"], results["rows"]) == (45, 5)


def test_a_teacher_is_not_weighed_on_rows_that_it_learned(memoriser, backbone, tmp_path):
    train, settings = Dataset.from_list(ROWS[:400]), BRIEF | {"data.folds": 2}
    results = hf_pretrain.distill("classification", memoriser, backbone, tmp_path, train=train, settings=settings)
    assert results["rows"] == 50
    assert all(model["metrics"]["accuracy"] < NEAR_CHANCE for model in results["models"])
    assert hf_pretrain.evaluate(tmp_path, Dataset.from_list(ROWS))["overlap"] == 400


@pytest.mark.parametrize("rows", [400, 700])
def test_a_comparison_ranks_on_rows_that_no_candidate_learned(rows, memoriser, backbone, tmp_path):
    settings = BRIEF | ({"data.folds": 2} if rows < 700 else {})
    train, options = Dataset.from_list(ROWS[:rows]), {"random_twins": False, "settings": settings}
    results = hf_pretrain.compare("classification", train, tmp_path, models=[memoriser, backbone], **options)
    assert len(results["models"]) == 4
    assert all(model["metrics"]["accuracy"] < NEAR_CHANCE for model in results["models"])


def test_a_candidate_that_learned_every_row_is_not_ranked(memoriser, backbone, tmp_path):
    train, options = Dataset.from_list(ROWS[:350]), {"random_twins": False, "settings": BRIEF}
    results = hf_pretrain.compare("classification", train, tmp_path, models=[memoriser, backbone], **options)
    assert "--valid" in results["models"][-1]["error"]
    assert results["models"][-1]["name"] == memoriser.name


@pytest.mark.parametrize("rows", [5, 10, 30])
@pytest.mark.parametrize("truth", [0.5, 0.75, 0.92])
def test_the_interval_of_a_few_rows_holds_the_truth(rows, truth):
    rng, covered = np.random.default_rng(0), 0
    for right in range(rows + 1):
        low, high = interval(rng.binomial(rows, right / rows, 1000) / rows, right / rows, rows, least=0)
        covered += stats.binom.pmf(right, rows, truth) * (low <= truth <= high)
    assert covered > 0.93
    assert (low, high) == pytest.approx(stats.binomtest(rows, rows).proportion_ci())


@pytest.mark.parametrize("last_to_move", ["model.safetensors", "results.json"])
def test_a_run_that_is_killed_as_it_finishes_is_calibrated_once(last_to_move, backbone, tmp_path, monkeypatch):
    settings = {"training.max_steps": 10, "training.learning_rate": 0.1}
    whole = finetune(backbone, tmp_path / "whole", ROWS, settings)
    move = storage._move

    def killed(source, target):
        if target == tmp_path / "run" / last_to_move and (source.parent / "results.json").exists():
            raise KeyboardInterrupt
        move(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(storage, "_move", killed)
        finetune(backbone, tmp_path / "run", ROWS, settings)
    assert finetune(backbone, tmp_path / "run", ROWS, settings)["temperature"] == whole["temperature"]
    first, second = (load_file(tmp_path / name / "model.safetensors") for name in ("whole", "run"))
    assert first["tfidf.unigram_weights"].equal(second["tfidf.unigram_weights"])


def test_a_run_of_an_earlier_format_goes_on_with_the_rows_that_it_held_out(backbone, tmp_path):
    finetune(backbone, tmp_path, ROWS[:50], {"data.valid_share": 0.1})
    record = json.loads((tmp_path / "run.json").read_text())
    del record["defaults"]["split"], record["identity"]["data.folds"]
    (tmp_path / "run.json").write_text(json.dumps(record | {"format_version": 2}))
    (tmp_path / "results.json").unlink()
    assert finetune(backbone, tmp_path, ROWS[:50])["rows"] == 5


def test_overwriting_a_distillation_checks_first_and_removes_only_what_it_wrote(backbone, tmp_path, monkeypatch):
    def distill(teacher):
        settings = BRIEF | {"data.folds": 0, "tokenizer.min_count": 1}  # no word of the rows comes twice
        options = {"train": Dataset.from_list(ROWS[:40]), "settings": settings, "overwrite": True}
        hf_pretrain.distill("classification", teacher, "word2vec", tmp_path / "run", **options)

    def contents():
        return {path: path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()}

    distill(backbone)
    for stage in ("teacher", "start"):
        (tmp_path / "run" / stage / "notes.txt").write_text("mine")
    before = contents()
    hollow = shutil.copytree(backbone, tmp_path / "hollow", ignore=shutil.ignore_patterns("*.safetensors"))
    with pytest.raises(UserError, match="Cannot load"):
        distill(hollow)
    with monkeypatch.context() as patch, pytest.raises(UserError, match="HF_PRETRAIN_CACHE"):
        patch.setenv("HF_PRETRAIN_CACHE", str(hollow / "config.json" / "cache"))
        distill(backbone)
    assert contents() == before
    distill(FROZEN / "glove")
    assert [path.read_text() for path in (tmp_path / "run").glob("*/notes.txt")] == ["mine", "mine"]
