"""A stock checkpoint as the start of a run: what may be set, how it is loaded, and a head for one that has none."""

import copy
import math
import tempfile
from pathlib import Path

import torch
import transformers
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from hf_pretrain.messages import UserError, log
from hf_pretrain.models import FAMILIES
from hf_pretrain.pretraining.families import stock_objective
from hf_pretrain.pretraining.stock import StockObjective
from hf_pretrain.text.store import TokenStore
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import RunArguments, build_arguments
from hf_pretrain.training.batches import ShuffledBatches
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.model_kinds import kind_of
from hf_pretrain.training.recipe import Recipe, Section, Settings
from hf_pretrain.training.trainer import RunTrainer

_HEAD_RATE, _MOST_HEAD_STEPS = 3e-3, 300
_HEAD_SHARE = 0.25  # of training.max_minutes, at most
_OF_THE_RUN = ("use_cpu", "threads", "bf16", "fp16", "seed", "disable_tqdm", "per_device_train_batch_size")


def wrong_recipe(checkpoint: Checkpoint, config: PreTrainedConfig, recipe: Recipe) -> UserError:
    objective = stock_objective(config)
    return UserError(
        f"{checkpoint} is a {objective.kind} language model, which the recipe {recipe.name} does not continue. "
        f"Use `pretrain {objective.family}`."
    )


def stock_config(
    checkpoint: Checkpoint, earlier: PreTrainedConfig, recipe: Recipe, overrides: Settings
) -> PreTrainedConfig:
    """Return the config to train under: the checkpoint's, with no dropout, and with the settings of its objective."""
    objective = stock_objective(earlier)
    ours = FAMILIES[objective.family].config_class
    if getattr(earlier, "quantization_config", None):
        raise UserError(
            f"{checkpoint} is quantised, and cannot be trained. Start from the model that it was made from."
        )
    if recipe.sections["model"]["model_type"] != ours.model_type:
        raise wrong_recipe(checkpoint, earlier, recipe)
    dropouts = _dropouts(earlier)
    for setting in overrides:
        if setting.startswith("model.") and setting.removeprefix("model.") not in {*objective.settings, *dropouts}:
            offered = ", ".join(f"model.{name}" for name in [*objective.settings, *dropouts])
            raise UserError(f"A stock model keeps its form, so {setting} cannot be set. It takes {offered}.")

    def given(names: Section, schema: type[PreTrainedConfig]) -> Section:
        chosen = {f"model.{name}": value for name, value in recipe.sections["model"].items() if name in names}
        return checkpoints.read_model_settings(Recipe.of(recipe.name, chosen), schema)

    settings = objective.settings | given(objective.settings, ours)
    checkpoints.build_config(ours, settings | {"unigram_bias": True})  # which checks them
    asked = {name: rate for name, rate in dropouts.items() if f"model.{name}" in overrides}
    rates = dict.fromkeys(dropouts, 0.0) | given(asked, type(earlier))
    if wrong := [name for name, rate in rates.items() if not 0 <= (rate or 0) < 1]:
        raise UserError(f"model.{wrong[0]} must be at least 0 and below 1, not {rates[wrong[0]]}.")
    config = copy.deepcopy(earlier)
    config.update(settings | rates)
    return config


def stock_model_section(config: PreTrainedConfig) -> Section:
    """Return the `model` section of the recipe that gives `config` from its checkpoint."""
    objective = stock_objective(config)
    settings = {name: getattr(config, name) for name in objective.settings}
    return {"model_type": FAMILIES[objective.family].config_class.model_type, **settings, **_dropouts(config)}


def _dropouts(config: PreTrainedConfig) -> Section:
    """Find the rates of dropout, under each architecture's own names. Those of the task heads are not the run's."""
    return {
        name: rate
        for name, rate in checkpoints.resolved_model_settings(config).items()
        if ("dropout" in name or name.endswith("pdrop"))
        and not any(head in name for head in ("classif", "qa_", "summary", "pooler"))
        and type(rate) in (int, float)
    }


