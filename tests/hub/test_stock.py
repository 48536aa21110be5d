"""Import and export, held to the stock classes."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import scrambled, shrunk
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoModel, AutoTokenizer, BertTokenizer, GPT2Tokenizer

from hf_pretrain.hub.exporting import export_model
from hf_pretrain.hub.importing import import_model
from hf_pretrain.messages import UserError
from hf_pretrain.pretraining.run import pretrain
from hf_pretrain.training.checkpoint import load_model

TEXTS = ["The cats chase mice.", "Owls hunt"], ["The bees make honey.", "voles"]
LABELS = {0: "no", 1: "maybe", 2: "yes"}


def stock(folder, class_name, **fields):
    if class_name.startswith("Bert"):
        words = "[PAD] [UNK] [CLS] [SEP] [MASK] the cats chase mice owls hunt vole ##s bees make honey .".split()
        tokenizer = BertTokenizer({word: i for i, word in enumerate(words)})
    else:
        pieces = [*sorted(ByteLevel.alphabet()), "Ġc", "at", "Ġcat", "<|endoftext|>"]
        tokenizer = GPT2Tokenizer({piece: i for i, piece in enumerate(pieces)}, [("Ġ", "c"), ("a", "t"), ("Ġc", "at")])
        fields |= {"bos_token_id": len(pieces) - 1, "eos_token_id": len(pieces) - 1}
    if "Classification" in class_name:
        fields["id2label"] = LABELS
    model_class = getattr(transformers, class_name)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 64}
    model = scrambled(model_class(model_class.config_class(vocab_size=len(tokenizer), **sizes, **fields))).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model


def load(folder):
    model_class = json.loads((folder / "config.json").read_text())["architectures"][0]
    if model_class.startswith("Hfp"):
        family = AutoModel.from_pretrained(folder).family()
        return next(member for member in family.values() if member.__name__ == model_class).from_pretrained(folder)
    return getattr(transformers, model_class).from_pretrained(folder)


@torch.no_grad()
def answers(model, tokenizer_folder):
    """The model's first output at the real tokens; for spans, as log-probabilities."""
    batch = AutoTokenizer.from_pretrained(tokenizer_folder)(*TEXTS, padding=True, return_tensors="pt")
    output, real = model(**batch), batch.attention_mask.bool()
    if "start_logits" in output:
        both = torch.stack([output.start_logits, output.end_logits], dim=-1)
        return both.masked_fill(~real[..., None], -torch.inf).log_softmax(1)[real]
    return output[0][real] if output[0].dim() == 3 else output[0]


