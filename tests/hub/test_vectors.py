"""Files of word vectors, in and out, held to gensim."""

import gzip

import numpy as np
import pytest
import torch
from gensim.models import KeyedVectors
from support import shrunk
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from hf_pretrain.data.file import File
from hf_pretrain.data.vectors import read_vectors
from hf_pretrain.hub.exporting import export_model
from hf_pretrain.hub.importing import import_model
from hf_pretrain.hub.word_list import word_list_tokenizer
from hf_pretrain.messages import UserError
from hf_pretrain.models import FAMILIES
from hf_pretrain.pretraining.run import pretrain

AWKWARD = [
    "</s>",
    "the",
    "The",
    "n't",
    "said.",
    "足球",
    "<unk>",
    "a\xa0b",
    "\xa0",
    "[UNK]",
    "[SEP]s",
    "##ing",
    "42",
    "x₂",
]
TABLES = ("embeddings.weight", "context_embeddings.weight")
GENSIM_OPTIONS = {"word2vec": {}, "word2vec-binary": {"binary": True}, "glove": {"no_header": True}}


@torch.no_grad()
def embed(checkpoint, words):
    """Each word's vector as a user gets it, from the tokenizer and the model."""
    ids = AutoTokenizer.from_pretrained(checkpoint)(words, add_special_tokens=False).input_ids
    assert [word for word, tokens in zip(words, ids, strict=True) if len(tokens) != 1] == []
    return AutoModel.from_pretrained(checkpoint)(torch.tensor(ids)).last_hidden_state[:, 0].numpy()


def read(tmp_path, content, **options):
    (tmp_path / "vectors").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_vectors(File(tmp_path / "vectors", "vectors"), **options)


def binary(*rows):
    return b"".join(word + b" " + np.array(vector, "<f4").tobytes() for word, vector in rows)


@pytest.mark.parametrize("suffix", [".vec", ".gz"])
@pytest.mark.parametrize("format", GENSIM_OPTIONS)
def test_awkward_words_come_in_and_go_out(format, suffix, tmp_path, run_card):
    original = KeyedVectors(7)
    original.add_vectors(AWKWARD, np.random.default_rng(0).normal(size=(len(AWKWARD), 7)).astype("f4") ** 5)
    original.save_word2vec_format(tmp_path / f"in{suffix}", binary="binary" in format, write_header=format != "glove")
    imported = import_model(tmp_path / f"in{suffix}", tmp_path / "imported")
    np.testing.assert_array_equal(embed(imported, AWKWARD), original.vectors)
    assert run_card(imported).tags[1] == format.removesuffix("-binary")

    exported = export_model(imported, format, tmp_path / f"out{suffix}")
    again = KeyedVectors.load_word2vec_format(exported, **GENSIM_OPTIONS[format])
    assert again.index_to_key == AWKWARD
    np.testing.assert_array_equal(again.vectors, original.vectors)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_exports_its_words_by_frequency(family, pretrained, tmp_path):
    exported = KeyedVectors.load_word2vec_format(export_model(pretrained(family), "word2vec", tmp_path / "out.txt"))
    assert set(exported.index_to_key[:2]) == {"the", "."}
    assert len(exported) == 32  # thirty topic words besides, and no pieces
    word = AutoTokenizer.from_pretrained(pretrained(family)).convert_tokens_to_ids("honey")
    tables = [w for name, w in AutoModel.from_pretrained(pretrained(family)).state_dict().items() if name in TABLES]
    np.testing.assert_array_equal(exported["honey"], sum(table[word] for table in tables))


def test_the_published_files_give_gensims_values(real_data, tmp_path):
    for path in sorted((real_data / "vector_formats").iterdir()):
        encoding = "cp1252" if path.name.startswith("pang_lee") else "utf-8"
        options = {"binary": path.suffix == ".bin", "no_header": "glove" in path.name, "encoding": encoding}
        expected = KeyedVectors.load_word2vec_format(path, **options)
        imported = import_model(path, tmp_path / path.name)
        np.testing.assert_array_equal(embed(imported, expected.index_to_key), expected.vectors, path.name)


@pytest.mark.parametrize(
    ("words", "text", "tokens"),
    [
        ("the cat , do n't u.s. 's", "The cat's zebra, (U.S.) don't", "the cat 's [UNK] , [UNK] u.s. [UNK] do n't"),
        ("The the said said. . e-mail e mails -", "The the said. e-mails", "The the said. e - mails"),
        ("the <UNK> N", "THE N <UNK> n", "the N <UNK> [UNK]"),
        ("足球 足球队 我 喜欢 队 。", "我喜欢足球。足球队 足球 队", "我 喜欢 足球 。 足球队 足球 队"),
        ("the rapist", "therapist", "[UNK]"),
    ],
)
def test_ordinary_sentences_are_cut_into_listed_words(words, text, tokens):
    tokenizer = word_list_tokenizer(words.split())
    assert tokenizer.convert_ids_to_tokens(tokenizer(text).input_ids) == ["[CLS]", *tokens.split(), "[SEP]"]


