"""BERT and GPT against the stock classes with the same weights, and the switches that those lack."""

import re

import numpy as np
import pytest
import torch
import transformers
from support import VOCAB_SIZE, WIDTH, scrambled, tiny_model
from torch.testing import assert_close

IDS = torch.tensor([[2, 7, 12, 9, 3, 30, 7, 3], [2, 21, 3, 15, 3, 0, 0, 0]])
MASK = (IDS != 0).long()
SEGMENTS = torch.tensor([[0, 0, 0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1, 0, 0, 0]])
CLOSE = {"atol": 2e-5, "rtol": 1e-4}

BERT_NAMES = {
    r"backbone\.embeddings": "bert.embeddings.word_embeddings",
    r"backbone\.position_embeddings": "bert.embeddings.position_embeddings",
    r"backbone\.segment_embeddings": "bert.embeddings.token_type_embeddings",
    r"backbone\.embedding_norm": "bert.embeddings.LayerNorm",
    r"backbone\.blocks": "bert.encoder.layer",
    r"attention\.output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "feed_forward_norm": "output.LayerNorm",
    r"lm_transform\.dense": "cls.predictions.transform.dense",
    r"lm_transform\.norm": "cls.predictions.transform.LayerNorm",
    "lm_head": "cls.predictions.decoder",
    "pooler": "bert.pooler.dense",
    "next_sentence": "cls.seq_relationship",
}
GPT_NAMES = {
    "blocks": "h",
    r"attention\.qkv": "attn.c_attn",
    r"attention\.output": "attn.c_proj",
    "attention_norm": "ln_1",
    "expand": "mlp.c_fc",
    "contract": "mlp.c_proj",
    "feed_forward_norm": "ln_2",
    "final_norm": "ln_f",
    "backbone": "transformer",
}


def renamed(model, names):
    state = {}
    for name, value in model.state_dict().items():
        for ours, theirs in names.items():
            name = re.sub(ours, theirs, name)
        state[name] = value
    return state


def stock_bert(model):
    state = renamed(model, BERT_NAMES)
    for name in [name for name in state if ".qkv." in name]:
        for part, value in zip(("query", "key", "value"), state.pop(name).chunk(3), strict=True):
            state[name.replace("qkv", f"self.{part}")] = value
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
    config = transformers.BertConfig(vocab_size=VOCAB_SIZE, **sizes, attn_implementation="eager")
    stock = transformers.BertForPreTraining(config)
    stock.load_state_dict(state | {"cls.predictions.bias": model.lm_head.bias})
    return stock.eval()


def test_bert_equals_stock_bert():
    model = scrambled(tiny_model("bert"))
    labels = torch.full_like(IDS, -100)
    labels[:, [1, 3]] = torch.tensor([[8, 9], [21, 22]])  # as many in each pair, so that the pairs weigh the same
    inputs = {"input_ids": IDS, "attention_mask": MASK, "token_type_ids": SEGMENTS, "labels": labels}
    inputs |= {"next_sentence_label": torch.tensor([0, 1]), "output_hidden_states": True}
    theirs, real = stock_bert(model)(**inputs, output_attentions=True), MASK.bool()
    for explain in (False, True):  # the fused attention, and the plain one
        ours = model(**inputs, output_attentions=explain)
        assert_close(ours.logits[real], theirs.prediction_logits[real], **CLOSE)
        assert_close(ours.next_sentence_logits, theirs.seq_relationship_logits, **CLOSE)
        assert_close(torch.stack(ours.hidden_states)[:, real], torch.stack(theirs.hidden_states)[:, real], **CLOSE)
    assert_close(torch.stack(ours.attentions)[:, 1, :, :5], torch.stack(theirs.attentions)[:, 1, :, :5], **CLOSE)
    assert_close(ours.loss, theirs.loss)
    assert_close(model.train()(**inputs).loss, theirs.loss)


@pytest.mark.parametrize("variant", ["gpt", "gpt-pre-norm"])
def test_gpt_equals_stock_gpt_1_and_2(variant):
    model = scrambled(tiny_model(variant, intermediate_size=4 * WIDTH))
    sizes = {"vocab_size": VOCAB_SIZE, "n_embd": WIDTH, "n_layer": 2, "n_head": 2, "n_positions": 512}
    if variant == "gpt":
        stock = transformers.OpenAIGPTLMHeadModel(transformers.OpenAIGPTConfig(**sizes))
        tables = {r"\.embeddings": ".tokens_embed", "position_embeddings": "positions_embed"}
    else:
        stock = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=2, eos_token_id=3))
        tables = {r"\.embeddings": ".wte", "position_embeddings": "wpe"}
    state = renamed(model, GPT_NAMES | tables)
    stock.load_state_dict({name: value.t() if ".c_" in name else value for name, value in state.items()})
    inputs = {"input_ids": IDS, "attention_mask": MASK, "labels": IDS.masked_fill(MASK == 0, -100)}
    ours, theirs = model(**inputs), stock.eval()(**inputs)
    assert_close(ours.logits[MASK.bool()], theirs.logits[MASK.bool()], **CLOSE)
    assert_close(model(IDS[:1], output_attentions=True).logits, theirs.logits[:1], **CLOSE)
    assert_close(model(IDS[:1]).logits, theirs.logits[:1], **CLOSE)
    assert_close(ours.loss, theirs.loss)
    assert_close(model.train()(**inputs).loss, theirs.loss)


def layer_norm(x, gain=1, bias=0):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias


