"""Analogy and similarity scores: a case worked by hand, gensim on the same vectors, and files as people save them."""

import json
import random

import numpy as np
import openpyxl
import pytest
from gensim.models import KeyedVectors

import hf_pretrain
from hf_pretrain import UserError
from hf_pretrain.cli.main import main
from hf_pretrain.models import FAMILIES


def imported(folder, vectors):
    lines = [" ".join([word, *map(str, vector)]) for word, vector in vectors.items()]
    (folder / "vectors.txt").write_text("\n".join(lines) + "\n", "utf-8")
    return hf_pretrain.import_model(folder / "vectors.txt", folder / "model")


@pytest.fixture(scope="module")
def royals(tmp_path_factory):
    """The second of each pair is the first, moved only a little, so a word of the question is always the nearest."""
    pairs = [("man", "woman"), ("king", "queen"), ("boy", "girl"), ("叔叔", "阿姨")]
    axes = np.eye(5)
    vectors = {word: axes[i] + 0.2 * side * axes[4] for i, pair in enumerate(pairs) for side, word in enumerate(pair)}
    return imported(tmp_path_factory.mktemp("royals"), vectors)


QUESTIONS = """: family
man woman king queen
Man Woman Boy Girl
king queen 叔叔 阿姨
man woman king girl
man woman boy queen
man woman woman woman
: rare
man woman duke duchess
duke duchess man woman
man woman king empress
man lady king queen
"""
PAIRS = [("man", "woman", 9.5), ("King", "queen", 8), ("man", "king", 2.25), ("girl", "阿姨", 4), ("duke", "king", 7)]


def test_accuracy_and_coverage_are_both_given_and_a_word_of_the_question_is_never_the_answer(royals, tmp_path):
    (tmp_path / "questions.txt").write_text(QUESTIONS, "utf-8")
    results = hf_pretrain.evaluate(royals, tmp_path / "questions.txt")
    assert results["metrics"] == {"accuracy": 3 / 6, "coverage": 0.6, "accuracy_of_all": 3 / 10}
    assert results["per_class"]["rare"] == {"accuracy": None, "coverage": 0, "accuracy_of_all": 0, "support": 4}
    assert "8 most frequent words" in results["note"]
    assert "ignoring case" in results["note"]
    for setting, coverage in (({"data.ignore_case": False}, 0.5), ({"data.max_words": 4}, 0.2)):
        assert (
            hf_pretrain.evaluate(royals, tmp_path / "questions.txt", settings=setting)["metrics"]["coverage"]
            == coverage
        )


def assert_equal_to_gensims(model, folder, words, most=300_000, ignore_case=True):
    rng, vectors = random.Random(0), hf_pretrain.export_model(model, "word2vec-binary", folder / "vectors.bin")
    theirs, options = KeyedVectors.load_word2vec_format(vectors, binary=True), {"restrict_vocab": most}
    options["case_insensitive"] = ignore_case
    questions = []
    for a, b, c in (rng.sample(theirs.index_to_key, 3) for _ in range(300)):  # near misses, so that many are right
        questions.append([a, b, c, rng.choice([*dict(theirs.most_similar([b, c], [a], topn=2)), rng.choice(words)])])
    (folder / "a.txt").write_text(": all\n" + "".join(" ".join(q) + "\n" for q in questions if q[0] not in ":#"))
    (folder / "s.txt").write_text(
        "".join("{}\t{}\t{}\n".format(*rng.sample(words, 2), rng.randrange(50)) for _ in range(99))
    )
    settings = {"data.max_words": most, "data.ignore_case": ignore_case}
    analogies, pairs = hf_pretrain.evaluate(model, [folder / "a.txt", folder / "s.txt"], settings=settings)[
        "files"
    ].values()

    assert 0.1 < analogies["metrics"]["accuracy"] == theirs.evaluate_word_analogies(folder / "a.txt", **options)[0]
    of_all = theirs.evaluate_word_analogies(folder / "a.txt", dummy4unknown=True, **options)[0]
    assert analogies["metrics"]["accuracy_of_all"] == of_all
    pearson, spearman, unknown = theirs.evaluate_word_pairs(folder / "s.txt", **options)
    expected = {"spearmanr": spearman[0], "pearson": pearson[0], "coverage": 1 - unknown / 100}
    assert pairs["metrics"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_familys_scores_equal_gensims(pretrained, family, tmp_path):
    words = "cats dogs mice bones cooks soup pilots planes Poets VERSE unicorns".split()
    assert_equal_to_gensims(pretrained(family), tmp_path, words)


@pytest.mark.parametrize(("most", "ignore_case"), [(300_000, True), (60, True), (60, False)])
def test_case_and_a_limit_work_as_in_gensim(tmp_path, most, ignore_case):
    rng = np.random.default_rng(0)
    words = rng.permutation([f"{start}{n}" for n in range(40) for start in ("Word", "word")]).tolist()
    model = imported(tmp_path, {word: rng.normal(size=8) * rng.uniform(0.1, 9) for word in words})
    assert_equal_to_gensims(model, tmp_path, [*words, "WORD3", "other"], most, ignore_case)


def lines(form, head=""):
    return head + "".join(form.format(*pair, n=n) + "\n" for n, pair in enumerate(PAIRS))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (lines("{}\t{}\t{}", "# Source: a survey\n# one\ttwo\tmean\n"), "utf-8"),
        (lines("{}  {} {}\r"), "utf-8-sig"),
        (lines('"{}","{}",{}', "Word 1,Word 2,Human (mean)\n"), "utf-16"),
        (lines("{};{};{};;").replace(".", ","), "utf-8"),
        (lines("{n},{},{},{}", ",first,second,score\n"), "utf-8"),
        (lines("{n}{n}1 {} {} {}").replace(" ", "|"), "utf-8"),
        (lines("{}\t{}\tN\t{}\t1.5", "word1\tword2\tPOS\tSimLex999\tconc\n"), "utf-8"),
        (lines('{{"word1": "{}", "word2": "{}", "score": {}}}'), "utf-8"),
    ],
)
def test_similarities_as_people_save_them(royals, tmp_path, text, encoding):
    (tmp_path / "pairs.txt").write_bytes(text.encode(encoding))
    cosines = [1.04**-0.5, 1.04**-0.5, 0, 0.04 / 1.04]
    expected = {"pearson": np.corrcoef(cosines, [9.5, 8, 2.25, 4])[0, 1], "coverage": 0.8}
    metrics = hf_pretrain.evaluate(royals, tmp_path / "pairs.txt")["metrics"]
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_a_workbook_and_analogies_with_commas_or_no_headings(royals, tmp_path):
    book = openpyxl.Workbook()
    for pair in PAIRS:
        book.active.append(pair)
    book.save(tmp_path / "pairs.xlsx")
    assert hf_pretrain.evaluate(royals, tmp_path / "pairs.xlsx")["rows"] == 4
    bare = [line for line in QUESTIONS.splitlines() if ":" not in line]
    for questions in (bare, QUESTIONS.replace(" ", ",").splitlines()):
        assert hf_pretrain.evaluate(royals, iter(questions))["metrics"]["accuracy"] == 0.5


