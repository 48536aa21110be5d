"""The fused output layer against `F.cross_entropy`."""

import pytest
import torch
import torch.nn.functional as F
from support import WIDTH, scrambled, tiny_model
from torch.testing import assert_close

from hf_pretrain.models import layer_softmax as softmax


def loss_and_gradients(model, hidden, compute):
    loss = compute()
    return [loss, *torch.autograd.grad(3 * loss, [hidden, *model.lm_head.parameters()])]


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("bfloat16", [False, True])
def test_the_sliced_loss_and_its_gradients_equal_cross_entropy(monkeypatch, bias, training, bfloat16):
    monkeypatch.setattr(softmax, "_CPU_LOGITS", 1)  # slices of 256 rows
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


def test_the_sampled_loss_and_its_gradients_follow_the_equation(monkeypatch):
    monkeypatch.setattr(softmax, "_CPU_LOGITS", 1)
    model = scrambled(tiny_model("gpt", output_bias=True, unigram_bias=True, sampled_softmax=12)).train()
    hidden, targets = torch.randn(600, WIDTH, requires_grad=True), torch.randint(40, (600,))
    targets[torch.rand(600) < 0.3] = -100
    sample, log_chances = softmax.sample_tokens(model.lm_head.bias, 11)
    monkeypatch.setattr(softmax, "sample_tokens", lambda *_: (sample, log_chances))
    competes = torch.isin(torch.arange(40), sample) | (torch.arange(40) == targets.clamp(min=0)[:, None])

    def plainly():
        return F.cross_entropy((model.lm_head(hidden) - log_chances).masked_fill(~competes, -torch.inf), targets)

    found = loss_and_gradients(model, hidden, lambda: model.token_loss(hidden, targets, None))
    assert_close(found, loss_and_gradients(model, hidden, plainly))
    assert_close(model.eval().token_loss(hidden, targets, None), F.cross_entropy(model.lm_head(hidden), targets))


def test_a_sampled_token_over_its_chance_counts_once_on_average():
    torch.manual_seed(0)
    log_weights, seen = -torch.arange(1, 31).log(), torch.zeros(30)
    for _ in range(4000):
        sample, log_chances = softmax.sample_tokens(log_weights, 12)
        assert len(set(sample.tolist())) == 12
        seen[sample] += (-log_chances[sample]).exp() / 4000
    assert_close(seen, torch.ones(30), atol=0.12, rtol=0)


def test_training_on_samples_finds_the_true_probabilities():
    model = tiny_model("nnlm", unigram_bias=True, sampled_softmax=10).train()
    truth = 1 / torch.arange(1, 41) / sum(1 / n for n in range(1, 41))
    optimizer = torch.optim.Adam([model.lm_head.bias], lr=0.05)
    for step in range(600):
        optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / 600)
        optimizer.zero_grad()
        model.token_loss(torch.zeros(200, 24), torch.multinomial(truth, 200, replacement=True), None).backward()
        optimizer.step()
    assert F.kl_div(model.lm_head.bias.log_softmax(0), truth, reduction="sum") < 0.01


def test_a_trained_model_learns_the_true_share_of_a_token_that_its_first_text_lacked():
    model = tiny_model("nnlm", unigram_bias=True, sampled_softmax=10).train()
    model.set_token_counts(torch.tensor([0] + [10**9] * 39))
    truth = torch.tensor([0.22] + [0.02] * 39)
    model.set_token_counts(10**4 * truth)
    hidden, optimizer = torch.ones(200, 24), torch.optim.Adam(model.lm_head.parameters())
    for step in range(400):
        optimizer.param_groups[0]["lr"] = 0.02 * (1 - step / 400)
        optimizer.zero_grad()
        model.token_loss(hidden, torch.multinomial(truth, 200, replacement=True), None).backward()
        optimizer.step()
    assert model.lm_head(hidden[0]).softmax(0)[0].item() == pytest.approx(0.22, abs=0.04)
    model.resize_token_embeddings(44)
    assert model.token_loss(hidden, torch.full((200,), 43), None).isfinite()


def test_sampling_is_refused_without_counts_to_draw_by():
    with pytest.raises(Exception, match="sampled_softmax draws tokens by their counts"):
        tiny_model("gpt", sampled_softmax=8, output_bias=True)


def test_with_no_output_bias_the_loss_is_exact_until_there_are_counts_and_then_sampled():
    model = scrambled(tiny_model("gpt", unigram_bias=True, sampled_softmax=20)).train()
    hidden, targets = 0.3 * torch.randn(200, model.config.hidden_size), torch.randint(40, (200,))
    exact = F.cross_entropy(model.lm_head(hidden), targets).item()
    assert model.needs_token_counts
    assert model.token_loss(hidden, targets, None).item() == pytest.approx(exact, rel=1e-5)
    model.set_token_counts(torch.ones(40))
    with_zeros = tiny_model("gpt", unigram_bias=True, sampled_softmax=20, output_bias=True).train()
    with_zeros.lm_head.weight, noise = model.lm_head.weight, torch.rand(40)
    sampled = model.token_loss(hidden, targets, None, noise).item()
    assert exact != sampled == pytest.approx(with_zeros.token_loss(hidden, targets, None, noise).item(), rel=1e-5)