@pytest.mark.parametrize(
    "content",
    [
        "2 2\ncafé 1 -2.5\n7 3e-1 4\n",
        "café\t1\t-2.5\r\n\r\n7\t0.3\t4\t\r\n",
        "\ufeff2 2\ncafé  1  -2.5 \n7 .3 +4",
        "2 2\ncafé 1 -2.5\n7 0.3 4\n".encode("utf-16"),
        "2 2\ncafé 1 -2.5\n7 0.3 4\n".encode("cp1252"),
        "café 1 -2.5\n7 0.3 4\ncafé 9 9\n",
        b"2 2\n" + binary(("café".encode(), [1, -2.5]), (b"7", [0.3, 4])),
        gzip.compress(b"2 2\n" + binary(("café".encode("cp1252"), [1, -2.5]), (b"\n7", [0.3, 4])) + b"\n", mtime=0),
    ],
)
def test_each_way_of_writing_a_file_reads_the_same(content, tmp_path):
    vectors = read(tmp_path, content)
    assert vectors.words == ["café", "7"]
    np.testing.assert_array_equal(vectors.values, np.array([[1, -2.5], [0.3, 4]], "f4"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("Some notes on vectors\n", "line 1: expected `count width`"),
        ("0.5 1 2\n-1.5 3 4\n", "Start each line with its word"),
        ("a 1 2\nb 1\n", "line 2: expected a word and 2 numbers, but found 1"),
        ("a 1 2\nb 1 2 3\n", "line 2: expected a word and 2 numbers, but found 3"),
        ("a 1 2\nb 1,5 2\n", "line 2: '1,5' is not a number"),
        ("a 1,5 2\nb 1,5 2\n", "line 1: '1,5' is not a number"),
        ("a 1 2\nb 1e99 nan\n", "the vector of 'b' is not finite"),
        ("3 2\na 1 2\nb 1 2\n", "promises 3 words on its first line, but holds 2"),
        ("1 2\na 1 2\nb 1 2\n", "promises 1 words on its first line, but holds 2"),
        (b"2 2\n" + binary((b"a", [1, 2]), (b"b", [3, 4]))[:-1], "ends in the middle of a vector"),
        (gzip.compress(b"a 1 2\nb 3 4\n", mtime=0)[:-6], "damaged or incomplete"),
        ((793712314).to_bytes(4, "little") + bytes(99), r"Import the \.vec file"),
    ],
)
def test_a_faulty_file_is_refused(content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content)


def test_a_word_with_a_space_comes_in_but_is_not_written(tmp_path):
    (tmp_path / "in.txt").write_text("a 1 2\nNew York 3 4\n")
    imported = import_model(tmp_path / "in.txt", tmp_path / "imported")
    assert embed(imported, ["New York"]).tolist() == [[3, 4]]
    (tmp_path / "out.txt").write_text("earlier")
    with pytest.raises(UserError, match="'New York' cannot be written"):
        export_model(imported, "glove", tmp_path / "out.txt", overwrite=True)
    assert (tmp_path / "out.txt").read_text() == "earlier"


def test_settings_are_used_or_refused(tmp_path):
    (tmp_path / "in.txt").write_bytes("3 2\nкот 1 2\nпёс 3 4\nёж 5 6\n".encode("koi8-r"))
    settings = {"data.encoding": "koi8-r", "tokenizer.vocab_size": "2", "model.model_type": "hfp_glove"}
    imported = import_model(tmp_path / "in.txt", tmp_path / "imported", settings=settings)
    assert embed(imported, ["кот", "пёс", "ёж"]).tolist() == [[1, 2], [3, 4], [0, 0]]
    assert AutoModel.from_pretrained(imported).config.model_type == "hfp_glove"
    with pytest.raises(UserError, match=r"Did you mean data\.encoding"):
        import_model(tmp_path / "in.txt", tmp_path / "other", settings={"data.encodng": "koi8-r"})


@pytest.mark.parametrize(("family", "format"), [("word2vec", "word2vec-binary"), ("glove", "glove")])
def test_imported_vectors_train_on_and_take_a_head(family, format, pretrained, corpus_file, tmp_path):
    imported = import_model(export_model(pretrained(family), format, tmp_path / "vectors"), tmp_path / "imported")
    results = pretrain(family, corpus_file, tmp_path / "more", start_from=imported, settings=shrunk(family))
    assert results["metrics"]["loss"] > 0
    before, after = embed(imported, ["cats"]), embed(tmp_path / "more", ["cats"])
    assert 0 < np.linalg.norm(after - before) < np.linalg.norm(before)
    batch = AutoTokenizer.from_pretrained(imported)(["The cats.", "Owls"], padding=True, return_tensors="pt")
    assert AutoModelForSequenceClassification.from_pretrained(imported)(**batch).logits.shape == (2, 2)
