"""The training settings of `distill embedding`, for whatever the recipe leaves unset. A task's are fine-tuning's."""

from transformers import PreTrainedModel

from hf_pretrain.finetuning.defaults import epochs_for_steps, width_factor
from hf_pretrain.models.layer_word_table import WordTableConfig
from hf_pretrain.training.recipe import Section

_STEPS, _MOST_EPOCHS = 2200, 10


def embedding_defaults(model: PreTrainedModel, given: Section, inputs: int) -> Section:
    rate = 1e-2 if isinstance(model.config, WordTableConfig) else 1e-3 * width_factor(model.config)
    chosen = {"learning_rate": rate, "warmup_steps": 0.1, "per_device_train_batch_size": 64}
    if given.get("max_steps", -1) < 0:
        chosen["num_train_epochs"] = float(epochs_for_steps(_STEPS, _MOST_EPOCHS, chosen | dict(given), inputs))
    return chosen
