"""The baseline of each kind of task."""

from typing import Any

from hf_pretrain.baselines.baseline import Baseline
from hf_pretrain.baselines.qa import QuestionAnsweringBaseline
from hf_pretrain.baselines.sequence import ClassificationBaseline, RegressionBaseline
from hf_pretrain.baselines.tagging import TaggingBaseline
from hf_pretrain.data.readers.examples import Row
from hf_pretrain.tasks.classification import Classification
from hf_pretrain.tasks.qa import QuestionAnswering
from hf_pretrain.tasks.regression import Regression
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.tasks.task import Task

BASELINES: dict[type[Task[Any]], type[Baseline[Any]]] = {
    Classification: ClassificationBaseline,
    Regression: RegressionBaseline,
    Tagging: TaggingBaseline,
    QuestionAnswering: QuestionAnsweringBaseline,
}


def fit_baseline(task: Task[Row], rows: list[Row]) -> Baseline[Row]:
    return BASELINES[type(task)].fit(task, rows)


def fit_for_metrics(task: Task[Any], rows: list[Any]) -> Baseline[Any]:
    """Fit a baseline that gives the same answers sooner, but whose scores need not be probabilities."""
    if isinstance(task, Classification):
        return ClassificationBaseline.fit(task, rows, calibrated=False)
    return fit_baseline(task, rows)
