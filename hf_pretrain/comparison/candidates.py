"""The models of a comparison: what each is called, where it is kept, and how it is trained, with and without text."""

import dataclasses
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from transformers import AutoModel, set_seed

from hf_pretrain import storage
from hf_pretrain.comparison.evaluator import Entry, Evaluator
from hf_pretrain.files.sources import Source
from hf_pretrain.messages import UserError, log
from hf_pretrain.models import FAMILIES
from hf_pretrain.pretraining.run import pretrain
from hf_pretrain.tasks.kinds import task_of
from hf_pretrain.tasks.loading import open_checkpoint
from hf_pretrain.tasks.run import finetune
from hf_pretrain.text.tokenizer import TokenizerSettings
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import HARDWARE, hardware_settings, inference_threads
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.hardware import configured
from hf_pretrain.training.recipe import Recipe, unknown_setting

FOLDER = "candidates"
MAJORITY, TFIDF = "majority", "tf-idf"

FOR_BOTH_STAGES = (
    *HARDWARE,
    "training.bf16",
    "training.fp16",
    "training.seed",
    "training.disable_tqdm",
    "data.encoding",
    "tokenizer.segmenter",
)
_MOST_EPOCHS = 20  # in pre-training. A small corpus would otherwise be learned by heart.


@dataclass(frozen=True)
class Candidate:
    name: str
    checkpoint: Checkpoint | None  # None for the family `name`, which is pre-trained here

    @property
    def folder(self) -> Path:
        """That of a local checkpoint changes with its weights, so that a retrained one is a new candidate."""
        version = "" if self.fingerprint == self.name else f"-{self.fingerprint[:8]}"
        return Path(FOLDER, re.sub(r"[^\w.-]+", "--", self.name + version).strip("."))

    @cached_property
    def fingerprint(self) -> str:
        return self.name if self.checkpoint is None else checkpoints.checkpoint_fingerprint(self.checkpoint)


def list_candidates(models: Checkpoint | Sequence[Checkpoint] | None) -> list[Candidate]:
    given = list(dict.fromkeys(checkpoints.as_checkpoints(models or FAMILIES)))
    candidates = [
        Candidate(str(model), None)
        if model in FAMILIES and not Path(model, "config.json").exists()
        else Candidate(name, model)
        for model, name in zip(given, checkpoints.distinct_names(given, (MAJORITY, TFIDF)), strict=True)
    ]
    if len({candidate.name.casefold() for candidate in candidates}) < len(candidates):
        raise UserError("Two of --models would have the same name in the report. Rename or leave out one.")
    return candidates


@dataclass(frozen=True)
class Procedure:
    """What every candidate goes through. Of `settings`, model.* and tokenizer.* shape those that are pre-trained."""

    evaluator: Evaluator
    recipe: str | os.PathLike[str]
    sources: dict[str, Any]
    corpus: Source
    minutes: float
    settings: dict[str, Any]

    def check_settings(self, candidates: list[Candidate]) -> None:
        """A mistake in them is the user's to mend now, rather than the failure of each model in turn."""
        families = [candidate.name for candidate in candidates if candidate.checkpoint is None]
        offered = {key for family in families for key in _model_keys(family)}
        for key in self.settings.keys() - self._for_finetuning().keys():
            if not families:
                raise UserError(f"{key} shapes the models that are pre-trained here, and --models has none.")
            if key.startswith("model.") and key not in offered:
                raise unknown_setting(key, [name.removeprefix("model.") for name in offered])
        for family in families:
            recipe = Recipe.of(family, self._for_pretraining(family))
            TokenizerSettings(**recipe.read("tokenizer", TokenizerSettings))
            checkpoints.read_model_settings(recipe, FAMILIES[family].config_class)

    def _for_pretraining(self, family: str) -> dict[str, Any]:
        wanted = {*FOR_BOTH_STAGES, *_model_keys(family)}
        given = {key: value for key, value in self.settings.items() if key in wanted or key.startswith("tokenizer.")}
        return given | {"training.max_minutes": self.minutes, "training.num_train_epochs": _MOST_EPOCHS}

    def _for_finetuning(self) -> dict[str, Any]:
        # Keeping the best epoch would fit the neural models, and not the baselines, to the rows that rank them.
        return {"training.eval_strategy": "no"} | {
            key: value
            for key, value in self.settings.items()
            if key in ("tokenizer.segmenter", "model.task_encoder") or not key.startswith(("model.", "tokenizer."))
        }

    def run(self, candidate: Candidate, output: Path) -> Entry:
        folder, backbone, before = output / candidate.folder, candidate.checkpoint, {}
        if backbone is None:
            backbone, settings = folder / "pretrained", self._for_pretraining(candidate.name)
            before = pretrain(candidate.name, self.corpus, backbone, settings=settings)
        elif task_of(checkpoints.load_config(backbone)):
            log.warning(
                f"{candidate.name} is fine-tuned already. If it has seen the scored rows, its score flatters it."
            )
        entry = self._finetune(backbone, folder / "finetuned")
        entry.record |= {
            "checkpoint": (candidate.folder / "finetuned").as_posix(),
            "seconds": entry.record["seconds"] + before.get("seconds", 0),
            "pretraining_seconds": before.get("seconds"),
            "pretraining_loss": before.get("training_loss"),
        }
        log.info(f"{candidate.name} again, from random weights.")
        try:
            untrained = self._finetune(_with_random_weights(backbone, folder / "random"), folder / "random-finetuned")
        except Exception as error:
            log.warning(f"{candidate.name} failed from random weights, so its gain is unknown: {reason(error)}")
            return entry
        kept = {name: untrained.record[name] for name in ("metrics", "training_loss")}
        entry.record |= {"from_random_weights": kept, "gain": self.evaluator.lead(entry, untrained)}
        return entry

    def _finetune(self, backbone: Checkpoint, folder: Path) -> Entry:
        results = finetune(self.recipe, backbone, folder, **self.sources, settings=self._for_finetuning())
        with configured(inference_threads(self.settings)):
            codec, model = open_checkpoint(folder, hardware_settings(self.settings))
            entry = self.evaluator.evaluate(
                lambda rows: [prediction for _, prediction in codec.predictions(model, rows)]
            )
        entry.record |= {name: results[name] for name in ("parameters", "seconds", "training_loss", "hardware")}
        entry.record["megabytes"] = sum(path.stat().st_size for path in folder.glob("*.safetensors")) / 2**20
        return entry


def _model_keys(family: str) -> list[str]:
    return [f"model.{field.name}" for field in dataclasses.fields(FAMILIES[family].config_class)]


def _with_random_weights(checkpoint: Checkpoint, folder: Path) -> Path:
    """The same architecture and tokenizer, as they were before pre-training."""
    if not folder.exists():
        set_seed(0)
        with checkpoints.quiet_transformers():
            model = AutoModel.from_config(checkpoints.load_config(checkpoint))
        with storage.atomic_write(folder) as scratch:
            checkpoints.save_checkpoint(model, checkpoints.load_tokenizer(checkpoint), scratch)
    return folder


def reason(error: Exception) -> str:
    said = " ".join(str(error).split())[:400]
    return said if isinstance(error, UserError) else f"{type(error).__name__}: {said}"
