"""The token store against the tokenizer called on the same text."""

import pickle
import random
from collections import Counter

import numpy as np
import pytest
from support import SEP, UNK, corpus_text, tiny_config, tokenizer_for
from tokenizers import ByteLevelBPETokenizer, Tokenizer
from transformers import PreTrainedTokenizerFast

from hf_pretrain.pretraining.standalone import train_tokenizer
from hf_pretrain.text import chunks, encoder
from hf_pretrain.text import store as store_module
from hf_pretrain.text import tokenizer as tokenizer_module
from hf_pretrain.text.corpus import Boundary, Corpus
from hf_pretrain.text.store import encode_corpus

PIECES = [
    *("the", "Cats", "chase", "mice", "un", "believ", "able", "n't", "Dr.", "3.5", "##", "a_b", "<", "\x00", "\u0338"),
    *("é", "e\u0301", "İ", "ΟΔΟΣ", "한국", "足球", "我"),
    *'😀.!?。，"”\u200b\ufffd',
]
GAPS = [" "] * 8 + [""] * 6 + ["\t", "\xa0", "\u3000", "\x0c", "\x1f", "\x85", "\u2028"]


def random_documents(rng, count):
    def line():
        return "".join(rng.choice(PIECES) + rng.choice(GAPS) for _ in range(rng.randint(1, 25)))

    return [[line() for _ in range(rng.randint(1, 4))] for _ in range(count)]


def corpus_of(documents):
    return Corpus(line for document in documents for line in [*document, ""])


def tokens_of(store, tokenizer):
    return tokenizer.convert_ids_to_tokens(store.tokens.tolist())


@pytest.mark.parametrize("kind", ["subword", "word_first", "closed"])
@pytest.mark.parametrize("chinese", ["characters", "words"])
@pytest.mark.parametrize("split_punctuation", [True, False])
def test_the_store_holds_what_the_tokenizer_gives(kind, chinese, split_punctuation, monkeypatch):
    monkeypatch.setattr(chunks, "_BLOCK_CHARACTERS", 300)
    monkeypatch.setattr(encoder, "_CACHED_BYTES", 20_000)
    rng = random.Random(f"{kind}{chinese}{split_punctuation}")
    settings = tokenizer_module.TokenizerSettings(kind, chinese=chinese, split_punctuation=split_punctuation)
    tokenizer = tokenizer_module.learn_tokenizer(corpus_of(random_documents(rng, 20)), settings)
    documents = random_documents(rng, 80)

    tokens, starts = [], {}
    for document in documents:
        lines = [ids for ids in tokenizer(document, add_special_tokens=False)["input_ids"] if ids]
        for number, ids in enumerate([*lines, [SEP]] if lines else []):
            starts[len(tokens)] = Boundary.LINE if number else Boundary.DOCUMENT
            tokens += ids

    store, _ = encode_corpus(corpus_of(documents), tokenizer)
    assert store.tokens.tolist() == tokens
    assert {i: opens for i, opens in enumerate(store.boundaries.tolist()) if opens >= Boundary.LINE} == starts
    assert store.counts.tolist() == np.bincount(tokens, minlength=len(tokenizer)).tolist()


@pytest.mark.parametrize("lowercase", [True, False])
def test_words_are_counted_as_the_tokenizer_sees_them(lowercase, monkeypatch):
    monkeypatch.setattr(chunks, "_BLOCK_CHARACTERS", 300)
    monkeypatch.setattr(tokenizer_module, "_PENDING_CHUNKS", 200)
    lines = [line for document in random_documents(random.Random(0), 80) for line in document]
    backend = train_tokenizer(iter(lines), settings={"tokenizer.lowercase": lowercase}).backend_tokenizer
    normal = backend.normalizer.normalize_str("\n".join(lines))
    expected = Counter(word for word, _ in backend.pre_tokenizer.pre_tokenize_str(normal))
    assert tokenizer_module.count_words(Corpus(iter(lines)), backend, None) == expected