@pytest.mark.parametrize(
    "text",
    [
        "The cats chase mice.\nThe dogs bury bones.\n",
        "the cats chase mice\nthe dogs bury bones\n",
        "the cats chase 3 mice\nthe dogs bury 2 bones\n",
        "owner,city,age,text\n" + "ann,rome,31,The cats chase mice and the dogs bury bones.\n" * 5,
    ],
)
def test_short_sentences_and_tables_of_text_are_no_benchmark(pretrained, text, tmp_path):
    (tmp_path / "text.csv").write_text(text)
    assert "perplexity" in hf_pretrain.evaluate(pretrained("gpt"), tmp_path / "text.csv")["metrics"]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (QUESTIONS + "man woman king\n", {}, "line 13: an analogy has four words, and this has 3"),
        (lines("{}\t{}\t{}") * 2 + "man\tboy\n", {}, "line 11: this is not two words and a number"),
        ("one\ttwo\tscore\nman\tboy\tn/a\n" + lines("{}\t{}\t{}") * 2, {}, "line 2: this is not two words"),
        (": x\nduke duchess lord lady\n", {}, "only 0 of the 1 rows"),
        (QUESTIONS, {"data.kind": "similarities"}, "does not hold similarities"),
        (QUESTIONS, {"data.max_word": 5}, "Did you mean data.max_words"),
    ],
)
def test_a_fault_is_named(royals, tmp_path, text, settings, message):
    (tmp_path / "file.txt").write_text(text, "utf-8")
    with pytest.raises(UserError, match=message):
        hf_pretrain.evaluate(royals, tmp_path / "file.txt", settings=settings)


def test_the_command_prints_one_file_or_several(royals, tmp_path, capsys):
    (tmp_path / "questions.txt").write_text(QUESTIONS, "utf-8")
    (tmp_path / "pairs.txt").write_text(lines("{} {} {}"), "utf-8")
    command = ["evaluate", "--model", str(royals), "--data", str(tmp_path / "questions.txt")]
    assert main(command) == main([*command, str(tmp_path / "pairs.txt")]) == 0
    assert capsys.readouterr().out.count("0.5000") == 4  # the whole, its first section twice, and the row
    main([*command, "--json"])
    assert json.loads(capsys.readouterr().out)["metrics"]["coverage"] == 0.6


def test_the_real_benchmarks_are_read_whole(real_data):
    from hf_pretrain.data.sources import find_parts
    from hf_pretrain.inference.words.files import read_benchmark

    read = {part.path.stem: read_benchmark(part, None, None) for part in find_parts(real_data / "word_eval")}
    sizes = {"EN-MEN-TR-3k": 3000, "EN-WS-353-ALL": 353, "wordsim353": 353, "zh-wordsim-240": 240}
    assert {name: len(read[name].pairs) for name in sizes} == sizes
    assert [sum(map(len, read[name].sections.values())) for name in ("questions-words", "zh-analogy")] == [19544, 953]
