"""A user's cells pass through `predict` unchanged, and what it adds to them is never read back as the truth."""

import csv
import datetime
import gc
import json
from decimal import Decimal
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from toy_tasks import classification, nli, qa, regression, rows, several, tagging

import hf_pretrain
from hf_pretrain import UserError
from hf_pretrain.data import writing
from hf_pretrain.data.readers.examples import ReadOptions
from hf_pretrain.data.readers.tagged import read_tagged
from hf_pretrain.data.readers.texts import read_texts
from hf_pretrain.data.tables import Record

BRIEF = {"training.max_steps": 2}


@pytest.fixture(scope="module")
def classifier(tuned):
    return hf_pretrain.load(tuned(classification))


def json_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def labelled(source, **options):
    examples = read_texts(source, ReadOptions(**options), label="class", pair=None, labelled=True)
    return [(example.text, example.label) for example in examples]


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".parquet"])
def test_a_key_that_comes_late_is_kept(suffix, classifier, tmp_path):
    source = json_lines(tmp_path / "in.jsonl", [{"text": "owls"}] * 1000 + [{"text": "poets", "note": "late"}])
    output = hf_pretrain.predict(classifier, source, output=tmp_path / f"out{suffix}")
    read = {".jsonl": lambda path: pd.read_json(path, lines=True), ".csv": pd.read_csv, ".parquet": pd.read_parquet}
    assert read[suffix](output)["note"].dropna().to_dict() == {1000: "late"}


def test_a_verdict_and_a_span_that_come_late_are_honoured(tmp_path):
    early = [{"text": "owls", "label": "animal"}] * 1000
    source = json_lines(tmp_path / "a.jsonl", [*early, {"text": "poets", "label": "animal", "answer": "reject"}])
    assert labelled(source) == [("owls", "animal")] * 1000
    early = [{"text": "it rained", "spans": []}] * 1000
    source = json_lines(tmp_path / "b.jsonl", [*early, {"text": "in Oakvale", "spans": [[3, 10, "LOC"]]}])
    assert list(read_tagged(source, ReadOptions(), labelled=True))[-1].tags == ["O", "B-LOC"]


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(2),
        pd.Index([7, 3]),
        pd.Index(["a", "b"], name="ticket"),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["shop", None]),
    ],
    ids=["counting", "filtered", "named", "two levels"],
)
def test_a_frame_comes_back_as_it_was_given(index, classifier, tmp_path):
    frame = pd.DataFrame(
        {
            "text": ["the owls", "the poets"],
            "at": pd.to_datetime(["2024-03-01 00:00", "2024-03-01 00:30"]).tz_localize("Asia/Tokyo").as_unit("ns"),
            "p": [1.23456789e-12, np.nan],
            "count": pd.array([2**60 + 1, None], "Int64"),
            "kind": pd.Categorical(["x", "y"], ["y", "x", "z"], ordered=True),
        }
    ).set_axis(index)
    found = pd.read_parquet(hf_pretrain.predict(classifier, frame, output=tmp_path / "out.parquet"))
    pd.testing.assert_frame_equal(found[frame.columns], frame, check_exact=True)
    assert list(found["label"]) == ["animal", "trade"]

    first, second = read_lines(hf_pretrain.predict(classifier, frame, output=tmp_path / "out.jsonl"))
    assert (first["p"], second["p"], first["count"], second["count"]) == (1.23456789e-12, None, 2**60 + 1, None)
    table = pd.read_csv(hf_pretrain.predict(classifier, frame, output=tmp_path / "out.csv"))
    assert first["at"] == table["at"][0] == "2024-03-01 00:00:00+09:00"
    if not isinstance(index, pd.RangeIndex):
        assert list(table[index.names[0] or "index"]) == list(index.get_level_values(0))


def test_a_frame_may_mix_types_in_a_column(classifier, tmp_path):
    cells = [1, "a", [[0, 4, "X"]], {}]
    frame = pd.DataFrame({"text": ["owls"] * 4, 5: cells, "meta": [{}] * 4}, index=[1, "b", 2, 3])
    lines = read_lines(hf_pretrain.predict(classifier, frame, output=tmp_path / "out.jsonl"))
    assert [line["5"] for line in lines] == cells
    found = pd.read_parquet(hf_pretrain.predict(classifier, frame, output=tmp_path / "out.parquet"))
    assert list(found["5"]) == ["1", "a", '[[0, 4, "X"]]', "{}"]


