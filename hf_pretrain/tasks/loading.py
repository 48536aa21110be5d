"""Opening a checkpoint with the task that its head is for."""

from typing import Any

from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.tasks.kinds import TASKS, task_of
from hf_pretrain.tasks.sequence import Embedding
from hf_pretrain.tasks.settings import TRAINING_ONLY, TaskSettings
from hf_pretrain.tasks.task import Predictor
from hf_pretrain.training.arguments import inference_device
from hf_pretrain.training.checkpoint import Checkpoint, load_config, load_model, load_tokenizer
from hf_pretrain.training.recipe import Recipe, Settings


def predictor_for(config: PreTrainedConfig, tokenizer: PreTrainedTokenizerFast, plan: Recipe) -> Predictor[Any]:
    task = task_of(config)
    remembered = getattr(config, "hfp_data", {})
    if task is None or remembered.get("task") not in TASKS or TASKS[remembered["task"]] is not TASKS[task]:
        remembered = {"task": task}  # what it remembers is from before someone gave it another head
    data = TaskSettings(**remembered | plan.read("data", TaskSettings, without=("task", *TRAINING_ONLY)))
    return (Embedding if task is None else TASKS[task])(data, tokenizer, config)


def open_checkpoint(checkpoint: Checkpoint, settings: Settings | None) -> tuple[Predictor[Any], PreTrainedModel]:
    plan = Recipe.of("inference", settings or {})
    device = inference_device(plan)
    predictor = predictor_for(load_config(checkpoint), load_tokenizer(checkpoint), plan)
    return predictor, load_model(predictor.auto_class, checkpoint, predictor.config).to(device)
