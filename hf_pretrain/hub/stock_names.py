"""What the stock BERT, GPT-2 and OpenAI GPT call our settings and weights. Import and export both read these tables."""

import re
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Architecture:
    title: str
    model_type: str
    our_model_type: str
    fields: dict[str, str]  # their config field: ours
    activation_field: str
    activations: dict[str, str]  # theirs: ours. Of several names for one function, the first is exported.
    their_switches: dict[str, Any]  # the values at which the two compute the same function
    our_switches: dict[str, Any]
    modules: dict[str, str]  # ours: theirs, with N for a block's number. Several of theirs are stacked in ours.
    transposes: bool = False  # whether the matrices of their blocks are [in, out]

    def their_names(self, weight: str) -> list[str]:
        """`backbone.blocks.3.expand.bias` -> [`transformer.h.3.mlp.c_fc.bias`]."""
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

ARCHITECTURES = (BERT, GPT2, OPENAI_GPT)
