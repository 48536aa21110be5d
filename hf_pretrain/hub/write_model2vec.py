"""A word table's sentence vectors, for model2vec and for sentence-transformers' `StaticEmbedding`.

Both take the mean of a text's own tokens, with no [CLS] or [SEP]. The tokenizer stays ours, and so is slower in
model2vec than BERT's, which it has rewritten: that one would neither fold Unicode forms nor part symbols from words.
"""

import json
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save
from tokenizers import Tokenizer, normalizers

from hf_pretrain.encoding.network import open_network
from hf_pretrain.encoding.sequence import EmbeddingCodec
from hf_pretrain.hub.contents import without_special_tokens
from hf_pretrain.hub.export_cards import write_model2vec_card
from hf_pretrain.messages import UserError, log
from hf_pretrain.models.layer_word_table import WordTable
from hf_pretrain.storage import write_json
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.sentence_modules import SentenceEncoder

MODEL_TYPE = "model2vec"

_STAND_IN = "\ue000"  # a character for private use, which stands for [CLS] and [SEP] where those have vectors


@torch.no_grad()
def write_model2vec(checkpoint: Checkpoint, folder: Path) -> None:
    network = open_network(checkpoint, {"training.use_cpu": True})
    model, codec = network.model, network.codec
    if not (isinstance(model, WordTable) and isinstance(codec, EmbeddingCodec)):
        raise UserError(
            f"model2vec holds a table of word vectors with no task head, and {checkpoint} is none. "
            "Make one with `pretrain embedding`, or with `distill embedding --model word2vec`."
        )
    encoder, facts = codec.encoder or SentenceEncoder(), codec.tokenizing.facts
    if encoder.pooling != "mean" or encoder.dense or encoder.prompt or facts.segmenter:
        raise UserError(
            f"model2vec has no segmenter, prompt or dense layer, and only the mean; {checkpoint} needs more. "
            "Use --format onnx."
        )
    state = without_special_tokens(json.loads(codec.tokenizing.backend().to_str()))
    state["post_processor"] = None
    vocabulary = state["model"]["vocab"]
    table = model.word_vectors(torch.arange(len(codec.tokenizer))).numpy()
    added = table[codec.tokenizing.backend().encode("").ids]
    pools_added = codec.encoder is not None and (added.any() or not encoder.normalize)
    if pools_added:
        if state["added_tokens"] or _STAND_IN in vocabulary:  # each part of a text would get its own stand-ins
            raise UserError(
                f"model2vec cannot pool [CLS] and [SEP] with the tokenizer of {checkpoint}. Use --format onnx."
            )
        vocabulary[_STAND_IN], table = len(table), np.vstack([table, added.mean(0)])
    tokenizer = Tokenizer.from_str(json.dumps(state))
    if pools_added:
        steps = [tokenizer.normalizer, normalizers.Prepend(f"{_STAND_IN} " * len(added))]
        tokenizer.normalizer = normalizers.Sequence([step for step in steps if step is not None])
    max_length = codec.max_length - (0 if pools_added else len(added))
    tokenizer.enable_truncation(max_length)
    if facts.unknown_id >= 0 and (table[facts.unknown_id].any() or not encoder.normalize):
        log.warning(
            "model2vec leaves unknown tokens out of the mean, so a text that has one gets another vector there."
        )

    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "model.safetensors").write_bytes(save({"embeddings": table}))
    config = {"model_type": MODEL_TYPE, "architectures": ["StaticModel"], "hidden_dim": table.shape[1]}
    write_json(folder / "config.json", config | {"normalize": encoder.normalize, "max_length": max_length})
    paths = {"StaticEmbedding": "."} | ({"Normalize": "1_Normalize"} if encoder.normalize else {})
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (kind, path) in enumerate(paths.items())
    ]
    write_json(folder / "modules.json", modules)
    write_model2vec_card(checkpoint, folder)
