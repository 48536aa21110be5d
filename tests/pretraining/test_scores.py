"""Held-out scores: their values, their repeatability and their memory."""

import math
import weakref

import pytest
import torch
from support import CLS, SEP, corpus_text, model_and_tokenizer, scrambled
from torch.utils._python_dispatch import TorchDispatchMode

from hf_pretrain.models import FAMILIES
from hf_pretrain.pretraining.families import objective_for
from hf_pretrain.pretraining.settings import CorpusSettings
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.store import encode_corpus

TEXT = corpus_text(5, seed=1)


def validate(model, tokenizer, text=TEXT, max_length=32):
    store, _ = encode_corpus(Corpus(iter(text.splitlines())), tokenizer)
    return objective_for(model.config)(model, tokenizer, CorpusSettings(max_length)).validate(store)


@pytest.mark.parametrize("variant", ["nnlm", "elmo", "elmo-characters", "gpt"])
@pytest.mark.parametrize("max_length", [8, 33, 512])
def test_a_uniform_model_scores_the_size_of_its_vocabulary(variant, max_length, corpus_file):
    model, tokenizer = model_and_tokenizer(variant, corpus_file)
    torch.nn.init.zeros_(model.lm_head.weight)
    nats = 5 * 46 * math.log(len(tokenizer))
    assert validate(model, tokenizer, max_length=max_length) == pytest.approx(
        {
            "loss": math.log(len(tokenizer)),
            "perplexity": len(tokenizer),
            "word_perplexity": math.exp(nats / len(TEXT.split())),
            "bits_per_byte": nats / math.log(2) / len(TEXT.replace("\n\n", "\n")),
        },
        rel=1e-5,
    )


@pytest.mark.parametrize("variant", ["nnlm", "elmo", "gpt"])
def test_each_token_is_scored_once_from_its_own_block(variant, corpus_file):
    model, tokenizer = model_and_tokenizer(variant, corpus_file)
    scrambled(model)
    tokens = [i for text in TEXT.split("\n\n") for i in [*tokenizer.encode(text, add_special_tokens=False), SEP]]
    width, nats = 30 if variant == "elmo" else 31, 0
    for start in range(0, len(tokens), width):
        block = tokens[start : start + width]
        scores = model(torch.tensor([[CLS, *block, SEP]])).logits[0].log_softmax(-1)
        for i, token in enumerate(block, 1):
            nats -= (
                (scores[i - 1, 0, token] + scores[i + 1, 1, token]) / 2 if variant == "elmo" else scores[i - 1, token]
            )
    assert validate(model, tokenizer)["loss"] == pytest.approx(nats.item() / len(tokens), rel=1e-5)


def test_a_masked_model_gets_a_loss_and_no_perplexity(corpus_file):
    model, tokenizer = model_and_tokenizer("bert-laptop", corpus_file)
    torch.nn.init.zeros_(model.lm_head.weight)
    for text in (TEXT, "cats"):
        assert validate(model, tokenizer, text) == {"loss": pytest.approx(math.log(len(tokenizer)))}


@pytest.mark.parametrize("family", FAMILIES)
def test_two_evaluations_agree_and_leave_the_random_state_alone(family, corpus_file):
    model, tokenizer = model_and_tokenizer(family, corpus_file)
    first = validate(scrambled(model), tokenizer)
    state = torch.manual_seed(5).get_state()
    assert validate(model.train(), tokenizer) == first
    assert torch.equal(torch.get_rng_state(), state)


class PeakMemory(TorchDispatchMode):
    """The most bytes that the tensors made inside it held at once."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = weakref.WeakKeyDictionary(), 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.live[result.untyped_storage()] = result.untyped_storage().nbytes()
            self.peak = max(self.peak, sum(self.live.values()))
        return result


def test_evaluating_ten_times_the_rows_takes_no_more_memory(corpus_file):
    model, tokenizer = model_and_tokenizer("gpt", corpus_file, vocab_size=30_000, num_hidden_layers=1)
    peaks = []
    for rows in (200, 2000):
        with PeakMemory() as memory:
            validate(model, tokenizer, "the cats chase mice\n" * rows)
        peaks.append(memory.peak)
    assert peaks[1] < 1.2 * peaks[0] < 4 * 30_000 * 200 * 4  # under what the logits of 200 rows would take
