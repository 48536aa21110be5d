"""Who labels the corpus: the teacher, and beside it the student without a teacher, weighed on unseen rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, Generic, NamedTuple

from hf_pretrain.data.readers.examples import Row
from hf_pretrain.data.splitting import sample
from hf_pretrain.distillation.answers import TeacherCache
from hf_pretrain.distillation.corpus import TransferSet
from hf_pretrain.distillation.distillers import Answers, TaskDistiller, Weights, fit_blend
from hf_pretrain.encoding.network import Network
from hf_pretrain.messages import log

_ROWS_TO_WEIGH_ON = 1000


class PseudoLabeled(NamedTuple):
    rows: list[Any]  # labelled by their answers
    answers: Answers


@dataclass
class PseudoLabeler(Generic[Row]):
    distiller: TaskDistiller[Row]
    of_teacher: TeacherCache
    untaught: Network | None
    weights: Weights | None = None  # None for the teacher alone
    sharpness: float | None = None  # the factor of the teacher's logits, if they are only guesses

    def answers_to_weigh(self, unseen: list[Row]) -> tuple[Answers, Answers, list[Row]]:
        """Return both models' answers for labelled rows that neither has learned, and those rows."""
        rows = self.distiller.with_canonical_labels(sample(unseen, _ROWS_TO_WEIGH_ON, seed=0)) if unseen else []
        if self.untaught is None or not rows:
            return [], [], []
        return self.of_teacher(rows), self.distiller.ask(self.untaught, rows), rows

    def weigh(self, parts: list[tuple[Answers, Answers, list[Row]]]) -> None:
        """Choose the weights on the `answers_to_weigh` of this labeler, or of those of a cross-validation's folds."""
        of_teacher, of_untaught, rows = (list(chain(*column)) for column in zip(*parts, strict=True))
        if rows:
            self.weights = fit_blend(self.distiller, of_teacher, of_untaught, rows)
            log.info(
                f"The student learns from a blend, chosen on {len(rows):,} unseen rows: the teacher's answers with a "
                f"weight of {self.teacher_weight:.0%}, and those of the student without a teacher with the rest."
            )

    @property
    def teacher_weight(self) -> float:
        return 1.0 if self.weights is None else self.weights.teacher / sum(self.weights)

    def label(self, rows: list[Row]) -> PseudoLabeled:
        answers = self.of_teacher(rows)
        if self.sharpness:
            answers = [self.sharpness * answer for answer in answers]
        if self.untaught is not None and self.weights is not None:
            of_untaught = self.distiller.ask(self.untaught, rows)
            answers = [self.distiller.blend(self.weights, *both) for both in zip(answers, of_untaught, strict=True)]
        return PseudoLabeled(list(map(self.distiller.labelled, rows, answers)), answers)

    def stream(self, corpus: TransferSet, most_rows: int) -> Iterator[PseudoLabeled]:
        return map(self.label, corpus.shards(most_rows))
