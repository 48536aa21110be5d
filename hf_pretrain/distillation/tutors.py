"""Who labels the corpus: the teacher, and beside it the student without a teacher, weighed on the validation rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from hf_pretrain.distillation.answers import CachedAnswers
from hf_pretrain.distillation.corpus import Corpus
from hf_pretrain.distillation.lessons import Answers, Lesson, Weights, weigh
from hf_pretrain.inference.predictors import Network
from hf_pretrain.messages import log
from hf_pretrain.tasks.splitting import sample

_ROWS_TO_WEIGH_ON = 1000


class Taught(NamedTuple):
    rows: list[Any]  # labelled by their answers
    answers: Answers


@dataclass
class Tutors:
    lesson: Lesson
    of_teacher: CachedAnswers
    untaught: Network | None
    weights: Weights | None = None  # None for the teacher alone

    def weigh(self, valid: list[Any]) -> None:
        """Neither model was fitted to `valid`, nor had an epoch chosen by it."""
        task = self.lesson.task
        labelled = [row for row in valid if task.label(row, task.settings) is not None]
        rows = self.lesson.in_own_names(sample(labelled, _ROWS_TO_WEIGH_ON, seed=0))
        if self.untaught is None or not rows:
            return
        self.weights = weigh(self.lesson, self.of_teacher(rows), self.lesson.ask(self.untaught, rows), rows)
        log.info(
            f"By {len(rows):,} validation rows, the teacher's answers count for {self.teacher_weight:.0%}, "
            "and those of the student without a teacher for the rest."
        )

    @property
    def teacher_weight(self) -> float:
        return 1.0 if self.weights is None else self.weights.teacher / sum(self.weights)

    def teach(self, rows: list[Any]) -> Taught:
        answers = self.of_teacher(rows)
        if self.untaught is not None and self.weights is not None:
            of_untaught = self.lesson.ask(self.untaught, rows)
            answers = [self.lesson.blend(self.weights, *both) for both in zip(answers, of_untaught, strict=True)]
        return Taught(list(map(self.lesson.labelled, rows, answers)), answers)

    def stream(self, corpus: Corpus, most_rows: int) -> Iterator[Taught]:
        return map(self.teach, corpus.shards(most_rows))