def test_the_laptop_switches_follow_their_equations():
    model = scrambled(tiny_model("gpt-laptop", "AutoModel", num_hidden_layers=1))
    w = {name.removeprefix("blocks.0."): value.double().numpy() for name, value in model.state_dict().items()}

    def norm(name, x):
        return layer_norm(x, w[f"{name}.weight"], w[f"{name}.bias"])

    def turned(x):  # each pair of features is a complex number, turned by its position times a frequency
        angles = np.arange(len(x))[:, None] * 10000.0 ** (-np.arange(4) / 4)
        return (x[:, :4] + 1j * x[:, 4:]) * np.exp(1j * angles)

    tokens, mixing = w["embeddings.weight"][IDS[0]], w["neighbor_mixing.weight"]
    x = np.array([tokens[t] + sum(mixing[2 - d] * tokens[t - d] for d in range(min(t, 2) + 1)) for t in range(8)])
    queries, keys, values = np.split(norm("attention_norm", x) @ w["attention.qkv.weight"].T, 3, axis=1)
    heads = []
    for head in (slice(0, 8), slice(8, 16)):
        scores = (turned(layer_norm(queries[:, head])) @ turned(layer_norm(keys[:, head])).conj().T).real / 8**0.5
        shares = np.tril(np.exp(scores))
        heads.append(shares / shares.sum(1, keepdims=True) @ values[:, head])
    x = x + np.concatenate(heads, axis=1) @ w["attention.output.weight"].T
    x = x + np.maximum(norm("feed_forward_norm", x) @ w["expand.weight"].T, 0) ** 2 @ w["contract.weight"].T
    np.testing.assert_allclose(model(IDS[:1]).last_hidden_state[0].detach(), norm("final_norm", x), atol=2e-5)


@pytest.mark.parametrize("variant", ["bert", "bert-laptop"])
def test_working_at_the_masks_alone_gives_the_loss_and_gradients_of_all_the_logits(variant):
    quick, whole = (scrambled(tiny_model(variant, "AutoModelForMaskedLM")).train() for _ in range(2))
    labels = IDS.masked_fill(IDS < 12, -100)
    loss = quick(IDS, MASK, SEGMENTS, labels=labels).loss
    expected = torch.nn.functional.cross_entropy(whole(IDS, MASK, SEGMENTS).logits.flatten(0, 1), labels.flatten())
    (loss + expected).backward()
    assert_close(loss, expected)
    assert_close(*([weight.grad for weight in model.parameters()] for model in (quick, whole)), **CLOSE)


def test_pair_matching_adds_whether_and_how_nearly_the_other_text_has_each_token():
    model = scrambled(tiny_model("bert-laptop", "AutoModelForSequenceClassification"))
    table, (if_same, if_near) = model.backbone.embeddings.weight, model.pair_matcher.weight
    embedded = []
    for token, segment in zip(IDS[0], SEGMENTS[0], strict=True):
        others = IDS[0][SEGMENTS[0] != segment]
        nearest = max(0, *(torch.cosine_similarity(table[token], table[other], dim=0) for other in others))
        size = table[token].norm() / WIDTH**0.5
        embedded.append(table[token] + 20 * size * ((token in others) * if_same + nearest * if_near))
    hidden = model.backbone(inputs_embeds=torch.stack(embedded)[None], token_type_ids=SEGMENTS[:1]).last_hidden_state
    assert_close(model(IDS, MASK, SEGMENTS).logits[:1], model.classifier(hidden.mean(1)), **CLOSE)


def test_gpt_averages_a_single_text_but_reads_a_pair_at_its_last_token():
    model = scrambled(tiny_model("gpt", "AutoModelForSequenceClassification", mean_pooling=True))
    hidden = model.backbone(IDS, MASK).last_hidden_state
    single_then_pair = SEGMENTS * torch.tensor([[0], [1]])
    expected = model.classifier(torch.stack([hidden[0].mean(0), hidden[1, 4]]))
    assert_close(model(IDS, MASK, single_then_pair).logits, expected, **CLOSE)


def test_blocks_that_start_at_zero_pass_their_input_on():
    states = tiny_model("bert-laptop", "AutoModel", zero_init_outputs=True)(
        IDS, output_hidden_states=True
    ).hidden_states
    assert torch.equal(states[0], states[1])


def test_a_text_longer_than_the_position_table_is_refused_by_name():
    with pytest.raises(ValueError, match="at most 6 tokens, not 8"):
        tiny_model("gpt", max_position_embeddings=6)(IDS)


@pytest.mark.parametrize("variant", ["bert", "gpt-laptop"])
def test_activation_checkpointing_keeps_the_gradients(variant):
    plain, frugal = (scrambled(tiny_model(variant)).train() for _ in range(2))
    frugal.activation_checkpointing_enable()
    for model in (plain, frugal):
        model(IDS, MASK, labels=IDS).loss.backward()
    assert_close(frugal.base_model.embeddings.weight.grad, plain.base_model.embeddings.weight.grad)


@pytest.mark.parametrize("variant", ["bert", "bert-stock"])
def test_training_on_the_first_token_alone_gives_the_same_gradients(variant):
    model = scrambled(tiny_model(variant, "AutoModelForSequenceClassification"))
    inputs = {"input_ids": IDS.flip(1), "attention_mask": MASK.flip(1), "labels": torch.tensor([0, 1])}
    shapes = []
    model.backbone.blocks[-1].expand.register_forward_pre_hook(lambda _, given: shapes.append(given[0].shape[:-1]))
    assert_close(*(torch.autograd.grad(model.train(on)(**inputs).loss, model.parameters()) for on in (True, False)))
    assert shapes == [(2,), (2, 8)]
