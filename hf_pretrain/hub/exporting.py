"""A checkpoint in a format that other programs read."""

import os
from pathlib import Path

from hf_pretrain.data.sources import Source
from hf_pretrain.encoding.network import open_network
from hf_pretrain.hub.contents import task_head
from hf_pretrain.hub.destination import new_file, new_folder
from hf_pretrain.hub.onnx_folder import seal, write_folder
from hf_pretrain.hub.onnx_int8 import quantize, report_scores
from hf_pretrain.hub.stock import export_stock
from hf_pretrain.hub.write_model2vec import write_model2vec
from hf_pretrain.hub.write_onnx import write_onnx
from hf_pretrain.hub.write_vectors import write_vectors
from hf_pretrain.messages import UserError, log, suggest
from hf_pretrain.runtime.export import GRAPH
from hf_pretrain.storage import output_path
from hf_pretrain.tasks.sequence import Embedding
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.requirements import require_extra

FORMATS = ("word2vec", "word2vec-binary", "glove", "transformers", "onnx", "model2vec")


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
        format: `word2vec`, `word2vec-binary`, `glove`, `transformers`, `onnx` or `model2vec`.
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
    if format in ("transformers", "model2vec"):
        with new_folder(output, overwrite, model) as folder:
            (export_stock if format == "transformers" else write_model2vec)(model, folder)
    elif format == "onnx":
        _export_onnx(model, output, int8, data, overwrite)
    else:
        with new_file(output, overwrite, model) as path:
            backbone, tokenizer = checkpoints.load_model("AutoModel", model), checkpoints.load_tokenizer(model)
            write_vectors(backbone, tokenizer, path, header=format != "glove", binary=format == "word2vec-binary")
    return output


def _export_onnx(checkpoint: Checkpoint, output: Path, int8: bool, data: Source | None, overwrite: bool) -> None:
    require_extra("onnx", "onnxscript", "onnxruntime")
    config, graph_only = checkpoints.load_config(checkpoint), output.suffix.lower() == ".onnx"
    if data is not None or not graph_only:
        network = open_network(checkpoint, {"training.use_cpu": True})
    if data is not None:
        if isinstance(network.task, Embedding):
            raise UserError(f"{checkpoint} has no task's head, so --data cannot score it. Leave that out.")
        rows = list(network.task.read(data, network.task.settings))
        network.task.dry_run(rows)
    with (new_file if graph_only else new_folder)(output, overwrite, checkpoint) as path:
        model = checkpoints.load_model(task_head(config) or "AutoModel", checkpoint, config)  # which tracing changes
        graph, with_vectors = (path, False) if graph_only else (path / GRAPH, network.familiarity is not None)
        write_onnx(model, checkpoints.load_tokenizer(checkpoint), graph, with_vectors)
        if not graph_only:
            write_folder(network, path)
        if int8:
            quantize(graph)
            if not graph_only:
                seal(network, path)
        if data is not None:
            report_scores(graph, network, rows)
        elif int8:
            log.warning("The graph in int8 is not scored. Add --data with some labelled rows, to see what it loses.")
