"""The kinds of task, by their name in recipes and by the head that a checkpoint has."""

from typing import Any

from transformers import PreTrainedConfig

from hf_pretrain.tasks.qa import QuestionAnswering
from hf_pretrain.tasks.sequence import Classification, Regression
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.tasks.task import Task

TASKS: dict[str, type[Task[Any]]] = {
    "classification": Classification,
    "regression": Regression,
    "nli": Classification,
    "tagging": Tagging,
    "qa": QuestionAnswering,
}


def task_of(config: PreTrainedConfig) -> str | None:
    """The task that a checkpoint's head is for; None if it has no task head."""
    head = (config.architectures or [""])[0]
    if head.endswith("ForSequenceClassification"):
        return "regression" if config.num_labels == 1 else "classification"
    return next(
        (task for end, task in (("TokenClassification", "tagging"), ("Answering", "qa")) if head.endswith(end)), None
    )
