"""The kinds of task, by their name in recipes and by the head that a checkpoint has."""

from typing import Any

from transformers import PreTrainedConfig

from hf_pretrain.tasks.qa import QuestionAnswering
from hf_pretrain.tasks.sequence import Classification, Regression
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.tasks.task import Task
from hf_pretrain.training.card import use_of

TASKS: dict[str, type[Task[Any]]] = {
    "classification": Classification,
    "regression": Regression,
    "nli": Classification,
    "tagging": Tagging,
    "qa": QuestionAnswering,
}
_BY_HUB_NAME = {"text-classification": "classification", "token-classification": "tagging", "question-answering": "qa"}


def task_of(config: PreTrainedConfig) -> str | None:
    """The task that a checkpoint's head is for; None if it has no task head."""
    task = _BY_HUB_NAME.get(use_of((config.architectures or [""])[0]).task)
    return "regression" if task == "classification" and config.num_labels == 1 else task
