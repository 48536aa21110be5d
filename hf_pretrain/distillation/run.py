"""Distillation from end to end: ready the teacher, have it answer, weigh it, train the student, and compare them."""

import os
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

from hf_pretrain.distillation import family
from hf_pretrain.distillation.answers import TeacherCache
from hf_pretrain.distillation.corpus import as_text
from hf_pretrain.distillation.data import DistillationData
from hf_pretrain.distillation.distillers import DISTILLERS
from hf_pretrain.distillation.embedding import distill_embedding
from hf_pretrain.distillation.plan import ANSWERS, PRETRAINED, STUDENT, TEACHER, UNTAUGHT, WRITES, Plan, resolve
from hf_pretrain.distillation.pseudo_labels import PseudoLabeler
from hf_pretrain.distillation.side_by_side import describe
from hf_pretrain.distillation.student import Student, train_student
from hf_pretrain.distillation.teacher import open_teacher, settings_of_teacher
from hf_pretrain.files.sources import Part, Source
from hf_pretrain.inference.predictors import Network
from hf_pretrain.messages import each_message_once, log
from hf_pretrain.tasks import stages
from hf_pretrain.tasks.diagnosis import diagnose
from hf_pretrain.tasks.loading import open_checkpoint
from hf_pretrain.tasks.run import finetune
from hf_pretrain.tasks.sources import describe_data, find_sources, rereadable
from hf_pretrain.training.arguments import build_arguments, thread_count
from hf_pretrain.training.checkpoint import Checkpoint, public_name
from hf_pretrain.training.hardware import configured
from hf_pretrain.training.output import OutputFolder
from hf_pretrain.training.recipe import Settings
from hf_pretrain.training.trainer import Callbacks, checked_callbacks


