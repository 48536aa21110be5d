"""What the results say of the teacher, the student and the student without a teacher: score, size and speed."""

from typing import Any

from hf_pretrain.encoding.network import Network


def describe(name: str, network: Network, scores: dict[str, Any], rows: list[Any]) -> dict[str, Any]:
    """`scores` are shaped like a run's results. The speed is that of predicting some of `rows`."""
    weights = network.model.state_dict().values()
    record = {"name": name, "metrics": scores["metrics"], "interval": scores.get("interval", {})}
    if "without_overlap" in scores:
        record["metrics_without_overlap"] = scores["without_overlap"]["metrics"]
    if "test" in scores:
        record["test_metrics"] = scores["test"]["metrics"]
    return record | {
        "seconds": scores.get("seconds", 0.0),  # of training here
        "parameters": network.model.num_parameters(),
        "megabytes": sum(tensor.nbytes for tensor in weights) / 2**20,
        "predictions_per_second": scores.get("predictions_per_second") or network.rows_per_second(rows),
    }
