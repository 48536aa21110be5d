"""Turkish has two letters i, each with a capital of its own."""

from case_files import CASES, written

from hf_pretrain.hub.word_list import word_list_tokenizer
from hf_pretrain.text.chunks import Chunker
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.tokenizer import TokenizerSettings, learn_tokenizer


def test_a_learned_tokenizer_lower_cases_it_as_turkish_does(tmp_path):
    tokenizer = learn_tokenizer(Corpus(CASES / "turkish_corpus.txt"), TokenizerSettings(kind="word_first", min_count=2))
    assert tokenizer.tokenize("İçin için Işık ışık") == ["için", "için", "ışık", "ışık"]
    assert Chunker(tokenizer.backend_tokenizer)(["Irak"]).distinct.to_pylist() == ["Irak"]  # left to the tokenizer
    english = learn_tokenizer(Corpus(written(tmp_path, "a.txt", "It is it\n" * 5)), TokenizerSettings())
    assert english.tokenize("It") == ["it"]


def test_a_list_of_words_is_reached_from_its_capitals():
    words = [line.split()[0] for line in (CASES / "turkish_lower.vec").read_text("utf-8").splitlines()[1:]]
    assert word_list_tokenizer(words).tokenize("İstanbul İçin Işık IRAK Güzel") == words
