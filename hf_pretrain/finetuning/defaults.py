"""Fine-tuning settings by kind of backbone and of task, for whatever the recipe leaves unset."""

import math
from typing import Literal, NamedTuple

from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from hf_pretrain.encoding.kinds import task_of
from hf_pretrain.finetuning.plan import FinetuningPlan, changed_config
from hf_pretrain.messages import log
from hf_pretrain.models.base import HfpConfig
from hf_pretrain.models.elmo import HfpElmoConfig
from hf_pretrain.models.layer_transformer import TransformerConfig
from hf_pretrain.models.sentence_encoder import HfpSentenceEncoderConfig
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.training import processes
from hf_pretrain.training.recipe import Section

# table: NNLM, word2vec or GloVe. plain: one of those or ELMo, under the head of the papers.
# laptop: a Transformer as our laptop recipes build it. narrow and wide: any other, or one under the head of the papers.
BackboneKind = Literal["table", "elmo", "plain", "laptop", "sentence", "narrow", "wide"]

_BATCH = 32
_LEAST_STEPS, _LEAST_EPOCHS = 100, 2
_WIDE = 512
MOST_FITTED_LABELS = 500  # the fit's time grows with them, and would be minutes
FEW_INPUTS = 300
# The fitted head is the model. Trainer needs one step, and that moves nothing.
FIT_ALONE: Section = {"fit_head": True, "freeze_backbone": True, "max_steps": 1, "learning_rate": 0.0}
_RATES = {"learning_rate", "head_learning_rate", "embedding_learning_rate", "muon_learning_rate"}
_FROZEN_RATE = 2e-3  # of a head that is trained alone from random weights, where its row has none


class Schedule(NamedTuple):
    fit_head: bool
    learning_rate: float  # a Transformer's is for a width of 128, and falls as it widens
    head_learning_rate: float | None  # None for the backbone's
    table_rate: float | None  # embedding_learning_rate over the table's standard deviation; None for the backbone's
    steps: int  # the epochs are those that come nearest to this many steps
    max_epochs: int


# fmt: off
_SCHEDULES: dict[tuple[BackboneKind, str], Schedule] = {
    #                                  fit    rate  head  table     steps epochs
    ("table",    "sequence"): Schedule(True,  2e-3, 2e-3, 1 / 256,  1500,  5),
    ("table",    "tagging"):  Schedule(False, 8e-3, 8e-3, 0,        3000, 20),
    ("table",    "qa"):       Schedule(False, 1e-3, 8e-3, 1 / 1024, 1500, 12),
    ("elmo",     "sequence"): Schedule(True,  1e-3, 2e-3, 1 / 256,  1500,  5),
    ("elmo",     "tagging"):  Schedule(False, 2e-3, 8e-3, 1 / 256,  3000, 12),
    ("elmo",     "qa"):       Schedule(False, 1e-3, 8e-3, 1 / 1024, 1500, 12),
    ("plain",    "sequence"): Schedule(False, 2e-3, None, 1 / 64,   1500, 12),
    ("plain",    "tagging"):  Schedule(False, 8e-3, None, 1 / 64,   1500, 12),
    ("plain",    "qa"):       Schedule(False, 2e-3, None, 1 / 64,   1500, 12),
    ("laptop",   "sequence"): Schedule(True,  1e-3, 1e-3, 1 / 256,   800,  5),
    ("laptop",   "tagging"):  Schedule(False, 1e-3, 8e-3, 1 / 256,  3000, 12),
    ("laptop",   "qa"):       Schedule(False, 3e-4, 8e-3, None,     1500, 12),
    ("sentence", "sequence"): Schedule(True,  3e-4, 2e-3, 0,         800,  4),
    ("narrow",   "sequence"): Schedule(True,  3e-4, None, None,      800, 10),
    ("narrow",   "tagging"):  Schedule(True,  3e-4, None, None,     1500, 12),
    ("narrow",   "qa"):       Schedule(False, 3e-4, None, None,      800,  5),
    ("narrow",   "glue"):     Schedule(False, 3e-4, None, None,      800,  5),
    ("wide",     "sequence"): Schedule(True,  3e-4, None, None,     1000,  6),
    ("wide",     "tagging"):  Schedule(True,  3e-4, None, None,     1000,  6),
    ("wide",     "qa"):       Schedule(False, 3e-4, None, None,     1000,  3),
    ("wide",     "glue"):     Schedule(False, 3e-4, None, None,     1000,  3),
}
# fmt: on

# The switches of a new head, for the kinds of backbone that get them. The first is the one that the others go with.
_HEADS: dict[str, Section] = {
    "sequence": {"tfidf_features": True, "classifier_dropout": 0.1, "word_dropout": 0.1},
    "tagging": {
        "spelling_features": True,
        "task_encoder": True,
        "task_encoder_size": 128,
        "crf": True,
        "adversarial_step": 0.3,
        "classifier_dropout": 0.35,
        "word_dropout": 0.1,
    },
    "qa": {
        "span_features": True,
        "task_encoder": True,
        "task_encoder_size": 32,
        "classifier_dropout": 0.25,
        "word_dropout": 0.1,
    },
}
_WITH_OUR_HEADS = ("table", "elmo", "laptop", "sentence")


def _task_kind(data: TaskSettings) -> str:
    return data.task if data.task in ("tagging", "qa") else "sequence"


def _width(config: PreTrainedConfig) -> int:
    return config.get_text_config().hidden_size


def width_factor(config: PreTrainedConfig) -> float:
    """By which a Transformer's rate falls as it widens."""
    return min(1, 128 / _width(config)) ** 1.3


