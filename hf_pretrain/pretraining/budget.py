"""What the corpus and the time decide, where the recipe is silent: size, epochs, and guards against memorising."""

import copy
import math
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from transformers import PreTrainedConfig

from hf_pretrain.messages import log
from hf_pretrain.models.layer_transformer import TransformerConfig
from hf_pretrain.pretraining import sizing
from hf_pretrain.pretraining.plan import Plan
from hf_pretrain.text.store import TokenStore
from hf_pretrain.training.arguments import RunArguments
from hf_pretrain.training.processes import count, on_main_process
from hf_pretrain.training.recipe import Section

_MOST_DECAY, _DECAY_TIMES_STEPS = 0.1, 50  # a short run needs a faster decay, to feel it at all
_DROPOUT, _TOKENS_MEMORISED_PER_WEIGHT = 0.2, 2
_MOST_EVALUATIONS = 10
_ONLY_AT_THE_END = 10**12  # steps between scorings: a run's last step is scored whatever its number
_TOKENS_PER_SCORED_TOKEN = 15  # that are trained on between two scorings, so that scoring takes little of the time


class Choice(NamedTuple):
    size: sizing.Size
    model: Section
    training: Section  # defaults, which the recipe's own settings override
    tokens: float  # that the run will read; under max_minutes, an estimate


def choose(
    plan: Plan, arguments: RunArguments, store: TokenStore, held_out: TokenStore | None, resume_from: Path | None
) -> Choice:
    """Choose all that the recipe leaves open, given the `arguments` of the smallest size."""
    flops = _flops(arguments)
    size = sizing.choose_size(arguments, flops, len(store), resume_from) if plan.chooses_size else sizing.SIZES[0]
    given, weights = plan.training_at(size), _non_embedding_weights(plan, size)
    batch_size = given.get("per_device_train_batch_size") or arguments.per_device_train_batch_size
    example_tokens = plan.objective.example_tokens(store, plan.data.max_length)
    step_tokens = batch_size * example_tokens * arguments.gradient_accumulation_steps * count()
    usual_epochs = plan.objective.epochs_for(store, plan.data.max_length, batch_size)

    training: Section = {}
    if arguments.max_steps > 0:
        tokens = float(arguments.max_steps * step_tokens)
    else:
        if arguments.max_minutes is None or plan.objective.ends_by_epochs:
            training["num_train_epochs"] = usual_epochs
        epochs = (training | given).get("num_train_epochs") or math.inf
        tokens = len(store) * epochs
    tokens = min(tokens, flops / sizing.flops_per_token(weights))
    follows_its_paper = plan.is_published or plan.objective.ends_by_epochs
    keeps_the_best = plan.start_from is not None or not follows_its_paper
    if keeps_the_best and held_out is not None and given.get("eval_strategy") != "no":
        metric = plan.objective.best_metric
        if "eval_strategy" in given:
            training["metric_for_best_model"] = metric
        elif steps := _steps_between_scorings(plan, tokens, len(store), len(held_out), step_tokens):
            training |= {"eval_strategy": "steps", "eval_steps": steps, "metric_for_best_model": metric}
    if follows_its_paper:
        return Choice(size, {}, training, tokens)

    if isinstance(plan.config, TransformerConfig) and given.get("muon_learning_rate"):
        training["weight_decay"] = round(min(_MOST_DECAY, _DECAY_TIMES_STEPS * step_tokens / tokens), 4)
    can_memorise = len(store) < _TOKENS_MEMORISED_PER_WEIGHT * weights and tokens > 2 * usual_epochs * len(store)
    return Choice(size, {"dropout": _DROPOUT} if plan.chooses_dropout and can_memorise else {}, training, tokens)


def _steps_between_scorings(
    plan: Plan, tokens: float, corpus_tokens: int, held_out_tokens: int, step_tokens: int
) -> int | None:
    """Choose how often the held-out text is scored, or None if the last weights need no rival."""
    between = max(corpus_tokens / 2, tokens / _MOST_EVALUATIONS, _TOKENS_PER_SCORED_TOKEN * held_out_tokens)
    # Only text that is read again can be learned by heart.
    if tokens > max(between, corpus_tokens) and not plan.objective.ends_by_epochs:
        return math.ceil(between / step_tokens)
    return None if plan.start_from is None else _ONLY_AT_THE_END


@on_main_process
def _flops(arguments: RunArguments) -> float:
    """Estimate how many floating-point operations the time allows."""
    if arguments.max_minutes is None or arguments.kernels:
        return math.inf
    speed = sizing.matmul_flops(arguments.device, arguments.bf16 or arguments.fp16)
    return 60 * arguments.max_minutes * speed * count()


def _non_embedding_weights(plan: Plan, size: sizing.Size) -> int:
    """Count the weights that every token meets, which a table's are not."""
    if plan.chooses_size:
        return size.weights
    auto_class = getattr(transformers, plan.objective.auto_class if plan.is_stock else "AutoModelForPreTraining")
    with torch.device("meta"):
        model = auto_class.from_config(copy.deepcopy(plan.config))
    vocab_size = plan.config.get_text_config().vocab_size
    return sum(weight.numel() for weight in model.parameters() if vocab_size not in weight.shape)


def announce(config: PreTrainedConfig, vocabulary: int, tokens: int, arguments: RunArguments) -> None:
    config = config.get_text_config()
    layers = f"{config.num_hidden_layers} layers, " if hasattr(config, "num_hidden_layers") else ""
    limits = [f"{arguments.max_steps:,} steps"] if arguments.max_steps > 0 else []
    if not limits and arguments.num_train_epochs is not None:
        limits.append(f"{arguments.num_train_epochs:g} epoch{'s' * (arguments.num_train_epochs != 1)}")
    if arguments.max_minutes is not None:
        limits.append(f"{arguments.max_minutes:g} minute{'s' * (arguments.max_minutes != 1)}")
    kept = ", keeping the best weights" if arguments.metric_for_best_model else ""
    model = f"{layers}{config.hidden_size} wide, a vocabulary of {vocabulary:,}"
    if dropout := getattr(config, "dropout", 0):
        model += f", dropout {dropout:g}"
    log.info(f"For {tokens:,} tokens: {model}, {' or '.join(limits)}{kept}.")
