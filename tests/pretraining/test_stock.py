"""Continuing stock masked and causal models, beside their own losses and their own tokenizers."""

import json
import re
from functools import cache

import pytest
import torch
import transformers
import yaml
from datasets import Dataset
from huggingface_hub import metadata_load
from safetensors.torch import load_file
from support import assert_same_weights, corpus_text, scrambled
from toy_tasks import classification, rows
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer, TrainerCallback

import hf_pretrain
from hf_pretrain.messages import UserError
from hf_pretrain.pretraining.families import objective_for
from hf_pretrain.pretraining.plan import resolve
from hf_pretrain.pretraining.stock_start import load_stock
from hf_pretrain.text.corpus import VerbatimCorpus
from hf_pretrain.text.store import encode_corpus
from hf_pretrain.training.method import Step
from hf_pretrain.training.recipe import Recipe
from hf_pretrain.training.sentence_modules import read_encoder, write_modules

TEXT = corpus_text(12)
NEW_TEXT = TEXT.replace("cats", "lynxes").replace("dogs", "lynxes").replace("owls", "lynxes").splitlines()
DOCUMENTS = ["The cats  chase mice.\n\n    if cats:\n\tdogs <mask> é\nbury bones", "  owls hunt voles. " * 4000 + "End"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 34}
LLAMA = {"num_key_value_heads": 1, "head_dim": 8}
# Each architecture with its tokenizer's class, and what else its config needs.
MASKED = {
    "distilbert": ("BertTokenizer", {"hidden_dim": 16}),
    "bert": ("BertTokenizer", {"tie_word_embeddings": False}),
    "roberta": ("RobertaTokenizer", {}),
    "xlm-roberta": ("XLMRobertaTokenizer", {}),
    "modernbert": ("RobertaTokenizer", {"cls_token_id": 0, "sep_token_id": 2}),
    "albert": ("AlbertTokenizer", {"embedding_size": 8}),
    "electra": ("BertTokenizer", {"embedding_size": 8}),
    "deberta-v2": ("DebertaV2Tokenizer", {"legacy": False}),
}
CAUSAL = {
    "gpt2": ("GPT2Tokenizer", {}),
    "gpt_neox": ("GPTNeoXTokenizer", {}),
    "llama": ("LlamaTokenizer", LLAMA),
    "qwen2": ("Qwen2Tokenizer", LLAMA),
    "gemma2": ("LlamaTokenizer", LLAMA | {"final_logit_softcapping": 1.0}),
}
KINDS = MASKED | CAUSAL


def recipe_of(kind):
    return "bert" if kind in MASKED else "gpt"


def auto_class(kind):
    return AutoModelForMaskedLM if kind in MASKED else AutoModelForCausalLM


@cache
def tokenizer_of(name):
    blank = getattr(transformers, name)(**{"add_bos_token": True} if name == "LlamaTokenizer" else {})
    return blank.train_new_from_iterator(
        [*re.split("(?= )", TEXT), DOCUMENTS[0], *"alynxesE", "exylnes"], 330, show_progress=False
    )


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    @cache
    def checkpoint(kind, auto=None):
        folder, (name, fields) = tmp_path_factory.mktemp(kind), KINDS[kind]
        tokenizer = tokenizer_of(name)
        ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ("pad", "bos", "eos")}
        spare = 3 * (kind == "qwen2")  # rows that no token has
        config = AutoConfig.for_model(
            kind, vocab_size=len(tokenizer) + spare, intermediate_size=16, **SIZES | ids | fields
        )
        torch.manual_seed(0)
        scrambled((auto or auto_class(kind)).from_config(config)).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    return checkpoint


def go_on(kind, checkpoint, output, changes=None, **options):
    settings = {"training.max_steps": 4, "training.per_device_train_batch_size": 4} | (changes or {})
    options |= {"valid": iter(NEW_TEXT[:12]), "start_from": checkpoint, "settings": settings}
    return hf_pretrain.pretrain(recipe_of(kind), iter(NEW_TEXT), output, **options)


