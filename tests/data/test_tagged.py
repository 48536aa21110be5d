import random

import datasets
import pytest

from hf_pretrain.data.readers.examples import ReadOptions
from hf_pretrain.data.readers.tagged import read_tagged
from hf_pretrain.messages import UserError
from hf_pretrain.runtime.words import Tagger

SENTENCES = [(["Anna", "sings"], ["B-PER", "O"]), (["in", "Oslo"], ["O", "B-LOC"])]
CONLLU = """\
# sent_id = 1
# text = Don't #go
1-2\tDon't\t_\t_\t_\t_\t_\t_\t_\t_
1\tDo\tdo\tAUX\tVB\t_\t3\taux\t_\t_
2\tn't\tnot\tPART\tRB\t_\t3\tadvmod\t_\t_
2.1\tyou\tyou\tPRON\tPRP\t_\t_\t_\t_\t_
3\t#go\tgo\tVERB\tVB\t_\t0\troot\t_\t_
"""


@pytest.fixture
def read(tmp_path):
    def read(source, name="rows.txt", *, labelled=True, tagger=None, **options):
        if isinstance(source, str):
            (tmp_path / name).write_text(source, encoding="utf-8")
            source = tmp_path / name
        sentences = read_tagged(source, ReadOptions(**options), labelled=labelled, tagger=tagger)
        return [(sentence.words, sentence.tags) for sentence in sentences]

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Anna B-PER\nsings O\n\nin O\nOslo B-LOC"),
        ("a.tsv", "Anna\tB-PER\nsings\tO\n\t\nin\tO\nOslo\tB-LOC\n"),
        ("a.train", "-DOCSTART- -X- O\n\nAnna NNP B-PER\nsings  VBZ O \n\n\nin IN O\nOslo NNP B-LOC\n"),
        ("a.txt", "# id = 1\n1\tAnna\tB-PER\n2\tsings\tO\n\n# the second\n1\tin\tO\n2\tOslo\tB-LOC\n"),
        ("a.txt", "word tag\nAnna B-PER\nsings O\n\nin O\nOslo B-LOC\n"),
        ("a.tsv", "word\ttag\nAnna\tB-PER\nsings\tO\n\nin\tO\nOslo\tB-LOC\n"),
        ("a.bio", "B-PER\tAnna\nO\tsings\n\nO\tin\nB-LOC\tOslo\n"),
        ("a.txt", "B-PER Anna\nO sings\n\nO in\nB-LOC Oslo\n"),
        ("a.csv", "B-PER,Anna\nO,sings\n,\nO,in\nB-LOC,Oslo\n"),
        ("a.csv", "Anna,B-PER\nsings,O\n,\nin,O\nOslo,B-LOC\n"),
        ("a.csv", "Sentence #,Word,POS,Tag\nS1,Anna,N,B-PER\n,sings,V,O\nS2,in,P,O\n,Oslo,N,B-LOC\n"),
        ("a.csv", "tokens,tags\nAnna sings,B-PER O\nin Oslo,O B-LOC\n"),
        ("a.tsv", "Anna sings\tB-PER O\nin Oslo\tO B-LOC\n"),
        ("a.tsv", "words\tlabels\n['Anna', 'sings']\t['B-PER', 'O']\n['in' 'Oslo']\t['O' 'B-LOC']\n"),
        (
            "a.jsonl",
            '{"tokens": ["Anna", "sings"], "tags": ["B-PER", "O"]}\n{"tokens": ["in", "Oslo"], "tags": ["O", "B-LOC"]}',
        ),
    ],
)
def test_layouts(read, name, content):
    assert read(content, name) == SENTENCES


@pytest.mark.parametrize("seed", range(60))
def test_awkward_words_are_read_back(read, seed):
    rng = random.Random(seed)
    words = ["#", "#tag", '"', '"quoted', "_", "O", "text", "word", "1", "足", "\u200b", "\u3000", "\xa0", ",", "="]
    sentences = [
        (rng.choices(words, k=length), rng.choices(["O", "B-X", "I-X"], k=length))
        for length in rng.choices(range(1, 6), k=8)
    ]
    separator = rng.choice([" ", "\t"])
    content = "\n\n".join("\n".join(map(separator.join, zip(*sentence, strict=True))) for sentence in sentences)
    assert read(content) == sentences
    assert read(content, labelled=False) == [(words, None) for words, _ in sentences]


def test_conllu(read):
    assert read(CONLLU) == [(["Do", "n't", "#go"], ["AUX", "PART", "VERB"])]
    assert read(CONLLU, label_column="xpos") == read(CONLLU, label_column="5") != read(CONLLU)


