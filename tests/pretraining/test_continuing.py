"""Starting from an earlier checkpoint or tokenizer."""

import pytest
import torch
import yaml
from support import assert_same_weights, corpus_text, shrunk
from toy_tasks import classification, qa, rows, tagging
from transformers import AutoModelForPreTraining, AutoTokenizer, BertConfig, BertForPreTraining, TrainerCallback

from hf_pretrain import import_model
from hf_pretrain.finetuning.run import finetune
from hf_pretrain.messages import UserError
from hf_pretrain.models import FAMILIES
from hf_pretrain.pretraining.run import pretrain
from hf_pretrain.training.checkpoint import resolved_model_settings

NEW_TEXT = corpus_text(30).replace("cats", "lynxes").splitlines()


def load(folder):
    return AutoModelForPreTraining.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)


def continued(recipe, checkpoint, output, changes):
    """Continued at a rate of 0, so that the saved weights are those that training began with."""
    still = {"learning_rate": 0, "embedding_learning_rate": None, "muon_learning_rate": None, "max_steps": 1}
    settings = shrunk(recipe, {f"training.{name}": value for name, value in still.items()} | changes)
    settings = {key: value for key, value in settings.items() if not key.startswith("model.") or key in changes}
    pretrain(recipe, iter(NEW_TEXT), output, start_from=checkpoint, settings=settings)
    return load(output)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_new_word_starts_as_its_pieces_and_all_else_is_kept(family, pretrained, tmp_path):
    old, old_tokenizer = load(pretrained(family))
    new, tokenizer = continued(family, pretrained(family), tmp_path, {"tokenizer.add_words": 10})
    assert tokenizer.get_vocab() == old_tokenizer.get_vocab() | {"lynxes": len(old_tokenizer)}
    assert tokenizer("the cats") == old_tokenizer("the cats")
    assert new.config.vocab_size == len(tokenizer)
    for name, weight in old.named_parameters():
        assert torch.equal(new.get_parameter(name)[: len(weight)], weight), name
    pieces = torch.tensor(old_tokenizer.encode("lynxes", add_special_tokens=False))
    found = new.base_model.word_vectors(torch.tensor(len(old_tokenizer)))
    torch.testing.assert_close(found, old.base_model.word_vectors(pieces).mean(0))


@pytest.mark.parametrize(
    ("recipe", "changes"), [("elmo-paper", {}), ("word2vec", {"model.objective": "hierarchical_softmax"})]
)
def test_models_with_no_table_or_with_a_tree_gain_words_too(recipe, changes, corpus_file, tmp_path):
    pretrain(recipe, corpus_file, tmp_path / "old", settings=shrunk(recipe, changes))
    old, old_tokenizer = load(tmp_path / "old")
    new, tokenizer = continued(recipe, tmp_path / "old", tmp_path / "new", {"tokenizer.add_words": 10})
    assert type(tokenizer) is type(old_tokenizer)
    assert tokenizer.encode("lynxes", add_special_tokens=False) == [len(old_tokenizer)] == [new.config.vocab_size - 1]
    for name, weight in old.named_parameters():
        assert torch.equal(new.get_parameter(name)[: len(weight)], weight), name


def test_the_checkpoint_decides_the_model_except_for_settings_given_by_hand(pretrained, tmp_path, capsys):
    new, _ = continued("bert-paper", pretrained("bert"), tmp_path, {"model.mask_rate": 0.2})
    assert (new.config.hidden_size, new.config.mask_rate) == (16, 0.2)
    [notice] = [line for line in capsys.readouterr().err.splitlines() if "stay as they are" in line]
    assert "model.hidden_size" in notice
    assert "model.mask_rate" not in notice
    assert_same_weights(new, load(pretrained("bert"))[0])


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("gpt", {"model.hidden_size": 32}),
        ("gpt", {"model.num_hidden_layers": 1}),
        ("gpt", {"model.neighbor_mixing": 0}),
        ("gpt", {"model.tie_word_embeddings": True}),
        ("nnlm", {"model.order": 3}),
        ("word2vec", {"model.objective": "hierarchical_softmax"}),
    ],
)
def test_a_setting_that_would_throw_trained_weights_away_is_refused(family, changes, pretrained, tmp_path):
    with pytest.raises(UserError, match=f"do not fit the new {next(iter(changes))}"):
        continued(family, pretrained(family), tmp_path / "run", changes)
    assert not (tmp_path / "run").exists()


def test_the_next_sentence_task_can_be_added(pretrained, tmp_path):
    new, _ = continued("bert", pretrained("bert"), tmp_path, {"model.next_sentence": True})
    assert new.next_sentence.out_features == 2
    assert_same_weights(new.base_model, load(pretrained("bert"))[0].base_model)