def longest_input(config: PreTrainedConfig) -> int | None:
    """Return the most tokens that a stock model reads. RoBERTa and its kin count from after the padding's id."""
    positions = getattr(config.get_text_config(), "max_position_embeddings", None)
    if positions is None or positions < 0:
        return None
    with torch.device("meta"), checkpoints.quiet_transformers():
        model = getattr(transformers, stock_objective(config).auto_class).from_config(copy.deepcopy(config))
    for name, table in model.named_modules():
        if name.endswith("position_embeddings") and getattr(table, "padding_idx", None) is not None:
            return positions - table.padding_idx - 1
    return positions


def load_stock(checkpoint: Checkpoint, config: PreTrainedConfig) -> tuple[PreTrainedModel, bool]:
    """Load a checkpoint as a language model, and tell whether its head is new."""
    architecture, auto_class = (config.architectures or [""])[0], stock_objective(config).auto_class
    if architecture.endswith("ForPreTraining") and kind_of(architecture).auto_class == auto_class:
        auto_class = "AutoModelForPreTraining"  # BERT's, with the next-sentence head, which stays as it is
    model, lacking = checkpoints.load_with_gaps(auto_class, checkpoint, config)
    checkpoints.require_sound(model, lacking, checkpoint, new_head=True)
    if getattr(model.base_model, "pooler", True) is None:  # a masked model has none, but fine-tuning starts from it
        whole, gaps = checkpoints.load_with_gaps("AutoModel", checkpoint, config)
        for name, module in whole.named_children():
            if name.startswith("pooler") and not gaps:
                setattr(model.base_model, name, module.requires_grad_(False))
    # The layers have been built without dropout. What is saved has the checkpoint's again, for fine-tuning.
    earlier = _dropouts(checkpoints.load_config(checkpoint))
    model.config.update({name: earlier[name] for name, rate in _dropouts(config).items() if not rate})
    in_body = set(model.base_model.parameters())
    return model, any(name in lacking and weight not in in_body for name, weight in model.named_parameters())


def fit_head(objective: StockObjective, store: TokenStore, arguments: RunArguments, tokens: float) -> float:
    """Train a new head with the body frozen, which its first gradients would harm. Returns the seconds taken.

    Args:
        objective: The run's, which holds the model.
        store: The text to train on.
        arguments: The run's.
        tokens: How many the run will read, which the head needs no more than.
    """
    log.info("The model has no language-model head, so one is fitted first, with the body as it is.")
    model, size = objective.model, arguments.per_device_train_batch_size
    layer, log_counts = model.get_output_embeddings(), objective.log_counts
    assert log_counts is not None
    if isinstance(layer, nn.Linear) and layer.bias is not None and layer.bias.shape == log_counts.shape:
        layer.bias.data.copy_(log_counts - log_counts.mean())
    settings = {name: getattr(arguments, name) for name in _OF_THE_RUN} | objective.training_defaults(model.config)
    settings |= {
        "learning_rate": _HEAD_RATE,
        "warmup_steps": 0.1,
        "max_steps": min(math.ceil(tokens / size / objective.max_length), _MOST_HEAD_STEPS),
        "max_minutes": arguments.max_minutes and _HEAD_SHARE * arguments.max_minutes,
        "save_minutes": math.inf,
    }
    body = [weight.requires_grad_(False) for weight in model.base_model.parameters() if weight.requires_grad]
    batches = ShuffledBatches(objective.examples(store), objective.run_collator(), size, arguments.seed + 1)
    with tempfile.TemporaryDirectory() as scratch:
        trainer = RunTrainer(
            model, objective.tokenizer, build_arguments(settings, Path(scratch)), batches, objective, None
        )
        seconds = trainer.run(None)["seconds"]
    for weight in body:
        weight.requires_grad_(True)
    return seconds
