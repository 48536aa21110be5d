"""From a recipe and its overrides to all that a pre-training run is to do. Nothing here reads text or writes a file."""

import copy
import dataclasses
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any

import torch
from transformers import AutoModelForPreTraining, PreTrainedConfig

from hf_pretrain.messages import UserError, log, suggest
from hf_pretrain.models import CLASSES, FAMILIES, family_of
from hf_pretrain.models.base import HEAD_FIELDS
from hf_pretrain.models.head_base import TaskHead
from hf_pretrain.models.layer_transformer import TransformerConfig
from hf_pretrain.pretraining import initial_vectors, sizing
from hf_pretrain.pretraining.continuing import with_gentle_rates
from hf_pretrain.pretraining.embedding_recipe import is_embedding, with_embedding_defaults
from hf_pretrain.pretraining.families import objective_for
from hf_pretrain.pretraining.objective import Objective
from hf_pretrain.pretraining.settings import CorpusSettings
from hf_pretrain.pretraining.stock_start import longest_input, stock_config, stock_model_section
from hf_pretrain.pretraining.whole_text import WholeText, whole_text_objective
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.tokenizer import TokenizerSettings
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training import migrations, resuming
from hf_pretrain.training.arguments import RunArguments, read_training, resolved_training
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.output import flatten
from hf_pretrain.training.recipe import EMBEDDING, Recipe, Section, Settings, built_in_recipes

_WIDEST_KERNEL = 4096  # a kernel's code grows with its width
_WIDE, _WIDE_BATCH_TOKENS = 512, 1024  # such a stock model takes seconds a step, and gains from more of them


