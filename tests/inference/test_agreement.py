"""`load`, `predict`, `evaluate`, `pipeline()` and ONNX give the same answers to awkward texts, under every head."""

import json
import random

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from datasets import Dataset
from scipy.special import expit, softmax
from support import approximately
from tokenizers import Tokenizer
from toy_tasks import ANIMALS, FILLERS, classification, nli, qa, regression, rows, several, tagging

import hf_pretrain
from hf_pretrain import runtime

LENGTH = 24
AWKWARD = [
    "[SEP] [PAD] [UNK] cats",
    "the [MASK] owls [CLS]",
    "  CATS\tchase\n soup ",
    "zzyzx 中文 🙂 café poets",
    "cats",
]
LONG = " ".join(random.Random(0).choices(FILLERS + ANIMALS, k=40_000))
SETTINGS = {
    "data.max_length": LENGTH,
    "data.valid_share": 0.1,
    "training.max_steps": 10,
    "training.eval_strategy": "no",
}


def graph_outputs(folder, text, pair=None):
    """Run an exported folder on one input, with `tokenizers` alone unless the graph reads spellings."""
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(text, pair, truncation=True)
    encoding = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text, pair)
    assert encoding.ids == inputs["input_ids"]
    assert len(encoding) <= LENGTH
    return encoding, [output[0] for output in session.run(None, {name: [inputs[name]] for name in inputs})]


def check_sequence(tuned, exported, inputs, answers):
    pipeline = transformers.pipeline("text-classification", tuned)
    config = pipeline.model.config
    link = {"regression": np.asarray, "multi_label_classification": expit}.get(config.problem_type, softmax)
    long = (LONG, *inputs[0][1:])
    cut = hf_pretrain.load(tuned, settings={"data.windows": False})(*long)
    for texts, answer in zip([*inputs, long], [*answers, cut], strict=True):
        found = pipeline(dict(zip(("text", "text_pair"), texts, strict=False)), truncation=True, top_k=None)
        scores = {result["label"]: result["score"] for result in found}
        _, [logits, *_] = graph_outputs(exported, *texts)
        assert dict(zip(config.id2label.values(), link(logits), strict=True)) == pytest.approx(
            scores, abs=1e-4, rel=1e-4
        )
        ranked = sorted(scores, key=scores.get, reverse=True)
        if config.problem_type == "multi_label_classification":
            labels = [label for label in ranked if scores[label] > 0.5]
            assert (answer["label"], answer["score"]) == (labels, pytest.approx([*map(scores.get, labels)], abs=1e-4))
        else:
            assert answer["score"] == pytest.approx(scores[ranked[0]], abs=1e-4, rel=1e-4)
            assert config.problem_type == "regression" or answer["label"] == ranked[0]


def check_abstention(model, exported, texts):
    answers = runtime.load(exported)(texts, abstain=0.3)
    assert answers == approximately(model(texts, abstain=0.3))
    assert 0 < sum(answer["label"] is None for answer in answers) < len(texts)
    # With a second text, a table's export runs its graph.
    pairs, settings = (texts, texts[::-1]), {"data.pair": True}
    found, expected = (hf_pretrain.load(each, settings=settings)(*pairs, abstain=0.3) for each in (exported, model))
    assert found == approximately(expected)


def check_tags(tuned, exported, inputs, answers):
    pipeline = transformers.pipeline("token-classification", tuned, ignore_labels=[])
    for (text,), answer in zip(inputs, answers, strict=True):
        tokens = pipeline(text)
        encoding, [logits] = graph_outputs(exported, text)
        assert softmax(logits, -1).max(-1)[1:-1] == pytest.approx([token["score"] for token in tokens], abs=1e-4)
        assert [token["start"] for token in tokens] == [start for start, _ in encoding.offsets[1:-1]]
        by_start = {token["start"]: token for token in reversed(tokens)}
        for entity in answer["entities"]:
            if entity["text"].isalpha() and entity["text"].isascii():
                assert by_start[entity["start"]]["entity"] == f"B-{entity['label']}"
                assert by_start[entity["start"]]["score"] == pytest.approx(entity["score"], abs=1e-4)
    assert any(answer["entities"] for answer in answers)
    assert len(pipeline(LONG)) == len(graph_outputs(exported, LONG)[0]) - 2 == LENGTH - 2


