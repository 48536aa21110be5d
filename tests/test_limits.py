"""Other people's files: nothing in them is run, and what is absurdly large or deep is refused at once."""

import json
import random
import shutil
import tempfile
import tracemalloc
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from support import corpus_text, shrunk
from transformers import AutoModel

import hf_pretrain
from hf_pretrain import UserError
from hf_pretrain.data import decoding, records
from hf_pretrain.pretraining import glove
from hf_pretrain.pretraining.sentence_pairs import SentencePairs
from hf_pretrain.pretraining.word2vec import Lines
from hf_pretrain.text import chunks
from hf_pretrain.text import store as store_module
from hf_pretrain.text import tokenizer as tokenizer_module
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.store import encode_corpus
from hf_pretrain.training.batches import ShuffledBatches
from hf_pretrain.training.recipe import Recipe, find_recipe

LAUGHS = "model:\n  a: &a [x, x]\n" + "".join(
    f"  {b}: &{b} [*{a}, *{a}]\n" for a, b in zip("abcd", "bcde", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("model:\n  order: !!int five", "a value cannot be read"),
        ("model:\n  filters: " + "[" * 5000 + "]" * 5000, "nested more than 20 deep"),
        (LAUGHS, "an alias may stand for one value only"),
        ("# a comment\n" * 30_000, "over 256 KiB"),
    ],
    ids=["code", "tag", "depth", "aliases", "size"],
)
def test_a_recipe_is_only_data_of_a_modest_size(text, message, tmp_path):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        Recipe.load(tmp_path / "recipe.yaml")


def test_a_garbled_recipe_is_read_or_refused_in_a_line(tmp_path):
    rng, text, outcomes = random.Random(0), find_recipe("elmo-paper").read_text(), set()
    for _ in range(300):
        cut = rng.randrange(len(text))
        garbage = rng.choice([*"[]{}:&*!|>'\"#-?\t\n\0", "!!map ", "!!bool ", "<<: ", "? [a]\n", "1e999", "9" * 5000])
        (tmp_path / "recipe.yaml").write_text(text[:cut] + garbage + text[cut + rng.randrange(3) :])
        try:
            outcomes.add(type(Recipe.load(tmp_path / "recipe.yaml")))
        except UserError as error:
            outcomes.add(UserError)
            assert "\n" not in str(error)
    assert outcomes == {Recipe, UserError}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("deep.jsonl", '{"text": "a"}\n{"text": ' + "[" * 2000 + "]" * 2000 + "}", "line 2: .*nested"),
        ("number.json", '[{"text": "a", "id": ' + "9" * 4400 + "}]", "thousands of digits"),
        ("line.jsonl", '{"text": "a"}\n{"text": "' + "a" * 6000 + '"}', "line 2: too long for one record"),
        ("large.json", "[\n" + '{"text": "a"},\n' * 500 + "{}]", "Save it as JSON Lines"),
    ],
    ids=["depth", "digits", "line", "document"],
)
def test_json_beyond_the_limits_is_refused(name, text, message, tmp_path, monkeypatch):
    for module in (decoding, records):
        monkeypatch.setattr(module, "MOST_CHARACTERS", 5000)
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        list(Corpus(tmp_path / name))


@pytest.mark.parametrize(
    ("header", "message"), [("2 99999999", "limit is 65,536"), (f"{10**14} 2", "more than memory")]
)
def test_an_absurd_header_of_word_vectors_is_refused(header, message, tmp_path):
    (tmp_path / "vectors.txt").write_text(f"{header}\ncat 1 2\ndog 3 4\n")
    with pytest.raises(UserError, match=message):
        hf_pretrain.import_model(tmp_path / "vectors.txt", tmp_path / "out")


@pytest.mark.parametrize(
    ("recipe", "changes", "message"),
    [
        ("gpt", {"model.hidden_size": 2**20}, "needs at least .* GiB"),
        ("gpt", {"model.hidden_size": 2**40}, "needs at least"),
        ("elmo", {"model.num_hidden_layers": 10**9}, "limit is 1,000"),
        ("word2vec", {"model.negatives": 10**9}, "at most 1000"),
        ("glove", {"model.hidden_size": 10**5}, "kernels take"),
    ],
)
def test_a_model_that_cannot_fit_is_refused_before_the_text_is_read(recipe, changes, message, tmp_path):
    with pytest.raises(UserError, match=message):
        hf_pretrain.pretrain(recipe, tmp_path / "absent.txt", tmp_path / "run", settings=shrunk(recipe, changes))


@pytest.fixture
def theirs(pretrained, tmp_path):
    return shutil.copytree(pretrained("gpt"), tmp_path / "theirs")


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def test_a_checkpoint_that_cannot_fit_is_refused(theirs, corpus_file):
    edit_config(theirs, vocab_size=10**13)
    with pytest.raises(UserError, match="needs at least"):
        hf_pretrain.predict(theirs, corpus_file)


