"""What a card says of a model's descent, its faults and its use, and the metadata that the Hub would refuse."""

import json
import shutil

import pytest
from huggingface_hub import ModelCard, metadata_save
from support import WIDTH, stock_checkpoint
from toy_tasks import classification, rows

import hf_pretrain
from hf_pretrain.messages import UserError
from hf_pretrain.training.card_metadata import published_ancestor

BRIEF = {"training.max_steps": 1}


@pytest.fixture
def local_copy(pretrained, tmp_path):
    """A folder that was made from a published model."""
    folder = shutil.copytree(pretrained("bert"), tmp_path / "my-folder")
    metadata_save(folder / "README.md", {"base_model": "ada/bert"})
    return folder


def test_the_published_ancestor_is_handed_down_to_a_student_and_no_folder_is_named(local_copy, corpus_file, tmp_path):
    teacher, student = tmp_path / "my-teacher", tmp_path / "student"
    hf_pretrain.finetune("classification", local_copy, teacher, train=rows(classification, 40, seed=0), settings=BRIEF)
    settings = BRIEF | {"model.hidden_size": WIDTH}
    hf_pretrain.distill("classification", teacher, "word2vec", student, corpus=corpus_file, settings=settings)
    for folder, parent in ((teacher, "my-folder"), (student, "my-teacher")):
        card = ModelCard.load(folder / "README.md")
        assert card.data.base_model == "ada/bert"
        assert "a model made from `ada/bert`" in card.text
        assert parent not in card.content


def test_further_pre_training_keeps_the_published_ancestor(local_copy, corpus_file, tmp_path):
    hf_pretrain.pretrain("bert", corpus_file, tmp_path / "run", start_from=local_copy, settings=BRIEF)
    assert ModelCard.load(tmp_path / "run/README.md").data.base_model == "ada/bert"


def test_an_ancestor_is_found_by_its_id_in_the_cache_and_in_a_released_run(tmp_path):
    assert published_ancestor("ada/bert@refs/pr/1") == "ada/bert"
    snapshot = tmp_path / "models--ada--tiny-bert/snapshots/0a1b"
    snapshot.mkdir(parents=True)
    assert published_ancestor(snapshot) == "ada/tiny-bert"
    for teacher, expected in (("ada/teacher", "ada/teacher"), ("a-folder", None)):
        (tmp_path / "results.json").write_text(json.dumps({"base_model": "word2vec", "teacher": teacher}))
        assert published_ancestor(tmp_path) == expected


def test_the_card_has_the_warnings_of_the_run(pretrained, tmp_path):
    untrained = BRIEF | {"training.fit_head": False, "training.learning_rate": 0, "training.head_learning_rate": 0}
    train = rows(classification, 40, seed=0)
    results = hf_pretrain.finetune("classification", pretrained("glove"), tmp_path, train=train, settings=untrained)
    assert "underfitted" in results["warnings"]
    card = ModelCard.load(tmp_path / "README.md")
    assert "Warning from its training:** underfitted" in card.text
    assert card.data.base_model is None


def test_an_embedder_is_shown_with_sentence_transformers(local_copy, corpus_file, tmp_path, run_card):
    pytest.importorskip("sentence_transformers")
    settings = BRIEF | {"model.hidden_size": WIDTH}
    hf_pretrain.distill("embedding", local_copy, "word2vec", tmp_path / "run", corpus=corpus_file, settings=settings)
    assert "SentenceTransformer(checkpoint" in (tmp_path / "run/README.md").read_text()
    card = run_card(tmp_path / "run")
    assert "sentence-transformers" in card.tags
    assert card.base_model == "ada/bert"


def test_an_import_and_its_export_name_the_published_model(pretrained, tmp_path):
    source = stock_checkpoint("bert", pretrained, tmp_path / "models--ada--bert/snapshots/0a1b")
    imported = hf_pretrain.import_model(source, tmp_path / "my-import")
    exported = hf_pretrain.export_model(imported, "transformers", tmp_path / "stock")
    assert [ModelCard.load(folder / "README.md").data.base_model for folder in (imported, exported)] == ["ada/bert"] * 2
    assert "my-import" not in (exported / "README.md").read_text()


@pytest.mark.parametrize(
    ("setting", "message"),
    [({"training.license": "apache"}, "Did you mean apache-2.0"), ({"training.language": "zh-cn"}, "such as en or zh")],
)
def test_what_the_hub_would_refuse_is_refused_before_training(setting, message, corpus_file, tmp_path):
    with pytest.raises(UserError, match=message):
        hf_pretrain.pretrain("word2vec", corpus_file, tmp_path / "run", settings=setting)
    assert not (tmp_path / "run").exists()
