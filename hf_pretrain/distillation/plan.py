"""What a distillation is to do: its arguments, checked, and the settings of each stage."""

import os
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from transformers import PreTrainedConfig

from hf_pretrain import storage
from hf_pretrain.encoding.sentence_encoders import read_pooling
from hf_pretrain.encoding.sequence import EmbeddingCodec
from hf_pretrain.finetuning.backbone import PRETRAINED, WHOLE_TEXTS, for_the_head
from hf_pretrain.finetuning.plan import FinetuningPlan, plan_finetuning, read_task
from hf_pretrain.finetuning.procedure import Finetuning
from hf_pretrain.messages import UserError
from hf_pretrain.pretraining import plan as pretraining
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.task import Results
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import FOR_EVERY_STAGE, hardware_settings, read_training
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.output import flatten
from hf_pretrain.training.ownership import OUR_FILES
from hf_pretrain.training.recipe import EMBEDDING, Recipe, Section, Settings
from hf_pretrain.training.trainer import Callbacks

# The models that a run keeps beside the student, each in a folder of this name.
TEACHER, UNTAUGHT, START = "teacher", "untaught", "start"
ANSWERS, STUDENT = "answers", "student"  # its other stages
WRITES = (*OUR_FILES, TEACHER, PRETRAINED, WHOLE_TEXTS, UNTAUGHT, START)

_PARTS_OF_THE_TIME = {TEACHER: 6, PRETRAINED: 1, UNTAUGHT: 2, ANSWERS: 5, STUDENT: 6}


class Tuned(NamedTuple):
    """A fine-tuning that is done."""

    finetuning: Finetuning
    folder: Path
    results: Results


@dataclass(frozen=True)
class Plan:
    """The recipe's `model`, `tokenizer` and `training` are the student's. Its `data` holds for the teacher too."""

    recipe: Recipe
    data: TaskSettings  # whose task is None for `embedding`
    training: Section
    teacher: Checkpoint
    student: Checkpoint  # or the name of a family
    family: pretraining.Plan | None  # how that is built
    output: Path
    stages: tuple[str, ...] = (ANSWERS, STUDENT)
    callbacks: Callbacks = ()
    classes: dict[str, str] | None = None  # those that the user has listed, and their descriptions
    tuned: dict[str, Tuned] = field(default_factory=dict)  # the TEACHER or UNTAUGHT stage, if a comparison has run it

    @property
    def reads(self) -> list[Checkpoint]:
        return [self.teacher] if self.family else [self.teacher, self.student]

    @property
    def hardware(self) -> dict[str, object]:
        return hardware_settings(flatten(self.recipe.sections))

    def identity(self) -> dict[str, object]:
        given = flatten({section: self.recipe.sections[section] for section in ("model", "tokenizer")})
        return {
            "command": "distill",
            "--teacher": checkpoints.checkpoint_fingerprint(self.teacher),
            "--model": str(self.student) if self.family else checkpoints.checkpoint_fingerprint(self.student),
            **{f"given.{key}": str(value).lower() for key, value in given.items()},
            **flatten({"data": asdict(self.data), "training": self.training}),
        }

    def minutes(self, stage: str) -> float | None:
        """Return a stage's part of `max_minutes`."""
        if (total := self.training.get("max_minutes")) is None:
            return None
        return total * _PARTS_OF_THE_TIME[stage] / sum(_PARTS_OF_THE_TIME[each] for each in self.stages)

    def settings_for(self, stage: str, *sections: str) -> dict[str, object]:
        """Return an earlier stage's settings: the recipe's `sections`, those that every stage takes, and its time."""
        given = flatten(self.recipe.sections)
        settings = {key: value for key, value in given.items() if key in FOR_EVERY_STAGE or key.startswith(sections)}
        if minutes := self.minutes(stage):
            settings["training.max_minutes"] = minutes
        return settings

    def student_training(self) -> Section:
        minutes = self.minutes(STUDENT)
        return self.training | ({"max_minutes": minutes} if minutes else {})

    def as_given(self, recipe: dict[str, Section]) -> dict[str, Section]:
        """Turn the student's resolved recipe into the whole run's, with all its time and the family's tokenizer."""
        training = recipe["training"] | {"max_minutes": self.training.get("max_minutes")}
        return recipe | {"tokenizer": self.recipe.sections["tokenizer"], "training": training}

    def finetuning(self, config: PreTrainedConfig) -> FinetuningPlan:
        """Plan the student's fine-tuning, from a backbone of `config`."""
        recipe = for_the_head(self.recipe, self.student)
        pooling = None if self.family else read_pooling(self.student)
        return replace(plan_finetuning(recipe, self.data, config, pooling), training=self.student_training())


def resolve(
    recipe_source: str | os.PathLike[str],
    settings: Settings | None,
    teacher: Checkpoint,
    student: Checkpoint,
    output: str | os.PathLike[str],
) -> Plan:
    """Make the plan, so that a mistake in the student's settings is found now, rather than after the teacher's work."""
    recipe = Recipe.load(recipe_source, settings)
    is_embedding = recipe.sections["data"].get("task") == EMBEDDING
    data = read_task(recipe.without("data.task") if is_embedding else recipe)
    if data.glue == "all":
        raise UserError("A student learns one task. Name it, as in glue/sst2.")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise UserError("Distillation runs in one process. Start it without a launcher.")

    teacher, student = checkpoints.as_checkpoint(teacher), checkpoints.as_checkpoint(student)
    remembered = getattr(checkpoints.load_config(teacher), "hfp_data", {})
    if remembered.get("task") == data.task and not any(data.reading.columns):  # the teacher's columns are the student's
        data = replace(data, trained_columns=remembered.get("trained_columns"))
    if remembered.get("task") == data.task and data.units is None:
        data = replace(data, units=remembered.get("units"))
    family = None
    if checkpoints.is_family(student):
        shape = flatten({section: recipe.sections[section] for section in ("model", "tokenizer")})
        family = pretraining.resolve(Recipe.load(str(student)), shape)
        config = family.config
    else:
        config = checkpoints.load_config(student)
        EmbeddingCodec(data, checkpoints.load_tokenizer(student), config)  # which checks data.max_length
    plan = Plan(recipe, data, read_training(recipe), teacher, student, family, storage.output_path(output))
    if not is_embedding:
        plan.finetuning(config)
    elif plan.training.get("eval_strategy", "no") != "no":
        raise UserError("An embedding student is scored once, at the end. Leave out training.eval_strategy.")
    elif not family:
        recipe.refuse("model", "tokenizer", because="the student's checkpoint has its shape, and gets no head")
    return plan
