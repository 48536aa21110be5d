"""Text reaches the model as it was written, or the user is told."""

import pickle
import unicodedata
from pathlib import Path

import pytest
import transformers
from toy_tasks import classification, rows

import hf_pretrain

CASES = Path(__file__).parents[1] / "cases"
BRIEF = {"training.max_steps": 2}


def imported(source, tmp_path):
    return transformers.AutoTokenizer.from_pretrained(hf_pretrain.import_model(source, tmp_path / "vectors"))


@pytest.mark.parametrize("kind", ["subword", "word_first", "closed"])
def test_a_word_survives_an_emoji_and_full_width(kind):
    settings = {"tokenizer.kind": kind, "tokenizer.min_count": 2, "tokenizer.vocab_size": 10**9}
    tokenizer = hf_pretrain.train_tokenizer(CASES / "emoji_corpus.txt", settings=settings)
    for text in ("great😍", "ｇｒｅａｔ", "❤️great", "👨‍👩‍👧great", "gr\u00adeat\u200c", "€great"):
        assert [token for token in tokenizer.tokenize(text) if token != "[UNK]"] == ["great"], text


def test_chinese_keeps_its_punctuation_and_knows_full_width_letters():
    tokenizer = hf_pretrain.train_tokenizer(iter(["我去青石镇，看雨。"] * 3))
    assert tokenizer.tokenize("看雨，ｇｏ") == ["看", "雨", "，", "ｇ", "##ｏ"]


def test_a_zero_width_space_ends_a_word_and_a_non_joiner_stays_in_it():
    tokenizer = hf_pretrain.train_tokenizer(CASES / "joiners.txt")
    persian, khmer = (CASES / "joiners.txt").read_text("utf-8").splitlines()[:2]
    assert tokenizer.tokenize(persian) == persian.split()
    assert tokenizer.tokenize(khmer) == khmer.split("\u200b")


def test_imported_words_are_reached_as_people_type_them(tmp_path):
    words = ["café", "한국", "don't", "it’s", "isn't", "ฉัน", "กิน", "テレビ", "を", "हिन्दी"]
    (tmp_path / "words.vec").write_text("".join(f"{word} 0.{i} 1\n" for i, word in enumerate(words)), "utf-8")
    tokenizer = imported(tmp_path / "words.vec", tmp_path)
    text = unicodedata.normalize("NFD", "Café 한국 don’t it’s isn't ฉันกิน テレビを हिन्दी")
    assert tokenizer.tokenize(text) == words


@pytest.mark.parametrize(("name", "words"), [("cut_word.bin", "河流 山谷 森林 天空"), ("space_word.vec", "river mill")])
def test_one_bad_word_is_skipped(name, words, tmp_path, capsys):
    hf_pretrain.import_model(CASES / name, tmp_path)
    assert hf_pretrain.load(tmp_path).words == words.split()
    assert "words skipped because they are blank or cut inside a character: 1" in capsys.readouterr().err


def test_gensims_pickle_gets_advice_that_helps(tmp_path):
    (tmp_path / "word2vec.model").write_bytes(pickle.dumps({"vectors": [0.5]}))
    with pytest.raises(hf_pretrain.UserError, match="save_word2vec_format"):
        imported(tmp_path / "word2vec.model", tmp_path)


def test_the_pipeline_finds_chinese_entities_under_imported_vectors(tmp_path):
    imported(CASES / "characters.vec", tmp_path)
    data = {"train": CASES / "characters.bio", "valid": CASES / "characters.bio"}
    hf_pretrain.finetune("tagging", tmp_path / "vectors", tmp_path / "run", **data, settings={"training.max_steps": 40})
    found = transformers.pipeline("token-classification", str(tmp_path / "run"), aggregation_strategy="first")(
        "我去青石镇看雨"
    )
    ours = hf_pretrain.load(tmp_path / "run")("我去青石镇看雨")["entities"]
    assert (
        [(each["start"], each["end"]) for each in found] == [(each["start"], each["end"]) for each in ours] == [(2, 5)]
    )


@pytest.mark.parametrize("family", ["word2vec", "bert"])
def test_special_tokens_are_text_and_unknown_ones_are_counted(family, pretrained, tmp_path, capsys):
    results = hf_pretrain.finetune(
        "classification", pretrained(family), tmp_path, train=rows(classification, 40, seed=0), settings=BRIEF
    )
    assert results["unknown_tokens"] == results["data"]["train_unknown_tokens"] == 0
    model, stock = hf_pretrain.load(tmp_path), transformers.pipeline("text-classification", str(tmp_path))
    expected = model("the [ sep ] owls [ pad ]")
    assert model("the [SEP] owls [PAD]") == expected
    assert stock("the [SEP] owls [PAD]")[0]["score"] == pytest.approx(expected["score"], abs=1e-4)

    assert "unknown" not in capsys.readouterr().err
    settings = {"data.label_map": {"good": "animal", "bad": "trade"}}
    assert hf_pretrain.evaluate(model, CASES / "all_unknown.csv", settings=settings)["unknown_tokens"] == 1
    list(hf_pretrain.predict(model, CASES / "all_unknown.csv"))
    assert capsys.readouterr().err.count("100% of the tokens") == 2
