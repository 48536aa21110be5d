"""The settings of `pretrain embedding`. Its recipe names none, since they follow the model, and `distill` shares it."""

from hf_pretrain.messages import UserError
from hf_pretrain.models import FAMILIES, family_of
from hf_pretrain.models.layer_word_table import WordTableConfig
from hf_pretrain.pretraining.continuing import with_gentle_rates
from hf_pretrain.pretraining.stock_start import wrong_recipe
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import read_training
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.output import flatten
from hf_pretrain.training.recipe import EMBEDDING, Recipe, Settings

_TABLE = {"model.hidden_size": 128, "data.max_length": 2048, "training.per_device_train_batch_size": 256}
_KERNEL_RATE, _NEW_TABLE_RATE, _TRAINED_TABLE_RATE = 2.0, 0.02, 0.01
_IN_ORDER = {"training.per_device_train_batch_size": 64}


def is_embedding(recipe: Recipe) -> bool:
    return recipe.sections["data"].get("task") == EMBEDDING


def with_embedding_defaults(recipe: Recipe, start_from: Checkpoint | None, settings: Settings | None) -> Recipe:
    """Return the recipe with what it leaves open filled in, for a new word2vec unless another model is named."""
    given = recipe.overridden(settings)
    if start_from is None:
        model_type = given.sections["model"].get("model_type", "hfp_word2vec")
    else:
        config = checkpoints.load_config(checkpoints.as_checkpoint(start_from))
        if family_of(config) is None:
            raise wrong_recipe(start_from, config, recipe)
        model_type = config.model_type
    family = next((name for name, model in FAMILIES.items() if model.config_class.model_type == model_type), None)
    if family is None:
        return recipe  # which the plan refuses, with the nearest name

    training = read_training(given)
    has_a_kernel = family == "word2vec" and start_from is None and not training.get("initial_vectors")
    if training.get("kernels") and not has_a_kernel:
        raise UserError("An embedding's kernel trains a word2vec table from nothing. Set training.kernels=false.")
    usual = Recipe.load(family)
    if issubclass(FAMILIES[family].config_class, WordTableConfig):
        kernels = training.get("kernels", has_a_kernel)
        rate = _KERNEL_RATE if kernels else _TRAINED_TABLE_RATE if start_from else _NEW_TABLE_RATE
        defaults = flatten({"tokenizer": usual.sections["tokenizer"]}) | _TABLE
        defaults |= {"training.kernels": kernels, "training.learning_rate": rate}
    elif start_from is None:
        defaults = flatten(usual.sections) | _IN_ORDER
    else:
        defaults = flatten(with_gentle_rates(usual, start_from, flatten(given.sections)).sections) | _IN_ORDER
        defaults["data.max_length"] = min(128, getattr(config, "max_position_embeddings", 128))
    if start_from is not None:  # whose shape is its own
        defaults = {key: value for key, value in defaults.items() if not key.startswith("model.")}
    return Recipe.of(recipe.name, defaults | {"model.model_type": model_type} | flatten(recipe.sections))
