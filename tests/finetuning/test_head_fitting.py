"""A new head is good before the first step, whatever the backbone, and the saved model is the one that was fitted."""

import json
import random

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from datasets import Dataset
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from support import stock_checkpoint
from toy_tasks import ANIMALS, FILLERS, TRADES, classification, regression, rows, tagging

import hf_pretrain
from hf_pretrain.finetuning.term_tables import build_term_tables
from hf_pretrain.models import FAMILIES
from hf_pretrain.models.head_readers import Tokens

STANDING_STILL = {"training.max_steps": 1, "training.learning_rate": 1e-12, "training.eval_strategy": "no"}


def fit(recipe, make, checkpoint, output, **changes):
    data = {"train": rows(make, 200, seed=0), "valid": rows(make, 60, seed=1)}
    return hf_pretrain.finetune(recipe, checkpoint, output, **data, settings=STANDING_STILL | changes)


def main_score(results):
    return next(iter(results["metrics"].values()))


def word_order(rng):
    """Sixteen classes, which single words cannot tell apart."""
    words = rng.choices(ANIMALS, k=2)
    return {"text": " ".join([*words, rng.choice(FILLERS)]), "label": "-".join(words)}


def repeats(rng):
    first, second = rng.sample(ANIMALS + TRADES, 3), rng.sample(ANIMALS + TRADES, 2)
    return {"premise": " ".join(first), "hypothesis": " ".join(second), "label": str(bool({*first} & {*second}))}


def several(rng):
    labels = rng.sample(ANIMALS, rng.randrange(3))
    return {"text": " ".join([rng.choice(FILLERS), *labels]), "labels": labels}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_is_fitted_before_the_first_step(family, pretrained, tmp_path):
    results = fit("classification", word_order, pretrained(family), tmp_path)
    assert main_score(results) > 0.95
    assert results["warnings"] == []
    assert hf_pretrain.evaluate(tmp_path, rows(word_order, 60, seed=1))["metrics"] == results["metrics"]


@pytest.mark.parametrize(
    ("family", "recipe", "make"),
    [
        ("word2vec", "nli", repeats),
        ("bert", "nli", repeats),
        ("word2vec", "classification", several),
        ("bert", "regression", regression),
    ],
)
def test_so_are_pairs_several_labels_and_numbers(family, recipe, make, pretrained, tmp_path):
    results = fit(recipe, make, pretrained(family), tmp_path)
    assert main_score(results) > 0.95
    assert results["metrics"].get("rmse", 0) < 100


def twice_the_same(rng):
    """The texts' cosine is all but constant, and what little it varies tells the label."""
    label = rng.randrange(3)
    text = ["the cats chase mice", "the cooks stir soup", "the owls hunt voles"][label]
    return {"sentence1": text, "sentence2": text, "label": float(label)}


def test_word_dropout_does_not_wreck_a_fit_to_pairs_that_are_all_alike(pretrained, tmp_path):
    moving = {"training.max_steps": 40, "training.learning_rate": 1e-2}
    assert fit("regression", twice_the_same, pretrained("nnlm"), tmp_path, **moving)["metrics"]["rmse"] < 0.3


@pytest.mark.parametrize(
    ("kind", "recipe", "make"),
    [("bert", "classification", classification), ("bert", "tagging", tagging), ("gpt2", "tagging", tagging)],
)
def test_so_is_a_stock_head(kind, recipe, make, pretrained, tmp_path):
    checkpoint = stock_checkpoint(kind, pretrained, tmp_path / "stock")
    fitted = fit(recipe, make, checkpoint, tmp_path / "fitted", **{"training.freeze_backbone": True})
    assert main_score(fitted) > 0.8


def test_so_is_a_tagger_that_reads_words_of_several_tokens(pretrained, tmp_path):
    def with_rare_words(rng):
        row = tagging(rng)
        return {"tokens": ["chasemakes", *row["tokens"]], "tags": ["O", *row["tags"]]}

    results = fit("tagging", with_rare_words, pretrained("word2vec"), tmp_path, **{"training.fit_head": True})
    assert main_score(results) > 0.95


def test_a_stock_decoder_is_fitted_at_its_last_real_token(pretrained, tmp_path):
    def last_word(rng):
        word = rng.choice(ANIMALS)
        return {"text": " ".join([*rng.choices(FILLERS, k=rng.randint(1, 5)), word]), "label": word}

    checkpoint = stock_checkpoint("gpt2", pretrained, tmp_path / "stock")
    assert main_score(fit("classification", last_word, checkpoint, tmp_path / "fitted")) > 0.95


