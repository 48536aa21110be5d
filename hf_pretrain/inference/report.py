"""What `compare` and `distill` say of each model that they set side by side: its score, size and speed."""

from typing import TypedDict

from hf_pretrain.data.readers.examples import Row
from hf_pretrain.encoding.predictor import Predictor
from hf_pretrain.tasks.task import Results


class ModelReport(TypedDict, total=False):
    """One of the `models` in results.json."""

    name: str
    metrics: dict[str, float]
    interval: dict[str, list[float]]
    metrics_without_overlap: dict[str, float]
    test_metrics: dict[str, float]
    test_metrics_without_overlap: dict[str, float]
    seconds: float  # of the training that this command did
    parameters: int
    megabytes: float
    predictions_per_second: float


def describe(name: str, predictor: Predictor[Row], results: Results, rows: list[Row]) -> ModelReport:
    """Gather a model's scores, and measure its size and speed.

    Args:
        name: What the report calls it.
        predictor: The model.
        results: Its scores and training time, shaped like the results of a run.
        rows: Some rows to time it on, unless `results` have its speed.
    """
    found = ModelReport(name=name, metrics=results["metrics"], interval=results.get("interval", {}))
    if "without_overlap" in results:
        found["metrics_without_overlap"] = results["without_overlap"]["metrics"]
    if test := results.get("test"):
        found["test_metrics"] = test["metrics"]
        if "without_overlap" in test:
            found["test_metrics_without_overlap"] = test["without_overlap"]["metrics"]
    found["seconds"] = results.get("seconds", 0.0)
    found["parameters"] = predictor.parameters
    found["megabytes"] = predictor.nbytes / 2**20
    found["predictions_per_second"] = results.get("predictions_per_second") or predictor.rows_per_second(rows)
    return found
