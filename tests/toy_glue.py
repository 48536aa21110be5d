"""A dozen rows for each split of GLUE, laid out as on the Hub."""

from datasets import ClassLabel, Dataset

from hf_pretrain.tasks.glue import GLUE

COLUMNS = {
    "cola": ["sentence"],
    "sst2": ["sentence"],
    "qqp": ["question1", "question2"],
    "mnli": ["premise", "hypothesis"],
    "qnli": ["question", "sentence"],
}
TEXTS = ["the cats chase mice", "the cooks stir soup", "the owls hunt voles"]


def hub_split(name, hidden, count=12):
    """Rows whose label is told by their text, in the Hub's columns."""
    classes = GLUE[name].classes
    labels = [i % (len(classes) or 3) for i in range(count)]
    columns = {column: [TEXTS[label] for label in labels] for column in COLUMNS.get(name, ["sentence1", "sentence2"])}
    labels = [-1] * count if hidden else labels
    rows = Dataset.from_dict(columns | {"label": labels if classes else [*map(float, labels)], "idx": range(count)})
    return rows.cast_column("label", ClassLabel(names=list(classes))) if classes else rows


def shorten_suite(monkeypatch):
    """Make `glue` run three of its nine tasks. It tells a folder of tasks from one task by the first two."""
    monkeypatch.setattr(
        "hf_pretrain.finetuning.glue_suite.GLUE", {name: GLUE[name] for name in ("cola", "sst2", "rte")}
    )


def write_glue(folder):
    for name in GLUE:
        (folder / name).mkdir(parents=True)
        endings = ["_matched", "_mismatched"] if name == "mnli" else [""]
        for split in ["train", *(part + ending for part in ("validation", "test") for ending in endings)]:
            hub_split(name, split.startswith("test")).to_parquet(folder / name / f"{split}-00000-of-00001.parquet")
    return folder
