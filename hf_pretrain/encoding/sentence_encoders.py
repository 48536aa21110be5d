"""Putting a sentence encoder under our heads."""

from typing import Any

import transformers
from transformers import PreTrainedConfig, PreTrainedModel

from hf_pretrain.models.sentence_encoder import HfpSentenceEncoderConfig
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.sentence_modules import SentenceEncoder, read_encoder


def read_pooling(checkpoint: Checkpoint) -> dict[str, Any] | None:
    """Return the model settings that wrap a sentence encoder, or None if the checkpoint is none."""
    encoder = read_encoder(checkpoint)
    return None if encoder is None else {"pooling": encoder.pooling, "normalize": encoder.normalize}


def wrapper_config(encoder: PreTrainedConfig, fields: dict[str, Any]) -> PreTrainedConfig:
    shared = ("vocab_size", "hidden_size", "pad_token_id", "max_position_embeddings")
    inherited = {name: getattr(encoder, name) for name in shared if hasattr(encoder, name)}
    own = encoder.to_diff_dict()
    own.pop("dtype", None)  # or the encoder would keep the precision that it was stored in, whatever the head's
    return checkpoints.build_config(HfpSentenceEncoderConfig, inherited | {"encoder": own} | fields)


def load_wrapped(
    auto_class: str, checkpoint: Checkpoint, config: PreTrainedConfig, encoder: SentenceEncoder
) -> PreTrainedModel:
    """Build a new head of `config` over the weights of `checkpoint`, which `encoder` describes."""
    with checkpoints.quiet_transformers():
        model = getattr(transformers, auto_class).from_config(config, dtype="float32")
    transformer = model.base_model.encoder
    transformer.load_state_dict(checkpoints.load_model("AutoModel", checkpoint, transformer.config).state_dict())
    encoder.load_dense(model.base_model.sentence)
    return model.eval()
