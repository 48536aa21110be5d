"""What each method is worth to a laptop recipe: equal-time runs with one switched off, each then fine-tuned.

    python benchmarks/ablation.py bert --data train-0[0-4]* --valid valid.txt.gz --glue glue_data --output runs

The first row has every method on. The time of its --steps is the budget, and each other row takes as many steps as fit
in it. A shared machine's speed drifts, so they are timed first, taking turns a step at a time, and the median counts.
The `seed` row shows how much of a difference is noise. A rerun goes on where it stopped. Without --glue nothing is
fine-tuned.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from measuring import parser_for, print_row
from step_costs import median_step_seconds

import hf_pretrain
from hf_pretrain.cli import process
from hf_pretrain.pretraining.plan import resolve
from hf_pretrain.storage import write_json
from hf_pretrain.training.recipe import Recipe

# BERT and GPT are tried with these too, whether or not their recipes keep them.
ON_TRIAL = {
    "model.activation": "relu_squared",
    "model.normalize_queries_and_keys": True,
    "model.linear_bias": False,
    "model.tie_word_embeddings": False,
}
_FULL_SOFTMAX = {"model.sampled_softmax": 0}
WITHOUT = {
    "seed": {"training.seed": 1},
    "sampled_softmax": _FULL_SOFTMAX,
    "unigram_bias": _FULL_SOFTMAX | {"model.unigram_bias": False},  # so it compares with the row above
    "neighbor_mixing": {"model.neighbor_mixing": 0},
    "positions": {"model.positions": "learned"},
    "norm_position": {"model.norm_position": "post"},
    "activation": {"model.activation": "gelu"},
    "normalize_queries_and_keys": {"model.normalize_queries_and_keys": False},
    "linear_bias": {"model.linear_bias": True},
    "zero_init_outputs": {"model.zero_init_outputs": False},
    "tie_word_embeddings": {"model.tie_word_embeddings": True},
    "dropout": {"model.dropout": 0.1},
    "lm_transform": {"model.lm_transform": True},
    "pair_matching": {"model.pair_matching": False},
    "mean_pooling": {"model.mean_pooling": False},
    "mask_rate": {"model.mask_rate": 0.15},
    "next_sentence": {"model.next_sentence": True},
    "adam_beta1": {"training.adam_beta1": 0.9},
    "muon_learning_rate": {"training.muon_learning_rate": None},
}

OF_THE_HEADS = ("pair_matching", "mean_pooling")  # these leave pre-training as it is, and share its first run


def every_method(recipe: str) -> dict[str, Any]:
    return ON_TRIAL if recipe in ("bert", "gpt") else {}


def variants(arguments: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """What each row changes in the first. The last, if any methods are on trial, is the recipe as it is shipped."""
    on_trial = every_method(arguments.recipe)
    written = Recipe.load(arguments.recipe, on_trial).sections
    used = [name for name in arguments.methods if name in {"seed", *written["model"], *written["training"]}]
    shipped = resolve(arguments.recipe).config
    kept = {key: getattr(shipped, key.removeprefix("model.")) for key in on_trial}
    dropped = {key: value for key, value in kept.items() if value != on_trial[key]}
    return {"nothing": {}} | {name: WITHOUT[name] for name in used} | ({"shipped": dropped} if dropped else {})


def step_seconds(arguments: argparse.Namespace) -> dict[str, float]:
    """Of each variant whose step may cost more or less than the recipe's, and of the recipe."""
    record = arguments.output / f"{arguments.recipe}-step-seconds.json"
    seconds = json.loads(record.read_text()) if record.exists() else {}
    same_cost = ("seed", "shipped", "adam_beta1", "zero_init_outputs", *OF_THE_HEADS)
    first = every_method(arguments.recipe)
    timed = {name: first | changes for name, changes in variants(arguments).items() if name not in same_cost}
    if timed.keys() - seconds.keys():
        seconds = median_step_seconds(arguments.recipe, timed, arguments.data, arguments.threads)
        write_json(record, seconds)
    return seconds


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("recipe", choices=["nnlm", "elmo", "bert", "gpt"])
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--valid", required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=250)
    parser.add_argument("--methods", nargs="+", default=list(WITHOUT), choices=WITHOUT)
    parser.add_argument("--glue")
    parser.add_argument("--tasks", nargs="+", default=["sst2", "stsb"])
    parser.add_argument("--rows", type=int, default=1000, help="of each task, to train on; the last pass is kept")
    arguments = parser.parse_args()
    seconds, tasks = step_seconds(arguments), arguments.tasks if arguments.glue else []
    threads = {"training.threads": arguments.threads}
    print_row("recipe", "changed", "steps", "held-out loss", *tasks)
    for name, changes in variants(arguments).items():
        in_head = changes if name in OF_THE_HEADS else {}
        folder = arguments.output / arguments.recipe / ("nothing" if in_head else name)
        steps = round(arguments.steps * seconds["nothing"] / seconds.get(name, seconds["nothing"]))
        settings = (
            threads | {"training.max_steps": steps} | every_method(arguments.recipe) | ({} if in_head else changes)
        )
        results = hf_pretrain.pretrain(
            arguments.recipe, arguments.data, folder, valid=arguments.valid, settings=settings
        )
        brief = {"data.max_train_rows": arguments.rows, "training.eval_strategy": "no"}
        brief |= {"model.tfidf_features": False, "training.learning_rate": 1e-3}  # so that the backbone decides
        tuning = {"data": arguments.glue, "settings": threads | brief | in_head}
        tuned = [
            hf_pretrain.finetune(f"glue/{task}", folder, folder.with_name(f"{name}-{task}"), **tuning) for task in tasks
        ]
        scores = [next(iter(each["metrics"].values())) for each in tuned]
        changed = ", ".join(f"`{key.partition('.')[2]}={value}`" for key, value in changes.items())
        print_row(arguments.recipe, changed, results["steps"], results["metrics"]["loss"], *scores)


if __name__ == "__main__":
    process.set_up()  # as the command line does
    main()
