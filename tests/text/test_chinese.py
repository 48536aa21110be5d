"""Chinese, segmented or not, from the corpus to the tokenizer and back to text."""

import pytest
from transformers import AutoTokenizer

from hf_pretrain.messages import UserError
from hf_pretrain.pretraining.standalone import train_tokenizer
from hf_pretrain.runtime import chinese
from hf_pretrain.text.chunks import Chunker
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.store import encode_corpus

MANY = [chr(0x4E00 + i) for i in range(3000)]


def lines_of_many_characters():
    return ("".join(MANY[start : start + 30]) for start in range(0, len(MANY), 30))


@pytest.mark.parametrize(
    ("text", "characters", "unsegmented"),
    [("plain text", 0, False), ("café", 0, False), ("我 喜欢 足球", 5, False), ("我喜欢 new york 的足球，𠀀", 7, True)],
)
def test_the_census_counts_characters_and_sees_segmentation(text, characters, unsegmented):
    assert chinese.census(text) == (characters, characters / len(text), unsegmented)


def test_splitting_by_character_keeps_other_words_whole():
    chunked = Chunker(train_tokenizer(iter(["很快"])).backend_tokenizer)(["GPU很快， new york"])
    assert chunked.distinct.take(chunked.sequence).to_pylist() == ["gpu", "很", "快", "，", "new", "york"]


@pytest.mark.parametrize("kind", ["subword", "word_first"])
def test_three_thousand_characters_all_get_a_token(kind):
    settings = {"tokenizer.vocab_size": 5000, "tokenizer.kind": kind, "tokenizer.min_count": 1}
    tokenizer = train_tokenizer(lines_of_many_characters(), settings=settings)
    assert tokenizer.tokenize("".join(MANY)) == MANY
    assert len(tokenizer) <= 5000


def test_a_size_too_small_for_the_characters_is_refused_with_the_size_needed():
    with pytest.raises(UserError, match="3005 or more"):
        train_tokenizer(lines_of_many_characters(), settings={"tokenizer.vocab_size": 500})
    assert len(train_tokenizer(lines_of_many_characters(), settings={"tokenizer.vocab_size": 3005})) == 3005


@pytest.mark.parametrize("kind", ["subword", "word_first", "closed"])
def test_segmented_words_stay_whole_also_after_reloading(kind, tmp_path):
    tokenizer = train_tokenizer(iter(["我 喜欢 足球"] * 5), tmp_path, settings={"tokenizer.kind": kind})
    for each in (tokenizer, AutoTokenizer.from_pretrained(tmp_path)):
        assert each.tokenize("我 喜欢 足球") == ["我", "喜欢", "足球"]


def test_segmented_text_can_be_read_by_character():
    tokenizer = train_tokenizer(iter(["我 喜欢 足球"] * 5), settings={"tokenizer.chinese": "characters"})
    assert tokenizer.tokenize("我 喜欢 足球") == list("我喜欢足球")


def test_the_segmenter_is_recorded_and_used_for_the_store(tmp_path):
    lines = ["我喜欢足球。"] * 5
    train_tokenizer(iter(lines), tmp_path, settings={"tokenizer.segmenter": "jieba"})
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    store, _ = encode_corpus(Corpus(iter(lines)), tokenizer)
    assert tokenizer.convert_ids_to_tokens(store.tokens.tolist()) == ["我", "喜欢", "足球", "。"] * 5 + ["[SEP]"]


@pytest.mark.parametrize("text", ["潮水退了 new york", "他说：“潮水退了。”于是，1998年走了——真的！", "new york 的潮水"])
def test_decoding_puts_no_spaces_inside_chinese_and_keeps_those_in_english(text, tmp_path):
    train_tokenizer(iter([text] * 5), tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert tokenizer.decode(tokenizer.encode(text), skip_special_tokens=True) == text
