"""Several processes under torchrun, on the CPU and on loopback, against one."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from accelerate.commands.config.config_args import load_config_from_file
from support import assert_same_weights, corpus_text, labelled_rows, shrunk
from transformers import AutoModel

import hf_pretrain
from hf_pretrain.pretraining import kernel_trainer
from hf_pretrain.training import processes, resuming

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the name of the loopback interface is Linux's")

SCRIPT = """
import atexit, json, os, pathlib, sys, time
import torch
import hf_pretrain
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.schedule import Schedule

def list_threads(moment, folder=pathlib.Path(__file__).parent):
    time.sleep(0.5)  # Linux lists a thread for a moment after it has ended
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    (folder / f"threads-{moment}-{os.environ['RANK']}").write_text("".join(names))

atexit.register(list_threads, "at-exit")  # the first to be registered runs last
for function, arguments, options in json.loads(sys.argv[1]):
    assert getattr(hf_pretrain, function)(*arguments, **options)["hardware"]["processes"] == 2
list_threads("at-work")

# Each process has spent another time on the start of its table.
arguments = RunArguments("unused", use_cpu=True, max_minutes=1)
assert Schedule(torch.optim.SGD([torch.zeros(1)]), arguments, 10, seconds=torch.distributed.get_rank()).seconds == 0.5
"""
# Plain SGD, so that a gradient of the wrong size shows.
SGD = {"training.optim": "sgd", "training.learning_rate": 0.1, "training.max_grad_norm": 0, "training.use_cpu": True}
SGD |= {"training.muon_learning_rate": None, "training.embedding_learning_rate": None, "training.bf16": False}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"--master-port={probe.getsockname()[1]}"


def cases(folder, backbone, count):
    """The text makes 9 blocks and the file 9 rows, so at the end of an epoch one process has nothing."""
    text, out = str(folder / "text.txt"), folder / str(count)
    batch = {"training.per_device_train_batch_size": 4 // count}
    neural = SGD | batch | {"model.sampled_softmax": 16, "training.max_steps": 5}
    settings = dict.fromkeys(["nnlm", "elmo", "bert", "gpt"], neural)
    settings |= {"word2vec": batch | {"training.max_steps": 400}, "glove": {"training.max_steps": 128}}
    for recipe, changes in settings.items():
        yield "pretrain", [recipe, text, str(out / recipe)], {"valid": text, "settings": shrunk(recipe, changes)}
    for name, start in {"table": None, "encoder": str(backbone)}.items():
        options = {"start_from": start, "settings": {"training.max_steps": 3, "training.use_cpu": True}}
        yield "pretrain", ["embedding", text, str(out / name)], options
    tuning = SGD | batch | {"training.max_steps": 5, "training.eval_strategy": "epoch"}
    tuning |= {"model.classifier_dropout": 0, "model.word_dropout": 0}  # each process draws its own
    for recipe in ("classification", "qa"):
        files = dict.fromkeys(["train", "valid"], str(folder / f"{recipe}.jsonl"))
        yield "finetune", [recipe, str(backbone), str(out / recipe)], files | {"settings": tuning}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, pretrained):
    folder, backbone = tmp_path_factory.mktemp("processes"), pretrained("bert")
    (folder / "text.txt").write_text(corpus_text(5) + "\nThe cats chase mice. " * 4)
    (folder / "classification.jsonl").write_text(labelled_rows(9))
    answers = {"text": ["mice"], "answer_start": [11]}
    questions = [{"question": f"What {n}?", "context": "cats chase mice", "answers": answers} for n in range(9)]
    (folder / "qa.jsonl").write_text("\n".join(map(json.dumps, questions)))
    for function, arguments, options in cases(folder, backbone, 1):
        getattr(hf_pretrain, function)(*arguments, **options)
    (folder / "script.py").write_text(SCRIPT)
    work = json.dumps(list(cases(folder, backbone, 2)))
    environment = os.environ | LOOPBACK | {"HF_PRETRAIN_CACHE": str(folder / "cache")}
    command = [*TORCHRUN, free_port(), "--nproc-per-node=2", folder / "script.py", work]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    return folder


def results(runs, name):
    return [json.loads((runs / count / name / "results.json").read_text()) for count in "12"]


@pytest.mark.parametrize("name", ["nnlm", "elmo", "bert", "gpt", "glove", "classification", "qa"])
def test_two_processes_make_the_updates_of_one_with_twice_the_batch(name, runs):
    assert_same_weights(*(AutoModel.from_pretrained(runs / count / name) for count in "12"), atol=2e-5)
    one, two = results(runs, name)
    assert two["metrics"] == pytest.approx(one["metrics"], rel=1e-3)
    assert (two["tokens"], two.get("rows")) == (one["tokens"], one.get("rows"))
    if name != "glove":
        assert two["training_loss"][-1] == pytest.approx(one["training_loss"][-1], rel=1e-4)


def test_a_table_of_whole_texts_is_the_same_in_two_processes(runs):
    assert_same_weights(*(AutoModel.from_pretrained(runs / count / "table") for count in "12"), atol=1e-4)
    one, two = results(runs, "table")
    assert two["tokens"] == one["tokens"]


def test_word2vec_learns_as_much_in_two_processes(runs):
    one, two = results(runs, "word2vec")
    assert two["tokens"] == one["tokens"]
    assert one["metrics"]["loss"] < 0.9 * one["metrics"]["initial_loss"]
    assert two["metrics"]["loss"] == pytest.approx(one["metrics"]["loss"], rel=0.05)


@pytest.mark.parametrize("rank", [0, 1])
def test_no_thread_of_a_group_outlives_the_interpreter(rank, runs):
    """One that does aborts a finished run now and then, when it frees its last tensor too late."""
    assert "gloo" in (runs / f"threads-at-work-{rank}").read_text()
    assert "gloo" not in (runs / f"threads-at-exit-{rank}").read_text()


@pytest.mark.parametrize(("count", "times"), [(1, 1), (2, 1.8), (16, 1.8)])
def test_a_change_that_every_process_makes_is_not_made_that_many_times(count, times, monkeypatch):
    monkeypatch.setattr(processes, "add_up", lambda values: values.mul_(count))
    table = torch.ones(2, 3)
    with kernel_trainer._keeping_in_step([table]):
        table[0] += torch.tensor([1.0, -2.0, 0.0])
    torch.testing.assert_close(table, torch.tensor([[1 + times, 1 - 2 * times, 1], [1, 1, 1.0]]))


def test_two_nodes_resume_after_one_is_killed(corpus_file, tmp_path):
    settings = shrunk("gpt", SGD | {"training.max_steps": 150, "training.save_steps": 10})
    command = ["-m", "hf_pretrain", "pretrain", "gpt", "--data", corpus_file, "--output", tmp_path / "run", "--set"]
    command += [f"{key}={'null' if value is None else value}" for key, value in settings.items()]
    options = {"env": os.environ | LOOPBACK, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

    def start():
        shared = [*TORCHRUN, free_port(), "--nnodes=2", "--nproc-per-node=1"]
        return [psutil.Popen([*shared, f"--node-rank={rank}", *command], **options) for rank in (0, 1)]

    first, second = start()
    while not resuming.checkpoints(tmp_path / "run"):
        assert first.poll() is None, first.communicate()[1][-3000:]
        time.sleep(0.01)
    for process in [*second.children(recursive=True), second]:
        process.kill()
    first.communicate(timeout=300)
    assert first.returncode != 0
    assert not (tmp_path / "run/results.json").exists()

    nodes = start()
    (printed, said), (printed_too, _) = (node.communicate(timeout=600) for node in nodes)
    assert [node.returncode for node in nodes] == [0, 0], said[-3000:]
    assert "Resuming from" in said
    assert "perplexity" in printed
    assert "perplexity" not in printed_too
    settings["training.per_device_train_batch_size"] *= 2
    alone = hf_pretrain.pretrain("gpt", corpus_file, tmp_path / "alone", settings=settings)
    together = json.loads((tmp_path / "run/results.json").read_text())
    assert together["tokens"] == alone["tokens"]
    assert together["metrics"] == pytest.approx(alone["metrics"], rel=0.01)


@pytest.mark.parametrize("name", ["several-gpus", "several-machines"])
def test_accelerate_reads_the_configs_that_we_ship(name):
    config = load_config_from_file(str(Path(__file__).parents[2] / "accelerate_configs" / f"{name}.yaml"))
    assert config.distributed_type == "MULTI_GPU"
    assert config.num_processes == 8 * config.num_machines
