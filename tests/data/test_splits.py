import random
from pathlib import Path

import datasets
import pytest

from hf_pretrain.data import splitting
from hf_pretrain.data.readers.examples import ReadOptions, TextExample
from hf_pretrain.data.readers.splits import find_splits
from hf_pretrain.data.readers.texts import read_texts
from hf_pretrain.messages import UserError


@pytest.fixture
def create(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def create(*names):
        for name in names:
            path = Path("data", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"text,label\n{path.name},1\n")

    return create


def texts(source):
    return [example.text for example in read_texts(source, ReadOptions(), label="class", pair=None, labelled=True)]


@pytest.mark.parametrize(
    ("splits", "others"),
    [
        ({"train": "train.csv", "validation": "valid.csv", "test": "Test.CSV"}, ["train.py", "latest.csv"]),
        ({"train": "eng.train", "validation": "eng.testa", "test": "eng.testb"}, []),
        ({"train": "films17train.csv", "validation": "films_trial.csv"}, ["train_test.csv"]),
        ({"validation": "dev.tsv"}, ["dev_ids.tsv", "trial.tsv"]),
        ({"validation_matched": "dev_matched.tsv", "test_mismatched": "test_mismatched.tsv"}, []),
    ],
)
def test_usual_names(create, splits, others):
    create(*splits.values(), *others)
    assert find_splits("data") == {split: Path("data", name) for split, name in splits.items()}


def test_a_config_picks_the_task_however_it_is_spelt(create):
    create("SST-2/train.tsv", "CoLA/train.tsv")
    assert find_splits("data", "sst2") == find_splits("data/SST-2", "sst2") == {"train": Path("data/SST-2/train.tsv")}
    with pytest.raises(UserError, match="no folder for rte"):
        find_splits("data", "rte")
    with pytest.raises(UserError, match=r"one of its folders \(CoLA, SST-2\)"):
        find_splits("data")


@pytest.mark.parametrize(("folder", "config"), [("sst2", "sst2"), ("data", None)])
def test_shards_are_one_split(create, folder, config):
    shards = ["train-00000-of-00002.csv", "train-00001-of-00002.csv"]
    create("README.md", *(f"{folder}/{name}" for name in [*shards, "validation-00000-of-00001.csv"]))
    splits = find_splits("data", config)
    assert splits.keys() == {"train", "validation"}
    assert texts(splits["train"]) == shards


def test_two_versions_of_a_split_are_not_merged(create):
    create("train-v1.1.json", "train-v2.0.json")
    with pytest.raises(UserError, match=r"train-v1\.1\.json or train-v2\.0\.json"):
        find_splits("data")


def test_a_folder_of_splits_is_not_read_as_one(create):
    create("train/a.csv", "test/a.csv")
    assert texts(find_splits("data")["test"]) == ["a.csv"]
    with pytest.raises(UserError, match=r"several splits \(test, train\)"):
        texts("data")


def test_hub_ids(create, monkeypatch):
    rows = datasets.Dataset.from_dict({"text": ["a"], "label": [1]})
    hub = {("owner/tasks", "sst2"): datasets.DatasetDict(train=rows, dev=rows, test_r1=rows)}
    monkeypatch.setattr(datasets, "load_dataset", lambda path, config, split, revision: hub[path, config])
    assert find_splits("owner/tasks", "sst2") == {"train": rows, "validation": rows, "test_r1": rows}
    assert find_splits("owner/tasks:sst2").keys() == {"train", "validation", "test_r1"}
    with pytest.raises(UserError, match=r"is one split.*--train"):
        find_splits("owner/tasks:sst2:test_r1")
    with pytest.raises(UserError, match="could not be loaded as a Hub dataset"):
        find_splits("owner/other")
    with pytest.raises(UserError, match="no such file or folder"):
        find_splits("missing")


def test_a_file_that_is_passed_over_is_named(create, capsys):
    create("train.csv", "train_extra.csv")
    assert find_splits("data") == {"train": Path("data/train.csv")}
    assert "without train_extra.csv" in capsys.readouterr().err


@pytest.mark.parametrize("seed", range(10))
def test_a_stable_sample_is_the_rows_with_the_lowest_keys_that_fit_in_any_order(seed, monkeypatch):
    monkeypatch.setattr(splitting, "_ADDED_BETWEEN_CUTS", 7)
    rng = random.Random(seed)
    given = {key: TextExample("a" * rng.randint(1, 40), None, None, "", None) for key in rng.sample(range(10**6), 100)}
    most, characters, fewest = rng.randint(1, 150), rng.randint(1, 3000), rng.randint(0, 20)
    expected = [given[key] for key in sorted(given)]
    while len(expected) > fewest and (len(expected) > most or sum(len(row.text) for row in expected) > characters):
        expected.pop()
    sample = splitting.StableSample(most, characters, fewest)
    for key in rng.sample([*given, *given], 200):
        sample.add(key, given[key])
    assert sample.rows() == expected
    assert sample.has_dropped_rows == (len(expected) < 100)
