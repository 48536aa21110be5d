"""A new model's table, started from word vectors: a quick skip-gram's on its own tokens, a checkpoint's or a file's."""

import math
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.data.file import files_at
from hf_pretrain.data.hub_datasets import parse_hub_id
from hf_pretrain.data.vectors import read_vectors
from hf_pretrain.messages import UserError, log
from hf_pretrain.models.word2vec import HfpWord2VecConfig, HfpWord2VecForPreTraining
from hf_pretrain.pretraining.word2vec import Word2VecKernel
from hf_pretrain.text.store import TokenStore
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.batches import shuffled
from hf_pretrain.training.word_vectors import principal_components, token_vectors

SKIPGRAM = "word2vec"  # the value of training.initial_vectors that names no file

_SKIPGRAM_TOKENS_PER_TOKEN = 4  # that the model itself will read. Skip-gram is a hundred times as fast.
_MOST_SKIPGRAM_EPOCHS, _MOST_SKIPGRAM_TOKENS = 2, 200_000_000  # in more, it learns a small corpus by heart
_LEAST_SKIPGRAM_TOKENS = 100_000  # after fewer, its vectors all lie along one line, and do harm
_MOST_OF_THE_TIME = 0.1  # which binds where the model has a GPU, since skip-gram stays on the CPU
_SKIPGRAM_RATE, _SKIPGRAM_STEPS, _BLOCK_TOKENS = 0.05, 50, 256
_STD_PER_LEARNING_RATE = 23  # a table keeps what it knows only if it is large beside Adam's steps
_OUTPUT_DEVIATION, _TIED_OUTPUT_DEVIATION = 0.08, 0.035  # of the matrix that gives the first logits


class TokenVectors(NamedTuple):
    inputs: Tensor  # [vocab, any width]
    is_found: Tensor  # [vocab]
    outputs: Tensor | None = None  # skip-gram's vectors for the predicted tokens


def require_source(source: str) -> None:
    """Refuse a source of vectors that is neither a file, a checkpoint's folder nor a Hub id."""
    path = Path(source).expanduser()
    if path.is_file():
        return
    if not path.exists() and parse_hub_id(source) is None:
        raise UserError(f"training.initial_vectors: there is no folder or file {source}. Give one, or {SKIPGRAM}.")
    checkpoints.load_config(checkpoints.as_checkpoint(source))


def fingerprint(source: str) -> str:
    if source == SKIPGRAM:
        return source
    if (path := Path(source).expanduser()).is_file():
        return files_at(path)[0].digest().hex()[:24]
    return checkpoints.checkpoint_fingerprint(checkpoints.as_checkpoint(source))


def init_embeddings(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerFast,
    store: TokenStore,
    arguments: RunArguments,
    tokens: float,
) -> float:
    """Fill the model's table, and return the seconds that went on training. The run is expected to read `tokens`."""
    source, seconds = arguments.initial_vectors, 0.0
    assert source is not None
    if source == SKIPGRAM:
        wanted = min(_SKIPGRAM_TOKENS_PER_TOKEN * tokens, _MOST_SKIPGRAM_EPOCHS * len(store), _MOST_SKIPGRAM_TOKENS)
        if wanted < _LEAST_SKIPGRAM_TOKENS:
            log.info("The text or the run is too short for word2vec to help, so the table starts at random.")
            return seconds
        log.info("Training word2vec, to start the embedding table from.")
        rows, seconds = _skipgram(store, model.base_model.embeddings.embedding_dim, arguments, wanted)
    else:
        path = Path(source).expanduser()
        rows = _from_file(path, tokenizer) if path.is_file() else _from_checkpoint(source, tokenizer)
        rows.is_found[tokenizer.all_special_ids] = False
        if rows.is_found.sum() < 2:
            raise UserError(f"{source} has hardly any of this text's words. Check training.initial_vectors.")
        covered = store.counts[rows.is_found.numpy()].sum() / len(store)
        log.info(f"The table starts from {source}, which has vectors for {covered:.0%} of the text.")
    _fill(model, rows, arguments.embedding_learning_rate if "adam" in arguments.optim else None)
    return seconds


