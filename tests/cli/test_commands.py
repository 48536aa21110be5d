import io
import json
import math
import os
import subprocess
import sys

import pytest
import torch
from support import shrunk
from transformers import AutoModel, AutoTokenizer

from hf_pretrain.cli.main import main
from hf_pretrain.models import FAMILIES

REVIEWS = "text,label\n" + "".join(
    f"the {word} {i},{label}\n" for i in range(20) for word, label in (("cats", "[bold]Pets"), ("cooks", "=1+1"))
)


@pytest.fixture
def run(capsys):
    def run(*arguments):
        status = main([*map(str, arguments)])
        return status, *capsys.readouterr()

    return run


@pytest.fixture(scope="module")
def classifier(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    (folder / "reviews.csv").write_text(REVIEWS)
    command = f"finetune classification --model {pretrained('bert')} --train {folder}/reviews.csv --output {folder}/run"
    assert (
        main(
            [
                *command.split(),
                "--set",
                "training.learning_rate=1e-2",
                "--set",
                "training.max_steps=60",
                "training.eval_strategy=no",
            ]
        )
        == 0
    )
    return folder / "run"


def test_help_and_the_recipes_do_not_wait_for_torch():
    command = [sys.executable, "-X", "importtime", "-m", "hf_pretrain", "recipes"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "glue/sst2" in done.stdout
    assert "rich" in done.stderr
    assert "torch" not in done.stderr


def test_a_printed_recipe_can_be_edited_and_run_and_a_rerun_prints_the_results(run, corpus_file, tmp_path):
    (tmp_path / "mine.yaml").write_text(run("recipes", "nnlm")[1].replace("order: 5", "order: 3"))
    assert run("tokenizer", "--data", corpus_file, "--output", tmp_path / "tokenizer")[0] == 0
    command = ["pretrain", tmp_path / "mine.yaml", "--data", corpus_file, "--output", tmp_path / "run"]
    command += ["--tokenizer", tmp_path / "tokenizer", "--set", *(f"{k}={v}" for k, v in shrunk("nnlm").items())]
    status, table, _ = run(*command)
    loss = json.loads((tmp_path / "run" / "results.json").read_text())["metrics"]["loss"]
    assert status == 0
    assert f"{loss:.4f}" in table
    assert AutoModel.from_pretrained(tmp_path / "run").config.order == 3
    assert run(*command)[:2] == (0, table)


def test_evaluate_prints_labels_as_text_and_json_on_request(run, classifier):
    arguments = "evaluate", "--model", classifier, "--data", classifier.parent / "reviews.csv"
    assert "[bold]Pets" in run(*arguments)[1]
    results = json.loads(run(*arguments, "--json")[1])
    assert (results["metrics"]["accuracy"], results["baseline"]["accuracy"], results["rows"]) == (1, 0.5, 40)


def test_predict_gives_a_line_for_each_line_of_standard_input(run, classifier, monkeypatch):
    text = "the cats\n\nthe cooks\n" + "the cats " * 900 + "\n"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    _, out, err = run("predict", "--model", classifier, "--data", "-")
    lines = [json.loads(line) for line in out.splitlines()]
    assert (len(lines), lines[0]["label"], lines[2]["label"]) == (4, "[bold]Pets", "=1+1")
    assert "were cut" not in err


def test_predict_ends_quietly_when_its_reader_has_gone(run, classifier, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", pipe)
        status, _, err = run("predict", "--model", classifier, "--data", classifier.parent / "reviews.csv")
    assert status == 0
    assert "error" not in err


@pytest.mark.parametrize("family", FAMILIES)
def test_a_checkpoint_with_no_head_gives_the_mean_of_its_tokens(run, pretrained, family, tmp_path):
    (tmp_path / "texts.txt").write_text("cats chase mice\nThe dogs bury bones. The owls hunt.\n")
    first = json.loads(
        run("predict", "--model", pretrained(family), "--data", tmp_path / "texts.txt")[1].splitlines()[0]
    )
    inputs = AutoTokenizer.from_pretrained(pretrained(family))("cats chase mice", return_tensors="pt")
    expected = AutoModel.from_pretrained(pretrained(family))(**inputs).last_hidden_state[0, 1:4].mean(0)
    torch.testing.assert_close(torch.tensor(first["embedding"]), expected, atol=1e-4, rtol=1e-4)


def test_evaluate_gives_a_language_models_loss_per_token_word_and_byte(run, pretrained, tmp_path):
    text = "The cats chase mice."
    (tmp_path / "text.txt").write_text(text + "\n")
    metrics = json.loads(run("evaluate", "--model", pretrained("gpt"), "--data", tmp_path / "text.txt", "--json")[1])[
        "metrics"
    ]
    tokenizer = AutoTokenizer.from_pretrained(pretrained("gpt"))
    ids = torch.tensor([*tokenizer(text)["input_ids"], tokenizer.sep_token_id])
    logits = FAMILIES["gpt"].family()["AutoModelForCausalLM"].from_pretrained(pretrained("gpt"))(ids[None]).logits[0]
    nats = torch.nn.functional.cross_entropy(logits[:-1], ids[1:], reduction="sum").item()
    expected = {"loss": nats / 6, "perplexity": math.exp(nats / 6), "word_perplexity": math.exp(nats / 4)}
    assert metrics == pytest.approx(expected | {"bits_per_byte": nats / math.log(2) / 21}, rel=1e-4)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("pretrain brt --data {corpus}", "Did you mean bert?"),
        ("pretrain bert --data {folder}/absent.txt", "absent.txt: no such file"),
        ("pretrain bert --data {corpus} --set model.hiden_size=8", "Did you mean model.hidden_size?"),
        ("pretrain bert --data {corpus} --set model.hidden_size", "has no value"),
        ("pretrain qa --data {corpus}", "Try `finetune`"),
        ("finetune bert --model {model} --train {reviews}", "pre-training recipe"),
        ("finetune classification --model {model}", "Give --train"),
        ("finetune classification --model {folder}/absent --train {reviews}", "no folder"),
        ("finetune classification --model {model} --train {folder}/one.csv", "needs two classes"),
        ("finetune classification --model {model} --train {reviews} --valid {folder}/one.csv", "data.label_map"),
        ("finetune classification --model {model} --train {reviews} --set data.max_lenght=9", "data.max_length?"),
        ("finetune classification --model {model} --train {reviews} --set model.hidden_size=32", "no weights that fit"),
    ],
)
def test_a_mistake_gets_a_short_error_and_leaves_nothing(run, pretrained, corpus_file, tmp_path, command, message):
    (tmp_path / "reviews.csv").write_text(REVIEWS)
    (tmp_path / "one.csv").write_text("text,label\nthe cats,yes\nthe dogs,Yes\n")
    paths = {
        "corpus": corpus_file,
        "folder": tmp_path,
        "model": pretrained("bert"),
        "reviews": tmp_path / "reviews.csv",
    }
    status, out, err = run(*command.format(**paths).split(), "--output", tmp_path / "run")
    assert (status, out) == (1, "")
    assert message in err.splitlines()[-1]
    assert not (tmp_path / "run").exists()


def test_rows_in_both_splits_and_cut_rows_are_counted(run, pretrained, tmp_path):
    (tmp_path / "train.csv").write_text(REVIEWS + "cats " * 50 + ",=1+1\n")
    (tmp_path / "dev.csv").write_text("text,label\nthe cats 3,=1+1\nthe owls,=1+1\nthe bees,new\n")
    settings = "--set", "training.max_steps=1", "data.max_length=16"
    _, _, err = run(
        "finetune",
        "classification",
        "--model",
        pretrained("gpt"),
        "--data",
        tmp_path,
        "--output",
        tmp_path / "run",
        *settings,
    )
    assert "1 of the 3 scored rows are rows that the model has learned from" in err
    assert "1 training inputs were cut" in err
    assert "never saw, which count as errors: new" in err


def test_every_training_file_that_is_named_is_trained_on(run, pretrained, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(REVIEWS)
    files = f"--train {tmp_path}/a.csv --train {tmp_path}/b.csv --valid {tmp_path}/a.csv --output {tmp_path}/run"
    run("finetune", "classification", "--model", pretrained("gpt"), *files.split(), "--set", "training.max_steps=1")
    assert json.loads((tmp_path / "run/results.json").read_text())["data"]["train_rows"] == 80


def test_the_threads_spin_is_set_before_torch_reads_it():
    script = "import os, sys; from hf_pretrain.cli.main import main; main(['recipes', 'bert'])"
    script += "; assert 'torch' not in sys.modules; print(os.environ['GOMP_SPINCOUNT'])"
    unset = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    for environment, expected in ((unset, b"3000"), (unset | {"GOMP_SPINCOUNT": "7"}, b"7")):
        assert subprocess.check_output([sys.executable, "-c", script], env=environment).split()[-1] == expected