def test_a_head_that_was_not_fitted_is_reported_under_its_models_name(pretrained, tmp_path, capsys):
    valid = rows(word_order, 400, seed=1)  # enough that guessing cannot get lucky
    settings = STANDING_STILL | {"training.fit_head": False}
    results = hf_pretrain.finetune(
        "classification",
        pretrained("bert"),
        tmp_path,
        train=rows(word_order, 200, seed=0),
        valid=valid,
        settings=settings,
    )
    assert results["warnings"] == ["underfitted", "no better than the constant answer"]
    said = capsys.readouterr().err
    assert f"{tmp_path} (from bert) is underfitted" in said
    assert f"{tmp_path} (from bert) is no better than the constant answer" in said
    assert "more labelled rows" not in said


def test_a_head_for_the_same_classes_is_kept_and_one_for_others_is_fitted(pretrained, tmp_path):
    fit("classification", word_order, pretrained("glove"), tmp_path / "first")
    fewer = Dataset.from_list(list({row["label"]: row for row in rows(word_order, 200, seed=2)}.values()))
    hf_pretrain.finetune(
        "classification", tmp_path / "first", tmp_path / "same", train=fewer, valid=fewer, settings=STANDING_STILL
    )
    first, same = (list(hf_pretrain.predict(tmp_path / name, fewer)) for name in ("first", "same"))
    assert [row["score"] for row in same] == pytest.approx([row["score"] for row in first])
    assert main_score(fit("nli", repeats, tmp_path / "first", tmp_path / "other")) > 0.95


def test_the_path_counts_as_scikit_learn_does(pretrained):
    tokenizer = transformers.AutoTokenizer.from_pretrained(pretrained("word2vec"))
    config = transformers.AutoConfig.from_pretrained(pretrained("word2vec"))
    rng = random.Random(0)
    texts = [" ".join(rng.choices(ANIMALS + FILLERS, k=rng.randint(1, 12))) for _ in range(30)]
    inputs = tokenizer(texts)["input_ids"]
    seen = [{"input_ids": np.array(ids)} for ids in inputs]
    path, _ = build_term_tables(config, tokenizer, seen, paired=False, allowed=np.array([]))
    path.unigram_idf = path.idf
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    tokens, table = Tokens(batch.input_ids, batch.attention_mask, None, None), torch.randn(len(tokenizer), 3)
    features = path.features(table[batch.input_ids], tokens, tokens.real)

    vectorizer = TfidfVectorizer(analyzer=list, lowercase=False, sublinear_tf=True, vocabulary=range(len(tokenizer)))
    expected = vectorizer.fit_transform(inputs).toarray()
    keys, values = features.unigrams
    found = sparse.coo_array((values.flatten(), (np.indices(keys.shape)[0].ravel(), keys.flatten())), expected.shape)
    np.testing.assert_allclose(found.toarray(), expected, atol=1e-6)
    np.testing.assert_allclose(features.means[:, 0], expected @ table.numpy() / expected.sum(1)[:, None], atol=1e-5)


def test_a_word_that_no_training_row_has_counts_by_its_spelling(tmp_path):
    corpus = iter(["refund refunds refunded deliver delivers delivered"] * 6)
    hf_pretrain.pretrain(
        "word2vec", corpus, tmp_path / "start", settings={"model.hidden_size": 16, "training.max_steps": 1}
    )
    texts = ["refund", "refunds", "deliver", "delivers"]
    train = Dataset.from_dict({"text": texts, "label": ["money", "money", "post", "post"]})
    hf_pretrain.finetune("classification", tmp_path / "start", tmp_path / "tuned", train=train, valid=train)
    found = hf_pretrain.predict(tmp_path / "tuned", iter(["refunded", "delivered"]))
    assert [row["label"] for row in found] == ["money", "post"]


@pytest.mark.parametrize("family", ["word2vec", "bert"])
def test_company_padding_and_half_precision_change_nothing(family, pretrained, tmp_path):
    fit("nli", repeats, pretrained(family), tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    pairs = [("cats", "cats owls"), ("the dogs chase the bees and the bees", "poets"), ("owls", "")]
    alone = torch.cat([model(**tokenizer([pair], return_tensors="pt")).logits for pair in pairs])
    for side in ("left", "right"):
        inputs = tokenizer(pairs, padding=True, padding_side=side, return_tensors="pt")
        inputs["input_ids"][inputs["attention_mask"] == 0] = 9  # so that only the mask can hide them
        torch.testing.assert_close(model(**inputs).logits, alone, atol=1e-3, rtol=1e-3)
    half = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path, dtype="bfloat16")
    assert half(**inputs).logits[:2].argmax(1).equal(alone[:2].argmax(1))


