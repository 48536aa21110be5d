"""What the stock architectures call our settings and weights. Import and export both read these tables."""

import re
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Architecture:
    title: str
    model_type: str
    our_model_type: str
    fields: dict[str, str]  # their config field: ours
    activation_field: str
    activations: dict[str, str]  # theirs: ours. Of several names for one function, the first is exported.
    their_switches: Mapping[str, object]  # the values at which the two compute the same function
    our_switches: Mapping[str, object]
    modules: dict[str, str]  # ours: theirs, with N for a block's number. Several of theirs are stacked in ours.
    transposes: bool = False  # whether the matrices of their blocks are [in, out]
    interleaves_heads: bool = False  # whether their projection is q, k, v for each head, not all heads for each
    recipe: str | None = None  # the built-in one of this form
    has_our_task_heads: bool = True
    is_importable: bool = True

    def their_names(self, weight: str) -> list[str]:
        """Translate a weight's name: `backbone.blocks.3.expand.bias` is [`transformer.h.3.mlp.c_fc.bias`]."""
        module, _, kind = weight.rpartition(".")
        block = "".join(re.findall(r"\d+", module))
        theirs = self.modules[re.sub(r"\d+", "N", module)]
        return [f"{name.replace('.N.', f'.{block}.')}.{kind}" for name in theirs.split()]

    def is_transposed(self, weight: str) -> bool:
        return self.transposes and weight.startswith("backbone.blocks.")


def _blocks(prefix: str, modules: dict[str, str]) -> dict[str, str]:
    return {
        f"backbone.blocks.N.{ours}": " ".join(f"{prefix}.N.{name}" for name in theirs.split())
        for ours, theirs in modules.items()
    }