@dataclass(frozen=True)
class Plan:
    """Two things wait for the corpus: the vocabulary and, if `chooses_size`, the model's depth and width."""

    name: str  # the recipe's
    objective: type[Objective]
    config: PreTrainedConfig  # if `chooses_size`, of the smallest size
    model_settings: Mapping[str, object]  # the fields of `config` that the recipe sets
    chooses_size: bool
    chooses_dropout: bool  # as a built-in Transformer does, unless the user sets it
    inherits_next_sentence: bool  # whether that task comes with the checkpoint, without the user's asking for it
    tokenizer: TokenizerSettings
    data: CorpusSettings
    training: Mapping[str, Any]  # fields of `RunArguments`: the recipe's over the objective's, without the machine's
    tokenizer_from: Checkpoint | None
    start_from: Checkpoint | None

    @property
    def is_stock(self) -> bool:
        return family_of(self.config) is None

    @property
    def is_published(self) -> bool:
        """Whether the model trains as its paper's did, with none of our choices."""
        return self.is_stock or self.config.paper_heads

    def config_at(self, size: sizing.Size, changes: Mapping[str, object]) -> PreTrainedConfig:
        """Return the config of a new model. `size` counts only if the plan chooses it."""
        if self.chooses_size:
            return checkpoints.build_config(type(self.config), {**self.model_settings, **size.fields, **changes})
        config = copy.deepcopy(self.config)
        config.update(dict(changes))
        return config

    def training_at(self, size: sizing.Size) -> Section:
        """Return what `build_arguments` takes. A Transformer's batch follows its size, unless the recipe sets it."""
        defaults: Section = {"ddp_find_unused_parameters": False}
        if self.is_stock or isinstance(self.config, TransformerConfig):
            is_wide = self.is_stock and self.config.get_text_config().hidden_size >= _WIDE
            tokens = _WIDE_BATCH_TOKENS if is_wide else size.batch_tokens
            defaults["per_device_train_batch_size"] = max(1, tokens // self.data.max_length)
        return defaults | dict(self.training)

    def identity(self, corpus: Corpus, valid: Corpus | None) -> dict[str, object]:
        """Return what tells this run from another, for `OutputFolder`."""
        sections = {
            "model": model_section(self.config),
            "tokenizer": asdict(self.tokenizer),
            "data": self.data_section(),
            "training": dict(self.training),
        }
        if source := self.training.get("initial_vectors"):
            sections["training"]["initial_vectors"] = initial_vectors.fingerprint(source)
        return flatten(sections) | {
            "given.size": not self.chooses_size,
            "--data": corpus.fingerprint,
            "--valid": None if valid is None else valid.fingerprint,
            "--tokenizer": _fingerprint(self.tokenizer_from),
            "--from": _fingerprint(self.start_from),
        }

    def resolved_recipe(self, config: PreTrainedConfig, arguments: RunArguments) -> dict[str, Section]:
        """Return every setting of the run that trained a model of `config` under `arguments`, for recipe.yaml."""
        model = model_section(self.config if self.is_stock else config)  # whose saved dropout is not the run's
        if self.inherits_next_sentence:  # a recipe that named it would ask for it
            del model["next_sentence"]
        recipe = {"model": model, "tokenizer": self.tokenizer_section(), "data": self.data_section()}
        return recipe | {"training": resolved_training(arguments, self.training)}

    def data_section(self) -> dict[str, object]:
        return asdict(self.data) | ({"task": EMBEDDING} if issubclass(self.objective, WholeText) else {})

    def tokenizer_section(self) -> Section:
        """Return the tokenizer's settings that take effect. Few do on a tokenizer that is trained already."""
        settings = asdict(self.tokenizer)
        if self.tokenizer_from is None and self.start_from is None:
            return settings
        names = ["add_words", "min_count"] if self.tokenizer.add_words else ["add_words"]
        return {name: settings[name] for name in names}


def model_section(config: PreTrainedConfig) -> Section:
    if family_of(config) is None:
        return stock_model_section(config)
    return {"model_type": config.model_type, **checkpoints.resolved_model_settings(config)}


def _fingerprint(checkpoint: Checkpoint | None) -> str | None:
    return None if checkpoint is None else checkpoints.checkpoint_fingerprint(checkpoint)


def recipe_for(
    name: str | os.PathLike[str],
    output: Path,
    overwrite: bool,
    start_from: Checkpoint | None,
    settings: Settings | None,
) -> Recipe:
    """Return the recipe that a run follows, before the user's `settings` are laid over it.

    The built-in recipes improve, but a run in `output` goes on under the one that it began with.
    """
    today = Recipe.load(name)
    if embeds := is_embedding(today):
        today = with_embedding_defaults(today, start_from, settings)
    if str(name) not in built_in_recipes():
        return today
    has_work = output.is_dir() and bool(resuming.checkpoints(output) or (output / "config.json").exists())
    run = migrations.read_run(output) if has_work and not overwrite else None
    if run is None:
        return today if start_from is None or embeds else with_gentle_rates(today, start_from, settings)
    begun = run.defaults.get("recipe", {})
    return Recipe(**begun) if begun.get("name") == today.name else today


def resolve(
    written: Recipe,
    overrides: Settings | None = None,
    tokenizer_from: Checkpoint | None = None,
    start_from: Checkpoint | None = None,
) -> Plan:
    """Make the plan, and refuse whatever would otherwise be ignored, or fail after the corpus has been prepared."""
    overrides = overrides or {}
    recipe = written.overridden(overrides)
    if tokenizer_from is not None:
        tokenizer_from = checkpoints.as_checkpoint(tokenizer_from)
    if start_from is not None:
        start_from = checkpoints.as_checkpoint(start_from)

    config_class = _config_class(recipe)
    earlier = None if start_from is None else checkpoints.load_config(start_from)
    is_stock = earlier is not None and family_of(earlier) is None
    model_settings = (
        {} if is_stock else checkpoints.read_model_settings(recipe.without("model.model_type"), config_class)
    )
    smallest = sizing.SIZES[0].fields if issubclass(config_class, TransformerConfig) else {}
    has_a_new_table = start_from is None and model_settings.get("token_input") != "characters"
    if not has_a_new_table and "training.initial_vectors" not in overrides:
        recipe = recipe.without("training.initial_vectors")
    if start_from is None:
        config = checkpoints.build_config(config_class, smallest | model_settings)
        chooses_size = bool(smallest) and smallest.keys().isdisjoint(model_settings)
    elif is_stock:
        config, chooses_size = stock_config(start_from, earlier, recipe, overrides), False
    else:
        config, chooses_size = _continued_config(start_from, earlier, recipe, model_settings, overrides), False

    objective = objective_for(config)
    if is_embedding(written):
        objective, recipe = whole_text_objective(config), recipe.without("data.task")
    tokenizer = TokenizerSettings(**objective.tokenizer_defaults(config) | recipe.read("tokenizer", TokenizerSettings))
    is_new_and_built_in = bool(smallest) and start_from is None and recipe.name in built_in_recipes()
    asks_for_next_sentence = "model.next_sentence" in overrides or (
        model_settings.get("next_sentence") and recipe.name not in built_in_recipes()
    )
    has_next_sentence = start_from is not None and getattr(config, "next_sentence", False)
    data = CorpusSettings(**recipe.read("data", CorpusSettings))
    if is_stock:
        data = data.within(longest_input(config), insists="data.max_length" in overrides)
    training = objective.training_defaults(config) | read_training(recipe)
    if training.get("kernels"):
        training.setdefault("use_cpu", True)
    plan = Plan(
        name=recipe.name,
        objective=objective,
        config=config,
        model_settings=MappingProxyType(model_settings),
        chooses_size=chooses_size,
        chooses_dropout=is_new_and_built_in and model_settings.get("dropout") == 0 and "model.dropout" not in overrides,
        inherits_next_sentence=has_next_sentence and not asks_for_next_sentence,
        tokenizer=tokenizer,
        data=data,
        training=MappingProxyType(training),
        tokenizer_from=tokenizer_from,
        start_from=start_from,
    )
    _check_tokenizer(plan, overrides)
    plan.data.check_fits(config)
    _check_training(plan.training, config)
    _check_initial_vectors(plan)
    return plan


def _config_class(recipe: Recipe) -> type[PreTrainedConfig]:
    classes = {backbone.config_class.model_type: backbone.config_class for backbone in FAMILIES.values()}
    model_type = recipe.sections["model"].get("model_type")
    if model_type is None:
        raise UserError(f"{recipe.name} sets no model.model_type, so it is not a pre-training recipe. Try `finetune`.")
    if str(model_type) not in classes:
        raise UserError(f"There is no model.model_type {model_type}. {suggest(str(model_type), classes)}")
    return classes[model_type]


def _continued_config(
    checkpoint: Checkpoint, earlier: PreTrainedConfig, recipe: Recipe, model_settings: Section, overrides: Settings
) -> PreTrainedConfig:
    """Return the checkpoint's config, changed by the overrides but not by the rest of the recipe."""
    model_type = recipe.sections["model"]["model_type"]
    if earlier.model_type != model_type:
        raise UserError(
            f"{checkpoint} is an {earlier.model_type} model, but the recipe {recipe.name} is for {model_type}."
        )
    kept = {field.name: getattr(earlier, field.name) for field in dataclasses.fields(earlier)}
    if issubclass(CLASSES.get((earlier.architectures or [""])[0], object), TaskHead):
        usual = type(earlier)()  # what fine-tuning chose for a task's head goes with that head
        kept |= {name: getattr(usual, name) for name in HEAD_FIELDS}
    changes = {name: value for name, value in model_settings.items() if f"model.{name}" in overrides}
    fields = kept | changes
    unused = [f"model.{name}" for name, value in model_settings.items() if value != fields[name]]
    if unused:
        log.info(f"The checkpoint's {', '.join(unused)} stay as they are, not as in the recipe. --set changes them.")
    config = checkpoints.build_config(type(earlier), fields)
    if _shapes(config) != _shapes(earlier):
        changed = ", ".join(f"model.{name}" for name, value in changes.items() if value != kept[name])
        raise UserError(f"The weights of {checkpoint} do not fit the new {changed}. Keep the checkpoint's own.")
    return config


def _shapes(config: PreTrainedConfig) -> dict[str, torch.Size]:
    """List the weights that a config calls for, but for the next-sentence task's, which may be added or dropped."""
    with torch.device("meta"):
        weights = AutoModelForPreTraining.from_config(config).named_parameters()
    return {name: weight.shape for name, weight in weights if not name.startswith(("pooler.", "next_sentence."))}


def _check_tokenizer(plan: Plan, overrides: Settings) -> None:
    if plan.tokenizer_from is not None and plan.start_from is not None:
        raise UserError("A checkpoint keeps its own tokenizer. Leave out --tokenizer; tokenizer.add_words extends it.")
    if plan.tokenizer.add_words and plan.start_from is None:
        raise UserError("tokenizer.add_words extends the vocabulary of a checkpoint, so it needs --from.")
    for setting in overrides:
        section, _, key = setting.partition(".")
        if section == "tokenizer" and key not in plan.tokenizer_section():
            raise UserError(f"{setting} cannot change a tokenizer that is trained already. Leave the setting out.")


def _check_initial_vectors(plan: Plan) -> None:
    if (source := plan.training.get("initial_vectors")) is None:
        return
    if plan.start_from is not None:
        raise UserError("With --from, the table is the checkpoint's. Leave out training.initial_vectors.")
    if getattr(plan.config, "token_input", None) == "characters":
        raise UserError("An ELMo that reads characters has no table. Leave out training.initial_vectors.")
    if source != initial_vectors.SKIPGRAM:
        initial_vectors.require_source(source)


def _check_training(training: Mapping[str, Any], config: PreTrainedConfig) -> None:
    checkpointing = training.get("activation_checkpointing") or training.get("gradient_checkpointing")
    if checkpointing and family_of(config) not in ("bert", "gpt", None):
        raise UserError("training.activation_checkpointing is for BERT and GPT. Leave it out.")
    for name in ("freeze_backbone", "fit_head", "head_learning_rate"):
        if training.get(name):
            raise UserError(f"training.{name} is for fine-tuning. Leave it out.")
    if not training.get("kernels"):
        return
    if not training["use_cpu"]:
        raise UserError("The kernels run on the CPU. To train on a device, set training.kernels=false as well.")
    if config.hidden_size > _WIDEST_KERNEL:
        raise UserError(f"The kernels take a model.hidden_size up to {_WIDEST_KERNEL}. Set training.kernels=false.")
    for name in ("weight_decay", "embedding_learning_rate", "muon_learning_rate", "data_seed"):
        if training.get(name):
            raise UserError(f"The kernels have no training.{name}. To use it, set training.kernels=false.")
