"""The numba kernels against autograd, and their random draws and counts against plain Python."""

import copy
import itertools
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import WIDTH, assert_same_weights, model_and_tokenizer, scrambled, tiny_model

from hf_pretrain.pretraining.glove import STRIPES, Cooccurrences, GloveKernel
from hf_pretrain.pretraining.kernels.glove import CELL
from hf_pretrain.pretraining.kernels.word2vec import Sampling, alias_table, draw
from hf_pretrain.pretraining.standalone import train_tokenizer
from hf_pretrain.pretraining.word2vec import Subsampling, Word2VecKernel
from hf_pretrain.text.corpus import Boundary, Corpus
from hf_pretrain.text.store import encode_corpus

WIDTHS = [WIDTH, 23]  # one whole SIMD vector, and 16 + 4 + 2 + 1


def arguments(threads=1):
    return SimpleNamespace(seed=0, threads=threads, per_device_train_batch_size=8)


@pytest.fixture(scope="module")
def store(corpus_file):
    return encode_corpus(Corpus(corpus_file), train_tokenizer(corpus_file, settings={"tokenizer.kind": "closed"}))[0]


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("objective", ["negative_sampling", "hierarchical_softmax"])
@pytest.mark.parametrize(("architecture", "pooling"), [("skipgram", "mean"), ("cbow", "mean"), ("cbow", "sum")])
def test_word2vec_steps_equal_sgd_on_each_centre_in_turn(store, architecture, pooling, objective, width):
    fields = {"architecture": architecture, "context_pooling": pooling, "objective": objective, "hidden_size": width}
    model = scrambled(tiny_model("word2vec", window=3, negatives=2, **fields))
    model.set_token_counts(torch.from_numpy(store.counts))
    start, reference, rate = copy.deepcopy(model), copy.deepcopy(model), 0.05
    words, reach = torch.tensor([7, 12, 9, 30, 7, 21, 15, 8]), torch.tensor([3, 1, 2, 3, 1, 2, 3, 1])
    negatives = torch.tensor([[16 + i, 9] for i in range(8)])  # the word 9 draws itself once
    windows = np.int32([(max(i - far, 0), min(i + far + 1, 8)) for i, far in enumerate(reach.tolist())])

    optimizer, expected_loss = torch.optim.SGD(reference.parameters(), lr=rate), 0
    for centre, (first, end) in enumerate(windows):
        loss = reference(words[None], reach=reach[None], negatives=negatives[None]).token_losses[0, centre]
        optimizer.zero_grad()
        loss.backward()
        if (architecture, pooling) == ("cbow", "mean"):  # each word of the context gets the mean's whole gradient
            reference.backbone.embeddings.weight.grad *= end - first - 1
        optimizer.step()
        expected_loss += loss.item()

    kernel = Word2VecKernel(model, store, 32, arguments(), None)
    loss = kernel.train_on(words.int().numpy(), windows, negatives.int().numpy(), rate)
    assert loss == pytest.approx(expected_loss, rel=2e-3)  # the kernel's logarithm is a polynomial
    for found, expected, first in zip(model.parameters(), reference.parameters(), start.parameters(), strict=True):
        assert (found - expected).abs().max() < 0.005 * (expected - first).abs().max()


@pytest.mark.parametrize("width", WIDTHS)
def test_glove_steps_equal_adagrad_on_each_cell_in_turn(store, width):
    model = scrambled(tiny_model("glove", hidden_size=width, x_max=10, alpha=0.6))
    reference, rate = copy.deepcopy(model), 0.2
    cells = [(7, 9, 0.25), (9, 7, 3.0), (12, 12, 10.0), (7, 8, 250.0), (30, 9, 40.0)]
    optimizer = torch.optim.Adagrad(reference.parameters(), lr=1, initial_accumulator_value=1 / rate**2)
    expected_loss = 0
    for cell in cells * 2:
        word, context, count = (torch.tensor([value]) for value in cell)
        loss = reference(word, context, labels=count).loss
        optimizer.zero_grad()
        (loss / 2).backward()
        optimizer.step()
        expected_loss += loss.item()

    kernel, memory = GloveKernel(model, Cooccurrences(store, 2, 100), arguments()), {}
    tile = np.array([(i, j, np.log(count)) for i, j, count in cells], CELL)
    assert sum(kernel.train_on([tile], rate, memory) for _ in range(2)) == pytest.approx(expected_loss, rel=1e-5)
    assert_same_weights(model, reference, atol=1e-5)


def drawn(keep, noise=(1, 1, 1, 1), shrink_windows=True, line=50, continues=(0, 0, 0, 0)):
    """100,000 tokens, `position % 4`, in lines of `line` and blocks of 1,000."""
    tokens, boundaries = np.arange(100_000, dtype=np.int32) % 4, np.full(100_000, Boundary.SENTENCE, np.uint8)
    boundaries[::line] = Boundary.LINE
    tokens.flags.writeable = boundaries.flags.writeable = False  # as a store's are, which spares compiling again
    sampling = Sampling(
        np.float32(keep), np.array(continues, bool), 0.25, *alias_table(np.float64(noise)), 5, shrink_windows, 3
    )
    return draw(tokens, boundaries, np.arange(0, 100_000, 1000), 1000, sampling, np.uint64(1))