def test_a_token_that_the_user_added_is_not_cut_at_its_punctuation(corpus_file):
    tokenizer = train_tokenizer(corpus_file)
    tokenizer.add_tokens(["c++"])
    assert tokens_of(encode_corpus(Corpus(iter(["Cats, C++."])), tokenizer)[0], tokenizer)[:4] == [
        "cats",
        ",",
        "c++",
        ".",
    ]


def test_words_sentences_lines_and_documents_are_marked(corpus_file):
    tokenizer = train_tokenizer(corpus_file)
    store, _ = encode_corpus(corpus_of([["The catsx chase. Dogs", "bury"], ["\u200b", "mice"]]), tokenizer)
    marked = [f"{token}/{opens}" for token, opens in zip(tokens_of(store, tokenizer), store.boundaries, strict=True)]
    assert " ".join(marked) == "the/4 cats/1 ##x/0 chase/1 ./1 dogs/2 bury/3 [SEP]/3 mice/4 [SEP]/3"
    assert (store.words, store.bytes) == (6, len("The catsx chase. Dogs\nbury\nmice\n"))


@pytest.mark.parametrize(
    ("text", "opens"), [("我 喜欢 足球", [4, 1, 0, 1, 0, 3]), ("我喜欢。足球", [4, 1, 1, 1, 2, 1, 3])]
)
def test_chinese_read_by_character_keeps_the_words_that_the_text_marked(text, opens):
    tokenizer = train_tokenizer(iter(["我喜欢足球。"]))
    assert encode_corpus(Corpus(iter([text])), tokenizer)[0].boundaries.tolist() == opens


def test_a_special_token_in_the_corpus_is_only_text(corpus_file):
    tokenizer = train_tokenizer(corpus_file)
    store, _ = encode_corpus(Corpus(iter(["cats [MASK] mice [SEP]"])), tokenizer)
    assert tokens_of(store, tokenizer) == [*tokenizer.tokenize("cats [ mask ] mice [ sep ]"), "[SEP]"]


def sentences_of(store):
    sentences = np.split(store.tokens, np.flatnonzero(store.boundaries >= Boundary.SENTENCE)[1:])
    return Counter(tuple(sentence.tolist()) for sentence in sentences if sentence[0] != SEP)


@pytest.mark.parametrize("between_documents", ["\n\n", " "], ids=["documents", "one line"])
def test_the_kept_and_the_held_out_text_are_the_whole_text(between_documents):
    numbered = [f"Part {n} of {text}" for n, text in enumerate(corpus_text(700).replace(".\nT", ". T").split("\n\n"))]
    corpus = Corpus(iter(between_documents.join(numbered).splitlines()))
    tokenizer = tokenizer_module.learn_tokenizer(corpus, tokenizer_module.TokenizerSettings())
    (whole, nothing), (kept, held) = (encode_corpus(corpus, tokenizer, hold_out) for hold_out in (False, True))
    assert nothing is None
    assert sentences_of(kept) + sentences_of(held) == sentences_of(whole)
    assert (kept.words + held.words, kept.bytes + held.bytes) == (whole.words, whole.bytes)
    assert 0.02 < len(held) / len(whole) < 0.05
    for store in (kept, held):  # a gap in the text ends a document, so nothing reads across it
        documents = np.flatnonzero(store.boundaries == Boundary.DOCUMENT)
        assert documents.tolist() == [0, *(np.flatnonzero(store.tokens == SEP)[:-1] + 1)]
        assert len(documents) >= 4


def test_nothing_is_held_out_of_a_tiny_text(corpus_file):
    kept, held = encode_corpus(Corpus(iter(corpus_text(20).splitlines())), train_tokenizer(corpus_file), hold_out=True)
    assert (len(kept), held) == (20 * 46, None)


