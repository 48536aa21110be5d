"""What every model of a comparison goes through: it is trained, saved, and scored as `predict` would open it."""

import json
import time
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

from transformers import AutoModel, set_seed

from hf_pretrain import storage
from hf_pretrain.baselines.kinds import fit_baseline
from hf_pretrain.baselines.saving import save_baseline
from hf_pretrain.comparison.candidates import TFIDF_FOLDER, Candidate, Student
from hf_pretrain.comparison.evaluator import Entry, Evaluator
from hf_pretrain.comparison.plan import Plan
from hf_pretrain.data import chinese
from hf_pretrain.data.sources import Source, find_parts
from hf_pretrain.data.splitting import row_key
from hf_pretrain.distillation import plan as distillation
from hf_pretrain.distillation.corpus import as_text
from hf_pretrain.distillation.run import run_distillation
from hf_pretrain.finetuning.run import Finetuning
from hf_pretrain.finetuning.sources import rereadable, source_name
from hf_pretrain.finetuning.splits import FOLDS
from hf_pretrain.inference.loaded import open_predictor
from hf_pretrain.messages import UserError, log
from hf_pretrain.pretraining.run import pretrain
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import hardware_settings, inference_threads
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.hardware import configured
from hf_pretrain.training.lineage import write_learned

_MAX_REASON = 400  # characters
_FINETUNED = "finetuned"
_OUT_OF_FOLD = "out-of-fold.json"


