"""Published weights, made into one of our checkpoints."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from transformers import AutoConfig, AutoModel

from hf_pretrain.data.file import File, files_at
from hf_pretrain.data.vectors import read_vectors
from hf_pretrain.hub.destination import new_folder
from hf_pretrain.hub.elmo_weights import HDF5_SIGNATURE, read_elmo
from hf_pretrain.hub.stock import import_stock
from hf_pretrain.hub.word_list import word_list_tokenizer
from hf_pretrain.messages import UserError, log
from hf_pretrain.storage import output_path
from hf_pretrain.training.card import code, write_unscored_card
from hf_pretrain.training.checkpoint import Checkpoint, as_checkpoint, save_checkpoint
from hf_pretrain.training.recipe import SECTIONS, Recipe, Settings

_FILE_SUFFIXES = {".txt", ".vec", ".bin", ".hdf5", ".h5", ".gz", ".bz2", ".xz"}  # a name with one is no Hub id


@dataclass
class _Decoding:
    encoding: str | None = None


@dataclass
class _VectorModel:
    model_type: Literal["hfp_word2vec", "hfp_glove"] | None = None  # None: GloVe if the file has no header


@dataclass
class _VectorTokenizer:
    vocab_size: int | None = None  # how many words to read from the top


@dataclass
class _ElmoTokenizer:
    split_punctuation: bool = False  # the published models expect text that is tokenised already


def import_model(
    source: Checkpoint, output: str | os.PathLike[str], *, settings: Settings | None = None, overwrite: bool = False
) -> Path:
    """Convert published weights into one of our checkpoints, and return its path.

    Args:
        source: A stock BERT, GPT or GPT-2 (a folder or a Hub id), ELMo's HDF5 weights, or a file of word vectors.
        output: The folder for the checkpoint.
        settings: How to read a file, as `{"section.key": value}`.
        overwrite: Whether to replace a checkpoint in `output`.
    """
    source, output = as_checkpoint(source), output_path(output)
    plan, file = Recipe.of("import", settings or {}), _file_in(Path(source))
    with new_folder(output, overwrite, source) as folder:
        if file is None:
            plan.refuse(*SECTIONS, because="a checkpoint is imported as it is")
            import_stock(source, folder)
        elif file.head(len(HDF5_SIGNATURE)) == HDF5_SIGNATURE:
            _import_elmo(file, plan, folder)
        else:
            _import_vectors(file, plan, folder)
    return output


def _file_in(source: Path) -> File | None:
    """Return the file that `source` stands for, or None if it is a checkpoint."""
    if source.is_dir():
        if (source / "config.json").exists():
            return None
        elmo_weights = list(source.glob("*weights*.hdf5"))
        if len(elmo_weights) != 1:
            raise UserError(f"{source} is a folder with no config.json. Name the file of weights or vectors in it.")
        return files_at(elmo_weights[0])[0]
    if source.exists():
        return files_at(source)[0]
    if source.suffix in _FILE_SUFFIXES:
        raise UserError(f"There is no file {source}.")
    return None


def _import_elmo(file: File, plan: Recipe, folder: Path) -> None:
    plan.refuse("model", "training", because="ELMo's options file describes the model")
    splits = _ElmoTokenizer(**plan.read("tokenizer", _ElmoTokenizer)).split_punctuation
    model, tokenizer = read_elmo(file.path, _Decoding(**plan.read("data", _Decoding)).encoding, splits)
    remarks = "It has no output layer, and it carries no state from one call to the next, as AllenNLP's did."
    if not splits:
        splitting = 'Words are split at spaces only, so tokenise text first: `She said , " Do n\'t . "`'
        log.info(f"{splitting} For raw text, import with tokenizer.split_punctuation=true.")
        remarks += f" {splitting}"
    save_checkpoint(model, tokenizer, folder)
    write_unscored_card(folder, model, tokenizer, _origin(file), remarks=remarks)


def _import_vectors(file: File, plan: Recipe, folder: Path) -> None:
    plan.refuse("training", because="nothing is trained")
    model_type = _VectorModel(**plan.read("model", _VectorModel)).model_type
    limit = _VectorTokenizer(**plan.read("tokenizer", _VectorTokenizer)).vocab_size
    if limit is not None and limit < 1:
        raise UserError(f"tokenizer.vocab_size must be at least 1, not {limit}.")
    vectors = read_vectors(file, _Decoding(**plan.read("data", _Decoding)).encoding, limit)
    tokenizer = word_list_tokenizer(vectors.words)
    config = AutoConfig.for_model(
        model_type or ("hfp_word2vec" if vectors.had_header else "hfp_glove"),
        vocab_size=len(tokenizer),
        hidden_size=vectors.values.shape[1],
        pad_token_id=tokenizer.pad_token_id,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    with torch.device("meta"):  # the tables can be gigabytes, and every value is about to be replaced
        model = AutoModel.from_config(config)
    tables = list(model.to_empty(device="cpu").requires_grad_(False).parameters())
    for table in tables:  # GloVe's vector is the sum of two tables, so each gets half
        table.zero_()
        word_rows = table[-len(vectors.words) :]  # after the special tokens
        word_rows.add_(torch.from_numpy(vectors.values), alpha=1 / len(tables))
    log.info(f"Read {len(vectors.words):,} words of {config.hidden_size} numbers, as an {config.model_type} model.")
    save_checkpoint(model, tokenizer, folder)
    remarks = "It has the word vectors only, not the weights that trained them. An unknown word gets zeros."
    write_unscored_card(folder, model, tokenizer, _origin(file), remarks=remarks)


def _origin(file: File) -> str:
    return f"imported from {code(Path(file.name).name)} by hf-pretrain."
