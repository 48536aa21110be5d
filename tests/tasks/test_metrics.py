import random

import numpy as np
import pytest
import torch
from scipy import stats
from seqeval import metrics as seqeval
from sklearn import metrics as sklearn
from support import tiny_model
from transformers import Trainer, TrainingArguments

import hf_pretrain
from hf_pretrain.tasks.metrics import (
    AnswerMetric,
    ClassMetric,
    MultiLabelMetric,
    NumberMetric,
    TagMetric,
    answer_scores,
    are_chinese,
    entities,
)
from hf_pretrain.tasks.scoring import interval


def test_two_classes_by_hand():
    guesses, gold = list("yyynnnnnnn"), list("yynyyynnnn")  # 2 true and 1 false positives, 3 false negatives
    figures = ClassMetric().compute(predictions=guesses, references=gold, positive="y")
    assert figures["accuracy"] == 0.6
    assert figures["f1"] == pytest.approx(2 * 2 / (3 + 5))
    assert figures["matthews_correlation"] == pytest.approx((2 * 4 - 1 * 3) / (3 * 5 * 5 * 7) ** 0.5)
    assert ClassMetric().per_class(guesses, gold)["y"] == pytest.approx(
        {"precision": 2 / 3, "recall": 0.4, "f1": 0.5, "support": 5}
    )


def test_classes_agree_with_scikit_learn():
    guessed, gold = np.random.default_rng(0).integers(4, size=(2, 60))
    assert hf_pretrain.load_metric("classification").compute(predictions=guessed, references=gold) == pytest.approx(
        {
            "accuracy": sklearn.accuracy_score(gold, guessed),
            "f1": sklearn.f1_score(gold, guessed, average="macro"),
            "matthews_correlation": sklearn.matthews_corrcoef(gold, guessed),
        }
    )


def test_correlations_agree_with_scipy():
    guessed, gold = np.random.default_rng(0).integers(9, size=(2, 60)) / 2
    figures = hf_pretrain.load_metric("regression").compute(predictions=guessed, references=gold)
    expected = stats.pearsonr(guessed, gold).statistic, stats.spearmanr(guessed, gold).statistic
    assert (figures["pearson"], figures["spearmanr"]) == pytest.approx(expected)


def test_a_metric_serves_a_users_own_trainer(tmp_path):
    metric = hf_pretrain.load_metric("classification")

    def compute_metrics(output):
        return metric.compute(predictions=output.predictions.argmax(-1), references=output.label_ids)

    model = tiny_model("word2vec", "AutoModelForSequenceClassification")
    rows = [{"input_ids": [7, 8], "labels": label} for label in (0, 0, 0, 1)]
    trainer = Trainer(model, TrainingArguments(tmp_path, use_cpu=True), compute_metrics=compute_metrics)
    guess = model(torch.tensor([[7, 8]])).logits.argmax().item()
    assert trainer.evaluate(rows)["eval_accuracy"] == [0.75, 0.25][guess]


def test_constant_predictions_have_no_correlation():
    assert ClassMetric().compute(predictions=list("aaaa"), references=list("abab"))["matthews_correlation"] == 0
    assert NumberMetric().compute(predictions=[1.0] * 3, references=[1, 2, 3])["pearson"] == 0


def test_fractions_are_not_rounded_when_the_labels_are_whole():
    figures = NumberMetric().compute(predictions=[0.1, 0.2, 0.9], references=[1, 2, 3])
    assert figures["pearson"] == pytest.approx(np.corrcoef([0.1, 0.2, 0.9], [1, 2, 3])[0, 1])
    assert figures["spearmanr"] == pytest.approx(1)


def test_the_interval_of_an_accuracy_is_the_binomial_one():
    low, high = interval(ClassMetric().resampled("accuracy", ["a"] * 800 + ["b"] * 200, ["a"] * 1000), 0.8, 1000, 0)
    margin = 1.96 * (0.8 * 0.2 / 1000) ** 0.5
    assert (low, high) == pytest.approx((0.8 - margin, 0.8 + margin), abs=0.004)


