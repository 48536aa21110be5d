"""Distillation from end to end: ready the teacher, have it answer, weigh it, train the student, and compare them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from hf_pretrain.data.readers.classes import read_classes
from hf_pretrain.data.sources import Part, Source
from hf_pretrain.data.splitting import row_key
from hf_pretrain.distillation import family
from hf_pretrain.distillation.answers import TeacherCache
from hf_pretrain.distillation.corpus import as_text
from hf_pretrain.distillation.data import DistillationData
from hf_pretrain.distillation.distillers import DISTILLERS
from hf_pretrain.distillation.embedding import distill_embedding
from hf_pretrain.distillation.plan import ANSWERS, PRETRAINED, STUDENT, TEACHER, UNTAUGHT, WRITES, Plan, Tuned, resolve
from hf_pretrain.distillation.pseudo_labels import PseudoLabeler
from hf_pretrain.distillation.student import Student, train_student
from hf_pretrain.distillation.teacher import open_teacher, settings_of_teacher
from hf_pretrain.encoding.network import Network, open_network
from hf_pretrain.finetuning import stages
from hf_pretrain.finetuning.backbone import pretrain_for_task, require_inputs
from hf_pretrain.finetuning.corpus import DomainText, Unlabelled
from hf_pretrain.finetuning.cross_validation import UNWATCHED, HeldOutLogits, affordable_folds, operations, training_for
from hf_pretrain.finetuning.diagnosis import diagnose
from hf_pretrain.finetuning.procedure import Finetuning, reads_names
from hf_pretrain.finetuning.sources import describe_data, find_sources, rereadable
from hf_pretrain.finetuning.splits import Eligibility, Fold, Splits
from hf_pretrain.inference.report import ModelReport, describe
from hf_pretrain.messages import UserError, each_message_once, log
from hf_pretrain.tasks.task import Results
from hf_pretrain.training.arguments import build_arguments, thread_count
from hf_pretrain.training.card import parents
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.hardware import configured
from hf_pretrain.training.output import OutputFolder
from hf_pretrain.training.recipe import Settings
from hf_pretrain.training.trainer import Callbacks, checked_callbacks

# A teacher that knows only the classes' names hedges, and its student does better to learn its likeliest classes.
_SHARPNESS_FROM_NAMES = 2.0


def distill(
    recipe: str | os.PathLike[str],
    teacher: Checkpoint,
    model: Checkpoint,
    output: str | os.PathLike[str],
    *,
    train: Source | None = None,
    corpus: Source | None = None,
    classes: Source | Mapping[str, str] | None = None,
    valid: Source | None = None,
    test: Source | None = None,
    callbacks: Callbacks = (),
    settings: Settings | None = None,
    overwrite: bool = False,
) -> Results:
    """Teach `model` the task of `recipe` from `teacher`, save it in `output`, and return what results.json holds.

    Args:
        recipe: The name of a fine-tuning recipe or `embedding`, or a YAML file.
        teacher: Any checkpoint. One with no head for the task is first fine-tuned on `train`.
        model: The student: a checkpoint, or the name of a family.
        output: The folder to write. The same call again resumes the run there, or returns its results.
        train: Labelled rows.
        corpus: Unlabelled rows for the teacher to answer. By default, the training rows' own text.
        classes: For a teacher that is a sentence encoder, the names of the classes, as `finetune` takes them.
        valid: Rows to score on, and to weigh the teacher by.
        test: Rows that are scored once, at the end, and choose nothing.
        callbacks: Trainer's callbacks, for the student's training.
        settings: `{"section.key": value}`, laid over the recipe.
        overwrite: Whether another run in `output` may be replaced.
    """
    plan = replace(resolve(recipe, settings, teacher, model, output), callbacks=checked_callbacks(callbacks))
    if classes is not None:
        if plan.data.task is None:
            raise UserError("Sentence vectors have no classes. Leave out --classes.")
        plan = replace(plan, classes=read_classes(classes, plan.data.encoding))
    sources = {name: rereadable(source) for name, source in find_sources(None, train, valid, test, None).items()}
    return run_distillation(plan, sources, corpus, overwrite)


def run_distillation(
    plan: Plan,
    sources: dict[str, Source],
    corpus: Source | None,
    overwrite: bool = False,
    eligibility: Eligibility | None = None,
    predictions: Path | None = None,
) -> Results:
    """Carry out a plan. A comparison gives its own `eligibility`, and keeps a cross-validation's `predictions`."""
    if overwrite:
        require_inputs(plan.reads)
    with configured(thread_count(plan.training)), each_message_once():
        if plan.data.task is None:
            return distill_embedding(plan, sources, corpus, overwrite)
        data = DistillationData.read(plan, sources, corpus, eligibility, overwrite)
        before = [TEACHER] if data.tunes_teacher and TEACHER not in plan.tuned else []
        if data.splits.train and UNTAUGHT not in plan.tuned:
            before += [PRETRAINED, UNTAUGHT] if plan.family else [UNTAUGHT]
        plan = replace(plan, stages=(*before, ANSWERS, STUDENT))
        with OutputFolder(plan.output, plan.identity() | data.identity(), overwrite, plan.reads, WRITES) as folder:
            return folder.finished() or _run(plan, data, folder, predictions)


