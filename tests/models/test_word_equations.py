"""NNLM, word2vec and GloVe, each held to its equation written out in NumPy loops."""

import numpy as np
import pytest
import torch
from gensim.models import Word2Vec
from support import VOCAB_SIZE, scrambled, tiny_model

TEXT = [7, 12, 9, 30, 7, 21, 15, 8, 33]
COUNTS = torch.from_numpy(np.random.default_rng(0).choice(np.arange(1, 10**4), VOCAB_SIZE, replace=False) ** 2)


def weights(model):
    return {name: value.double().numpy() for name, value in model.state_dict().items()}


def log_sigmoid(x):
    return -np.log1p(np.exp(-x))


@pytest.mark.parametrize("variant", ["nnlm", "nnlm-direct"])
def test_nnlm_is_b_plus_wx_plus_u_tanh_d_plus_hx(variant):
    model = scrambled(tiny_model(variant))
    config, w = model.config, weights(model)
    table, b = w["backbone.embeddings.weight"], w["lm_head.bias"]
    u, direct = np.split(w["lm_head.weight"], [config.intermediate_size], axis=1)
    assert bool(direct.size) == (variant == "nnlm-direct")
    scores = []
    for last in range(len(TEXT)):
        context = range(last - config.order + 2, last + 1)
        x = np.concatenate([table[TEXT[i]] if i >= 0 else np.zeros(config.hidden_size) for i in context])
        y = b + u @ np.tanh(w["lm_transform.bias"] + w["lm_transform.weight"] @ x)
        scores.append(y + direct @ x if direct.size else y)
    loss = np.mean([np.log(np.exp(y).sum()) - y[word] for y, word in zip(scores, TEXT[1:], strict=False)])

    ids = torch.tensor([TEXT])
    np.testing.assert_allclose(model(ids).logits[0].detach(), scores, atol=1e-5)
    assert model(ids, labels=ids).loss.item() == pytest.approx(loss, rel=1e-5)
    assert model.train()(ids, labels=ids).loss.item() == pytest.approx(loss, rel=1e-5)


def path_of(tree, word):
    """The inner nodes above a word, each with the sign of the branch taken."""
    path, link = [], int(tree.leaf_links[word])
    while link >= 0:
        node, branch = divmod(link, 2)
        path.append((node, -1 if branch else 1))
        link = int(tree.node_links[node])
    return path


@pytest.mark.parametrize("objective", ["negative_sampling", "hierarchical_softmax"])
@pytest.mark.parametrize(("architecture", "pooling"), [("skipgram", "mean"), ("cbow", "mean"), ("cbow", "sum")])
def test_word2vec_adds_up_binary_decisions(architecture, pooling, objective):
    fields = {"architecture": architecture, "context_pooling": pooling, "objective": objective}
    model = scrambled(tiny_model("word2vec", window=3, negatives=2, **fields))
    model.set_token_counts(COUNTS)
    inputs, outputs = (weights(model)[name] for name in ("backbone.embeddings.weight", "objective.vectors"))
    reach = [3, 1, 2, 3, 1, 2, 3, 3, 1]
    negatives = [[5 + i, 9] for i in range(len(TEXT))]  # the word 9 draws itself once

    losses = []
    for centre, word in enumerate(TEXT):
        context = [inputs[other] for i, other in enumerate(TEXT) if 0 < abs(i - centre) <= reach[centre]]
        if architecture == "cbow":
            context = [getattr(np, pooling)(context, axis=0)]
        if objective == "negative_sampling":
            decisions = [(word, 1)] + [(noise, -1) for noise in negatives[centre] if noise != word]
        else:
            decisions = path_of(model.objective, word)
        losses.append(-sum(log_sigmoid(sign * outputs[row] @ h) for h in context for row, sign in decisions))

    output = model(torch.tensor([TEXT]), reach=torch.tensor([reach]), negatives=torch.tensor([negatives]))
    np.testing.assert_allclose(output.token_losses[0].detach(), losses, rtol=1e-5)
    assert output.loss.item() == pytest.approx(np.mean(losses), rel=1e-5)


