"""An ONNX graph in 8-bit integers, and any graph's score beside that of the checkpoint that it came from."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from transformers import PreTrainedModel

from hf_pretrain.hub.write_onnx import quiet_exporter
from hf_pretrain.messages import log
from hf_pretrain.tasks.codec import TaskCodec

_TOLERATED_LOSS = 0.01  # in the main metric


def quantize(path: Path) -> None:
    """In place. Each column of a product's weights has a scale of its own, and inputs are rounded as they come."""
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    graph = onnx.load(path)
    del graph.graph.value_info[:]  # the quantizer transposes some weights, and would then trip over their shapes
    with quiet_exporter():
        # With seven bits, sums cannot overflow on an x86 without VNNI, so the file suits any processor.
        quantize_dynamic(graph, path, ["MatMul"], per_channel=True, reduce_range=True)


def report_scores(path: Path, codec: TaskCodec[Any], model: PreTrainedModel, rows: list[Any]) -> None:
    metric, exact = next(iter(codec.metrics(model, rows).items()))
    found = codec.metrics(_Graph(path), rows)[metric]
    report = log.warning if found < exact - _TOLERATED_LOSS else log.info
    report(f"On {len(rows):,} rows, the graph's {metric} is {found:.4f}, and the checkpoint's is {exact:.4f}.")


class _Graph:
    """As much of a model as a codec uses."""

    training = False
    device = torch.device("cpu")

    def __init__(self, path: Path) -> None:
        import onnxruntime

        self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def __call__(self, **batch: torch.Tensor) -> SimpleNamespace:
        arrays = self.session.run(None, {each.name: batch[each.name].numpy() for each in self.session.get_inputs()})
        names = [each.name for each in self.session.get_outputs()]
        return SimpleNamespace(**{name: torch.from_numpy(array) for name, array in zip(names, arrays, strict=True)})
