"""What the records of earlier formats mean today. No other file knows an earlier format.

Format 1 recorded no defaults, and format 2 not how a run chose its rows and classes. Both had sentences for keys.
Results, recipes and baselines have only gained keys, so they are read as they are.
"""

import math
import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from hf_pretrain import storage
from hf_pretrain.models import family_of
from hf_pretrain.models.base import HEAD_FIELDS
from hf_pretrain.training import processes
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.recipe import Recipe, Section, Settings

_RENAMED_KEYS = {
    r"the given (.+)": r"given.\1",
    r"whether the size is given": "given.size",
    r"the (\w+) data": r"rows.\1",
    r"the pre-training's (.+)": r"pretraining.\1",
    r"the number of processes": "processes",
    r"the command": "command",
}
# The `training` sections of format 1's built-in recipes, where they have changed since.
_TRANSFORMER = {"learning_rate": 0.01, "embedding_learning_rate": 0.05, "muon_learning_rate": 0.02}
_TRANSFORMER |= {"adam_beta1": 0.8, "adam_beta2": 0.99, "warmup_steps": 0.03}
_FORMAT_1_TRAINING = {
    "bert": _TRANSFORMER,
    "gpt": _TRANSFORMER,
    "nnlm": {"per_device_train_batch_size": 32, "learning_rate": 4e-3, "embedding_learning_rate": 1e-2}
    | {"weight_decay": 0.02, "warmup_steps": 0.02},
    "elmo": {"per_device_train_batch_size": 16, "learning_rate": 5e-3, "embedding_learning_rate": 3e-2}
    | {"muon_learning_rate": 0.02, "adam_beta2": 0.99, "warmup_steps": 0.02},
}
_FORMAT_1_EPOCHS = {"word2vec": 5.0, "glove": 15.0}  # which now follow from the corpus


@dataclass
class RunRecord:
    """What a run.json holds, in today's terms."""

    identity: dict[str, object]  # the settings, and hashes of the inputs
    defaults: dict[str, Section]  # what the run chose for itself, by section
    written_in: int  # the format
    implied: list[str] = field(default_factory=list)  # keys of `identity` that the user may not have given


def read_record(path: Path) -> dict[str, Any] | None:
    """Return the object in a stored JSON file, or None if there is none. A newer format is refused."""
    if (content := storage.read_json(path)) is not None:
        storage.require_readable(content.get("format_version", 1), path)
    return content


def read_run(folder: Path) -> RunRecord | None:
    """Return the record of the run in a folder, upgraded to today's format, or None if there is none."""
    if (stored := read_record(folder / "run.json")) is None:
        return None
    identity = {_renamed(key): value for key, value in stored.get("identity", {}).items()}
    run = RunRecord(identity, stored.get("defaults", {}), stored.get("format_version", 1))
    if run.written_in < 3:
        upgrade = _upgrade_pretraining if "model.model_type" in identity else _upgrade_finetuning
        upgrade(run)
    return run


def _renamed(key: str) -> str:
    for old, new in _RENAMED_KEYS.items():
        if match := re.fullmatch(old, key):
            return match.expand(new)
    return key


def _upgrade_pretraining(run: RunRecord) -> None:
    run.defaults.setdefault("objective", {"drops_next_sentence": False})
    if run.identity.get("--from"):  # a checkpoint of format 1 passed on its head's fields, which pre-training ignores
        for name in HEAD_FIELDS:
            run.identity.pop(f"model.{name}", None)
    if run.written_in > 1:
        return
    family = str(run.identity["model.model_type"]).removeprefix("hfp_")
    recipe = Recipe.load(family)
    training = _FORMAT_1_TRAINING.get(family, recipe.sections["training"])
    recipe = replace(recipe, sections=recipe.sections | {"training": training})
    run.defaults |= {"recipe": asdict(recipe), "model": {}, "training": {}}
    if (epochs := _FORMAT_1_EPOCHS.get(family)) and run.identity.get("training.num_train_epochs") == epochs:
        run.defaults["training"] = {"num_train_epochs": epochs}
        run.implied.append("training.num_train_epochs")


