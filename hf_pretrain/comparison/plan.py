"""What a comparison is to do: its arguments, checked, and the settings of each stage."""

import dataclasses
import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from hf_pretrain import storage
from hf_pretrain.comparison.candidates import Adapted, Candidate, Student, list_candidates
from hf_pretrain.encoding.kinds import TASKS
from hf_pretrain.finetuning.corpus import DomainText
from hf_pretrain.finetuning.plan import read_recipe
from hf_pretrain.messages import UserError, suggest
from hf_pretrain.models import FAMILIES
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.text.tokenizer import TokenizerSettings
from hf_pretrain.training.arguments import FOR_EVERY_STAGE, read_training
from hf_pretrain.training.checkpoint import Checkpoint, read_model_settings
from hf_pretrain.training.output import OPTIONAL_STAGE, flatten
from hf_pretrain.training.recipe import Recipe, Section, Settings, unknown_setting

_MINUTES = 2.0
_FOR_THE_HEAD = ("tokenizer.segmenter", "model.task_encoder")


@dataclass(frozen=True)
class Plan:
    """A comparison's arguments. Of `settings`, model.* and tokenizer.* shape the families that are pre-trained."""

    recipe_source: str | os.PathLike[str]  # the name or the file
    recipe: Recipe
    data: TaskSettings
    training: Section
    settings: dict[str, object]
    candidates: list[Candidate]
    teacher: Candidate | None  # which is one of them
    output: Path
    minutes: float
    random_twins: bool

    @property
    def families(self) -> list[str]:
        return [candidate.name for candidate in self.candidates if candidate.checkpoint is None]

    @property
    def pretrains(self) -> bool:
        return any(each.checkpoint is None or isinstance(each, Adapted) for each in self.candidates)

    def pretraining_settings(self, family: str) -> dict[str, object]:
        if family not in FAMILIES:  # a checkpoint has its shape
            return {key: value for key, value in self.settings.items() if key in FOR_EVERY_STAGE}
        wanted = {*FOR_EVERY_STAGE, *_model_keys(family)}
        return {key: value for key, value in self.settings.items() if key in wanted or key.startswith("tokenizer.")}

    def finetuning_settings(self) -> dict[str, object]:
        given = {key: value for key, value in self.settings.items() if not _is_for_pretraining_only(key)}
        # Keeping the best epoch would fit the networks, and not the baselines, to the rows that rank them.
        return {"training.eval_strategy": "no"} | given

    def distillation_settings(self, student: Student) -> dict[str, object]:
        """Return the settings of a student's run, in which a family has the shape that it has in pre-training."""
        settings = self.finetuning_settings()
        if student.checkpoint in self.families:
            shaping = self.pretraining_settings(str(student.checkpoint))
            settings |= {key: value for key, value in shaping.items() if _is_for_pretraining_only(key)}
        return settings

    def identity(self, corpus: DomainText) -> dict[str, object]:
        """Return what run.json compares. It leaves out the models, so one can be added without retraining the rest."""
        identity = flatten({"data": asdict(self.data), "training": self.training})
        if self.teacher:
            identity[f"{OPTIONAL_STAGE}text"] = corpus.fingerprint
        if not self.pretrains:
            return identity
        shapes = flatten({section: self.recipe.sections[section] for section in ("model", "tokenizer")})
        pretraining = {
            "text": corpus.fingerprint,
            "minutes": float(self.minutes),
            "settings": {key: str(value).lower() for key, value in shapes.items()},
        }
        return identity | {OPTIONAL_STAGE + key: value for key, value in pretraining.items()}


def resolve(
    recipe_source: str | os.PathLike[str],
    settings: Settings | None,
    output: str | os.PathLike[str],
    models: Sequence[Checkpoint] | None,
    teacher: Checkpoint | None,
    minutes: float | None,
    has_corpus: bool,
    random_twins: bool,
) -> Plan:
    """Check the arguments of `compare` and make its plan, so that a mistake does not fail each model in turn."""
    recipe, data = read_recipe(recipe_source, settings)
    training = read_training(recipe)
    from_recipe = {key: value for key, value in flatten(recipe.sections).items() if key in FOR_EVERY_STAGE}
    candidates = list_candidates(models, teacher, has_corpus)
    plan = Plan(
        recipe_source=recipe_source,
        recipe=recipe,
        data=data,
        training=training,
        settings=from_recipe | dict(settings or {}),
        candidates=candidates,
        teacher=None if teacher is None else candidates[0],
        output=storage.output_path(output),
        minutes=minutes or training.get("max_minutes") or _MINUTES,
        random_twins=random_twins,
    )
    if data.task is None or data.glue == "all":
        raise UserError(f"A comparison needs the recipe of one task. {suggest('', TASKS)}")
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise UserError("A comparison runs in one process. Start it without a launcher.")
    if minutes is not None and not 0 < minutes < math.inf:
        raise UserError(f"--minutes must be above 0, not {minutes}.")
    if (minutes or (has_corpus and not plan.teacher)) and not plan.pretrains:
        raise UserError(
            "--corpus and --minutes are for pre-training, and --models names no family, such as bert, "
            "and no language model that --corpus could adapt."
        )
    if (plan.output / "config.json").exists():
        raise UserError(f"{plan.output} holds a model. Give the comparison a folder of its own with --output.")

    offered = {key for family in plan.families for key in _model_keys(family)}
    for key in filter(_is_for_pretraining_only, plan.settings):
        if not plan.families:
            raise UserError(f"{key} shapes the models that are pre-trained here, and --models has none.")
        if key.startswith("model.") and key not in offered:
            raise unknown_setting(key, [name.removeprefix("model.") for name in offered])
    for family in plan.families:
        shape = Recipe.of(family, plan.pretraining_settings(family))
        TokenizerSettings(**shape.read("tokenizer", TokenizerSettings))
        read_model_settings(shape, FAMILIES[family].config_class)
    return plan


def _is_for_pretraining_only(key: str) -> bool:
    return key.startswith(("model.", "tokenizer.")) and key not in _FOR_THE_HEAD


def _model_keys(family: str) -> list[str]:
    return [f"model.{field.name}" for field in dataclasses.fields(FAMILIES[family].config_class)]
