"""The rates at which a trained model goes on. A built-in recipe's own are for one that starts from nothing."""

from hf_pretrain.pretraining.families import objective_for
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.recipe import Recipe, Settings, checked_settings

_RATES = ("learning_rate", "embedding_learning_rate", "muon_learning_rate")
_SHARE = 0.3  # of a recipe's rates
_LAPTOP_WIDTH = 256  # the widest model that the laptop recipes' rates were chosen for
_PUBLISHED_RATE, _PUBLISHED_WIDTH = 3e-4, 128  # it falls as the model widens, to 5e-5 for BERT-base


def with_gentle_rates(recipe: Recipe, checkpoint: Checkpoint, settings: Settings | None) -> Recipe:
    """Replace a built-in recipe's rates by those that suit the checkpoint.

    Args:
        recipe: The recipe as it is written.
        checkpoint: The trained model that the run starts from.
        settings: What the user lays over the recipe. A `training.learning_rate` there is for all weights that they
            give no other.
    """
    config = checkpoints.load_config(checkpoints.as_checkpoint(checkpoint))
    training = objective_for(config).training_defaults(config) | recipe.sections["training"]
    width = config.get_text_config().hidden_size
    usual = {name: training[name] for name in _RATES if training.get(name)}
    # Our recipes grow large weights, which only large steps move. A published model's are small, and easily ruined.
    has_large_weights = getattr(config, "unigram_bias", False) and not config.paper_heads
    if "training.learning_rate" in checked_settings(settings):
        rates = {}
    elif training.get("kernels") or training.get("optim") == "sgd":  # whose steps shrink with the gradients
        rates = {name: _SHARE * rate for name, rate in usual.items()}
    elif has_large_weights:
        rates = {name: _SHARE * rate * min(1, _LAPTOP_WIDTH / width) for name, rate in usual.items()}
    else:
        rates = {"learning_rate": _PUBLISHED_RATE * min(1, _PUBLISHED_WIDTH / width)}
    for name in _RATES:
        recipe = recipe.without(f"training.{name}")
    return recipe.overridden({f"training.{name}": float(f"{rate:.2g}") for name, rate in rates.items()})
