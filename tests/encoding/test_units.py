"""An entity keeps its own ends in any script, from the training file to `predict`, `pipeline()` and the export."""

import json
import random

import pytest
import transformers
from case_files import CASES, written
from support import approximately, stock_checkpoint
from toy_tasks import korean

import hf_pretrain
from hf_pretrain import UserError
from hf_pretrain.encoding.tagging import TaggingCodec
from hf_pretrain.inference.reviewing.sheet import to_check
from hf_pretrain.runtime import feeder_tags
from hf_pretrain.runtime.messages import Tally
from hf_pretrain.runtime.schemes import entity_spans, parse_tag
from hf_pretrain.runtime.tags import word_starts
from hf_pretrain.runtime.words import Tagger, split_sentence
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.text.spelling import with_spelling, without_spelling
from hf_pretrain.training.checkpoint import load_config, load_tokenizer


def read(source, **settings):
    """The units, and the ends of each row's entities."""
    rows, settings = Tagging.read_whole(source, TaskSettings(**settings))
    ends = []
    for row in rows:
        starts = word_starts(row.words, row.raw)
        spans = entity_spans(map(parse_tag, row.tags))
        ends.append([[starts[first], starts[last] + len(row.words[last]), kind] for kind, first, last in spans])
    return settings.units, ends


@pytest.mark.parametrize(
    ("name", "units"),
    [("thai", ["Thai"]), ("kana", ["Han", "Hiragana", "Katakana"]), ("turkish", ["'"]), ("hindi_arabic", [])],
)
def test_every_span_keeps_its_ends(name, units, capsys):
    path = CASES / f"spans_{name}.jsonl"
    assert read(path) == (units, [json.loads(line)["label"] for line in path.read_text("utf-8").splitlines()])
    assert "warning" not in capsys.readouterr().err


def test_a_slip_does_not_cut_up_english_but_a_habit_or_a_setting_does(tmp_path, capsys):
    def towns(slips):
        rows = [{"text": f"Oakvale {i}", "label": [[0, 3 if i < slips else 7, "LOC"]]} for i in range(40)]
        return written(tmp_path, "towns.json", rows)

    assert read(towns(3)) == ([], [[[0, 7, "LOC"]]] * 40)
    assert "widened to the whole of it: 3" in capsys.readouterr().err
    assert read(towns(3), units=["Latin"])[1][0] == [[0, 3, "LOC"]]
    assert read(towns(10))[0] == ["Latin"]
    with pytest.raises(UserError, match="not Klingon"):
        read(towns(3), units=["Klingon"])


def test_a_line_for_each_character_teaches_running_text():
    assert read(CASES / "klue_comments.tsv") == (["characters"], [[[0, 2, "LC"]]] * 2)
    for name in ("characters.bio", "tags_named.conll", "paddle_stx.tsv"):
        assert Tagging.read_whole(CASES / name, TaskSettings())[1].units == []


def test_a_sheet_for_review_is_read_back_with_its_own_spaces(tmp_path):
    path = written(tmp_path, "a.json", [korean(random.Random(seed)) for seed in range(9)])
    rows, settings = Tagging.read_whole(path, TaskSettings())
    assert read(written(tmp_path, "sheet.json", [to_check(row, row.tags, settings) for row in rows])) == read(path)


def test_a_tagger_from_before_the_setting_splits_as_it_did():
    def words(text, units):
        return split_sentence(text, Tagger(finds_entities=True, units=units), Tally(), "").words

    assert (words("Paris، दिल्ली।", None), words("Paris، दिल्ली।", [])) == (
        ["Paris،", "दिल्ली।"],
        ["Paris", "،", "दिल्ली", "।"],
    )
    english = "“O’Brien’s anti‑war——U.S. café… costs €3.5”"
    assert words(english, None) == words(english, [])


@pytest.mark.parametrize("units", [["Hangul", "Thai", "-"], ["characters"]])
@pytest.mark.parametrize("kind", ["spelling", "bert", "gpt2"])
def test_each_unit_has_a_token_of_its_own_in_any_window(kind, units, pretrained, tmp_path, monkeypatch):
    folder = pretrained("bert") if kind == "spelling" else stock_checkpoint(kind, pretrained, tmp_path)
    plain = load_tokenizer(folder)
    tokenizer = with_spelling(plain) if kind == "spelling" else plain
    codec = TaggingCodec(TaskSettings(units=units, max_length=16), tokenizer, load_config(folder))
    rng, pieces = random.Random(0), [*"서울 ก้ำ  e\u0301\u1109\u1165-.\u200b🙂東", "cats", "LG"]
    tagger = Tagger(finds_entities=True, units=units)
    rows = [split_sentence("".join(rng.choices(pieces, k=30)), tagger, Tally(), "") for _ in range(60)]
    monkeypatch.setattr(feeder_tags, "SECTION_WORDS", 12)
    monkeypatch.setattr(feeder_tags, "_CONTEXT_WORDS", 2)
    places = [place for inputs in codec.inputs(rows) for place in inputs.places]
    assert all(len({*place.positions}) == len(place.positions) for place in places)
    assert sum(len(place.positions) for place in places) == sum(len(row.words) for row in rows)
    assert without_spelling(codec.tokenizer).tokenize("cats서울") == plain.tokenize("cats서울")


def test_the_checkpoint_the_pipeline_and_the_export_give_those_ends(pretrained, tmp_path):
    rng = random.Random(0)
    train, new = ([korean(rng) for _ in range(count)] for count in (100, 20))
    paths = {"train": written(tmp_path, "train.json", train), "valid": written(tmp_path, "new.json", new)}
    settings = {
        "training.max_steps": 60,
        "training.learning_rate": 0.02,
        "training.eval_strategy": "no",
        "model.task_encoder_size": 16,
    }
    results = hf_pretrain.finetune("tagging", pretrained("word2vec"), tmp_path / "tagger", **paths, settings=settings)
    assert results["metrics"]["f1"] == hf_pretrain.evaluate(tmp_path / "tagger", paths["valid"])["metrics"]["f1"] == 1
    texts, expected = [row["text"] for row in new], [row["label"] for row in new]
    found = hf_pretrain.load(tmp_path / "tagger")(texts)
    assert [[[each["start"], each["end"], each["label"]] for each in own["entities"]] for own in found] == expected
    piped = transformers.pipeline("token-classification", str(tmp_path / "tagger"), aggregation_strategy="simple")
    assert [[[each["start"], each["end"], each["entity_group"]] for each in own] for own in piped(texts)] == expected
    export = hf_pretrain.export_model(tmp_path / "tagger", "onnx", tmp_path / "onnx")
    assert hf_pretrain.load(export)(texts) == approximately(found)
