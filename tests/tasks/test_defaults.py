import pytest
import torch
from support import tiny_config, tiny_model

from hf_pretrain.tasks.defaults import model_defaults, training_defaults
from hf_pretrain.tasks.settings import TaskSettings


@pytest.mark.parametrize(
    ("deviation", "given", "rate"), [(1.28, {}, 0.02), (0.05, {}, None), (1.28, {"learning_rate": 1e-4}, None)]
)
def test_only_a_large_table_gets_a_rate_of_its_own_and_never_against_the_users(deviation, given, rate):
    model = tiny_model("bert", "AutoModelForSequenceClassification", vocab_size=2000)
    torch.nn.init.normal_(model.get_input_embeddings().weight, std=deviation)
    assert training_defaults(model, given, 1000, "nli").get("embedding_learning_rate") == rate


@pytest.mark.parametrize(("family", "rate"), [("bert", None), ("gpt", None), ("word2vec", 0.02)])
def test_for_questions_a_transformers_large_table_keeps_the_common_rate(family, rate):
    model = tiny_model(family, "AutoModelForQuestionAnswering", vocab_size=2000)
    torch.nn.init.normal_(model.get_input_embeddings().weight, std=1.28)
    assert training_defaults(model, {}, 1000, "qa").get("embedding_learning_rate") == rate


@pytest.mark.parametrize(("rows", "passes"), [(40, 50), (3668, 5), (67349, 2)])
def test_fewer_rows_get_more_passes(rows, passes):
    model = tiny_model("bert", "AutoModelForSequenceClassification")
    assert training_defaults(model, {}, rows, "nli")["num_train_epochs"] == passes


def test_accumulated_batches_count_as_one_step():
    model = tiny_model("bert", "AutoModelForSequenceClassification")
    assert training_defaults(model, {"gradient_accumulation_steps": 4}, 256, "nli")["num_train_epochs"] == 50


@pytest.mark.parametrize(("family", "changes"), [("elmo", {"task_encoder": True}), ("word2vec", {}), ("bert", {})])
def test_only_elmo_has_its_task_encoder_switched_on_for_questions(family, changes):
    assert model_defaults(tiny_config(family, task_encoder=False), TaskSettings(task="qa"), frozen=False) == changes


@pytest.mark.parametrize(
    ("family", "fields", "rates"),
    [
        ("word2vec", {}, [2e-3, 8e-3, 2e-3]),
        ("word2vec", {"hidden_size": 512}, [2e-3, 2e-3, 2e-3]),
        ("bert", {"zero_init_outputs": True}, [1e-3, 4e-3, 4e-3]),
        ("bert", {}, [3e-4, 3e-4, 3e-4]),
    ],
)
def test_only_our_own_small_models_take_higher_rates_for_tags_and_spans(family, fields, rates):
    model = tiny_model(family, "AutoModel", **fields)
    assert [training_defaults(model, {}, 1000, task)["learning_rate"] for task in ("nli", "tagging", "qa")] == rates
