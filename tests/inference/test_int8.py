"""In int8, a row's answer is close to float32's, and the same whatever rows are beside it."""

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer, BertConfig, BertModel

from hf_pretrain.hub.onnx_int8 import quantize
from hf_pretrain.hub.write_onnx import write_onnx
from hf_pretrain.inference.int8 import quantized

LENGTHS = [3, 9, 21, 40]


def assert_independent(run, exact):
    """`run` takes token ids and a mask, and gives a vector for each token."""
    ids = torch.randint(5, 20, (len(LENGTHS), max(LENGTHS)), generator=torch.Generator().manual_seed(0))
    mask = (torch.arange(max(LENGTHS)) < torch.tensor(LENGTHS)[:, None]).long()
    together, expected = run(ids, mask), exact(ids, mask).last_hidden_state
    for row, length in enumerate(LENGTHS):
        alone = run(ids[row, None, :length], mask[row, None, :length])[0]
        np.testing.assert_allclose(together[row, :length], alone, atol=1e-5)
        assert 1e-4 < (alone - expected[row, :length]).norm() / alone.norm() < 0.1


@pytest.fixture
def stock():
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 4, "num_attention_heads": 4}
    return BertModel(BertConfig(vocab_size=1000, initializer_range=0.05, **sizes)).eval()


@torch.no_grad()
def test_in_torch(stock):
    model = quantized(stock)
    assert_independent(lambda ids, mask: model(ids, mask).last_hidden_state, stock)


@torch.no_grad()
def test_where_torch_has_no_default_engine(stock, monkeypatch):
    class Unset:
        engine = "none"
        supported_engines = ("qnnpack",)

    engines, usual = torch.backends.quantized, torch.backends.quantized.engine
    if "qnnpack" not in engines.supported_engines:
        pytest.skip("this torch has no qnnpack")
    monkeypatch.setattr(torch.backends, "quantized", unset := Unset())
    quantized(stock)
    engines.engine = unset.engine
    try:
        model = quantized(stock)
        assert_independent(lambda ids, mask: model(ids, mask).last_hidden_state, stock)
    finally:
        engines.engine = usual
    assert unset.engine == "qnnpack"


def test_in_onnx(stock, pretrained, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    path = tmp_path / "model.onnx"
    stock.encoder.layer = stock.encoder.layer[:1]  # each takes seconds to export
    write_onnx(stock, AutoTokenizer.from_pretrained(pretrained("bert")), path)
    quantize(path)
    session = onnxruntime.InferenceSession(path)

    def run(ids, mask):
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": torch.zeros_like(ids)}
        feed = {each.name: inputs[each.name].numpy() for each in session.get_inputs()}
        return torch.from_numpy(session.run(["last_hidden_state"], feed)[0])

    assert_independent(run, stock.requires_grad_(False))