@pytest.mark.parametrize("kind", KINDS)
def test_the_loss_and_its_gradients_are_the_stock_models_own(kind, stock):
    plan = resolve(Recipe.load(recipe_of(kind)), {"model.sampled_softmax": 0}, start_from=stock(kind))
    model, needs_head = load_stock(stock(kind), plan.config)
    tokenizer, reference = AutoTokenizer.from_pretrained(stock(kind)), auto_class(kind).from_pretrained(stock(kind))
    objective = plan.objective(model, tokenizer, plan.data)
    objective.require_usable(stock(kind))
    objective.set_up(stock(kind))
    examples = objective.examples(encode_corpus(VerbatimCorpus(iter(NEW_TEXT)), tokenizer)[0])
    batch = objective.run_collator()([examples[0], {"input_ids": examples[1]["input_ids"][:20]}])
    assert batch["input_ids"].shape[1] == 34 - (1 + model.config.pad_token_id if "roberta" in kind else 0)
    assert not needs_head
    assert objective.token_loss.is_fused == (kind not in ("deberta-v2", "gemma2"))

    expected = reference(**batch).loss
    assert objective.mean_loss(batch) == pytest.approx(expected.item(), rel=1e-5)
    loss = objective.loss(model.train(), batch, Step(0, None))
    torch.testing.assert_close(loss, expected)
    loss.backward()
    expected.backward()
    torch.testing.assert_close(
        *({name: each.grad for name, each in one.named_parameters()} for one in (model, reference))
    )
    torch.testing.assert_close(model.eval()(batch["input_ids"]).logits, reference(batch["input_ids"]).logits)


@pytest.mark.parametrize("copies", [1, 4])
def test_the_softmax_is_sampled_only_by_the_counts_of_enough_text(copies, stock):
    plan = resolve(Recipe.load("gpt"), {"model.sampled_softmax": 150}, start_from=stock("gpt2"))
    tokenizer = AutoTokenizer.from_pretrained(stock("gpt2"))
    objective = plan.objective(load_stock(stock("gpt2"), plan.config)[0], tokenizer, plan.data)
    store, _ = encode_corpus(VerbatimCorpus(iter(NEW_TEXT * copies)), tokenizer)
    objective.set_token_counts(store)
    batch = objective.collator()([objective.examples(store)[0]])
    exact = objective.mean_loss(batch)
    losses = torch.stack([objective.loss(objective.model.train(), batch, Step(seed, None)) for seed in range(20)])
    assert losses.mean().item() == pytest.approx(exact, abs=0.1)
    assert (losses.std() > 1e-3) == (copies > 1)


@pytest.mark.parametrize("name", sorted({name for name, _ in KINDS.values()}))
def test_a_document_has_the_tokens_that_its_tokenizer_gives_it(name):
    tokenizer = tokenizer_of(name)
    end = tokenizer.eos_token_id if tokenizer.sep_token_id is None else tokenizer.sep_token_id
    encoded = tokenizer(DOCUMENTS, add_special_tokens=False, split_special_tokens=True).input_ids
    store, _ = encode_corpus(VerbatimCorpus(Dataset.from_dict({"text": DOCUMENTS})), tokenizer)
    assert store.tokens.tolist() == [token for ids in encoded for token in (*ids, end)]
    assert store.bytes == sum(len(text.encode()) + 1 for text in DOCUMENTS)


def test_a_file_keeps_its_indentation_and_a_long_document_gives_text_to_hold_out(tmp_path):
    tokenizer, text = tokenizer_of("GPT2Tokenizer"), "  cats: \n\tdogs\n \n\n owls\n" + "  bees make honey\n" * 2000
    (tmp_path / "text.txt").write_bytes(text.replace("\n", "\r\n").encode())
    whole, _ = encode_corpus(VerbatimCorpus(tmp_path / "text.txt"), tokenizer)
    assert tokenizer.decode(whole.tokens) == text.rstrip().replace("\n \n\n", tokenizer.eos_token) + tokenizer.eos_token
    kept, held_out = encode_corpus(VerbatimCorpus(tmp_path / "text.txt"), tokenizer, hold_out=True, sparingly=True)
    assert (kept.counts + held_out.counts)[1:].tolist() == whole.counts[1:].tolist()


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_each_token_is_predicted_once_from_the_one_before_it(kind, stock):
    plan, tokenizer = resolve(Recipe.load("gpt"), start_from=stock(kind)), AutoTokenizer.from_pretrained(stock(kind))
    objective = objective_for(plan.config)(None, tokenizer, plan.data)
    store, _ = encode_corpus(VerbatimCorpus(iter(NEW_TEXT)), tokenizer)
    batch = objective.collator()(list(objective.examples(store)))
    targets = objective.targets(batch["labels"])
    assert targets[targets >= 0].tolist() == store.tokens.tolist()
    assert batch["input_ids"][targets >= 0].tolist() == [tokenizer.eos_token_id, *store.tokens[:-1]]
    assert bool((batch["input_ids"][:, 0] == tokenizer.bos_token_id).all()) == (kind == "llama")


