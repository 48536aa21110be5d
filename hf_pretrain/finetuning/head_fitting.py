"""A new head starts from a convex fit on the frozen backbone's features, so that training begins at a good model."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor, nn
from transformers import PreTrainedModel

from hf_pretrain.data.readers.examples import Row
from hf_pretrain.data.splitting import sample
from hf_pretrain.encoding.bag_of_tokens import path_inputs
from hf_pretrain.encoding.network import Network
from hf_pretrain.encoding.sequence import SequenceCodec
from hf_pretrain.finetuning.class_evidence import ClassEvidence
from hf_pretrain.finetuning.convex import LINKS, Block, LinearFit, dense_block, fit_linear, fit_with_folds
from hf_pretrain.finetuning.corpus import Unlabelled
from hf_pretrain.finetuning.self_training import FoldLogits, self_train, self_trains
from hf_pretrain.finetuning.term_tables import build_term_tables, shared_bigrams
from hf_pretrain.models.base import IGNORED
from hf_pretrain.models.head_readers import SeparateEncoding
from hf_pretrain.models.layer_tfidf import OVERLAP_FEATURES, Terms, TfidfFeatures, TfidfPath
from hf_pretrain.models.layer_words import Words
from hf_pretrain.runtime.inputs import Features
from hf_pretrain.runtime.rows import chunks_of
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.checkpoint import load_config
from hf_pretrain.training.model_kinds import output_layer

Values: TypeAlias = np.ndarray | sparse.csr_array  # [texts, width]

_SIZES = ("tfidf_paired", "tfidf_unigrams", "tfidf_bigrams", "tfidf_text_size")
_MOST_EXAMPLES = 10_000  # texts or words. Training then goes on with all of them.
_MOST_GAIN = 4  # the change in a logit when the features change at random by their own size
_LIKENESS_NOISE = 0.05  # word dropout moves a pair's cosine and overlaps this much, so less tells nothing


class HeadInputs(NamedTuple):
    """What the head's linear layers read, and the labels: one row for each text, or for each tagged word."""

    labels: np.ndarray
    hidden: np.ndarray  # the output layer's input
    tfidf: list[TfidfFeatures]  # by batch; empty without that path
    order: np.ndarray  # a shuffle of the rows, which come by length


class NewTerms(NamedTuple):
    """What a new TF-IDF path is fitted with, beside the labelled rows."""

    char_ngrams: sparse.csr_matrix  # [unigram rows, n-grams]
    unlabelled: list[Features]


def add_terms(
    network: Network[Any], features: list[Features], rows: list[Any], unlabelled: Unlabelled, resume_from: Path | None
) -> NewTerms | None:
    """Give a new head's TF-IDF path the terms of `features` and of the unlabelled texts, unless it is to be loaded.

    The inputs may repeat or crop the `rows`, so those decide which bigrams are common enough to store.
    """
    model, codec = network.model, network.codec
    if getattr(model, "tfidf", None) is None or not isinstance(codec, SequenceCodec):
        return None
    if resume_from is not None:  # its tables are about to be loaded, whatever terms were chosen for them
        begun = load_config(resume_from)
        model.config.update({name: getattr(begun, name) for name in _SIZES})
        model.tfidf = TfidfPath(model.config)
        model.tfidf.reset_parameters()
        return None
    paired = any(1 in item.get("token_type_ids", ()) for item in features)
    texts, vectors = ([], None) if paired else (unlabelled.texts, unlabelled.vectors)
    inputs = [item for chunk in chunks_of(rows + texts) for item in codec.first_windows(chunk)[0].features]
    allowed = shared_bigrams(zip(rows + texts, inputs, strict=True), paired)
    model.config.tfidf_text_size = 0 if vectors is None else vectors.shape[1]
    of_texts = inputs[len(rows) :]
    model.tfidf, char_ngrams = build_term_tables(model.config, codec.tokenizer, features + of_texts, paired, allowed)
    if vectors is not None:
        model.tfidf.text_table[: len(vectors)] = torch.from_numpy(vectors)
    return NewTerms(char_ngrams, of_texts)


@torch.no_grad()
def fit_head(
    network: Network[Row],
    features: list[Features],
    terms: NewTerms | None,
    arguments: RunArguments,
    evidence: ClassEvidence | None = None,
) -> None:
    """Fit the head's linear layers to `features` and then, for a few labels' classes, to the unlabelled texts too."""
    model = network.model
    layer, path = output_layer(model), getattr(model, "tfidf", None)
    examples = _read_examples(network, features, arguments.seed)
    problem_type = model.config.problem_type or "single_label_classification"
    targets = _targets(examples.labels, problem_type, layer.out_features)[examples.order]

    # The summary of separate texts comes from a random layer, whose training would soon undo a fit to it.
    fits_layer = path is None or not isinstance(model.pair_encoding, SeparateEncoding)
    hidden, scale = dense_block(examples.hidden[examples.order], centered=layer.bias is not None)
    blocks = [hidden] if fits_layer else []
    if path is not None and terms is not None:
        tfidf = _TfidfBlocks(path, examples, terms, model.base_model)
        blocks += tfidf.blocks
    if evidence is not None:
        labelled = examples.order if evidence.rows else examples.order[:0]  # or else the rows are the names
        fit, landmark_path = evidence.fit(blocks, examples.hidden[labelled], targets[: len(labelled)])
        model.landmark_path, model.config.landmarks = landmark_path.to(model.device), len(landmark_path.landmarks)
    elif terms and self_trains(problem_type, len(targets), len(terms.unlabelled)):
        fit = _self_trained(blocks, [None] * fits_layer + tfidf.unlabelled, targets)
    else:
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


