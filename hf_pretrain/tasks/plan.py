"""What a fine-tuning run is to do: its recipe and overrides, checked against the checkpoint and typed."""

import copy
import os
from dataclasses import asdict, dataclass
from typing import Any

from transformers import PreTrainedConfig

from hf_pretrain.messages import UserError, suggest
from hf_pretrain.tasks import defaults
from hf_pretrain.tasks.kinds import TASKS, TaskKind
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.splitting import data_seed
from hf_pretrain.text.tokenizer import TokenizerSettings
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import RunArguments, read_training
from hf_pretrain.training.output import flatten
from hf_pretrain.training.recipe import Recipe, Settings

_FIXED_TOKENIZER_SETTINGS = [name for name in asdict(TokenizerSettings()) if name != "segmenter"]


@dataclass(frozen=True)
class FinetuningPlan:
    """`model` and `tokenizer` hold only the changes to the checkpoint's own."""

    recipe: str
    kind: TaskKind
    model: dict[str, Any]
    tokenizer: dict[str, Any]
    data: TaskSettings
    training: dict[str, Any]

    @property
    def frozen(self) -> bool:
        return self.training.get("freeze_backbone", False)

    @property
    def seed(self) -> int:
        default: int = RunArguments.seed
        return self.training.get("seed", default)

    @property
    def data_seed(self) -> int:
        return data_seed(self.training)

    def identity(self) -> dict[str, Any]:
        """For run.json. A change to the checkpoint that an earlier run did not make is a difference: it is marked."""
        changes = flatten({"model": self.model, "tokenizer": self.tokenizer})
        marked = {f"the given {key}": value for key, value in changes.items()}
        return marked | flatten({"data": asdict(self.data), "training": self.training})


def read_recipe(name: str | os.PathLike[str], settings: Settings | None) -> tuple[Recipe, TaskSettings]:
    recipe = Recipe.load(name, settings)
    if "model_type" in recipe.sections["model"]:
        raise UserError(
            f"{recipe.name} is a pre-training recipe. Use `pretrain`, or a recipe such as `classification`."
        )
    return recipe, TaskSettings(**recipe.read("data", TaskSettings))


def plan_finetuning(recipe: Recipe, data: TaskSettings, config: PreTrainedConfig) -> FinetuningPlan:
    """`config` is that of the checkpoint to start from."""
    if data.task is None:
        raise UserError(f"{recipe.name} sets no data.task. {suggest('', TASKS)}")
    training = read_training(recipe)
    if training.get("kernels"):
        raise UserError("training.kernels is for pre-training word2vec and GloVe. Leave it out.")
    model = defaults.model_defaults(config, data, training.get("freeze_backbone", False))
    model |= checkpoints.read_model_settings(recipe, type(config))
    changed_config(config, model)  # which checks the changes
    tokenizer = recipe.read("tokenizer", TokenizerSettings, without=_FIXED_TOKENIZER_SETTINGS)
    return FinetuningPlan(recipe.name, TASKS[data.task], model, tokenizer, data, training)


def changed_config(config: PreTrainedConfig, changes: dict[str, Any]) -> PreTrainedConfig:
    changed = copy.deepcopy(config)
    with checkpoints.checking_model_settings():
        changed.update(changes)
        if changes and hasattr(changed, "validate"):
            changed.validate()
    return changed
