"""The model that fine-tuning starts from: a checkpoint's backbone under the task's head."""

import math
from pathlib import Path
from typing import Any

import torch
from tokenizers import normalizers
from torch import nn
from transformers import PreTrainedModel

from hf_pretrain import storage
from hf_pretrain.data.readers.examples import Row, texts_of
from hf_pretrain.encoding.network import Network
from hf_pretrain.encoding.sentence_encoders import load_wrapped
from hf_pretrain.finetuning.corpus import Unlabelled
from hf_pretrain.finetuning.plan import FinetuningPlan, changed_config
from hf_pretrain.messages import UserError, log
from hf_pretrain.models.base import HfpConfig, HfpPreTrainedModel
from hf_pretrain.models.head_token import TokenHead
from hf_pretrain.models.sentence_encoder import HfpSentenceEncoderForSequenceClassification
from hf_pretrain.runtime import chinese
from hf_pretrain.runtime.inputs import Features
from hf_pretrain.tasks.qa import QuestionAnswering, located_answers
from hf_pretrain.tasks.regression import Regression
from hf_pretrain.tasks.settings import REMEMBERED
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.tasks.task import Task
from hf_pretrain.text.phrases import has_phrases
from hf_pretrain.text.spelling import with_spelling, without_spelling
from hf_pretrain.text.tokenizer import our_fields, with_normalizer
from hf_pretrain.training import checkpoint as checkpoints
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.checkpoint import Checkpoint
from hf_pretrain.training.model_kinds import output_layer, scale_logits
from hf_pretrain.training.recipe import Section
from hf_pretrain.training.sentence_modules import SentenceEncoder, read_encoder

_WINDOWS_TO_STANDARDISE_BY = 256  # a few thousand words, which settle a mean and a deviation


def load_for_training(
    plan: FinetuningPlan, checkpoint: Checkpoint, changes: Section, task: Task[Any], rows: list[Row]
) -> tuple[Network[Any], bool]:
    """Load a checkpoint under the task's head, and tell whether its output layer, if it has one, was for other labels.

    `changes` are to the checkpoint's config. With `pooling` among them, it is a sentence encoder to be wrapped.
    """
    tokenizer = without_spelling(checkpoints.load_tokenizer(checkpoint))
    tokenizer.init_kwargs.update(plan.tokenizer)
    config = changed_config(plan.config, changes)
    if isinstance(config, HfpConfig):
        config.format_version = storage.FORMAT_VERSION  # an earlier release could not run today's heads
        config.logit_scale = 1.0  # it was calibrated for other weights
    encoder = read_encoder(checkpoint) or SentenceEncoder()
    tokenizer = encoder.adapt(tokenizer)
    is_wrapped = config.model_type != plan.config.model_type
    if is_wrapped:
        config.dense, config.unpooled_tokens = encoder.dense, encoder.unpooled_tokens(tokenizer)
        if encoder.prompt:  # in the tokenizer, so that every program that loads the model gives it
            tokenizer = with_normalizer(tokenizer, normalizers.Prepend(encoder.prompt))

    if isinstance(task, Tagging):
        if has_phrases(tokenizer):
            raise UserError("A model with phrases cannot tag words. Pre-train one without tokenizer.phrase_threshold.")
        tokenizer = with_spelling(tokenizer) if getattr(config, "spelling_features", False) else tokenizer
    elif isinstance(task, QuestionAnswering):
        segment = chinese.segmenter(our_fields(tokenizer).get("segmenter"))
        task = task.with_max_answer_length([len(tokenizer.tokenize(segment(text))) for text in located_answers(rows)])
    elif task.settings.windows is None:  # GLUE and the papers cut a long text
        task = task.with_settings(windows=not (task.settings.glue or getattr(config, "paper_heads", False)))
    codec = plan.kind.codec(task.settings, tokenizer, config)
    if is_wrapped and task.settings.max_length is None and encoder.max_length:
        codec.max_length = min(codec.max_length, encoder.max_length)

    has_new_labels = not task.fits_head(config)
    if has_new_labels and hasattr(config, "landmarks"):
        config.landmarks = 0
    config.id2label, config.label2id = dict(enumerate(task.classes)), dict(task.class_ids)
    config.problem_type = task.problem_type
    config.hfp_data = {name: getattr(task.settings, name) for name in REMEMBERED} | {"max_length": codec.max_length}
    if is_wrapped:
        return Network(task, codec, load_wrapped(codec.auto_class, checkpoint, config, encoder)), has_new_labels
    model = checkpoints.load_model(codec.auto_class, checkpoint, config, new_head=True)
    return Network(task, codec, model), has_new_labels