def test_pickled_weights_are_never_opened(theirs, corpus_file):
    torch.save(AutoModel.from_pretrained(theirs).state_dict(), theirs / "pytorch_model.bin")
    (theirs / "model.safetensors").unlink()
    with pytest.raises(UserError, match="only as a pickle"):
        hf_pretrain.predict(theirs, corpus_file)


def test_a_checkpoints_own_code_is_never_run(theirs, corpus_file, tmp_path):
    (theirs / "gpt.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    assert "embedding" in next(hf_pretrain.predict(theirs, iter(["cats"])))
    edit_config(theirs, model_type="someone_elses")
    with pytest.raises(UserError, match="custom code"):
        hf_pretrain.predict(theirs, corpus_file)
    assert not (tmp_path / "ran").exists()


def test_the_hub_token_is_written_nowhere(corpus_file, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    hf_pretrain.pretrain("gpt", corpus_file, tmp_path, settings=shrunk("gpt", {"training.save_steps": 2}))
    with pytest.raises(UserError) as refusal:
        hf_pretrain.pretrain("gpt", corpus_file, tmp_path, settings={"training.hub_token": "hf_secret"})
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert "hf_secret" not in f"{written}{capsys.readouterr()}{refusal.value}"


@pytest.mark.parametrize("line_end", ["\n", " "], ids=["lines", "one line"])
def test_memory_stays_level_as_the_corpus_grows(line_end, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_BLOCK_CHARACTERS", 1 << 15)
    monkeypatch.setattr(store_module, "_PART", 1 << 12)
    monkeypatch.setattr("hf_pretrain.text.encoder._BLOCKS_PER_GROUP", 2)
    monkeypatch.setattr("hf_pretrain.data.file.BLOCK_BYTES", 1 << 15)
    monkeypatch.setattr("hf_pretrain.text.vocabulary._SAMPLE_WORDS_PER_TOKEN", 2)
    peaks = []
    for copies in (1, 1, 8):  # the first warms up
        (path := tmp_path / f"{len(peaks)}.txt").write_text(
            corpus_text(1500, len(peaks)).replace("\n", line_end) * copies
        )
        tracemalloc.start()
        tokenizer = hf_pretrain.train_tokenizer(path)
        store, _ = encode_corpus(Corpus(path), tokenizer, hold_out=True)
        assert len(Lines(store, 16)) > len(store) / 20
        pairs = SentencePairs(store, 16, tokenizer)
        assert ShuffledBatches(pairs, hf_pretrain.MaskedLMCollator(tokenizer), 4, 0)[7]["tokens"]
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_indexes_built_in_parts_equal_those_built_whole(corpus_file, tmp_path, monkeypatch):
    tokenizer, found = hf_pretrain.train_tokenizer(corpus_file), []
    store, _ = encode_corpus(Corpus(corpus_file), tokenizer)
    for size in (7, 1 << 20):
        monkeypatch.setenv("HF_PRETRAIN_CACHE", str(tmp_path / str(size)))
        monkeypatch.setattr(store_module, "_PART", size)
        lines = [line["input_ids"].tolist() for line in Lines(store, 8)]
        found.append((lines, SentencePairs(store, 24, tokenizer).anchors.tolist()))
    assert found[0] == found[1]
    texts = tokenizer(corpus_file.read_text().split("\n"), add_special_tokens=False)["input_ids"]
    assert lines == [ids[start : start + 8] for ids in texts for start in range(0, len(ids), 8)]


def test_counts_that_spill_to_disk_are_the_same_counts(corpus_file, tmp_path, monkeypatch):
    store, _ = encode_corpus(Corpus(corpus_file), hf_pretrain.train_tokenizer(corpus_file))
    found, spilt = [], []
    monkeypatch.setattr(glove, "tempfile", watched := Mock(wraps=tempfile))
    for megabytes in (1024, 0.001):
        monkeypatch.setenv("HF_PRETRAIN_CACHE", str(tmp_path / str(megabytes)))
        found.append(np.concatenate(glove.Cooccurrences(store, 5, megabytes).stripes))
        spilt.append(watched.TemporaryFile.called)
    assert spilt == [False, True]
    assert np.array_equal(*found)


def test_endless_rare_words_are_forgotten_and_frequent_ones_keep_their_counts(corpus_file, monkeypatch):
    backend = hf_pretrain.train_tokenizer(corpus_file).backend_tokenizer
    monkeypatch.setattr(chunks, "_BLOCK_CHARACTERS", 500)
    monkeypatch.setattr(tokenizer_module, "_PENDING_CHUNKS", 100)
    monkeypatch.setattr(tokenizer_module, "_MOST_WORDS", 300)
    counts = tokenizer_module.count_words(Corpus(f"the id{n}" for n in range(2000)), backend, None)
    assert len(counts) <= 300
    assert counts["the"] == 2000
