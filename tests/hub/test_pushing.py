"""The real client against a stand-in Hub."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from hub.stand_in import Repository
from huggingface_hub import ModelCard, constants
from safetensors.torch import save_file
from support import shrunk, stock_checkpoint
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

import hf_pretrain
from hf_pretrain.cli.main import main
from hf_pretrain.hub.exporting import export_model
from hf_pretrain.hub.pushing import push
from hf_pretrain.messages import UserError
from hf_pretrain.models import FAMILIES
from hf_pretrain.storage import write_json
from hf_pretrain.training.checkpoint import load_model

RELEASED = Path(__file__).parents[1] / "frozen/format-2"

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
    lost = {"nnlm": "*.py", "gpt": "base.py"}  # their code is made good
    for family in FAMILIES:
        ignored = shutil.ignore_patterns(lost.get(family, "nothing"))
        folder = shutil.copytree(pretrained(family), tmp_path / "sent" / family, ignore=ignored)
        assert push(folder, family) == f"{hub.url}/ada/{family}"
    found = fresh_process(LOAD_BACK, *(f"ada/{family}" for family in FAMILIES))
    for family in FAMILIES:
        torch.testing.assert_close(torch.tensor(found[f"ada/{family}"]), vectors(pretrained(family)), atol=0, rtol=0)

    assert hub.repositories["ada/by-trainer"].private
    for name in ("by-trainer", "by-method"):
        files = hub.repositories[f"ada/{name}"].files
        assert {"elmo.py", "head_base.py", "layer_recurrent.py"} <= set(files)
        (tmp_path / "back").mkdir(exist_ok=True)
        for file, content in files.items():
            (tmp_path / "back" / file).write_bytes(content)
        logits = vectors(tmp_path / "back", AutoModelForSequenceClassification)
        torch.testing.assert_close(logits, torch.tensor(found["trained"]))


def test_one_commit_holds_the_model_and_nothing_private(hub, pretrained, tmp_path, tmp_path_factory):
    folder = shutil.copytree(pretrained("gpt"), tmp_path / "gpt")
    (folder / "checkpoint-5").mkdir()
    for name in (
        "optimizer.pt",
        "training_args.bin",
        "my_script.py",
        ".env",
        "learned_rows.npy",
        "scored_rows.npy",
        "checkpoint-5/config.json",
    ):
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


@pytest.mark.parametrize(
    ("before", "flags", "is_private", "said"),
    [
        (None, [], True, "is private"),
        (None, ["--private"], True, "is private"),
        (None, ["--public"], False, "is public. Anyone can read"),
        (False, [], False, "is public. Anyone can read"),
        (True, ["--public"], True, "is private, and stays so"),
    ],
)
def test_a_new_repository_is_private_unless_asked_and_an_old_one_stays_as_it_is(
    before, flags, is_private, said, hub, capsys
):
    if before is not None:
        hub.repositories["ada/model"] = Repository(private=before)
    assert main(["push", "--model", str(RELEASED / "glove"), "ada/model", *flags]) == 0
    assert (hub.repositories["ada/model"].private, hub.repositories["ada/model"].commits) == (is_private, 1)
    assert said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("classifier", ["vocabulary of", "labels", "from a single row, so that training rows can be read back"]),
        ("qa-word2vec", ["a lexicon"]),
        ("gpt", ["learned by heart"]),
    ],
)
def test_a_released_checkpoint_goes_up_unchanged_and_push_says_what_it_shows(name, shown, hub, capsys):
    push(RELEASED / name, "ada/model")
    files, said = hub.repositories["ada/model"].files, capsys.readouterr().err
    assert [phrase for phrase in shown if phrase not in said] == []
    assert "run.json" not in files
    for file in ("model.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json"):
        assert files[file] == (RELEASED / name / file).read_bytes()


def test_no_local_path_is_sent_and_a_label_that_looks_like_one_is(hub, corpus_file, tmp_path):
    vectors, folder = shutil.copytree(RELEASED / "word2vec", tmp_path / "vectors"), tmp_path / "run"
    settings = shrunk("nnlm", {"training.max_steps": 1, "training.initial_vectors": str(vectors)})
    hf_pretrain.pretrain("nnlm", corpus_file, folder, settings=settings)
    assert str(vectors) in (folder / "recipe.yaml").read_text()
    for name, fields in {
        "config.json": {"encoder": {"_name_or_path": str(vectors)}, "id2label": {"0": "/usr/bin"}},
        "tokenizer_config.json": {"name_or_path": "C:\\Users\\secret\\vectors"},
        "results.json": {"data": {"train": "secret/train.txt"}},
    }.items():
        (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | fields))
    with (folder / "README.md").open("a") as card:
        card.write(f"From `secret/train.txt` and {tmp_path}/notes.txt, for `/usr/bin`: https://example.com/usr/lib")
    push(folder, "ada/model")

    files = hub.repositories["ada/model"].files
    assert [name for name, data in files.items() if bytes(tmp_path.parent) in data or b"secret" in data] == []
    assert yaml.safe_load(files["recipe.yaml"])["training"]["initial_vectors"] == "vectors"
    assert json.loads(files["config.json"])["id2label"] == {"0": "/usr/bin"}
    assert files["README.md"].endswith(b"`train.txt` and notes.txt, for `/usr/bin`: https://example.com/usr/lib")


def test_nothing_stays_that_changes_what_loads(hub):
    stale = "adapter_config.json adapter_model.safetensors added_tokens.json config_sentence_transformers.json "
    stale += "pytorch_model.bin onnx/model.onnx 2_Dense/config.json model-00001-of-00002.safetensors"
    own = [".gitattributes", "LICENSE", "demo.py", "data/config.json", "2_Notes/notes.md"]
    hub.repositories["ada/used"] = Repository(private=True, files=dict.fromkeys([*stale.split(), *own], b"{}"))
    for name in ("ada/used", "ada/new"):
        push(RELEASED / "glove", name)
    assert set(hub.repositories["ada/used"].files) == {*hub.repositories["ada/new"].files, *own}


def test_a_sentence_encoder_is_pushed_with_every_module(hub, pretrained, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    folder = stock_checkpoint("bert", pretrained, tmp_path / "encoder")
    width = json.loads((folder / "config.json").read_text())["hidden_size"]
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3_Normalize": "Normalize"}
    modules = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for i, (path, kind) in enumerate(kinds.items())
    ]
    write_json(folder / "modules.json", modules)
    write_json(folder / "config_sentence_transformers.json", {"prompts": {"q": "dogs "}, "default_prompt_name": "q"})
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": width, "pooling_mode_mean_tokens": True})
    write_json(folder / "2_Dense/config.json", {"in_features": width, "out_features": 3, "bias": False})
    (folder / "2_Dense/pytorch_model.bin").touch()
    with pytest.raises(UserError, match="2_Dense has its weights only as a pickle"):
        push(folder, "ada/encoder")
    save_file({"linear.weight": torch.randn(3, width)}, folder / "2_Dense/model.safetensors")
    push(folder, "ada/encoder")
    push("ada/encoder", "ada/copy")

    for name, content in hub.repositories["ada/copy"].files.items():
        (tmp_path / "back" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "back" / name).write_bytes(content)
    there, here = (
        library.SentenceTransformer(str(path)).encode("cats").tolist() for path in (tmp_path / "back", folder)
    )
    assert there == here
    assert len(there) == 3


def test_private_never_writes_to_a_public_repository(hub, pretrained):
    push(pretrained("glove"), "ada/open", private=False)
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


BAD_GATEWAY = 502, b"<html><h1>502 Bad Gateway</h1></html>", {"Content-Type": "text/html"}
NO_ROOM = 403, {"error": "Private repository storage limit reached, please upgrade your plan"}


@pytest.mark.parametrize(
    ("where", "answer", "message"),
    [
        ("xet-write-token", (401, {"error": "Invalid credentials"}), "did not accept the token"),
        ("xet-write-token", (403, {"error": "The token may only read"}), "may only read. Check the token's rights"),
        ("xet-write-token", NO_ROOM, "no room for ada/model: Private repository storage limit"),
        ("/commit/", NO_ROOM, "no room for ada/model: Private repository storage limit"),
        ("/commit/", BAD_GATEWAY, "is failing: it answered with error 502. Try again later"),
        ("validate-yaml", BAD_GATEWAY, "is failing: it answered with error 502. Try again later"),
        ("validate-yaml", (400, b'"license" must be one of [mit]'), 'refuses the card.*"license" must be one of'),
    ],
)
def test_a_refusal_is_reported_by_its_cause(where, answer, message, hub, monkeypatch):
    if "xet" in where:
        pytest.importorskip("hf_xet")
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    hub.refusals[where] = answer
    with pytest.raises(UserError, match=message) as caught:
        push(RELEASED / "glove", "ada/model")
    assert "safe to run" not in str(caught.value)
    assert bool(hub.repositories) == (where != "validate-yaml")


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