def test_pipeline_and_onnx_give_the_same_answers(pretrained, tmp_path):
    fit("nli", repeats, pretrained("word2vec"), tmp_path / "tuned")
    pairs = rows(repeats, 7, seed=3).add_item(
        {"premise": "cats cats zebras the", "hypothesis": "cats", "label": "True"}
    )
    expected = list(hf_pretrain.predict(tmp_path / "tuned", pairs))
    classify = transformers.pipeline("text-classification", str(tmp_path / "tuned"))
    found = classify([{"text": row["premise"], "text_pair": row["hypothesis"]} for row in pairs])
    assert found == [row | {"score": pytest.approx(row["score"], abs=1e-5)} for row in expected]
    session = onnxruntime.InferenceSession(hf_pretrain.export_model(tmp_path / "tuned", "onnx", tmp_path / "a.onnx"))
    inputs = classify.tokenizer(pairs["premise"][:], pairs["hypothesis"][:], padding=True, return_tensors="np")
    [logits] = session.run(None, dict(inputs))
    scores = torch.from_numpy(logits).softmax(-1).amax(-1).tolist()
    assert scores == pytest.approx([row["score"] for row in expected], abs=1e-4)


@pytest.fixture
def sentence_encoder(pretrained, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer

    def save(mode):
        stock = stock_checkpoint("bert", pretrained, tmp_path / "stock")
        encoder = SentenceTransformer(modules=[Transformer(str(stock)), Pooling(32, mode), Normalize()], device="cpu")
        encoder.save(str(tmp_path / "encoder"), create_model_card=False)
        return encoder

    return save


@pytest.mark.parametrize("mode", ["mean", "cls", "lasttoken"])
def test_a_sentence_encoder_keeps_its_own_pooling(mode, sentence_encoder, tmp_path):
    encoder, texts = sentence_encoder(mode), ["the cats chase", "owls"]
    fit("classification", classification, tmp_path / "encoder", tmp_path / "tuned", **{"model.tfidf_features": False})
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "tuned")
    inputs = transformers.AutoTokenizer.from_pretrained(tmp_path / "tuned")(texts, padding=True, return_tensors="pt")
    expected = model.classify(encoder.encode(texts, convert_to_tensor=True).clone())
    torch.testing.assert_close(model(**inputs).logits, expected, atol=2e-3, rtol=1e-3)
    model.resize_token_embeddings(model.config.vocab_size + 1, mean_resizing=False)
    model.save_pretrained(tmp_path / "larger")
    larger = transformers.AutoModel.from_pretrained(tmp_path / "larger")
    assert larger(torch.tensor([[model.config.vocab_size - 1]])).last_hidden_state.isfinite().all()


def test_a_sentence_encoder_has_its_heads_precision_however_it_was_stored(sentence_encoder, tmp_path):
    sentence_encoder("mean").half().save(str(tmp_path / "half"), create_model_card=False)
    assert transformers.AutoConfig.from_pretrained(tmp_path / "half").dtype == torch.float16
    assert main_score(fit("classification", classification, tmp_path / "half", tmp_path / "tuned")) > 0.95
    for dtype in (torch.float32, torch.bfloat16):
        model = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "tuned", dtype=dtype)
        assert {weight.dtype for weight in model.parameters()} == {dtype}


def test_a_sentence_encoders_run_repeats_from_its_recipe_and_can_stay_stock(sentence_encoder, tmp_path):
    sentence_encoder("mean")
    first = fit("classification", word_order, tmp_path / "encoder", tmp_path / "first")
    assert main_score(first) > 0.95
    again = fit(tmp_path / "first/recipe.yaml", word_order, tmp_path / "encoder", tmp_path / "again")
    assert again["training_loss"] == first["training_loss"]
    assert main_score(fit("nli", repeats, tmp_path / "first", tmp_path / "further")) > 0.9
    fit("classification", word_order, tmp_path / "encoder", tmp_path / "plain", **{"model.paper_heads": True})
    assert json.loads((tmp_path / "plain/config.json").read_text())["model_type"] == "bert"