@dataclass(frozen=True)
class Procedure:
    plan: Plan
    sources: dict[str, Any]  # train, and perhaps valid
    for_students: dict[str, Any]  # the corpus and the test rows, where they are given
    evaluator: Evaluator
    corpus_parts: Source
    corpus: Corpus
    corpus_name: str | None  # None for the training rows' own text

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
        given = {"train": train, "valid": valid, "test": test}
        sources = {name: rereadable(source) for name, source in given.items() if source is not None}
        evaluator = Evaluator(plan, sources, overwrite)
        for_students: dict[str, Any] = {} if test is None else {"test": sources.pop("test")}
        if corpus is None:
            parts = find_parts(evaluator.own_text())
            return cls(plan, sources, for_students, evaluator, parts, Corpus(parts, encoding=plan.data.encoding), None)

        parts = for_students["corpus"] = find_parts(corpus)
        settings = evaluator.task.settings
        if plan.teacher and (settings.pair or settings.task == "qa"):  # a table of rows, not running text
            text = as_text(evaluator.task.read_unlabelled(parts, chinese.segmenter(plan.segmenter)))
            return cls(plan, sources, for_students, evaluator, text, Corpus(text), source_name(parts))
        opened = Corpus(parts, encoding=plan.data.encoding)
        _require_readable(opened)
        return cls(plan, sources, for_students, evaluator, parts, opened, opened.name)

    @property
    def _split_settings(self) -> dict[str, Any]:
        """Each model is to predict every fold, whatever that costs."""
        return {"data.folds": (self.plan.data.folds or FOLDS) if self.evaluator.splits.folds else 0}

    def run_baseline(self) -> Entry:
        start = time.perf_counter()
        baseline = fit_baseline(self.evaluator.task, self.evaluator.train)
        seconds = time.perf_counter() - start
        baseline.segmenter = self.plan.segmenter
        folder = self.plan.output / TFIDF_FOLDER
        save_baseline(baseline, folder)
        write_learned(folder, map(row_key, self.evaluator.train), ())
        if folds := self.evaluator.splits.folds:
            predictions = [fit_baseline(baseline.task, fold.train).predict(fold.valid) for fold in folds]
            storage.write_json(folder / _OUT_OF_FOLD, {"predictions": list(chain(*predictions))})
        entry = self._score(TFIDF_FOLDER)
        entry.record |= {"parameters": baseline.parameters, "megabytes": _megabytes(folder, "*"), "seconds": seconds}
        return entry

    def run_candidate(self, candidate: Candidate) -> Entry:
        backbone, pretraining = self._backbone(candidate)
        entry = self._finetune(backbone, candidate.folder / _FINETUNED)
        entry.record["seconds"] += pretraining.get("seconds", 0)
        entry.record["pretraining_seconds"] = pretraining.get("seconds")
        entry.record["pretraining_loss"] = pretraining.get("training_loss")
        if self.plan.random_twins and candidate is not self.plan.teacher:
            entry.record |= self._against_random_twin(candidate, backbone, entry)
        return entry

    def run_student(self, student: Student) -> Entry:
        """Its `seconds` are those of all that it needs: the teacher's training and answers too."""
        assert student.checkpoint is not None
        teacher, folder = self.plan.output / student.teacher.folder / _FINETUNED, self.plan.output / student.folder
        if not (teacher / "results.json").exists():
            raise UserError(f"Its teacher, {student.teacher.name}, failed.")
        if not checkpoints.is_family(student.checkpoint):
            self.evaluator.require_unseen_rows(student.checkpoint)
        settings = self.plan.distillation_settings(student) | self._split_settings
        # The fine-tuned teacher has learned the rows of every fold, so a cross-validation starts from the one before.
        start = student.teacher.checkpoint if self.evaluator.splits.folds else teacher
        assert start is not None
        plan = distillation.resolve(self.plan.recipe_source, settings, start, student.checkpoint, folder)
        sources = self.sources | self.for_students
        corpus, eligibility = sources.pop("corpus", None), self.evaluator.eligibility
        results = run_distillation(plan, sources, corpus, eligibility=eligibility, predictions=folder / _OUT_OF_FOLD)
        entry = self._trained(student.folder, results)
        of_teacher, _, untaught = results["models"]
        entry.record["seconds"] += (
            json.loads((teacher / "results.json").read_bytes())["seconds"]
            + results["data"]["corpus_rows"] / of_teacher["predictions_per_second"]
            + untaught["seconds"]
        )
        entry.record |= {"teacher": student.teacher.name, "pretraining_seconds": None, "pretraining_loss": None}
        return entry

    def _backbone(self, candidate: Candidate) -> tuple[Checkpoint, dict[str, Any]]:
        """The checkpoint to fine-tune, with the results of its pre-training if that is done here."""
        if candidate.checkpoint is not None:
            self.evaluator.require_unseen_rows(candidate.checkpoint)
            return candidate.checkpoint, {}
        folder = self.plan.output / candidate.folder / "pretrained"
        settings = self.plan.pretraining_settings(candidate.name)
        if "tokenizer.segmenter" not in settings and self.evaluator.reads_chinese_by_character():
            settings.setdefault("tokenizer.chinese", "characters")  # a segmented corpus's words would never turn up
        return folder, pretrain(candidate.name, self.corpus_parts, folder, settings=settings)

    def _against_random_twin(self, candidate: Candidate, backbone: Checkpoint, entry: Entry) -> dict[str, Any]:
        log.info(f"{candidate.name} again, from random weights.")
        try:
            untrained = _with_random_weights(backbone, self.plan.output / candidate.folder / "random")
            twin = self._finetune(untrained, candidate.folder / "random-finetuned")
        except Exception as error:
            log.warning(f"{candidate.name} failed from random weights, so its gain is unknown: {reason(error)}")
            return {}
        return {
            "from_random_weights": {key: twin.record[key] for key in ("metrics", "training_loss", "warnings")},
            "gain": self.evaluator.lead(entry, twin),
        }

    def _finetune(self, backbone: Checkpoint, checkpoint: Path) -> Entry:
        folder = self.plan.output / checkpoint
        settings = self.plan.finetuning_settings() | self._split_settings
        finetuning = Finetuning.of(
            self.plan.recipe_source, backbone, self.sources, settings, self.evaluator.eligibility
        )
        return self._trained(checkpoint, finetuning.run(folder, predictions=folder / _OUT_OF_FOLD))

    def _trained(self, checkpoint: Path, results: dict[str, Any]) -> Entry:
        folder = self.plan.output / checkpoint
        entry = self._score(checkpoint)
        entry.record |= {key: results[key] for key in ("parameters", "seconds", "training_loss", "hardware")}
        entry.record["megabytes"] = _megabytes(folder, "*.safetensors")
        entry.record["warnings"] = results.get("warnings", [])
        return entry

    def _score(self, checkpoint: Path) -> Entry:
        """`checkpoint` is relative to the comparison's folder."""
        out_of_fold = None
        if self.evaluator.splits.folds:
            out_of_fold = json.loads((self.plan.output / checkpoint / _OUT_OF_FOLD).read_bytes())["predictions"]
        with configured(inference_threads(self.plan.settings)):
            predictor = open_predictor(self.plan.output / checkpoint, hardware_settings(self.plan.settings))
            entry = self.evaluator.evaluate(predictor.predict, out_of_fold)
            entry.record["predictions_per_second"] = predictor.rows_per_second(self.evaluator.valid)
        entry.record["checkpoint"] = checkpoint.as_posix()
        return entry


def reason(error: Exception) -> str:
    message = " ".join(str(error).split())[:_MAX_REASON]
    return message if isinstance(error, UserError) else f"{type(error).__name__}: {message}"


def _require_readable(corpus: Corpus) -> None:
    try:
        next(iter(corpus))
    except UserError as error:
        if "data.text_column" not in str(error):
            raise
        raise UserError(
            f"{error} Here that setting is the labelled file's, so give a corpus with one column of text."
        ) from None


def _with_random_weights(checkpoint: Checkpoint, folder: Path) -> Path:
    """The same architecture and tokenizer, as they were before pre-training."""
    if not (folder / "config.json").exists():
        set_seed(0)
        with checkpoints.quiet_transformers():
            model = AutoModel.from_config(checkpoints.load_config(checkpoint))
        with storage.atomic_update(folder) as scratch:
            checkpoints.save_checkpoint(model, checkpoints.load_tokenizer(checkpoint), scratch)
    return folder


def _megabytes(folder: Path, pattern: str) -> float:
    return sum(path.stat().st_size for path in folder.glob(pattern)) / 2**20
