"""A mistyped setting is refused at once. The keys are read from the source, since importing torch takes seconds.

This knows only the keys that are valid for no command or family. The exact check comes with the run's plan.
"""

import ast
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from hf_pretrain.storage import read_json
from hf_pretrain.training.recipe import Recipe, unknown_setting

_PACKAGE = Path(__file__).parents[1]
_OUR_SOURCES = {
    "model": ["models/*.py"],
    "tokenizer": ["text/tokenizer.py"],
    "data": ["tasks/settings.py", "pretraining/settings.py", "inference/evaluation.py"],
    "training": ["training/arguments.py"],
}
_STOCK_SOURCES = {"model": "configuration_utils.py", "training": "training_args.py"}


def refuse_unknown_keys(recipe: Recipe, checkpoint: str | None) -> None:
    """A stock `checkpoint` has `model` keys of its own, which are left for later."""
    config = read_json(Path(checkpoint, "config.json")) if checkpoint else recipe.sections["model"]
    is_ours = str((config or {}).get("model_type")).startswith("hfp_") and "pooling" not in (config or {})
    for section, given in recipe.sections.items():
        if given and (is_ours or section != "model"):
            known = known_keys(section)
            for key in given:
                if key not in known and key != "model_type":
                    raise unknown_setting(f"{section}.{key}", known)


def known_keys(section: str) -> set[str]:
    paths = [path for pattern in _OUR_SOURCES[section] for path in _PACKAGE.glob(pattern)]
    if section in _STOCK_SOURCES:
        stock = find_spec("transformers")
        assert stock is not None and stock.origin is not None
        paths.append(Path(stock.origin).with_name(_STOCK_SOURCES[section]))
    return {name for path in paths for name in _fields(path)}


def _fields(path: Path) -> Iterable[str]:
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.ClassDef) and node.name.endswith(("Config", "Settings", "Arguments")):
            yield from (ast.unparse(line.target) for line in node.body if isinstance(line, ast.AnnAssign))
