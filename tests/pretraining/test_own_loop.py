"""A user's own Trainer or Accelerate loop, with the exported examples and collators."""

import datasets
import pytest
import torch
from accelerate import Accelerator
from support import corpus_text, model_and_tokenizer, tiny_model
from torch.utils.data import DataLoader
from transformers import Trainer, TrainingArguments

from hf_pretrain.messages import UserError
from hf_pretrain.models import FAMILIES
from hf_pretrain.models.characters import HfpElmoTokenizer
from hf_pretrain.pretraining.standalone import collator_for, examples_for, train_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory'")  # Trainer's default, on a CPU

MODELS = [*FAMILIES, "elmo-characters"]
LINES = corpus_text(8, seed=1).splitlines()


def assert_a_stock_trainer_trains(model, tokenizer, examples, folder):
    arguments = TrainingArguments(folder, max_steps=2)
    trainer = Trainer(model, arguments, collator_for(model, tokenizer), examples, examples)

    def eval_loss():
        torch.manual_seed(0)  # the same masks and negatives each time
        return trainer.evaluate()["eval_loss"]

    before = eval_loss()
    assert trainer.train().global_step == 2
    assert 0 < eval_loss() < before


@pytest.mark.parametrize("variant", MODELS)
def test_a_stock_trainer_with_default_arguments_trains_and_reports_eval_loss(variant, corpus_file, tmp_path):
    model, tokenizer = model_and_tokenizer(variant, corpus_file)
    examples = examples_for(model, tokenizer, iter(LINES[:3] if variant == "glove" else LINES), max_length=32)
    assert_a_stock_trainer_trains(model, tokenizer, examples, tmp_path)


@pytest.mark.parametrize("variant", MODELS)
def test_a_tokenised_dataset_trains_too(variant, corpus_file, tmp_path):
    model, tokenizer = model_and_tokenizer(variant, corpus_file)
    text = datasets.Dataset.from_dict({"text": [line[: 20 + 3 * n] for n, line in enumerate(LINES) if line]})
    tokenised = text.map(lambda rows: tokenizer(rows["text"]), batched=True, new_fingerprint=variant)
    if variant == "glove":  # it has no use for rows of tokens, and says what it needs
        with pytest.raises(UserError, match="examples_for"):
            assert_a_stock_trainer_trains(model, tokenizer, tokenised, tmp_path)
        tokenised = examples_for(model, tokenizer, text)
    assert_a_stock_trainer_trains(model, tokenizer, tokenised, tmp_path)


@pytest.mark.parametrize("variant", MODELS)
def test_an_accelerate_loop_lowers_the_loss(variant, corpus_file):
    model, tokenizer = model_and_tokenizer(variant, corpus_file)
    examples = examples_for(model, tokenizer, iter(LINES), max_length=16)
    loader = DataLoader(examples, batch_size=len(examples), shuffle=True, collate_fn=collator_for(model, tokenizer))
    accelerator = Accelerator(cpu=True)
    model, optimizer, loader = accelerator.prepare(model.train(), torch.optim.AdamW(model.parameters(), 0.03), loader)
    losses = []
    for _ in range(25):
        for batch in loader:
            loss = model(**batch).loss
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
    assert sum(losses[-5:]) < 0.93 * sum(losses[:5])


def test_examples_spell_words_as_the_tokenizer_does(corpus_file, tmp_path):
    plain = train_tokenizer(corpus_file, tmp_path, settings={"tokenizer.kind": "closed"})
    model = tiny_model("elmo-characters", vocab_size=len(plain))
    with pytest.raises(UserError, match=r"HfpElmoTokenizer\.from_pretrained\(folder, max_characters=10\)"):
        examples_for(model, plain, corpus_file)
    tokenizer = HfpElmoTokenizer.from_pretrained(tmp_path, max_characters=10)
    (example,), expected = examples_for(model, tokenizer, iter(["Cats annoy Yaks."])), tokenizer("Cats annoy Yaks.")
    for name in ("input_ids", "char_ids"):
        assert example[name][:-1].tolist() == expected[name]  # a [SEP] ends the document, and another the block


def test_a_model_smaller_than_its_tokenizer_is_refused(corpus_file):
    with pytest.raises(UserError, match=r"len\(tokenizer\)"):
        examples_for(tiny_model("gpt"), train_tokenizer(corpus_file), corpus_file)


def test_a_unigram_bias_starts_from_the_examples(corpus_file):
    model, tokenizer = model_and_tokenizer("nnlm", corpus_file, unigram_bias=True)
    examples_for(model, tokenizer, iter(["cats cats cats mice"]))
    cats, mice = model.lm_head.bias[tokenizer.convert_tokens_to_ids(["cats", "mice"])]
    assert (cats - mice).exp().item() == pytest.approx((3 + 1) / (1 + 1))


@pytest.mark.parametrize("family", ["nnlm", "elmo", "gpt"])
def test_the_output_bias_starts_at_the_frequencies_of_what_the_batches_ask_for(family):
    """ELMo is asked for the tokens around each block too, which are not in the text."""
    lines = corpus_text(600).splitlines()
    fields = {"unigram_bias": True} | ({"output_bias": True} if family == "gpt" else {})
    model, tokenizer = model_and_tokenizer(family, iter(lines), **fields)
    examples = examples_for(model, tokenizer, iter(lines), max_length=8)
    blocks = [torch.as_tensor(example["input_ids"]) for example in examples]
    targets = [block[1:] for block in blocks] + [block[:-1] for block in blocks if family == "elmo"]
    asked = torch.cat(targets).bincount(minlength=len(tokenizer))
    torch.testing.assert_close(model.lm_head.bias.softmax(0), asked / asked.sum(), atol=0.005, rtol=0)
