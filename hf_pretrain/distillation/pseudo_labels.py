"""Who labels the corpus: the teacher, and beside it the student without a teacher, weighed on the validation rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from hf_pretrain.distillation.answers import TeacherCache
from hf_pretrain.distillation.corpus import TransferSet
from hf_pretrain.distillation.distillers import Answers, TaskDistiller, Weights, fit_blend
from hf_pretrain.inference.predictors import Network
from hf_pretrain.messages import log
from hf_pretrain.tasks.splitting import sample

_ROWS_TO_WEIGH_ON = 1000


class PseudoLabeled(NamedTuple):
    rows: list[Any]  # labelled by their answers
    answers: Answers


@dataclass
class PseudoLabeler:
    distiller: TaskDistiller
    of_teacher: TeacherCache
    untaught: Network | None
    weights: Weights | None = None  # None for the teacher alone

    def fit_blend(self, valid: list[Any]) -> None:
        """Neither model owes more to `valid` than its temperature."""
        task = self.distiller.task
        labelled = [row for row in valid if task.label(row, task.settings) is not None]
        rows = self.distiller.with_canonical_labels(sample(labelled, _ROWS_TO_WEIGH_ON, seed=0))
        if self.untaught is None or not rows:
            return
        self.weights = fit_blend(self.distiller, self.of_teacher(rows), self.distiller.ask(self.untaught, rows), rows)
        log.info(
            f"The student learns from a blend, chosen on {len(rows):,} validation rows: the teacher's answers "
            f"with a weight of {self.teacher_weight:.0%}, and those of the student without a teacher with the rest."
        )

    @property
    def teacher_weight(self) -> float:
        return 1.0 if self.weights is None else self.weights.teacher / sum(self.weights)

    def label(self, rows: list[Any]) -> PseudoLabeled:
        answers = self.of_teacher(rows)
        if self.untaught is not None and self.weights is not None:
            of_untaught = self.distiller.ask(self.untaught, rows)
            answers = [self.distiller.blend(self.weights, *both) for both in zip(answers, of_untaught, strict=True)]
        return PseudoLabeled(list(map(self.distiller.labelled, rows, answers)), answers)

    def stream(self, corpus: TransferSet, most_rows: int) -> Iterator[PseudoLabeled]:
        return map(self.label, corpus.shards(most_rows))
