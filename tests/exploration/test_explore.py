"""Each view against the same thing computed another way, and the pictures' labels."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
import transformers
from gensim.models import KeyedVectors
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

import hf_pretrain
from hf_pretrain.cli.main import main
from hf_pretrain.drawing import drawing
from hf_pretrain.exploration.context import _groups
from hf_pretrain.models import FAMILIES
from hf_pretrain.models.layer_word_table import WordTable

SENTENCES = ["The cats chase mice.", "Cats chase mice.", "The poets write verse. The CATS forge iron.", "Iron cats!"]


@pytest.mark.parametrize("family", FAMILIES)
def test_neighbours_and_analogies_equal_gensims(pretrained, family, tmp_path):
    model = pretrained(family)
    theirs = KeyedVectors.load_word2vec_format(hf_pretrain.export_model(model, "word2vec", tmp_path / "v.txt"))
    for found, expected in (
        (hf_pretrain.neighbors(model, "Cats", top=4), theirs.most_similar("cats", topn=4)),
        (hf_pretrain.analogy(model, "cats", "mice", "dogs"), theirs.most_similar(["mice", "dogs"], ["cats"])),
    ):
        assert {each["word"]: each["cosine"] for each in found} == pytest.approx(dict(expected), abs=1e-5)
        assert found[0]["word"] == expected[0][0]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_word_has_one_vector_only_in_the_models_without_context(pretrained, family):
    [found] = hf_pretrain.senses(pretrained(family), "cats", SENTENCES)["models"]
    model, tokenizer = AutoModel.from_pretrained(pretrained(family)), AutoTokenizer.from_pretrained(pretrained(family))
    vectors = []
    for text in SENTENCES:
        inputs = tokenizer(text, return_tensors="pt")
        vectors.append(model(**inputs).last_hidden_state[0, inputs.tokens().index("cats")])
    expected = torch.cosine_similarity(torch.stack(vectors)[None], torch.stack(vectors)[:, None], dim=-1)
    torch.testing.assert_close(torch.tensor(found["cosines"]), expected)
    assert (max(found["groups"]) > 1) == (not issubclass(FAMILIES[family], WordTable))


def test_groups_are_as_many_as_there_are():
    rng = np.random.default_rng(0)
    for truth in ([1, 1, 2, 1, 2, 2], [1, 2, 3, 1, 2, 3, 3]):
        points = np.eye(4)[truth] + rng.normal(size=(len(truth), 4)) / 20
        groups, separation = _groups(np.linalg.norm(points[None] - points[:, None], axis=-1))
        assert (groups, separation > 0.8) == (truth, True)


def test_two_sentences_have_a_cosine_but_no_separation(pretrained):
    [found] = hf_pretrain.senses(pretrained("bert"), "cats", SENTENCES[2:])["models"]
    assert (found["groups"], found["separation"]) == ([1, 2], None)


def test_each_printed_sentence_follows_its_group_in_each_model(pretrained, capsys):
    models = [pretrained("word2vec"), pretrained("bert")]
    assert (
        main(["explore", "senses", "--model", str(models[0]), "--model", str(models[1]), "cats", *SENTENCES[2:]]) == 0
    )
    header, _, first, second, *_ = (line.strip().split(maxsplit=2) for line in capsys.readouterr().out.splitlines())
    assert header == ["word2vec", "bert", "sentence"]
    assert first == ["1", "1", SENTENCES[2]]
    assert second == ["1", "2", SENTENCES[3]]


def test_sentences_are_found_in_a_corpus_by_the_whole_word(pretrained):
    lines = ["The bobcats hunt. The cats chase mice. The dogs bury bones.", "Catsup.", "The owls hunt cats."]
    found = hf_pretrain.senses(pretrained("bert"), "cats", data=iter(lines))
    assert found["sentences"] == ["The cats chase mice.", "The owls hunt cats."]


def test_berts_attention_is_a_square_and_gpts_a_triangle_and_stock_models_agree(pretrained, tmp_path):
    bert, gpt = hf_pretrain.attention([pretrained("bert"), pretrained("gpt")], SENTENCES[0])["models"]
    assert bert["tokens"] == ["[CLS]", "The", "cats", "chase", "mice", ".", "[SEP]"]
    assert np.min(bert["weights"]) > 0
    assert np.array_equal(np.array(gpt["weights"]) > 0, np.tri(6, dtype=bool))

    tokenizer = AutoTokenizer.from_pretrained(pretrained("bert"))
    size = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.5}
    stock = transformers.BertModel(transformers.BertConfig(vocab_size=len(tokenizer), intermediate_size=8, **size))
    stock.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    stock.eval().set_attn_implementation("eager")
    expected = stock(**tokenizer(SENTENCES[0], return_tensors="pt"), output_attentions=True).attentions[1][0, 0]
    [found] = hf_pretrain.attention(tmp_path, SENTENCES[0], layer=2, head=1)["models"]
    torch.testing.assert_close(torch.tensor(found["weights"]), expected)


def test_folders_of_one_name_are_told_apart(pretrained, tmp_path):
    folders = [shutil.copytree(pretrained(family), tmp_path / family / "model") for family in ("bert", "gpt")]
    assert [model["name"] for model in hf_pretrain.attention(folders, "cats")["models"]] == ["bert/model", "gpt/model"]


def test_fill_equals_the_pipeline(pretrained):
    text = "The cats [MASK] mice. The dogs bury [MASK]."
    expected = transformers.pipeline("fill-mask", str(pretrained("bert")), device="cpu")(text, top_k=2)
    found = hf_pretrain.fill(pretrained("bert"), text.replace("[MASK]", "[mask]", 1), top=2)
    assert found == [[{"token": e["token_str"], "score": pytest.approx(e["score"])} for e in mask] for mask in expected]


@pytest.mark.parametrize("family", ["nnlm", "gpt"])
def test_generate_keeps_the_prompt_as_typed_and_follows_its_seed(pretrained, family):
    folder = pretrained(family)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    following = tokenizer.convert_ids_to_tokens(
        int(model(**tokenizer("The Cats", return_tensors="pt")).logits[0, -1].argmax())
    )
    assert hf_pretrain.generate(folder, "The Cats", tokens=1, temperature=0) == f"The Cats {following}"
    first, again, other = (hf_pretrain.generate(folder, seed=seed, temperature=2) for seed in (0, 0, 1))
    assert first == again != other
    assert first[0].isalpha()


def test_chinese_and_markup_are_drawn_as_they_are(tmp_path, capsys):
    words = ["足球", "排球", "俱乐部", "$x^$", "<script>", "=1+1", "a\x07b"]
    rng = np.random.default_rng(0)
    (tmp_path / "v.txt").write_text("".join(f"{w} {' '.join(map(str, rng.normal(size=4)))}\n" for w in words), "utf-8")
    model = hf_pretrain.import_model(tmp_path / "v.txt", tmp_path / "model")
    assert len(hf_pretrain.neighbors(model, "足球", plot=tmp_path / "near.svg")) == 6
    drawn = ElementTree.parse(tmp_path / "near.svg").getroot()
    glyphs = [element.get("id") or "" for element in drawn.iter()]
    assert sum(glyph.startswith("NotoSansCJK") for glyph in glyphs) == len(set("足球排俱乐部"))
    assert not any(element.tag.endswith("script") for element in drawn.iter())
    assert "fonts lack" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("neighbors --model {word2vec} cats --top 60", "mice"),
        ("analogy --model {glove} cats mice dogs --top 60", "bones"),
        (
            "senses --model {word2vec} --model {bert} cats --data {corpus}",
            "word2vec: the same vector in every sentence",
        ),
        ("attention --model {bert} --model {gpt} cats", "[SEP]"),
    ],
)
def test_the_commands_print_and_draw(pretrained, corpus_file, tmp_path, capsys, command, printed):
    paths = {family: pretrained(family) for family in FAMILIES if f"{{{family}}}" in command}
    arguments = ["explore", *command.format(corpus=corpus_file, **paths).split()]
    assert main([*arguments, "--plot", str(tmp_path / "picture.png")]) == 0
    assert printed in capsys.readouterr().out
    assert (tmp_path / "picture.png").read_bytes()[1:4] == b"PNG"
    assert main([*arguments, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("family", "command", "message"),
    [
        ("word2vec", "neighbors 足", "no vector for '足'"),
        ("word2vec", "neighbors cats --top 0", "--top must be at least 1"),
        ("word2vec", "neighbors cats --plot cats.csv", "ends in .png"),
        ("bert", "senses cats cats dogs", "'cats' is not in 'dogs'"),
        ("bert", "senses 足 足球 足", "no vector for '足'"),
        ("bert", "senses cats", "two or more sentences"),
        ("bert", "attention cats --layer 3", "--layer from 1 to 2"),
        ("elmo", "attention cats", "has no attention"),
        ("gpt", "fill [MASK]", "cannot fill in a mask"),
        ("bert", "fill cats", "Put [MASK]"),
        ("bert", "generate cats", "cannot continue a text"),
    ],
)
def test_a_mistake_gets_a_short_error(pretrained, capsys, family, command, message):
    assert main(["explore", *command.split(), "--model", str(pretrained(family))]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_without_a_font_for_chinese_the_picture_is_drawn_and_the_extra_is_named(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr("hf_pretrain.drawing._font_families", lambda: ["DejaVu Sans"])
    with drawing(tmp_path / "picture.png", 2, 2) as figure:
        figure.suptitle("足球")
    assert (tmp_path / "picture.png").exists()
    assert "hf-pretrain[fonts]" in capsys.readouterr().err
