"""The train, validation and test splits of a folder or a Hub dataset."""

import os
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from hf_pretrain.data.file import File
from hf_pretrain.data.hub_datasets import load_from_hub, parse_hub_id
from hf_pretrain.data.readers import rasa
from hf_pretrain.data.sources import Source, exists, no_such_file
from hf_pretrain.data.tables import name_key
from hf_pretrain.messages import UserError, log, suggest

_SPLITS = {
    **dict.fromkeys(["train", "training", "训练集"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev", "devel", "testa", "trial", "验证集"], "validation"),
    **dict.fromkeys(["test", "testing", "testb", "测试集"], "test"),
}
_QUALIFIERS = ("matched", "mismatched")
_SHARD_NUMBER = re.compile(r"[-_]\d+-of-\d+(-[0-9a-f]+)?|[-_]0\d+(?=\.)")
_NOT_DATA = ".py .sh .ipynb .md .log .yaml .yml .zip .pkl .pt .npy .lock .bak .ann".split()
_HUB_DATA_FOLDERS = ("data", "default", "plaintext")


def find_splits(folder_or_hub_id: str | os.PathLike[str], config: str | None = None) -> dict[str, Source]:
    """Find the source of each split, such as `train` or `validation_matched`. `config` picks one task of several."""
    name = os.path.expanduser(folder_or_hub_id)  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    if exists(name):
        return _local_splits(Path(name), config)
    if not isinstance(folder_or_hub_id, str) or not (hub_id := parse_hub_id(name)):
        raise no_such_file(name)
    if hub_id.split:
        raise UserError(f"{name} is one split, and --data takes them all. Give it with --train.")
    splits = load_from_hub(hub_id._replace(config=hub_id.config or config))
    renamed = {}
    for split, dataset in splits.items():
        usual = _SPLITS.get(split, split)
        renamed[split if usual in splits else usual] = dataset
    return renamed


def split_of(name: str) -> str | None:
    """Return the split that a file's or folder's name speaks of, if it speaks of exactly one."""
    words = _words(name)
    splits = {_SPLITS[word] for word in words if word in _SPLITS}
    if len(splits) != 1:
        return None
    return "_".join([*splits, *(word for word in words if word in _QUALIFIERS)])


def are_splits(folders: Collection[Path]) -> bool:
    """Tell whether these sibling folders are a data set's splits. `dev` beside `sales` and `support` is a class."""
    plain = {*_SPLITS, *_QUALIFIERS}  # a split's name has no other words, as the class `train_ticket` has
    named = [folder for folder in folders if split_of(folder.name) and plain.issuperset(_words(folder.name))]
    holds_classes = any(child.is_dir() for folder in named for child in folder.iterdir())
    return holds_classes or len(named) >= max(2, len(folders) / 2)


def _local_splits(folder: Path, config: str | None) -> dict[str, Source]:
    if not folder.is_dir():
        raise UserError(f"{folder} is a file, not a folder of splits. Give it with --train.")
    children = sorted(child for child in folder.iterdir() if not child.name.startswith((".", "~$")))
    subfolders = {name_key(child.name): child for child in children if child.is_dir()}
    if config and name_key(config) in subfolders:
        return _local_splits(subfolders[name_key(config)], None)

    candidates = defaultdict(list)
    for child in children:
        if (split := split_of(child.name)) and _is_data(child):
            candidates[split].append(child)
    if candidates:
        return {split: _choose(split, paths) for split, paths in candidates.items()}
    for key in _HUB_DATA_FOLDERS:
        if key in subfolders:
            return _local_splits(subfolders[key], config)
    names = [subfolder.name for subfolder in subfolders.values()]
    if config and names:
        raise UserError(f"{folder} has no folder for {config}, and no splits of its own. {suggest(config, names)}")
    remedy = f"Give one of its folders ({', '.join(names)})" if names else "Name them so"
    raise UserError(f"{folder} has no train, dev or test files. {remedy}, or use --train and --valid.")


def _is_data(path: Path) -> bool:
    return path.suffix.lower() not in _NOT_DATA or (path.is_file() and rasa.has_examples(File(path, str(path))))


def _choose(split: str, paths: list[Path]) -> Source:
    """Choose one file or folder, or the shards of one. `dev.tsv` wins over `dev_ids.tsv`, and that over `trial.tsv`."""

    def rank(path: Path) -> tuple[bool, bool]:
        stem = _SHARD_NUMBER.sub("", path.name).partition(".")[0]
        decorated = any(word not in (*_SPLITS, *_QUALIFIERS) for word in _words(stem))
        return "trial" in _words(path.name), decorated

    best_rank = min(map(rank, paths))
    best = [path for path in paths if rank(path) == best_rank]
    if len({_SHARD_NUMBER.sub("", path.name) for path in best}) > 1:
        raise UserError(
            f"{best[0].parent}: the {split} split could be {' or '.join(path.name for path in best)}. "
            "Give the files with --train and --valid."
        )
    if split != "test" and (others := [path.name for path in paths if path not in best]):
        log.info(f"{best[0].parent}: the {split} split is {best[0].name}, without {', '.join(others)}.")
    return best if len(best) > 1 else best[0]


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|[\u4e00-\u9fff]+", name.lower())
