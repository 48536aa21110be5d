"""From strings to answers, with no torch. Checkpoints answer through this folder, and each ONNX export has a copy.

It imports only NumPy, tokenizers, onnxruntime and itself.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from .messages import UserError as UserError

if TYPE_CHECKING:
    from .model import Model

# An export has letters.py and bigrams.py here. The package keeps them in models/, which is copied beside checkpoints.
__path__.append(str(Path(__file__).parents[1] / "models"))


def load(folder: str | os.PathLike[str], *, settings: Mapping[str, object] | None = None) -> "Model":
    """Load the folder of `export --format onnx`, to be called with texts.

    Args:
        folder: The export.
        settings: `training.threads`, and such `data.*` as `data.max_length`, as `{"section.key": value}`.
    """
    from .export import open_export  # `hf-pretrain --help` imports this file, and need not wait for NumPy
    from .model import Model

    return Model(open_export(Path(folder).expanduser(), settings or {}))