def _self_trained(blocks: list[Block], unlabelled: list[Values | None], targets: np.ndarray) -> LinearFit:
    """`unlabelled` has each block's values for those texts. A contextual backbone's would take long, and are None."""
    fit, folds = fit_with_folds(blocks, targets, LINKS["single_label_classification"])

    def logits(fit: LinearFit, values: Sequence[Values | None]) -> np.ndarray:
        parts = zip(blocks, values, fit.weights, strict=True)
        return sum(((block.mean if own is None else own) @ weights for block, own, weights in parts), start=fit.bias)

    of_folds = []
    for held_out, own in folds:
        every = [block.values[held_out] for block in blocks]
        shared = [None if theirs is None else ours for ours, theirs in zip(every, unlabelled, strict=True)]
        of_folds.append(FoldLogits(held_out, logits(own, every), logits(own, shared), logits(own, unlabelled)))
    unigrams, bigrams = (i for i, block in enumerate(blocks) if sparse.issparse(block.values) and block.basis is None)
    of_rows = sparse.hstack([blocks[unigrams].values, blocks[bigrams].values], "csr")
    of_texts = sparse.hstack([unlabelled[unigrams], unlabelled[bigrams]], "csr")
    lesson = self_train(targets, of_rows, of_texts, logits(fit, unlabelled), of_folds)

    weights = [lesson.factor * own for own in fit.weights]
    weights[unigrams] += lesson.weights[: len(weights[unigrams])]
    weights[bigrams] += lesson.weights[len(weights[unigrams]) :]
    return LinearFit(weights, lesson.factor * fit.bias + lesson.bias)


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
            network.forward({name: values.cpu().numpy() for name, values in batch.items()}, None, False)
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

    def __init__(self, path: TfidfPath, examples: HeadInputs, terms: NewTerms, backbone: PreTrainedModel) -> None:
        self.path = path
        means = torch.cat([batch.means for batch in examples.tfidf])  # [rows, texts, hidden]
        if means.any():  # a `FrozenClassifier` has none
            variances = means.flatten(0, 1).var(0, correction=0)
            path.center.copy_(means.mean((0, 1)))
            path.scale.copy_((variances + 0.1 * variances.median() + 1e-12).sqrt())
        overlap = torch.cat([batch.overlap for batch in examples.tfidf])
        dense = path.dense_features(means, overlap).cpu().numpy()[examples.order]

        rows_of = path.unigram_rows.flatten()
        by_row = [Terms(rows_of[batch.unigrams.keys], batch.unigrams.values) for batch in examples.tfidf]
        unigrams = _matrix(by_row, len(path.unigram_weights))[examples.order]
        bigrams = _matrix([batch.bigrams for batch in examples.tfidf], len(path.bigram_weights))[examples.order]
        self.blocks = [Block(unigrams), Block(unigrams, terms.char_ngrams), Block(bigrams)]
        self.likeness_scale = None
        if path.paired:  # a few telling numbers, which would drown among the vectors' hundreds
            dense, likeness = np.hsplit(dense, [-1 - OVERLAP_FEATURES])
            block, self.likeness_scale = dense_block(likeness, least_scale=_LIKENESS_NOISE)
            self.blocks += [Block(dense), block]
        else:
            self.blocks.append(Block(dense))

        self.unlabelled: list[Values | None] = []  # the values of each block for those texts
        sums = [batch.text_sums.cpu() for batch in examples.tfidf if batch.text_sums is not None]
        if terms.unlabelled:
            sums += self._read_unlabelled(terms.unlabelled, backbone)
        if sums:
            every = torch.cat(sums).to(path.text_center)  # the labelled rows, and then the unlabelled texts
            path.text_center.copy_(F.normalize(every, dim=1).mean(0))
            of_rows, of_texts = np.split(path.text_directions(every).cpu().numpy(), [len(examples.order)])
            self.blocks.append(Block(of_rows[examples.order]))
            self.unlabelled.append(of_texts)

    def _read_unlabelled(self, texts: list[Features], backbone: PreTrainedModel) -> list[Tensor]:
        """Fill in the first blocks' values for unlabelled `texts`, and return their sums of whole-text vectors."""
        ids, device = [item["input_ids"] for item in texts], backbone.device
        read = path_inputs(self.path.cpu(), backbone.cpu(), np.concatenate(ids), np.array(list(map(len, ids))))
        unigrams, bigrams = (
            sparse.csr_array((values, rows, np.append(bags.starts, len(rows))), (len(texts), block.values.shape[1]))
            for (bags, rows, values), block in ((read.unigrams, self.blocks[0]), (read.bigrams, self.blocks[2]))
        )
        means = None if read.means is None else self.path.directions(read.means).numpy()
        self.unlabelled += [unigrams, unigrams, bigrams, means]
        self.path.to(device)
        backbone.to(device)
        return [] if read.text_sums is None else [read.text_sums]

    def assign(self, weights: list[np.ndarray]) -> None:
        of_tokens, of_spelling, of_bigrams, *of_dense = weights
        if self.path.text_vectors is not None:
            _assign(self.path.text_vectors.weight, of_dense.pop().T)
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
