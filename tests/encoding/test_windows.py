"""Long inputs are covered whole, and labels and answers land where they belong. A stand-in model knows the truth."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer, GPT2Tokenizer

import hf_pretrain
from hf_pretrain.data.readers.examples import Answer, Question, TaggedSentence
from hf_pretrain.encoding.kinds import TASKS
from hf_pretrain.encoding.network import Network
from hf_pretrain.models.base import IGNORED
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.tagging import Tagging

WORDS = ["the", "cats", "chase", "mice", "catsmice", "dogs,", "(bury)", "bones"]


@pytest.fixture(scope="module", params=["bert", "gpt", "byte pairs"])
def tokenizer(request, pretrained):
    if request.param != "byte pairs":
        return AutoTokenizer.from_pretrained(pretrained(request.param))
    return GPT2Tokenizer().train_new_from_iterator([" ".join([*WORDS, "owls"])], 300, show_progress=False)


def network_of(kind, tokenizer, classes=("LABEL_0", "LABEL_1"), rows=None, **settings):
    """Its task is learned from `rows`, if there are any."""
    kind, settings = TASKS[kind], TaskSettings(**settings)
    task = kind.task.learn(settings, rows) if rows else kind.task(settings, classes)
    return Network(task, kind.codec(task.settings, tokenizer, hf_pretrain.HfpBertConfig()), TagsOwls(tokenizer))


class TagsOwls(torch.nn.Module):
    device = torch.device("cpu")

    def __init__(self, tokenizer):
        super().__init__()
        self.owl = tokenizer(" owls", add_special_tokens=False)["input_ids"][0]

    def forward(self, input_ids, **_):
        return SimpleNamespace(logits=torch.stack([input_ids == self.owl, input_ids != self.owl], -1).float())


def test_each_of_300_words_gets_its_own_tag_at_length_64(tokenizer):
    words = random.Random(0).choices(WORDS, k=300)
    words[100], words[290] = "\u200b", "owls"
    row = TaggedSentence(words, ["B-BIRD" if word == "owls" else "O" for word in words], "here")
    network = network_of("tagging", tokenizer, rows=[row], max_length=64)

    windows = network.codec.examples(network.task, [row])[0]
    assert max(len(window["input_ids"]) for window in windows) == 64
    labels, ids = (np.concatenate([window[name] for window in windows]) for name in ("labels", "input_ids"))
    assert [network.task.classes[label] for label in labels[labels != IGNORED]] == row.tags
    assert tokenizer.decode(ids[labels == network.task.classes.index("B-BIRD")]).strip() == "owls"

    assert network.predict([row])[0]["tags"] == row.tags
    report = network.evaluate([row])
    assert report["metrics"]["recall"] == 1
    assert "may start with I-" in report["note"]


def test_tags_in_another_scheme_than_the_models_score_the_same(tokenizer):
    network = network_of("tagging", tokenizer, ["B-BIRD", "O"])
    for tag in ("I-BIRD", "S-bird"):
        assert network.evaluate([TaggedSentence(["the", "owls"], ["O", tag], "")])["metrics"]["f1"] == 1
    with pytest.raises(hf_pretrain.UserError, match="label_map"):
        network.evaluate([TaggedSentence(["the"] * 50 + ["owls"], ["O"] * 50 + ["B-FOWL"], "")])


def test_a_tag_that_breaks_the_scheme_is_named():
    row = TaggedSentence(list("abcd"), ["B-X", "I-X", "0", "O"], "tags.conll, line 7")
    with pytest.raises(hf_pretrain.UserError, match="line 7: the tag 0"):
        Tagging.learn(TaskSettings(), [row])


def gold_answers(network, rows):
    """What is predicted from logits that point where the training labels do."""
    logits = []
    for features in network.codec.examples(network.task, rows)[0]:
        values = np.zeros((len(features["input_ids"]), 2))
        values[features["start_positions"], 0] = values[features["end_positions"], 1] = 9
        logits.append(values)
    [inputs] = network.codec.inputs(rows)
    return network.task.decode(rows, network.codec.by_row(network.task, rows, [(inputs.places, logits)]))


@pytest.mark.parametrize("seed", range(5))
def test_gold_logits_recover_the_answer_wherever_it_is(tokenizer, seed):
    rng, rows = random.Random(seed), []
    for place in (0, rng.randrange(200), 200):
        words = rng.choices(WORDS, k=200)
        before = "".join(word + rng.choice([" ", "  ", "\n"]) for word in words[:place])
        context = " " + before + " ".join(["owls hunt", *words[place:]])
        question = " ".join(rng.choices(WORDS, k=rng.choice([3, 500])))
        rows.append(Question(question, context, [Answer("owls hunt", len(before) + 1)], ""))
    network = network_of("qa", tokenizer, max_length=64)
    for row, answer in zip(rows, gold_answers(network, rows), strict=True):
        assert (answer["answer"], answer["start"]) == ("owls hunt", row.answers[0].start)
        assert row.context[answer["start"] : answer["end"]] == "owls hunt"


def test_no_answer_is_given_only_when_every_window_says_so(pretrained):
    context = "the cats chase mice " * 40 + "owls"
    rows = [Question("who", context, answers, "") for answers in ([], [Answer("owls", len(context) - 4)])]
    network = network_of("qa", AutoTokenizer.from_pretrained(pretrained("bert")), rows=rows, max_length=32)
    assert [answer["answer"] for answer in gold_answers(network, rows)] == ["", "owls"]


def test_answers_refer_to_the_passage_as_given_when_a_segmenter_adds_spaces():
    context = "他 毕业于北京大学，后来喜欢足球。"
    tokenizer = hf_pretrain.train_tokenizer(iter([context] * 5), settings={"tokenizer.segmenter": "jieba"})
    assert "足球" in tokenizer.get_vocab()
    rows = [Question("哪里？", context, [Answer(text, context.index(text))], "") for text in ("北京大学", "足球")]
    answers = gold_answers(network_of("qa", tokenizer), rows)
    assert [(answer["answer"], answer["start"]) for answer in answers] == [("北京大学", 5), ("足球", 14)]


def test_a_model_with_nameless_tags_is_still_scored_by_entity(tokenizer):
    network = network_of("tagging", tokenizer, label_map={"B-BIRD": "LABEL_0", "O": "LABEL_1"})
    row = TaggedSentence(["owls", "the", "cats"], ["B-BIRD", "O", "B-BIRD"], "")
    assert network.evaluate([row])["metrics"] == pytest.approx({"f1": 2 / 3, "precision": 1, "recall": 0.5})


def test_one_odd_tag_in_the_scored_file_leaves_the_score_by_entity(tokenizer):
    network = network_of("tagging", tokenizer, ["B-BIRD", "O"])
    row = TaggedSentence(["the"] * 20 + ["owls", "cats"], ["0"] + ["O"] * 19 + ["B-BIRD"] * 2, "")
    assert network.evaluate([row])["metrics"]["f1"] == pytest.approx(2 / 3)


def test_a_tag_is_read_from_the_word_and_not_from_the_quote_before_it(tokenizer):
    network = network_of("tagging", tokenizer, ["B-BIRD", "O"])
    row = TaggedSentence(['"owls', "(", "(“owls”)", "mice"], None, "")
    assert network.predict([row])[0]["tags"] == ["B-BIRD", "O", "B-BIRD", "O"]


@pytest.mark.parametrize(("words", "unit"), [("北京 人", "words"), ("北 京", "characters"), ("the owls", None)])
def test_a_tagger_remembers_how_its_chinese_was_split(tokenizer, words, unit):
    network = network_of("tagging", tokenizer, rows=[TaggedSentence(words.split(), ["B-LOC", "O"], "")])
    assert network.task.settings.chinese == unit
    assert next(network.read(iter(["北京 人"]))).words == ([*"北京人"] if unit == "characters" else ["北京", "人"])
