"""Revisions, and datasets that are scripts, with `datasets` and the Hub's list of files mocked."""

import pytest

from hf_pretrain.data.readers.splits import find_splits
from hf_pretrain.data.sources import find_parts
from hf_pretrain.messages import UserError

COPY = "refs/convert/parquet"


@pytest.fixture
def hub(monkeypatch):
    """The files of the Parquet copy. A dataset is the arguments that it was loaded with; `ada/script` is a script."""
    files = [".gitattributes"]

    def load_dataset(repository, config=None, *, split, revision, data_files=None):
        if repository == "ada/script" and revision != COPY:
            raise ValueError("Couldn't find cache for ada/script for config 'default'")  # as on a second load
        return data_files or {"train": (repository, revision, config, split)}

    def list_repo_files(repository, repo_type, revision):
        if repository == "ada/cached":
            raise ConnectionError("offline")
        return files if revision == COPY else ["README.md", "script.py"]

    monkeypatch.setattr("datasets.load_dataset", load_dataset)
    monkeypatch.setattr("huggingface_hub.list_repo_files", list_repo_files)
    return files


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ada/news", ("ada/news", None, None, "train")),
        ("ada/cached", ("ada/cached", None, None, "train")),
        ("ada/news@v1.2", ("ada/news", "v1.2", None, "train")),
        ("ada/news@refs/pr/3:en:test", ("ada/news", "refs/pr/3", "en", "test")),
    ],
)
def test_a_revision_is_named_after_an_at_sign(name, expected, hub):
    [part] = find_parts(name)
    assert part.dataset["train"] == expected


def test_a_script_falls_to_one_config_of_its_parquet_copy(hub):
    hub += ["en/train/0000.parquet", "en/train/0001.parquet", "en/validation/0000.parquet"]
    english = {"train": hub[1:3], "validation": hub[3:]}
    assert find_splits("ada/script") == english
    hub.append("zh/train/0000.parquet")
    assert find_splits("ada/script:en") == find_splits(f"ada/script@{COPY}:en") == english
    with pytest.raises(UserError, match="has the configs en, zh"):
        find_splits("ada/script")


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("ada/script", [], "is a script, which is never run, and its Parquet copy could not be read"),
        ("ada/script", ["en/partial-train/0000.parquet"], "only a part"),
        ("ada/script@v1", ["en/train/0000.parquet"], "Leave out @v1"),
    ],
)
def test_a_script_with_no_whole_copy_is_refused(name, files, message, hub):
    hub += files
    with pytest.raises(UserError, match=message):
        find_splits(name)
