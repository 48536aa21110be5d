"""ONNX Runtime gives torch's answers at shapes that were not traced."""

import onnxruntime
import pytest
import torch
import transformers
from support import approximately, stock_checkpoint

import hf_pretrain
from hf_pretrain.hub.exporting import export_model
from hf_pretrain.messages import UserError

QUESTIONS = ["Who makes honey?", "Who hunts?", "The cats", "Zebras", "Poets write verse."]
PASSAGES = ["The bees make honey. The cows chew grass. The cooks stir soup.", "Owls.", "chase mice", "graze", "Yes"]


@pytest.mark.parametrize(
    ("variant", "auto_class", "output", "changes"),
    [
        ("glove", "AutoModel", "model.onnx", {}),
        ("word2vec", "AutoModelForQuestionAnswering", "model.onnx", {}),
        ("elmo-characters", "AutoModelForSequenceClassification", "folder", {"num_hidden_layers": 1}),
        ("bert-laptop", "AutoModelForTokenClassification", "model.onnx", {"num_hidden_layers": 1}),
        ("gpt", "AutoModel", "model.onnx", {"num_hidden_layers": 1}),
    ],
)
def test_the_graph_matches_torch(variant, auto_class, output, changes, saved, tmp_path):
    checkpoint = saved(variant, auto_class, **changes)
    path = export_model(checkpoint, "onnx", tmp_path / output)
    tokenizer = transformers.AutoTokenizer.from_pretrained(path if path.is_dir() else checkpoint)
    graph = path / "model.onnx" if path.is_dir() else path
    assert b"site-packages" not in graph.read_bytes()
    session = onnxruntime.InferenceSession(graph)
    model = getattr(transformers, auto_class).from_pretrained(checkpoint)
    for texts in ((QUESTIONS, PASSAGES), (["cats"],)):
        found = session.run(None, dict(tokenizer(*texts, padding=True, return_tensors="np")))
        expected = model(**tokenizer(*texts, padding=True, return_tensors="pt"))
        for output, values in zip(session.get_outputs(), found, strict=True):
            torch.testing.assert_close(torch.from_numpy(values), expected[output.name], atol=1e-4, rtol=1e-4)


def test_a_stock_classifier_needs_no_padding_token(pretrained, tmp_path):
    checkpoint = stock_checkpoint("gpt2", pretrained, tmp_path / "gpt2")
    transformers.AutoModelForSequenceClassification.from_pretrained(checkpoint).save_pretrained(checkpoint)
    export = export_model(checkpoint, "onnx", tmp_path / "onnx")
    assert hf_pretrain.load(export)(PASSAGES) == approximately(hf_pretrain.load(checkpoint)(PASSAGES))


def test_a_missing_library_names_its_extra(monkeypatch, tmp_path):
    monkeypatch.setattr("hf_pretrain.training.requirements.find_spec", lambda module: None)
    with pytest.raises(UserError, match=r"hf-pretrain\[onnx\]"):
        export_model(tmp_path, "onnx", tmp_path / "model.onnx")
