"""The fused output layer against `F.cross_entropy`."""

import pytest
import torch
import torch.nn.functional as F
from support import WIDTH, scrambled, tiny_model
from torch.testing import assert_close

from hf_pretrain.models import softmax


def loss_and_gradients(model, hidden, compute):
    loss = compute()
    return [loss, *torch.autograd.grad(3 * loss, [hidden, *model.lm_head.parameters()])]


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("bfloat16", [False, True])
def test_the_sliced_loss_and_its_gradients_equal_cross_entropy(monkeypatch, bias, training, bfloat16):
    monkeypatch.setattr(softmax, "_CPU_LOGITS", 1)  # slices of 128 rows
    model = scrambled(tiny_model("gpt", output_bias=bias)).train(training)
    hidden, targets = torch.randn(3, 100, WIDTH, requires_grad=True), torch.randint(40, (3, 100))
    targets[torch.rand(3, 100) < 0.3] = -100
    expected = loss_and_gradients(model, hidden, lambda: F.cross_entropy(model.lm_head(hidden).mT, targets))
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        found = loss_and_gradients(model, hidden, lambda: model.token_loss(hidden, targets, None))
    assert_close(found, expected, **({"atol": 2e-3, "rtol": 1e-2} if bfloat16 else {}))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("variant", ["nnlm", "elmo", "bert", "gpt"])
@pytest.mark.parametrize("length", [1, 4])
def test_a_batch_with_nothing_to_predict_has_no_loss_and_no_gradient(variant, training, length):
    model, ids = tiny_model(variant).train(training), torch.full((2, length), 7)
    loss = model(ids, labels=torch.full_like(ids, -100)).loss
    loss.backward()
    assert loss == 0
    assert not any(weight.grad.any() for weight in model.parameters() if weight.grad is not None)


def test_a_new_output_bias_starts_at_the_unigram_distribution_and_a_trained_one_is_kept():
    model, counts = tiny_model("nnlm", unigram_bias=True), torch.arange(40) ** 2
    model.set_token_counts(counts)
    model.set_token_counts(counts.flip(0))
    assert_close(model.lm_head.bias.softmax(0), (counts + 1) / (counts + 1).sum())
