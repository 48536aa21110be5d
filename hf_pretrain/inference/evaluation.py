"""Scoring any checkpoint: a task head on labelled data, a pre-trained model on text, word vectors on a benchmark."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any, Literal

from transformers import PreTrainedModel

from hf_pretrain import storage
from hf_pretrain.data.sources import Source, find_parts
from hf_pretrain.encoding.kinds import task_of
from hf_pretrain.encoding.predictor import Predictor
from hf_pretrain.finetuning.sources import rereadable
from hf_pretrain.inference.abstention import score_abstention
from hf_pretrain.inference.int8 import in_int8
from hf_pretrain.inference.loaded import LoadedModel
from hf_pretrain.inference.loading import Model, predictor_of
from hf_pretrain.inference.words.files import Analogies, Similarities, read_benchmark
from hf_pretrain.messages import UserError, each_message_once, log
from hf_pretrain.runtime.answering import able_to_abstain
from hf_pretrain.tasks.overlap import evaluate_with_overlap
from hf_pretrain.tasks.sequence import Embedding
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import inference_device, inference_threads
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.hardware import configured
from hf_pretrain.training.lineage import read_learned
from hf_pretrain.training.recipe import Recipe, Settings, checked_settings
from hf_pretrain.training.results import Results
from hf_pretrain.training.word_vectors import word_table


@dataclass(frozen=True)
class BenchmarkSettings:
    kind: Literal["text", "analogies", "similarities"] | None = None  # None to tell from the file
    max_words: int = 300_000  # as in gensim
    ignore_case: bool = True
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.max_words < 1:
            raise UserError(f"data.max_words must be at least 1, not {self.max_words}.")


def evaluate(
    model: Model, data: Source, *, abstain: float | None = None, int8: bool = False, settings: Settings | None = None
) -> Results:
    """Score a model, and for a task return the `baseline`, `interval` and `per_class` figures beside its `metrics`.

    Args:
        model: A checkpoint, what `load` returns, or a model of transformers.
        data: Labelled rows. A checkpoint with no task head takes plain text, or word analogies or similarities.
        abstain: The share of in-scope texts to give up. Rows of no known class are then out of scope: the metrics gain
            `caught`, `lost` and `auroc`, and the others are those of the rows in scope.
        int8: Whether to score the model with its large layers rounded. `float32` then has the exact one's metrics.
        settings: `data.*`, `training.use_cpu` and `training.threads`, as `{"section.key": value}`.
    """
    settings = checked_settings(settings)
    with each_message_once():
        if _has_task(model) and "data.kind" not in settings:
            folder = model.name_or_path if isinstance(model, PreTrainedModel) else checkpoints.as_checkpoint(model)
            results = _evaluate_task(predictor_of(model, settings, on_cpu=int8), folder, data, int8, abstain)
        elif abstain is not None:
            raise UserError("abstain is for a model that gives classes, and this one does not. Leave it out.")
        elif int8:
            raise UserError("int8 is scored on a task, and this model has no head for one. Leave it out.")
        else:
            with configured(inference_threads(settings)):
                results = _evaluate_backbone(checkpoints.as_checkpoint(model), data, settings)
    return results | {"format_version": storage.FORMAT_VERSION}


def _has_task(model: Model) -> bool:
    if isinstance(model, LoadedModel):
        return not isinstance(predictor_of(model).task, Embedding)
    if isinstance(model, PreTrainedModel):
        return task_of(model.config) is not None
    checkpoint = checkpoints.as_checkpoint(model)
    return checkpoints.is_baseline(checkpoint) or task_of(checkpoints.load_config(checkpoint)) is not None


def _evaluate_task(
    model: Predictor[Any], folder: Checkpoint | None, data: Source, int8: bool, abstain: float | None
) -> Results:
    """Score a task's head. `folder` is where the model came from, and records the rows that it learned."""
    if int8:
        data = rereadable(data)
        rounded, exact = (_evaluate_task(each, folder, data, False, abstain) for each in (in_int8(model), model))
        return rounded | {"float32": exact["metrics"]}
    task = model.task
    learned = read_learned(folder) if folder else None
    source = rereadable(data) if learned or abstain is not None else data
    out_of_scope: set[object] = set()

    def read() -> Iterator[Any]:
        rows = islice(task.read(source, task.settings), task.settings.max_valid_rows)
        return (row for row in rows if row.label not in out_of_scope) if out_of_scope else rows

    def score() -> Results:
        if learned is None:
            return model.evaluate(read()) | {"overlap": None}
        return evaluate_with_overlap(model.evaluate, read, task, learned)

    with model.in_use():
        if abstain is None:
            return score()
        found, out_of_scope = score_abstention(able_to_abstain(model, abstain), read(), abstain)
        if not found["abstention"]["in_scope"]:
            return found
        results = score()
    note = f"{results.get('note') or ''} {found['note']}".strip()
    return results | found | {"metrics": results["metrics"] | found["metrics"], "note": note}


def _evaluate_backbone(model: Checkpoint, data: Source, settings: Settings) -> Results:
    own = {key: settings[key] for field in fields(BenchmarkSettings) if (key := f"data.{field.name}") in settings}
    options = BenchmarkSettings(**Recipe.of("evaluate", own).read("data", BenchmarkSettings))
    parts = find_parts(data)
    read = {}
    if "data.text_column" not in settings and options.kind != "text":
        read = {part.name: read_benchmark(part, options.kind, options.encoding) for part in parts}
    if benchmarks := {name: benchmark for name, benchmark in read.items() if benchmark is not None}:
        if others := [name for name in read if name not in benchmarks]:
            raise UserError(f"{next(iter(benchmarks))} is a word benchmark and {others[0]} is not. Score them apart.")
        for name, benchmark in benchmarks.items() if options.kind is None else ():
            log.info(f"{name}: read as word {type(benchmark).__name__.lower()}. Set data.kind if that is wrong.")
        plan = Recipe.of("evaluate", settings)
        plan.read("data", BenchmarkSettings)
        inference_device(plan)
        return _score_words(model, benchmarks, options)
    from hf_pretrain.inference.text_scoring import evaluate_text

    return evaluate_text(model, parts, {key: value for key, value in settings.items() if key != "data.kind"})


def _score_words(
    model: Checkpoint, benchmarks: dict[str, Analogies | Similarities], options: BenchmarkSettings
) -> Results:
    from hf_pretrain.inference.words.benchmarks import score_benchmark
    from hf_pretrain.inference.words.space import WordSpace

    table = word_table(checkpoints.load_model("AutoModel", model), checkpoints.load_tokenizer(model), options.max_words)
    space, files = WordSpace(*table, options.ignore_case), {}
    for name, benchmark in benchmarks.items():
        try:
            files[name] = score_benchmark(space, benchmark)
        except UserError as error:
            raise UserError(f"{name}: {error}") from None
    if len(files) == 1:
        return files[name]
    return {"metrics": {name: next(iter(file["metrics"].values())) for name, file in files.items()}, "files": files}
