"""A user's mistake gets a short error before training, and leaves no output folder."""

import pytest
from support import shrunk

from hf_pretrain.messages import UserError
from hf_pretrain.pretraining.run import pretrain


@pytest.fixture
def refused(corpus_file, tmp_path):
    def refused(message, recipe="gpt", data=corpus_file, changes=None, **options):
        with pytest.raises(UserError, match=message) as caught:
            pretrain(recipe, data, tmp_path / "run", settings=changes and shrunk(recipe, changes), **options)
        assert len(str(caught.value).splitlines()) <= 2
        assert len(str(caught.value).replace(str(tmp_path), "")) < 260
        assert not (tmp_path / "run").exists()

    return refused


@pytest.mark.parametrize(
    ("recipe", "setting", "value", "message"),
    [
        ("gpt", "model.hiden_size", 8, "Did you mean model.hidden_size"),
        ("gpt", "tokenizer.vocabsize", 8, "Did you mean tokenizer.vocab_size"),
        ("gpt", "data.max_lenght", 8, "Did you mean data.max_length"),
        ("gpt", "training.learning_rat", 1, "Did you mean training.learning_rate"),
        ("gpt", "training.epochs", 1, "Did you mean training.num_train_epochs"),
        ("gpt", "training.batch_size", 1, "Did you mean training.per_device_train_batch_size"),
        ("gpt", "model.layers", 1, "Did you mean model.num_hidden_layers"),
        ("word2vec", "model.sg", 1, "Did you mean model.architecture"),
        ("word2vec", "model.min_count", 1, "Did you mean tokenizer.min_count"),
        ("word2vec", "training.workers", 1, "Did you mean training.threads"),
        ("gpt", "trainig.seed", 1, "Did you mean training"),
        ("gpt", "seed", 1, "needs its section"),
        ("gpt", "model.model_type", "hfp_gtp", "Did you mean hfp_gpt"),
        ("gpt", "model.model_type", ["hfp_gpt"], "no model.model_type"),
        ("gpt", "model.hidden_size", "wide", "whole number"),
        ("gpt", "model.hidden_size", 16.5, "whole number"),
        ("gpt", "model.hidden_size", -16, "above 0"),
        ("gpt", "model.num_attention_heads", 3, "multiple of 6"),
        ("gpt", "model.dropout", 1, "below 1"),
        ("gpt", "model.initializer_range", -1, "above 0"),
        ("gpt", "model.linear_bias", "no", "true or false"),
        ("gpt", "model.positions", "rotery", "Did you mean rotary"),
        ("gpt", "model.vocab_size", 100, "tokenizer.vocab_size"),
        ("gpt", "tokenizer.add_words", 5, "--from"),
        ("gpt", "data.max_length", 2, "at least 8"),
        ("gpt", "training.learning_rate", "fast", "a number"),
        ("gpt", "training.max_minutes", 0, "above 0"),
        ("gpt", "training.optim", "adamw", "Did you mean"),
        ("gpt", "training.output_dir", "x", "cannot be set"),
        ("gpt", "training.label_smoothing_factor", 0.1, "cannot be set"),  # Trainer would not shift the labels
        ("gpt", "training.freeze_backbone", True, "for fine-tuning"),
        ("gpt-paper", "data.max_length", 513, "max_position_embeddings"),
        ("gpt-paper", "training.kernels", True, "kernels"),
        ("nnlm", "training.activation_checkpointing", True, "BERT and GPT"),
        ("nnlm", "model.order", 1, "at least 2"),
        ("elmo", "model.hidden_size", 15, "even"),
        ("elmo-paper", "model.filters", [[1, 0]], "filters"),
        ("elmo-paper", "model.filters", [1, 4], "filters"),
        ("glove", "model.x_max", 0, "above 0"),
        ("glove", "training.data_seed", 1, "kernels=false"),
        ("word2vec", "training.weight_decay", 0.1, "kernels=false"),
    ],
)
def test_a_wrong_setting(refused, recipe, setting, value, message):
    refused(message, recipe, changes={setting: value})


def test_a_wrong_recipe(refused, tmp_path):
    refused("Did you mean word2vec", "word2vek")
    (tmp_path / "broken.yaml").write_text("model:\n  a: b\n c: [")
    refused("broken.yaml, line 3", tmp_path / "broken.yaml")
    (tmp_path / "task.yaml").write_text("training:\n  seed: 1")
    refused("not a pre-training recipe", tmp_path / "task.yaml")


def test_a_missing_file_or_folder(refused, tmp_path):
    refused("absent.txt: no such file", data=tmp_path / "absent.txt")
    refused("absent.txt: no such file", valid=tmp_path / "absent.txt")
    refused("no folder", start_from=tmp_path / "absent")
    refused("no folder", tokenizer=tmp_path / "absent")


@pytest.mark.parametrize("content", ["", " \n\n", "\u200b\n"])
def test_an_empty_corpus(refused, tmp_path, content):
    (path := tmp_path / "empty.txt").write_text(content)
    refused("empty.txt", data=path)
    refused("empty.txt", valid=path)
    refused("the given text", data=iter([content]))


def test_undecodable_text_among_good_files(refused, tmp_path):
    (text := tmp_path / "text").mkdir()
    (text / "empty.txt").touch()
    (text / "nine.txt").write_text("one two three four five six seven eight nine")
    (text / "odd.txt").write_bytes(b"some words \xff\xfe\x81\x8d and more\n")
    refused(r"(?s)odd\.txt.*data\.encoding", data=text)


@pytest.mark.parametrize("recipe", ["word2vec", "glove"])
def test_one_word_on_each_line_leaves_word_vectors_nothing_to_learn(refused, recipe):
    refused("two words", recipe, data=iter(["cats", "dogs"] * 20))
    refused("two words", recipe, valid=iter(["cats", "dogs"] * 20))
