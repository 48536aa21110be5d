"""A new head starts from a convex fit on the frozen backbone's features, so that training begins at a good model."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from hf_pretrain.data.readers.examples import Row
from hf_pretrain.data.splitting import sample
from hf_pretrain.encoding.inputs import Features, chunks_of
from hf_pretrain.encoding.network import Network
from hf_pretrain.encoding.sequence import SequenceCodec
from hf_pretrain.finetuning.convex import LINKS, Block, LinearFit, dense_block, fit_linear
from hf_pretrain.finetuning.term_tables import build_term_tables, shared_bigrams
from hf_pretrain.models.base import IGNORED
from hf_pretrain.models.head_readers import SeparateReader
from hf_pretrain.models.layer_tfidf import OVERLAP_FEATURES, Terms, TfidfFeatures, TfidfPath
from hf_pretrain.models.layer_words import Words
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.checkpoint import load_config
from hf_pretrain.training.model_kinds import output_layer

_MOST_EXAMPLES = 10_000  # texts or words. Training then goes on with all of them.
_MOST_GAIN = 4  # the change in a logit when the features change at random by their own size
_LIKENESS_NOISE = 0.05  # word dropout moves a pair's cosine and overlaps this much, so less tells nothing


class HeadInputs(NamedTuple):
    """What the head's linear layers read, and the labels: one row for each text, or for each tagged word."""

    labels: np.ndarray
    hidden: np.ndarray  # the output layer's input
    tfidf: list[TfidfFeatures]  # by batch; empty without that path
    order: np.ndarray  # a shuffle of the rows, which come by length


def add_terms(
    network: Network[Any], features: list[Features], rows: list[Any], resume_from: Path | None
) -> sparse.csr_matrix | None:
    """Give a new head's TF-IDF path the terms of `features`, and return their n-grams; None if nothing is to be fitted.

    The inputs may repeat or crop the `rows`, so those decide which bigrams are common enough to store.
    """
    model, codec = network.model, network.codec
    if getattr(model, "tfidf", None) is None or not isinstance(codec, SequenceCodec):
        return None
    if resume_from is not None:  # its tables are about to be loaded, and an earlier release chose other terms
        begun = load_config(resume_from)
        model.config.update(
            {name: getattr(begun, name) for name in ("tfidf_paired", "tfidf_unigrams", "tfidf_bigrams")}
        )
        model.tfidf = TfidfPath(model.config)
        model.tfidf.reset_parameters()
        return None
    paired = any(1 in item.get("token_type_ids", ()) for item in features)
    encoded = (
        each for chunk in chunks_of(rows) for each in zip(chunk, codec.first_windows(chunk)[0].features, strict=True)
    )
    allowed = shared_bigrams(encoded, paired)
    model.tfidf, char_ngrams = build_term_tables(model.config, codec.tokenizer, features, paired, allowed)
    return char_ngrams


@torch.no_grad()
def fit_head(
    network: Network[Row], features: list[Features], char_ngrams: sparse.csr_matrix | None, arguments: RunArguments
) -> None:
    model = network.model
    layer, path = output_layer(model), getattr(model, "tfidf", None)
    examples = _read_examples(network, features, arguments.seed)
    problem_type = model.config.problem_type or "single_label_classification"
    targets = _targets(examples.labels, problem_type, layer.out_features)[examples.order]

    # A separate reader's summary comes from a random layer, whose training would soon undo a fit to it.
    fits_layer = path is None or not isinstance(model.reader, SeparateReader)
    hidden, scale = dense_block(examples.hidden[examples.order], centered=layer.bias is not None)
    blocks = [hidden] if fits_layer else []
    if path is not None:
        tfidf = _TfidfBlocks(path, examples, char_ngrams)
        blocks += tfidf.blocks
    fit = fit_linear(blocks, targets, LINKS[problem_type])
    if path is None and not arguments.freeze_backbone:
        fit = _shrunk(fit, hidden, scale)

    layer.weight.zero_()
    if fits_layer:
        _assign(layer.weight, (fit.weights[0] / scale).T)
    if layer.bias is not None:
        _assign(layer.bias, fit.bias)
    if path is not None:
        tfidf.assign(fit.weights[-len(tfidf.blocks) :])


def _shrunk(fit: LinearFit, block: Block, scale: np.ndarray) -> LinearFit:
    """Features that differ little between texts get weights so large that the backbone's first steps wreck the fit.

    Shrunk toward the constant answer, the weights still point the right way, and training makes the features differ.
    """
    [weights] = fit.weights
    feature_size = np.sqrt(np.square(block.values * scale.T).mean())
    gain = float(feature_size * np.linalg.norm(weights / scale, axis=0).mean())
    factor = _MOST_GAIN / max(gain, _MOST_GAIN)
    return LinearFit([factor * weights], fit.bias + (1 - factor) * (block.mean @ weights))


