"""Shuffling without holding the order, and choosing a size."""

import itertools
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from hf_pretrain import pretrain
from hf_pretrain.pretraining import sizing
from hf_pretrain.training import schedule
from hf_pretrain.training.batches import ShuffledBatches, pad, shuffled


@pytest.mark.parametrize("count", [1, 2, 3, 15, 16, 17, 1000, 4097])
def test_the_parts_of_a_shuffle_make_a_permutation(count):
    parts = [shuffled(count, slice(start, start + 100), 7, 0) for start in range(0, count, 100)]
    assert sorted(np.concatenate(parts)) == list(range(count))


def test_a_shuffle_puts_anything_anywhere_and_parts_neighbours():
    firsts = Counter(shuffled(10, slice(1), seed)[0] for seed in range(2000))
    assert all(150 < firsts[value] < 250 for value in range(10))
    order = shuffled(10**12, slice(5000), 0)
    assert abs(np.corrcoef(order[:-1], order[1:])[0, 1]) < 0.05
    assert order.mean() == pytest.approx(5e11, rel=0.05)


@pytest.mark.parametrize("lengths", [None, [1] * 50], ids=["any", "of like length"])
def test_each_epoch_has_every_example_once_and_in_new_company(lengths):
    batches = ShuffledBatches([{"input_ids": [n]} for n in range(50)], lambda rows: pad(rows, 0), 8, 0, lengths)

    def company(epoch):
        batches.epoch = epoch
        return {frozenset(batches[i]["inputs"]["input_ids"].flatten().tolist()) for i in range(len(batches))}

    first, second = company(0), company(1)
    assert sorted(itertools.chain(*first)) == sorted(itertools.chain(*second)) == list(range(50))
    assert not first & second
    assert company(0) == first


def test_the_size_grows_with_the_budget_and_is_held_back_by_little_text_or_few_steps():
    endless = float("inf")
    grown = [sizing.largest_within(10.0**power, endless, endless) for power in np.arange(10, 19, 0.1)]
    assert list(dict.fromkeys(grown)) == sizing.SIZES
    assert sizing.largest_within(1e18, 1e6, endless) == sizing.largest_within(1e18, endless, 100) == sizing.SIZES[0]


def test_a_chosen_size_is_recorded_and_outlasts_an_interruption(corpus_file, tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "SIZES", [sizing.Size(1, 8, 64), sizing.Size(2, 8, 128), sizing.Size(9, 64, 64)])
    monkeypatch.setattr(sizing, "matmul_flops", lambda *_: 1e12)
    ticks = itertools.chain(range(8), iter(lambda: 1 / 0, None))
    monkeypatch.setattr(schedule, "time", SimpleNamespace(monotonic=ticks.__next__))
    settings = {"training.max_minutes": 0.2, "training.save_steps": 5, "data.max_length": 32, "training.use_cpu": True}
    with pytest.raises(ZeroDivisionError):
        pretrain("gpt", corpus_file, tmp_path, settings=settings)
    monkeypatch.setattr(sizing, "matmul_flops", lambda *_: 1)
    monkeypatch.setattr(schedule, "time", SimpleNamespace(monotonic=itertools.count().__next__))
    assert pretrain("gpt", corpus_file, tmp_path, settings=settings)["steps"] == 12
    recipe = yaml.safe_load((tmp_path / "recipe.yaml").read_text())
    assert (recipe["model"]["num_hidden_layers"], recipe["model"]["hidden_size"]) == (2, 8)
    assert recipe["training"]["per_device_train_batch_size"] == 4
