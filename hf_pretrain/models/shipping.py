"""A preface for a checkpoint's copy of its family's file, for those who load it on an older transformers."""

from pathlib import Path

from transformers.dynamic_module_utils import get_relative_import_files

OLDEST_TRANSFORMERS = (5, 4)

_FIRST_LINE = "# This preface was added on saving.\n"
_PREFACE = """import transformers

if tuple(map(int, transformers.__version__.split(".")[:2])) < {oldest}:
    raise ImportError("This model needs transformers {version} or later. Run: pip install --upgrade transformers")

if False:  # from a folder, older versions copy only the files that this one names
{imports}

"""


def oldest_version() -> str:
    return ".".join(map(str, OLDEST_TRANSFORMERS))


def add_preface(file: Path) -> None:
    code = file.read_text("utf-8")
    if code.startswith(_FIRST_LINE):
        return
    siblings = sorted({Path(path).stem for path in get_relative_import_files(file)})
    imports = "\n".join(f"    from .{name} import *" for name in siblings)
    preface = _PREFACE.format(oldest=OLDEST_TRANSFORMERS, version=oldest_version(), imports=imports)
    file.write_text(_FIRST_LINE + preface + code, "utf-8")


def is_copy(file: Path, source: Path) -> bool:
    """Whether `file` has the code of `source`, with the preface or without it."""
    code, original = file.read_text("utf-8", errors="replace"), source.read_text("utf-8")
    return code == original or (code.startswith(_FIRST_LINE) and code.endswith(original))