def _upgrade_finetuning(run: RunRecord) -> None:
    if run.written_in == 1:
        run.defaults["model"] = {}
        reads_tokens = run.identity.get("data.task") == "qa" or run.identity.get("training.freeze_backbone")
        if reads_tokens and run.identity.get("given.model.task_encoder"):  # as ELMo had it by default
            run.defaults["model"] = {"task_encoder": True}
            run.implied.append("given.model.task_encoder")
    # Format 1 is also known by its lack of `calibrate`, if a later release has resumed the run and recorded it.
    if run.written_in == 1 or "calibrate" not in run.defaults.get("training", ["calibrate"]):
        run.defaults["optimizer"] = {"holds_frozen_tables": True}


def split_rule(folder: Path, classes: Collection[str]) -> Section:
    """Return how the run in a folder chose its rows and classes, as fields of `Eligibility`; none for a new run.

    Args:
        folder: The run's output folder.
        classes: The class names in its training rows, as they are spelt there.
    """
    run = read_run(folder)
    if run is None or all(path.name in ("run.json", ".lock") for path in folder.iterdir()):
        return {}
    if run.written_in >= 3:
        return run.defaults.get("split", {})
    # Whole numbers lost any zeros after a comma or a point, and -1 beside 0, 1 and 2 meant no label.
    plain = {name: re.sub(r"^(-?\d+)[.,]0+$", r"\1", name) for name in classes}
    numbers = set(plain.values())
    are_whole = all(re.fullmatch(r"-?\d+", number) for number in numbers)
    label_map = {name: number for name, number in plain.items() if are_whole and name != number}
    if {"0", "1", "2"} <= numbers and [number for number in numbers if number.startswith("-")] == ["-1"]:
        label_map |= {name: "" for name, number in plain.items() if number == "-1"}
    return {"by_exact_text": True, "label_map": label_map or None}


def unrecorded_training(
    folder: Path, model: PreTrainedModel, task: str | None, given: Settings, inputs: int
) -> dict[str, float]:
    """Work out the `training` defaults that a fine-tuning began with but did not record; none if it did record them.

    Args:
        folder: The output folder of a run that is being resumed.
        model: The model as that run started from it.
        task: The kind of task.
        given: The `training` settings that the user gave.
        inputs: The number of training inputs.
    """
    if (run := read_run(folder)) is None or run.written_in > 1:
        return {}
    width = model.config.get_text_config().hidden_size
    is_narrow = width < 512
    is_transformer = family_of(model.config) in ("bert", "gpt", None)
    if not is_transformer:
        rate = 8e-3 if task == "tagging" and is_narrow else 2e-3
        steps, max_epochs = 1500, 12
    elif is_narrow:
        rate = 3e-4
        if getattr(model.config, "zero_init_outputs", False):
            rate = 4e-3 if task in ("tagging", "qa") else 1e-3
        rate *= min(1, 128 / width) ** 1.3
        steps, max_epochs = (1500, 12) if task == "tagging" else (800, 5)
    else:
        rate = 3e-5 * min(1, 768 / width)
        steps, max_epochs = 1000, 3
    if given.get("freeze_backbone"):
        rate, max_epochs = 2e-3, 12

    defaults = {"per_device_train_batch_size": 32, "warmup_steps": 0.1, "weight_decay": 0.01}
    defaults["learning_rate"] = float(f"{rate:.2g}")
    tables = [module.weight for module in model.base_model.modules() if isinstance(module, nn.Embedding)]
    deviation = max(tables, key=len).std().item()
    if is_narrow and deviation > 0.15 and "learning_rate" not in given and not (is_transformer and task == "qa"):
        defaults["embedding_learning_rate"] = float(f"{max(rate, deviation / 64):.2g}")
    if given.get("max_steps", -1) < 0:
        batches = given.get("gradient_accumulation_steps", 1) * processes.count()
        per_epoch = math.ceil(inputs / batches / given.get("per_device_train_batch_size", 32))
        epochs = min(round(steps / per_epoch), max_epochs)
        defaults["num_train_epochs"] = float(max(2, epochs, math.ceil(100 / per_epoch)))
    return defaults


def hash_of_training_rows(checkpoint: Checkpoint) -> object:
    """Return the hash of a checkpoint's whole training file, which before format 3 was all it recorded of its rows."""
    run = read_run(Path(checkpoint))
    return None if run is None or "--teacher" in run.identity else run.identity.get("rows.train")


def counts_repeats_as_rows(config: PreTrainedConfig) -> bool:
    """Tell whether a head's counts of rows include repeats, so that a bigram of two rows may be of only one."""
    return config.format_version < 3
