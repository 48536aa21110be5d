"""A checkpoint in a format that other programs read."""

import os
from pathlib import Path

from hf_pretrain.hub.destination import new_file
from hf_pretrain.hub.write_vectors import write_vectors
from hf_pretrain.messages import UserError, suggest
from hf_pretrain.training.checkpoint import Checkpoint, load_model, load_tokenizer

FORMATS = ("word2vec", "word2vec-binary", "glove")


def export_model(model: Checkpoint, format: str, output: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
    """Write the checkpoint `model` to `output` in one of `FORMATS`, and return that path."""
    if format not in FORMATS:
        raise UserError(f"There is no format {format}. {suggest(format, FORMATS)}")
    output = Path(output)
    with new_file(output, overwrite) as path:
        backbone, tokenizer = load_model("AutoModel", model), load_tokenizer(model)
        write_vectors(backbone, tokenizer, path, header=format != "glove", binary=format == "word2vec-binary")
    return output