def test_several_labels_agree_with_scikit_learn():
    guessed, gold = np.random.default_rng(0).random((2, 60, 4)) < 0.4
    names = [[[str(i) for i in np.flatnonzero(row)] for row in side] for side in (guessed, gold)]
    figures = MultiLabelMetric().compute(predictions=names[0], references=names[1])
    assert figures["f1"] == pytest.approx(sklearn.f1_score(gold, guessed, average="micro"))
    assert figures["f1_macro"] == pytest.approx(sklearn.f1_score(gold, guessed, average="macro"))
    assert figures["accuracy"] == pytest.approx((gold == guessed).all(1).mean())


def test_entities_agree_with_seqeval():
    rng = random.Random(0)
    guessed, gold = ([rng.choices(["O", "B-A", "I-A", "B-B", "I-B"], k=9) for _ in range(50)] for _ in range(2))
    figures = TagMetric().compute(predictions=guessed, references=gold, by_entity=True)
    expected = [score(gold, guessed) for score in (seqeval.precision_score, seqeval.recall_score, seqeval.f1_score)]
    assert [figures[name] for name in ("precision", "recall", "f1")] == pytest.approx(expected)


@pytest.mark.parametrize(
    "tags",
    [
        "B-PER I-PER I-PER B-PER O B-LOC",
        "I-PER I-PER I-PER B-PER O I-LOC",
        "B-PER I-PER E-PER S-PER O S-LOC",
        "B-PER M-PER E-PER S-PER O S-LOC",
        "B_PER I_PER L_PER U_PER o U_LOC",
    ],
)
def test_every_scheme_gives_the_same_entities(tags):
    assert entities(tags.split()) == {("PER", 0, 2), ("PER", 3, 3), ("LOC", 5, 5)}


def test_tags_with_no_scheme_are_scored_by_word():
    figures = TagMetric().compute(predictions=[["NOUN", "VERB"], ["NOUN"] * 3], references=[["NOUN"] * 2, ["NOUN"] * 3])
    assert figures["accuracy"] == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("guess", "answers", "scores"),
    [
        ("The Eiffel tower!", ["eiffel Tower"], (1, 1)),
        ("an ant, a thesis", ["ant thesis"], (1, 1)),
        ("in Paris", ["Paris France", "near Paris in spring"], (0, 2 / 3)),
        ("北京", ["北京大学"], (0, 2 / 3)),
        ("《北京大学》。", ["北京大学"], (1, 1)),
        ("1998年", ["1998年5月"], (0, 2 / 3)),
        ("35亿", ["3.5亿"], (0, 1 / 2)),
        ("约50%", ["50%左右"], (0, 4 / 7)),
        ("", [], (1, 1)),
        ("Paris", [], (0, 0)),
        ("", ["Paris"], (0, 0)),
    ],
)
def test_answers(guess, answers, scores):
    assert answer_scores(guess, answers, are_chinese([answers])) == pytest.approx(scores)


def test_one_scorer_serves_a_whole_data_set():
    def exact(predictions, references):
        return AnswerMetric().compute(predictions=predictions, references=references)["exact_match"]

    assert exact(["《Halo》", "北京", "the end"], [["Halo"], ["北京"], ["end"]]) == 2 / 3
    assert exact(["the 道", *"abcd"], [["道"], *map(list, "abcd")]) == 1


def test_questions_with_and_without_an_answer_are_shown_apart():
    figures = AnswerMetric().compute(predictions=["x", "", "y"], references=[["x"], [], []])
    assert figures["f1"] == pytest.approx(2 / 3)
    assert AnswerMetric().per_class(["x", "", "y"], [["x"], [], []])["has none"] == {
        "exact_match": 0.5,
        "f1": 0.5,
        "support": 2,
    }
