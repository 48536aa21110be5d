"""`generate` against decoding by hand from whole forward passes."""

import pytest
import torch
from support import scrambled, tiny_model

PROMPTS = [[2, 7, 12, 9, 30], [2], [2, 21, 15]]
NEW = 8


@pytest.fixture(params=["nnlm", "nnlm-direct", "gpt", "gpt-pre-norm", "gpt-laptop"])
def model(request):
    return scrambled(tiny_model(request.param, "AutoModelForCausalLM")).requires_grad_(False)


def search(model, prompt, width):
    """The best text that a beam of this width finds."""
    beam = [(0.0, prompt)]
    for _ in range(NEW):
        longer = [
            (score + step, [*text, token])
            for score, text in beam
            for token, step in enumerate(model(torch.tensor([text])).logits[0, -1].log_softmax(-1).tolist())
        ]
        beam = sorted(longer, reverse=True)[:width]
    return beam[0][1][len(prompt) :]


@pytest.mark.parametrize("beams", [1, 3])
def test_generation_finds_the_same_text_alone_and_left_padded_with_and_without_a_cache(model, beams):
    expected = [search(model, prompt, beams) for prompt in PROMPTS]
    padded = torch.tensor([[0] * (5 - len(prompt)) + prompt for prompt in PROMPTS])
    for cache in ({}, {"use_cache": True}, {"use_cache": False}):
        options = {"max_new_tokens": NEW, "num_beams": beams, "do_sample": False, **cache}
        assert model.generate(torch.tensor(PROMPTS[:1]), **options)[0, -NEW:].tolist() == expected[0]
        inputs = {"input_ids": padded, "attention_mask": (padded != 0).long(), "token_type_ids": 0 * padded}
        assert model.generate(**inputs, **options)[:, -NEW:].tolist() == expected


@pytest.mark.parametrize("variant", ["gpt", "gpt-laptop"])
def test_gpt_reads_each_token_once_by_default(variant):
    model, lengths = tiny_model(variant), []
    model.base_model.embeddings.register_forward_hook(lambda _, ids, __: lengths.append(ids[0].shape[1]))
    model.generate(torch.tensor(PROMPTS[:1]), max_new_tokens=4)
    assert lengths == [5, 1, 1, 1]


@pytest.mark.parametrize("variant", ["gpt", "gpt-laptop"])
@pytest.mark.parametrize("name", ["cache", "past_key_values"])
def test_a_text_fed_in_pieces_through_the_cache_gets_the_same_logits(variant, name):
    model, ids = scrambled(tiny_model(variant)), torch.tensor([[2, 7, 12, 9, 30, 8, 21]])
    first = model(ids[:, :1], use_cache=True)
    rest = [model(piece, **{name: first.cache}).logits for piece in (ids[:, 1:5], ids[:, 5:])]
    torch.testing.assert_close(torch.cat([first.logits, *rest], dim=1), model(ids).logits, atol=1e-5, rtol=1e-4)
