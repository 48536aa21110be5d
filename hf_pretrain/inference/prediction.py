"""`predict`: a result for each row of the user's data, as it is computed or in a file; and one question's answer."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, overload

from transformers import PreTrainedTokenizerFast

from hf_pretrain import storage
from hf_pretrain.data.file import File
from hf_pretrain.data.sources import Source, find_parts
from hf_pretrain.data.writing import WRITERS, write_vectors
from hf_pretrain.encoding.codec import chunks_of
from hf_pretrain.inference.agreement import checking_agreement
from hf_pretrain.inference.blanks import counting_blanks
from hf_pretrain.inference.columns import beside_inputs
from hf_pretrain.inference.loaded import LoadedModel, Model, as_loaded
from hf_pretrain.inference.standard_input import arriving_rows, can_follow
from hf_pretrain.messages import UserError
from hf_pretrain.tasks.qa import QuestionAnswering
from hf_pretrain.tasks.task import Prediction
from hf_pretrain.training.recipe import Settings

_VECTORS = ".npy"


@overload
def predict(model: Model, data: Source, *, output: None = None, **options: Any) -> Iterator[Prediction]: ...
@overload
def predict(model: Model, data: Source, *, output: str | os.PathLike[str], **options: Any) -> Path: ...
def predict(  # type: ignore[misc]
    model: Model,
    data: Source,
    *,
    output: str | os.PathLike[str] | None = None,
    top_k: int | None = None,
    int8: bool = False,
    settings: Settings | None = None,
    overwrite: bool = False,
) -> Iterator[Prediction] | Path:
    """One result for each line or row of `data`, in order, as they are computed.

    A result has `label` and `score`; or `words`, `tags` and `entities`; or `answer`, `start`, `end` and `score`; or,
    for a checkpoint with no task head, `embedding`. To give texts rather than paths, pass `iter(texts)`, or call what
    `load` returns. With `output`, they are written there after the input's own columns, and its path is returned.
    """
    path = None if output is None else _checked_output(output, data, overwrite)
    loaded = as_loaded(model, settings, on_cpu=int8)
    loaded.require_ranking(top_k)
    chunks = arriving_rows(loaded.predictor) if can_follow(data) else chunks_of(loaded.predictor.read(data))
    chunks = counting_blanks(chunks, loaded.predictor.settings)
    if int8:
        exact, loaded = loaded, loaded.in_int8()
        chunks = checking_agreement(loaded, exact, chunks)
    if path is None:
        return (prediction for _, prediction in _predicted(loaded, chunks, top_k))

    suffix = path.suffix.lower()
    with storage.atomic_write(path) as scratch:
        if suffix == _VECTORS:
            write_vectors(scratch, map(loaded.vectors_of, chunks), width=loaded.embed([]).shape[1])
            loaded.report_truncation()
        else:
            # Of several labels, even the likeliest may be left out of `label`.
            first = 1 if getattr(loaded.predictor.task, "multi_label", False) else 2
            ranks = range(first, top_k + 1) if top_k and suffix not in (".jsonl", ".parquet") else None
            WRITERS[suffix](scratch, beside_inputs(_predicted(loaded, chunks, top_k), ranks))
    return path


def _checked_output(output: str | os.PathLike[str], data: Source, overwrite: bool) -> Path:
    path = storage.output_path(output)
    if path.suffix.lower() not in (*WRITERS, _VECTORS):
        raise UserError(f"The suffix of {path} names no format. End it in {', '.join(WRITERS)} or {_VECTORS}.")
    sources = data if isinstance(data, list | tuple) else [data]
    names = [name for name in sources if isinstance(name, str | os.PathLike) and name != "-"]
    parts = find_parts(names) if path.exists() else []
    storage.require_new_file(path, overwrite, reads=[part.path for part in parts if isinstance(part, File)])
    return path


def _predicted(model: LoadedModel, chunks: Iterator[list[Any]], top_k: int | None) -> Iterator[tuple[Any, Prediction]]:
    for rows in chunks:
        yield from zip(rows, model.predict(rows, top_k), strict=True)
    model.report_truncation()


def answer_question(
    model: Model,
    question: str,
    passage: str,
    *,
    tokenizer: PreTrainedTokenizerFast | None = None,
    settings: Settings | None = None,
) -> Prediction:
    """The `answer`, which is `passage[start:end]`, and its `score`. For many questions, call what `load` returns."""
    loaded = as_loaded(model, settings, tokenizer=tokenizer)
    if not isinstance(loaded.predictor.task, QuestionAnswering):
        raise UserError("This checkpoint has no head for questions. Fine-tune it with the recipe `qa` first.")
    return loaded(question=question, passage=passage)