def test_tag_ids_become_names(read, tmp_path):
    tags = datasets.List(datasets.ClassLabel(names=["O", "B-PER", "B-LOC"]))
    columns = {"tokens": [words for words, _ in SENTENCES], "pos_tags": [[5, 6]] * 2, "ner_tags": [[1, 0], [0, 2]]}
    dataset = datasets.Dataset.from_dict(columns).cast_column("ner_tags", tags)
    dataset.to_parquet(tmp_path / "rows.parquet")
    assert read(dataset) == read(tmp_path / "rows.parquet") == SENTENCES


def test_slot_folders(read, tmp_path):
    (tmp_path / "seq.in").write_text("Anna  sings \nin Oslo\n")
    (tmp_path / "seq.out").write_text("B-PER O \nO B-LOC\n")
    assert read(tmp_path) == SENTENCES
    (tmp_path / "seq.out").write_text("B-PER O\nO\n")
    with pytest.raises(UserError, match=r"seq\.in, line 2: 2 words but 1 tags"):
        read(tmp_path)


def test_unspaced_chinese_has_a_tag_for_each_character(read):
    assert read("text,label\n去北京,O B-LOC I-LOC\n", "a.csv") == [(["去", "北", "京"], ["O", "B-LOC", "I-LOC"])]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Anna B-PER\nsings\nin O\nOslo B-LOC\n", "line 2: 1 column"),
        ("Anna B-PER\nNew York B-LOC\nin O\n", "line 2: 3 column"),
        ("Anna\nsings\n\nin\nOslo\n", "no layout that we read"),
        ("Anna sings well\nBob hums badly\n", r"no layout that we read"),
    ],
)
def test_words_without_tags_stop_the_run(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_plain_text_is_a_sentence_a_line(read):
    lines = ["Anna sings .", "", "我 喜欢 足球", "我在 Google 工作", "Bob hums ."]
    expected = [
        ["Anna", "sings", "."],
        [],
        ["我", "喜欢", "足球"],
        ["我", "在", "Google", "工", "作"],
        ["Bob", "hums", "."],
    ]
    assert read("\n".join(lines), labelled=False) == [(words, None) for words in expected]
    assert len(read("Anna sings .\nBob hums .\n", labelled=False)) == 2
    assert len(read("fly to NYC\nfly to LA\n", labelled=False)) == 2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Anna noun\nsings verb\n\nin prep\nOslo noun\n"),
        ("a.csv", "Anna,noun\nsings,verb\n,\nin,prep\nOslo,noun\n"),
        ("a.csv", "text,label\nAnna,noun\nsings,verb\n,\nin,prep\nOslo,noun\n"),
        ("a.csv", "sentence_id,words\n1,Anna\n1,sings\n2,in\n2,Oslo\n"),
    ],
)
def test_a_word_a_row_is_predicted_as_the_sentences_that_it_would_be_trained_as(read, name, content):
    found = read(content, name, labelled=False, tagger=Tagger(["noun", "verb", "prep"]))
    assert found == [(words, None) for words, _ in SENTENCES]


@pytest.mark.parametrize(
    ("tagger", "line", "words", "warns"),
    [
        (Tagger(chinese="characters"), "张三 北京 人", [*"张三北京人"], False),
        (Tagger(chinese="words"), "张三 北京 人", ["张三", "北京", "人"], False),
        (Tagger(chinese="words"), "北京", ["北京"], False),
        (Tagger(chinese="words"), "张三是北京人", [*"张三是北京人"], True),
        (
            Tagger(chinese="words", segment=lambda text: text.replace("是", " 是 ")),
            "张三是北京人",
            ["张三", "是", "北京人"],
            False,
        ),
    ],
)
def test_raw_chinese_is_split_as_the_model_learned_it(read, capsys, tagger, line, words, warns):
    assert read(iter([line]), labelled=False, tagger=tagger) == [(words, None)]
    assert ("the model learned words" in capsys.readouterr().err) == warns


def test_a_word_on_its_own_row_may_hold_a_space_and_loses_those_around_it(read):
    rows = "sentence_id,word,tag\n1,New York,B-LOC\n1, sleeps ,O\n2,Anna,B-PER\n"
    assert read(rows, "rows.csv") == [(["New York", "sleeps"], ["B-LOC", "O"]), (["Anna"], ["B-PER"])]


def test_a_column_named_for_one_character_may_hold_sentences(read):
    assert read("字,标签\n在北京,O B-LOC I-LOC\n", "rows.csv") == [(list("在北京"), ["O", "B-LOC", "I-LOC"])]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [("sentence_id,tag\n1,B-PER\n1,O\n", "no words column"), ("sentence_id,word,tag\n1,,B-PER\n1,,O\n", "is empty")],
)
def test_tags_without_their_words_are_refused(read, rows, cause):
    with pytest.raises(UserError, match=cause):
        read(rows, "rows.csv")


def test_an_empty_word_is_reported(read, capsys):
    assert read("sentence_id,word,tag\n1,Anna,B-PER\n1,,O\n", "rows.csv") == [(["Anna", ""], ["B-PER", "O"])]
    assert "a word is empty: 1" in capsys.readouterr().err
