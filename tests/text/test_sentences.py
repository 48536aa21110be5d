"""Splitting paragraphs into sentences."""

import random

import pytest

from hf_pretrain.text.sentences import split_sentences

ENGLISH = [
    "It rained. ",
    "Did Dr. Watson mind? ",
    "Then\xa0J.\xa0Doe came.\xa0",
    "J. R. Smith paid $3.50 for it!  ",
    'She said "Go home." ',
    "The U.S. Army left (see fig. 2). ",
    "“Why?” he asked. ",
    "Visit example.org, e.g. on Monday. ",
    "1984 was long ago... ",
]
CHINESE = ["潮水退了。", "他问：“你去吗？”", "太好了！！", "增长了3.5%。", "我 喜欢 足球 。 ", "他 说 “ 好 。 ” "]


@pytest.mark.parametrize("known", [ENGLISH, CHINESE], ids=["english", "chinese"])
def test_sentences_joined_in_any_order_come_apart_again(known):
    rng = random.Random(0)
    for _ in range(300):
        sentences = rng.choices(known, k=rng.randint(1, 6))
        assert split_sentences("".join(sentences)) == sentences


def test_text_without_capitals_is_split_too():
    assert split_sentences("it rained . mr. smith left . why ?") == ["it rained . ", "mr. smith left . ", "why ?"]


def test_any_text_is_given_back_whole_with_no_empty_sentence():
    rng = random.Random(1)
    for _ in range(3000):
        text = "".join(rng.choices("aB1 ..!?。！”\"')(中\t", k=rng.randint(1, 30)))
        sentences = split_sentences(text)
        assert "".join(sentences) == text
        assert all(sentences)
        assert all(set(sentence) & set(".!?。！") for sentence in sentences[:-1])
