"""Which files in an output folder are ours. Only those are removed or replaced, and each shows it by content."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import hf_pretrain.models
from hf_pretrain import storage
from hf_pretrain.messages import UserError
from hf_pretrain.models.shipping import is_copy
from hf_pretrain.storage import read_json
from hf_pretrain.training import resuming

MODEL_FILES = (
    "config.json generation_config.json model.safetensors model-*-of-*.safetensors model.safetensors.index.json "
    "tokenizer.json tokenizer_config.json"
).split()
OUR_FILES = ("results.json", "run.json", "recipe.yaml", "README.md", *MODEL_FILES, "modules.json", "1_Pooling")

_CODE = Path(hf_pretrain.models.__file__).parent
_SIBLING_IMPORT = re.compile(rb"(?m)^\s*from \.(\w+) import")
_OUR_CARD = re.compile(rb"(?s)---\r?\n.*?\n- hf-pretrain\r?\n")
_HEAD_BYTES = 1 << 14


def present(folder: Path, patterns: Collection[str]) -> list[Path]:
    """What lies under these names and those of checkpoints, whoever wrote it."""
    return [*(path for pattern in patterns for path in folder.glob(pattern)), *resuming.checkpoints(folder).values()]


def our_files(folder: Path, patterns: Collection[str]) -> list[Path]:
    """All that is `present`, and the model's code. Anyone else's file among the first stops the work."""
    is_run = is_record(folder / "run.json", "identity")
    found = present(folder, patterns)
    for path in found:
        if not _is_ours(path, is_run):
            raise _in_the_way(path)
    return found + _our_code(folder)


def is_record(path: Path, *keys: str) -> bool:
    return {"format_version", *keys} <= (read_json(path) or {}).keys()


def require_room_for_code(folder: Path, saved: Iterable[Any]) -> None:
    """Before training, for the code of the config and the tokenizer that will be `saved` in `folder`."""
    modules = [type(each).__module__ for each in saved if type(each).__module__.startswith("hf_pretrain.models.")]
    require_room(folder, (path.name for path in _with_imports(_CODE, [name.rpartition(".")[2] for name in modules])))


def require_room(folder: Path, names: Iterable[str]) -> None:
    ours = _our_code(folder)
    for name in names:
        if name.endswith(".py") and (folder / name).exists() and folder / name not in ours:
            raise _in_the_way(folder / name)


def _in_the_way(path: Path) -> UserError:
    return UserError(
        f"{path.parent} holds a {path.name} that would be lost, and hf-pretrain did not write it. "
        "Choose another --output."
    )


def _is_ours(path: Path, is_run: bool) -> bool:
    if path.name == "run.json":
        return is_run
    if path.name == "README.md":
        return path.is_file() and bool(_OUR_CARD.match(_head(path)))
    if path.name == "results.json":  # beside our run.json, one that is no JSON is ours, and damaged
        return is_record(path) or (is_run and read_json(path) is None)
    if is_run:
        return True
    if path.name == "recipe.yaml":
        return _head(path).startswith(b"format_version:") and _holds_our_model(path.parent)
    if path.is_dir():
        return (path / storage.SEAL).is_file()
    return _holds_our_model(path.parent)


def _holds_our_model(folder: Path) -> bool:
    """As `import`, `export` and `tokenizer` leave one, with no run.json."""
    if (folder / "README.md").is_file():
        return _is_ours(folder / "README.md", is_run=False)
    if any(folder.glob("*.safetensors")):
        return is_record(folder / "results.json")
    is_graph = (folder / "model.onnx").is_file() and (folder / "config.json").is_file()
    return is_graph or "whole_words" in (read_json(folder / "tokenizer_config.json") or {})


def _our_code(folder: Path) -> list[Path]:
    """What the saved config and tokenizer name, with all that it imports; and copies of today's code."""
    named = []
    for name in ("config.json", "tokenizer_config.json"):
        named += re.findall(r"(\w+)\.Hfp\w+", str((read_json(folder / name) or {}).get("auto_map")))
    copies = [
        path for source in _CODE.glob("[!_]*.py") if (path := folder / source.name).is_file() and is_copy(path, source)
    ]
    return sorted({*_with_imports(folder, named), *copies})


def _with_imports(folder: Path, modules: Iterable[str]) -> set[Path]:
    found: set[Path] = set()
    pending = list(modules)
    while pending:
        path = folder / f"{pending.pop()}.py"
        if path not in found and path.is_file():
            found.add(path)
            pending += [name.decode() for name in _SIBLING_IMPORT.findall(path.read_bytes())]
    return found


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)
