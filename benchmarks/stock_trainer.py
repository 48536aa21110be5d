"""Published weights under `pretrain` and `finetune`, beside stock Trainer as transformers' example scripts use it.

    python benchmarks/stock_trainer.py masked --data imdb/unlabelled.jsonl.gz --minutes 10 --steps 25 35 50 70
    python benchmarks/stock_trainer.py mrpc --data glue_data --rows 3668

masked: stock is run_mlm.py's packed text, batches of 8, 15% masks and 5e-5, at our length of 128. Ours is a whole run
of each of --steps in turn, until one has stock's loss. Both are scored with the same masks, on the file's first rows.
mrpc: one epoch of the same rows in batches of 32. Stock pads each batch to its longest.

Each side has a process of its own, in float32. The seconds are the processor's, over --threads, and for training only.
"""

import argparse
import json
import sys
import tempfile
import time
from itertools import chain
from pathlib import Path

import torch
import transformers
from datasets import Dataset
from measuring import measure, parser_for, print_row, read_text

import hf_pretrain
from hf_pretrain.cli import process
from hf_pretrain.data.readers.examples import ReadOptions
from hf_pretrain.data.readers.splits import find_splits
from hf_pretrain.data.readers.texts import read_texts

MODELS = {"masked": "distilbert/distilbert-base-uncased", "mrpc": "google-bert/bert-base-cased"}
LENGTH = 128


class Clock(transformers.TrainerCallback):
    """Times the steps, and ends a training that has had its `budget` of seconds."""

    def __init__(self, budget: float = float("inf")) -> None:
        self.budget, self.seconds, self.steps = budget, 0.0, 0

    def on_train_begin(self, *args, **kwargs):
        self.start = time.process_time()

    def on_step_end(self, args, state, control, **kwargs):
        self.seconds, self.steps = (time.process_time() - self.start) / torch.get_num_threads(), state.global_step
        control.should_training_stop |= self.seconds >= self.budget


def stock_arguments(folder: Path, **fields) -> transformers.TrainingArguments:
    return transformers.TrainingArguments(folder, use_cpu=True, save_strategy="no", disable_tqdm=True, **fields)


def masked(arguments: argparse.Namespace, folder: Path, settings: dict) -> dict[str, float]:
    texts = [json.loads(line)["text"] for line in read_text(arguments.data).split("\n") if line]
    valid, train = texts[: arguments.valid_rows], texts[arguments.valid_rows :][: arguments.rows]
    held_out, clock = Dataset.from_dict({"text": valid}), Clock()
    if arguments.side != "stock":
        settings |= {"training.max_steps": int(arguments.side), "training.eval_strategy": "no"}
        options = {"valid": held_out, "start_from": arguments.model, "callbacks": [clock], "settings": settings}
        metrics = hf_pretrain.pretrain("bert", Dataset.from_dict({"text": train}), folder, **options)["metrics"]
        return {"seconds": clock.seconds, "steps": clock.steps, **metrics}

    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    model = transformers.AutoModelForMaskedLM.from_pretrained(arguments.model)
    ids = list(chain(*tokenizer(train, verbose=False).input_ids))
    blocks = [{"input_ids": ids[start : start + LENGTH]} for start in range(0, len(ids) - LENGTH, LENGTH)]
    clock.budget = 60 * arguments.minutes
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: max(1 - clock.seconds / clock.budget, 0))
    collator = transformers.DataCollatorForLanguageModeling(tokenizer)
    options = {"callbacks": [clock], "optimizers": (optimizer, schedule)}
    transformers.Trainer(model, stock_arguments(folder, max_steps=10**9), collator, blocks, **options).train()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    scored = hf_pretrain.evaluate(folder, held_out, settings={"data.max_length": LENGTH, "data.kind": "text"})
    return {"seconds": clock.seconds, "steps": clock.steps, **scored["metrics"]}


def mrpc(arguments: argparse.Namespace, folder: Path, settings: dict) -> dict[str, float]:
    file, clock = find_splits(arguments.data, "mrpc")["train"], Clock()
    rows = list(read_texts(file, ReadOptions(), label="class", pair=None, labelled=True))[: arguments.rows]
    columns = {"sentence1": [row.text for row in rows], "sentence2": [row.pair for row in rows]}
    labels = [int(row.label) for row in rows]
    if arguments.side == "stock":
        tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(arguments.model)
        train = Dataset.from_dict({**tokenizer(*columns.values(), truncation=True, max_length=LENGTH), "label": labels})
        fields = {"per_device_train_batch_size": 32, "num_train_epochs": 1, "learning_rate": 2e-5}
        collator = transformers.DataCollatorWithPadding(tokenizer)
        transformers.Trainer(model, stock_arguments(folder, **fields), collator, train, callbacks=[clock]).train()
    else:
        train = Dataset.from_dict(columns | {"label": labels})
        settings |= {"training.num_train_epochs": 1}
        options = {"train": train, "valid": train.take(8), "callbacks": [clock], "settings": settings}
        hf_pretrain.finetune("glue/mrpc", arguments.model, folder, **options)
    return {"seconds": clock.seconds, "rows": len(rows)}


def run_side(side: str | int, *more: str | Path) -> dict[str, float]:
    measured = measure([sys.executable, *sys.argv, "--side", side, *more])
    return json.loads(measured.output.splitlines()[-1]) | {"megabytes": measured.megabytes}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("work", choices=list(MODELS))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model")
    parser.add_argument("--rows", type=int, help="the most to train on")
    parser.add_argument("--valid-rows", type=int, default=50)
    parser.add_argument("--minutes", type=float, default=10, help="of stock's masked training")
    parser.add_argument("--steps", type=int, nargs="+", default=[25, 35, 50, 70, 100, 140, 200])
    parser.add_argument("--side", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    arguments.model = arguments.model or MODELS[arguments.work]
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.side:
            torch.set_num_threads(arguments.threads)
            if arguments.side != "stock":
                process.set_up()
            settings = {"training.threads": arguments.threads, "training.use_cpu": True, "training.bf16": False}
            print(json.dumps(globals()[arguments.work](arguments, Path(scratch), settings)))
        elif arguments.work == "mrpc":
            print_row("system", "examples a second", "ours / stock", "peak MB")
            stock = run_side("stock")
            print_row("stock", stock["rows"] / stock["seconds"], "", stock["megabytes"])
            ours = run_side("ours", "--model", hf_pretrain.import_model(arguments.model, Path(scratch)))
            print_row("ours", ours["rows"] / ours["seconds"], stock["seconds"] / ours["seconds"], ours["megabytes"])
        else:
            print_row("system", "seconds", "stock / ours", "steps", "loss before", "after", "peak MB")
            stock = run_side("stock")
            print_row("stock", stock["seconds"], "", stock["steps"], "", stock["loss"], stock["megabytes"])
            for steps in arguments.steps:
                ours = run_side(steps)
                figures = [ours[name] for name in ("steps", "initial_loss", "loss", "megabytes")]
                print_row("ours", ours["seconds"], stock["seconds"] / ours["seconds"], *figures)
                if ours["loss"] <= stock["loss"]:
                    break


if __name__ == "__main__":
    main()