def check_spans(tuned, exported, inputs, answers):
    """transformers has no pipeline for questions, so its Auto classes stand in."""
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(tuned)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tuned)
    for texts, answer in zip(inputs, answers, strict=True):
        encoding, (starts, ends) = graph_outputs(exported, *texts)
        with torch.no_grad():
            output = model(**tokenizer(*texts, return_tensors="pt"))
        np.testing.assert_allclose(softmax(starts), output.start_logits[0].softmax(0), atol=1e-4)
        passage = [i for i, part in enumerate(encoding.sequence_ids) if part == 1]
        _, first, last = max((starts[i] + ends[j], i, j) for i in passage for j in passage if i <= j)
        assert (answer["start"], answer["end"]) == (encoding.offsets[first][0], encoding.offsets[last][1])


HEADS = {
    "classes": ("classification", classification, check_sequence, ["text"], "label"),
    "several": ("classification", several, check_sequence, ["text"], "labels"),
    "number": ("regression", regression, check_sequence, ["text"], "score"),
    "pair": ("nli", nli, check_sequence, ["premise", "hypothesis"], "label"),
    "tags": ("tagging", tagging, check_tags, ["text"], "tags"),
    "span": ("qa", qa, check_spans, ["question", "context"], "answer"),
}


@pytest.mark.parametrize("head", HEADS)
def test_every_way_to_run_a_checkpoint_gives_the_same_answers(head, pretrained, tmp_path):
    recipe, make, check, columns, label = HEADS[head]
    settings = SETTINGS | ({"training.max_steps": 40, "model.crf": False} if head == "tags" else {})
    if head in ("tags", "span"):
        settings["model.task_encoder"] = False  # a loop takes long to export
    elif head != "classes":
        settings["model.tfidf_features"] = False  # and so does this path, which one head is enough to show
    else:
        settings["data.valid_share"] = 0.4  # enough rows to abstain by
    tuned = tmp_path / "tuned"
    hf_pretrain.finetune(recipe, pretrained("word2vec"), tuned, train=rows(make, 60, 0), settings=settings)
    exported = hf_pretrain.export_model(tuned, "onnx", tmp_path / "onnx")

    inputs = [("[SEP]", text)[-len(columns) :] for text in AWKWARD]
    model = hf_pretrain.load(tuned)
    answers = [model(*texts) for texts in inputs]
    check(tuned, exported, inputs, answers)
    if head == "classes":
        check_abstention(model, exported, [*AWKWARD, *rows(make, 10, 1)["text"]])

    ranked = {"top_k": 3} if head not in ("number", "tags") else {}
    more = [*inputs, ("honey", LONG[:2000])[-len(columns) :], ("", " ")[-len(columns) :]]
    more = [list(texts) for texts in zip(*more, strict=True)]
    assert runtime.load(exported)(*more, **ranked) == approximately(model(*more, **ranked))

    if head != "tags":
        inputs.append(("honey", LONG[:2000])[-len(columns) :])
        answers.append(model(*inputs[-1]))
    table = {name: list(texts) for name, texts in zip(columns, zip(*inputs, strict=True), strict=True)}
    key = {"tags": "tags", "span": "answer"}.get(head, "label")
    for found, answer in zip(hf_pretrain.predict(tuned, Dataset.from_dict(table)), answers, strict=True):
        assert found[key] == (pytest.approx(answer[key]) if head == "number" else answer[key])
        assert found.get("score", 0) == pytest.approx(answer.get("score", 0), abs=1e-4, rel=1e-4)

    if head == "tags":
        table = {"tokens": [["[SEP]", "cats", "[PAD]", "poets"] * 20]}
        answers = model(table["tokens"])
    results = hf_pretrain.evaluate(
        exported if head == "pair" else tuned, Dataset.from_dict(table | {label: [answer[key] for answer in answers]})
    )
    perfect = {"number": ("rmse", 0), "tags": ("f1", 1), "span": ("exact_match", 1)}.get(head, ("accuracy", 1))
    assert results["metrics"][perfect[0]] == pytest.approx(perfect[1], abs=1e-3)
    assert results["truncated"] == 0


def test_the_saved_length_does_not_bind_our_own_commands(pretrained, tmp_path):
    train = rows(classification, 20, 0)
    hf_pretrain.finetune("classification", pretrained("word2vec"), tmp_path / "short", train=train, settings=SETTINGS)
    hf_pretrain.load(tmp_path / "short", settings={"data.max_length": 100})
    hf_pretrain.finetune(
        "classification", tmp_path / "short", tmp_path / "more", train=train, settings={"training.max_steps": 1}
    )
    assert json.loads((tmp_path / "more/tokenizer_config.json").read_text())["model_max_length"] == 4096
