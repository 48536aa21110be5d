"""An ONNX export as a predictor, which reads files and is scored as any other. Its folder's code is never run."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from hf_pretrain.encoding.predictor import Predictor
from hf_pretrain.runtime import manifest
from hf_pretrain.runtime.cores import default_threads
from hf_pretrain.runtime.export import Export, read_export
from hf_pretrain.runtime.manifest import Manifest
from hf_pretrain.runtime.messages import require_count
from hf_pretrain.runtime.model import Model
from hf_pretrain.runtime.rows import Row
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.qa import QuestionAnswering
from hf_pretrain.tasks.regression import Regression
from hf_pretrain.tasks.sequence import Embedding
from hf_pretrain.tasks.settings import TRAINING_ONLY, TaskSettings
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.tasks.task import Task
from hf_pretrain.training.recipe import Recipe, Settings

_TASKS: list[type[Task[Any]]] = [Classification, Regression, Embedding, Tagging, QuestionAnswering]


@dataclass(frozen=True)
class _Hardware:
    threads: int | None = None
    use_cpu: bool | None = None  # which an export always does


@dataclass
class ExportedNetwork(Predictor[Row], Export[Row]):
    task: Task[Row]
    stored: Manifest = field(kw_only=True)

    @property
    def parameters(self) -> int:
        return self.stored.parameters

    @property
    def nbytes(self) -> int:
        return self.graph.path.stat().st_size

    def using(self, recipe: Recipe) -> Self:
        return self.open(self.graph.path.parent, recipe)

    @classmethod
    def open(cls, folder: Path, recipe: Recipe) -> Self:
        because = "a trained model takes data.*, training.use_cpu and training.threads only"
        recipe.refuse("model", "tokenizer", "training", because=because, but=("training.use_cpu", "training.threads"))
        threads = recipe.read("training", _Hardware).get("threads")
        threads = default_threads() if threads is None else require_count("training.threads", threads)
        given, stored = recipe.read("data", TaskSettings, without=("task", *TRAINING_ONLY)), Manifest.read(folder)
        export = read_export(folder, stored, given, threads)
        [task] = [task for task in _TASKS if task.kind == stored.kind]
        settings = TaskSettings(**stored.settings | given)
        parts: dict[str, Any] = vars(export) | {"task": task(settings, stored.classes, stored.problem_type)}
        return cls(**parts, stored=stored)


class LoadedExport(Model):
    """What `load` returns for an export. Threads run it side by side. A pickle of it names its folder."""

    _predictor: ExportedNetwork[Any]

    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__(ExportedNetwork.open(folder, Recipe.of("inference", settings)))
        self._folder, self._settings = folder.resolve(), dict(settings)

    def __fspath__(self) -> str:
        return os.fspath(self._folder)

    def __repr__(self) -> str:
        return f"<{self._predictor.task.settings.task or 'embedding'} model from {self._folder}>"

    def _rows_of_table(self, table: Any) -> list[Any]:
        return list(self._predictor.read(table))


def export_at(given: object) -> Path | None:
    """Return the folder that `given` names if it holds an export, and no checkpoint that was saved over one."""
    if not isinstance(given, str | os.PathLike):
        return None
    folder = Path(os.path.expanduser(given))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    is_export = any(os.path.isfile(folder / name) for name in (manifest.FILE, "model.onnx"))  # noqa: PTH113
    return folder if is_export and not any(folder.glob("*.safetensors")) else None
