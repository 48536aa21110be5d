"""The kinds of task, by their name in recipes and by the head that a checkpoint has."""

from typing import Any, NamedTuple

from transformers import PreTrainedConfig

from hf_pretrain.encoding.codec import Codec
from hf_pretrain.encoding.qa import QuestionAnsweringCodec
from hf_pretrain.encoding.sequence import SequenceCodec
from hf_pretrain.encoding.tagging import TaggingCodec
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.qa import QuestionAnswering
from hf_pretrain.tasks.regression import Regression
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.tasks.task import Task
from hf_pretrain.training.model_kinds import kind_of


class TaskKind(NamedTuple):
    task: type[Task[Any]]
    codec: type[Codec[Any]]


TASKS = {
    "classification": TaskKind(Classification, SequenceCodec),
    "regression": TaskKind(Regression, SequenceCodec),
    "nli": TaskKind(Classification, SequenceCodec),
    "tagging": TaskKind(Tagging, TaggingCodec),
    "qa": TaskKind(QuestionAnswering, QuestionAnsweringCodec),
}


def task_of(config: PreTrainedConfig) -> str | None:
    """Name the task that a checkpoint's head is for; None if it has no task head."""
    auto_class = kind_of((config.architectures or [""])[0]).auto_class
    task = next((name for name, kind in TASKS.items() if kind.codec.auto_class == auto_class), None)
    return "regression" if task == "classification" and config.num_labels == 1 else task
