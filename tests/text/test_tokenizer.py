"""Training, saving and extending the tokenizer."""

import itertools
import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from transformers import AutoTokenizer

import hf_pretrain
from hf_pretrain.messages import UserError
from hf_pretrain.pretraining.standalone import train_tokenizer
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.new_words import add_frequent_words
from hf_pretrain.text.tokenizer import TokenizerSettings, whole_words, with_template

KINDS = ["subword", "word_first", "closed"]

# Only the text layer is imported, without torch, so that five processes are quick to start.
LEARN = """
import sys, types
sys.modules["torch"], sys.modules["hf_pretrain"] = None, types.ModuleType("hf_pretrain")
sys.modules["hf_pretrain"].__path__ = [sys.argv[1]]
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.tokenizer import TokenizerSettings, learn_tokenizer
for kind in ("subword", "word_first"):
    learn_tokenizer(Corpus("../tied.txt"), TokenizerSettings(kind, 60, min_count=2)).save_pretrained(kind)
"""


def zipf_lines():
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghijkl", k=rng.randint(3, 9))) for _ in range(600)]
    return [" ".join(rng.choices(words, [1 / rank for rank in range(1, 601)], k=20)) for _ in range(200)]


def test_five_fresh_processes_write_the_same_files(tmp_path):
    words = ["".join(letters) for letters in itertools.permutations("abcde")]  # every count is tied
    (tmp_path / "tied.txt").write_text("\n".join(" ".join(words[i::30] + words[:2]) for i in range(30)))
    written = []
    for number in "12345":
        (folder := tmp_path / number).mkdir()
        environment = os.environ | {"PYTHONHASHSEED": number, "HF_PRETRAIN_CACHE": str(folder / "cache")}
        command = [sys.executable, "-c", LEARN, Path(hf_pretrain.__file__).parent]
        subprocess.run(command, cwd=folder, env=environment, check=True)
        written.append([path.read_bytes() for path in sorted(folder.glob("*/tokenizer*.json"))])
    assert len(written[0]) == 4
    assert written == written[:1] * 5


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("lowercase", [True, False])
def test_a_pair_keeps_its_special_tokens_segments_accents_and_offsets(kind, lowercase, tmp_path):
    pair, settings = ("GPU很快", "한국 café"), {"tokenizer.kind": kind, "tokenizer.lowercase": lowercase}
    for tokenizer in (
        train_tokenizer(iter(pair * 5), tmp_path, settings=settings),
        AutoTokenizer.from_pretrained(tmp_path),
    ):
        encoded = tokenizer(*pair, return_offsets_mapping=True)
        gpu = "gpu" if lowercase else "GPU"
        assert encoded.tokens() == ["[CLS]", gpu, "很", "快", "[SEP]", "한국", "café", "[SEP]"]
        assert encoded["token_type_ids"] == [0] * 5 + [1] * 3
        assert encoded["offset_mapping"][1:7] == [(0, 3), (3, 4), (4, 5), (0, 0), (0, 2), (3, 7)]
        assert tokenizer.tokenize("cafe\u0301") == ["café"]


@pytest.mark.parametrize("kind", ["word_first", "closed"])
def test_frequent_words_are_whole_and_in_order_and_rare_ones_fall_back(kind):
    counts = Counter(" ".join(zipf_lines()).split())
    tokenizer = train_tokenizer(iter(zipf_lines()), settings={"tokenizer.kind": kind, "tokenizer.min_count": 4})
    frequent = sorted((word for word in counts if counts[word] >= 4), key=lambda word: (-counts[word], word))
    assert list(whole_words(tokenizer)) == frequent == tokenizer.tokenize(" ".join(frequent))
    for word in [*(set(counts) - set(frequent)), "zyzzyva9"]:
        assert "".join(tokenizer.tokenize(word)).replace("##", "") == ("[UNK]" if kind == "closed" else word)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [30, 100, 450])
def test_the_vocabulary_fills_its_size_and_never_exceeds_it(kind, size):
    settings = {"tokenizer.kind": kind, "tokenizer.vocab_size": size, "tokenizer.min_count": 1}
    tokenizer = train_tokenizer(iter(zipf_lines()), settings=settings)
    assert 0.9 * size <= len(tokenizer) <= size
    assert sorted(tokenizer.get_vocab().values()) == list(range(len(tokenizer)))


def test_tokenised_text_can_keep_its_punctuation():
    settings = {"tokenizer.kind": "closed", "tokenizer.split_punctuation": False}
    tokenizer = train_tokenizer(iter(["do n't <unk> u.s."] * 5), settings=settings)
    assert tokenizer.tokenize("n't <unk> u.s.") == ["n't", "<unk>", "u.s."]


def test_a_text_to_be_continued_is_left_open(corpus_file):
    tokenizer = with_template(train_tokenizer(corpus_file), closes_text=False)
    assert tokenizer("the cats").tokens() == ["[CLS]", "the", "cats"]
    assert tokenizer("the", "cats").tokens() == ["[CLS]", "the", "[SEP]", "cats", "[SEP]"]


@pytest.mark.parametrize("kind", KINDS)
def test_added_words_take_new_ids_and_leave_the_old_ones(kind, corpus_file, tmp_path):
    tokenizer = train_tokenizer(corpus_file, settings={"tokenizer.kind": kind})
    before, pieces = tokenizer.get_vocab(), tokenizer(["zebras", "yaks"], add_special_tokens=False)["input_ids"]
    corpus = Corpus(iter(["the zebras zebras zebras yaks yaks gnus"] * 5))
    assert add_frequent_words(tokenizer, corpus, TokenizerSettings(add_words=2)) == pieces
    tokenizer.save_pretrained(tmp_path)
    loaded = AutoTokenizer.from_pretrained(tmp_path)
    assert loaded.get_vocab() == before | {"zebras": len(before), "yaks": len(before) + 1}
    assert loaded.tokenize("Zebras chase yaks") == ["zebras", "chase", "yaks"]
    assert list(whole_words(loaded))[-2:] == ["zebras", "yaks"]


def test_a_saved_tokenizer_is_replaced_only_when_asked(corpus_file, tmp_path):
    train_tokenizer(corpus_file, tmp_path)
    train_tokenizer(corpus_file, tmp_path)
    with pytest.raises(UserError, match="--overwrite"):
        train_tokenizer(iter(["yaks yaks"]), tmp_path)
    assert "cats" in AutoTokenizer.from_pretrained(tmp_path).get_vocab()
    train_tokenizer(iter(["yaks yaks"]), tmp_path, overwrite=True)
    assert "cats" not in AutoTokenizer.from_pretrained(tmp_path).get_vocab()


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("\u200b", {}, "no words"),
        ("all words differ", {"tokenizer.kind": "word_first"}, "tokenizer.min_count"),
        ("some text", {"tokenizer.vocab_size": 0}, "at least 1"),
        ("some text", {"model.hidden_size": 8}, "does not apply"),
    ],
)
def test_mistakes_are_named(text, settings, message):
    with pytest.raises(UserError, match=message):
        train_tokenizer(iter([text]), settings=settings)