def test_words_survive_and_negatives_are_drawn_as_often_as_asked():
    words, _, negatives = drawn(keep=[1, 0.5, 0.1, 0], noise=[0, 1, 3, 16])
    np.testing.assert_allclose(np.bincount(words, minlength=4) / 25_000, [1, 0.5, 0.1, 0], rtol=0.05)
    np.testing.assert_allclose(np.bincount(negatives.ravel()) / negatives.size, [0, 0.05, 0.15, 0.8], rtol=0.05)
    assert negatives.shape == (len(words), 3)


def test_the_first_piece_of_a_word_is_thinned_too():
    words, _, _ = drawn(keep=[1, 0.8, 0.5, 1], continues=[0, 0, 1, 1])
    np.testing.assert_allclose(np.bincount(words) / 25_000, [1, 0.8 * 0.25, 0.5, 1], rtol=0.05)


def test_marks_numbers_and_pieces_are_thinned_but_words_and_rare_marks_are_not():
    text = ["cats , 1998 chase"] * 1000 + [f"cats{letter} ;" for letter in "abcdefghij"]
    tokenizer = train_tokenizer(iter(text), settings={"tokenizer.kind": "word_first"})
    model = tiny_model("word2vec", vocab_size=len(tokenizer), subsample=0, fragment_share=0.1)
    model.set_token_counts(torch.from_numpy(encode_corpus(Corpus(iter(text)), tokenizer)[0].counts))
    ids = tokenizer("cats , 1998 catsa ;", add_special_tokens=False)["input_ids"]
    assert tokenizer.convert_ids_to_tokens(ids)[3:5] == ["cats", "##a"]
    assert Subsampling.of(model, tokenizer).chances(np.array(ids)) == pytest.approx([1, 0.1, 0.1, 0.1, 1, 1])


def test_windows_stop_at_the_end_of_a_line():
    _, windows, _ = drawn(keep=[1] * 4, shrink_windows=False, line=20)
    assert windows.tolist() == [[max(i - 5, i // 20 * 20), min(i + 6, i // 20 * 20 + 20)] for i in range(100_000)]


def test_shrunken_windows_reach_each_distance_equally_often():
    _, windows, _ = drawn(keep=[1] * 4)
    centres = np.array([i for i in range(100_000) if 5 <= i % 50 < 45])
    before, after = centres - windows[centres, 0], windows[centres, 1] - 1 - centres
    assert np.array_equal(before, after)
    np.testing.assert_allclose(np.bincount(before) / len(centres), [0] + [0.2] * 5, rtol=0.05)


@pytest.fixture(scope="module")
def varied_lines():
    """More word types than there are stripes."""
    rng = np.random.default_rng(0)
    return [" ".join(f"w{n % 150}" for n in rng.zipf(1.2, rng.integers(1, 30))) * bool(i % 7) for i in range(300)]


@pytest.mark.parametrize("window", [1, 4])
def test_cooccurrences_equal_a_naive_count(varied_lines, window):
    tokenizer, expected = train_tokenizer(iter(varied_lines), settings={"tokenizer.kind": "closed"}), Counter()
    assert len(tokenizer) > STRIPES
    for line in tokenizer(varied_lines, add_special_tokens=False)["input_ids"]:
        for i, j in itertools.permutations(range(len(line)), 2):
            if abs(i - j) <= window:
                expected[line[i], line[j]] += 1 / abs(i - j)
    cells = Cooccurrences(encode_corpus(Corpus(iter(varied_lines)), tokenizer)[0], window, 100)
    assert len(cells) == len(expected)
    assert {(cell["input_ids"], cell["context_ids"]): cell["labels"] for cell in cells} == pytest.approx(expected)


def test_a_pass_of_glove_meets_each_cell_once_and_threads_change_nothing(varied_lines, monkeypatch):
    monkeypatch.setattr("hf_pretrain.pretraining.glove._CELLS_WORTH_THREADS", 0)
    model, tokenizer = model_and_tokenizer("glove", iter(varied_lines))
    cells = Cooccurrences(encode_corpus(Corpus(iter(varied_lines)), tokenizer)[0], 4, 100)
    models = [model, copy.deepcopy(model)]
    for threads, each in enumerate(models, 1):
        kernel, memory, met = GloveKernel(each, cells, arguments(threads)), {}, []
        update = kernel.update
        kernel.update = lambda tile, *rest, met=met, update=update: met.append(tile) or update(tile, *rest)
        assert sum(kernel.step(0, index, 0.05, memory)[1] for index in range(len(kernel))) == len(cells)
        assert sorted(np.concatenate(met).tolist()) == sorted(np.concatenate(cells.stripes).tolist())
    assert_same_weights(*models)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_pass_of_word2vec_meets_each_token_once_in_a_new_order(store, threads):
    kernel = Word2VecKernel(tiny_model("word2vec", subsample=0), store, 32, arguments(threads), None)
    epochs = []
    kernel.train_on = lambda words, *_: epochs[-1].extend(words.tolist()) or 0.0
    for epoch in range(2):
        epochs.append([])
        assert sum(kernel.step(epoch, index, 0.0, {})[1] for index in range(len(kernel))) == len(store)
    assert epochs[0] != epochs[1]
    assert sorted(epochs[0]) == sorted(epochs[1]) == sorted(store.tokens.tolist())
