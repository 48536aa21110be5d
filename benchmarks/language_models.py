"""How soon `bert` or `gpt` reaches the held-out loss that the stock class reaches in ten minutes.

    python benchmarks/language_models.py bert --data train-0[0-4].txt.gz --valid valid.txt.gz

Stock is 2 layers, 128 wide, with its default dropout, under fused AdamW at 2e-3: batches of 16 blocks of 128, clipping
at 1, and a linear schedule by the clock. At this budget that beats 4 layers, 256 wide. Both sides have the same
tokenizer, held-out text and held-out masks, and only training time counts. Each of our times is a whole run with its
own schedule, and they grow until one is enough. BERT then gets four minutes, scaled to a machine on which stock takes
1,960 steps in its ten.
"""

import argparse
import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

from measuring import measure, parser_for, print_row, results_in

from hf_pretrain.cli import process

REFERENCE_STEPS, REFERENCE_MINUTES = 1960, 4
RATIOS = {"bert": [100, 70, 55, 35, 22, 10, 5, 2], "gpt": [15, 11, 8, 6, 4.5, 3, 2, 1]}


def train_stock(arguments: argparse.Namespace) -> dict[str, float]:
    import torch
    import transformers

    import hf_pretrain
    from hf_pretrain.models import FAMILIES
    from hf_pretrain.pretraining.families import objective_for
    from hf_pretrain.pretraining.settings import CorpusSettings
    from hf_pretrain.text.corpus import Corpus
    from hf_pretrain.text.store import encode_corpus

    torch.set_num_threads(arguments.threads)
    transformers.set_seed(42)
    ours = FAMILIES[arguments.family].config_class()
    tokenizer = objective_for(ours).adapt_tokenizer(hf_pretrain.train_tokenizer(arguments.data), ours)
    size = {"vocab_size": len(tokenizer), "num_hidden_layers": 2, "hidden_size": 128, "num_attention_heads": 2}
    if arguments.family == "bert":
        task = {"next_sentence": False, "mask_rate": 0.15, "mask_whole_words": False}  # for our examples and scoring
        model = transformers.BertForMaskedLM(transformers.BertConfig(**size, intermediate_size=512, **task))
    else:
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**size, bos_token_id=None, eos_token_id=None))
    objective = objective_for(ours)(model, tokenizer, CorpusSettings())
    store, held_out = (encode_corpus(Corpus(text), tokenizer)[0] for text in (arguments.data, arguments.valid))
    loader = torch.utils.data.DataLoader(objective.examples(store), 16, shuffle=True, collate_fn=objective.collator())
    optimizer, steps = torch.optim.AdamW(model.parameters(), fused=True), 0
    start = time.perf_counter()
    for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
        if (progress := (time.perf_counter() - start) / (60 * arguments.minutes)) >= 1:
            break
        optimizer.param_groups[0]["lr"] = 2e-3 * min(progress / 0.05, (1 - progress) / 0.95)
        with torch.autocast("cpu", torch.bfloat16, enabled=arguments.bf16):
            loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        steps += 1
    return {"steps": steps, "loss": objective.validate(held_out)["loss"]}


def train_ours(arguments: argparse.Namespace, minutes: float, stock_minutes: float | None) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "hf_pretrain", "pretrain", arguments.family, "--data", *arguments.data]
        command += ["--valid", arguments.valid, "--output", Path(scratch) / "model", "--set", "training.use_cpu=true"]
        command += [f"training.threads={arguments.threads}", f"training.bf16={arguments.bf16}"]
        run = measure([*command, f"training.max_minutes={minutes}"])
        results = results_in(Path(scratch))
    ratio = "" if stock_minutes is None else 60 * stock_minutes / results["seconds"]
    print_row("ours", results["seconds"], ratio, results["steps"], results["metrics"]["loss"], run.megabytes)
    return results["metrics"]["loss"]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("family", choices=RATIOS)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--valid", required=True)
    parser.add_argument("--minutes", type=float, default=10, help="stock's")
    parser.add_argument("--bf16", action="store_true", help="on both sides")
    parser.add_argument("--stock-only", action="store_true")
    arguments = parser.parse_args()
    if arguments.stock_only:
        print(json.dumps(train_stock(arguments)))
        return
    print_row("system", "seconds", "stock / ours", "steps", "held-out loss", "peak MB")
    run = measure([sys.executable, *sys.argv, "--stock-only"])
    stock = json.loads(run.output)
    print_row("stock", 60.0 * arguments.minutes, "", stock["steps"], stock["loss"], run.megabytes)
    for ratio in RATIOS[arguments.family]:
        if train_ours(arguments, arguments.minutes / ratio, arguments.minutes) <= stock["loss"]:
            break
    if arguments.family == "bert":
        train_ours(arguments, REFERENCE_MINUTES * REFERENCE_STEPS / (stock["steps"] * 10 / arguments.minutes), None)


if __name__ == "__main__":
    process.set_up()  # the command line's log and allocator
    main()
