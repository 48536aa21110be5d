"""The student's own run: its head is readied as in fine-tuning, and it trains on the answers and the true labels."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from hf_pretrain.data.readers.examples import Example
from hf_pretrain.data.splitting import sample
from hf_pretrain.distillation.distillers import Answers, TaskDistiller
from hf_pretrain.distillation.plan import Plan
from hf_pretrain.distillation.pseudo_labels import PseudoLabeled
from hf_pretrain.distillation.store import ExampleStore
from hf_pretrain.finetuning import defaults, stages
from hf_pretrain.finetuning.splits import Splits
from hf_pretrain.finetuning.start import gather_statistics
from hf_pretrain.runtime.inputs import Counts, Features
from hf_pretrain.training.checkpoint import Checkpoint, load_config
from hf_pretrain.training.output import Workspace
from hf_pretrain.training.results import Results

_SHARDS_TO_READY_BY = 40  # the head's terms and statistics come from this many, and from the labelled rows
_MOST_FITTED = 30_000
_LABELLED_PART = 0.03  # of the corpus's size, up to which the labelled rows are repeated


class Student(NamedTuple):
    prepared: stages.Prepared
    rows: list[Example]  # some of those that it learned from, in its own names
    facts: Results


def train_student(
    plan: Plan,
    backbone: Checkpoint,
    distiller: TaskDistiller[Example],
    pseudo_labeled: Iterator[PseudoLabeled],
    corpus_rows: int,
    splits: Splits,
    folder: Workspace,
) -> Student:
    finetuning = plan.finetuning(load_config(backbone))
    labelled = distiller.with_canonical_labels(splits.train) if splits.train else []
    first = list(islice(pseudo_labeled, _SHARDS_TO_READY_BY))
    rows = labelled + [row for shard in first for row in shard.rows]

    learner = stages.load(finetuning, backbone, distiller.student_task(rows), rows, folder)
    # The rows are labelled in the classes' own names by now, so the user's map must not be applied again.
    network = replace(learner.network, task=learner.network.task.with_settings(label_map=None))
    gather_statistics(network, rows)
    counts = Counts()

    def encoded(shard: list[Example], answers: Answers | None) -> list[Features]:
        nonlocal counts
        features, own = network.codec.examples(network.task, shard)
        counts = counts.plus(own)
        return distiller.with_soft_labels(features, shard, answers)

    repeats = max(1, round(_LABELLED_PART * corpus_rows / max(len(labelled), 1)))
    taught = chain.from_iterable(encoded(*shard) for shard in chain(first, pseudo_labeled))
    examples = ExampleStore(chain(encoded(labelled, None) * repeats if labelled else (), taught), folder.path)
    counts.warn("training inputs")

    fitted = [examples[i] for i in sample(list(range(len(examples))), _MOST_FITTED, finetuning.seed)]
    today = defaults.training_defaults(
        network.model, plan.data, finetuning.training, len(examples), learner.has_new_head
    )
    whole = {row.where: row for row in reversed(rows[len(labelled) :])}  # a crop comes after its row, from its place
    prepared = stages.prepare(finetuning, learner, fitted, today, splits, folder, [*labelled, *whole.values()])
    method, seed = distiller.method(), finetuning.data_seed
    facts = stages.train(prepared, examples, examples.lengths, method, splits, seed, folder, plan.callbacks)
    return Student(prepared, rows, facts | {"train_truncated": counts.truncated})
