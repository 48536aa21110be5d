"""The convex fit reaches scikit-learn's optimum, and finds out which features to trust."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from hf_pretrain.finetuning import convex
from hf_pretrain.finetuning.convex import LINKS, Block, dense_block, fit_linear, fit_with_folds


@pytest.fixture
def features():
    values = np.random.default_rng(0).normal(1, 1, (120, 6)).astype(np.float32)
    return (values - values.mean(0)) / np.sqrt(values.var(0).sum())  # as the fit centres and scales them


def fitted_at_strength_3(features, targets, problem_type, monkeypatch):
    monkeypatch.setattr(convex, "_search", lambda *_: [convex._Part(LINKS[problem_type], np.float32([3]), 1.0)])
    return fit_linear([Block(features, centered=False)], targets.astype(np.float32), LINKS[problem_type]).weights[0]


def test_classes_agree_with_scikit_learn(features, monkeypatch):
    labels = features[:, :3].argmax(1)
    weights = fitted_at_strength_3(features, np.eye(3)[labels], "single_label_classification", monkeypatch)
    expected = LogisticRegression(C=3, fit_intercept=False, tol=1e-8).fit(features, labels).coef_
    np.testing.assert_allclose(weights.T, expected, atol=0.1)


def test_several_labels_agree_with_scikit_learn(features, monkeypatch):
    flags = features[:, :2] > 0.1
    weights = fitted_at_strength_3(features, flags, "multi_label_classification", monkeypatch)
    expected = [LogisticRegression(C=3, fit_intercept=False).fit(features, each).coef_[0] for each in flags.T]
    np.testing.assert_allclose(weights.T, expected, atol=0.1)


def test_numbers_agree_with_scikit_learn(features, monkeypatch):
    values = features @ np.arange(6)
    weights = fitted_at_strength_3(features, values[:, None], "regression", monkeypatch)
    np.testing.assert_allclose(weights[:, 0], Ridge(1 / 3, fit_intercept=False).fit(features, values).coef_, atol=0.05)


def test_a_basis_gives_what_its_features_would():
    random = np.random.default_rng(0)
    values, basis = (sparse.random(*shape, 0.3, "csr", np.float32, random) for shape in ((60, 20), (20, 9)))
    targets = np.eye(3, dtype=np.float32)[random.integers(3, size=60)]
    link = LINKS["single_label_classification"]
    folded, direct = (
        fit_linear([Block(values, basis)], targets, link),
        fit_linear([Block(values @ basis)], targets, link),
    )
    np.testing.assert_allclose(
        values @ folded.weights[0] + folded.bias, values @ basis @ direct.weights[0] + direct.bias, atol=1e-3
    )


@pytest.mark.parametrize("mean", [0, 5])
def test_a_block_of_noise_does_not_drown_a_telling_one(mean):
    random = np.random.default_rng(0)
    telling, noise = random.normal(mean, 1e-3, (600, 2)).astype(np.float32), random.normal(size=(600, 300))
    labels = (telling[:, 0] > telling[:, 1]).astype(int)
    block, scale = dense_block(telling[:200])
    blocks = [block, Block(noise[:200].astype(np.float32)), Block(np.ones((200, 3), np.float32))]
    fit = fit_linear(blocks, np.eye(2, dtype=np.float32)[labels[:200]], LINKS["single_label_classification"])
    logits = telling[200:] @ (fit.weights[0] / scale) + noise[200:] @ fit.weights[1] + fit.bias
    assert (logits.argmax(1) == labels[200:]).mean() > 0.95
    assert not fit.weights[2].any()


def test_with_nothing_to_learn_it_answers_with_the_frequencies():
    targets = np.eye(2, dtype=np.float32)[[0] * 90 + [1] * 10]
    fit = fit_linear([Block(np.ones((100, 4), np.float32))], targets, LINKS["single_label_classification"])
    np.testing.assert_allclose(np.exp(fit.bias), [0.9, 0.1], rtol=1e-5)


def test_a_fold_knows_nothing_of_the_rows_that_it_lacks():
    """Each row is noise, and the only one of its class."""
    block, _ = dense_block(np.random.default_rng(0).normal(size=(16, 200)).astype(np.float32))
    _, folds = fit_with_folds([block], np.eye(16, dtype=np.float32), LINKS["single_label_classification"])
    for held_out, fit in folds:
        outputs = block.outputs(fit.weights[0])[np.ix_(held_out, held_out)]
        assert np.abs(outputs).max() < 0.01