def test_parquet_keeps_its_schema(classifier, tmp_path):
    count, moment = 2500, 1_700_000_000_123_456_789  # of rows, which are more than one batch; in nanoseconds
    columns = {
        "text": pa.array(["the owls", None], pa.large_string()),
        "small": pa.array([-1, None], pa.int8()),
        "large": pa.array([2**64 - 1, 0], pa.uint64()),
        "single": pa.array([0.1, 1], pa.float32()),
        "map": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int16())),
        "at": pa.array([moment, None], pa.timestamp("ns", "Europe/Oslo")),
        "clock": pa.array([123_456_789, None], pa.time64("ns")),
        "price": pa.array([Decimal("1.50"), None], pa.decimal128(9, 2)),
        "blob": pa.array([b"\xff", b""]),
        "shop": pa.array(["a", "b"]).dictionary_encode(),
        "none": pa.array([None, None], pa.date32()),
    }
    given = pa.table(columns, metadata={"owner": "me"}).take(np.arange(count) % 2)
    parquet.write_table(given.append_column("row", pa.array(range(count), pa.int32())), tmp_path / "in.parquet")
    given = parquet.read_table(tmp_path / "in.parquet")
    found = parquet.read_table(hf_pretrain.predict(classifier, tmp_path / "in.parquet", output=tmp_path / "o.parquet"))
    assert found.select(given.column_names).equals(given)
    assert (found.schema.metadata[b"owner"], found["label"].to_pylist()) == (b"me", ["animal", None] * (count // 2))


def test_class_labels_keep_their_names(classifier, tmp_path):
    def dataset(names):
        data = datasets.Dataset.from_dict({"text": ["owls", "poets", "cats"], "label": [0, 1, 0]})
        return data.cast_column("label", datasets.ClassLabel(names=names)).select([2, 1])

    data = dataset(["animal", "trade"])
    data.to_parquet(tmp_path / "in.parquet")
    for source in (data, data.to_iterable_dataset(), tmp_path / "in.parquet"):
        output = hf_pretrain.predict(classifier, source, output=tmp_path / "out.parquet", overwrite=True)
        found = datasets.Dataset(parquet.read_table(output))
        assert (found.features["label"], found.select_columns(data.column_names)[:]) == (
            data.features["label"],
            data[:],
        )
    with pytest.raises(UserError, match="name the classes of label differently"):
        hf_pretrain.predict(classifier, [data, dataset(["trade", "animal"])], output=tmp_path / "two.parquet")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([{}, {}], ["{}", "{}"]),
        ([{"a": [{}]}, None], ['{"a": [{}]}', None]),
        ([2**60 + 1, 0.5], [str(2**60 + 1), "0.5"]),
        ([1, 0.5], [1, 0.5]),
    ],
)
def test_what_parquet_has_no_type_for_is_kept_as_text(cells, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_BATCH_ROWS", 1)
    writing.WRITERS[".parquet"](tmp_path / "out.parquet", [Record(["meta"], [cell]) for cell in cells])
    assert parquet.read_table(tmp_path / "out.parquet")["meta"].to_pylist() == expected


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("count", [1, 60, 3000])  # the disk fills with the workbook, or at the sheet's end, or before
@pytest.mark.parametrize("suffix", [".xlsx", ".parquet"])
def test_a_full_disk_is_a_short_error(suffix, count, classifier, tmp_path):
    resource = pytest.importorskip("resource")
    frame = pd.DataFrame({"text": [f"owls {i}" for i in range(count)]})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(UserError, match=r"Cannot write.*No space left"):
            hf_pretrain.predict(classifier, frame, output=tmp_path / f"out{suffix}")
        gc.collect()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("suffix", writing.WRITERS)
def test_what_is_written_is_read_back_as_it_was(suffix, classifier, tmp_path):
    given = [("=owls", "+ve"), ("'@poets", "-ve"), ("'tis cats", "'+ve"), ("''-dogs", "-1")]
    at = datetime.datetime(2024, 3, 1)
    frame = pd.DataFrame(given, columns=["text", "label"]).assign(note=" indented", at=at)
    output = hf_pretrain.predict(classifier, frame, output=tmp_path / f"out{suffix}")
    assert labelled(output) == given
    again = read_lines(hf_pretrain.predict(classifier, output, output=tmp_path / "again.jsonl"))
    assert [(line["text"], line["label"], line["note"]) for line in again] == [(*row, " indented") for row in given]


def test_in_a_file_that_is_not_ours_only_a_label_loses_its_escape(tmp_path):
    (tmp_path / "edited.csv").write_text("text,label\n'@owls' she wrote,'+ve\npoets,+ve\n")
    assert labelled(tmp_path / "edited.csv") == [("'@owls' she wrote", "+ve"), ("poets", "+ve")]


# For each task: its label column, another usual name for that, and a wrong label.
SPOILT = {
    classification: ("label", "intent", lambda row: "trade" if row["label"] == "animal" else "animal"),
    several: ("labels", "tags", lambda row: [name for name in ("cats", "dogs") if name not in row["labels"]]),
    regression: ("score", "rating", lambda row: 3500 - row["score"]),
    tagging: ("tags", "ner_tags", lambda row: row["tags"][1:] + row["tags"][:1]),
    qa: ("answer", "answer_text", lambda row: next(w for w in row["context"].split() if w != row["answer"])),
}


@pytest.mark.parametrize("suffix", writing.WRITERS)
@pytest.mark.parametrize("make", SPOILT)
def test_predictions_are_not_taken_for_labels(make, suffix, tuned, tmp_path):
    model, (label, other, spoil) = hf_pretrain.load(tuned(make)), SPOILT[make]
    wrong = rows(make, 12, seed=1).map(lambda row: {label: spoil(row)})
    metrics = hf_pretrain.evaluate(model, wrong)["metrics"]
    options = {"top_k": None if make in (regression, tagging) else 2, "overwrite": True}
    once, twice = tmp_path / f"once{suffix}", tmp_path / f"twice{suffix}"
    for data in (wrong, wrong.rename_column(label, other)):
        hf_pretrain.predict(model, hf_pretrain.predict(model, data, output=once, **options), output=twice, **options)
        assert hf_pretrain.evaluate(model, once)["metrics"] == hf_pretrain.evaluate(model, twice)["metrics"] == metrics

    hf_pretrain.predict(model, wrong.remove_columns(label), output=once, **options)
    with pytest.raises(UserError, match="but those that `predict` wrote"):
        hf_pretrain.evaluate(model, once)
    asked = hf_pretrain.evaluate(model, once, settings={"data.label_column": "label" if make is several else label})
    assert next(iter(asked["metrics"].values())) == pytest.approx(1)


def test_training_does_not_learn_predictions_unasked(classifier, pretrained, tmp_path):
    output = hf_pretrain.predict(classifier, iter(["the owls", "the poets"]), output=tmp_path / "out.csv")
    with pytest.raises(UserError, match=r"`predict` wrote \(label, score\).*data.label_column"):
        hf_pretrain.finetune("classification", pretrained("word2vec"), tmp_path / "run", train=output)


@pytest.mark.parametrize(
    "content",
    [
        "text,label,score\nowls,animal,0.95\npoets,trade,1\n",  # the user's own, as are the next three
        "text,label,score\nowls,animal,3.3333333\npoets,trade,1\n",
        "text,label,score\nowls,animal,0.1666667\npoets,trade,0\n",
        "text,label,score\nowls,animal,\npoets,trade,\n",
        "Score;Text;Label;Intent\n0,912345648;owls;trade;animal\n0,72345674;poets;animal;trade\n",  # ours, edited
        "predicted_label,text,score,label\ntrade,owls,1,animal\nanimal,poets,1,trade\n",
    ],
)
def test_a_users_own_label_is_told_from_ours(content, tmp_path):
    (tmp_path / "own.csv").write_text(content)
    assert labelled(tmp_path / "own.csv") == [("owls", "animal"), ("poets", "trade")]


def test_a_checkpoint_reads_the_columns_that_it_learned_from(pretrained, tmp_path):
    data = rows(classification, 100, seed=0).to_pandas()
    frame = data.rename(columns={"text": "english", "label": "kind"}).assign(text="the soup", label="other")
    settings = BRIEF | {"data.text_column": "english", "data.label_column": "kind"}
    hf_pretrain.finetune("classification", pretrained("word2vec"), tmp_path / "run", train=frame, settings=settings)
    model = hf_pretrain.load(tmp_path / "run")
    for source in (frame, frame.rename(columns=str.upper), data):
        assert hf_pretrain.evaluate(model, source)["metrics"]["accuracy"] == 1
    frame[["english"]].to_csv(tmp_path / "alone.csv", index=False)
    for results in (model(frame), model(frame.to_dict("records")), hf_pretrain.predict(model, tmp_path / "alone.csv")):
        assert [result["label"] for result in results] == list(data["label"])
    assert hf_pretrain.evaluate(model, frame, settings={"data.text_column": "text"})["metrics"]["accuracy"] < 0.7

    brief = {"settings": BRIEF, "valid": frame[:20], "corpus": frame[20:]}
    results = hf_pretrain.distill("classification", model, pretrained("word2vec"), tmp_path / "student", **brief)
    assert hf_pretrain.evaluate(tmp_path / "student", frame[:20])["metrics"] == results["metrics"]
    assert results["metrics"]["accuracy"] > 0.7


def test_a_tagger_remembers_a_column_by_number_in_files_of_that_width(pretrained, tmp_path):
    def conll(name, line):
        sentences = (zip(row["tokens"], row["tags"], strict=True) for row in rows(tagging, 40, seed=0))
        (tmp_path / name).write_text("\n".join("".join(line.format(*pair) for pair in own) for own in sentences))
        return tmp_path / name

    train, settings = conll("a.conll", "{0} {1} B-WORD\n"), BRIEF | {"data.label_column": "2"}
    hf_pretrain.finetune("tagging", pretrained("word2vec"), tmp_path / "run", train=train, settings=settings)
    expected = hf_pretrain.evaluate(tmp_path / "run", train, settings={"data.label_column": "2"})["metrics"]
    for source in (train, conll("b.conll", "{0} NN x {1}\n")):
        assert hf_pretrain.evaluate(tmp_path / "run", source)["metrics"] == expected


@pytest.mark.parametrize("make", [classification, several, regression])
def test_a_row_with_no_text_gets_no_label(make, tuned, tmp_path, capsys):
    model, null = hf_pretrain.load(tuned(make)), {"label": None, "score": None}
    records = [{"text": None}, {"text": "the cats"}, {"text": " \t"}, {"n": 1}]
    texts, expected = [record.get("text") for record in records], [null, model("the cats"), null, null]
    assert list(hf_pretrain.predict(model, json_lines(tmp_path / "in.jsonl", records))) == expected
    assert "no text: 3 (the first is" in capsys.readouterr().err
    for inputs in (texts, records, pd.Series(texts, dtype="string"), pd.DataFrame(records), {"text": texts}):
        assert model(inputs) == expected
        assert "no text: 3 (the first is" in capsys.readouterr().err
    assert list(hf_pretrain.predict(model, iter(texts))) == expected
    assert model("") == model(None) == model({"text": None}) == null
    top_k = None if make is regression else 2
    with hf_pretrain.predict(model, iter(texts), output=tmp_path / "out.csv", top_k=top_k).open() as file:
        assert [any(cells[1:]) for cells in csv.reader(file)] == [True, False, True, False, False]


def test_a_pair_and_a_question_need_both_texts(tuned):
    for make, key in ((nli, "label"), (qa, "answer")):
        results = hf_pretrain.load(tuned(make))([("honey", "the owls"), ("", "the owls"), ("honey", None), None])
        assert [result[key] is None for result in results] == [False, True, True, True]


def test_no_text_is_a_vector_of_zeros_and_a_column_of_texts_is_several(pretrained, tmp_path):
    model = hf_pretrain.load(pretrained("bert"))
    texts = ["the owls", None, "poets", ""]
    found = np.load(hf_pretrain.predict(model, pd.DataFrame({"text": texts}), output=tmp_path / "out.npy"))
    expected = [model.embed("the owls"), np.zeros(found.shape[1]), model.embed("poets"), np.zeros(found.shape[1])]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(model.embed({"text": texts[::2]}), expected[::2], atol=1e-5)


@pytest.mark.parametrize("cell", ["12.50", "$1 200", "2024-03-01T10:00", "-1e-3"])
def test_a_table_of_figures_has_no_text(cell, classifier, tmp_path):
    (tmp_path / "amounts.csv").write_text(f"id,amount\n1,{cell}\n2,{cell}\n")
    with pytest.raises(UserError, match=r"found no text column.*id, amount"):
        list(hf_pretrain.predict(classifier, tmp_path / "amounts.csv"))


def test_class_folders_get_an_answer_for_each_file(classifier, tmp_path):
    files = {"a/1.txt": "the\nowls\n\nchase", "b/2.txt": "poets\nmake", "b/3.txt": "", "unsup/4.txt": "cats"}
    for name, text in files.items():
        (path := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    expected = list(zip([tmp_path / "data" / name for name in files], ["animal", "trade", None, "animal"], strict=True))
    written = read_lines(hf_pretrain.predict(classifier, tmp_path / "data", output=tmp_path / "out.jsonl"))
    for lines in (hf_pretrain.predict(classifier, tmp_path / "data"), written):
        assert [(Path(line["path"]), line["label"]) for line in lines] == expected
    assert list(written[0]) == ["path", "text", "label", "score"]
