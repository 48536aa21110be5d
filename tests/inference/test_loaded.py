"""What `load` returns answers as `predict` does, for any shape of input, from any thread."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import transformers
from gensim.models import KeyedVectors
from support import approximately
from toy_tasks import classification, nli, qa, regression, rows, several, tagging

import hf_pretrain
from hf_pretrain import UserError


def inputs_of(make, data):
    if make in (nli, qa):
        return list(zip(*(data[name] for name in data.column_names[:2]), strict=True))
    return list(data["tokens" if make is tagging else "text"])


@pytest.mark.parametrize("make", [classification, several, regression, nli, tagging, qa])
def test_every_way_of_calling_gives_the_lines_of_predict(tuned, make, tmp_path):
    data = rows(make, 12, seed=1)
    expected = approximately(list(hf_pretrain.predict(tuned(make), data)))
    metrics = hf_pretrain.evaluate(tuned(make), data)["metrics"]
    model = hf_pretrain.load(shutil.copytree(tuned(make), tmp_path / "model"))
    shutil.rmtree(tmp_path / "model")  # nothing is loaded again

    inputs, frame = inputs_of(make, data), data.to_pandas()
    assert model(inputs) == model(iter(inputs)) == expected
    assert model(data) == model(frame) == list(hf_pretrain.predict(model, frame)) == expected
    assert model([]) == []
    assert hf_pretrain.evaluate(model, frame)["metrics"] == metrics
    if make in (nli, qa):
        named = dict(zip(data.column_names, inputs[0], strict=False))
        assert [model(*inputs[0]), model(inputs[0]), model(named), model(**named)] == [expected[0]] * 4
        assert model(*map(list, zip(*inputs, strict=True))) == expected
    else:
        assert model(" ".join(inputs[0]) if make is tagging else inputs[0]) == expected[0]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(model, [inputs] * 24)) == [expected] * 24


WRONG = {
    "has no text": (classification, lambda model: model()),
    "No input has a text": (classification, lambda model: model([{"body": "owls"}])),
    "not with bytes": (classification, lambda model: model(b"owls")),
    "Input 2 has float": (classification, lambda model: model(["owls", 1.5])),
    "takes one text, and was given two": (classification, lambda model: model("owls", "poets")),
    "takes two texts": (nli, lambda model: model("owls")),
    "a question and its passage": (qa, lambda model: model(["a", "b", "c"])),
    "Give as many": (nli, lambda model: model(["a", "b"], ["c"])),
    "has int where a text": (tagging, lambda model: model([["owls", 3]])),
    "at least 1": (classification, lambda model: model("owls", top_k=0)),
    "whole number": (classification, lambda model: model("owls", top_k="3")),
    "top_k is for": (regression, lambda model: model("owls", top_k=2)),
    "no argument topk": (classification, lambda model: model("owls", topk=2)),
    "takes no argument topk": (classification, lambda model: model(text="owls", topk=2)),
    "gives no embeddings": (classification, lambda model: model.embed("owls")),
    "not a int": (classification, lambda model: hf_pretrain.load(3)),
    "must be a dictionary": (classification, lambda model: hf_pretrain.evaluate(model, "x", settings=["a=b"])),
    "Cannot read a int": (classification, lambda model: list(hf_pretrain.predict(model, 3))),
    "no large linear layers": (classification, lambda model: hf_pretrain.load(model, int8=True)),
}


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_input_is_a_user_error(message, tuned):
    make, call = WRONG[message]
    with pytest.raises(UserError, match=message):
        call(hf_pretrain.load(tuned(make)))


def test_the_next_best_classes_are_the_pipelines(tuned):
    result = hf_pretrain.load(tuned(nli))("the cats", "dogs chase", top_k=5)
    classify = transformers.pipeline("text-classification", str(tuned(nli)))
    assert result["top_k"] == approximately(classify({"text": "the cats", "text_pair": "dogs chase"}, top_k=5))
    assert result["top_k"][0] == {"label": result["label"], "score": result["score"]}


def test_the_next_best_answers_are_distinct_spans_of_the_passage(tuned):
    passage = "the owls make iron poets " * 3
    model = hf_pretrain.load(tuned(qa), settings={"data.max_length": 16})
    result = model("honey", passage, top_k=6)
    ranked = result.pop("top_k")
    assert result == ranked[0] == model("honey", passage)
    assert len({(each["start"], each["end"]) for each in ranked}) == 6
    assert all(each["answer"] == passage[each["start"] : each["end"]] for each in ranked)


def test_other_functions_take_a_loaded_model_and_a_frame(pretrained, tmp_path):
    backbone = hf_pretrain.load(pretrained("word2vec"))
    frame = rows(classification, 40, seed=0).to_pandas()
    results = hf_pretrain.finetune(
        "classification", backbone, tmp_path, train=frame, settings={"training.max_steps": 2}
    )
    assert (results["base_model"], results["data"]["train"]) == ("word2vec", "the DataFrame")
    assert hf_pretrain.neighbors(backbone, "cats") == hf_pretrain.neighbors(pretrained("word2vec"), "cats")
    renamed = frame.rename(columns={"text": "a"}).assign(b="the poets write")
    found = hf_pretrain.predict(hf_pretrain.load(tmp_path), renamed, settings={"data.text_column": "a"})
    stock = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert list(found) == list(hf_pretrain.predict(stock, frame))


def test_word_vectors_are_gensims(pretrained):
    model = hf_pretrain.load(pretrained("word2vec"))
    keyed = KeyedVectors(model.vectors.shape[1])
    keyed.add_vectors(model.words, model.vectors)
    table = transformers.AutoModel.from_pretrained(pretrained("word2vec")).get_input_embeddings().weight.detach()
    ids = transformers.AutoTokenizer.from_pretrained(pretrained("word2vec")).get_vocab()
    np.testing.assert_array_equal(model["Cats"], table[ids["cats"]])
    for texts in (["cats", "owls"], ("cats", "owls")):
        np.testing.assert_allclose(model.embed(texts), keyed["cats", "owls"])
    assert model.similarity("cats", "owls") == pytest.approx(keyed.similarity("cats", "owls"), abs=1e-5)
    for query in (["cats"], [["cats", "soup"], ["owls"]]):
        assert dict(model.most_similar(*query, topn=3)) == pytest.approx(dict(keyed.most_similar(*query, topn=3)), 1e-4)
    assert ("cats" in model, "catsoup" in model) == (True, False)
    with pytest.raises(KeyError, match="no vector"):
        model["龘"]


def test_int8_is_scored_beside_float32(pretrained, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("hf_pretrain.inference.int8.LEAST_WEIGHTS", 1)
    train, valid = rows(classification, 200, seed=0), rows(classification, 50, seed=1)
    hf_pretrain.finetune(
        "classification",
        pretrained("bert"),
        tmp_path / "run",
        train=train,
        valid=valid,
        settings={"training.max_steps": 40, "training.fit_head": False, "training.learning_rate": 5e-3},
    )
    exact = hf_pretrain.load(tmp_path / "run")
    before = exact(valid)
    results = hf_pretrain.evaluate(exact, valid, int8=True)
    assert results["float32"] == hf_pretrain.evaluate(exact, valid)["metrics"]
    assert results["metrics"]["accuracy"] > 0.9
    rounded = list(hf_pretrain.predict(tmp_path / "run", valid, int8=True))
    assert 0 < max(abs(a["score"] - b["score"]) for a, b in zip(rounded, before, strict=True)) < 0.1
    assert exact(valid) == before
    assert "int8's agreement with float32 is 1.00" in capsys.readouterr().err

    graph = hf_pretrain.export_model(exact, "onnx", tmp_path / "model.onnx", int8=True, data=valid)
    assert b"MatMulInteger" in graph.read_bytes()
    assert "the graph's accuracy is 1.0000, and the checkpoint's is 1.0000" in capsys.readouterr().err
