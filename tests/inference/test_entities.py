"""Entities come from running text with their offsets, whatever marks cling to them."""

import random

import numpy as np
import pytest
import transformers
from toy_tasks import tagging

import hf_pretrain
from hf_pretrain.data.readers.examples import TaggedSentence
from hf_pretrain.data.readers.reading import Report
from hf_pretrain.encoding.network import open_network
from hf_pretrain.runtime.schemes import Grammar, entity_spans, parse_tag
from hf_pretrain.runtime.words import Tagger, split_sentence
from hf_pretrain.tasks.metrics import entities
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.tagging import Tagging

KNOWN = {"Paris": "B-LOC", "London": "B-LOC", "Smith": "B-PER", "Jones": "B-PER", "Google": "B-ORG"}
KNOWN |= {"北": "B-LOC", "京": "I-LOC", "New": "B-LOC", "York": "I-LOC"}


def decoded(text):
    task = Tagging(TaskSettings(well_formed=True), ["O", *sorted(set(KNOWN.values()))])
    row = split_sentence(text, task.tagger(str), Report(), "")
    ids = [task.class_ids[KNOWN.get(word, "O")] for word in row.words]
    return task.decode([row], [9.0 * np.eye(len(task.classes))[ids]])[0]


def test_marks_part_entities_and_words():
    text = "He flew Paris/London with Smith,Jones and Google's CEO."
    result = decoded(text)
    assert [entity["text"] for entity in result["entities"]] == ["Paris", "London", "Smith", "Jones", "Google"]
    assert all(text[entity["start"] : entity["end"]] == entity["text"] for entity in result["entities"])
    assert result["words"] == "He flew Paris / London with Smith , Jones and Google 's CEO .".split()
    assert result["tags"] == [KNOWN.get(word, "O") for word in result["words"]]


def test_offsets_are_into_the_text_as_given():
    found = decoded(" \t😀(New   York) 我在北京，不在 Paris")["entities"]
    assert [(entity["text"], entity["start"]) for entity in found] == [("New   York", 4), ("北京", 18), ("Paris", 24)]


@pytest.mark.parametrize(
    "words",
    [
        "Mr. J. O'Brien ’s U.S. anti-war AT&T C++ 1,000.50 10:30 3/4 don't a@b.org https://x.org/a?b=c cafe\u0301",
        "“ हिन्दी ” ... -- !",
    ],
)
def test_text_that_is_split_already_stays_so(words):
    assert split_sentence(words, Tagger(finds_entities=True), Report(), "").words == words.split()


def test_no_character_is_lost_in_splitting():
    rng = random.Random(0)
    for _ in range(500):
        text = "".join(rng.choices("aS1 .,/'’-s\"北\u0301\n", k=rng.randrange(12)))
        row = split_sentence(text, Tagger(finds_entities=True), Report(), "")
        assert "".join(row.words) == "".join(text.split())


def test_entities_and_broken_sequences_are_found_as_seqeval_and_the_grammar_find_them():
    rng, tags = random.Random(0), ["O", *(f"{place}-{kind}" for place in "BIES" for kind in "XY")]
    sentences = [rng.choices(range(len(tags)), k=rng.randrange(5)) for _ in range(400)]
    for ids in sentences:
        assert set(entity_spans(parse_tag(tags[i]) for i in ids)) == entities([tags[i] for i in ids])
    grammar, bounds = Grammar(tags), np.cumsum([0, *map(len, sentences)]).tolist()
    offenders = grammar.offenders(np.array([i for ids in sentences for i in ids]), bounds)
    assert offenders == [row for row, ids in enumerate(sentences) if not grammar.accepts(ids)]


def test_a_trained_tagger_agrees_with_its_pipeline(tuned):
    text = "the owls make poets"
    found = transformers.pipeline("token-classification", str(tuned(tagging)), aggregation_strategy="first")(text)
    assert hf_pretrain.load(tuned(tagging))(text)["entities"] == [
        {"text": each["word"], "label": each["entity_group"], "score": pytest.approx(each["score"], abs=1e-4)}
        | {"start": each["start"], "end": each["end"]}
        for each in found
    ]
    assert len(found) == 2


def test_inputs_by_look_up_are_the_tokenizers(tuned):
    network = open_network(tuned(tagging), {"data.max_length": 16})
    rng, vocabulary = random.Random(0), ["Owls", "U.S.", '"cats', "\u200b", "北京", "a-b", "zebras", "-", "", "a b"]
    rows = [TaggedSentence(rng.choices(vocabulary, k=rng.randrange(9)), None, "") for _ in range(60)]
    found = network.logits(rows)
    network.codec.look_up = None
    for ours, theirs in zip(found, network.logits(rows), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
