"""Stock BERT and GPT checkpoints into our classes, and ours into theirs."""

from pathlib import Path

import torch
import transformers
from torch import Tensor
from transformers import CONFIG_MAPPING, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerFast

from hf_pretrain.encoding.network import read_familiarity, text_vectors
from hf_pretrain.hub.contents import SEQUENCE_HEAD, SPAN_HEAD, probe, read_transformer, require_same, task_head
from hf_pretrain.hub.stock_names import ARCHITECTURES, BERT, OPENAI_GPT, Architecture
from hf_pretrain.messages import UserError
from hf_pretrain.models import family_of
from hf_pretrain.models.base import HfpConfig
from hf_pretrain.pretraining.families import can_be_continued
from hf_pretrain.runtime.familiarity import FILE
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.card import parent_name, write_unscored_card
from hf_pretrain.training.card_metadata import published_ancestor
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.sentence_modules import read_encoder

Weights = dict[str, Tensor]


def import_stock(source: Checkpoint, folder: Path) -> None:
    theirs, tokenizer = checkpoints.load_config(source), checkpoints.load_tokenizer(source)
    architecture = _architecture_to_import(source, theirs)
    head, weights = read_transformer(source, theirs)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token or tokenizer.unk_token  # GPT-2 comes with none
    fields = {
        ours: getattr(theirs, name) for name, ours in architecture.fields.items() if getattr(theirs, name) is not None
    }
    fields["activation"] = architecture.activations[getattr(theirs, architecture.activation_field)]
    fields["pad_token_id"] = tokenizer.pad_token_id
    fields.setdefault("classifier_dropout", fields["dropout"])
    if architecture is BERT:
        fields["next_sentence"] = "cls.seq_relationship.weight" in weights
    elif head == SEQUENCE_HEAD:
        weights["classifier.weight"] = weights.pop("score.weight")
        weights["classifier.bias"] = torch.zeros(theirs.num_labels)
    config = checkpoints.build_config(
        CONFIG_MAPPING[architecture.our_model_type], {**fields, **architecture.our_switches}
    )

    auto = getattr(transformers, task_head(theirs) or "AutoModelForPreTraining")
    with torch.device("meta"):
        our_names = list(auto.from_config(_with_every_head(config)).state_dict())
    converted = {}
    for name in our_names:
        their_names = architecture.their_names(name)
        if all(part in weights for part in their_names):
            parts = [weights[part] for part in their_names]
            stacked = parts[0] if len(parts) == 1 else torch.cat(parts)  # no copy, so that tied weights stay tied
            converted[name] = stacked.t() if architecture.is_transposed(name) else stacked
    model = _save(source, head, config, converted, tokenizer, folder, "The imported model")
    remarks = "The biases of the span head were dropped, which changes no probability." if head == SPAN_HEAD else ""
    base = published_ancestor(source)
    origin = f"imported from {parent_name(checkpoints.public_name(source), base)} by hf-pretrain."
    write_unscored_card(folder, model, tokenizer, origin, base, remarks)