def distill(
    recipe: str | os.PathLike[str],
    teacher: Checkpoint,
    model: Checkpoint,
    output: str | os.PathLike[str],
    *,
    train: Source | None = None,
    corpus: Source | None = None,
    valid: Source | None = None,
    test: Source | None = None,
    callbacks: Callbacks = (),
    settings: Settings | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Teach `model` the task of `recipe` from `teacher`, save it in `output`, and return what results.json holds.

    `model` is a checkpoint, or the name of a family. A teacher with no head for the task is first fine-tuned on
    `train`. It answers for `corpus`, or else for the training rows' own text. `callbacks` see the student's training.
    """
    plan = resolve(recipe, settings, teacher, model, output)
    plan = replace(plan, callbacks=checked_callbacks(callbacks))
    sources = {name: rereadable(source) for name, source in find_sources(None, train, valid, test, None).items()}
    with configured(thread_count(plan.training)), each_message_once():
        if plan.data.task is None:
            return distill_embedding(plan, sources, corpus, overwrite)
        data = DistillationData.read(plan, sources, corpus)
        plan = replace(plan, stages=_stages(plan, data))
        with OutputFolder(plan.output, plan.identity() | data.identity(), overwrite, plan.reads, WRITES) as folder:
            return folder.finished() or _run(plan, data, folder)


class _Scored(NamedTuple):
    network: Network
    results: dict[str, Any] | None  # None until it is scored


def _stages(plan: Plan, data: DistillationData) -> tuple[str, ...]:
    before = [TEACHER] if data.tunes_teacher else []
    if data.splits.train:
        before += [PRETRAINED, UNTAUGHT] if plan.family else [UNTAUGHT]
    return (*before, ANSWERS, STUDENT)


def _run(plan: Plan, data: DistillationData, folder: OutputFolder) -> dict[str, Any]:
    arguments = build_arguments(plan.student_training(), plan.output)
    splits, corpus = data.splits, data.corpus
    distiller = DISTILLERS[type(splits.task)](splits.task)
    folder.begin()

    teacher = _teacher(plan, data)
    of_teacher = TeacherCache(teacher.network, distiller.ask, arguments.bf16 and distiller.in_half_precision)
    answered = of_teacher.answer_all(corpus, plan, arguments, folder)

    text = as_text(chain(splits.train, islice(corpus, answered))) if plan.family else []
    untaught = _untaught(plan, data, text)
    labeler = PseudoLabeler(distiller, of_teacher, untaught and untaught.network)
    labeler.fit_blend(splits.valid)
    backbone = family.with_vectors_of(teacher.network, plan, text, arguments) if plan.family else plan.student

    log.info("\nTraining the student.")
    student = train_student(plan, backbone, distiller, labeler.stream(corpus, answered), answered, splits, folder)
    prepared = student.prepared
    results = _results(plan, data, student, labeler, answered)
    results["models"] = _side_by_side(data, student, results, teacher, untaught)
    recipe = plan.as_given(prepared.recipe)
    return folder.finish(prepared.model, prepared.codec.tokenizer, prepared.arguments, recipe, results)


def _finetuned(plan: Plan, data: DistillationData, model: Checkpoint, stage: str, settings: Settings) -> dict[str, Any]:
    """It keeps its last epoch, so that the validation rows change none of its answers, only their scores."""
    recipe = f"glue/{plan.data.glue}" if plan.data.glue else str(plan.data.task)
    fixed = {"training.eval_strategy": "no", "training.data_seed": plan.training.get("data_seed")}
    sources: dict[str, Any] = data.sources
    return finetune(recipe, model, plan.output / stage, **sources, settings={**settings, **fixed})


def _teacher(plan: Plan, data: DistillationData) -> _Scored:
    settings = data.splits.task.settings
    if not data.tunes_teacher:
        log.info(f"The teacher {plan.teacher} has a head for this task, and is used as it is.")
        return _Scored(open_teacher(plan, plan.teacher, settings), None)
    log.info("\nFine-tuning the teacher.")
    results = _finetuned(plan, data, plan.teacher, TEACHER, settings_of_teacher(plan))
    return _Scored(open_teacher(plan, plan.output / TEACHER, settings), results)


def _untaught(plan: Plan, data: DistillationData, text: list[Part]) -> _Scored | None:
    if not data.splits.train:
        return None
    backbone = family.pretrained(plan, text) if plan.family else plan.student
    log.info("\nFine-tuning the student without a teacher.")
    results = _finetuned(plan, data, backbone, UNTAUGHT, plan.settings_for(UNTAUGHT, "data.", "model."))
    return _Scored(Network(*open_checkpoint(plan.output / UNTAUGHT, plan.hardware)), results)


def _results(
    plan: Plan, data: DistillationData, student: Student, labeler: PseudoLabeler, answered: int
) -> dict[str, Any]:
    codec, model = student.prepared.codec, student.prepared.model
    plain = labeler.distiller.plain_codec(codec)
    results = stages.score(codec, model, data.splits)
    if held_out := data.corpus.held_out:
        results["agreement"] = plain.metrics(model, labeler.label(held_out).rows)
    facts = dict(student.facts)
    corpus = data.corpus.describe(answered) | {"train_truncated": facts.pop("train_truncated")}
    return results | {
        "warnings": diagnose(str(plan.output), plain, model, student.rows, results),
        "recipe": plan.recipe.name,
        "base_model": None if plan.family else plan.student_name,
        "teacher": public_name(plan.teacher),
        "teacher_weight": labeler.teacher_weight,
        "data": describe_data(data.sources, data.splits) | corpus,
        **facts,
    }


def _side_by_side(
    data: DistillationData, student: Student, results: dict[str, Any], teacher: _Scored, untaught: _Scored | None
) -> list[dict[str, Any]]:
    rows = data.splits.valid or student.rows
    of_teacher = teacher.results
    if of_teacher is None:
        codec: Any = teacher.network.codec
        codec.task = data.splits.task
        of_teacher = stages.score(codec, teacher.network.model, data.splits)
    models = [
        describe("teacher", teacher.network, of_teacher, rows),
        describe("student", Network(student.prepared.codec, student.prepared.model), results, rows),
    ]
    if untaught is not None:
        models.append(describe("student without a teacher", untaught.network, untaught.results or {}, rows))
    return models
