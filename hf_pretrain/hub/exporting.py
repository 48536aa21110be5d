"""A checkpoint in a format that other programs read."""

import os
from pathlib import Path

from hf_pretrain.data.readers.examples import Row
from hf_pretrain.data.sources import Source
from hf_pretrain.encoding.codec import Codec
from hf_pretrain.encoding.network import open_network, read_familiarity, task_and_codec
from hf_pretrain.encoding.sequence import EmbeddingCodec
from hf_pretrain.hub.contents import task_head
from hf_pretrain.hub.destination import new_file, new_folder
from hf_pretrain.hub.onnx_int8 import quantize, report_scores
from hf_pretrain.hub.stock import export_stock
from hf_pretrain.hub.write_onnx import write_onnx
from hf_pretrain.hub.write_vectors import write_vectors
from hf_pretrain.messages import UserError, log, suggest
from hf_pretrain.runtime.familiarity import FILE
from hf_pretrain.storage import output_path, read_json, write_json
from hf_pretrain.tasks.sequence import Embedding
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.recipe import Recipe
from hf_pretrain.training.requirements import require_extra

FORMATS = ("word2vec", "word2vec-binary", "glove", "transformers", "onnx")


def export_model(
    model: Checkpoint,
    format: str,
    output: str | os.PathLike[str],
    *,
    int8: bool = False,
    data: Source | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a checkpoint in a format that other programs read, and return the path.

    Args:
        model: The checkpoint, as a folder or a Hub id.
        format: `word2vec`, `word2vec-binary`, `glove`, `transformers` or `onnx`.
        output: A file for vectors, and otherwise a folder. One that ends in `.onnx` gets the graph alone.
        int8: For `onnx`, whether to round the weights to 8 bits.
        data: For `onnx`, labelled rows to score the graph on, beside the checkpoint.
        overwrite: Whether `output` may be replaced.
    """
    if format not in FORMATS:
        raise UserError(f"There is no format {format}. {suggest(str(format), FORMATS)}")
    if format != "onnx" and (int8 or data is not None):
        raise UserError("--int8 and --data go with --format onnx. Leave them out.")
    model, output = checkpoints.as_checkpoint(model), output_path(output)
    if format == "transformers":
        with new_folder(output, overwrite, model) as folder:
            export_stock(model, folder)
    elif format == "onnx":
        _export_onnx(model, output, int8, data, overwrite)
    else:
        with new_file(output, overwrite, model) as path:
            backbone, tokenizer = checkpoints.load_model("AutoModel", model), checkpoints.load_tokenizer(model)
            write_vectors(backbone, tokenizer, path, header=format != "glove", binary=format == "word2vec-binary")
    return output


def _export_onnx(checkpoint: Checkpoint, output: Path, int8: bool, data: Source | None, overwrite: bool) -> None:
    require_extra("onnx", "onnxscript", "onnxruntime")
    config = checkpoints.load_config(checkpoint)
    if data is not None:
        network = open_network(checkpoint, {"training.use_cpu": True})
        if isinstance(network.task, Embedding):
            raise UserError(f"{checkpoint} has no task's head, so --data cannot score it. Leave that out.")
        rows = list(network.task.read(data, network.task.settings))
        network.task.dry_run(rows)
    graph_only = output.suffix.lower() == ".onnx"
    with (new_file if graph_only else new_folder)(output, overwrite, checkpoint) as path:
        model = checkpoints.load_model(task_head(config) or "AutoModel", checkpoint, config)
        tokenizer = checkpoints.load_tokenizer(checkpoint)
        if not graph_only:
            config.to_json_file(path / "config.json")
            _save_reading(task_and_codec(config, tokenizer, Recipe.of("export", {}), checkpoint)[1], path)
        graph = path if graph_only else path / "model.onnx"
        if familiarity := None if graph_only else read_familiarity(checkpoint):
            familiarity.save(path / FILE)
        write_onnx(model, tokenizer, graph, with_vectors=familiarity is not None)
        if int8:
            quantize(graph)
        if data is not None:
            report_scores(graph, network, rows)
        elif int8:
            log.warning("The graph in int8 is not scored. Add --data with some labelled rows, to see what it loses.")


def _save_reading(codec: Codec[Row], folder: Path) -> None:
    """Save beside a graph all that makes its inputs what they are in `load`, also for `tokenizers` alone."""
    checkpoints.save_tokenizer(codec.tokenizer, folder, codec.max_length, codec.split_special_tokens)
    if codec.split_special_tokens:
        # tokenizer.json has no such switch, but finds in a text only the tokens that it lists.
        state, pieces = read_json(folder / "tokenizer.json") or {}, codec.tokenizer.backend_tokenizer.model
        state["added_tokens"] = [
            token
            for token in state["added_tokens"]
            if not token["special"] or pieces.token_to_id(token["content"]) is None
        ]
        write_json(folder / "tokenizer.json", state)
    if isinstance(codec, EmbeddingCodec) and codec.encoder is not None:
        codec.encoder.copy_files(folder)
