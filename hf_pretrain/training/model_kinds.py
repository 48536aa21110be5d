"""What a model is for: its task as the Hub names it, its Auto class, and its output layer."""

from typing import NamedTuple

import torch
from torch import nn
from transformers import PreTrainedModel

from hf_pretrain.models import CLASSES
from hf_pretrain.models.head_base import TaskHead


class ModelKind(NamedTuple):
    pipeline_tag: str
    auto_class: str
    output: str  # the main one
    stock_suffixes: tuple[str, ...]  # how transformers ends the names of such classes


_KINDS = [
    ModelKind("text-classification", "AutoModelForSequenceClassification", "logits", ("ForSequenceClassification",)),
    ModelKind("token-classification", "AutoModelForTokenClassification", "logits", ("ForTokenClassification",)),
    ModelKind("question-answering", "AutoModelForQuestionAnswering", "start_logits", ("ForQuestionAnswering",)),
    ModelKind("text-generation", "AutoModelForCausalLM", "logits", ("ForCausalLM", "LMHeadModel")),
    ModelKind("fill-mask", "AutoModelForMaskedLM", "logits", ("ForMaskedLM", "BertForPreTraining")),
    ModelKind("feature-extraction", "AutoModel", "last_hidden_state", ("",)),
]


def kind_of(architecture: str) -> ModelKind:
    """Tell a model's kind from the name of its class, which is all that a config records."""
    if tag := getattr(CLASSES.get(architecture), "pipeline_tag", None):
        return next(kind for kind in _KINDS if kind.pipeline_tag == tag)
    return next(kind for kind in _KINDS if architecture.endswith(kind.stock_suffixes))


def output_layer(model: PreTrainedModel) -> nn.Linear:
    """Find the layer that gives a task's logits. A stock head ends in it, under one of many names."""
    if isinstance(model, TaskHead):
        return model.output_layer
    in_backbone = set(model.base_model.modules())
    return [layer for layer in model.modules() if isinstance(layer, nn.Linear) and layer not in in_backbone][-1]


@torch.no_grad()
def scale_logits(model: PreTrainedModel, factor: float) -> None:
    """Fold the factor into the output layer, or else the config, so that any program that loads the model agrees."""
    if any(getattr(model, name, None) is not None for name in ("crf", "span_scorer")):  # these give log marginals
        model.config.logit_scale *= factor
        return
    for layer in filter(None, [output_layer(model), getattr(model, "tfidf", None)]):
        for weights in layer.parameters():
            weights.mul_(factor)
    if (path := getattr(model, "landmark_path", None)) is not None:
        path.weights.mul_(factor)