def export_stock(source: Checkpoint, folder: Path) -> None:
    ours, tokenizer = checkpoints.load_config(source), checkpoints.load_tokenizer(source)
    architecture = _architecture_to_export(source, ours)
    head, weights = read_transformer(source, _with_every_head(ours))
    if head == "AutoModelForPreTraining" and family_of(ours) == "gpt":
        head = "AutoModelForCausalLM"  # the same model, by the name that GPT-NeoX has too
    fields = {name: getattr(ours, field) for name, field in architecture.fields.items()}
    activation = next(name for name, function in architecture.activations.items() if function == ours.activation)
    switches = {} if architecture.is_importable else architecture.their_switches  # which are then its defaults
    config = CONFIG_MAPPING[architecture.model_type](
        **{**fields, **switches, architecture.activation_field: activation}
    )
    config.update(switches)  # so that they are saved under these names too
    if type(config) not in getattr(transformers, head)._model_mapping:
        raise _no_stock_form(source, f"transformers has no {head} for {architecture.title}")
    if family_of(ours) == "gpt":
        _fit_gpt_head(source, head, ours, weights)
    if architecture is not BERT:  # stock GPTs would look segment ids up in the table of words
        tokenizer.model_input_names = tokenizer.init_kwargs["model_input_names"] = ["input_ids", "attention_mask"]
    for name in list(weights):  # their layers have biases where ours may have none
        if name.startswith(("backbone.blocks.", "span_vectors.")) and name.endswith(".weight"):
            weights.setdefault(name.removesuffix("weight") + "bias", torch.zeros(len(weights[name])))

    converted: Weights = {}
    for name, values in weights.items():
        names = architecture.their_names(name)
        values = values.t() if architecture.is_transposed(name) else values
        if architecture.interleaves_heads and ".qkv." in name:
            values = values.unflatten(0, (3, ours.num_attention_heads, -1)).transpose(0, 1).flatten(0, 2)
        if name == "lm_head.weight" and not config.tie_word_embeddings:
            values = values.clone()
        converted.update(zip(names, values.chunk(len(names)), strict=True))
    if (bias := converted.get("cls.predictions.decoder.bias")) is not None:  # they keep it under two names
        converted["cls.predictions.bias"] = bias if config.tie_word_embeddings else bias.clone()
    if architecture is not BERT and head == SEQUENCE_HEAD:
        converted["score.weight"] = converted.pop("classifier.weight")
    model = _save(source, head, config, converted, tokenizer, folder, f"A stock {architecture.title}")
    base = published_ancestor(source)
    origin = f"exported from {parent_name(checkpoints.public_name(source), base)} by hf-pretrain."
    write_unscored_card(folder, model, tokenizer, origin, base)


def _architecture_to_import(source: Checkpoint, config: PreTrainedConfig) -> Architecture:
    if isinstance(config, HfpConfig):
        raise UserError(f"{source} is an hf-pretrain checkpoint already. Use it as it is.")
    advice = " `pretrain --from` and `finetune` take it as it is." if can_be_continued(config) else ""
    architecture = next((each for each in ARCHITECTURES if each.model_type == config.model_type), None)
    if architecture is None or not architecture.is_importable:
        importable = ", ".join(each.model_type for each in ARCHITECTURES if each.is_importable)
        raise UserError(f"{source} is a {config.model_type} model, and only {importable} can be imported.{advice}")
    allowed = {name: [value] for name, value in architecture.their_switches.items()}
    allowed[architecture.activation_field] = list(architecture.activations)
    for name, values in allowed.items():
        value = getattr(config, name, values[0])
        if value not in values:
            raise UserError(f"{source} has {name}={value}, which our {architecture.title} does not offer.{advice}")
    return architecture


def _architecture_to_export(source: Checkpoint, config: PreTrainedConfig) -> Architecture:
    if (family := family_of(config)) is None:
        if isinstance(config, HfpConfig):
            raise _no_stock_form(source, "no stock head pools as a sentence encoder does")
        raise UserError(f"{source} is a stock checkpoint already. Use it as it is.")
    candidates = [each for each in ARCHITECTURES if each.our_model_type == config.model_type]
    if not candidates:
        raise _no_stock_form(source, f"transformers has no {family} architecture")
    decisive = ("positions", "norm_position")
    architecture = max(
        candidates, key=lambda each: [each.our_switches[key] == getattr(config, key) for key in decisive]
    )
    if task_head(config) and not architecture.has_our_task_heads:
        raise _no_stock_form(
            source, f"{architecture.title} has other task heads (export the backbone, and fine-tune that)"
        )
    needed = dict(architecture.our_switches)
    if architecture is OPENAI_GPT:
        needed |= {"intermediate_size": 4 * config.hidden_size, "activation": "gelu_tanh"}
    if unmet := [f"model.{name}={value}" for name, value in needed.items() if getattr(config, name) != value]:
        example = f", as in the recipe {architecture.recipe}" if architecture.recipe else ""
        raise _no_stock_form(source, f"the stock {architecture.title} needs {', '.join(unmet)}{example}")
    if architecture is BERT and not config.type_vocab_size:
        raise _no_stock_form(source, "the stock BERT needs a model.type_vocab_size above 0")
    return architecture


