"""What the results of a comparison hold of each model."""

from typing import TypedDict

from hf_pretrain.inference.report import ModelReport

Curve = list[list[float]]  # [step, loss]


class Lead(TypedDict):
    """By how much one model beats another, with the paired bootstrap's 95% interval."""

    value: float
    interval: list[float]


class Record(ModelReport, total=False):
    error: str  # all that one that failed has, beside its name
    checkpoint: str  # relative to the comparison's folder
    teacher: str
    cost: float
    behind_best: Lead
    as_good_as_best: bool
    gain: Lead
    from_random_weights: "Record"
    warnings: list[str]
    training_loss: Curve
    pretraining_loss: Curve | None
    pretraining_seconds: float | None
    hardware: dict[str, object]
    confusion: dict[str, object]
    confused_pairs: list[dict[str, object]]
    worst_classes: list[dict[str, float]]
    mistakes: list[dict[str, str]]
