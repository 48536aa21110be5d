"""Scoring any checkpoint: a task head on labelled data, a pre-trained model on plain text."""

from typing import Any

from hf_pretrain.pretraining.standalone import evaluate_text
from hf_pretrain.tasks.inference import evaluate_task
from hf_pretrain.tasks.kinds import task_of
from hf_pretrain.text.corpus import Source
from hf_pretrain.training.checkpoint import Checkpoint, load_config
from hf_pretrain.training.recipe import Settings


def evaluate(model: Checkpoint, data: Source, *, settings: Settings | None = None) -> dict[str, Any]:
    """The `metrics` of `model` on `data`; for a task, with the `baseline`, `interval` and `per_class` figures too."""
    return (evaluate_text if task_of(load_config(model)) is None else evaluate_task)(model, data, settings)
