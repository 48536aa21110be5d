"""A tagger learns from spelling alone, and gives the same answers wherever it is run."""

import json
import os
import shutil
import string
import subprocess
import sys

import onnxruntime
import pytest
import torch
import transformers
from support import model_and_tokenizer
from toy_tasks import FILLERS, classification, rows

import hf_pretrain
from hf_pretrain.models.base import IGNORED
from hf_pretrain.training.checkpoint import save_checkpoint

QUICK = {
    "training.max_steps": 80,
    "training.per_device_train_batch_size": 16,
    "training.head_learning_rate": 2e-2,
    "training.eval_strategy": "no",
    "model.task_encoder_size": 16,
}
TEXT = "the Zorblat Quux make snerdine soup Wibble-Frob chase frobnik"
ENTITIES = [("NAME", "Zorblat Quux"), ("DRUG", "snerdine"), ("NAME", "Wibble-Frob")]


def tagging(rng):
    """No made-up word comes twice. Its capital or its ending is all that tells its tag."""

    def word():
        return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 7)))

    parts = [
        [(word().title(), "B-NAME"), (word().title(), "I-NAME")][: rng.randint(1, 2)],
        [(f"{word()}-{word()}".title(), "B-NAME")],
        [(f"{word()}ine", "B-DRUG"), ("acid", "I-DRUG")][: rng.randint(1, 2)],
        [(word(), "O")],
    ]
    pairs = [pair for part in rng.sample(parts, 3) for pair in [(rng.choice(FILLERS), "O"), *part]]
    return {"tokens": [word for word, _ in pairs], "tags": [tag for _, tag in pairs]}


def tune(checkpoint, output, make=tagging, **changes):
    data = {"train": rows(make, 320, seed=0), "valid": rows(make, 40, seed=1)}
    return hf_pretrain.finetune(make.__name__, checkpoint, output, **data, settings=QUICK | changes)["metrics"]


