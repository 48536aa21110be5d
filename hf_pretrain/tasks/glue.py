"""GLUE (Wang et al. 2019) as a table: each task's classes, official metrics, dev sizes and submission file."""

from typing import NamedTuple

HUB_ID = "nyu-mll/glue"


class GlueTask(NamedTuple):
    title: str
    classes: tuple[str, ...]  # in the order of their ids; none for a regression
    metrics: tuple[str, ...]
    dev_rows: tuple[int, ...]  # matched, then mismatched
    train_rows: int
    submits_names: bool = False  # whether the leaderboard wants class names, or ids


GLUE = {
    "cola": GlueTask("CoLA", ("unacceptable", "acceptable"), ("matthews_correlation",), (1043,), 8551),
    "sst2": GlueTask("SST-2", ("negative", "positive"), ("accuracy",), (872,), 67349),
    "mrpc": GlueTask("MRPC", ("not_equivalent", "equivalent"), ("accuracy", "f1"), (408,), 3668),
    "stsb": GlueTask("STS-B", (), ("pearson", "spearmanr"), (1500,), 5749),
    "qqp": GlueTask("QQP", ("not_duplicate", "duplicate"), ("accuracy", "f1"), (40430,), 363846),
    "mnli": GlueTask("MNLI", ("entailment", "neutral", "contradiction"), ("accuracy",), (9815, 9832), 392702, True),
    "qnli": GlueTask("QNLI", ("entailment", "not_entailment"), ("accuracy",), (5463,), 104743, True),
    "rte": GlueTask("RTE", ("entailment", "not_entailment"), ("accuracy",), (277,), 2490, True),
    "wnli": GlueTask("WNLI", ("not_entailment", "entailment"), ("accuracy",), (71,), 635),
}
