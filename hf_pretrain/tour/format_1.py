"""A demo that was begun in format 1 goes on as it began: by the clock, and on all the labels."""

from pathlib import Path
from typing import Any

from hf_pretrain.storage import read_json


def has_begun(folder: Path) -> bool:
    return "training.max_minutes" in (read_json(folder / "nnlm" / "run.json") or {}).get("identity", {})


def settings(family: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """For pre-training and for fine-tuning."""
    pretraining: dict[str, Any] = {"training.max_minutes": 0.25, "data.max_length": 64}
    if family in ("word2vec", "glove"):
        pretraining["training.num_train_epochs"] = 30
    return pretraining, {"training.max_minutes": 0.15, "data.max_length": 64, "training.eval_strategy": "no"}