@pytest.mark.parametrize(("recipe", "make"), [("classification", classification), ("tagging", tagging), ("qa", qa)])
def test_a_task_leaves_nothing_of_its_head_behind(recipe, make, pretrained, tmp_path):
    finetune(recipe, pretrained("gpt"), tmp_path / "tuned", train=rows(make, 20, 0), settings={"training.max_steps": 1})
    old, old_tokenizer = load(pretrained("gpt"))
    new, tokenizer = continued("gpt", tmp_path / "tuned", tmp_path / "new", {})
    assert tokenizer("the cats") == old_tokenizer("the cats")
    assert resolved_model_settings(new.config) == resolved_model_settings(old.config)


def test_another_family_and_the_checkpoints_own_folder_are_refused(pretrained, corpus_file, tmp_path):
    with pytest.raises(UserError, match="hfp_gpt model, but the recipe bert"):
        pretrain("bert", corpus_file, tmp_path, start_from=pretrained("gpt"))
    with pytest.raises(UserError, match="starts from"):
        pretrain("gpt", corpus_file, pretrained("gpt"), start_from=pretrained("gpt"), overwrite=True)


def test_a_borrowed_tokenizer_keeps_its_words_and_takes_the_new_models_template(pretrained, tmp_path):
    pretrain("bert", iter(NEW_TEXT), tmp_path, tokenizer=pretrained("gpt"), settings=shrunk("bert"))
    lent, tokenizer = load(pretrained("gpt"))[1], load(tmp_path)[1]
    assert tokenizer.get_vocab() == lent.get_vocab()
    assert tokenizer("cats").tokens() == [*lent("cats").tokens(), "[SEP]"]


def go_on(recipe, checkpoint, data, output, changes=None, **options):
    """Returns the results, and the rates that were used."""
    settings = {key: value for key, value in shrunk(recipe).items() if not key.startswith("model.")} | (changes or {})
    results = pretrain(recipe, data, output, start_from=checkpoint, settings=settings, **options)
    training = yaml.safe_load((output / "recipe.yaml").read_text())["training"]
    return results, [training[f"{kind}learning_rate"] for kind in ("", "embedding_", "muon_")]


@pytest.fixture(scope="module")
def published(pretrained, tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("published"), load(pretrained("bert"))[1]
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    BertForPreTraining(BertConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(folder / "stock")
    tokenizer.save_pretrained(folder / "stock")
    return import_model(folder / "stock", folder / "imported")


@pytest.mark.parametrize(
    ("family", "changes", "rates"),
    [
        ("bert", {}, [0.003, 0.009, 0.009]),
        ("glove", {}, [0.06, None, None]),
        ("elmo", {"training.learning_rate": 1e-4}, [1e-4, None, None]),
        ("gpt", {"training.learning_rate": 1e-4, "training.muon_learning_rate": 0.002}, [1e-4, None, 0.002]),
    ],
)
def test_rates_are_gentle_and_a_given_one_governs(family, changes, rates, pretrained, tmp_path):
    assert go_on(family, pretrained(family), iter(NEW_TEXT), tmp_path, changes)[1] == rates


@pytest.mark.parametrize("family", FAMILIES)
def test_the_first_weights_are_kept_if_none_beat_them(family, pretrained, corpus_file, tmp_path, monkeypatch, capsys):
    class Ruin(TrainerCallback):
        """Scrambles the weights, and interrupts the first attempt."""

        def on_step_end(self, args, state, control, model, **kwargs):
            for weight in model.parameters():
                weight.data.normal_(std=0.3)
            if state.global_step == 3 and not attempts:
                attempts.append(1)
                raise KeyboardInterrupt

    monkeypatch.setattr("hf_pretrain.training.divergence._HOPELESS_LOSS", float("inf"))
    attempts = []
    run = (family, pretrained(family), corpus_file, tmp_path, {"training.save_steps": 2})
    with pytest.raises(KeyboardInterrupt):
        go_on(*run, valid=iter(NEW_TEXT), callbacks=[Ruin])
    results, _ = go_on(*run, valid=iter(NEW_TEXT), callbacks=[Ruin])
    said = capsys.readouterr().err
    assert "Resuming from" in said
    assert "the weights are those that it began with" in said
    assert results["metrics"]["loss"] == pytest.approx(results["metrics"]["initial_loss"])
    old, new = load(pretrained(family))[0], load(tmp_path)[0]
    for name, weight in old.named_parameters():
        assert torch.equal(new.get_parameter(name), weight), name


def test_a_published_bert_learns_from_short_texts_without_next_sentences(published, tmp_path, capsys):
    texts = tmp_path / "texts.txt"
    texts.write_text("the cats sleep\n\nthe dogs run\n\n" * 40)
    results, rates = go_on("bert", published, texts, tmp_path / "run", valid=texts)
    assert rates == [3e-4, None, None]
    assert results["metrics"]["loss"] < results["metrics"]["initial_loss"]
    assert "without next-sentence prediction" in capsys.readouterr().err
    assert_same_weights(load(tmp_path / "run")[0].pooler, load(published)[0].pooler)
    with pytest.raises(UserError, match="finds few"):
        go_on("bert", published, texts, tmp_path / "asked", {"model.next_sentence": True})
