"""Our models under pipeline(), generate(), PEFT and sentence-transformers."""

from functools import partial

import numpy as np
import pytest
import torch
import transformers
from peft import LoraConfig, PeftModel, PromptTuningConfig, get_peft_model
from sentence_transformers import SentenceTransformer
from support import shrunk
from transformers import AutoTokenizer, TrainerCallback, pipeline

from hf_pretrain.pretraining.run import pretrain

TEXTS = ["The cats chase zebras.", "Owls hunt"]
EVERY_KIND = ["nnlm", "word2vec", "glove", "elmo", "elmo-characters", "bert", "gpt"]


@torch.no_grad()
def alone(folder, auto_class, text, **options):
    batch = AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
    return getattr(transformers, auto_class).from_pretrained(folder)(**batch, **options)


@pytest.mark.parametrize("variant", EVERY_KIND)
def test_features_and_sentence_vectors(variant, saved):
    folder = saved(variant)
    expected = [alone(folder, "AutoModel", text).last_hidden_state[0] for text in TEXTS]
    np.testing.assert_allclose(pipeline("feature-extraction", str(folder))(TEXTS[0])[0], expected[0], atol=1e-5)
    encoder = SentenceTransformer(str(folder), device="cpu")
    # It pools a model that was saved as a causal language model by its last token.
    pooled = [tokens[-1] if variant in ("nnlm", "gpt") else tokens.mean(0) for tokens in expected]
    np.testing.assert_allclose(encoder.encode(TEXTS), pooled, atol=1e-4)


@pytest.mark.parametrize("variant", EVERY_KIND)
def test_text_classification(variant, saved):
    folder = saved(variant, "AutoModelForSequenceClassification", id2label={0: "no", 1: "yes"})
    for text, found in zip(TEXTS, pipeline("text-classification", str(folder))(TEXTS, batch_size=2), strict=True):
        score, label = alone(folder, "AutoModelForSequenceClassification", text).logits[0].softmax(0).max(0)
        assert found == {"label": ["no", "yes"][label], "score": pytest.approx(score.item(), abs=1e-4)}


@pytest.mark.parametrize("variant", EVERY_KIND)
def test_token_classification(variant, saved):
    folder = saved(variant, "AutoModelForTokenClassification")
    found = pipeline("token-classification", str(folder))("The cats chase mice")
    assert [token["word"] for token in found] == ["the", "cats", "chase", "mice"]
    scores = alone(folder, "AutoModelForTokenClassification", "The cats chase mice").logits[0, 1:5].softmax(1).amax(1)
    assert [token["score"] for token in found] == pytest.approx(scores.tolist(), abs=1e-5)


def test_fill_mask(saved):
    folder = saved("bert")
    score, token = alone(folder, "AutoModelForMaskedLM", "The [MASK] chase").logits[0, 2].softmax(0).max(0)
    best = pipeline("fill-mask", str(folder))("The [MASK] chase")[0]
    assert (best["token"], best["score"]) == (token, pytest.approx(score.item(), abs=1e-5))


@pytest.mark.parametrize("family", ["nnlm", "gpt"])
@pytest.mark.parametrize(
    ("token", "text"), [("honey", "the cat honey honey"), ("##s", "the catss"), (".", "the cat..")]
)
def test_generated_text_joins_its_prompt(family, token, text, saved):
    generator = pipeline("text-generation", str(saved(family)))
    only = [[[generator.tokenizer.convert_tokens_to_ids(token)], 1e6]]
    assert generator("the cat", max_new_tokens=2, sequence_bias=only) == [{"generated_text": text}]


def test_generation_stops_where_the_positions_end(saved):
    generator = pipeline("text-generation", str(saved("gpt", max_position_embeddings=12)))
    assert len(generator("the bees", return_tensors=True)[0]["generated_token_ids"]) == 12


@pytest.mark.parametrize(("variant", "layers"), [("nnlm", 1), ("glove", 1), ("elmo", 3), ("bert", 3), ("gpt", 3)])
def test_hidden_states_and_attentions(variant, layers, saved):
    output = alone(saved(variant), "AutoModel", "cats", output_hidden_states=True, output_attentions=True)
    assert len(output.hidden_states) == layers
    assert output.hidden_states[-1].equal(output.last_hidden_state)
    if variant in ("bert", "gpt"):
        weights = torch.stack(output.attentions)  # [layers, batch, heads, queries, keys]
        torch.testing.assert_close(weights.sum(-1), torch.ones(weights.shape[:-1]))
        assert weights.triu(1).any() == (variant == "bert")


