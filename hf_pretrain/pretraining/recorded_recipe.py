"""The built-in recipes improve, but a run goes on under the one that it began with."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from hf_pretrain.pretraining.continuing import with_gentle_rates
from hf_pretrain.storage import read_json
from hf_pretrain.training import resuming
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.recipe import Recipe, Settings, built_in_recipes

# Runs of format 1 do not record their recipe. These are the `training` sections that have changed since.
_TRANSFORMER = {"learning_rate": 0.01, "embedding_learning_rate": 0.05, "muon_learning_rate": 0.02}
_TRANSFORMER |= {"adam_beta1": 0.8, "adam_beta2": 0.99, "warmup_steps": 0.03}
_FORMAT_1_TRAINING: dict[str, dict[str, Any]] = {
    "bert": _TRANSFORMER,
    "gpt": _TRANSFORMER,
    "nnlm": {"per_device_train_batch_size": 32, "learning_rate": 4e-3, "embedding_learning_rate": 1e-2}
    | {"weight_decay": 0.02, "warmup_steps": 0.02},
    "elmo": {"per_device_train_batch_size": 16, "learning_rate": 5e-3, "embedding_learning_rate": 3e-2}
    | {"muon_learning_rate": 0.02, "adam_beta2": 0.99, "warmup_steps": 0.02},
}


def recipe_for(
    name: str | os.PathLike[str],
    output: Path,
    overwrite: bool,
    start_from: Checkpoint | None,
    settings: Settings | None,
) -> Recipe:
    """Find the recipe that a run follows, before the user's `settings` are laid over it."""
    today = Recipe.load(name)
    if str(name) not in built_in_recipes():
        return today
    has_work = output.is_dir() and bool(resuming.checkpoints(output) or (output / "config.json").exists())
    record = read_json(output / "run.json") if has_work and not overwrite else None
    if record is None:
        return today if start_from is None else with_gentle_rates(today, start_from, settings)
    if (begun := record.get("defaults", {}).get("recipe")) is not None:
        return Recipe(**begun) if begun["name"] == today.name else today
    training = _FORMAT_1_TRAINING.get(today.name, today.sections["training"])
    return dataclasses.replace(today, sections=today.sections | {"training": training})