@dataclass(frozen=True)
class _Tutor:
    """The teacher, or the student without a teacher."""

    network: Network
    finetuning: Finetuning | None = None  # None for a teacher that has its head
    results: Results | None = None  # of that fine-tuning

    def operations(self) -> float:
        """Estimate the arithmetic of training it again."""
        return operations(self.network.model, self.results["tokens"], trained=True) if self.results else 0

    def without(self, fold: Fold, splits: Splits) -> Network:
        """Return it as it would be had it not learned the fold's rows."""
        return self.finetuning.trained_for(fold, splits) if self.finetuning else self.network


def _run(plan: Plan, data: DistillationData, folder: OutputFolder, predictions: Path | None) -> Results:
    arguments = build_arguments(plan.student_training(), plan.output)
    splits, corpus = data.splits, data.corpus
    distiller = DISTILLERS[type(splits.task)](splits.task)
    data.eligibility.record_in(folder)
    folder.begin()

    def labeler_of(teacher: Network, untaught: Network | None) -> PseudoLabeler:
        half_precision = arguments.bf16 and distiller.in_half_precision
        return PseudoLabeler(distiller, TeacherCache(teacher, distiller.ask, half_precision), untaught)

    teacher = _teacher(plan, data)
    labeler = labeler_of(teacher.network, None)
    if teacher.finetuning and not splits.train:
        labeler.sharpness = _SHARPNESS_FROM_NAMES
    answered = labeler.of_teacher.answer_all(corpus, plan, arguments, folder)

    text = as_text(chain(splits.train, islice(corpus, answered))) if plan.family else []
    folds: list[tuple[Fold, PseudoLabeler]] = []
    if untaught := _untaught(plan, data, text):
        labeler.untaught = untaught.network
        for fold in affordable_folds(splits, teacher.operations() + untaught.operations()):
            folds.append((fold, labeler_of(teacher.without(fold, splits), untaught.without(fold, splits))))
    unseen = [own.answers_to_weigh(fold.valid) for fold, own in folds]
    valid = splits.valid if data.eligibility.by_exact_text else splits.unseen_valid  # the blend that it began with
    if not (teacher.finetuning and teacher.finetuning.lacking):  # a class with no row is the teacher's alone to give
        labeler.weigh(unseen or [labeler.answers_to_weigh(valid)])
    backbone = family.with_vectors_of(teacher.network, plan, text, arguments) if plan.family else plan.student

    log.info("\nTraining the student.")
    student = train_student(plan, backbone, distiller, labeler.stream(corpus, answered), answered, splits, folder)
    prepared, network = student.prepared, student.prepared.learner.finished

    # A fold's student needs its own teacher's answers for the whole corpus. Where that is dear, `agreement` stands in.
    tokens = student.facts["tokens"]
    cost = operations(network.model, tokens, trained=True)
    if data.tunes_teacher:
        cost += operations(teacher.network.model, tokens / (student.facts["epochs"] or 1), trained=False)
    out_of_fold = HeldOutLogits(network.task)
    if not data.corpus.held_out or len(affordable_folds(splits, cost, at_least=0)) >= len(folds):
        for fold, own in folds:
            own.weights = labeler.weights
            other = _student_of_fold(plan, data, fold, own, text, answered)
            out_of_fold.add(other.prepared.learner.finished, fold.valid, other.rows)

    results = _results(plan, data, student, labeler, out_of_fold, answered)
    if predictions and folds:
        out_of_fold.save_predictions(predictions, results.get("temperature", 1.0))
    results["models"] = _side_by_side(splits, student, results, teacher, untaught, folds)
    recipe, learned = plan.as_given(prepared.recipe), map(row_key, splits.train)
    return folder.finish(
        network.model, network.codec.tokenizer, prepared.arguments, recipe, results, learned, splits.scored
    )


def _student_of_fold(
    plan: Plan, data: DistillationData, fold: Fold, labeler: PseudoLabeler, text: list[Part], answered: int
) -> Student:
    """Teach another student, through models that have not learned the fold's rows."""
    with training_for(fold, data.splits) as workspace:
        plan = replace(plan, training=plan.training | UNWATCHED, output=workspace.path, callbacks=())
        backbone = plan.student
        if plan.family:
            arguments = build_arguments(plan.student_training(), plan.output)
            backbone = family.with_vectors_of(labeler.of_teacher.teacher, plan, text, arguments)
        answers = labeler.stream(data.corpus.without(fold.valid), answered)
        splits = Splits(data.splits.task, fold.train, [])
        return train_student(plan, backbone, labeler.distiller, answers, answered, splits, workspace)


