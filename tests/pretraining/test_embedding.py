"""`pretrain embedding`: the whole-text objective, its kernel, and the sentence encoder that it saves."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from huggingface_hub import metadata_load
from support import WIDTH, assert_same_weights, model_and_tokenizer
from transformers import AutoModel, AutoTokenizer, TrainerCallback

import hf_pretrain
from hf_pretrain.messages import UserError
from hf_pretrain.models import FAMILIES
from hf_pretrain.pretraining.halves import recall_at_1, text_spans
from hf_pretrain.pretraining.kernels.whole_text import WholeTextKernel
from hf_pretrain.text.store import encode_corpus
from hf_pretrain.text.texts import TextCorpus
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.checkpoint import save_checkpoint

ON_CPU = {"training.use_cpu": True, "training.threads": 1, "training.bf16": False}
SUBJECTS = [[f"{first}{second}{third}" for third in "bdfgkl"] for first in "mnprs" for second in ("ara", "ele", "ono")]


def texts(count, seed=0):
    """Return texts on each subject in turn. No word tells more than the subject."""
    generator = random.Random(seed)
    return [" ".join(generator.choices([*SUBJECTS[i % 15], "the", "of"], k=12)) for i in range(count)]


def vectors(folder, sentences):
    return np.array([line["embedding"] for line in hf_pretrain.predict(folder, iter(sentences))])


def nearest_is_on_the_subject(folder):
    found = vectors(folder, texts(60, seed=1))
    return np.mean((found @ found.T - 2 * np.eye(60)).argmax(1) % 15 == np.arange(60) % 15)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    return folder, hf_pretrain.pretrain("embedding", iter(texts(700)), folder, settings=ON_CPU)


def test_a_table_learns_the_subjects_and_is_scored_on_whole_held_out_texts(table):
    folder, results = table
    weight, tokenizer = AutoModel.from_pretrained(folder).embeddings.weight, AutoTokenizer.from_pretrained(folder)
    assert weight.shape == (len(tokenizer), 128)
    assert not weight[tokenizer.all_special_ids].any()
    assert nearest_is_on_the_subject(folder) == 1
    assert results["data"]["valid_tokens"] * results["metrics"]["chance_recall"] == pytest.approx(13)
    assert results["metrics"]["recall_at_1"] > 0.4
    one_of_each = hf_pretrain.evaluate(folder, iter(texts(15, seed=2)))["metrics"]
    assert (one_of_each["recall_at_1"], one_of_each["chance_recall"]) == (1, 1 / 15)


def test_sentence_transformers_gives_our_vectors(table):
    library = pytest.importorskip("sentence_transformers")
    sentences = [*texts(3), "marab [SEP] unheard"]
    theirs = library.SentenceTransformer(str(table[0]), device="cpu").encode(sentences)
    np.testing.assert_allclose(vectors(table[0], sentences), theirs, atol=1e-5)
    assert metadata_load(table[0] / "README.md")["library_name"] == "sentence-transformers"


def test_an_interrupted_run_and_its_saved_recipe_give_the_same_table(table, tmp_path):
    class Interrupt(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step == 8:
                raise KeyboardInterrupt

    recipe, settings = table[0] / "recipe.yaml", ON_CPU | {"training.save_steps": 7}
    with pytest.raises(KeyboardInterrupt):
        hf_pretrain.pretrain(recipe, iter(texts(700)), tmp_path, settings=settings, callbacks=[Interrupt])
    assert nearest_is_on_the_subject(tmp_path / "checkpoint-7") > 0.9
    hf_pretrain.pretrain(recipe, iter(texts(700)), tmp_path, settings=ON_CPU)
    assert_same_weights(AutoModel.from_pretrained(tmp_path), AutoModel.from_pretrained(table[0]))


def test_the_kernel_takes_adagrads_step_down_the_loss(table):
    tokenizer = AutoTokenizer.from_pretrained(table[0])
    store, _ = encode_corpus(TextCorpus(iter(texts(30))), tokenizer)
    spans, memory = text_spans(store, 512), {}
    arguments = RunArguments("unused", use_cpu=True)
    kernel = WholeTextKernel(torch.zeros(len(tokenizer), WIDTH), tokenizer, store.tokens, spans, arguments)
    halves = kernel.halves(spans[:8], np.random.default_rng(0))
    weights = torch.tensor(halves.toarray())
    assert not (weights[:8] * weights[8:]).any()
    for text, whole in zip(texts(8), weights[:8] + weights[8:], strict=True):
        for word in set(text.split()):
            idf = np.log(31 / (1 + sum(word in other.split() for other in texts(30)))) + 1
            assert whole[tokenizer.vocab[word]] == pytest.approx((1 + np.log(text.split().count(word))) * idf)

    rows, sums = kernel.remembered(memory)
    before = rows.clone().requires_grad_()
    firsts, seconds = F.normalize(weights @ torch.tensor(kernel.rows_of.toarray()) @ before).chunk(2)
    logits = firsts @ seconds.T / 0.3
    loss = sum(F.cross_entropy(each, torch.arange(8), reduction="sum") for each in (logits, logits.T))
    loss.backward()
    sums += 1
    assert kernel.train_on(halves, 0.5, memory) == pytest.approx(loss.item() / 16)
    expected = before - 0.5 * before.grad / (1 + before.grad.square().sum(1, keepdim=True)).sqrt()
    torch.testing.assert_close(rows, expected.detach())


def test_halves_that_are_all_alike_do_no_better_than_chance():
    assert recall_at_1(torch.zeros(8, 3)) == recall_at_1(torch.ones(8, 3)) == 1 / 4


@pytest.mark.parametrize("variant", [*FAMILIES, "elmo-characters"])
def test_any_backbone_lends_its_tokenizer_or_learns_further(variant, tmp_path):
    start, lent, further = (tmp_path / name for name in ("start", "lent", "further"))
    (tmp_path / "text.txt").write_text("\n".join(texts(45)))
    torch.manual_seed(0)
    model, tokenizer = model_and_tokenizer(variant, tmp_path / "text.txt")
    save_checkpoint(model, tokenizer, start)

    hf_pretrain.pretrain("embedding", tmp_path / "text.txt", lent, tokenizer=start, settings=ON_CPU)
    assert AutoTokenizer.from_pretrained(lent).get_vocab() == tokenizer.get_vocab()
    assert AutoModel.from_pretrained(lent).embeddings.weight.shape == (len(tokenizer), 128)

    valid = tmp_path / "valid.txt"
    valid.write_text("\n".join(texts(15, seed=1)))
    settings = ON_CPU | {"training.max_steps": 20, "training.learning_rate": 0.01}
    results = hf_pretrain.pretrain(
        "embedding", tmp_path / "text.txt", further, valid=valid, start_from=start, settings=settings
    )
    assert results["training_loss"][-1][1] < results["training_loss"][0][1]
    assert results["metrics"]["recall_at_1"] >= results["metrics"]["initial_recall_at_1"]
    assert hf_pretrain.evaluate(further, valid)["metrics"]["loss"] == pytest.approx(results["metrics"]["loss"])


def test_a_model_that_training_ruins_is_returned_as_it_was(table, tmp_path):
    settings = ON_CPU | {"training.max_steps": 1, "training.learning_rate": 100}
    valid = iter(texts(15, seed=2))
    hf_pretrain.pretrain("embedding", iter(texts(30)), tmp_path, valid=valid, start_from=table[0], settings=settings)
    assert_same_weights(AutoModel.from_pretrained(tmp_path), AutoModel.from_pretrained(table[0]))


def test_a_few_dozen_texts_are_enough_and_one_is_not(tmp_path):
    hf_pretrain.pretrain("embedding", iter(texts(45)), tmp_path / "few", settings=ON_CPU)
    assert nearest_is_on_the_subject(tmp_path / "few") > 0.9
    hf_pretrain.pretrain("embedding", iter(texts(2)), tmp_path / "two", settings=ON_CPU)
    with pytest.raises(UserError, match="two or more"):
        hf_pretrain.pretrain("embedding", iter(texts(1)), tmp_path / "one", settings=ON_CPU)