def _skipgram(store: TokenStore, width: int, arguments: RunArguments, tokens: float) -> tuple[TokenVectors, float]:
    """Train a skip-gram. Its narrow window makes alike the words that can stand in one place, as a model needs."""
    counts = torch.tensor(store.counts)
    with torch.random.fork_rng(devices=[]):
        model = HfpWord2VecForPreTraining(HfpWord2VecConfig(vocab_size=len(counts), hidden_size=width, window=1))
    model.set_token_counts(counts)
    kernel = Word2VecKernel(model, store, _BLOCK_TOKENS, arguments, None)
    if arguments.max_minutes is None:  # such a run must repeat exactly, and threads do not
        kernel.threads = 1
    blocks = math.ceil(tokens / _BLOCK_TOKENS)
    epochs = range(math.ceil(blocks / kernel.blocks))
    order = np.concatenate([shuffled(kernel.blocks, slice(blocks), arguments.seed, epoch) for epoch in epochs])
    start, most_seconds = time.monotonic(), _MOST_OF_THE_TIME * 60 * (arguments.max_minutes or math.inf)
    for step, chosen in enumerate(np.array_split(order[:blocks], _SKIPGRAM_STEPS)):
        progress = max(step / _SKIPGRAM_STEPS, (time.monotonic() - start) / most_seconds)
        if step and progress >= 1:
            break
        kernel.train_blocks(_BLOCK_TOKENS * chosen, _SKIPGRAM_RATE * max(1 - progress, 0), key=(step,))
    inputs, outputs = model.backbone.embeddings.weight.detach(), model.objective.vectors.detach()
    return TokenVectors(inputs, torch.ones(len(counts), dtype=torch.bool), outputs), time.monotonic() - start


def _tokens(tokenizer: PreTrainedTokenizerFast) -> list[str]:
    return tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))


def _from_file(path: Path, tokenizer: PreTrainedTokenizerFast) -> TokenVectors:
    """Give each token the file's vector of the same spelling, or else its first in any case."""
    vectors = read_vectors(files_at(path)[0])
    exact = {word: row for row, word in enumerate(vectors.words)}
    folded = {word.lower(): row for word, row in reversed(exact.items())}
    spellings = [token.replace(" ", "_") for token in _tokens(tokenizer)]
    places = np.array([exact.get(word, folded.get(word.lower(), -1)) for word in spellings])
    return TokenVectors(torch.from_numpy(vectors.values[places]), torch.from_numpy(places >= 0))


def _from_checkpoint(source: str, tokenizer: PreTrainedTokenizerFast) -> TokenVectors:
    """Give each token the checkpoint's vector, or else the mean of the pieces that spell it there."""
    checkpoint = checkpoints.as_checkpoint(source)
    model, theirs = checkpoints.load_model("AutoModel", checkpoint), checkpoints.load_tokenizer(checkpoint)
    if hasattr(theirs, "spell"):
        raise UserError(f"{source} reads characters, and has no table. Export its word vectors, and give that file.")
    table = torch.from_numpy(token_vectors(model, list(range(len(theirs))), None))
    tokens = _tokens(tokenizer)
    same_pieces = {token: [i] for token, i in theirs.get_vocab().items() if token.startswith("##")}
    spelt = theirs([f" {token.removeprefix('##')}" for token in tokens], add_special_tokens=False)["input_ids"]
    pieces = [same_pieces.get(token, ids) for token, ids in zip(tokens, spelt, strict=True)]
    is_found = torch.tensor([bool(ids) and theirs.unk_token_id not in ids for ids in pieces])
    return TokenVectors(torch.stack([table[ids or [0]].mean(0) for ids in pieces]), is_found)


@torch.no_grad()
def _fill(model: PreTrainedModel, rows: TokenVectors, adam_rate: float | None) -> None:
    backbone, head = model.base_model, getattr(model, "lm_head", None)
    table = backbone.embeddings.weight
    vectors = rows.inputs[rows.is_found]
    if head is None:  # word2vec and GloVe go on in the same space, if it is as wide
        tables = list(backbone.parameters())
        for each in tables:
            each[rows.is_found] = _at_width(vectors, table.shape[1]) / len(tables)
        return
    deviation = _STD_PER_LEARNING_RATE * adam_rate if adam_rate else float(table.std())
    table.normal_(std=deviation)
    table[rows.is_found] = _standardized(_at_width(vectors, table.shape[1]), deviation)
    if head.weight is table:
        *_, last_norm = (module for module in model.modules() if isinstance(module, nn.LayerNorm))
        last_norm.weight.fill_(min(1, _TIED_OUTPUT_DEVIATION / deviation))
    elif rows.outputs is not None and rows.outputs.shape == head.weight.shape:
        head.weight.copy_(_standardized(rows.outputs, _OUTPUT_DEVIATION))


def _at_width(vectors: Tensor, width: int) -> Tensor:
    """Project onto the principal components, turned at random so that every column has a part of them."""
    if vectors.shape[1] == width:
        return vectors
    components = principal_components(vectors.numpy(), width)(vectors.numpy())
    return torch.from_numpy(components).float() @ nn.init.orthogonal_(torch.empty(width, width))


def _standardized(vectors: Tensor, deviation: float) -> Tensor:
    """Centre the vectors, and give them all one length."""
    return F.normalize(vectors - vectors.mean(0), dim=1) * deviation * vectors.shape[1] ** 0.5
