"""The weighing, the loss, the store and the projection, each against something independent."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.decomposition import PCA
from support import tiny_model

from hf_pretrain.data.readers.examples import TaggedSentence, TextExample
from hf_pretrain.distillation.distillers import ClassDistiller, NumberDistiller, SoftLabels, TagDistiller, fit_blend
from hf_pretrain.distillation.store import ExampleStore
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.regression import Regression
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.training.method import Step
from hf_pretrain.training.word_vectors import principal_components


def labelled(labels):
    return [TextExample("", None, label, "", None) for label in labels]


@pytest.mark.parametrize("truth", [(1.0, 0.2), (0.3, 0.9)])
def test_weighing_finds_the_weights_that_made_the_labels(truth):
    rng = np.random.default_rng(0)
    first, second = 2 * rng.normal(size=(2, 3000, 4))
    classes = list("abcd")
    labels = [rng.choice(classes, p=row) for row in softmax(truth[0] * first + truth[1] * second, axis=1)]
    distiller = ClassDistiller(Classification(TaskSettings(), classes))
    assert fit_blend(distiller, first, second, labelled(labels)) == pytest.approx(truth, abs=0.07)
    assert min(fit_blend(distiller, first[:2], second[:2], labelled(labels[:2]))) > 0.2  # two rows rule out neither


def test_numbers_are_weighed_by_the_inverse_of_their_variance():
    rng = np.random.default_rng(0)
    values = rng.normal(2000, 50, size=(3000, 1))
    first, second = values + rng.normal(0, 10, values.shape), values + rng.normal(0, 20, values.shape)
    distiller = NumberDistiller(Regression(TaskSettings(), ["value"]))
    assert fit_blend(distiller, first, second, labelled(values[:, 0])) == pytest.approx((0.8, 0.2), abs=0.04)


def test_tags_that_open_with_i_are_taught_with_their_b():
    distiller = TagDistiller(Tagging(TaskSettings(), ["B-A", "B-C", "I-A", "I-C", "O"]))
    [row] = distiller.with_canonical_labels(
        [TaggedSentence(list("uvwxyz"), ["I-A", "I-A", "B-A", "I-C", "O", "I-C"], "")]
    )
    assert row.tags == ["B-A", "I-A", "B-A", "B-C", "O", "B-C"]


def test_soft_labels_that_are_certain_give_the_models_own_loss():
    model = tiny_model("bert", "AutoModelForSequenceClassification", num_labels=3)
    inputs, labels = {"input_ids": torch.tensor([[2, 7, 3], [2, 9, 3]])}, torch.tensor([2, 0])
    loss = SoftLabels().loss(model, inputs | {"labels": torch.eye(3)[labels]}, Step(0, None))
    torch.testing.assert_close(loss, model(**inputs, labels=labels).loss)


@pytest.mark.parametrize("seed", range(3))
def test_the_store_returns_what_it_was_given_and_leaves_no_file(seed, tmp_path):
    rng = np.random.default_rng(seed)
    examples = [
        {
            "input_ids": rng.integers(2**31, size=length),
            "spelling_ids": rng.integers(2**31, size=(length, 3)),
            "labels": rng.random(4, np.float32),
            "start_positions": int(rng.integers(length)),
        }
        for length in rng.integers(1, 9, size=20)
    ]
    store = ExampleStore(iter(examples), tmp_path)
    np.testing.assert_equal([store[i] for i in range(len(store))], examples)
    assert np.ndim(store[0]["start_positions"]) == 0
    assert store.lengths == [len(example["input_ids"]) for example in examples]
    del store
    assert not any(tmp_path.iterdir())


def test_the_projection_is_scikit_learns_and_a_wider_one_keeps_every_distance():
    vectors = np.random.default_rng(0).normal(size=(50, 6)) * np.arange(1, 7)
    np.testing.assert_allclose(
        abs(principal_components(vectors, 3)(vectors)), abs(PCA(3).fit_transform(vectors)), atol=1e-4
    )
    wide, centred = principal_components(vectors, 9)(vectors), vectors - vectors.mean(0)
    np.testing.assert_allclose(wide @ wide.T, centred @ centred.T, atol=1e-3)
