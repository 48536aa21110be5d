"""The CRF against an enumeration of every path."""

import itertools

import pytest
import torch

from hf_pretrain.models.base import IGNORED
from hf_pretrain.models.layer_crf import _GAIN, Crf

LABELS = 3
REAL = torch.tensor([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0], [0, 1, 0, 1, 1], [0, 0, 1, 0, 0]]).bool()
GIVEN = torch.tensor([[0, 2, 1, 1, 0], [1, IGNORED, 2, 0, 0], [2, IGNORED, 1, IGNORED, IGNORED], [0, 0, 1, 0, 0]])


def every_path(crf, emissions):
    """The paths [paths, positions] and their log probabilities."""
    paths = torch.tensor(list(itertools.product(range(LABELS), repeat=len(emissions))))
    scores = emissions.double()[torch.arange(len(emissions)), paths].sum(1)
    scores = scores + _GAIN * crf.transitions.double()[paths[:, :-1], paths[:, 1:]].sum(1)
    return paths, scores.log_softmax(0)


@pytest.fixture(params=[1, 200], ids=["unsure", "beyond-exp"])
def case(request):
    torch.manual_seed(0)
    crf = Crf(LABELS)
    torch.nn.init.normal_(crf.transitions, std=0.5)
    return crf, (request.param * torch.randn(*REAL.shape, LABELS)).requires_grad_()


def test_marginals(case):
    crf, emissions = case
    for found, row, real in zip(crf.log_marginals(emissions, REAL), emissions, REAL, strict=True):
        paths, scores = every_path(crf, row[real])
        expected = [[scores[column == label].logsumexp(0).item() for label in range(LABELS)] for column in paths.T]
        torch.testing.assert_close(found[real], torch.tensor(expected), atol=1e-4, rtol=1e-5)


def test_the_loss_and_its_gradients_sum_over_withheld_labels(case):
    crf, emissions = case
    expected = 0
    for row, real, labels in zip(emissions, REAL, GIVEN, strict=True):
        paths, scores = every_path(crf, row[real])
        agree = ((paths == labels[real]) | (labels[real] == IGNORED)).all(1)
        expected = expected - scores[agree].logsumexp(0)
    found = crf.loss(emissions, REAL, GIVEN)
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)
    gradients = [torch.autograd.grad(loss, [emissions, crf.transitions]) for loss in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_a_long_chain_stays_finite_and_exact_in_mixed_precision(case):
    crf, _ = case
    emissions, real = 30 * torch.randn(1, 1000, LABELS), torch.ones(1, 1000, dtype=torch.bool)
    expected = crf.log_marginals(emissions, real)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(crf.log_marginals(emissions, real), expected)
        assert crf.loss(emissions, real, emissions.argmin(-1)).isfinite()
    assert expected.isfinite().all()
