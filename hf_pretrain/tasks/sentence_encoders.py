"""Telling a sentence-transformers checkpoint by its files, and putting its encoder under one of our heads."""

import json
from pathlib import Path
from typing import Any

import transformers
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.utils import cached_file

from hf_pretrain.messages import UserError, log
from hf_pretrain.models.sentence_encoder import HfpSentenceEncoderConfig
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.checkpoint import Checkpoint

_POOLINGS = {"cls": "first", "mean": "mean", "lasttoken": "last"}
_OLDER_NAMES = {"cls_token": "cls", "mean_tokens": "mean"}


def read_pooling(checkpoint: Checkpoint) -> dict[str, Any] | None:
    """The wrapper's `pooling` and `normalize`; None if the checkpoint is no sentence encoder."""
    try:
        paths = {module["type"].rpartition(".")[2]: module["path"] for module in _read(checkpoint, "modules.json")}
    except OSError:
        return None
    except (ValueError, KeyError, TypeError):
        raise UserError(f"Cannot read the modules.json of {checkpoint}. Mend it, or remove it.") from None
    if "Pooling" not in paths:
        return None
    try:
        modes = _modes(_read(checkpoint, f"{paths['Pooling']}/config.json"))
    except (OSError, ValueError):
        raise UserError(f"Cannot read {paths['Pooling']}/config.json of {checkpoint}. Copy the whole folder.") from None
    if len(modes) != 1 or modes[0] not in _POOLINGS:
        log.warning(f"{checkpoint} pools by {' and '.join(modes)}, which we lack. We take the mean.")
        modes = ["mean"]
    if others := [name for name in paths if name not in ("Transformer", "Pooling", "Normalize")]:
        log.warning(f"{checkpoint} also has a {others[0]} module, which we lack. We take the pooled vector without it.")
    return {"pooling": _POOLINGS[modes[0]], "normalize": "Normalize" in paths}


def read_max_length(checkpoint: Checkpoint) -> int | None:
    """Older checkpoints have their limit in a file of its own, and a higher one in the tokenizer."""
    try:
        return _read(checkpoint, "sentence_bert_config.json").get("max_seq_length")
    except (OSError, ValueError):
        return None


def _read(checkpoint: Checkpoint, name: str) -> Any:
    place, revision = checkpoints.locate(checkpoint)
    if (path := cached_file(place, name, revision=revision)) is None:
        raise FileNotFoundError(name)
    return json.loads(Path(path).read_bytes())


def _modes(config: dict[str, Any]) -> list[str]:
    if mode := config.get("pooling_mode"):
        return [mode] if isinstance(mode, str) else list(mode)
    flags = [name.removeprefix("pooling_mode_") for name, on in config.items() if "pooling_mode_" in name and on]
    return [_OLDER_NAMES.get(name, name) for name in flags] or ["mean"]


def wrapper_config(encoder: PreTrainedConfig, fields: dict[str, Any]) -> PreTrainedConfig:
    shared = ("vocab_size", "hidden_size", "pad_token_id", "max_position_embeddings")
    inherited = {name: getattr(encoder, name) for name in shared if hasattr(encoder, name)}
    own = encoder.to_diff_dict()
    own.pop("dtype", None)  # or the encoder would keep the precision that it was stored in, whatever the head's
    return checkpoints.build_config(HfpSentenceEncoderConfig, inherited | {"encoder": own} | fields)


def load_wrapped(auto_class: str, checkpoint: Checkpoint, config: PreTrainedConfig) -> PreTrainedModel:
    """A new head of `config`, over the weights of the stock `checkpoint`."""
    with checkpoints.quiet_transformers():
        model = getattr(transformers, auto_class).from_config(config, dtype="float32")
    encoder = model.base_model.encoder
    encoder.load_state_dict(checkpoints.load_model("AutoModel", checkpoint, encoder.config).state_dict())
    return model.eval()