@pytest.mark.parametrize("kind", ["distilbert", "roberta", "xlm-roberta", "gpt_neox", "llama", "qwen2"])
def test_the_result_is_a_stock_checkpoint_that_has_learned_its_new_word(kind, stock, tmp_path):
    results = go_on(kind, stock(kind), tmp_path, {"tokenizer.add_words": 50, "training.learning_rate": 0.01})
    assert results["metrics"]["loss"] < results["metrics"]["initial_loss"]
    scored = hf_pretrain.evaluate(tmp_path, iter(NEW_TEXT[:12]))
    assert scored["metrics"]["loss"] == pytest.approx(results["metrics"]["loss"], rel=1e-5)
    assert not list(tmp_path.glob("*.py"))
    before, after = (json.loads((folder / "config.json").read_text()) for folder in (stock(kind), tmp_path))
    assert {name: after[name] for name in before} == before | {"vocab_size": after["vocab_size"]}

    old, new = (AutoTokenizer.from_pretrained(folder) for folder in (stock(kind), tmp_path))
    assert type(new) is type(old)
    assert new.get_vocab().items() > old.get_vocab().items()
    assert len(new.tokenize("the lynxes")) == len(new.tokenize("the")) + 1 < len(old.tokenize("the lynxes"))
    assert new.decode(new.encode("the lynxes\nhunt")) == old.decode(old.encode("the lynxes\nhunt"))


def test_a_new_word_starts_as_its_pieces_and_the_pooler_is_kept(stock, tmp_path):
    source = stock("albert", transformers.AutoModelForPreTraining)
    go_on("albert", source, tmp_path, {"tokenizer.add_words": 50, "training.learning_rate": 0})
    old, new = (transformers.AutoModel.from_pretrained(folder) for folder in (source, tmp_path))
    assert_same_weights(new.pooler, old.pooler)
    pieces, word = (AutoTokenizer.from_pretrained(each).encode("lynxes")[1:-1] for each in (source, tmp_path))
    torch.testing.assert_close(*(m.get_input_embeddings().weight[i].mean(0) for m, i in ((new, word), (old, pieces))))


def test_a_sentence_encoder_gets_a_head_before_its_body_moves_and_resumes_exactly(stock, tmp_path, capsys):
    source = stock("bert", transformers.AutoModel)
    write_modules(source, 16)
    (source / "README.md").write_text("---\nbase_model: owner/encoder\n---\n")
    body, attempts = load_file(source / "model.safetensors"), []

    class Watch(TrainerCallback):
        def on_train_begin(self, args, state, control, model, **kwargs):
            if state.global_step == 0:
                torch.testing.assert_close(model.base_model.state_dict(), body, rtol=0, atol=0)

        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step == 7 and not attempts:
                attempts.append(1)
                raise KeyboardInterrupt

    changes = {"training.max_steps": 20, "training.save_steps": 5, "training.learning_rate": 0.01}
    with pytest.raises(KeyboardInterrupt):
        go_on("bert", source, tmp_path / "resumed", changes, callbacks=[Watch])
    resumed, whole = (
        go_on("bert", source, tmp_path / name, changes, callbacks=[Watch]) for name in ("resumed", "whole")
    )
    assert resumed["metrics"] == whole["metrics"]
    assert whole["metrics"]["loss"] < whole["metrics"]["initial_loss"] < whole["metrics"]["unigram_loss"] + 0.2
    said = capsys.readouterr().err
    assert said.count("one is fitted first") == 2
    assert "not what made its vectors good" in said
    assert "not what made its vectors good" in (tmp_path / "whole/README.md").read_text()
    assert metadata_load(tmp_path / "whole/README.md")["base_model"] == "owner/encoder"
    assert read_encoder(tmp_path / "whole").normalize
    assert len(hf_pretrain.load(tmp_path / "whole")("the cats")["embedding"]) == 16


