"""Which of a run's rows the checkpoints that it starts from have learned already."""

from collections.abc import Iterable
from pathlib import Path

from hf_pretrain.data.readers.examples import Example
from hf_pretrain.data.splitting import row_key
from hf_pretrain.encoding.kinds import TASKS, task_of
from hf_pretrain.finetuning.splits import Eligibility, LabelledData
from hf_pretrain.messages import log
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.labels import renamed
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.training import migrations
from hf_pretrain.training.checkpoint import Checkpoint, load_config, public_name
from hf_pretrain.training.lineage import read_learned


def find_eligibility(data: LabelledData, ancestors: Iterable[Checkpoint], output: Path, overwrite: bool) -> Eligibility:
    """Return the rule for a run in `output` whose models start from, or are taught by, `ancestors`."""
    learned = frozenset[int]().union(*(learned_by(ancestor, data) for ancestor in ancestors))
    rows = data.rows.get("train", []) if issubclass(data.task_class, Classification) else []
    return Eligibility(learned, **{} if overwrite else migrations.split_rule(output, _class_names(data, rows)))


def _class_names(data: LabelledData, rows: Iterable[Example]) -> set[str]:
    labels = (data.task_class.label(row, data.settings) or () for row in rows)
    return {name for label in labels for name in ([label] if isinstance(label, str) else label)}


def learned_by(checkpoint: Checkpoint, data: LabelledData) -> frozenset[int]:
    """Return the keys of the rows that a checkpoint has learned, as far as that can be known.

    One of ours that has a head for these labels and no record, as after a download, may have learned any training row.
    """
    if (recorded := read_learned(checkpoint)) is not None:
        return recorded
    config, rows = load_config(checkpoint), data.rows.get("train", [])
    kind = TASKS.get(task_of(config) or "")
    if not rows or kind is None or kind.task is not data.task_class:
        return frozenset()
    if issubclass(kind.task, Classification | Tagging):
        names = _class_names(data, rows)
        classes = {name.casefold() for name in config.id2label.values()} - {"o"}
        if classes.isdisjoint(name.casefold() for name in renamed(names, data.settings.label_map).values()):
            return frozenset()
    if "task" not in getattr(config, "hfp_data", {}):  # someone else's, which has most likely learned other rows
        log.info(f"{public_name(checkpoint)} was fine-tuned elsewhere. Any rows that it learned there flatter it.")
        return frozenset()
    trained_on = migrations.hash_of_training_rows(checkpoint)
    count = next((i for i, hashed in enumerate(data.running_hashes("train")) if hashed == trained_on), None)
    if count is None:
        log.warning(f"{public_name(checkpoint)} has no record of its training rows, so it may have learned any.")
    return frozenset(map(row_key, rows[:count]))