def reset_output_layer(model: PreTrainedModel) -> None:
    layer = output_layer(model)
    nn.init.normal_(layer.weight, std=0.02)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    if (crf := getattr(model, "crf", None)) is not None:
        nn.init.zeros_(crf.transitions)


def gather_statistics(network: Network[Row], rows: list[Row]) -> None:
    """Tell a head what it needs to know of the training rows: how rare their tokens are, or how their vectors vary."""
    model, codec = network.model, network.codec
    if (scorer := getattr(model, "span_scorer", None)) is not None:
        passages, questions = ({texts_of(row)[side] for row in rows} for side in (0, 1))
        scorer.lexicon.fill(codec.tokenizer, map(codec.segment, questions), map(codec.segment, passages))
    elif isinstance(model, TokenHead) and model.config.spelling_features and not model.standardizer.is_fitted:
        features, _ = codec.examples(network.task, rows)
        some = features[:: math.ceil(len(features) / _WINDOWS_TO_STANDARDISE_BY)]
        model.eval()
        model.fit_standardizer([batch for _, batch in network.batches(some)])


@torch.no_grad()
def fold_in_scale(network: Network[Row]) -> None:
    """Fold a regression's scale into its output layer, so that the finished model gives the labels' own units."""
    if isinstance(task := network.task, Regression):
        scale_logits(network.model, task.scale)
        if (bias := output_layer(network.model).bias) is not None:
            bias.add_(task.offset)


def start_head(
    network: Network[Row],
    features: list[Features],
    rows: list[Row],
    unlabelled: Unlabelled,
    arguments: RunArguments,
    resume_from: Path | None,
) -> None:
    """Ready a new head for `features`, the inputs of `rows`. One that is about to be resumed needs only its shapes."""
    from hf_pretrain.finetuning.head_fitting import add_terms, fit_head  # which imports scikit-learn

    model = network.model
    terms = add_terms(network, features, rows, unlabelled, resume_from)
    if not arguments.fit_head:
        return
    if isinstance(model, HfpSentenceEncoderForSequenceClassification):
        model.make_landmarks(0 if resume_from is None else checkpoints.load_config(resume_from).landmarks)
    if "labels" not in features[0]:
        raise UserError("training.fit_head is for classes, numbers and tags, not for answers. Leave it out.")
    if not isinstance(model, HfpPreTrainedModel):
        # A stock head's features differ little between texts, and a fitted layer would magnify the noise in them.
        for module in set(model.modules()).difference(model.base_model.modules()):
            if isinstance(module, nn.Dropout):
                module.p = 0.0
    if arguments.freeze_backbone:  # its dropout would only lead the head away from the features that it was fitted to
        model.base_model.register_forward_pre_hook(_in_evaluation_mode)
    if resume_from is None:
        log.info("Fitting the head first, with the backbone as it is.")
        model.to(arguments.device)
        fit_head(network, features, terms, arguments, unlabelled.evidence)


def _in_evaluation_mode(module: nn.Module, inputs: object) -> None:
    module.eval()


def freeze_tables(model: PreTrainedModel) -> None:
    """At a rate of 0 they would not move, and their gradients are dense and slow."""
    for module in model.base_model.modules():
        if isinstance(module, nn.Embedding):
            module.requires_grad_(False)


def freeze_backbone(model: PreTrainedModel, device: torch.device) -> None:
    model.base_model.requires_grad_(False)
    if device.type == "mps" and not isinstance(model, HfpPreTrainedModel):
        model.set_attn_implementation("eager")  # without gradients, MPS's fused attention refuses dropout
