"""A checkpoint in a format that other programs read."""

import os
from pathlib import Path

from hf_pretrain.hub.contents import task_head
from hf_pretrain.hub.destination import new_file, new_folder
from hf_pretrain.hub.extras import require_extra
from hf_pretrain.hub.stock import export_stock
from hf_pretrain.hub.write_onnx import write_onnx
from hf_pretrain.hub.write_vectors import write_vectors
from hf_pretrain.messages import UserError, suggest
from hf_pretrain.storage import output_path
from hf_pretrain.training.checkpoint import Checkpoint, as_checkpoint, load_config, load_model, load_tokenizer

FORMATS = ("word2vec", "word2vec-binary", "glove", "transformers", "onnx")


def export_model(model: Checkpoint, format: str, output: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
    """Write the checkpoint `model` to `output` in one of `FORMATS`, and return that path.

    Vectors go to a file, and `transformers` to a folder. `onnx` goes to a file if `output` ends in `.onnx`; otherwise
    to a folder, as `model.onnx` beside the tokenizer and the config.
    """
    if format not in FORMATS:
        raise UserError(f"There is no format {format}. {suggest(format, FORMATS)}")
    model, output = as_checkpoint(model), output_path(output)
    if format == "transformers":
        with new_folder(output, overwrite, model) as folder:
            export_stock(model, folder)
    elif format == "onnx":
        _export_onnx(model, output, overwrite)
    else:
        with new_file(output, overwrite) as path:
            backbone, tokenizer = load_model("AutoModel", model), load_tokenizer(model)
            write_vectors(backbone, tokenizer, path, header=format != "glove", binary=format == "word2vec-binary")
    return output


def _export_onnx(checkpoint: Checkpoint, output: Path, overwrite: bool) -> None:
    require_extra("onnx", "onnxscript", "onnxruntime")
    config = load_config(checkpoint)
    graph_only = output.suffix.lower() == ".onnx"
    destination = new_file(output, overwrite) if graph_only else new_folder(output, overwrite, checkpoint)
    with destination as path:
        model = load_model(task_head(config) or "AutoModel", checkpoint, config)
        tokenizer = load_tokenizer(checkpoint)
        if graph_only:
            write_onnx(model, tokenizer, path)
        else:
            config.to_json_file(path / "config.json")
            tokenizer.save_pretrained(path)
            write_onnx(model, tokenizer, path / "model.onnx")
