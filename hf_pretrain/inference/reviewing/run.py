"""`review`: a spreadsheet of the rows that most deserve a person's time, which goes back into training."""

import os
from pathlib import Path

from hf_pretrain import storage
from hf_pretrain.data.sources import Source
from hf_pretrain.data.writing import WRITERS
from hf_pretrain.inference.loading import predictor_of
from hf_pretrain.inference.prediction import checked_output
from hf_pretrain.inference.reviewing import sheet
from hf_pretrain.inference.reviewing.next_rows import rows_to_label
from hf_pretrain.inference.reviewing.wrong_labels import doubtful_rows
from hf_pretrain.messages import UserError, require_count
from hf_pretrain.runtime.export import Export
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.sequence import Embedding
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.training.checkpoint import Checkpoint, as_checkpoint
from hf_pretrain.training.recipe import Settings


def review(
    model: Checkpoint,
    output: str | os.PathLike[str],
    *,
    corpus: Source | None = None,
    train: Source | None = None,
    rows: int = 100,
    settings: Settings | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the rows most worth labelling, or those most likely to be labelled wrongly, and return the file's path.

    The best come first, each with our `suggestion`. Once it is filled in, `finetune` takes the file as `train`.

    Args:
        model: A classifier, a tagger, or an encoder with no task head.
        output: The file to write: .xlsx, .csv, .tsv, .jsonl or .parquet.
        corpus: Unlabelled texts to choose from. The chosen rows get an empty `label`.
        train: Labelled rows to check, in place of `corpus`. The chosen rows keep their own columns.
        rows: The most rows to write.
        settings: `data.*`, `training.use_cpu` and `training.threads`, as `{"section.key": value}`.
        overwrite: Whether `output` may be replaced.
    """
    source = train if corpus is None else corpus
    if source is None or (corpus is not None and train is not None):
        raise UserError("Give either --corpus, to choose rows to label, or --train, to find wrong labels.")
    count, checkpoint = require_count("rows", rows), as_checkpoint(model)
    path = checked_output(output, source, overwrite, list(WRITERS))
    predictor = predictor_of(model, settings)
    if isinstance(predictor, Export):
        raise UserError(f"{checkpoint} is an export. Give `review` the checkpoint that it came from.")
    if not isinstance(predictor.task, Classification | Tagging | Embedding):
        raise UserError(f"{checkpoint} gives numbers or answers. Give `review` a classifier, a tagger or an encoder.")
    if corpus is not None:
        chosen = rows_to_label(predictor, checkpoint, corpus, count)
        cells = [sheet.to_label(row, suggestion) for row, suggestion in chosen]
    else:
        chosen = doubtful_rows(predictor, checkpoint, source, count)
        cells = [sheet.to_check(row, suggestion, predictor.task.settings) for row, suggestion in chosen]
    with storage.atomic_write(path) as scratch:
        WRITERS[path.suffix.lower()](scratch, sheet.under_one_header(cells))
    return path
