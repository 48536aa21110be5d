"""A distillation refuses mistakes before any work, caches the teacher's answers, and resumes at any stage."""

import json
import shutil

import pytest
import transformers
from datasets import Dataset
from sentence_transformers import SentenceTransformer
from support import WIDTH, assert_same_weights
from toy_tasks import classification, nli, rows, tagging

import hf_pretrain
from hf_pretrain.cli.main import main
from hf_pretrain.distillation import corpus
from hf_pretrain.distillation.answers import TeacherCache
from hf_pretrain.distillation.distillers import ClassDistiller
from hf_pretrain.encoding.network import Network, open_network
from hf_pretrain.training.pacer import Pacer

BRIEF = {"training.max_steps": 12, "training.save_steps": 4, "model.hidden_size": WIDTH, "data.valid_share": 0.1}


@pytest.fixture(autouse=True)
def _own_cache_and_small_shards(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_PRETRAIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(corpus, "_SHARD_ROWS", 20)
    monkeypatch.setattr(corpus, "_MOST_CROPS_PER_ROW", 0)


@pytest.fixture
def asked(monkeypatch):
    """The texts that a stock model is asked about."""
    texts, ask = [], ClassDistiller.ask

    def recorded(self, network, asked_rows):
        if network.model.config.model_type == "gpt2":
            texts.extend(row.text for row in asked_rows)
        return ask(self, network, asked_rows)

    monkeypatch.setattr(ClassDistiller, "ask", recorded)
    return texts


def lines(count, seed=0):
    return list(dict.fromkeys(rows(classification, count, seed)["text"]))


def distill(teacher, output, texts, settings=None, **options):
    return hf_pretrain.distill(
        "classification", teacher, "word2vec", output, corpus=iter(texts), settings=BRIEF | (settings or {}), **options
    )


def test_the_teacher_answers_each_row_once_and_another_teacher_is_noticed(teacher, asked, tmp_path):
    own = shutil.copytree(teacher(classification), tmp_path / "teacher")
    texts = lines(100)
    first = distill(own, tmp_path / "first", [*texts, "", *texts])
    assert sorted(asked) == sorted(texts)
    assert distill(own, tmp_path / "first", [*texts, "", *texts]) == first
    distill(own, tmp_path / "second", texts, {"training.learning_rate": 0.1})
    assert len(asked) == len(texts)

    changed = transformers.AutoModelForSequenceClassification.from_pretrained(own)
    changed.score.weight.data.neg_()
    changed.save_pretrained(own)
    with pytest.raises(hf_pretrain.UserError, match="differs in --teacher"):
        distill(own, tmp_path / "first", texts)
    distill(own, tmp_path / "first", texts, overwrite=True)
    assert len(asked) == 2 * len(texts)


def test_scored_rows_never_enter_the_corpus(teacher, asked, tmp_path, capsys):
    valid, test = rows(classification, 10, seed=1), rows(classification, 10, seed=2)
    scored = {*valid["text"], *test["text"]}
    texts = [text for text in lines(50) if text not in scored]
    disguised = [f"  {text.upper().replace(' ', '  ')}" for text in scored]
    results = distill(teacher(classification), tmp_path / "run", disguised + texts, valid=valid, test=test)
    assert asked == texts
    assert results["data"]["corpus_rows"] == len(texts)
    assert f"{len(scored)} rows of the given text are validation or test rows too" in capsys.readouterr().err


def test_a_small_corpus_is_eked_out_with_parts_of_its_texts_that_are_not_scored(teacher, asked, tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "_MOST_CROPS_PER_ROW", 3)
    texts, valid = (
        lines(40),
        Dataset.from_list([{"text": "owls", "label": "animal"}, {"text": "poets", "label": "trade"}]),
    )
    results = distill(teacher(classification), tmp_path / "run", texts, valid=valid)
    crops = asked[len(texts) :]
    assert (results["data"]["corpus_rows"], results["data"]["crops"]) == (len(texts), len(set(crops)))
    assert len(crops) > 20
    assert all(any(crop in text != crop for text in texts) for crop in crops)
    assert not {"owls", "poets"} & set(crops)


def test_the_training_text_is_the_corpus_but_for_its_held_out_part(teacher, asked, tmp_path):
    train = rows(classification, 100, seed=1)
    results = hf_pretrain.distill(
        "classification", teacher(classification), "word2vec", tmp_path, train=train, settings=BRIEF
    )
    taught, weighed_on = asked[: results["data"]["corpus_rows"]], asked[results["data"]["corpus_rows"] :]
    assert len(weighed_on) == results["rows"]
    assert set(taught) == set(train["text"]) - set(weighed_on)


def test_a_student_with_no_corpus_to_agree_on_is_cross_validated_whatever_it_costs(teacher, pretrained, tmp_path):
    student = pretrained("word2vec")
    options = {"train": rows(classification, 40, seed=1), "settings": {"training.max_steps": 2}}
    results = hf_pretrain.distill("classification", teacher(classification), student, tmp_path, **options)
    assert (results["data"]["train_rows"], results["folds"]) == (40, 1)
    assert "accuracy" in results["metrics"]


def test_a_run_stopped_at_each_stage_ends_as_if_it_never_was(blank_teacher, asked, tmp_path, monkeypatch):
    def run(name):
        return distill(blank_teacher, tmp_path / name, lines(100), train=rows(classification, 40, seed=1))

    on_step_end, ask = Pacer.on_step_end, ClassDistiller.ask
    stops = {"teacher": 50, "untaught": 1, "stopped": 10}

    def stop_once_in_each_folder(self, args, state, *rest, **kwargs):
        folder = args.output_dir.rpartition("/")[2]
        if stops.get(folder) == state.global_step:
            del stops[folder]
            raise KeyboardInterrupt
        on_step_end(self, args, state, *rest, **kwargs)

    def stop_once_among_the_answers(*arguments):
        if len(asked) == 40 and not interrupted:
            interrupted.append(True)
            raise KeyboardInterrupt
        return ask(*arguments)

    interrupted = []
    with monkeypatch.context() as patch:
        patch.setattr(Pacer, "on_step_end", stop_once_in_each_folder)
        patch.setattr(ClassDistiller, "ask", stop_once_among_the_answers)
        for _ in range(4):
            with pytest.raises(KeyboardInterrupt):
                run("stopped")
    assert (stops, len(asked)) == ({}, len(set(asked)))
    resumed, whole = run("stopped"), run("whole")
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    assert_same_weights(load(tmp_path / "stopped"), load(tmp_path / "whole"))
    assert (resumed["metrics"], resumed["steps"]) == (whole["metrics"], whole["steps"])


def test_max_minutes_cuts_the_answers_and_the_training(teacher, tmp_path, capsys):
    results = distill(teacher(classification), tmp_path / "run", lines(200), {"training.max_minutes": 1e-9})
    assert (results["data"]["corpus_rows"], results["steps"]) == (20, 1)
    assert "left time for the first 20 of" in capsys.readouterr().err


def test_the_saved_recipe_repeats_the_run(teacher, tmp_path):
    distill(teacher(classification), tmp_path / "first", lines(100), {"tokenizer.lowercase": False})
    recipe = tmp_path / "first/recipe.yaml"
    hf_pretrain.distill(recipe, teacher(classification), "word2vec", tmp_path / "second", corpus=iter(lines(100)))
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    assert_same_weights(load(tmp_path / "first"), load(tmp_path / "second"))


MISTAKES = {
    "has no text": {"corpus": ["", " "]},
    "only rows that are scored": {"corpus": lines(5), "valid": rows(classification, 5, seed=0)},
    "nothing to learn from": {"corpus": None},
    "no head for tagging": {"recipe": "tagging"},
    "takes single texts": {"recipe": "nli", "train": rows(nli, 30, seed=0)},
    "one task": {"recipe": "glue"},
    "pre-training recipe": {"recipe": "bert"},
    "has a task's head": {"recipe": "embedding"},
    "model.hidden_size": {"settings": {"model.hiden_size": 3}},
    "training.learning_rate": {"settings": {"training.learning_rte": 3}},
    "does not fit": {"train": rows(classification, 40, seed=0).add_item({"text": "iron", "label": "metal"})},
    "gives one label": {
        "train": rows(classification, 9, 0).map(lambda _: {"labels": ["animal", "trade"]}, remove_columns="label")
    },
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_refused_before_any_work(message, teacher, tmp_path):
    arguments = {"recipe": "classification", "model": "word2vec", "corpus": lines(20)} | MISTAKES[message]
    arguments["corpus"] = arguments["corpus"] and iter(arguments["corpus"])
    with pytest.raises(hf_pretrain.UserError, match=message):
        hf_pretrain.distill(teacher=teacher(classification), output=tmp_path / "run", **arguments)
    assert not (tmp_path / "run").exists()


def test_the_command_prints_the_three_side_by_side(teacher, tmp_path, capsys):
    rows(tagging, 40, seed=1).to_json(tmp_path / "train.jsonl")
    (tmp_path / "corpus.txt").write_text("\n".join(map(" ".join, rows(tagging, 50, seed=2)["tokens"])))
    command = ["distill", "tagging", "--teacher", teacher(tagging), "--model", "word2vec", "--output", tmp_path / "run"]
    command += ["--train", tmp_path / "train.jsonl", "--corpus", tmp_path / "corpus.txt"]
    assert main([*map(str, command), "--set", *(f"{key}={value}" for key, value in BRIEF.items())]) == 0
    printed = capsys.readouterr().out
    for model in json.loads((tmp_path / "run/results.json").read_text())["models"]:
        assert "{:.3f} to {:.3f}".format(*model["interval"]["f1"]) in printed
        assert any(
            line.startswith(model["name"]) and f"{model['metrics']['f1']:.3f}" in line for line in printed.split("\n")
        )


def test_a_teacher_that_ran_out_of_time_answers_no_more_rows_when_the_run_resumes(teacher, tmp_path, monkeypatch):
    def run():
        return distill(teacher(classification), tmp_path / "run", lines(100), train=rows(classification, 40, seed=1))

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("hf_pretrain.distillation.answers.TeacherCache._answer_within", lambda *_: 40)
        patch.setattr("hf_pretrain.finetuning.run.Finetuning.run", interrupt)  # after the student's pre-training
        with pytest.raises(KeyboardInterrupt):
            run()
    assert run()["data"]["corpus_rows"] == 40


@pytest.mark.parametrize(
    ("recipe", "setting", "message"),
    [
        ("classification", {"training.initial_vectors": "word2vec"}, "is for `pretrain`"),
        ("embedding", {"training.eval_strategy": "epoch"}, "scored once"),
    ],
)
def test_a_setting_that_could_not_take_effect_is_refused(recipe, setting, message, blank_teacher, tmp_path):
    with pytest.raises(hf_pretrain.UserError, match=message):
        hf_pretrain.distill(recipe, blank_teacher, "word2vec", tmp_path, corpus=iter(lines(20)), settings=setting)


def test_a_published_teacher_whose_config_names_no_problem_type(teacher, tmp_path):
    own = shutil.copytree(teacher(classification), tmp_path / "teacher")
    config = json.loads((own / "config.json").read_text())
    del config["problem_type"]
    (own / "config.json").write_text(json.dumps(config))
    distill(own, tmp_path / "student", lines(100))
    distill(teacher(classification), tmp_path / "expected", lines(100))
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    assert_same_weights(load(tmp_path / "student"), load(tmp_path / "expected"))


def test_an_encoder_with_another_pooling_is_asked_again(pretrained, tmp_path):
    SentenceTransformer(str(pretrained("bert")), device="cpu").save(str(tmp_path / "encoder"))

    def answers():
        network = open_network(tmp_path / "encoder", None)
        cache = TeacherCache(network, Network.logits, False)
        return cache(list(network.read(iter(["the owls hunt mice"]))))[0]

    by_mean = answers()
    pooling = tmp_path / "encoder/1_Pooling/config.json"
    pooling.write_text(json.dumps(json.loads(pooling.read_text()) | {"pooling_mode": "cls"}))
    assert answers() != pytest.approx(by_mean, abs=1e-3)
