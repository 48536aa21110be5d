"""All that a distillation reads: labelled rows if there are any, the corpus, and the task that they are for."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from hf_pretrain.data.sources import Source, find_parts
from hf_pretrain.data.splitting import group_key
from hf_pretrain.distillation import teacher
from hf_pretrain.distillation.corpus import TransferSet
from hf_pretrain.distillation.plan import Plan
from hf_pretrain.encoding.kinds import TASKS
from hf_pretrain.finetuning.eligibility import find_eligibility
from hf_pretrain.finetuning.sources import source_name
from hf_pretrain.finetuning.splits import Eligibility, LabelledData, Splits, data_seed
from hf_pretrain.messages import UserError
from hf_pretrain.runtime import chinese


@dataclass(frozen=True)
class DistillationData:
    sources: dict[str, Source]  # of the labelled rows
    labelled: LabelledData
    eligibility: Eligibility
    splits: Splits  # whose task is the student's
    corpus: TransferSet
    given_corpus: Source | None  # or else the training rows stand for it
    tunes_teacher: bool  # or else it has its head

    @classmethod
    def read(
        cls,
        plan: Plan,
        sources: dict[str, Source],
        corpus: Source | None,
        eligibility: Eligibility | None,
        overwrite: bool,
    ) -> Self:
        """Read and split the data. `eligibility` is given where the split is shared with other runs."""
        assert plan.data.task is not None
        if corpus is None and "train" not in sources:
            raise UserError("There is nothing to learn from. Give --corpus TEXT, --train FILE, or both.")
        labelled = LabelledData.read(TASKS[plan.data.task].task, plan.data, sources, plan.classes)
        eligibility = eligibility or find_eligibility(labelled, plan.reads, plan.output, overwrite)
        splits, tunes_teacher = _split(plan, labelled, eligibility)
        scored = splits.valid + [row for name, rows in labelled.rows.items() if name != "train" for row in rows]
        parts = None
        if corpus is None:
            held_out = set() if "valid" in sources else {group_key(row) for row in splits.valid}
            own = [row for row in labelled.rows["train"] if group_key(row) not in held_out]
            transfer_set = TransferSet(source_name(sources["train"]), lambda: own, scored, holds_out=False)
        else:  # without validation rows some of it is held out, to show how well the student agrees
            parts = find_parts(corpus, one_line_each=True)
            segment = chinese.segmenter(plan.recipe.sections["tokenizer"].get("segmenter"))
            read = partial(splits.task.read_unlabelled, parts, segment)
            transfer_set = TransferSet(source_name(parts), read, scored, holds_out=not splits.valid)
        return cls(sources, labelled, eligibility, splits, transfer_set, parts, tunes_teacher)

    def identity(self) -> dict[str, str]:
        return self.labelled.identity() | self.eligibility.identity() | {"--corpus": self.corpus.fingerprint}


def _split(plan: Plan, labelled: LabelledData, eligibility: Eligibility) -> tuple[Splits, bool]:
    seed = data_seed(plan.training)
    if "train" not in labelled.rows:
        if (task := teacher.own_task(plan, labelled.settings)) is None:
            raise UserError(
                f"The teacher {plan.teacher} has no head for {plan.data.task}. Give --train FILE to fine-tune it on."
            )
        splits = labelled.splits_with(task, [], labelled.rows.get("valid", []), seed, eligibility)
        if splits.valid:
            task.dry_run(splits.valid)
        return splits, False

    splits = labelled.split(seed, eligibility)
    if (task := teacher.own_task(plan, splits.task.settings)) is None:
        return splits, True
    if plan.classes:
        raise UserError(f"The teacher {plan.teacher} has classes of its own. Leave out --classes.")
    teacher.require_its_labels(plan, task, splits.train)
    task.lenient = True
    return replace(splits, task=task), False
