"""Public data sets, each with the number of examples that its publishers give."""

import pytest

from hf_pretrain.data.readers.examples import ReadOptions
from hf_pretrain.data.readers.questions import read_questions
from hf_pretrain.data.readers.splits import find_splits
from hf_pretrain.data.readers.tagged import read_tagged
from hf_pretrain.data.readers.texts import read_texts

BINARY = {"0", "1"}
TWO_WAY = {"entailment", "not_entailment"}
THREE_WAY = {"entailment", "neutral", "contradiction"}
TEXTS = [
    ("glue/CoLA", {"train": 8551, "validation": 1043, "test": 1063}, False, BINARY),
    ("glue/SST-2", {"train": 67349, "validation": 872, "test": 1821}, False, BINARY),
    ("glue/MRPC", {"train": 3668, "validation": 408, "test": 1725}, True, BINARY),
    ("glue/STS-B", {"train": 5749, "validation": 1500, "test": 1379}, True, None),
    ("glue/RTE", {"train": 2490, "validation": 277, "test": 3000}, True, TWO_WAY),
    ("glue/WNLI", {"train": 635, "validation": 71, "test": 146}, True, BINARY),
    ("glue/QNLI", {"train": 9999, "validation": 5463}, True, TWO_WAY),
    ("glue/QQP", {"train": 20000, "validation": 3496}, True, BINARY),
    ("glue/MNLI", {"train": 9999, "validation_matched": 1000, "validation_mismatched": 1000}, True, THREE_WAY),
    ("glue/MNLI/native_rows", {"train": 48, "validation_matched": 11, "validation_mismatched": 5}, True, THREE_WAY),
    ("nli/sick", {"train": 4500, "validation": 500, "test": 4927}, True, {name.upper() for name in THREE_WAY}),
    ("nli/sick", {"train": 4500, "validation": 500, "test": 4927}, True, None),
    ("nli/ocnli", {"train": 10000, "validation": 3000}, True, {*THREE_WAY, None}),
    ("zh_sentiment/chnsenticorp", {"train": 9600, "validation": 1200, "test": 1200}, False, BINARY),
]
TAGGED = [
    ("atis", {"train": 4478, "validation": 500, "test": 893}, None, "B-toloc.city_name"),
    ("snips", {"train": 13084, "validation": 700, "test": 700}, None, "B-playlist"),
    ("wnut17", {"train": 3394, "validation": 1009, "test": 1287}, [62730, 15733, 23394], "B-person"),
    ("conll2003", {"train": 14041, "validation": 3250, "test": 3453}, [203621, 51362, 46435], "I-PER"),
    ("ud_english_ewt", {"validation": 2001, "test": 2077}, [25147, 25094], "NOUN"),
    ("resume_zh", {"train": 3821, "validation": 463, "test": 477}, [124099, 13890, 15100], "M-ORG"),
]
QUESTIONS = [
    ("squad_v1.1/dev-v1.1.json", 10570, 0, 0),
    ("squad_v1.1/train-v1.1.part.json", 11877, 0, 0),
    ("squad_v2.0/dev-v2.0.part.json", 6078, 3168, 0),
    ("xquad/xquad.en.json", 1190, 0, 0),
    ("xquad/xquad.zh.json", 1190, 0, 0),
    ("cmrc2018/cmrc2018_dev.json", 3219, 0, 193),
    ("cmrc2018/cmrc2018_trial.json", 1002, 0, 0),
    ("cmrc2018/native_format/cmrc2018_trial.json", 1002, 0, 0),
]


@pytest.mark.parametrize(("folder", "counts", "pairs", "classes"), TEXTS, ids=[case[0] for case in TEXTS])
def test_texts(real_data, folder, counts, pairs, classes):
    splits = find_splits(real_data / folder)
    assert splits.keys() == counts.keys()
    for split, source in splits.items():
        labelled = not (folder.startswith("glue") and split == "test")
        kind = "class" if classes else "number"
        examples = list(read_texts(source, ReadOptions(), label=kind, pair=None, labelled=labelled))
        assert len(examples) == counts[split]
        assert all(example.text and (example.pair is not None) == pairs for example in examples)
        labels = {example.label for example in examples}
        if not labelled:
            assert [example.id for example in examples] == [str(index) for index in range(counts[split])]
        elif classes:
            assert labels <= classes and len(labels) > 1
        else:
            assert min(labels) >= 0 and max(labels) == 5


@pytest.mark.parametrize(("folder", "counts", "words", "a_tag"), TAGGED, ids=[case[0] for case in TAGGED])
def test_tagged(real_data, folder, counts, words, a_tag):
    splits = find_splits(real_data / "tagging", folder)
    assert splits.keys() == counts.keys()
    for index, split in enumerate(counts):
        sentences = list(read_tagged(splits[split], ReadOptions(), labelled=True))
        assert len(sentences) == counts[split]
        assert words is None or sum(len(sentence.words) for sentence in sentences) == words[index]
        assert any(a_tag in sentence.tags for sentence in sentences)
    to_predict = read_tagged(splits["test"], ReadOptions(), labelled=False)
    assert [sentence.words for sentence in to_predict] == [sentence.words for sentence in sentences]


@pytest.mark.parametrize(("folder", "rows", "intents"), [("atis", 4478, 21), ("snips", 13084, 7)])
def test_intents(real_data, folder, rows, intents):
    source = real_data / "tagging" / folder / "train"
    labels = [example.label for example in read_texts(source, ReadOptions(), label="class", pair=None, labelled=True)]
    assert (len(labels), len(set(labels))) == (rows, intents)


@pytest.mark.parametrize(("path", "count", "impossible", "absent"), QUESTIONS, ids=[case[0] for case in QUESTIONS])
def test_questions(real_data, path, count, impossible, absent):
    questions = list(read_questions(real_data / "qa" / path, ReadOptions(), labelled=True))
    assert len({question.where for question in questions}) == len(questions) == count
    assert sum(question.answers == [] for question in questions) == impossible
    answers = [(question.context, answer) for question in questions for answer in question.answers]
    assert sum(answer.start is None for _, answer in answers) == absent
    assert all(answer.start is None or context.startswith(answer.text, answer.start) for context, answer in answers)
