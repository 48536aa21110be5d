"""Which files of a checkpoint go to its repository on the Hub, and which of the repository's own must make way."""

import json
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from transformers import PreTrainedModel, PreTrainedTokenizerFast
from transformers.dynamic_module_utils import get_relative_import_files

from hf_pretrain import models
from hf_pretrain.messages import UserError
from hf_pretrain.models.base import HfpPreTrainedModel
from hf_pretrain.storage import read_json, write_json
from hf_pretrain.training.checkpoint import save_checkpoint

# All that is sent besides the code, from the top and from the folder of each of a sentence encoder's modules.
# Pickles, optimiser state, a run's bookkeeping, the hashes of its rows and a user's own files are not on the list.
SENT = (
    "model.safetensors model-*-of-*.safetensors model.safetensors.index.json config.json generation_config.json "
    "tokenizer.json tokenizer_config.json special_tokens_map.json added_tokens.json vocab.txt vocab.json merges.txt "
    "spiece.model sentencepiece.bpe.model spm.model tokenizer.model chat_template.jinja "
    "modules.json sentence_*_config.json config_sentence_transformers.json router_config.json "
    "familiarity.npz recipe.yaml results.json README.md"
).split()
# What we never send, though some library would load it in place of our files, or on top of them.
_OTHERS_LOAD = (
    "adapter_config.json adapter_model.* pytorch_model*.bin pytorch_model*.json tf_model*.h5* flax_model*.msgpack* "
    "rust_model.ot model.*.safetensors model.safetensors.index.*.json *.gguf model*.onnx* openvino_model* "
    "onnx/* openvino/* coreml/* preprocessor_config.json processor_config.json chat_template.json "
    "additional_chat_templates/* tekken.json"
).split()
_OF_EXPORTS = ("runtime.json", "runtime/*.py", "bags.npz", "pooler.onnx")
_CONFIGS = ("config.json", "tokenizer_config.json")


def files_to_send(
    folder: Path, model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, scratch: Path
) -> dict[str, Path]:
    """Return the files of the checkpoint in `folder`, by their names in the repository.

    `model` and `tokenizer` were loaded from it. Whatever must be written anew is written in `scratch`.
    """
    files: dict[str, Path] = {}
    for part in _folders_of_modules(folder):
        found = [path for path in sorted(part.glob("*")) if path.is_file() and _matches(path.name, SENT)]
        if any(part.glob("pytorch_model*.bin")) and not any(path.suffix == ".safetensors" for path in found):
            raise UserError(f"{part} has its weights only as a pickle. Save the model again, as safetensors, first.")
        files |= {path.relative_to(folder).as_posix(): path for path in found}
    code = _named_code(folder)
    if not code and isinstance(model, HfpPreTrainedModel):  # it was lost, and today's code runs every stored model
        save_checkpoint(model, tokenizer, scratch)
        code = _named_code(scratch)
        for name in _CONFIGS:
            stored, saved = read_json(folder / name) or {}, read_json(scratch / name) or {}
            if stored.get("auto_map") != saved.get("auto_map"):
                write_json(scratch / name, stored | {"auto_map": saved.get("auto_map", {})})
                files[name] = scratch / name
    return files | {path.name: path for path in code}


def stale_files(present: Iterable[str], sent: Iterable[str]) -> list[str]:
    """Return those of a repository's files that belong to an earlier model, or would change how the new one loads."""
    our_code = [path.name for path in Path(models.__file__).parent.glob("[!_]*.py")]
    of_modules = [f"[0-9]*_[A-Z]*/{name}" for name in (*SENT, *_OTHERS_LOAD)]  # as in 2_Dense/config.json
    patterns = [*SENT, *_OTHERS_LOAD, *_OF_EXPORTS, *our_code, *of_modules]
    return sorted(name for name in set(present) - set(sent) if _matches(name, patterns))


def _matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether `name` fits any pattern. One with no folder in it fits only a file at the top."""
    return any(fnmatchcase(name, pattern) and ("/" in name) == ("/" in pattern) for pattern in patterns)


def _folders_of_modules(folder: Path) -> list[Path]:
    """Return `folder`, and the folders in it that a sentence encoder's modules.json names, with those below them."""
    if not (folder / "modules.json").exists():
        return [folder]
    try:
        modules = json.loads((folder / "modules.json").read_bytes())
        kinds = {PurePosixPath(module["path"]): module["type"] for module in modules if module["path"]}
    except (ValueError, KeyError, TypeError):
        raise UserError(f"Cannot read {folder / 'modules.json'}. Mend it, or remove it.") from None
    folders = [folder]
    for path, kind in kinds.items():
        is_inside = bool(path.parts) and not path.is_absolute() and ".." not in path.parts
        if not is_inside or not ((folder / path).is_dir() or kind.endswith("Normalize")):  # which needs no files
            raise UserError(f"{folder} does not hold {path}, which its modules.json names. Copy the whole model.")
        folders += [folder / path, *(each for each in (folder / path).rglob("*") if each.is_dir())]
    return folders


def _named_code(folder: Path) -> set[Path]:
    """Return the files that the configs' `auto_map`s name, with all that they import. Empty if any is missing."""
    classes = []
    for name in _CONFIGS:
        auto_map = (read_json(folder / name) or {}).get("auto_map", {})
        for named in auto_map.values() if isinstance(auto_map, dict) else auto_map:
            classes += named if isinstance(named, list) else [named]  # a tokenizer has a slow class and a fast one
    files = {folder / f"{Path(name).name.rpartition('.')[0]}.py" for name in classes if name}
    try:
        return files | {Path(path) for file in files for path in get_relative_import_files(file)}
    except FileNotFoundError:
        return set()
