"""Datasets on the Hub, which are named as `owner/name[@revision][:config[:split]]`."""

import re
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hf_pretrain.messages import UserError, log

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

_NAME = re.compile(
    r"(?P<repository>\w[\w.-]{0,95}/\w[\w.-]*)(@(?P<revision>[\w./-]+))?(:(?P<config>[\w.-]*)(:(?P<split>[^:\s]+))?)?",
    re.ASCII,
)
_PARQUET_COPY = "refs/convert/parquet"  # which the Hub makes, as config/split/0000.parquet


class HubId(NamedTuple):
    repository: str
    revision: str | None
    config: str | None
    split: str | None


def parse_hub_id(name: str) -> HubId | None:
    """Parse a dataset's name, or return None if it looks more like a mistyped path."""
    match = _NAME.fullmatch(name)
    if not match or re.search(r"\.[A-Za-z]+$", match["repository"]) or Path(name.partition("/")[0]).exists():
        return None
    return HubId(match["repository"], match["revision"], match["config"] or None, match["split"])


def load_from_hub(hub_id: HubId) -> "Dataset | DatasetDict":
    try:
        return _load(hub_id)
    except UserError:
        raise
    except Exception as error:  # the Hub client, the HTTP library and each format's builder all have their own
        raise UserError(
            f"{hub_id.repository}: no such file or folder, and it could not be loaded as a Hub dataset "
            f"({_reason(error)}).\nCheck the name and the connection, or give a local copy."
        ) from None


def _load(hub_id: HubId) -> "Dataset | DatasetDict":
    import datasets

    if hub_id.revision == _PARQUET_COPY:
        return _load_parquet_copy(hub_id)
    if not _is_script(hub_id):
        return datasets.load_dataset(hub_id.repository, hub_id.config, split=hub_id.split, revision=hub_id.revision)
    script = f"{hub_id.repository} is a script, which is never run"
    if hub_id.revision is not None:
        raise UserError(f"{script}. Leave out @{hub_id.revision} to read the Hub's Parquet copy of it.")
    log.info(f"{script}. Reading the Hub's Parquet copy.")
    try:
        return _load_parquet_copy(hub_id)
    except (OSError, ValueError) as error:
        if isinstance(error, UserError):
            raise
        raise UserError(
            f"{script}, and its Parquet copy could not be read ({_reason(error)}). Download its files, and give those."
        ) from None


def _is_script(hub_id: HubId) -> bool:
    """Ask the Hub, since `datasets` hides its own refusal of a script once it has any of the dataset in its cache."""
    from huggingface_hub import list_repo_files
    from huggingface_hub.utils import httpx

    try:
        files = list_repo_files(hub_id.repository, repo_type="dataset", revision=hub_id.revision)
    except (OSError, httpx.HTTPError):  # `datasets` then reads its cache, or says what is wrong
        return False
    return f"{hub_id.repository.partition('/')[2]}.py" in files


def _load_parquet_copy(hub_id: HubId) -> "Dataset | DatasetDict":
    """Load one config of the Hub's Parquet copy. Left alone, `datasets` would take all its configs for one."""
    import datasets
    from huggingface_hub import list_repo_files

    configs: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path in list_repo_files(hub_id.repository, repo_type="dataset", revision=_PARQUET_COPY):
        if match := re.fullmatch(r"([^/]+)/([^/]+)/[^/]+\.parquet", path):
            configs[match[1]][match[2]].append(path)
    if not configs:
        raise FileNotFoundError("it has no files")
    config = hub_id.config or (next(iter(configs)) if len(configs) == 1 else "default")
    if config not in configs:
        raise UserError(f"{hub_id.repository} has the configs {', '.join(configs)}. Name one after a colon.")
    if any(split.startswith("partial") for split in configs[config]):
        raise UserError(f"The Hub's copy of {hub_id.repository} holds only a part of it. Download its own files.")
    files = dict(configs[config])
    return datasets.load_dataset(hub_id.repository, data_files=files, split=hub_id.split, revision=_PARQUET_COPY)


def _reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__
