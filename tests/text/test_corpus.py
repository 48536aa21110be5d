import bz2
import gzip
import io
import lzma
import random
import sys
import tracemalloc

import datasets
import pytest

from hf_pretrain.messages import UserError
from hf_pretrain.text.corpus import MAX_PASSAGE_CHARACTERS, Boundary, Corpus

DOCUMENT, LINE, SENTENCE = Boundary.DOCUMENT, Boundary.LINE, Boundary.SENTENCE
TEXT = "Title\nFirst paragraph.\n \n\n第二篇文章。\n"
PASSAGES = [("Title", DOCUMENT), ("First paragraph.", LINE), ("第二篇文章。", DOCUMENT)]
DOCUMENTS = ["Title\n\nFirst paragraph.", "第二篇文章。"]


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def texts(corpus):
    return [passage.text for passage in corpus]


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_blank_lines_open_documents(write, compress):
    assert list(Corpus(write("text", compress(TEXT.encode())))) == PASSAGES


def test_folders_and_globs_are_read_in_order(write):
    for name in ["books/b.txt", "books/a/z.txt", "books/.notes", "books/.git/config"]:
        write(name, name)
    write("books/empty.txt", "")
    write("books/empty.csv", "")
    expected = [("books/a/z.txt", DOCUMENT), ("books/b.txt", DOCUMENT)]
    assert list(Corpus("books")) == list(Corpus("books/**")) == list(Corpus(["books/a", "books/b.*"])) == expected


def test_what_can_be_read_only_once_is_read_many_times(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(TEXT.encode()))))
    for source in ["-", "-", (line for line in TEXT.splitlines()), io.StringIO(TEXT)]:
        corpus = Corpus(source)
        assert list(corpus) == list(corpus) == PASSAGES


def test_given_lines_are_never_a_table():
    assert texts(Corpus(iter(["text\tlabel", "good\t1"]))) == ["text\tlabel", "good\t1"]


def test_a_generator_of_paths_means_files(write):
    assert list(Corpus(write("books/a.txt", TEXT).parent.glob("*.txt"))) == PASSAGES


@pytest.mark.parametrize("method", ["to_csv", "to_json", "to_parquet"])
def test_each_row_of_a_table_is_a_document(tmp_path, capsys, method):
    path = tmp_path / f"rows.{method.removeprefix('to_')}"
    getattr(datasets.Dataset.from_dict({"id": [1, 2], "Content": DOCUMENTS}), method)(path)
    corpus = Corpus(path)
    assert list(corpus) == list(corpus) == PASSAGES
    assert capsys.readouterr().err.count("text from column Content") == 1


def test_datasets(tmp_path):
    rows = datasets.Dataset.from_dict({"text": DOCUMENTS})
    lines = datasets.Dataset.from_dict({"text": TEXT.splitlines(keepends=True)})
    rows.save_to_disk(tmp_path / "saved")
    stream = rows.to_iterable_dataset()
    for source in [rows, lines, stream, stream.map(dict), rows.with_format("numpy"), tmp_path / "saved"]:
        assert list(Corpus(source)) == PASSAGES
    assert Corpus(rows).fingerprint == Corpus(lines).fingerprint != Corpus(rows.select([0])).fingerprint


def test_an_unclear_text_column_must_be_named(write):
    path = write("pairs.csv", "english,french\nthe black cat,le chat noir\na dog,un chien\n")
    with pytest.raises(UserError, match=r"data\.text_column"):
        list(Corpus(path))
    with pytest.raises(UserError, match="Did you mean french"):
        list(Corpus(write("named.csv", "text,french\nthe cat,le chat\n"), text_column="frnech"))
    assert texts(Corpus(path, text_column="french")) == ["le chat noir", "un chien"]


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("owner/books", ("owner/books", None, "train")),
        ("owner/books:raw-v1", ("owner/books", "raw-v1", "train")),
        ("owner/books::test", ("owner/books", None, "test")),
    ],
)
def test_hub_ids(write, monkeypatch, name, call):
    hub = {call: datasets.Dataset.from_dict({"text": DOCUMENTS})}
    monkeypatch.setattr(datasets, "load_dataset", lambda path, config, split, revision: hub[path, config, split])
    corpus = Corpus(name)
    assert (corpus.name, list(corpus)) == (name, PASSAGES)
    with pytest.raises(UserError, match=r"owner/other: no such file or folder, and .* Hub dataset"):
        Corpus("owner/other")


