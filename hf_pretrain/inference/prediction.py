"""`predict`: a result for each row of the user's data, as it is computed or in a file; and one question's answer."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from hf_pretrain import storage
from hf_pretrain.data.file import File
from hf_pretrain.data.readers.examples import Example
from hf_pretrain.data.sources import Source, find_parts
from hf_pretrain.data.tables import ArrowCells, Record
from hf_pretrain.data.writing import WRITERS, write_vectors
from hf_pretrain.inference.loading import Model, predictor_of
from hf_pretrain.inference.standard_input import arriving_rows, can_follow
from hf_pretrain.messages import UserError
from hf_pretrain.runtime import answering
from hf_pretrain.runtime.arguments import rows_of
from hf_pretrain.runtime.classes import Prediction
from hf_pretrain.runtime.rows import chunks_of
from hf_pretrain.tasks.qa import QuestionAnswering
from hf_pretrain.training.recipe import Settings

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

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
    abstain: float | None = None,
    int8: bool = False,
    settings: Settings | None = None,
    overwrite: bool = False,
) -> Iterator[Prediction] | Path:
    """Answer each line or row of `data`, in order, as the answers are computed.

    A result has `label` and `score`; or `words`, `tags` and `entities`; or `answer`, `start`, `end` and `score`; or,
    for a checkpoint with no task head, `embedding`.

    Args:
        model: A checkpoint, an ONNX export, what `load` returns, or a model of transformers.
        data: Files, a table or a dataset. To give texts rather than paths, pass `iter(texts)`.
        output: A file to write the results to, after the input's own columns. Its path is then returned.
        top_k: How many of the best classes or answers to add.
        abstain: The share of in-scope texts to give up. A text less familiar than the rest gets the `label` None.
        int8: Whether to round the large layers to 8 bits first.
        settings: `data.*`, `training.use_cpu` and `training.threads`, as `{"section.key": value}`.
        overwrite: Whether `output` may be replaced.
    """
    path = None if output is None else checked_output(output, data, overwrite, [*WRITERS, _VECTORS])
    predictor = predictor_of(model, settings, on_cpu=int8)
    answering.require_ranking(predictor, top_k)
    if abstain is not None:
        answering.able_to_abstain(predictor, abstain)
    chunks = arriving_rows(predictor) if can_follow(data) else chunks_of(predictor.read(data))
    if int8:
        from hf_pretrain.inference.int8 import checking_agreement, in_int8  # an export is predicted without torch

        exact, predictor = predictor, in_int8(predictor)
        chunks = checking_agreement(predictor, exact, chunks)
    if path is None:
        return (prediction for _, prediction in answering.answers(predictor, chunks, top_k, abstain))

    suffix = path.suffix.lower()
    with storage.atomic_write(path) as scratch:
        if suffix == _VECTORS:
            answering.require_encoder(predictor)
            write_vectors(scratch, answering.vectors(predictor, chunks), answering.width_of(predictor))
        else:
            # Of several labels, even the likeliest may be left out of `label`.
            first = 1 if getattr(predictor.task, "multi_label", False) else 2
            ranks = range(first, top_k + 1) if top_k and suffix not in (".jsonl", ".parquet") else None
            WRITERS[suffix](scratch, _beside_inputs(answering.answers(predictor, chunks, top_k, abstain), ranks))
    return path


def checked_output(output: str | os.PathLike[str], data: Source, overwrite: bool, suffixes: list[str]) -> Path:
    """Return the path of a file to write, which has one of `suffixes` and is no part of `data`."""
    path = storage.output_path(output)
    if path.suffix.lower() not in suffixes:
        *others, last = suffixes
        raise UserError(f"The suffix of {path} names no format. End it in {', '.join(others)} or {last}.")
    sources = data if isinstance(data, list | tuple) else [data]
    names = [name for name in sources if isinstance(name, str | os.PathLike) and name != "-"]
    parts = find_parts(names) if path.exists() else []
    storage.require_new_file(path, overwrite, reads=[part.path for part in parts if isinstance(part, File)])
    return path


def answer_question(
    model: Model,
    question: str,
    passage: str,
    *,
    tokenizer: "PreTrainedTokenizerFast | None" = None,
    settings: Settings | None = None,
) -> Prediction:
    """Find one question's `answer`, which is `passage[start:end]`. For many questions, call what `load` returns.

    Args:
        model: A checkpoint with a head for questions, what `load` returns, or a model of transformers.
        question: What is asked.
        passage: The text that may hold the answer.
        tokenizer: That of a model of transformers, if its folder does not have it.
        settings: `data.*`, as `{"section.key": value}`.
    """
    predictor = predictor_of(model, settings, tokenizer=tokenizer)
    if not isinstance(predictor.task, QuestionAnswering):
        raise UserError("This checkpoint has no head for questions. Fine-tune it with the recipe `qa` first.")
    rows, _ = rows_of({"question": question, "passage": passage}, None, predictor.task, predictor.segment)
    [(_, prediction)] = answering.answers(predictor, [rows], None)
    return prediction


def _beside_inputs(predicted: Iterable[tuple[Example, Prediction]], ranks: range | None) -> Iterator[Record]:
    """Join each row's own cells to its prediction's.

    Args:
        predicted: Each row, with its prediction.
        ranks: For a format with no lists, the places in `top_k` that get columns: `label_2`, `score_2` and so on.
    """
    for row, prediction in predicted:
        given = row.record or Record((), ())
        ours = {name: value for name, value in prediction.items() if name not in ("id", "path")}
        if ranks is not None:
            ranked, names = ours.pop("top_k"), list(ours)
            for rank in ranks:
                found = ranked[rank - 1] if rank <= len(ranked) else {}
                ours |= {f"{name}_{rank}": found.get(name) for name in names}
        origin = given.cells if isinstance(given.cells, ArrowCells) else None
        yield Record(_header(tuple(given.columns), tuple(ours)), [*given.cells, *ours.values()], origin)


@lru_cache(maxsize=16)
def _header(given: tuple[str, ...], ours: tuple[str, ...]) -> Sequence[str]:
    """Join the headers. Where the input has a `label` too, ours is `predicted_label`. Unnamed columns get numbers."""
    header = list(given) if any(given) else [str(number) for number in range(1, len(given) + 1)]
    for name in ours:
        while name.casefold() in map(str.casefold, header):
            name = f"predicted_{name}"
        header.append(name)
    return header
