"""What every model of a comparison goes through: it is trained, saved, and scored as `predict` would open it."""

import json
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from transformers import AutoModel, set_seed

from hf_pretrain import storage
from hf_pretrain.baselines.kinds import fit_baseline
from hf_pretrain.baselines.saving import save_baseline
from hf_pretrain.comparison.candidates import TFIDF, TFIDF_FOLDER, Adapted, Candidate, Student
from hf_pretrain.comparison.evaluator import Entry, Evaluator
from hf_pretrain.comparison.plan import Plan
from hf_pretrain.data.sources import Source, find_parts
from hf_pretrain.data.splitting import row_key
from hf_pretrain.distillation import plan as distillation
from hf_pretrain.distillation.plan import TEACHER, UNTAUGHT, Tuned
from hf_pretrain.distillation.run import run_distillation
from hf_pretrain.encoding.network import Network
from hf_pretrain.finetuning.backbone import pretrain_for_task
from hf_pretrain.finetuning.corpus import DomainText, Unlabelled
from hf_pretrain.finetuning.cross_validation import HeldOutLogits
from hf_pretrain.finetuning.familiarity import fit_familiarity, save_familiarity
from hf_pretrain.finetuning.procedure import Finetuning
from hf_pretrain.finetuning.sources import rereadable
from hf_pretrain.finetuning.splits import FOLDS, Fold, Splits
from hf_pretrain.finetuning.stages import Learner
from hf_pretrain.inference.loaded import open_predictor
from hf_pretrain.inference.report import describe
from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime.runner import Abstainer
from hf_pretrain.tasks.task import Results
from hf_pretrain.text.tokenizer import TokenizerSettings
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import hardware_settings, inference_threads
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.hardware import configured
from hf_pretrain.training.lineage import write_records

_MAX_REASON = 400  # characters
_OUT_OF_FOLD = "out-of-fold.json"


@dataclass(frozen=True)
class _SharedFinetuning(Finetuning):
    """Keeps the model of each fold in memory, for the students that need its answers."""

    of_folds: dict[tuple[int, ...], Network[Any]] = field(default_factory=dict)

    def trained_for(self, fold: Fold, splits: Splits, untrained: Learner | None = None) -> Network[Any]:
        key = tuple(map(row_key, fold.valid))
        if key not in self.of_folds:
            self.of_folds[key] = super().trained_for(fold, splits, untrained)
        return self.of_folds[key]


