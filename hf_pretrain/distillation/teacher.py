"""The teacher: whether it can teach this task as it is, and the settings that it is tuned and opened with."""

from collections import Counter
from dataclasses import asdict, replace
from typing import Any

from transformers import PreTrainedConfig

from hf_pretrain.distillation.plan import TEACHER, Plan
from hf_pretrain.encoding.kinds import TASKS, task_of
from hf_pretrain.encoding.network import Network, open_network, task_and_codec
from hf_pretrain.messages import UserError
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.tasks.task import Task
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.recipe import Recipe

# What a teacher with a head knows of its task, and its student takes over.
_INHERITED = ("no_answer", "well_formed", "chinese", "pair")
_REMEDY = "Choose another, or first give it a head for this data with `finetune`."


def own_task(plan: Plan, settings: TaskSettings) -> Task[Any] | None:
    """Return the task that the teacher's head is for; None if it has no head of the recipe's kind."""
    config = checkpoints.load_config(plan.teacher)
    assert settings.task is not None
    kind = TASKS[settings.task]
    if TASKS.get(task_of(config) or "") != kind:
        return None
    remembered = task_and_codec(config, checkpoints.load_tokenizer(plan.teacher), Recipe.of("teacher", {}))[0].settings
    if None not in (settings.pair, remembered.pair) and settings.pair != remembered.pair:
        takes, has = ("pairs of texts", "single texts") if remembered.pair else ("single texts", "pairs")
        raise UserError(f"The teacher {plan.teacher} takes {takes}, and the data has {has}. {_REMEDY}")
    unset = [name for name in _INHERITED if getattr(settings, name) is None]
    settings = replace(settings, **{name: getattr(remembered, name) for name in unset})
    return kind.task.from_config(settings, config)


def require_its_labels(plan: Plan, task: Task[Any], rows: list[Any]) -> None:
    """Refuse a training label that is none of the teacher's classes, since those are the student's too."""
    if not isinstance(task, Classification | Tagging):
        return
    labels = [label for row in rows if (label := task.label(row, task.settings)) is not None]
    has_several = any(isinstance(label, tuple) and len(label) != 1 for label in labels)
    if isinstance(task, Classification) and has_several and not task.multi_label:
        raise UserError(f"The teacher {plan.teacher} gives one label, and some rows have several or none. {_REMEDY}")
    counts = Counter(name for label in labels for name in ([label] if isinstance(label, str) else label))
    try:
        task.matcher.require_all(counts)
    except UserError as error:
        remedy = f"If they are other classes, {_REMEDY.lower()}"
        raise UserError(f"The teacher {plan.teacher} does not fit. {error}\n{remedy}") from None


def settings_of_teacher(plan: Plan) -> dict[str, object]:
    """Return the settings of the teacher's fine-tuning. It reads as much of a text as the student does, if it can."""
    settings = plan.settings_for(TEACHER, "data.")
    settings.pop("tokenizer.segmenter", None)
    if plan.data.max_length is not None:
        settings["data.max_length"] = _max_length(plan, checkpoints.load_config(plan.teacher))
    return settings


def _max_length(plan: Plan, config: PreTrainedConfig) -> int:
    limits = [plan.data.max_length, getattr(config, "max_position_embeddings", None)]
    return min(checkpoints.load_tokenizer(plan.teacher).model_max_length, *filter(None, limits))


def open_teacher(plan: Plan, checkpoint: checkpoints.Checkpoint, settings: TaskSettings) -> Network:
    """Load the teacher so that it reads rows as the student does, whose `settings` these are."""
    shared = {name: asdict(settings)[name] for name in (*_INHERITED, "stride", "max_answer_length")}
    if plan.data.max_length is not None:
        shared["max_length"] = _max_length(plan, checkpoints.load_config(checkpoint))
    given = {f"data.{name}": value for name, value in shared.items() if value is not None}
    return open_network(checkpoint, given | plan.hardware)
