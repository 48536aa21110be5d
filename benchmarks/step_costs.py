"""What a training step costs under several settings, timed in turns so that the machine's drift touches all alike."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import torch

import hf_pretrain
from hf_pretrain.pretraining import sizing
from hf_pretrain.pretraining.plan import Plan, resolve
from hf_pretrain.pretraining.start import new_model
from hf_pretrain.text.store import encode_corpus
from hf_pretrain.training import hardware
from hf_pretrain.training.arguments import build_arguments
from hf_pretrain.training.batches import ShuffledBatches
from hf_pretrain.training.trainer import RunTrainer

ROUNDS = 30


def _timed_steps(plan: Plan, data: list[str], scratch: Path) -> Iterator[float]:
    arguments = build_arguments(plan.training_at(sizing.SIZES[0]) | {"use_cpu": True}, scratch)
    tokenizer = plan.objective.adapt_tokenizer(hf_pretrain.train_tokenizer(data), plan.config)
    model = new_model(plan.config, tokenizer, arguments).train()
    store, _ = encode_corpus(plan.data.open(data), tokenizer)
    model.set_token_counts(torch.from_numpy(store.counts))
    objective = plan.objective(model, tokenizer, plan.data)
    size = arguments.per_device_train_batch_size
    batches = ShuffledBatches(objective.examples(store), objective.run_collator(), size, seed=0)
    optimizer = RunTrainer(model, tokenizer, arguments, batches, objective, None).optimizer
    for index in range(ROUNDS):
        start = time.perf_counter()
        inputs = batches[index]["inputs"]
        with torch.autocast("cpu", torch.bfloat16, enabled=arguments.bf16):
            loss = model(**inputs).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), arguments.max_grad_norm)
        optimizer.step()
        optimizer.zero_grad()
        yield time.perf_counter() - start


def median_step_seconds(
    recipe: str, variants: dict[str, dict[str, Any]], data: list[str], threads: int
) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch, hardware.configured(threads):
        plans = [resolve(recipe, changes | {"training.threads": threads}) for changes in variants.values()]
        rounds = list(zip(*(_timed_steps(plan, data, Path(scratch)) for plan in plans), strict=True))
    return dict(zip(variants, map(median, zip(*rounds, strict=True)), strict=True))