def _finetune(
    plan: Plan,
    data: DistillationData,
    stage: str,
    model: Checkpoint,
    settings: Settings,
    unlabelled: Unlabelled | None = None,
) -> Tuned:
    """Run a stage that keeps its last epoch, so that the validation rows change none of its answers."""
    recipe = f"glue/{plan.data.glue}" if plan.data.glue else str(plan.data.task)
    fixed = {"training.eval_strategy": "no", "training.data_seed": plan.training.get("data_seed")}
    # Where the rows are few, it learns them all, and its folds are trained here, where their answers are needed.
    fixed |= {"data.folds": 0, "data.valid_share": plan.data.valid_share if data.splits.valid else 0.0}
    finetuning = Finetuning.of(
        recipe, model, data.sources, {**settings, **fixed}, data.eligibility, unlabelled, plan.classes
    )
    if stage == TEACHER and reads_names(finetuning.plan, data.splits.task):
        finetuning = replace(finetuning, corpus=data.given_corpus)
    if stage == TEACHER:  # for a student, --classes need only list them
        finetuning.require_use_of_evidence()
    return Tuned(finetuning, plan.output / stage, finetuning.run(plan.output / stage))


def _teacher(plan: Plan, data: DistillationData) -> _Tutor:
    settings = data.splits.task.settings
    if not data.tunes_teacher:
        log.info(f"The teacher {plan.teacher} has a head for this task, and is used as it is.")
        return _Tutor(open_teacher(plan, plan.teacher, settings))
    if (tuned := plan.tuned.get(TEACHER)) is None:
        log.info("\nFine-tuning the teacher.")
        tuned = _finetune(plan, data, TEACHER, plan.teacher, settings_of_teacher(plan))
    return _Tutor(open_teacher(plan, tuned.folder, settings), tuned.finetuning, tuned.results)


def _untaught(plan: Plan, data: DistillationData, text: list[Part]) -> _Tutor | None:
    if not data.splits.train:
        return None
    if (tuned := plan.tuned.get(UNTAUGHT)) is None:
        backbone, unlabelled = plan.student, None
        if plan.family:
            domain = DomainText(text if data.given_corpus else None, data.labelled, data.splits)
            settings, minutes = plan.settings_for(PRETRAINED, "model.", "tokenizer."), plan.minutes(PRETRAINED)
            backbone, unlabelled, _ = pretrain_for_task(
                backbone, domain, data.splits.task.settings, plan.output, settings, minutes
            )
        log.info("\nFine-tuning the student without a teacher.")
        tuned = _finetune(plan, data, UNTAUGHT, backbone, plan.settings_for(UNTAUGHT, "data.", "model."), unlabelled)
    return _Tutor(open_network(tuned.folder, plan.hardware), tuned.finetuning, tuned.results)


def _results(
    plan: Plan,
    data: DistillationData,
    student: Student,
    labeler: PseudoLabeler,
    out_of_fold: HeldOutLogits,
    answered: int,
) -> Results:
    network = student.prepared.learner.finished
    plain = replace(network, task=network.task.with_settings(label_map=None))  # for rows labelled in its own names
    held_out = data.corpus.held_out
    results = stages.calibrate_and_score(
        student.prepared, data.splits, out_of_fold, student.facts, student.rows, held_out, labeler.sharpness
    )
    if held_out:
        results["agreement"] = plain.metrics(labeler.label(held_out).rows)
    corpus = data.corpus.describe(answered) | {"train_truncated": results.pop("train_truncated")}
    return results | {
        "warnings": diagnose(str(plan.output), plain, student.rows, results),
        "recipe": plan.recipe.name,
        **parents(None if plan.family else plan.student, plan.teacher),
        "teacher_weight": labeler.teacher_weight,
        "data": describe_data(data.sources, data.splits) | corpus,
    }


def _side_by_side(
    splits: Splits,
    student: Student,
    results: Results,
    teacher: _Tutor,
    untaught: _Tutor | None,
    folds: list[tuple[Fold, PseudoLabeler]],
) -> list[ModelReport]:
    rows = splits.valid or student.rows

    def tutor(name: str, own: _Tutor, of_each_fold: list[Any]) -> ModelReport:
        scores = own.results or stages.score(replace(own.network, task=splits.task), splits)
        parts = [
            (fold.valid, network.logits(fold.valid)) for (fold, _), network in zip(folds, of_each_fold, strict=True)
        ]
        if parts:
            scores = scores | stages.score_folds(
                HeldOutLogits(of_each_fold[0].task if own.finetuning else splits.task, parts)
            )
        return describe(name, own.network, scores, rows)

    models = [
        tutor("teacher", teacher, [labeler.of_teacher.teacher for _, labeler in folds]),
        describe("student", student.prepared.learner.finished, results, rows),
    ]
    if untaught is not None:
        models.append(tutor("student without a teacher", untaught, [labeler.untaught for _, labeler in folds]))
    return models
