"""Opening a checkpoint with the codec that its head needs."""

from typing import Any

from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.encoding.codec import Codec
from hf_pretrain.encoding.kinds import TASKS, task_of
from hf_pretrain.encoding.sentence_encoders import read_encoder
from hf_pretrain.encoding.sequence import EmbeddingCodec
from hf_pretrain.messages import UserError
from hf_pretrain.tasks.settings import TRAINING_ONLY, TaskSettings
from hf_pretrain.training.arguments import inference_device
from hf_pretrain.training.checkpoint import Checkpoint, load_config, load_model, load_tokenizer
from hf_pretrain.training.recipe import Recipe, Settings


def codec_for(
    config: PreTrainedConfig, tokenizer: PreTrainedTokenizerFast, recipe: Recipe, checkpoint: Checkpoint | None = None
) -> Codec[Any]:
    """Only the files of its `checkpoint` tell that a model is a sentence encoder."""
    given = recipe.read("data", TaskSettings, without=("task", *TRAINING_ONLY))
    if (name := task_of(config)) is None:
        encoder = None if checkpoint is None else read_encoder(checkpoint)
        return EmbeddingCodec(
            TaskSettings(**given), encoder.adapt(tokenizer) if encoder else tokenizer, config, encoder
        )
    kind = TASKS[name]
    remembered = _remembered(config)
    if TASKS.get(remembered.get("task", "")) != kind:
        remembered = {"task": name}  # what it remembers is from before someone gave it another head
    task = kind.task.from_config(TaskSettings(**remembered | given), config)
    return kind.codec(task, tokenizer, config)


def _remembered(config: PreTrainedConfig) -> dict[str, Any]:
    stored = {f"data.{name}": value for name, value in getattr(config, "hfp_data", {}).items()}
    try:
        Recipe.of("config", stored).read("data", TaskSettings)
    except UserError as error:
        raise UserError(f"The hfp_data in the checkpoint's config.json does not fit this release. {error}") from None
    return dict(getattr(config, "hfp_data", {}))


def open_checkpoint(checkpoint: Checkpoint, settings: Settings | None) -> tuple[Codec[Any], PreTrainedModel]:
    recipe = Recipe.of("inference", settings or {})
    device = inference_device(recipe)
    codec = codec_for(load_config(checkpoint), load_tokenizer(checkpoint), recipe, checkpoint)
    return codec, load_model(codec.auto_class, checkpoint, codec.config).to(device)
