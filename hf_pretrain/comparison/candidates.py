"""The models of a comparison: what each is called, and where it is kept."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hf_pretrain.messages import UserError
from hf_pretrain.models import FAMILIES
from hf_pretrain.training.checkpoint import Checkpoint, as_checkpoints, checkpoint_fingerprint, distinct_names

FOLDER = "candidates"
MAJORITY = "majority"
TFIDF = "tf-idf"
TFIDF_FOLDER = Path(FOLDER, TFIDF)


@dataclass(frozen=True)
class Candidate:
    name: str
    checkpoint: Checkpoint | None  # None for the family `name`, which is pre-trained here

    @property
    def folder(self) -> Path:
        """That of a local checkpoint changes with its weights, so that a retrained one is a new candidate."""
        version = "" if self.fingerprint == self.name else f"-{self.fingerprint[:8]}"
        safe_name = re.sub(r"[^\w.-]+", "--", self.name + version).strip(".")
        return Path(FOLDER, safe_name)

    @cached_property
    def fingerprint(self) -> str:
        return self.name if self.checkpoint is None else checkpoint_fingerprint(self.checkpoint)


def list_candidates(models: Checkpoint | Sequence[Checkpoint] | None) -> list[Candidate]:
    given = list(dict.fromkeys(as_checkpoints(models or FAMILIES)))
    names = distinct_names(given, taken=(MAJORITY, TFIDF))
    candidates = []
    for model, name in zip(given, names, strict=True):
        is_family = model in FAMILIES and not Path(model, "config.json").exists()
        candidates.append(Candidate(str(model), None) if is_family else Candidate(name, model))
    if len({candidate.name.casefold() for candidate in candidates}) < len(candidates):
        raise UserError("Two of --models would have the same name in the report. Rename or leave out one.")
    return candidates