@dataclass(frozen=True)
class Procedure:
    plan: Plan
    sources: dict[str, Source]  # of the labelled rows
    evaluator: Evaluator
    unlabelled: Source | None  # the corpus as it was given, which a teacher answers
    text: DomainText  # what the families are pre-trained on
    tuned: dict[str, Tuned] = field(default_factory=dict)  # by name, the candidates that a student still needs

    @classmethod
    def prepare(
        cls,
        plan: Plan,
        train: Source,
        valid: Source | None,
        test: Source | None,
        corpus: Source | None,
        overwrite: bool,
    ) -> Self:
        """Read and split the data of `compare`, and open its corpus."""
        given = {"train": train, "valid": valid, "test": test}
        sources = {name: rereadable(source) for name, source in given.items() if source is not None}
        evaluator = Evaluator(plan, sources, overwrite)
        parts = None if corpus is None else find_parts(corpus, one_line_each=True)
        text = DomainText(parts, evaluator.data, evaluator.splits)
        return cls(plan, sources, evaluator, parts, text)

    @property
    def _split_settings(self) -> dict[str, object]:
        """The settings that make each model predict every fold, whatever that costs."""
        return {"data.folds": (self.plan.data.folds or FOLDS) if self.evaluator.splits.folds else 0}

    def run_baseline(self) -> Entry:
        """Fit, save and score the TF-IDF baseline."""
        start = time.perf_counter()
        baseline = fit_baseline(self.evaluator.task, self.evaluator.train)
        seconds = time.perf_counter() - start
        baseline.segmenter = self.plan.recipe.read("tokenizer", TokenizerSettings).get("segmenter")
        folder = self.plan.output / TFIDF_FOLDER
        save_baseline(baseline, folder)
        splits, held_out = self.evaluator.splits, HeldOutLogits(baseline.task)
        write_records(folder, map(row_key, splits.train), splits.scored, ancestors=())
        for fold in splits.folds:
            held_out.add(fit_baseline(baseline.task, fold.train), fold.valid, fold.train)
        if splits.folds:
            held_out.save_predictions(folder / _OUT_OF_FOLD, temperature=1.0)
        if isinstance(baseline, Abstainer):
            if splits.unseen_valid:
                held_out.add(baseline, splits.unseen_valid)
            save_familiarity(fit_familiarity(baseline, splits.train, held_out.placed, is_frozen=False), folder)
        return self._score(TFIDF, folder, seconds)

    def run(self, candidate: Candidate) -> Entry:
        """Train, save and score a candidate, and its twin from random weights if that is asked for."""
        if isinstance(candidate, Student):
            return self._run_student(candidate)
        is_adapted = isinstance(candidate, Adapted)
        if candidate.checkpoint is not None:
            self.evaluator.require_unseen_rows(candidate.checkpoint)
        if candidate.checkpoint is None or is_adapted:
            model = candidate.checkpoint or candidate.name
            folder, settings = self.plan.output / candidate.folder, self.plan.pretraining_settings(candidate.name)
            backbone, unlabelled, pretraining = pretrain_for_task(
                model, self.text, self.evaluator.task.settings, folder, settings, self.plan.minutes
            )
        else:
            backbone, unlabelled, pretraining = candidate.checkpoint, Unlabelled([]), {}
        kind = _SharedFinetuning if self.plan.teacher else Finetuning
        tuned = self._finetune(kind, backbone, candidate.folder / "finetuned", unlabelled)
        entry = self._score_run(candidate.name, tuned.folder, tuned.results)
        if self.plan.teacher:
            self.tuned[candidate.name] = tuned
        entry.record["seconds"] += pretraining.get("seconds", 0)
        entry.record["pretraining_seconds"] = pretraining.get("seconds")
        entry.record["pretraining_loss"] = pretraining.get("training_loss")
        if self.plan.random_twins and candidate is not self.plan.teacher and not is_adapted:
            self._add_gain(candidate, backbone, entry)
        return entry

    def _run_student(self, student: Student) -> Entry:
        """Distil from the teacher and the untaught model as they were ranked. The `seconds` include theirs."""
        assert student.checkpoint is not None and student.teacher.checkpoint is not None
        untaught, teacher = self.tuned.pop(student.untaught.name, None), self.tuned.get(student.teacher.name)
        if teacher is None:
            raise UserError(f"Its teacher, {student.teacher.name}, failed.")
        if untaught is None:
            raise UserError(f"It builds on {student.untaught.name}, which failed.")
        # The fine-tuned teacher has learned the rows of every fold, so a cross-validation starts from the one before.
        start = student.teacher.checkpoint if self.evaluator.splits.folds else teacher.folder
        settings = self.plan.distillation_settings(student) | self._split_settings
        folder = self.plan.output / student.folder
        plan = distillation.resolve(self.plan.recipe_source, settings, start, student.checkpoint, folder)
        results = run_distillation(
            replace(plan, tuned={TEACHER: teacher, UNTAUGHT: untaught}),
            self.sources,
            self.unlabelled,
            eligibility=self.evaluator.eligibility,
            predictions=folder / _OUT_OF_FOLD,
        )
        entry = self._score_run(student.name, folder, results)
        answering = results["data"]["corpus_rows"] / results["models"][0]["predictions_per_second"]
        entry.record["seconds"] += teacher.results["seconds"] + answering + untaught.results["seconds"]
        entry.record |= {"teacher": student.teacher.name, "pretraining_seconds": None, "pretraining_loss": None}
        return entry

    def _add_gain(self, candidate: Candidate, backbone: Checkpoint, entry: Entry) -> None:
        """Fine-tune the same architecture and tokenizer from random weights, and record the lead of `entry`."""
        log.info(f"{candidate.name} again, from random weights.")
        untrained = self.plan.output / candidate.folder / "random"
        try:
            if not (untrained / "config.json").exists():
                set_seed(0)
                with checkpoints.quiet_transformers():
                    model = AutoModel.from_config(checkpoints.load_config(backbone))
                with storage.atomic_update(untrained) as scratch:
                    checkpoints.save_checkpoint(model, checkpoints.load_tokenizer(backbone), scratch)
            tuned = self._finetune(Finetuning, untrained, candidate.folder / "random-finetuned")
            twin = self._score_run(candidate.name, tuned.folder, tuned.results)
        except Exception as error:
            log.warning(f"{candidate.name} failed from random weights, so its gain is unknown: {reason(error)}")
            return
        entry.record["gain"] = self.evaluator.lead(entry, twin)
        entry.record["from_random_weights"] = {
            "metrics": twin.record["metrics"],
            "training_loss": twin.record["training_loss"],
            "warnings": twin.record["warnings"],
        }

    def _finetune(
        self, kind: type[Finetuning], backbone: Checkpoint, place: Path, unlabelled: Unlabelled | None = None
    ) -> Tuned:
        folder, settings = self.plan.output / place, self.plan.finetuning_settings() | self._split_settings
        finetuning = kind.of(
            self.plan.recipe_source, backbone, self.sources, settings, self.evaluator.eligibility, unlabelled
        )
        return Tuned(finetuning, folder, finetuning.run(folder, predictions=folder / _OUT_OF_FOLD))

    def _score_run(self, name: str, folder: Path, results: Results) -> Entry:
        """Score the network that a run saved in `folder`, and add what its `results` say of its training."""
        entry = self._score(name, folder, results["seconds"])
        entry.record |= {"training_loss": results["training_loss"], "hardware": results["hardware"]}
        entry.record["warnings"] = results.get("warnings", [])
        return entry

    def _score(self, name: str, folder: Path, seconds: float) -> Entry:
        """Open the model in `folder`, which took so many `seconds` to train, and measure its score, size and speed."""
        out_of_fold = None
        if self.evaluator.splits.folds:
            out_of_fold = json.loads((folder / _OUT_OF_FOLD).read_bytes())["predictions"]
        with configured(inference_threads(self.plan.settings)):
            predictor = open_predictor(folder, hardware_settings(self.plan.settings))
            entry = self.evaluator.evaluate(predictor.predict, out_of_fold)
            report = describe(name, predictor, {**entry.record, "seconds": seconds}, self.evaluator.valid)
        checkpoint = folder.relative_to(self.plan.output).as_posix()
        return Entry({**report, **entry.record, "checkpoint": checkpoint}, entry.resampled)


def reason(error: Exception) -> str:
    """Say on one short line why a model failed."""
    message = " ".join(str(error).split())[:_MAX_REASON]
    return message if isinstance(error, UserError) else f"{type(error).__name__}: {message}"
