"""The schedule, the optimiser and the order of batches."""

from types import SimpleNamespace

import pytest
import torch
from support import tiny_model
from transformers import get_scheduler

from hf_pretrain.training import schedule
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.batches import ShuffledBatches, pad
from hf_pretrain.training.optimizers import MuonWithAdamW, parameter_groups


def sgd():
    return torch.optim.SGD([torch.zeros(1)], lr=2.0)


def rates(scheduler, count):
    found = []
    for _ in range(count):
        found.append(scheduler.optimizer.param_groups[0]["lr"])
        scheduler.optimizer.step()
        scheduler.step()
    return found


@pytest.mark.parametrize("shape", ["linear", "cosine", "constant_with_warmup"])
@pytest.mark.parametrize(("steps", "max_minutes"), [(20, None), (10**9, 1)], ids=["by steps", "by the clock"])
def test_the_schedule_has_the_stock_shape(shape, steps, max_minutes, monkeypatch, tmp_path):
    monkeypatch.setattr(schedule, "time", SimpleNamespace(monotonic=iter(range(0, 99, 3)).__next__))
    arguments = RunArguments(tmp_path, lr_scheduler_type=shape, warmup_steps=0.2, max_minutes=max_minutes)
    ours = schedule.Schedule(sgd(), arguments, steps)
    ours.start_clock()
    found, expected = rates(ours, 20), rates(get_scheduler(shape, sgd(), 4, 20), 20)
    assert found[1:] == pytest.approx(expected[1:])
    assert 0 < found[0] < found[1]  # the stock schedule wastes its first step
    assert ours.progress == 1


def test_tables_and_the_backbones_matrices_have_rates_of_their_own(tmp_path):
    model = tiny_model("gpt-laptop", num_hidden_layers=1)
    arguments = RunArguments(
        tmp_path, learning_rate=1, embedding_learning_rate=2, muon_learning_rate=3, weight_decay=0.1
    )
    groups = parameter_groups(model, arguments, decayed={"lm_head.weight"})
    found = {
        id(weight): (group["lr"], group["muon"], group["weight_decay"])
        for group in groups
        for weight in group["params"]
    }
    matrices = ("attention.qkv", "attention.output", "expand", "contract")
    expected = {f"backbone.blocks.0.{name}.weight": (3, True, 0) for name in matrices}
    expected |= {"backbone.embeddings.weight": (2, False, 0), "lm_head.weight": (1, False, 0.1)}
    for name, weight in model.named_parameters():
        assert found[id(weight)] == expected.get(name, (1, False, 0)), name


def test_muon_and_adamw_step_as_torchs_own_do():
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in [(8, 24), (8, 24), (24, 8), (5,)]]
    ours, theirs = ([weight.clone().requires_grad_() for weight in start] for _ in range(2))
    groups = [{"params": ours[:3], "muon": True, "lr": 0.02}, {"params": ours[3:], "muon": False}]
    optimizers = [
        MuonWithAdamW(groups, torch.float32, lr=0.01, weight_decay=0.1),
        torch.optim.Muon(theirs[:3], lr=0.02, momentum=0.9, weight_decay=0.1),
        torch.optim.AdamW(theirs[3:], lr=0.01, weight_decay=0.1),
    ]
    for _ in range(4):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for mine, other, first in zip(ours, theirs, start, strict=True):
        assert (mine - other).norm() < 0.03 * (other - first).norm()  # torch's works in bfloat16


@pytest.mark.parametrize("by_length", [False, True])
def test_each_epoch_has_every_example_once_in_an_order_of_its_own(by_length):
    examples = [{"input_ids": [number] * (1 + number % 9)} for number in range(103)]
    lengths = [len(example["input_ids"]) for example in examples]
    batches = ShuffledBatches(examples, lambda rows: pad(rows, 0), 4, 0, lengths if by_length else None)
    epochs = []
    for batches.epoch in (0, 1, 0):
        epochs.append([batches[index] for index in range(len(batches))])
    first, second, again = (
        [n for batch in each for n in batch["inputs"]["input_ids"][:, 0].tolist()] for each in epochs
    )
    assert first == again != second
    assert sorted(first) == sorted(second) == list(range(103))
    assert sum(batch["tokens"] for batch in epochs[0]) == sum(lengths)
    assert (sum(batch["inputs"]["input_ids"].numel() for batch in epochs[0]) < 1.1 * sum(lengths)) == by_length