@pytest.mark.parametrize(
    ("variant", "auto_class", "task"),
    [
        ("bert", "AutoModelForSequenceClassification", "SEQ_CLS"),
        ("bert", "AutoModelForTokenClassification", "TOKEN_CLS"),
        ("bert", "AutoModelForMaskedLM", None),
        ("gpt", "AutoModelForSequenceClassification", "SEQ_CLS"),
        ("gpt-laptop", "AutoModelForCausalLM", "CAUSAL_LM"),
    ],
)
def test_lora_trains_saves_and_merges(variant, auto_class, task, saved, tmp_path):
    folder, auto = saved(variant, auto_class), getattr(transformers, auto_class)
    batch = AutoTokenizer.from_pretrained(folder)(TEXTS, padding=True, return_tensors="pt")
    labels = {"SEQ_CLS": torch.tensor([0, 1]), "TOKEN_CLS": batch.input_ids % 2}.get(task, batch.input_ids)
    model = get_peft_model(auto.from_pretrained(folder), LoraConfig(task_type=task, target_modules=["qkv"])).train()
    optimizer, losses = torch.optim.Adam(model.parameters(), 1e-2), []
    for _ in range(5):
        optimizer.zero_grad()
        (loss := model(**batch, labels=labels).loss).backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]
    assert all(weight.any() for name, weight in model.named_parameters() if "lora_B" in name)

    model.eval().save_pretrained(tmp_path / "adapter")
    if task == "CAUSAL_LM":
        assert model.generate(input_ids=batch.input_ids[:1], max_new_tokens=2).shape[1] == batch.input_ids.shape[1] + 2
    merged = PeftModel.from_pretrained(auto.from_pretrained(folder), tmp_path / "adapter").merge_and_unload()
    torch.testing.assert_close(merged(**batch).logits, model(**batch).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("variant", ["bert", "bert-laptop"])
@pytest.mark.parametrize(
    ("auto_class", "task", "method"),
    [
        ("AutoModelForQuestionAnswering", "QUESTION_ANS", partial(LoraConfig, target_modules=["qkv"])),
        ("AutoModelForQuestionAnswering", "QUESTION_ANS", partial(PromptTuningConfig, num_virtual_tokens=2)),
        ("AutoModelForSequenceClassification", "SEQ_CLS", partial(PromptTuningConfig, num_virtual_tokens=2)),
        ("AutoModelForTokenClassification", "TOKEN_CLS", partial(PromptTuningConfig, num_virtual_tokens=2)),
    ],
)
def test_a_new_head_trains_and_reloads_with_its_adapter(variant, auto_class, task, method, saved, tmp_path):
    folder, auto = saved(variant, "AutoModelForMaskedLM"), getattr(transformers, auto_class)
    batch = AutoTokenizer.from_pretrained(folder)(TEXTS, TEXTS[::-1], padding=True, return_tensors="pt")
    model = get_peft_model(auto.from_pretrained(folder), method(task_type=task)).train()
    before = model(**batch)[0].detach()
    model(**batch)[0].square().sum().backward()
    trained = [name for name, weight in model.named_parameters() if weight.grad is not None]
    assert any("classifier" in name or "span_vectors" in name for name in trained)
    torch.optim.SGD(model.parameters(), 0.1).step()
    model.eval().save_pretrained(tmp_path / "adapter")
    reloaded = PeftModel.from_pretrained(auto.from_pretrained(folder), tmp_path / "adapter")
    assert not model(**batch)[0].allclose(before)
    if (variant, task) != ("bert", "SEQ_CLS"):  # whose pooler is new and random too, as a stock masked model's is
        torch.testing.assert_close(reloaded(**batch)[0], model(**batch)[0])


@pytest.mark.parametrize("variant", ["bert", "bert-laptop", "gpt-laptop"])
def test_a_head_takes_embeddings_in_place_of_ids(variant, saved):
    folder = saved(variant, "AutoModelForSequenceClassification")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    batch = AutoTokenizer.from_pretrained(folder)(TEXTS, ["cats hunt"] * 2, padding=True, return_tensors="pt")
    expected = model(**batch).logits
    embedded = model.get_input_embeddings()(batch.pop("input_ids"))
    torch.testing.assert_close(model(**batch, inputs_embeds=embedded).logits, expected)


@pytest.mark.parametrize("family", ["word2vec", "gpt"])
def test_report_to_reaches_a_logger(family, corpus_file, tmp_path, monkeypatch):
    logged = []

    class Logger(TrainerCallback):
        def on_log(self, *arguments, logs, **options):
            logged.append(logs)

    monkeypatch.setitem(transformers.integrations.INTEGRATION_TO_CALLBACK, "tensorboard", Logger)
    results = pretrain(family, corpus_file, tmp_path, settings=shrunk(family, {"training.report_to": "tensorboard"}))
    assert [entry["loss"] for entry in logged if "loss" in entry] == [loss for _, loss in results["training_loss"]]
