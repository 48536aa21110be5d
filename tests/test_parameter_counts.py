"""The published sizes have exactly as many parameters as the stock classes."""

import importlib
from pathlib import Path

import pytest


def test_our_counts_equal_stocks_and_come_near_the_authors(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    rows = list(importlib.import_module("parameter_counts").counts())
    assert sum(ours == stock for _, ours, stock in rows) == len(rows) - 1  # ELMo has no stock class
    for model, ours, _ in rows:
        assert model.millions is None or ours / 1e6 == pytest.approx(model.millions, rel=0.012), model.name