@pytest.mark.parametrize("added", [0, 3, 2 * VOCAB_SIZE + 1, -5])
def test_hierarchical_probabilities_sum_to_one_at_any_size(added):
    model = tiny_model("word2vec-skipgram-tree")
    model.set_token_counts(COUNTS)
    model.resize_token_embeddings(VOCAB_SIZE + added, mean_resizing=False)
    pairs = torch.tensor([[word, 7] for word in range(VOCAB_SIZE + added)])
    assert (-scrambled(model)(pairs).token_losses[:, 0]).exp().sum().item() == pytest.approx(1, abs=1e-5)


@pytest.fixture(scope="module")
def gensim_model():
    model = Word2Vec(vector_size=4, min_count=1, hs=1, negative=5, sample=0.01)
    model.build_vocab_from_freq({str(word): int(count) for word, count in enumerate(COUNTS)})
    return model


def test_huffman_codes_are_as_long_as_gensims(gensim_model):
    model = tiny_model("word2vec-skipgram-tree")
    model.set_token_counts(COUNTS)
    lengths = [len(gensim_model.wv.get_vecattr(str(word), "code")) for word in range(VOCAB_SIZE)]
    assert model.objective(torch.arange(VOCAB_SIZE))[1].abs().sum(1).tolist() == lengths


def test_new_counts_leave_a_trained_tree_alone():
    model = tiny_model("word2vec-skipgram-tree")
    model.set_token_counts(COUNTS)
    paths = [path_of(model.objective, word) for word in range(VOCAB_SIZE)]
    model.set_token_counts(COUNTS.flip(0))
    assert [path_of(model.objective, word) for word in range(VOCAB_SIZE)] == paths


def test_subsampling_keeps_words_as_often_as_gensim(gensim_model):
    model = tiny_model("word2vec", subsample=0.01)
    model.set_token_counts(COUNTS)
    chances = [gensim_model.wv.get_vecattr(str(word), "sample_int") / 2**32 for word in range(VOCAB_SIZE)]
    assert min(chances) < 0.6
    np.testing.assert_allclose(model.keep_probabilities(), chances, rtol=1e-5)


@pytest.mark.parametrize("power", [0, 0.75, 1])
def test_negatives_are_drawn_by_count_to_a_power(power):
    model = tiny_model("word2vec", vocab_size=5, negative_power=power)
    model.set_token_counts(torch.tensor([0, 1, 16, 81, 256]))
    drawn = model.objective(torch.ones(20_000, dtype=torch.long), None)[0][:, 1:]
    expected = np.array([0, *(count**power for count in (1, 16, 81, 256))])
    np.testing.assert_allclose(np.bincount(drawn.flatten()) / drawn.numel(), expected / expected.sum(), atol=0.005)
    assert drawn.min() == 1


def test_glove_is_weighted_least_squares_on_log_counts():
    model = scrambled(tiny_model("glove", x_max=10, alpha=0.6))
    w = weights(model)
    words, contexts = w["backbone.embeddings.weight"], w["backbone.context_embeddings.weight"]
    cells = [(7, 9, 0.25), (9, 7, 3.0), (12, 12, 10.0), (30, 8, 250.0)]
    losses = [
        min(1, (count / 10) ** 0.6)
        * (words[i] @ contexts[j] + w["objective.word"][i] + w["objective.context"][j] - np.log(count)) ** 2
        for i, j, count in cells
    ]
    rows, columns, counts = map(torch.tensor, zip(*cells, strict=True))
    assert model(rows, columns, labels=counts).loss.item() == pytest.approx(np.mean(losses), rel=1e-5)
    vectors = model.base_model(torch.tensor([TEXT])).last_hidden_state[0]
    np.testing.assert_allclose(vectors.detach(), (words + contexts)[TEXT], atol=1e-6)
