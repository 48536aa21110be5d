"""A base or fine-tuned model as an ONNX graph that takes any batch size and length."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch._higher_order_ops.scan import scan
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.encoding.network import text_vectors
from hf_pretrain.hub.contents import OUTPUTS, probe, require_same
from hf_pretrain.messages import UserError
from hf_pretrain.models.layer_crf import Crf
from hf_pretrain.models.layer_recurrent import BiLstm, Lstm, reading_order, reorder
from hf_pretrain.models.sentence_encoder import SentencePooler
from hf_pretrain.runtime.cores import default_threads
from hf_pretrain.runtime.export import TEXT_VECTOR
from hf_pretrain.runtime.graph import Graph

_MOST_BYTES = 2 * 10**9  # a single ONNX file holds 2 GiB, its graph included


@torch.no_grad()
def write_onnx(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerFast, path: Path, with_vectors: bool = False
) -> None:
    """Write a graph whose inputs are all that the tokenizer returns, and check it on a shape that was not traced.

    `with_vectors` adds the output `text_vector`, by which a classifier abstains.
    """
    if 4 * model.num_parameters() > _MOST_BYTES:
        raise UserError(f"{model.num_parameters():,} parameters are more than one ONNX file can hold.")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    if getattr(model.config, "pad_token_id", None) is None:  # by which a stock GPT's classifier finds the last token
        model.config.pad_token_id = tokenizer.pad_token_id
    traced = probe(tokenizer, rows=2, length=7)
    other = probe(tokenizer, rows=3, length=8)
    expected = model(**other)
    inputs = list(traced)
    outputs = [name for name in OUTPUTS if name in expected] + [TEXT_VECTOR] * with_vectors
    for module in model.modules():
        if isinstance(module, Lstm):
            module.__class__ = _ScannedLstm
        elif isinstance(module, BiLstm):
            module.__class__ = _FusedBiLstm
        elif isinstance(module, Crf):
            module.__class__ = _ScannedCrf
    _save_graph(_Positional(model, inputs, outputs), dict(traced), outputs, path)
    found = Graph(path, default_threads())({name: values.numpy() for name, values in other.items()}, *outputs)
    require_same(expected, dict(zip(outputs, map(torch.from_numpy, found), strict=True)), other.attention_mask, "ONNX")


@torch.no_grad()
def write_pooler(pooler: SentencePooler, width: int, path: Path) -> None:
    """Write the graph from `last_hidden_state`, and a mask of the tokens that are `pooled`, to a text's `embedding`."""
    traced = {"last_hidden_state": torch.zeros(2, 7, width), "pooled": torch.ones(2, 7, dtype=torch.bool)}
    _save_graph(_Unpacking(pooler), traced, ["embedding"], path)


def _save_graph(module: nn.Module, traced: dict[str, Tensor], outputs: list[str], path: Path) -> None:
    """Trace a module that takes one tuple of inputs, each of which begins with the axes [batch, tokens]."""
    with quiet_exporter():
        program = torch.onnx.export(
            module.eval(),
            (tuple(traced.values()),),
            input_names=list(traced),
            output_names=outputs,
            dynamic_shapes=(tuple({0: "batch", 1: "tokens"} for _ in traced),),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.save(path, external_data=False)


class _Unpacking(nn.Sequential):
    def forward(self, values: tuple[Tensor, ...]) -> Tensor:
        return self[0](*values)


class _Positional(nn.Module):
    def __init__(self, model: PreTrainedModel, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.model = model
        self.inputs = inputs
        self.outputs = outputs

    def forward(self, values: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        batch = dict(zip(self.inputs, values, strict=True))
        if TEXT_VECTOR in self.outputs:
            output = self.model(**batch, output_hidden_states=True)
            return output.logits, text_vectors(self.model, output, batch)
        output = self.model(**batch)
        return tuple(output[name] for name in self.outputs)


class _ScannedLstm(Lstm):
    """Tracing would unroll a loop to the length that it saw. A scan stays a loop in the graph."""

    def read(self, inputs: Tensor) -> Tensor:
        def advance(carried: tuple[Tensor, Tensor], from_input: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
            state, cell = self.step(from_input, *carried)
            return (state, cell), state.clone()

        state = inputs.new_zeros(inputs.shape[0], self.proj_size or self.hidden_size)
        cell = inputs.new_zeros(inputs.shape[0], self.hidden_size)
        from_inputs = F.linear(inputs, self.weight_ih_l0, self.bias_ih_l0 + self.bias_hh_l0)
        _, states = scan(advance, (state, cell), from_inputs.transpose(0, 1))  # [tokens, batch, width]
        return states.transpose(0, 1)


class _FusedBiLstm(BiLstm):
    """ONNX has an operator for both directions at once, which skips the padding."""

    def forward(self, inputs: Tensor, real: Tensor) -> Tensor:
        def stacked(name: str) -> Tensor:
            """[directions, 4 cells, ...], with the gates in ONNX's order: input, output, forget, candidate."""
            gates = (getattr(lstm, name).chunk(4) for lstm in self.directions)
            return torch.stack([torch.cat([i, o, f, c]) for i, f, c, o in gates])

        order, cells = reading_order(real), self.directions[0].hidden_size
        weights = stacked("weight_ih_l0"), stacked("weight_hh_l0")
        biases = torch.cat([stacked("bias_ih_l0"), stacked("bias_hh_l0")], dim=1)
        states = torch.onnx.ops.symbolic(
            "::LSTM",
            (reorder(inputs, order).transpose(0, 1), *weights, biases, real.sum(1).int()),
            {"direction": "bidirectional", "hidden_size": cells},
            dtype=inputs.dtype,
            shape=(inputs.shape[1], 2, inputs.shape[0], cells),
        )
        return reorder(states.permute(2, 0, 1, 3).flatten(2), order.argsort(dim=1))


class _ScannedCrf(Crf):
    def sweep(self, weights: Tensor, factors: Tensor) -> Tensor:
        def advance(message: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
            return self.step(message, weight, factors), message.clone()

        _, messages = scan(advance, weights.new_ones(weights.shape[1:]), weights.contiguous())
        return messages


@contextmanager
def quiet_exporter() -> Iterator[None]:
    """Silence the exporter's remarks on its own workings: we check the graph that it makes."""
    hosts_level = logging.root.manager.disable
    logging.disable(max(hosts_level, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(hosts_level)
