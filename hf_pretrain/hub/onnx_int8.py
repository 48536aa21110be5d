"""An ONNX graph in 8-bit integers, and any graph's score beside that of the checkpoint that it came from."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hf_pretrain.data.readers.examples import Row
from hf_pretrain.encoding.network import Network
from hf_pretrain.messages import log
from hf_pretrain.runtime.cores import default_threads
from hf_pretrain.runtime.export import Export
from hf_pretrain.runtime.graph import Graph
from hf_pretrain.runtime.rows import chunks_of

if TYPE_CHECKING:
    from onnx import NodeProto

_TOLERATED_LOSS = 0.01  # in the main metric
_LARGEST_WEIGHT = 63  # with seven bits, sums cannot overflow on an x86 without VNNI, so the file suits any processor
_EXACT = "landmark_path.weights"  # whose terms nearly cancel, so that rounding them would change answers
_CONSTANTS: dict[str, np.ndarray] = {
    "last_axis": np.array([-1], np.int64),
    "tiny": np.array(1e-12, np.float32),
    "one": np.array(1, np.float32),
    "largest_input": np.array(127, np.float32),
    "zero_point": np.array(128, np.uint8),
}


def quantize(path: Path) -> None:
    """Round the weights of the graph's products, in place. Each column has a scale of its own, and so has each token.

    onnxruntime's quantizer would round a whole batch to one range, and a row's answer would depend on its neighbours.
    """
    import onnx
    from onnx.numpy_helper import from_array, to_array

    model = onnx.load(path)
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    added = {f"int8.{name}": value for name, value in _CONSTANTS.items()}
    nodes = []
    for node in graph.node:
        options = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        is_plain_gemm = not options.get("transA") and options.get("alpha", 1) == options.get("beta", 1) == 1
        is_product = node.op_type == "MatMul" or (node.op_type == "Gemm" and is_plain_gemm)
        if node.op_type == "Softmax":
            nodes += _in_float64(node)
            continue
        is_matrix = is_product and node.input[1] in constants and len(constants[node.input[1]].dims) == 2
        if not is_matrix or node.input[1].endswith(_EXACT):
            nodes.append(node)
            continue
        weights, name = to_array(constants[node.input[1]]), f"int8.{node.input[1]}"
        if options.get("transB"):
            weights, name = weights.T, f"{name}.transposed"
        scales = np.maximum(np.abs(weights).max(0) / _LARGEST_WEIGHT, np.float32(1e-12))  # [outputs]
        added |= {name: np.round(weights / scales).astype(np.int8), f"{name}.scales": scales}
        nodes += _rounded_product(node, name)

    used = {name for node in nodes for name in _inputs(node)}
    kept = [tensor for name, tensor in constants.items() if name in used]
    kept += [from_array(value, name) for name, value in added.items()]
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))
    onnx.save(model, path)


def _rounded_product(node: "NodeProto", weights: str) -> list["NodeProto"]:
    """Return the nodes that do the work of a MatMul or a Gemm, with the rounded `weights`."""
    from onnx import TensorProto
    from onnx.helper import make_node

    nodes: list[NodeProto] = []

    def apply(operator: str, *inputs: str, to: int | None = None) -> str:
        nodes.append(make_node(operator, inputs, [f"{node.output[0]}.int8.{len(nodes)}"], to=to))
        return nodes[-1].output[0]

    inputs, _, *bias = node.input
    largest = apply("ReduceMax", apply("Abs", inputs), "int8.last_axis")  # [..., 1]
    step = apply("Div", apply("Max", largest, "int8.tiny"), "int8.largest_input")
    rounded = apply("QuantizeLinear", apply("Div", inputs, step), "int8.one", "int8.zero_point")
    sums = apply("Cast", apply("MatMulInteger", rounded, weights, "int8.zero_point"), to=TensorProto.FLOAT)
    product = apply("Mul", apply("Mul", sums, f"{weights}.scales"), step)
    if any(bias):
        apply("Add", product, *bias)
    nodes[-1].output[0] = node.output[0]
    return nodes


def _in_float64(node: "NodeProto") -> list["NodeProto"]:
    """Run a softmax in float64. In float32 padding changes its last bit, which tips roundings layer by layer."""
    from onnx import TensorProto
    from onnx.helper import make_node

    before = make_node("Cast", [node.input[0]], [f"{node.output[0]}.float64.input"], to=TensorProto.DOUBLE)
    after = make_node("Cast", [f"{node.output[0]}.float64"], [node.output[0]], to=TensorProto.FLOAT)
    node.input[0], node.output[0] = before.output[0], after.input[0]
    return [before, node, after]


def _inputs(node: "NodeProto") -> Iterator[str]:
    """Yield the names that a node reads, and those that the bodies of its loops do."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _inputs(inner)


def report_scores(path: Path, network: Network[Row], rows: list[Row]) -> None:
    metric, exact = next(iter(network.metrics(rows).items()))
    task, export = network.task, Export(network.task, network.codec, Graph(path, default_threads()))
    predictions = [each for chunk in chunks_of(rows) for each in task.decode(chunk, export.run(chunk)[0])]
    found = task.score(zip(rows, predictions, strict=True)).metrics()[metric]
    report = log.warning if found < exact - _TOLERATED_LOSS else log.info
    report(f"On {len(rows):,} rows, the graph's {metric} is {found:.4f}, and the checkpoint's is {exact:.4f}.")
