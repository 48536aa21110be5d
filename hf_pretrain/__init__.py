"""Pre-train and fine-tune NNLM, word2vec, GloVe, ELMo, BERT and GPT.

Importing the package registers the six families with the Auto classes.
"""

import importlib
from typing import TYPE_CHECKING, Any

from hf_pretrain.messages import UserError as UserError
from hf_pretrain.registration import register_with_transformers

if TYPE_CHECKING:
    from hf_pretrain.comparison.run import compare as compare
    from hf_pretrain.distillation.run import distill as distill
    from hf_pretrain.exploration.context import attention as attention
    from hf_pretrain.exploration.context import senses as senses
    from hf_pretrain.exploration.words import analogy as analogy
    from hf_pretrain.exploration.words import neighbors as neighbors
    from hf_pretrain.exploration.writing import fill as fill
    from hf_pretrain.exploration.writing import generate as generate
    from hf_pretrain.finetuning.run import finetune as finetune
    from hf_pretrain.hub.exporting import export_model as export_model
    from hf_pretrain.hub.importing import import_model as import_model
    from hf_pretrain.hub.pushing import push as push
    from hf_pretrain.inference.evaluation import evaluate as evaluate
    from hf_pretrain.inference.loading import load as load
    from hf_pretrain.inference.prediction import answer_question as answer_question
    from hf_pretrain.inference.prediction import predict as predict
    from hf_pretrain.inference.reviewing.run import review as review
    from hf_pretrain.pretraining.bert import MaskedLMCollator as MaskedLMCollator
    from hf_pretrain.pretraining.glove import GloveCollator as GloveCollator
    from hf_pretrain.pretraining.language_model import LanguageModelCollator as LanguageModelCollator
    from hf_pretrain.pretraining.run import pretrain as pretrain
    from hf_pretrain.pretraining.standalone import collator_for as collator_for
    from hf_pretrain.pretraining.standalone import examples_for as examples_for
    from hf_pretrain.pretraining.standalone import tokenizer_for as tokenizer_for
    from hf_pretrain.pretraining.standalone import train_tokenizer as train_tokenizer
    from hf_pretrain.pretraining.word2vec import Word2VecCollator as Word2VecCollator
    from hf_pretrain.tasks.metrics import load_metric as load_metric
    from hf_pretrain.tour.demo import demo as demo

# Each is imported when it is first used, so that loading a model does not wait for Trainer or scikit-learn.
_HOMES = {
    "export_model": "hub.exporting",
    "import_model": "hub.importing",
    "push": "hub.pushing",
    "MaskedLMCollator": "pretraining.bert",
    "GloveCollator": "pretraining.glove",
    "LanguageModelCollator": "pretraining.language_model",
    "pretrain": "pretraining.run",
    "collator_for": "pretraining.standalone",
    "examples_for": "pretraining.standalone",
    "tokenizer_for": "pretraining.standalone",
    "train_tokenizer": "pretraining.standalone",
    "Word2VecCollator": "pretraining.word2vec",
    "demo": "tour.demo",
    "evaluate": "inference.evaluation",
    "compare": "comparison.run",
    "attention": "exploration.context",
    "senses": "exploration.context",
    "analogy": "exploration.words",
    "neighbors": "exploration.words",
    "fill": "exploration.writing",
    "generate": "exploration.writing",
    "answer_question": "inference.prediction",
    "predict": "inference.prediction",
    "review": "inference.reviewing.run",
    "load": "inference.loading",
    "load_metric": "tasks.metrics",
    "finetune": "finetuning.run",
    "distill": "distillation.run",
}
__all__ = ["UserError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"hf_pretrain.{_HOMES[name]}"), name)
    if name == "models":
        return importlib.import_module("hf_pretrain.models")
    if name.startswith("Hfp") and name in (classes := importlib.import_module("hf_pretrain.models").CLASSES):
        return classes[name]
    raise AttributeError(f"module 'hf_pretrain' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *importlib.import_module("hf_pretrain.models").CLASSES])


register_with_transformers()
