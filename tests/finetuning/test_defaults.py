import pytest
import torch
import transformers
import yaml
from support import corpus_text, shrunk, tiny_config, tiny_model
from toy_tasks import classification, rows

import hf_pretrain
from hf_pretrain.finetuning.defaults import model_defaults, training_defaults
from hf_pretrain.finetuning.plan import plan_finetuning, read_recipe
from hf_pretrain.pretraining.objective import epochs_for_corpus
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.training.arguments import build_arguments
from hf_pretrain.training.optimizers import parameter_groups
from hf_pretrain.training.recipe import built_in_recipes

NLI, SEQUENCE = TaskSettings(task="nli"), "AutoModelForSequenceClassification"


def switches(recipe, config, settings=None):
    return model_defaults(plan_finetuning(*read_recipe(recipe, settings), config, pooling=None))


@pytest.mark.parametrize(("deviation", "given", "rate"), [(1.28, {}, 0.005), (1.28, {"learning_rate": 1e-4}, None)])
def test_a_tables_rate_follows_its_size_unless_the_user_sets_a_rate(deviation, given, rate):
    model = tiny_model("word2vec", SEQUENCE, vocab_size=2000, tfidf_features=True)
    torch.nn.init.normal_(model.get_input_embeddings().weight, std=deviation)
    assert training_defaults(model, NLI, given, 1000, new_head=True).get("embedding_learning_rate") == rate


@pytest.mark.parametrize(
    ("inputs", "given", "epochs"),
    [(40, {}, 50), (3668, {}, 7), (67349, {}, 2), (256, {"gradient_accumulation_steps": 4}, 50)],
)
def test_fewer_steps_in_an_epoch_mean_more_epochs(inputs, given, epochs):
    model = tiny_model("bert", SEQUENCE)
    assert training_defaults(model, NLI, given, inputs, new_head=True)["num_train_epochs"] == epochs


@pytest.mark.parametrize(("width", "rate", "epochs"), [(768, 3e-5, 3), (128, 3e-4, 5)], ids=["base", "tiny"])
@pytest.mark.parametrize("config_class", [transformers.BertConfig, hf_pretrain.HfpBertConfig])
def test_a_published_bert_keeps_the_papers_head_and_schedule_on_glue(config_class, width, rate, epochs):
    config = config_class(hidden_size=width, num_attention_heads=2, num_hidden_layers=1, vocab_size=9)
    assert switches("glue/mrpc", config) == {}
    model = transformers.AutoModelForSequenceClassification.from_config(config)
    assert training_defaults(model, read_recipe("glue/mrpc", None)[1], {}, 3668, new_head=True) == {
        "fit_head": False,
        "calibrate": True,
        "learning_rate": rate,
        "head_learning_rate": None,
        "num_train_epochs": epochs,
        "per_device_train_batch_size": 32,
        "warmup_steps": 0.1,
        "weight_decay": 0.01,
    }


def test_a_head_too_large_to_fit_learns_at_its_own_rate_on_a_frozen_backbone():
    model = tiny_model("bert", SEQUENCE, num_labels=501)
    chosen = training_defaults(model, NLI, {"freeze_backbone": True}, 5000, new_head=True)
    assert (chosen["fit_head"], chosen["head_learning_rate"]) == (False, 2e-3)


@pytest.mark.parametrize("variant", ["word2vec", "elmo", "bert-laptop"])
@pytest.mark.parametrize(
    ("recipe", "switch"), [("nli", "tfidf_features"), ("tagging", "spelling_features"), ("qa", "span_features")]
)
def test_our_heads_are_the_default_and_the_papers_can_be_asked_for(variant, recipe, switch):
    assert switches(recipe, tiny_config(variant))[switch]
    assert switches(recipe, tiny_config(variant, paper_heads=True)).keys() <= {"task_encoder"}
    assert switches(recipe, tiny_config(variant), {f"model.{switch}": False}).keys() <= {"task_encoder"}


def test_every_paper_recipe_asks_for_the_papers_heads():
    for name, path in built_in_recipes().items():
        assert yaml.safe_load(path.read_text()).get("model", {}).get("paper_heads", False) == name.endswith("-paper")


def test_what_was_chosen_in_pre_training_stays():
    assert "task_encoder" not in switches("tagging", tiny_config("word2vec", task_encoder=False))


def test_the_head_has_a_rate_of_its_own(tmp_path):
    model = tiny_model("bert", SEQUENCE)
    arguments = build_arguments({"learning_rate": 1e-5, "head_learning_rate": 1e-2}, tmp_path)
    rates = {id(weight): group["lr"] for group in parameter_groups(model, arguments, ()) for weight in group["params"]}
    for name, weight in model.named_parameters():
        assert rates[id(weight)] == (1e-5 if name.startswith("backbone.") else 1e-2)


def test_every_default_is_written_to_the_recipe(pretrained, tmp_path):
    data = rows(classification, 40, seed=0)
    hf_pretrain.finetune("classification", pretrained("glove"), tmp_path, train=data, valid=data)
    recipe = yaml.safe_load((tmp_path / "recipe.yaml").read_text())
    assert recipe["model"] == {"tfidf_features": True, "classifier_dropout": 0.1, "word_dropout": 0.1}
    assert (recipe["training"]["fit_head"], recipe["training"]["head_learning_rate"]) == (True, 2e-3)


@pytest.mark.parametrize(("tokens", "epochs"), [(1_000, 100), (100_000, 45), (2_500_000, 9), (20_000_000, 5)])
def test_a_smaller_corpus_gets_more_epochs(tokens, epochs):
    assert epochs_for_corpus(tokens, least=5) == epochs


@pytest.mark.parametrize(("given", "epochs"), [({}, 100), ({"training.num_train_epochs": 2}, 2)])
def test_word_vectors_take_those_epochs_unless_the_user_sets_them(given, epochs, tmp_path):
    settings = shrunk("word2vec", given | {"training.max_steps": -1, "data.max_length": 1024})
    assert hf_pretrain.pretrain("word2vec", iter([corpus_text(3)]), tmp_path, settings=settings)["epochs"] == epochs
