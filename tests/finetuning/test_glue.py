import json
from statistics import fmean

import pytest
from toy_glue import hub_split, write_glue

import hf_pretrain
from hf_pretrain.cli.main import main
from hf_pretrain.tasks.glue import GLUE

QUICK = {"training.max_steps": 40, "training.learning_rate": 2e-2, "training.eval_strategy": "no"}


@pytest.fixture(scope="module")
def hub_layout(tmp_path_factory):
    return write_glue(tmp_path_factory.mktemp("glue"))


def test_all_nine_with_their_average_and_submission_and_a_rerun_resumes(pretrained, hub_layout, tmp_path, capsys):
    command = [
        "finetune",
        "glue",
        "--model",
        str(pretrained("nnlm")),
        "--data",
        str(hub_layout),
        "--output",
        str(tmp_path),
    ]
    command += ["--set", *(f"{key}={value}" for key, value in QUICK.items())]
    assert main(command) == 0
    table, said = capsys.readouterr()
    assert "also needs AX.tsv, for" in said
    results = json.loads((tmp_path / "results.json").read_text())
    assert {name: list(task["metrics"]) for name, task in results["tasks"].items()} == {
        "cola": ["matthews_correlation"],
        "sst2": ["accuracy"],
        "mrpc": ["accuracy", "f1"],
        "stsb": ["pearson", "spearmanr"],
        "qqp": ["accuracy", "f1"],
        "mnli": ["accuracy", "accuracy_mismatched"],
        "qnli": ["accuracy"],
        "rte": ["accuracy"],
        "wnli": ["accuracy"],
    }
    assert results["metrics"]["average"] == fmean(fmean(task["metrics"].values()) for task in results["tasks"].values())
    assert "average *" in table

    sent = {path.stem: path.read_text().splitlines() for path in (tmp_path / "submission").iterdir()}
    assert sorted(sent) == ["CoLA", "MNLI-m", "MNLI-mm", "MRPC", "QNLI", "QQP", "RTE", "SST-2", "STS-B", "WNLI"]
    assert sent["SST-2"] == ["index\tprediction", *(f"{i}\t{i % 2}" for i in range(12))]
    assert sent["MNLI-mm"][1:4] == ["0\tentailment", "1\tneutral", "2\tcontradiction"]
    assert [float(line.split("\t")[1]) for line in sent["STS-B"][1:4]] == pytest.approx([0, 1, 2], abs=0.4)

    untouched = (tmp_path / "cola" / "model.safetensors").stat().st_mtime_ns
    for path in (tmp_path / "rte").iterdir():
        path.unlink()
    assert main(command) == 0
    assert capsys.readouterr().out == table
    assert (tmp_path / "cola" / "model.safetensors").stat().st_mtime_ns == untouched


def test_the_order_of_a_files_classes_does_not_matter_and_hidden_labels_are_not_scored(
    pretrained, hub_layout, tmp_path
):
    hf_pretrain.finetune("glue/mnli", pretrained("nnlm"), tmp_path, data=hub_layout, settings=QUICK)
    usual = hub_split("mnli", hidden=False, count=6)
    reverse = usual.align_labels_with_mapping({"contradiction": 0, "neutral": 1, "entailment": 2}, "label")
    assert reverse["label"][:] != usual["label"][:]
    assert [hf_pretrain.evaluate(tmp_path, rows)["metrics"]["accuracy"] for rows in (usual, reverse)] == [1, 1]

    partly = usual.map(lambda row: {"label": -1 if row["idx"] < 2 else row["label"]})
    report = hf_pretrain.evaluate(tmp_path, partly)
    assert (report["rows"], report["unlabelled"], report["metrics"]["accuracy"]) == (4, 2, 1)
    assert [line["label"] for line in hf_pretrain.predict(tmp_path, partly)] == list(GLUE["mnli"].classes) * 2


def test_a_collapsed_run_scores_0_with_a_warning_and_stray_quotes_merge_no_rows(pretrained, tmp_path, capsys):
    for split in ("train", "dev"):  # the rows differ only in a character that is unknown to the tokenizer
        (tmp_path / f"{split}.tsv").write_text(
            "".join(f'src\t{int(i % 4 > 0)}\t\t"the cats chase {chr(0x4E00 + i)} mice\n' for i in range(40))
        )
    results = hf_pretrain.finetune("glue/cola", pretrained("nnlm"), tmp_path / "run", data=tmp_path, settings=QUICK)
    assert results["rows"] == results["data"]["train_rows"] == 40
    assert results["metrics"] == results["baseline"] == {"matthews_correlation": 0}
    assert "every row the same answer" in capsys.readouterr().err


def test_the_hub_is_the_default(pretrained, tmp_path, monkeypatch):
    asked = []

    def load_dataset(hub_id, config, split, revision):
        asked.append((hub_id, config))
        return {name: hub_split("sst2", hidden=False) for name in ("train", "validation")}

    monkeypatch.setattr("datasets.load_dataset", load_dataset)
    assert hf_pretrain.finetune("glue/sst2", pretrained("nnlm"), tmp_path, settings=QUICK)["metrics"] == {"accuracy": 1}
    assert asked == [("nyu-mll/glue", "sst2")]


def test_the_classic_folders(pretrained, real_data, tmp_path):
    settings = {"training.max_steps": 2, "data.max_train_rows": 64, "training.eval_strategy": "no"}
    results = hf_pretrain.finetune(
        "glue/mrpc", pretrained("nnlm"), tmp_path, data=real_data / "glue", settings=settings
    )
    assert (results["rows"], results["data"]["train_rows"]) == (408, 64)
    assert results["baseline"] == pytest.approx({"accuracy": 0.684, "f1": 0.812}, abs=1e-3)