def test_the_saved_recipe_repeats_the_run(stock, tmp_path):
    first = go_on("gpt2", stock("gpt2"), tmp_path / "first")
    recipe = tmp_path / "first/recipe.yaml"
    assert yaml.safe_load(recipe.read_text())["training"]["muon_learning_rate"] is None
    options = {"valid": iter(NEW_TEXT[:12]), "start_from": stock("gpt2")}
    assert hf_pretrain.pretrain(recipe, iter(NEW_TEXT), tmp_path / "again", **options)["metrics"] == first["metrics"]


@pytest.mark.parametrize(
    ("recipe", "kind", "settings", "message"),
    [
        ("gpt", "roberta", {}, "masked language model.*`pretrain bert`"),
        ("word2vec", "gpt2", {}, "causal language model.*`pretrain gpt`"),
        ("embedding", "distilbert", {}, "`pretrain bert`"),
        ("bert", "xlm-roberta", {"data.max_length": 33}, "at most 32 tokens"),
        ("bert", "roberta", {"model.hidden_size": 8}, "It takes model.mask_rate"),
        ("bert", "roberta", {"model.mask_rate": 2}, "mask_rate must be"),
        ("bert", "roberta", {"model.mask_whole_words": True}, "needs a WordPiece"),
        ("bert", "t5", {}, "an encoder-decoder"),
        ("bert", "bart", {}, "an encoder-decoder"),
        ("bert", "vit", {}, "is neither"),
    ],
)
def test_what_cannot_be_continued_is_refused_before_any_work(recipe, kind, settings, message, stock, tmp_path):
    if kind not in KINDS:
        AutoConfig.for_model(kind).save_pretrained(tmp_path / kind)
    source = stock(kind) if kind in KINDS else tmp_path / kind
    with pytest.raises(UserError, match=message):
        hf_pretrain.pretrain(recipe, iter(NEW_TEXT), tmp_path / "run", start_from=source, settings=settings)
    assert not (tmp_path / "run").exists()


def test_a_model_that_reads_ahead_is_not_trained_as_a_causal_one(tmp_path):
    tokenizer = tokenizer_of("AlbertTokenizer")
    config = transformers.XLNetConfig(vocab_size=len(tokenizer), d_model=16, n_layer=1, n_head=2, d_inner=16)
    scrambled(AutoModelForCausalLM.from_config(config)).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(UserError, match="reads the tokens after"):
        go_on("gpt2", tmp_path, tmp_path / "run")


@pytest.mark.parametrize("is_enough", [False, True])
def test_finetune_adapts_a_published_encoder_only_on_enough_text(is_enough, stock, tmp_path, monkeypatch, capsys):
    if is_enough:
        monkeypatch.setattr("hf_pretrain.finetuning.backbone._CHARACTERS_TO_ADAPT", 100)
        monkeypatch.setattr("hf_pretrain.finetuning.backbone._MOST_EPOCHS", 1)
    data = {"train": rows(classification, 20, 0), "valid": rows(classification, 10, 1), "corpus": iter(NEW_TEXT)}
    settings = {"training.max_steps": 1}
    results = hf_pretrain.finetune("classification", stock("distilbert"), tmp_path, **data, settings=settings)
    assert (tmp_path / "pretrained/results.json").exists() == ("corpus" in results["data"]) == is_enough
    assert ("is not adapted" in capsys.readouterr().err) != is_enough


def test_compare_ranks_the_adapted_model_beside_the_original(stock, tmp_path, monkeypatch):
    monkeypatch.setattr("hf_pretrain.finetuning.backbone._MOST_EPOCHS_BY_THE_CLOCK", 1)
    source, data = stock("distilbert"), {"valid": rows(classification, 10, 1), "corpus": iter(NEW_TEXT)}
    options = {"models": [source], "random_twins": False, "settings": {"training.max_steps": 1}}
    results = hf_pretrain.compare("classification", rows(classification, 20, 0), tmp_path, **data, **options)
    models = {model["name"]: model for model in results["models"]}
    assert models[source.name]["pretraining_seconds"] is None
    assert models[f"{source.name}, adapted"]["pretraining_seconds"] > 0
