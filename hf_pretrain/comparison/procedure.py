"""What every model of a comparison goes through: it is trained, saved, and scored as `predict` would open it."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from transformers import AutoModel, set_seed

from hf_pretrain import storage
from hf_pretrain.baselines.kinds import fit_baseline
from hf_pretrain.baselines.saving import save_baseline
from hf_pretrain.comparison.candidates import TFIDF_FOLDER, Candidate
from hf_pretrain.comparison.evaluator import Entry, Evaluator
from hf_pretrain.comparison.plan import MAX_EPOCHS, Plan
from hf_pretrain.files.sources import Source, find_parts
from hf_pretrain.inference.predictors import open_predictor
from hf_pretrain.messages import UserError, log
from hf_pretrain.pretraining.run import pretrain
from hf_pretrain.tasks.kinds import task_of
from hf_pretrain.tasks.run import finetune
from hf_pretrain.tasks.splitting import data_seed
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import hardware_settings, inference_threads
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.hardware import configured

_MAX_REASON = 400  # characters


@dataclass(frozen=True)
class Procedure:
    plan: Plan
    sources: dict[str, Any]  # train, and perhaps valid
    evaluator: Evaluator
    corpus_parts: Source
    corpus: Corpus
    corpus_name: str | None  # None for the training rows' own text

    @classmethod
    def prepare(cls, plan: Plan, train: Source, valid: Source | None, corpus: Source | None) -> Self:
        sources = {"train": _rereadable(train)}
        if valid is not None:
            sources["valid"] = _rereadable(valid)
        evaluator = Evaluator(plan.data, sources, data_seed(plan.training))
        parts = find_parts(evaluator.own_text() if corpus is None else corpus)
        text = Corpus(parts, encoding=plan.data.encoding)
        if corpus is None:
            return cls(plan, sources, evaluator, parts, text, corpus_name=None)
        _require_readable(text)
        return cls(plan, sources, evaluator, parts, text, text.name)

    def run_baseline(self) -> Entry:
        start = time.perf_counter()
        baseline = fit_baseline(self.evaluator.task, self.evaluator.train)
        seconds = time.perf_counter() - start
        baseline.segmenter = self.plan.segmenter
        folder = self.plan.output / TFIDF_FOLDER
        save_baseline(baseline, folder)
        entry = self._score(TFIDF_FOLDER)
        entry.record |= {"parameters": baseline.parameters, "megabytes": _megabytes(folder, "*"), "seconds": seconds}
        return entry

    def run_candidate(self, candidate: Candidate) -> Entry:
        backbone, pretraining = self._backbone(candidate)
        entry = self._finetune(backbone, candidate.folder / "finetuned")
        entry.record["seconds"] += pretraining.get("seconds", 0)
        entry.record["pretraining_seconds"] = pretraining.get("seconds")
        entry.record["pretraining_loss"] = pretraining.get("training_loss")
        if self.plan.random_twins:
            entry.record |= self._against_random_twin(candidate, backbone, entry)
        return entry

    def score_again(self, record: dict[str, Any]) -> Entry:
        """The entry of a candidate that an earlier run of this comparison finished, with nothing trained."""
        entry = self._score(Path(record["checkpoint"]))
        return Entry(record | entry.record, entry.resampled)

    def _backbone(self, candidate: Candidate) -> tuple[Checkpoint, dict[str, Any]]:
        """The checkpoint to fine-tune, with the results of its pre-training if that is done here."""
        if candidate.checkpoint is not None:
            if task_of(checkpoints.load_config(candidate.checkpoint)):
                log.warning(
                    f"{candidate.name} is fine-tuned already. If it has seen the scored rows, its score flatters it."
                )
            return candidate.checkpoint, {}
        folder = self.plan.output / candidate.folder / "pretrained"
        settings = self.plan.pretraining_settings(candidate.name)
        if "tokenizer.segmenter" not in settings and self.evaluator.reads_chinese_by_character():
            settings.setdefault("tokenizer.chinese", "characters")  # a segmented corpus's words would never turn up
        if _began_with_max_epochs(folder):
            settings["training.num_train_epochs"] = MAX_EPOCHS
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
        settings = self.plan.finetuning_settings()
        results = finetune(self.plan.recipe_source, backbone, folder, **self.sources, settings=settings)
        entry = self._score(checkpoint)
        entry.record |= {key: results[key] for key in ("parameters", "seconds", "training_loss", "hardware")}
        entry.record["megabytes"] = _megabytes(folder, "*.safetensors")
        entry.record["warnings"] = results.get("warnings", [])
        return entry

    def _score(self, checkpoint: Path) -> Entry:
        """`checkpoint` is relative to the comparison's folder."""
        with configured(inference_threads(self.plan.settings)):
            predictor = open_predictor(self.plan.output / checkpoint, hardware_settings(self.plan.settings))
            entry = self.evaluator.evaluate(lambda rows: [prediction for _, prediction in predictor.predictions(rows)])
        entry.record["checkpoint"] = checkpoint.as_posix()
        return entry


def reason(error: Exception) -> str:
    message = " ".join(str(error).split())[:_MAX_REASON]
    return message if isinstance(error, UserError) else f"{type(error).__name__}: {message}"


def _rereadable(source: Source) -> Source:
    """A pipe or an iterator can be read only once. A folder keeps its name, by which its splits are checked."""
    is_folder = isinstance(source, str | os.PathLike) and os.path.isdir(source)  # noqa: PTH112
    return source if is_folder else find_parts(source)


def _require_readable(corpus: Corpus) -> None:
    try:
        next(iter(corpus))
    except UserError as error:
        if "data.text_column" not in str(error):
            raise
        raise UserError(
            f"{error} Here that setting is the labelled file's, so give a corpus with one column of text."
        ) from None


def _began_with_max_epochs(folder: Path) -> bool:
    """Release 0.1 set them for every family, and a run goes on under the settings that it began with."""
    try:
        return json.loads((folder / "run.json").read_bytes())["identity"]["training.num_train_epochs"] == MAX_EPOCHS
    except (OSError, ValueError, LookupError):
        return False


def _with_random_weights(checkpoint: Checkpoint, folder: Path) -> Path:
    """The same architecture and tokenizer, as they were before pre-training."""
    if not folder.exists():
        set_seed(0)
        with checkpoints.quiet_transformers():
            model = AutoModel.from_config(checkpoints.load_config(checkpoint))
        with storage.atomic_write(folder) as scratch:
            checkpoints.save_checkpoint(model, checkpoints.load_tokenizer(checkpoint), scratch)
    return folder


def _megabytes(folder: Path, pattern: str) -> float:
    return sum(path.stat().st_size for path in folder.glob(pattern)) / 2**20