def _read_examples(network: Network[Row], features: list[Features], seed: int) -> HeadInputs:
    model = network.model
    by_word = np.ndim(features[0]["labels"]) == 1 and model.config.problem_type is None
    examples_an_input = np.mean([np.sum(item["labels"] != IGNORED) for item in features]) if by_word else 1
    chosen = sample(features, max(1, int(_MOST_EXAMPLES / max(examples_an_input, 1))), seed)
    labels, hidden = [], []
    model.eval()
    with _recording(output_layer(model)) as layer_inputs, _recording(getattr(model, "tfidf", None)) as path_inputs:
        for _, batch in network.batches(chosen):
            wanted = batch.pop("labels")
            model(**batch)
            vectors = layer_inputs.pop()
            if by_word:
                wanted = _at_the_layer(wanted, batch)
                vectors, wanted = vectors[wanted != IGNORED], wanted[wanted != IGNORED]
            elif vectors.dim() == 3:  # a stock decoder scores every token, and keeps the last real one
                vectors = vectors[torch.arange(len(vectors)), batch["attention_mask"].sum(1) - 1]
            labels.append(wanted.cpu().numpy())
            hidden.append(vectors.cpu().numpy())
        tfidf = list(path_inputs)
    order = np.random.default_rng(seed).permutation(sum(map(len, labels)))
    return HeadInputs(np.concatenate(labels), np.concatenate(hidden), tfidf, order)


def _at_the_layer(labels: Tensor, batch: dict[str, Tensor]) -> Tensor:
    """The tokens' labels, at the positions that the output layer reads: those of words, if the tagger spells."""
    if "spelling_ids" not in batch:
        return labels
    return Words(batch["spelling_ids"], batch["attention_mask"].bool()).labels(labels)


@contextmanager
def _recording(module: nn.Module | None) -> Iterator[list[Any]]:
    """The input of each call of `module`."""
    inputs: list[Any] = []
    if module is None:
        yield inputs
        return
    with module.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])):
        yield inputs


def _targets(labels: np.ndarray, problem_type: str, outputs: int) -> np.ndarray:
    """[rows, outputs]."""
    if problem_type == "single_label_classification" and labels.ndim == 1:  # a teacher's are probabilities already
        return np.eye(outputs, dtype=np.float32)[labels]
    return labels.astype(np.float32).reshape(-1, outputs)


class _TfidfBlocks:
    """The features of a TF-IDF path as blocks, and the way back from their weights to its own."""

    def __init__(self, path: TfidfPath, examples: HeadInputs, char_ngrams: sparse.csr_matrix | None) -> None:
        self.path = path
        means = torch.cat([batch.means for batch in examples.tfidf])  # [rows, texts, hidden]
        variances = means.flatten(0, 1).var(0, correction=0)
        path.center.copy_(means.mean((0, 1)))
        path.scale.copy_((variances + 0.1 * variances.median() + 1e-12).sqrt())
        overlap = torch.cat([batch.overlap for batch in examples.tfidf])
        dense = path.dense_features(means, overlap).cpu().numpy()[examples.order]

        rows_of = path.unigram_rows.flatten()
        by_row = [Terms(rows_of[batch.unigrams.keys], batch.unigrams.values) for batch in examples.tfidf]
        unigrams = _matrix(by_row, len(path.unigram_weights))[examples.order]
        bigrams = _matrix([batch.bigrams for batch in examples.tfidf], len(path.bigram_weights))[examples.order]
        self.blocks = [Block(unigrams), Block(unigrams, char_ngrams), Block(bigrams)]
        self.likeness_scale = None
        if path.paired:  # a few telling numbers, which would drown among the vectors' hundreds
            dense, likeness = np.hsplit(dense, [-1 - OVERLAP_FEATURES])
            block, self.likeness_scale = dense_block(likeness, least_scale=_LIKENESS_NOISE)
            self.blocks += [Block(dense), block]
        else:
            self.blocks.append(Block(dense))

    def assign(self, weights: list[np.ndarray]) -> None:
        of_tokens, of_spelling, of_bigrams, *of_dense = weights
        if self.likeness_scale is not None:
            of_dense[1] = of_dense[1] / self.likeness_scale
        _assign(self.path.unigram_weights, of_tokens + of_spelling)
        _assign(self.path.bigram_weights, of_bigrams)
        _assign(self.path.vectors.weight, np.concatenate(of_dense).T)


def _matrix(batches: list[Terms], width: int) -> sparse.csr_array:
    """[rows, width]. Column 0 is for the terms that have no weights, and stays empty."""
    parts = []
    for keys, values in batches:
        present = (keys > 0) & (values > 0)
        places = present.nonzero()[:, 0].cpu().numpy(), keys[present].cpu().numpy()
        parts.append(sparse.csr_array((values[present].cpu().numpy(), places), shape=(len(keys), width)))
    return sparse.vstack(parts, "csr")


def _assign(parameter: Tensor, values: np.ndarray) -> None:
    parameter.copy_(torch.from_numpy(np.ascontiguousarray(values)))