def test_a_store_is_reused_until_the_text_or_the_tokenizer_changes(corpus_file, tmp_path, monkeypatch):
    tokenizer, path = train_tokenizer(corpus_file), tmp_path / "text.txt"
    path.write_text("The cats chase")
    first = encode_corpus(Corpus(path), tokenizer)[0]
    with monkeypatch.context() as patch:
        patch.delattr(store_module, "Encoder")
        assert encode_corpus(Corpus(path), tokenizer)[0].folder == first.folder
    cased = train_tokenizer(corpus_file, settings={"tokenizer.lowercase": False})
    assert tokens_of(encode_corpus(Corpus(path), cased)[0], cased) == ["The", "cats", "chase", "[SEP]"]
    path.write_text("The dogs chase")
    assert tokens_of(encode_corpus(Corpus(path), tokenizer)[0], tokenizer) == ["the", "dogs", "chase", "[SEP]"]


def test_an_interrupted_encoding_leaves_nothing_to_reuse(corpus_file, tmp_path, monkeypatch):
    def interrupt(self):
        raise KeyboardInterrupt

    tokenizer = train_tokenizer(corpus_file)
    monkeypatch.setenv("HF_PRETRAIN_CACHE", str(tmp_path))
    monkeypatch.setattr(encoder.Encoder, "unknown_words", interrupt)
    with pytest.raises(KeyboardInterrupt):
        encode_corpus(Corpus(corpus_file), tokenizer)
    assert [path.name for path in tmp_path.iterdir()] == [".locks"]


def test_a_store_travels_to_a_worker_by_name(corpus_file):
    store, _ = encode_corpus(Corpus(corpus_file), train_tokenizer(corpus_file))
    assert len(pickle.dumps(store)) < 1000
    assert np.array_equal(pickle.loads(pickle.dumps(store)).tokens, store.tokens)


def test_unknown_words_are_kept_for_a_tokenizer_that_spells(corpus_file):
    tokenizer = tokenizer_for(tiny_config("elmo-characters"), corpus_file)
    store, _ = encode_corpus(Corpus(iter(["Yaks chase gnus, yaks"])), tokenizer)
    words = [*tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))), *store.unknown_words]
    assert [words[i] for i in store.tokens] == ["yaks", "chase", "gnus", ",", "yaks", "[SEP]"]
    assert store.counts[UNK] == 4


def test_a_byte_pair_tokenizer_keeps_the_spaces_and_line_ends():
    lines, learner = ["The cats  chase. 足球 mice", "Dogs bury bones."], ByteLevelBPETokenizer()
    learner.train_from_iterator(lines * 2, vocab_size=280, special_tokens=["<end>"], show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(learner.to_str()), eos_token="<end>")
    store, _ = encode_corpus(Corpus(iter(lines)), tokenizer)
    assert store.tokens.tolist() == tokenizer.encode("\n".join([*lines, "<end>"]))
    assert store.words == 8


def test_text_is_read_once_for_its_tokenizer_and_its_store(monkeypatch, tmp_path):
    monkeypatch.setattr(chunks, "_BLOCK_CHARACTERS", 300)
    documents, readings, map_blocks = random_documents(random.Random(5), 80), [], chunks.map_blocks
    monkeypatch.setattr(chunks, "map_blocks", lambda *arguments: readings.append(1) or map_blocks(*arguments))
    corpus = corpus_of(documents)
    tokenizer = tokenizer_module.learn_tokenizer(corpus, tokenizer_module.TokenizerSettings(chinese="characters"))
    replayed, _ = encode_corpus(corpus, tokenizer)
    assert len(readings) == 1
    monkeypatch.setenv("HF_PRETRAIN_CACHE", str(tmp_path))
    read_again, _ = encode_corpus(corpus_of(documents), tokenizer)
    assert len(readings) == 2
    assert (replayed.tokens.tolist(), replayed.boundaries.tolist()) == (
        read_again.tokens.tolist(),
        read_again.boundaries.tolist(),
    )
