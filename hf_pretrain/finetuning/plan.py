"""What a fine-tuning run is to do: its recipe and overrides, checked against the checkpoint and typed."""

import copy
import os
from dataclasses import asdict, dataclass

from transformers import PreTrainedConfig

from hf_pretrain.encoding.kinds import TASKS, TaskKind
from hf_pretrain.encoding.sentence_encoders import wrapper_config
from hf_pretrain.finetuning.splits import data_seed
from hf_pretrain.messages import UserError, suggest
from hf_pretrain.models.base import HfpConfig
from hf_pretrain.models.layer_transformer import TransformerConfig
from hf_pretrain.models.sentence_encoder import HfpSentenceEncoderConfig
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.text.tokenizer import TokenizerSettings
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import RunArguments, read_training
from hf_pretrain.training.output import flatten
from hf_pretrain.training.recipe import EMBEDDING, Recipe, Section, Settings

_FIXED_TOKENIZER_SETTINGS = [name for name in asdict(TokenizerSettings()) if name != "segmenter"]
_WRAPPER_KEYS = {"pooling", "normalize", "paper_heads", "tfidf_features", "word_dropout"}


@dataclass(frozen=True)
class FinetuningPlan:
    """`model` and `tokenizer` hold only the user's changes to the checkpoint. The defaults wait for the data."""

    recipe: str
    kind: TaskKind
    config: PreTrainedConfig  # the checkpoint's
    pooling: Section | None  # a sentence encoder's own, if the task pools
    model: Section
    tokenizer: Section
    data: TaskSettings
    training: Section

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

    def identity(self) -> dict[str, object]:
        """Return the settings for run.json. Those under `given` differ from an earlier run's that lacks them."""
        changes = flatten({"model": self.model, "tokenizer": self.tokenizer})
        marked = {f"given.{key}": value for key, value in changes.items()}
        return marked | flatten({"data": asdict(self.data), "training": self.training})


def read_recipe(name: str | os.PathLike[str], settings: Settings | None) -> tuple[Recipe, TaskSettings]:
    recipe = Recipe.load(name, settings)
    return recipe, read_task(recipe)


def read_task(recipe: Recipe) -> TaskSettings:
    if "model_type" in recipe.sections["model"]:
        raise UserError(
            f"{recipe.name} is a pre-training recipe. Use `pretrain`, or a recipe such as `classification`."
        )
    if recipe.sections["data"].get("task") == EMBEDDING:
        raise UserError(f"{recipe.name} has no labels to learn from. Give it to `pretrain`, or to `distill`.")
    if recipe.sections["training"].get("initial_vectors"):
        raise UserError("training.initial_vectors is for `pretrain`. To start from a file of vectors, `import` it.")
    given = recipe.read("data", TaskSettings)
    training = recipe.sections["training"]
    scores_while_training = training.get("eval_strategy", "no") != "no" or training.get("metric_for_best_model")
    if "valid_share" in given or scores_while_training:  # each asks for rows that are held out
        given.setdefault("folds", 0)
    given.pop("trained_columns", None)  # a saved recipe has those of its own run, and this run's data may have others
    return TaskSettings(**given)


def plan_finetuning(
    recipe: Recipe, data: TaskSettings, config: PreTrainedConfig, pooling: Section | None
) -> FinetuningPlan:
    """`config` is that of the checkpoint to start from, and `pooling` is its own if it is a sentence encoder."""
    if data.task is None:
        raise UserError(f"{recipe.name} sets no data.task. {suggest('', TASKS)}")
    training = read_training(recipe)
    if training.get("kernels"):
        raise UserError("training.kernels is for pre-training word2vec and GloVe. Leave it out.")
    # Our own heads take the mean already, but not those of an imported Transformer.
    has_stock_head = not isinstance(config, HfpConfig) or (
        isinstance(config, TransformerConfig) and not config.mean_pooling
    )
    if data.task in ("tagging", "qa") or not has_stock_head:
        pooling = None
    model = _model_settings(recipe, config, wraps=pooling is not None)
    changed_config(config, (pooling or {}) | model)  # which checks the changes
    tokenizer = recipe.read("tokenizer", TokenizerSettings, without=_FIXED_TOKENIZER_SETTINGS)
    return FinetuningPlan(recipe.name, TASKS[data.task], config, pooling, model, tokenizer, data, training)


def _model_settings(recipe: Recipe, config: PreTrainedConfig, wraps: bool) -> Section:
    """A sentence encoder takes the settings of our head around it, beside its own."""
    head = {f"model.{key}": value for key, value in recipe.sections["model"].items() if wraps and key in _WRAPPER_KEYS}
    for setting in head:
        recipe = recipe.without(setting)
    own = checkpoints.read_model_settings(recipe, type(config))
    return own | checkpoints.read_model_settings(Recipe.of(recipe.name, head), HfpSentenceEncoderConfig)


def changed_config(config: PreTrainedConfig, changes: Section) -> PreTrainedConfig:
    """A model that is given a `pooling` becomes the encoder of a wrapper, unless it is to keep `paper_heads`."""
    wrapping_keys = {"pooling"} if isinstance(config, HfpConfig) else _WRAPPER_KEYS
    if changes.keys() & wrapping_keys and not isinstance(config, HfpSentenceEncoderConfig):
        head = {key: value for key, value in changes.items() if key in _WRAPPER_KEYS}
        encoder = changed_config(config, {key: value for key, value in changes.items() if key not in head})
        if not head.get("paper_heads"):
            return wrapper_config(encoder, head)
        return changed_config(encoder, {"paper_heads": True}) if isinstance(encoder, HfpConfig) else encoder
    changed = copy.deepcopy(config)
    with checkpoints.checking_model_settings():
        changed.update(changes)
        if changes and hasattr(changed, "validate"):
            changed.validate()
    return changed
