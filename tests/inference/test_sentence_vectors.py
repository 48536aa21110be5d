"""A sentence encoder's vectors, against sentence-transformers: as it is, converted, and under a classifier."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer
from support import WIDTH, model_and_tokenizer, scrambled
from tokenizers import Tokenizer
from toy_tasks import classification, qa, rows

import hf_pretrain
from hf_pretrain.training.checkpoint import save_checkpoint

TEXTS = ["The cats chase mice, and the owls hunt voles, and so on and so on.", "OWLS hunt", "cats"]
FROZEN = {"training.max_steps": 2, "training.freeze_backbone": True, "training.eval_strategy": "no"}
FROZEN["data.valid_share"] = 0.1
ENCODERS = {
    "mean": {"normalize": True},
    "cls": {"mode": "cls"},
    "word2vec": {"family": "word2vec", "normalize": True},
    "gpt": {"family": "gpt", "mode": "lasttoken"},
    "t5": {"family": "t5"},
    "prompted": {"prompt": "poets write: "},
    "all": {
        "mode": ("cls", "max", "mean_sqrt_len_tokens", "weightedmean"),
        "prompt": "Poets ",
        "include_prompt": False,
        "dense": True,
        "normalize": True,
        "do_lower_case": True,
    },
}


def save_transformer(family, corpus_file, folder):
    model, tokenizer = model_and_tokenizer(
        family if family in ("word2vec", "gpt") else "bert", corpus_file, "AutoModel"
    )
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}
    if family == "stock":
        tokenizer = transformers.BertTokenizer(vocab=tokenizer.get_vocab(), do_lower_case=False)
        config = transformers.BertConfig(vocab_size=len(tokenizer), intermediate_size=8, **sizes)
        model = transformers.AutoModel.from_config(config)
    elif family == "t5":
        pieces = ["<pad>", "</s>", "<unk>", *"▁<>/abcdefghijklmnopqrstuvwxyz"]
        tokenizer = transformers.T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
        config = transformers.T5Config(vocab_size=len(tokenizer), d_kv=4, d_ff=8, decoder_start_token_id=0, **sizes)
        model = transformers.AutoModel.from_config(config)
    save_checkpoint(scrambled(model), tokenizer, folder)
    return folder


@pytest.fixture
def save_encoder(corpus_file, tmp_path):
    def save(family="stock", mode="mean", normalize=False, dense=False, prompt="", include_prompt=True, **older):
        plain, folder = save_transformer(family, corpus_file, tmp_path / "plain"), tmp_path / "encoder"
        pooling = Pooling(WIDTH, mode, include_prompt=include_prompt)
        modules = [Transformer(str(plain)), pooling, *[Dense(4 * WIDTH, 6)] * dense, *[Normalize()] * normalize]
        prompts = {"prompts": {"query": prompt}, "default_prompt_name": "query"} if prompt else {}
        SentenceTransformer(modules=modules, device="cpu", **prompts).save(str(folder), create_model_card=False)
        (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 14} | older))
        return folder

    return save


def their_vectors(folder, texts):
    return SentenceTransformer(str(folder), device="cpu").encode(texts)


@pytest.mark.parametrize("name", ENCODERS)
def test_predict_gives_the_checkpoints_own_vectors(name, save_encoder):
    folder, texts = save_encoder(**ENCODERS[name]), TEXTS
    if name not in ("word2vec", "gpt"):
        texts = [*TEXTS, "cats [SEP] owls"]
    found = [line["embedding"] for line in hf_pretrain.predict(folder, iter(texts))]
    np.testing.assert_allclose(found, their_vectors(folder, texts), atol=1e-5)


@pytest.mark.parametrize("name", ["t5", "all"])
def test_a_classifier_carries_all_of_its_encoder(name, save_encoder, tmp_path):
    folder, tuned = save_encoder(**ENCODERS[name]), tmp_path / "tuned"
    settings = FROZEN | {"model.tfidf_features": False}
    hf_pretrain.finetune("classification", folder, tuned, train=rows(classification, 40, 0), settings=settings)
    vectors = torch.from_numpy(their_vectors(folder, TEXTS))
    shutil.rmtree(folder)
    pipeline = transformers.pipeline("text-classification", tuned)
    expected = pipeline.model.classify(vectors).softmax(-1).amax(-1).tolist()
    for found in (pipeline(TEXTS, truncation=True), hf_pretrain.load(tuned, settings={"data.windows": False})(TEXTS)):
        assert [result["score"] for result in found] == pytest.approx(expected, abs=1e-4)


def test_an_encoder_is_the_same_after_import_and_export(save_encoder, tmp_path):
    folder = save_encoder(**ENCODERS["all"])
    for _ in range(2):
        imported = hf_pretrain.import_model(folder, tmp_path / "imported", overwrite=True)
    exported = hf_pretrain.export_model(imported, "transformers", tmp_path / "exported")
    expected = their_vectors(folder, TEXTS)
    np.testing.assert_allclose(hf_pretrain.load(imported).embed(TEXTS), expected, atol=1e-4)
    np.testing.assert_allclose(their_vectors(exported, TEXTS), expected, atol=1e-4)

    scores = []
    for start in (folder, imported):
        tuned = tmp_path / f"from-{start.name}"
        hf_pretrain.finetune("classification", start, tuned, train=rows(classification, 40, 0), settings=FROZEN)
        scores.append([result["score"] for result in hf_pretrain.load(tuned)(TEXTS)])
    assert scores[1] == pytest.approx(scores[0], abs=2e-3)

    graph = hf_pretrain.export_model(folder, "onnx", tmp_path / "onnx")
    theirs = SentenceTransformer(str(folder), device="cpu").tokenizer(TEXTS[0] * 50, truncation=True)
    assert Tokenizer.from_file(str(graph / "tokenizer.json")).encode(TEXTS[0] * 50).ids == theirs.input_ids


def test_t5_embeds_classifies_its_own_marks_and_refuses_questions(corpus_file, tmp_path):
    folder, texts = save_transformer("t5", corpus_file, tmp_path / "t5"), ["a fine kettle", "it was <s>cheap</s> dear"]
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(texts[0], return_tensors="pt")
    states = transformers.T5EncoderModel.from_pretrained(folder)(**inputs).last_hidden_state.detach()
    np.testing.assert_allclose(hf_pretrain.load(folder).embed(texts)[0], states[0, :-1].mean(0), atol=1e-5)

    tuned = tmp_path / "tuned"
    hf_pretrain.finetune("classification", folder, tuned, train=rows(classification, 20, 0), settings=FROZEN)
    expected = [result["score"] for result in transformers.pipeline("text-classification", tuned)(texts)]
    assert [result["score"] for result in hf_pretrain.load(tuned)(texts)] == pytest.approx(expected, abs=1e-4)
    with pytest.raises(hf_pretrain.UserError, match="t5 model cannot be fine-tuned for this task"):
        hf_pretrain.finetune("qa", folder, tmp_path / "qa", train=rows(qa, 20, 0))


def test_what_we_cannot_compute_is_refused(save_encoder, tmp_path):
    folder = save_encoder()
    modules = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([*modules, {"type": "models.LayerNorm", "path": "2_LayerNorm"}]))
    with pytest.raises(hf_pretrain.UserError, match="LayerNorm"):
        hf_pretrain.load(folder)

    older = tmp_path / "older"
    shutil.copytree(tmp_path / "plain", older / "0_Transformer")
    (older / "config.json").write_text('{"__version__": "1.0.0"}')
    with pytest.raises(hf_pretrain.UserError, match="older layout"):
        hf_pretrain.load(older)
