"""The models of a comparison: what each is called, and where it is kept."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hf_pretrain.encoding.kinds import task_of
from hf_pretrain.messages import UserError
from hf_pretrain.models import FAMILIES
from hf_pretrain.pretraining.families import can_be_continued
from hf_pretrain.text.cache import digest
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.checkpoint import Checkpoint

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
        """Its folder in the comparison's. The name follows a local checkpoint's weights, so a retrained one is new."""
        version = "" if self.fingerprint == self.name else f"-{self.fingerprint[:8]}"
        safe_name = re.sub(r"[^\w.-]+", "--", self.name + version).strip(".")
        return Path(FOLDER, safe_name)

    @cached_property
    def fingerprint(self) -> str:
        return self.name if self.checkpoint is None else checkpoints.checkpoint_fingerprint(self.checkpoint)


@dataclass(frozen=True)
class Student(Candidate):
    """The `untaught` candidate's model, taught by the fine-tuned `teacher`. `checkpoint` may name a family."""

    teacher: Candidate
    untaught: Candidate

    @cached_property
    def fingerprint(self) -> str:
        assert self.checkpoint is not None
        return digest(checkpoints.checkpoint_fingerprint(self.checkpoint), self.teacher.fingerprint)


@dataclass(frozen=True)
class Adapted(Candidate):
    """The checkpoint, pre-trained further on the corpus."""


def _can_be_adapted(checkpoint: Checkpoint) -> bool:
    try:
        config = checkpoints.load_config(checkpoint)
    except UserError:  # which its own row will report, while the others go on
        return False
    return can_be_continued(config) and task_of(config) is None


def list_candidates(
    models: Checkpoint | Sequence[Checkpoint] | None, teacher: Checkpoint | None, has_corpus: bool
) -> list[Candidate]:
    """List the `models` in the order of their training: the `teacher` first, and each other before its student.

    A corpus that is not for a teacher adds each checkpoint as it is after adapting to that.
    """
    teachers = [] if teacher is None else [checkpoints.as_checkpoint(teacher)]
    given = list(dict.fromkeys([*teachers, *checkpoints.as_checkpoints(models or FAMILIES)]))
    names = checkpoints.distinct_names(given, taken=(MAJORITY, TFIDF))
    candidates = []
    for model, name in zip(given, names, strict=True):
        candidates.append(Candidate(str(model), None) if checkpoints.is_family(model) else Candidate(name, model))
    if teachers:
        first, *others = candidates
        if first.checkpoint is None:
            raise UserError(f"--teacher takes a checkpoint, and {first.name} is a family. Pre-train it first.")
        candidates = [first]
        for each in others:
            candidates += [each, Student(f"{each.name}, taught", each.checkpoint or each.name, first, each)]
    elif has_corpus:
        adaptable = [each for each in candidates if each.checkpoint and _can_be_adapted(each.checkpoint)]
        candidates += [Adapted(f"{each.name}, adapted", each.checkpoint) for each in adaptable]
    if len({candidate.name.casefold() for candidate in candidates}) < len(candidates):
        raise UserError("Two of --models would have the same name in the report. Rename or leave out one.")
    return candidates