_SHARED_FIELDS = {
    name: name
    for name in (
        "vocab_size hidden_size num_hidden_layers num_attention_heads max_position_embeddings initializer_range "
        "tie_word_embeddings pad_token_id bos_token_id eos_token_id id2label label2id problem_type"
    ).split()
}
_ACTIVATIONS = {"gelu": "gelu", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh", "relu2": "relu_squared"}
_PLAIN = {"positions": "learned", "normalize_queries_and_keys": False, "neighbor_mixing": 0, "task_encoder": False}
_PLAIN |= {"pair_matching": False, "mean_pooling": False}
_PLAIN |= {"gated_feed_forward": False, "first_attention_norm": True}
_PLAIN |= {"tfidf_features": False, "spelling_features": False, "crf": False, "span_features": False}

BERT = Architecture(
    title="BERT",
    model_type="bert",
    our_model_type="hfp_bert",
    fields=_SHARED_FIELDS
    | {
        "intermediate_size": "intermediate_size",
        "type_vocab_size": "type_vocab_size",
        "layer_norm_eps": "norm_eps",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "classifier_dropout": "classifier_dropout",
    },
    activation_field="hidden_act",
    activations=_ACTIVATIONS,
    their_switches={"is_decoder": False, "add_cross_attention": False, "position_embedding_type": "absolute"},
    our_switches=_PLAIN | {"norm_position": "post", "lm_transform": True},
    modules={
        "backbone.embeddings": "bert.embeddings.word_embeddings",
        "backbone.position_embeddings": "bert.embeddings.position_embeddings",
        "backbone.segment_embeddings": "bert.embeddings.token_type_embeddings",
        "backbone.embedding_norm": "bert.embeddings.LayerNorm",
        **_blocks(
            "bert.encoder.layer",
            {
                "attention.qkv": "attention.self.query attention.self.key attention.self.value",
                "attention.output": "attention.output.dense",
                "attention_norm": "attention.output.LayerNorm",
                "expand": "intermediate.dense",
                "contract": "output.dense",
                "feed_forward_norm": "output.LayerNorm",
            },
        ),
        "pooler": "bert.pooler.dense",
        "next_sentence": "cls.seq_relationship",
        "lm_transform.dense": "cls.predictions.transform.dense",
        "lm_transform.norm": "cls.predictions.transform.LayerNorm",
        "lm_head": "cls.predictions.decoder",
        "classifier": "classifier",
        "span_vectors": "qa_outputs",
    },
)

_GPT_FIELDS = _SHARED_FIELDS | {
    "layer_norm_epsilon": "norm_eps",
    "embd_pdrop": "dropout",
    "resid_pdrop": "dropout",
    "attn_pdrop": "attention_dropout",
}
_GPT_MODULES = {
    **_blocks(
        "transformer.h",
        {
            "attention.qkv": "attn.c_attn",
            "attention.output": "attn.c_proj",
            "attention_norm": "ln_1",
            "expand": "mlp.c_fc",
            "contract": "mlp.c_proj",
            "feed_forward_norm": "ln_2",
        },
    ),
    "lm_head": "lm_head",
    "classifier": "classifier",  # `score` in their sequence head
    "span_vectors": "qa_outputs",
}

GPT2 = Architecture(
    title="GPT-2",
    model_type="gpt2",
    our_model_type="hfp_gpt",
    fields=_GPT_FIELDS | {"n_inner": "intermediate_size"},
    activation_field="activation_function",
    activations=_ACTIVATIONS,
    their_switches={"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False, "add_cross_attention": False},
    our_switches=_PLAIN | {"norm_position": "pre"},
    modules=_GPT_MODULES
    | {
        "backbone.embeddings": "transformer.wte",
        "backbone.position_embeddings": "transformer.wpe",
        "backbone.final_norm": "transformer.ln_f",
    },
    transposes=True,
)

OPENAI_GPT = Architecture(
    title="OpenAI GPT",
    model_type="openai-gpt",
    our_model_type="hfp_gpt",
    fields=_GPT_FIELDS,
    activation_field="afn",
    activations={"gelu": "gelu_tanh"},
    their_switches={},
    our_switches=_PLAIN | {"norm_position": "post"},
    modules=_GPT_MODULES
    | {
        "backbone.embeddings": "transformer.tokens_embed",
        "backbone.position_embeddings": "transformer.positions_embed",
    },
    transposes=True,
)

_ROTARY = {"positions": "rotary", "norm_position": "pre", "normalize_queries_and_keys": False, "neighbor_mixing": 0}

# The switches of these two have the names of transformers 4, which 5 reads too. 4 would pass over those of 5.
MODERN_BERT = Architecture(
    title="ModernBERT",
    model_type="modernbert",
    our_model_type="hfp_bert",
    fields=_SHARED_FIELDS
    | {
        "intermediate_size": "intermediate_size",
        "norm_eps": "norm_eps",
        "embedding_dropout": "dropout",
        "mlp_dropout": "dropout",
        "attention_dropout": "attention_dropout",
        "classifier_activation": "activation",
        "cls_token_id": "bos_token_id",
        "sep_token_id": "eos_token_id",
    },
    activation_field="hidden_activation",
    activations={"gelu": "gelu"},
    their_switches=dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True)
    | {"global_rope_theta": 10_000.0, "local_rope_theta": 10_000.0}
    | {"local_attention": 32_768},  # wider than any text, since some releases cannot do without local layers
    our_switches=_ROTARY
    | {"gated_feed_forward": True, "first_attention_norm": False, "type_vocab_size": 0, "activation": "gelu"}
    | {"lm_transform": True, "next_sentence": False},
    modules={
        "backbone.embeddings": "model.embeddings.tok_embeddings",
        "backbone.embedding_norm": "model.embeddings.norm",
        **_blocks(
            "model.layers",
            {
                "attention.qkv": "attn.Wqkv",
                "attention.output": "attn.Wo",
                "attention_norm": "attn_norm",
                "expand": "mlp.Wi",
                "contract": "mlp.Wo",
                "feed_forward_norm": "mlp_norm",
            },
        ),
        "backbone.final_norm": "model.final_norm",
        "lm_transform.dense": "head.dense",
        "lm_transform.norm": "head.norm",
        "lm_head": "decoder",
    },
    recipe="bert-stock",
    has_our_task_heads=False,
    is_importable=False,
)

GPT_NEOX = Architecture(
    title="GPT-NeoX",
    model_type="gpt_neox",
    our_model_type="hfp_gpt",
    fields=_SHARED_FIELDS
    | {
        "intermediate_size": "intermediate_size",
        "layer_norm_eps": "norm_eps",
        "hidden_dropout": "dropout",
        "attention_dropout": "attention_dropout",
    },
    activation_field="hidden_act",
    activations=_ACTIVATIONS,
    their_switches={"use_parallel_residual": False, "rotary_pct": 1.0, "rotary_emb_base": 10_000}
    | {"tie_word_embeddings": False},  # releases differ on the name of the layer that would be tied
    our_switches=_ROTARY | {"gated_feed_forward": False, "first_attention_norm": True},
    modules={
        "backbone.embeddings": "gpt_neox.embed_in",
        **_blocks(
            "gpt_neox.layers",
            {
                "attention.qkv": "attention.query_key_value",
                "attention.output": "attention.dense",
                "attention_norm": "input_layernorm",
                "expand": "mlp.dense_h_to_4h",
                "contract": "mlp.dense_4h_to_h",
                "feed_forward_norm": "post_attention_layernorm",
            },
        ),
        "backbone.final_norm": "gpt_neox.final_layer_norm",
        "lm_head": "embed_out",
    },
    interleaves_heads=True,
    recipe="gpt-stock",
    has_our_task_heads=False,
    is_importable=False,
)

ARCHITECTURES = (BERT, GPT2, OPENAI_GPT, MODERN_BERT, GPT_NEOX)
