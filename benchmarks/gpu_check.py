"""A few seconds of each default and `-gpu` recipe on this machine's device, beside stock BERT and GPT-2 of equal size.

    python benchmarks/gpu_check.py

The text is generated, and nothing is downloaded. The first steps are not timed. Stock has our vocabulary, batch and
precision, under fused AdamW in a plain loop, on tokens that are on the device already. The output suits a bug report.
"""

import argparse
import logging
import platform
import sys
import tempfile
import time
import traceback
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
import yaml
from measuring import print_row

import hf_pretrain
from hf_pretrain.runtime.cores import usable_cores
from hf_pretrain.training import hardware

RECIPES = ["nnlm", "word2vec", "glove", "elmo", "bert", "gpt", "bert-gpu", "gpt-gpu"]
UNTIMED_STEPS = 3
DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


class Stopwatch(transformers.TrainerCallback):
    """Ends training after `seconds` of timed steps."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.start = 0.0
        self.tokens_before = 0
        self.speed = float("nan")

    def lap(self, step: int, tokens: int) -> bool:
        """Whether the time is up."""
        if step == UNTIMED_STEPS:
            self.start, self.tokens_before = now(), tokens
        if step <= UNTIMED_STEPS or time.perf_counter() - self.start < self.seconds:
            return False
        self.speed = (tokens - self.tokens_before) / (now() - self.start)
        return True

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        control.should_training_stop |= self.lap(state.global_step, state.num_input_tokens_seen)


def now() -> float:
    if DEVICE.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter()


def write_text(path: Path, lines: int) -> Path:
    """Lines of 20 invented words, whose frequencies follow Zipf's law."""
    random = np.random.default_rng(0)
    words = np.array(["".join(letters) for letters in random.choice(list("abcdefghiklmnoprstuw"), (100_000, 6))])
    ranks = (len(words) ** random.random((lines, 20))).astype(int)
    path.write_text("".join(" ".join(line) + ".\n" for line in words[ranks]))
    return path


def stock_speed(family: str, folder: Path, precision: str, seconds: float) -> float:
    ours = transformers.AutoConfig.from_pretrained(folder)
    recipe = yaml.safe_load((folder / "recipe.yaml").read_text())
    shape = recipe["training"]["per_device_train_batch_size"], recipe["data"]["max_length"]
    names = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads")
    size = {name: getattr(ours, name) for name in names}
    ids = torch.randint(ours.vocab_size, shape, device=DEVICE)
    if family == "bert":
        model = transformers.BertForMaskedLM(transformers.BertConfig(**size, intermediate_size=ours.intermediate_size))
        labels = ids.masked_fill(torch.rand(shape, device=DEVICE) > 0.15, -100)
    else:
        config = transformers.GPT2Config(**size, n_positions=shape[1], bos_token_id=None, eos_token_id=None)
        model, labels = transformers.GPT2LMHeadModel(config), ids
    optimizer = torch.optim.AdamW(model.to(DEVICE).train().parameters(), fused=True)
    scaler = torch.amp.GradScaler(DEVICE.type, enabled=precision == "float16")
    stopwatch, step = Stopwatch(seconds), 0
    while not stopwatch.lap(step, step * ids.numel()):
        with torch.autocast(DEVICE.type, getattr(torch, precision), enabled=precision != "float32"):
            loss = model(ids, labels=labels).loss
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        step += 1
    return stopwatch.speed


def check(recipe: str, text: Path, seconds: float) -> None:
    stopwatch, folder = Stopwatch(seconds), text.parent / recipe
    settings = {"training.max_steps": 10**6, "training.warmup_steps": 20, "training.disable_tqdm": True}
    if recipe.endswith("-gpu"):  # a whole step of theirs takes many seconds on a small card
        settings |= {"training.gradient_accumulation_steps": 1}
    results = hf_pretrain.pretrain(recipe, text, folder, settings=settings, callbacks=[stopwatch])
    used = results["hardware"]
    row = [recipe, used["device"], used["precision"], results["parameters"], stopwatch.speed]
    if (family := recipe.removesuffix("-gpu")) in ("bert", "gpt"):
        stock = stock_speed(family, folder, used["precision"], seconds)
        row += [stock, stopwatch.speed / stock]
    print_row(*row)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--recipes", nargs="+", default=RECIPES)
    parser.add_argument("--seconds", type=float, default=4, help="of each")
    parser.add_argument("--lines", type=int, default=50_000, help="of text")
    arguments = parser.parse_args()
    logging.getLogger("hf_pretrain").setLevel(logging.ERROR)  # the text is noise, so no model learns much from it
    transformers.logging.set_verbosity_error()
    print(*(f"{name} {version(name)}" for name in ("hf-pretrain", "torch", "transformers", "accelerate")), sep=", ")
    print(f"Python {platform.python_version()}, {platform.platform()}, CUDA {torch.version.cuda}")
    print(f"{hardware.device_name(DEVICE)}, {usable_cores()} cores\n")
    print_row("recipe", "device", "precision", "parameters", "tokens/s", "stock's", "ours / stock")
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        text = write_text(Path(scratch, "text.txt"), arguments.lines)
        for recipe in arguments.recipes:
            try:
                check(recipe, text, arguments.seconds)
            except Exception:  # the report is of all the recipes
                print(f"{recipe} failed:\n{traceback.format_exc()}")
                failures += 1
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
