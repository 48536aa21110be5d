"""The real client against a stand-in Hub."""

import shutil

import pytest
import torch
from huggingface_hub import ModelCard
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

import hf_pretrain
from hf_pretrain.hub.exporting import export_model
from hf_pretrain.hub.pushing import push
from hf_pretrain.messages import UserError
from hf_pretrain.models import FAMILIES
from hf_pretrain.training.checkpoint import load_model

LOAD_BACK = """
import json, sys
sys.modules["hf_pretrain"] = None  # as if it were not installed
import torch
from datasets import Dataset
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

@torch.no_grad()
def vectors(model, name):
    tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=True)
    return model.eval()(**tokenizer("The cats chase mice.", return_tensors="pt"))[0].tolist()

found = {name: vectors(AutoModel.from_pretrained(name, trust_remote_code=True), name) for name in sys.argv[1:]}

model = AutoModelForSequenceClassification.from_pretrained("ada/elmo", trust_remote_code=True)
tokenizer = AutoTokenizer.from_pretrained("ada/elmo", trust_remote_code=True)
rows = Dataset.from_list([{**tokenizer(text), "label": label} for label, text in enumerate(["cats", "poets"])])
arguments = TrainingArguments("by-trainer", max_steps=1, push_to_hub=True, hub_private_repo=True, use_cpu=True)
trainer = Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
trainer.train()
trainer.push_to_hub()
model.push_to_hub("by-method")
tokenizer.push_to_hub("by-method")
found["trained"] = vectors(model, "ada/elmo")
print(json.dumps(found))
"""


@torch.no_grad()
def vectors(checkpoint, auto_class=AutoModel):
    batch = AutoTokenizer.from_pretrained(checkpoint)("The cats chase mice.", return_tensors="pt")
    return auto_class.from_pretrained(checkpoint)(**batch)[0]


def test_a_sentence_encoder_is_pushed_with_its_pooling(hub, pretrained, corpus_file, tmp_path):
    settings = {"training.max_steps": 2, "model.hidden_size": 16}
    hf_pretrain.distill(
        "embedding", pretrained("bert"), "word2vec", tmp_path / "run", corpus=corpus_file, settings=settings
    )
    push(tmp_path / "run", "ada/search")
    for name in ("modules.json", "1_Pooling/config.json"):
        assert hub.repositories["ada/search"].files[name] == (tmp_path / "run" / name).read_bytes()


def test_every_family_loads_back_elsewhere_and_the_stock_methods_push(hub, pretrained, fresh_process, tmp_path):
    for family in FAMILIES:
        assert push(pretrained(family), family) == f"{hub.url}/ada/{family}"
    found = fresh_process(LOAD_BACK, *(f"ada/{family}" for family in FAMILIES))
    for family in FAMILIES:
        torch.testing.assert_close(torch.tensor(found[f"ada/{family}"]), vectors(pretrained(family)), atol=0, rtol=0)

    assert hub.repositories["ada/by-trainer"].private
    for name in ("by-trainer", "by-method"):
        files = hub.repositories[f"ada/{name}"].files
        assert {"elmo.py", "heads.py", "recurrent.py"} <= set(files)
        (tmp_path / "back").mkdir(exist_ok=True)
        for file, content in files.items():
            (tmp_path / "back" / file).write_bytes(content)
        logits = vectors(tmp_path / "back", AutoModelForSequenceClassification)
        torch.testing.assert_close(logits, torch.tensor(found["trained"]))


def test_one_commit_holds_the_model_and_nothing_private(hub, pretrained, tmp_path, tmp_path_factory):
    folder = shutil.copytree(pretrained("gpt"), tmp_path / "gpt")
    (folder / "checkpoint-5").mkdir()
    for name in ("optimizer.pt", "training_args.bin", "my_script.py", ".env", "checkpoint-5/config.json"):
        (folder / name).write_text("private")
    push(folder, "ada/mine", private=True)

    repository = hub.repositories["ada/mine"]
    assert (repository.private, repository.commits) == (True, 1)
    code = {path.name for path in pretrained("gpt").glob("*.py")}
    settings = {"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "recipe.yaml"}
    assert set(repository.files) == code | settings | {"model.safetensors", "results.json", "README.md"}
    assert [name for name, data in repository.files.items() if bytes(tmp_path_factory.getbasetemp()) in data] == []
    assert "checkpoint = 'ada/mine'" in repository.files["README.md"].decode()


def test_a_second_push_leaves_nothing_of_the_first_model(hub, pretrained, saved):
    push(pretrained("gpt"), "ada/model")
    files = hub.repositories["ada/model"].files
    files["LICENSE"] = b"mine"
    push(saved("glove"), "ada/model")  # like an intermediate checkpoint, it has no card
    assert not {"gpt.py", "results.json", "generation_config.json"} & set(files)
    assert files["LICENSE"] == b"mine"
    assert ModelCard(files["README.md"].decode()).data.tags == ["hf-pretrain", "glove"]


def test_a_hub_id_serves_as_the_model(hub, pretrained, tmp_path):
    push(pretrained("glove"), "ada/glove")
    push("ada/glove", "ada/copy")
    assert hub.repositories["ada/copy"].files.keys() == hub.repositories["ada/glove"].files.keys()
    there, here = (
        export_model(m, "glove", tmp_path / "out", overwrite=True).read_text()
        for m in ("ada/copy", pretrained("glove"))
    )
    assert there == here


def test_private_never_writes_to_a_public_repository(hub, pretrained):
    push(pretrained("glove"), "ada/open")
    with pytest.raises(UserError, match="is public, so nothing was sent"):
        push(pretrained("nnlm"), "ada/open", private=True)
    assert hub.repositories["ada/open"].commits == 1


@pytest.mark.parametrize(
    ("repo_id", "token", "drops", "message"),
    [
        ("ada/model", "", None, "needs a token"),
        ("ada/model", "hf_expired", None, "did not accept the token"),
        ("bob/model", None, None, "refused to write to bob/model: You don't have the rights"),
        ("ada/model", None, "/commit/", "Could not push to http://127.0.0.1"),
        ("a/b/c", None, None, "Write it as user/name"),
    ],
)
def test_a_failed_push_says_why(repo_id, token, drops, message, hub, pretrained, monkeypatch):
    hub.drops = drops
    if token is not None:
        monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(UserError, match=message):
        push(pretrained("glove"), repo_id)
    assert not any(repository.commits for repository in hub.repositories.values())


def test_a_model_with_only_a_pickle_is_refused_without_asking_the_hub_to_convert_it(hub, pretrained):
    push(pretrained("bert"), "ada/old")
    files = hub.repositories["ada/old"].files
    files["pytorch_model.bin"] = files.pop("model.safetensors")
    with pytest.raises(UserError, match="only as a pickle"):
        load_model("AutoModel", "ada/old")


REVISED = """
import json, hf_pretrain
hf_pretrain.export_model("ada/model@refs/pr/7", "glove", "vectors.txt")
hf_pretrain.push("ada/model@refs/pr/7", "copy")
print(json.dumps(open("vectors.txt").read()))
"""


def test_a_model_is_fetched_at_the_revision_that_is_named(hub, pretrained, fresh_process, tmp_path):
    push(pretrained("glove"), "model")
    hub.asked.clear()
    expected = export_model(pretrained("glove"), "glove", tmp_path / "expected.txt").read_text()
    assert fresh_process(REVISED) == expected
    of_the_model = [path for path in hub.asked if "ada/model" in path]
    assert any("refs%2Fpr%2F7" in path for path in of_the_model)
    assert not [path for path in of_the_model if "/main" in path]