def _backbone_kind(config: PreTrainedConfig, task: str, paper_head: bool) -> BackboneKind:
    if isinstance(config, HfpSentenceEncoderConfig):
        if task == "sequence":
            return "sentence"
    elif isinstance(config, TransformerConfig):
        if (config.positions == "rotary" or config.neighbor_mixing) and not paper_head:
            return "laptop"
    elif isinstance(config, HfpConfig):
        if paper_head:
            return "plain"
        return "elmo" if isinstance(config, HfpElmoConfig) else "table"
    return "wide" if _width(config) >= _WIDE else "narrow"


def _main_switch(task: str) -> str:
    return next(iter(_HEADS[task]))


def model_defaults(plan: FinetuningPlan) -> Section:
    """For a new head."""
    pooling = plan.pooling or {}
    config = changed_config(plan.config, pooling | plan.model)
    if not isinstance(config, HfpConfig):
        return {}
    task = _task_kind(plan.data)
    paper_head = config.paper_heads or plan.model.get(_main_switch(task)) is False
    defaults = dict(pooling)
    if isinstance(config, HfpElmoConfig) and task != "sequence" and (task == "qa" or plan.frozen):
        defaults["task_encoder"] = True  # ELMo's own layers cannot then bring the tokens together
    if not paper_head and _backbone_kind(config, task, paper_head) in _WITH_OUR_HEADS:
        chosen = _chosen_in_pretraining(plan.config)
        defaults |= {name: value for name, value in _HEADS[task].items() if name not in chosen}
    return defaults


def warn_of_idle_settings(plan: FinetuningPlan, config: PreTrainedConfig) -> None:
    """Those for a part that the head of `config` lacks."""
    task = _task_kind(plan.data)
    idle = {name for head in _HEADS.values() for name in head}.difference(_HEADS[task])
    if task != "tagging" and not getattr(config, _main_switch(task), False):
        idle.add("word_dropout")
    if given := [f"model.{name}" for name, value in plan.model.items() if name in idle and value]:
        log.warning(f"{' and '.join(given)}: of no effect on {plan.data.task}, whose head has no such part.")


def _chosen_in_pretraining(config: PreTrainedConfig) -> set[str]:
    """The heads' settings in which a backbone departs from its family's. They were the user's choice."""
    if not isinstance(config, HfpConfig) or task_of(config) is not None:
        return set()
    usual = type(config)()
    return {name for head in _HEADS.values() for name in head if getattr(config, name) != getattr(usual, name)}


def training_defaults(
    model: PreTrainedModel, data: TaskSettings, given: Section, inputs: int, new_head: bool, self_trained: bool = False
) -> Section:
    task = _task_kind(data)
    backbone = _backbone_kind(model.config, task, paper_head=not getattr(model.config, _main_switch(task), False))
    frozen = given.get("freeze_backbone", False)
    if data.glue and (backbone, "glue") in _SCHEDULES and not frozen:
        task = "glue"  # as in BERT's paper, so that the scores compare
    schedule = _SCHEDULES[backbone, task]
    defaults: Section = {"per_device_train_batch_size": _BATCH, "warmup_steps": 0.1, "weight_decay": 0.01}
    has_evidence = self_trained and backbone == "sentence"  # names or a corpus, which only the fit can learn from
    fits_head = schedule.fit_head and (model.config.num_labels <= MOST_FITTED_LABELS or has_evidence)
    defaults["fit_head"] = fits_head and new_head
    defaults["calibrate"] = True
    is_left_to_us = not given.keys() & {"freeze_backbone", "fit_head", "num_train_epochs", "max_steps", *_RATES}
    is_fit_enough = self_trained or (backbone == "sentence" and inputs < FEW_INPUTS)
    if is_fit_enough and defaults["fit_head"] and is_left_to_us:
        # So few rows would only harm the backbone, and undo what the head has learned from unlabelled text.
        return defaults | FIT_ALONE
    if frozen and schedule.head_learning_rate is None and not given.get("fit_head", fits_head):
        schedule = schedule._replace(head_learning_rate=_FROZEN_RATE, max_epochs=12)
    if "learning_rate" not in given:  # which, if it is, holds for all weights
        defaults |= _rates(model, backbone, schedule)
    if given.get("max_steps", -1) < 0:
        defaults["num_train_epochs"] = float(
            epochs_for_steps(schedule.steps, schedule.max_epochs, defaults | dict(given), inputs)
        )
    return defaults


def _rates(model: PreTrainedModel, backbone: BackboneKind, schedule: Schedule) -> dict[str, float | None]:
    rate = schedule.learning_rate
    if backbone not in ("table", "elmo", "plain"):
        rate *= width_factor(model.config)
    rates = {"learning_rate": rate, "head_learning_rate": schedule.head_learning_rate}
    if schedule.table_rate is not None:
        # Adam's steps do not grow with the weights, and the size of a table depends on how it was trained.
        tables = [module.weight for module in model.base_model.modules() if isinstance(module, nn.Embedding)]
        rates["embedding_learning_rate"] = schedule.table_rate * max(tables, key=len).std().item()
    # One digit: BERT-base gets its paper's 3e-5.
    digits = 1 if backbone == "wide" else 2
    return {name: None if value is None else float(f"{value:.{digits}g}") for name, value in rates.items()}


def epochs_for_steps(steps: int, max_epochs: int, training: Section, inputs: int) -> int:
    batches_in_a_step = training.get("gradient_accumulation_steps", 1) * processes.count()
    steps_in_an_epoch = math.ceil(inputs / batches_in_a_step / training["per_device_train_batch_size"])
    epochs = min(round(steps / steps_in_an_epoch), max_epochs)
    # A few dozen rows make an epoch of one or two steps, and would learn nothing in the usual number of epochs.
    return max(epochs, _LEAST_EPOCHS, math.ceil(_LEAST_STEPS / steps_in_an_epoch))
