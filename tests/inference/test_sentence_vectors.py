"""A sentence encoder's vectors, against sentence-transformers."""

import json

import numpy as np
import pytest
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer
from support import WIDTH, model_and_tokenizer, scrambled
from transformers import AutoConfig, AutoModel

import hf_pretrain
from hf_pretrain.training.checkpoint import save_checkpoint

TEXTS = ["The cats chase mice, and the owls hunt voles, and so on and so on.", "Owls hunt", ""]


@pytest.mark.parametrize(
    ("family", "mode", "normalize"),
    [("stock", "mean", True), ("stock", "cls", False), ("word2vec", "mean", True), ("gpt", "lasttoken", False)],
)
def test_predict_gives_the_checkpoints_own_vectors(family, mode, normalize, corpus_file, tmp_path):
    model, tokenizer = model_and_tokenizer(family.replace("stock", "bert"), corpus_file, "AutoModel")
    if family == "stock":
        sizes = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
        model = AutoModel.from_config(AutoConfig.for_model("bert", vocab_size=len(tokenizer), **sizes))
    save_checkpoint(scrambled(model), tokenizer, tmp_path / "plain")
    modules = [Transformer(str(tmp_path / "plain")), Pooling(WIDTH, mode), *[Normalize()] * normalize]
    SentenceTransformer(modules=modules, device="cpu").save(str(tmp_path / "encoder"), create_model_card=False)
    (tmp_path / "encoder/sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 10}))

    expected = SentenceTransformer(str(tmp_path / "encoder"), device="cpu").encode(TEXTS)
    found = [line["embedding"] for line in hf_pretrain.predict(tmp_path / "encoder", iter(TEXTS))]
    np.testing.assert_allclose(found, expected, atol=1e-5)
