"""Which files in an output folder are ours. Only those are removed or replaced, and each shows it by content."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

import hf_pretrain.models
from hf_pretrain import storage
from hf_pretrain.messages import UserError
from hf_pretrain.models.shipping import is_copy
from hf_pretrain.runtime import familiarity
from hf_pretrain.storage import read_json
from hf_pretrain.training import lineage, resuming

MODEL_FILES = (
    "config.json generation_config.json model.safetensors model-*-of-*.safetensors model.safetensors.index.json "
    "tokenizer.json tokenizer_config.json chat_template.jinja"
).split()
_RUN_FILES = ("results.json", "run.json", "recipe.yaml", "README.md")
_ENCODER_FILES = "modules.json sentence_bert_config.json config_sentence_transformers.json 1_Pooling [0-9]_Dense"
_RECORDS = (lineage.FILE, lineage.SCORED_FILE, familiarity.FILE)  # of a model's rows
OUR_FILES = (*_RUN_FILES, *MODEL_FILES, *_ENCODER_FILES.split(), *_RECORDS)

_WORKING_FILES = (".lock", ".trained.json", ".best.safetensors", "out-of-fold.json")
_BASELINE_FILES = ("baseline.json", "baseline.safetensors", "terms.json", *_RECORDS, *_WORKING_FILES)
_CODE = Path(hf_pretrain.models.__file__).parent
_SIBLING_IMPORT = re.compile(rb"(?m)^\s*from \.(\w+) import")
_OUR_CARD = re.compile(rb"(?s)---\r?\n.*?\n- hf-pretrain\r?\n")
_MODULE_FOLDER = re.compile(r"\d_(Pooling|Dense)")  # of a sentence encoder
_HEAD_BYTES = 1 << 14


def present(folder: Path, patterns: Collection[str]) -> list[Path]:
    """List what lies under these names and those of checkpoints, whoever wrote it."""
    return [*(path for pattern in patterns for path in folder.glob(pattern)), *resuming.checkpoints(folder).values()]


def our_files(folder: Path, patterns: Collection[str]) -> list[Path]:
    """List all that is `present`, and the model's code. Refuse a folder in which one of the first is not ours."""
    is_run = is_record(folder / "run.json", "identity")
    found = present(folder, patterns)
    for path in found:
        if not _is_ours(path, is_run):
            raise _in_the_way(path)
    return found + _our_code(folder)


def written_files(paths: Iterable[Path]) -> list[Path]:
    """Expand the folders among `our_files` into what runs wrote there, in an order in which it is safe to `remove`.

    Code is known by the config, and the other files by run.json or a seal, so those come after what they vouch for.
    """
    files = []
    for path in sorted(paths, key=lambda path: (path.suffix != ".py", path.name in ("run.json", storage.SEAL))):
        is_folder = path.is_dir() and not path.is_symlink()
        files += [*written_files(_written_in(path)), path] if is_folder else [path]
    return files


def remove(paths: Iterable[Path]) -> None:
    """Remove `written_files`. A folder goes only if nothing else is left in it."""
    for path in paths:
        if path.is_symlink() or not path.is_dir():
            path.unlink(missing_ok=True)
        elif not any(path.iterdir()):
            path.rmdir()


def _written_in(folder: Path) -> set[Path]:
    """Return the files that a stage of a run wrote in its folder, and the folders within that."""
    inner = {path for path in folder.iterdir() if path.is_dir() and not path.is_symlink()}
    if (sealed := read_json(folder / storage.SEAL)) is not None:
        return inner | {path for path in folder.iterdir() if path.name in (*sealed, storage.SEAL)}
    if is_record(folder / "run.json", "identity"):
        return inner | {*our_files(folder, OUR_FILES), *present(folder, _WORKING_FILES)}
    is_bare = _MODULE_FOLDER.fullmatch(folder.name) or any(
        is_record(folder / name) for name in ("config.json", "baseline.json")
    )
    if is_bare and not (folder / "README.md").exists():  # saved on the way, with no run of its own
        return inner | {*present(folder, (*MODEL_FILES, *_BASELINE_FILES)), *_our_code(folder)}
    if is_record(folder.parent / "run.json", "identity") and (taken := present(folder, MODEL_FILES)):
        raise _in_the_way(taken[0])  # of the stage that is to be run there
    return inner


def is_record(path: Path, *keys: str) -> bool:
    return {"format_version", *keys} <= (read_json(path) or {}).keys()


def require_room_for_code(folder: Path, saved: Iterable[object]) -> None:
    """Refuse, before training, a folder in which the code of the `saved` config and tokenizer would replace files."""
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
    if path.is_dir() and not _MODULE_FOLDER.fullmatch(path.name):
        return (path / storage.SEAL).is_file()
    return _holds_our_model(path.parent)


def _holds_our_model(folder: Path) -> bool:
    """Tell whether a folder with no run.json holds what `import`, `export` or `tokenizer` left."""
    if (folder / "README.md").is_file():
        return _is_ours(folder / "README.md", is_run=False)
    if any(folder.glob("*.safetensors")):
        return is_record(folder / "results.json")
    is_graph = (folder / "model.onnx").is_file() and (folder / "config.json").is_file()
    return is_graph or "whole_words" in (read_json(folder / "tokenizer_config.json") or {})


def _our_code(folder: Path) -> list[Path]:
    """List the code that the saved config and tokenizer name, all that it imports, and copies of today's code."""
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