@pytest.fixture(scope="module")
def tagger(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    assert tune(pretrained("word2vec"), folder)["f1"] > 0.95
    return folder


def logits_of(folder, texts):
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
    return transformers.AutoModelForTokenClassification.from_pretrained(folder)(**inputs).logits.detach()


def test_an_elmo_that_reads_lower_case_characters_sees_capitals(corpus_file, tmp_path):
    save_checkpoint(*model_and_tokenizer("elmo-characters", corpus_file, num_hidden_layers=1), tmp_path / "elmo")
    metrics = tune(tmp_path / "elmo", tmp_path / "tagger")
    assert metrics["f1"] > 0.95
    assert hf_pretrain.evaluate(tmp_path / "tagger", rows(tagging, 40, seed=1))["metrics"] == metrics


@pytest.mark.parametrize("strategy", ["simple", "first", "average", "max"])
def test_the_pipeline_finds_whole_entities(tagger, strategy):
    found = transformers.pipeline("token-classification", str(tagger), aggregation_strategy=strategy)(TEXT)
    assert [(entity["entity_group"], TEXT[entity["start"] : entity["end"]]) for entity in found] == ENTITIES


def test_predict_finds_the_same(tagger):
    [found] = hf_pretrain.predict(tagger, iter([TEXT]))
    assert found["tags"] == ["O", "B-NAME", "I-NAME", "O", "B-DRUG", "O", "B-NAME", "O", "O"]


def test_onnx_gives_the_same_logits(tagger, tmp_path):
    folder = hf_pretrain.export_model(tagger, "onnx", tmp_path / "onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for texts in ([TEXT, "Yaks", "", "the 足球 make soup"], [""]):
        inputs = tokenizer(texts, padding=True, return_tensors="np")
        [found] = session.run(None, dict(inputs))
        torch.testing.assert_close(torch.from_numpy(found), logits_of(tagger, texts), atol=1e-3, rtol=1e-3)


def test_it_runs_without_the_package(tagger, tmp_path):
    script = """
import json, sys
sys.modules["hf_pretrain"] = None  # importing it now fails
import transformers
tag = transformers.pipeline("token-classification", sys.argv[1], aggregation_strategy="first", trust_remote_code=True)
print(json.dumps([[each["entity_group"], sys.argv[2][each["start"] : each["end"]]] for each in tag(sys.argv[2])]))
"""
    environment = os.environ | {"HF_HOME": str(tmp_path / "home"), "HF_MODULES_CACHE": str(tmp_path / "modules")}
    command = [sys.executable, "-c", script, str(tagger), TEXT]
    done = subprocess.run(command, cwd=tmp_path, env=environment, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert list(map(tuple, json.loads(done.stdout))) == ENTITIES


def test_a_stock_trainer_trains_it_from_labels_on_first_pieces(pretrained, tmp_path):
    names = ["O", "B-NAME", "I-NAME", "B-DRUG", "I-DRUG"]
    switches = {"spelling_features": True, "crf": True, "adversarial_step": 0.3, "task_encoder_size": 16}
    tokenizer = hf_pretrain.HfpSpellingTokenizer.from_pretrained(pretrained("word2vec"))
    torch.manual_seed(0)
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        pretrained("word2vec"), id2label=dict(enumerate(names)), **switches
    )

    def encode(row):
        inputs = tokenizer(row["tokens"], is_split_into_words=True)
        inputs["labels"] = [IGNORED] * len(inputs["input_ids"])
        for word, tag in enumerate(row["tags"]):
            inputs["labels"][inputs.word_to_tokens(word).start] = names.index(tag)
        return inputs

    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=80, learning_rate=2e-2, save_strategy="no", use_cpu=True, disable_tqdm=True
    )
    collator = transformers.DataCollatorForTokenClassification(tokenizer)
    trainer = transformers.Trainer(model, arguments, collator, rows(tagging, 320, seed=0).map(encode))
    trainer.train()
    logits, labels, _ = trainer.predict(rows(tagging, 40, seed=1).map(encode))
    assert (logits.argmax(-1) == labels)[labels != IGNORED].mean() > 0.95


def test_tuning_it_again_starts_from_what_it_learned(tagger, tmp_path):
    rates = {f"training.{part}learning_rate": 0 for part in ("", "head_", "embedding_")}
    settings = QUICK | rates | {"training.max_steps": 1}
    hf_pretrain.finetune("tagging", tagger, tmp_path, train=rows(tagging, 25, seed=2), settings=settings)
    temperature = json.loads((tagger / "results.json").read_text()).get("temperature", 1)
    torch.testing.assert_close(logits_of(tmp_path, [TEXT]) / temperature, logits_of(tagger, [TEXT]))


def test_its_backbone_serves_other_tasks_as_before(tagger, pretrained, tmp_path):
    def vectors(folder):
        inputs = transformers.AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt")
        return transformers.AutoModel.from_pretrained(folder)(**inputs).last_hidden_state

    assert torch.equal(vectors(tagger), vectors(pretrained("word2vec")))  # a table under a tagger is not tuned
    assert tune(tagger, tmp_path, classification, **{"training.max_steps": 10})["accuracy"] > 0.9
    assert "spelling_ids" not in transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXT)


def test_a_resumed_run_ends_where_the_whole_run_does(pretrained, tmp_path, caplog):
    steps = {"training.max_steps": 8, "training.save_steps": 4, "training.save_total_limit": 2}
    tune(pretrained("word2vec"), tmp_path, **steps)
    expected = logits_of(tmp_path, [TEXT])
    (tmp_path / "results.json").unlink()
    shutil.rmtree(tmp_path / "checkpoint-8")
    tune(pretrained("word2vec"), tmp_path, **steps)
    assert "resum" in caplog.text.lower()
    assert torch.equal(logits_of(tmp_path, [TEXT]), expected)
