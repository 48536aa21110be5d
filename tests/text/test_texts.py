"""What is taken for one text."""

import json
import random
import textwrap

import pytest

from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.texts import whole_texts


def prose(sentences: int, subject: int) -> str:
    generator = random.Random(subject * 1000 + sentences)
    words = ["the", "of", "a", "went", "by", *(f"thing{subject}x{i}" for i in range(6))]
    return " ".join(" ".join(generator.choices(words, k=generator.randint(5, 14))) + "." for _ in range(sentences))


def texts_of(tmp_path, content: str, name: str = "text.txt") -> list[str]:
    (tmp_path / name).write_text(content, "utf-8")
    return list(whole_texts(Corpus(tmp_path / name)))


@pytest.mark.parametrize("blanks", [0, 1, 12])
def test_a_line_is_a_text_whatever_the_stray_blank_lines(tmp_path, blanks):
    lines = [prose(1 + i % 3, i % 7) for i in range(300)]
    strays = random.Random(0).sample(range(300), blanks)
    assert texts_of(tmp_path, "".join(line + "\n" * (1 + (i in strays)) for i, line in enumerate(lines))) == lines


@pytest.mark.parametrize("lines", [1, 3, 40])
@pytest.mark.parametrize("layout", ["{}\n\n", '<doc id="1">\n{}\n</doc>\n'])
def test_a_document_is_a_text(tmp_path, lines, layout):
    documents = ["\n".join(prose(1 + line % 5, subject) for line in range(lines)) for subject in range(30)]
    assert texts_of(tmp_path, "".join(map(layout.format, documents))) == documents


def test_a_row_is_a_text_and_so_is_a_file_among_many(tmp_path):
    texts = [f"{prose(2, i)}\n\n{prose(3, i)}" for i in range(10)]
    (tmp_path / "folder").mkdir()
    for i, text in enumerate(texts):
        (tmp_path / "folder" / f"{i}.txt").write_text(text)
    expected = [text.replace("\n\n", "\n") for text in texts]
    assert texts_of(tmp_path, "\n".join(json.dumps({"text": text}) for text in texts), "rows.jsonl") == expected
    assert list(whole_texts(Corpus(tmp_path / "folder"))) == expected


def test_wrapped_lines_are_joined_and_short_paragraphs_run_together(tmp_path):
    long = [prose(12, i) for i in range(20)]
    novel = "".join(f"Yes.\n\n{textwrap.fill(paragraph, 70)}\n\n" for paragraph in long)
    assert texts_of(tmp_path, novel) == [f"Yes. {paragraph}" for paragraph in long]


@pytest.mark.parametrize("sentences", [100, 3000])
def test_an_unbroken_text_is_cut_into_passages(tmp_path, sentences):
    passages = texts_of(tmp_path, prose(sentences, 0))
    assert " ".join(passages) == prose(sentences, 0)
    assert max(map(len, passages)) < 2000


def test_strings_that_end_in_a_blank_line_come_back_as_they_are():
    texts = ["Yes.", textwrap.fill(prose(300, 0), 70), "No.", prose(2000, 1)]
    assert list(whole_texts(Corpus(f"{text}\n\n" for text in texts))) == texts