def _no_stock_form(source: Checkpoint, reason: str) -> UserError:
    return UserError(
        f"{source} has no stock form: {reason}. It loads as it is with trust_remote_code=True, or export it as onnx."
    )


def _fit_gpt_head(source: Checkpoint, head: str, config: PreTrainedConfig, weights: Weights) -> None:
    """Remove the biases of the output layer and the sequence head, which stock GPTs lack."""
    output_bias = weights.pop("lm_head.bias", None)
    if output_bias is not None and output_bias.any() and head != "AutoModel":
        raise _no_stock_form(source, "the stock GPTs need model.output_bias=False, as in the recipe gpt-stock")
    if head != SEQUENCE_HEAD:
        return
    bias = weights.pop("classifier.bias")
    if bias.any():
        # W h + b = W (h + d) wherever W d = b, and the last normalisation's own bias can add d.
        shift = torch.linalg.pinv(weights["classifier.weight"].double()) @ bias.double()
        if config.norm_position == "pre":
            name = "backbone.final_norm.bias"
        else:
            name = f"backbone.blocks.{config.num_hidden_layers - 1}.feed_forward_norm.bias"
        weights[name] = weights[name] + shift.float()


def _with_every_head(config: PreTrainedConfig) -> PreTrainedConfig:
    """Return our config with room for BERT's pooler, which a checkpoint can hold without the next-sentence head."""
    changes = {"next_sentence": True} if hasattr(config, "next_sentence") else {}
    return type(config).from_dict(config.to_dict() | changes)


@torch.no_grad()
def _save(
    source: Checkpoint,
    head: str,
    config: PreTrainedConfig,
    weights: Weights,
    tokenizer: PreTrainedTokenizerFast,
    folder: Path,
    title: str,
) -> PreTrainedModel:
    """Save exactly `weights`, then load the folder as a user would and compare it with the source."""
    original = checkpoints.load_model(head, source)
    if hasattr(original.config, "hfp_data"):
        config.hfp_data = original.config.hfp_data
    with torch.device("meta"):  # only its class, config and code are saved
        shell = getattr(transformers, head).from_config(config)
    if head == "AutoModel":
        prefix = f"{shell.base_model_prefix}."
        weights = {name.removeprefix(prefix): w for name, w in weights.items() if name.startswith((prefix, "pooler."))}
    if shell.can_generate():
        shell.generation_config.update(**original.generation_config.to_diff_dict())
    weights = {name: values.contiguous() for name, values in weights.items()}
    checkpoints.save_checkpoint(shell, tokenizer, folder, keep_names=True, state_dict=weights)
    if encoder := read_encoder(source):
        encoder.copy_files(folder)

    copy, copied_tokenizer = checkpoints.load_model(head, folder), checkpoints.load_tokenizer(folder)
    length = min(12, config.max_position_embeddings)
    tokenizer.padding_side = copied_tokenizer.padding_side = "right"  # stock models give left padding a position
    before, after = probe(tokenizer, length=length), probe(copied_tokenizer, length=length)
    if original.config.pad_token_id is None:
        original.config.pad_token_id = tokenizer.pad_token_id
    require_same(original(**before), copy(**after), before["attention_mask"], title)
    if familiarity := read_familiarity(source):
        ours, theirs = (
            text_vectors(model, model(**batch, output_hidden_states=True), batch)
            for model, batch in ((original, before), (copy, after))
        )
        shift = (theirs - ours).mean(0).numpy()  # the bias of a GPT's head moves into its last layer
        familiarity._replace(origin=familiarity.origin + shift).save(folder / FILE)
    return copy