@pytest.mark.parametrize(
    ("source", "hint"),
    [
        ("books/novle.txt", "Did you mean books/novel.txt?"),
        ("books/poems", "no such file or folder."),
        ("boks/novel.txt", "no such file or folder."),
        ("books/*.csv", "no such file or folder."),
        (["This is a sentence. " * 50], "pass iter(lines)."),
    ],
)
def test_a_mistyped_path_is_neither_text_nor_a_hub_id(write, monkeypatch, source, hint):
    monkeypatch.delattr(datasets, "load_dataset")
    write("books/novel.txt", TEXT)
    with pytest.raises(UserError, match="no such file") as error:
        Corpus(source)
    assert str(error.value).endswith(hint)


@pytest.mark.parametrize(
    ("source", "remedy"),
    [({"train": ["text"]}, "Give paths"), (7, "Give paths"), (iter([["a", "b"]]), "join"), ([["a", "b"]], "join")],
)
def test_other_objects_are_not_taken_for_text(source, remedy):
    with pytest.raises(UserError, match=remedy):
        Corpus(source)


def test_an_empty_corpus_is_refused(write):
    for source in [write("blank.txt", " \n\n"), write("header.csv", "text,label\n"), iter([]), []]:
        with pytest.raises(UserError, match="empty"):
            iter(Corpus(source))


def test_a_bad_file_is_named_before_the_first_passage(write):
    write("books/a.txt", TEXT)
    write("books/z.txt", b"fine\n\x81\xff\xfe broken")
    with pytest.raises(UserError, match=r"z\.txt, line 2.*data\.encoding"):
        iter(Corpus("books"))


@pytest.mark.parametrize("seed", range(12))
def test_long_lines_are_cut_between_words_and_lose_nothing(seed):
    rng = random.Random(seed)
    words = rng.choice([["river ", "bank. ", "a "], ["river ", "bank "], ["足球", "比赛。"]])
    length = MAX_PASSAGE_CHARACTERS * rng.randint(1, 3) + rng.randint(-2, 2)
    line = "".join(rng.choices(words, k=length))[:length].strip()
    *pieces, last = Corpus(iter([line + " " * rng.choice([0, MAX_PASSAGE_CHARACTERS]), "next"]))
    assert (" " if " " in line else "").join(piece.text for piece in pieces) == line
    assert [piece.boundary for piece in pieces] == [DOCUMENT] + [SENTENCE] * (len(pieces) - 1)
    assert last == ("next", LINE)


def test_a_huge_line_is_never_held_whole(write):
    corpus = Corpus(write("one_line.txt", b"word " * 4_000_000))
    tracemalloc.start()
    words = sum(passage.text.count("word") for passage in corpus)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert words == 4_000_000
    assert peak < 8_000_000


def test_the_fingerprint_follows_content_and_settings_but_not_place(write):
    first = Corpus(write("here/a.txt", TEXT))
    assert first.name == "a.txt"
    assert first.fingerprint == Corpus(write("there/b.txt", TEXT)).fingerprint
    assert first.fingerprint != Corpus(write("there/b.txt", TEXT.lower())).fingerprint
    assert first.fingerprint != Corpus("here/a.txt", text_column="2").fingerprint


def test_records_without_the_text_are_counted_once(write, capsys):
    corpus = Corpus(write("a.jsonl", '{"text": "One."}\n{"body": "Two."}\n{"text": ""}\n'))
    assert [passage.text for passage in (*corpus, *corpus)] == ["One.", "One."]
    assert capsys.readouterr().err.count("have no text: 1 (the first is") == 1