HEADS = ["Model", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering"]
CLASSES = [f"{family}{head}" for family in ("Bert", "GPT2") for head in HEADS]
CLASSES += ["BertForPreTraining", "BertForMaskedLM", "GPT2LMHeadModel"]
UNTIED = [(name, {"tie_word_embeddings": False}) for name in ("BertForMaskedLM", "GPT2LMHeadModel")]


@pytest.mark.parametrize(("class_name", "fields"), [(name, {}) for name in CLASSES] + UNTIED)
def test_a_stock_model_comes_in_and_goes_out_the_same(class_name, fields, tmp_path, run_card):
    original = stock(tmp_path / "stock", class_name, **fields)
    imported = import_model(tmp_path / "stock", tmp_path / "imported")
    ours = load(imported)
    expected_name = class_name.replace("GPT2", "Gpt").replace("LMHeadModel", "ForCausalLM")
    assert type(ours).__name__ == f"Hfp{expected_name}"
    assert ours.config.id2label == original.config.id2label
    original.config.pad_token_id = ours.config.pad_token_id
    torch.testing.assert_close(answers(ours, imported), answers(original, imported), atol=1e-4, rtol=1e-4)

    exported = export_model(imported, "transformers", tmp_path / "exported")
    assert type(load(exported)) is type(original)
    assert not list(exported.glob("*.py"))
    weights = load(exported).state_dict()
    for name, values in original.state_dict().items():
        # Span biases cancel in the softmax. An untied stock BERT has a second output bias, which it never uses.
        if name != "qa_outputs.bias" and not (fields and name == "cls.predictions.bias"):
            assert weights[name].equal(values), name
    assert run_card(imported).pipeline_tag == run_card(exported).pipeline_tag


def test_gpt2_writes_the_same_text(tmp_path):
    original = stock(tmp_path / "stock", "GPT2LMHeadModel")
    imported = import_model(tmp_path / "stock", tmp_path / "imported")
    prompt = AutoTokenizer.from_pretrained(imported)("The cat", return_tensors="pt")
    assert load(imported).generate(**prompt, max_new_tokens=30).equal(original.generate(**prompt, max_new_tokens=30))


def test_an_absent_head_is_not_made_up(tmp_path):
    stock(tmp_path / "stock", "BertForPreTraining")
    weights = load_file(tmp_path / "stock/model.safetensors")
    save_file({k: v for k, v in weights.items() if not k.startswith("cls.")}, tmp_path / "stock/model.safetensors")
    imported = import_model(tmp_path / "stock", tmp_path / "imported")
    with pytest.raises(UserError, match="has no weights that fit lm_head"):
        load_model("AutoModelForMaskedLM", imported)
    classifier = load_model("AutoModelForSequenceClassification", imported, new_head=True)
    assert classifier.pooler.weight.equal(weights["bert.pooler.dense.weight"])


@pytest.mark.parametrize(
    ("class_name", "recipe"), [("BertForPreTraining", "bert"), ("BertModel", "bert"), ("GPT2LMHeadModel", "gpt")]
)
def test_an_imported_model_trains_on(class_name, recipe, tmp_path, corpus_file):
    stock(tmp_path / "stock", class_name)
    imported = import_model(tmp_path / "stock", tmp_path / "imported")
    settings = {key: value for key, value in shrunk(recipe).items() if not key.startswith("model.")}
    results = pretrain(recipe, corpus_file, tmp_path / "more", start_from=imported, settings=settings)
    assert results["metrics"]["loss"] > 0
    export_model(tmp_path / "more", "transformers", tmp_path / "exported")


def test_byte_pair_tokens_are_exported_as_words(tmp_path):
    model = stock(tmp_path / "stock", "GPT2Model")
    lines = export_model(tmp_path / "stock", "glove", tmp_path / "vectors.txt").read_text().splitlines()
    assert [line.split()[0] for line in lines] == ["c", "cat"]
    assert torch.tensor([float(number) for number in lines[1].split()[1:]]).equal(model.wte.weight[-2])


@pytest.mark.parametrize(
    ("variant", "auto_class", "changes"),
    [
        *(("bert", f"Auto{head.replace('For', 'ModelFor')}", {}) for head in HEADS),
        *(("gpt-pre-norm", f"Auto{head.replace('For', 'ModelFor')}", {}) for head in HEADS),
        ("bert", "AutoModelForPreTraining", {"linear_bias": False, "activation": "relu_squared"}),
        ("bert", "AutoModelForPreTraining", {"next_sentence": False, "tie_word_embeddings": False}),
        ("gpt-pre-norm", "AutoModelForCausalLM", {"linear_bias": False}),
        ("gpt", "AutoModelForCausalLM", {"intermediate_size": 64}),
        *(
            (variant, name, {})
            for variant in ("bert-stock", "gpt-stock")
            for name in ("AutoModel", "AutoModelForPreTraining")
        ),
        ("bert-stock", "AutoModelForMaskedLM", {"linear_bias": False, "tie_word_embeddings": False}),
        ("gpt", "AutoModelForSequenceClassification", {"intermediate_size": 64}),
    ],
)
def test_our_model_goes_out_the_same(variant, auto_class, changes, saved, tmp_path):
    ours = saved(variant, auto_class, **changes)
    exported = export_model(ours, "transformers", tmp_path / "exported")
    assert type(load(exported)).__module__.startswith("transformers.models")
    torch.testing.assert_close(answers(load(exported), exported), answers(load(ours), ours), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("recipe", "model_type"), [("bert-stock", "modernbert"), ("gpt-stock", "gpt_neox")])
def test_the_stock_recipes_export(recipe, model_type, corpus_file, tmp_path):
    pretrain(recipe, corpus_file, tmp_path / "ours", settings=shrunk(recipe, {"model.sampled_softmax": 16}))
    exported = export_model(tmp_path / "ours", "transformers", tmp_path / "exported")
    assert load(exported).config.model_type == model_type
    ours = answers(load(tmp_path / "ours"), tmp_path / "ours")
    torch.testing.assert_close(answers(load(exported), exported), ours, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("variant", ["gpt", "gpt-pre-norm", "gpt-stock"])
def test_an_exported_gpt_writes_the_same_text(variant, saved, tmp_path):
    ours = saved(variant, intermediate_size=64, tie_word_embeddings=False)
    exported = export_model(ours, "transformers", tmp_path / "exported")
    writers = [transformers.pipeline("text-generation", str(folder)) for folder in (ours, exported)]
    before, after = (write("The cats chase", do_sample=False, max_new_tokens=20) for write in writers)
    assert before == after


@pytest.mark.parametrize(
    ("variant", "auto_class", "changes", "reason"),
    [
        ("elmo", "AutoModel", {}, "no elmo architecture"),
        ("bert-laptop", "AutoModel", {}, "ModernBERT needs .*model.neighbor_mixing=0, .*the recipe bert-stock"),
        ("bert-stock", "AutoModelForTokenClassification", {}, "export the backbone"),
        ("gpt", "AutoModel", {}, "OpenAI GPT needs model.intermediate_size=64"),
        ("gpt", "AutoModelForTokenClassification", {"intermediate_size": 64}, "no AutoModelForTokenClassification"),
        ("gpt-pre-norm", "AutoModelForCausalLM", {"output_bias": True}, "output_bias"),
        ("gpt-pre-norm", "AutoModelForSequenceClassification", {"num_labels": 40}, "not compute the same function"),
    ],
)
def test_export_is_refused_with_the_reason(variant, auto_class, changes, reason, saved, tmp_path):
    ours = saved(variant, auto_class, **changes)
    with pytest.raises(UserError, match=reason):
        export_model(ours, "transformers", tmp_path / "exported")
    assert list(tmp_path.iterdir()) == [ours]


@pytest.mark.parametrize(
    ("class_name", "fields"),
    [
        ("BertModel", {"is_decoder": True}),
        ("BertModel", {"hidden_act": "silu"}),
        ("BertModel", {"position_embedding_type": "relative_key"}),
        ("GPT2Model", {"scale_attn_by_inverse_layer_idx": True}),
    ],
)
def test_import_is_refused_with_the_reason(class_name, fields, tmp_path):
    stock(tmp_path / "stock", class_name, **fields)
    with pytest.raises(UserError, match=f"has {next(iter(fields))}="):
        import_model(tmp_path / "stock", tmp_path / "imported")


def test_overwriting_spares_the_source_and_the_users_files(tmp_path):
    source, output = tmp_path / "stock", tmp_path / "imported"
    stock(source, "BertModel")
    with pytest.raises(UserError, match="holds the model that is being read"):
        import_model(source, source, overwrite=True)
    import_model(source, output)
    (output / "notes.txt").write_text("mine")
    (output / "results.json").write_text('{"format_version": 1}')
    with pytest.raises(UserError, match="--overwrite"):
        import_model(source, output)
    with pytest.raises(UserError, match="There is no folder"):
        import_model(tmp_path / "absent", output, overwrite=True)
    assert (output / "results.json").exists()
    import_model(source, output, overwrite=True)
    assert (output / "notes.txt").read_text() == "mine"
    assert not (output / "results.json").exists()
    assert not list(output.glob(".*"))


def test_overwriting_spares_the_readme_of_a_folder_with_no_model(tmp_path):
    stock(tmp_path / "stock", "BertModel")
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(UserError, match=r"README\.md that would be lost"):
        import_model(tmp_path / "stock", tmp_path, overwrite=True)
    assert (tmp_path / "README.md").read_text() == "mine"


def test_what_a_checkpoint_remembers_of_its_task_comes_in_and_goes_out(tmp_path):
    remembered = {"task": "classification", "max_length": 16}
    stock(tmp_path / "stock", "BertForSequenceClassification", hfp_data=remembered)
    exported = export_model(import_model(tmp_path / "stock", tmp_path / "ours"), "transformers", tmp_path / "back")
    assert json.loads((exported / "config.json").read_text())["hfp_data"] == remembered
