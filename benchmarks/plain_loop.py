"""`finetune` beside the loop that people write by hand, on GLUE tasks, with any stock checkpoint.

    python benchmarks/plain_loop.py --data glue_data --model google/bert_uncased_L-2_H-128_A-2

The plain loop: AdamW at 3e-4, batches of 32 in random order, 128 tokens, 10% warm-up, the last pass. On both sides the
time runs from loading the model to the dev score; ours also reads the files, scores every pass and saves the model.
"""

import argparse
import tempfile
import time

import torch
from scipy.stats import pearsonr
from transformers import AutoModelForSequenceClassification, AutoTokenizer, get_linear_schedule_with_warmup, set_seed

import hf_pretrain
from hf_pretrain.cli import process
from hf_pretrain.data.readers.examples import ReadOptions, TextExample
from hf_pretrain.data.readers.splits import find_splits
from hf_pretrain.data.readers.texts import read_texts
from hf_pretrain.tasks.glue import GLUE

EPOCHS = {"sst2": 2, "mrpc": 4, "stsb": 4, "rte": 4, "qnli": 3}


def plain_loop(checkpoint: str, task: str, train: list[TextExample], dev: list[TextExample]) -> float:
    set_seed(42)
    classes = GLUE[task].classes
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    model = AutoModelForSequenceClassification.from_pretrained(checkpoint, num_labels=len(classes) or 1)

    def collate(rows: list[TextExample]) -> dict[str, torch.Tensor]:
        texts = [row.text if row.pair is None else (row.text, row.pair) for row in rows]
        labels = [row.label for row in rows]
        if classes:
            labels = [classes.index(label) if label in classes else int(label) for label in labels]
        inputs = tokenizer(texts, truncation=True, max_length=128, padding=True, return_tensors="pt")
        return {**inputs, "labels": torch.tensor(labels)}

    loader = torch.utils.data.DataLoader(train, batch_size=32, shuffle=True, collate_fn=collate)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
    steps = EPOCHS[task] * len(loader)
    schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    model.train()
    for _ in range(EPOCHS[task]):
        for batch in loader:
            model(**batch).loss.backward()
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    model.eval()
    batches = list(torch.utils.data.DataLoader(dev, batch_size=32, collate_fn=collate))
    with torch.no_grad():
        logits = torch.cat([model(**batch).logits for batch in batches])
    labels = torch.cat([batch["labels"] for batch in batches])
    return float((logits.argmax(-1) == labels).float().mean() if classes else pearsonr(logits[:, 0], labels).statistic)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--tasks", nargs="+", default=list(EPOCHS), choices=list(EPOCHS))
    arguments = parser.parse_args()
    print("task | our score | the loop's | our seconds | the loop's")
    for task in arguments.tasks:
        with tempfile.TemporaryDirectory() as output:
            start = time.perf_counter()
            results = hf_pretrain.finetune(f"glue/{task}", arguments.model, output, data=arguments.data)
            our_seconds = time.perf_counter() - start
        splits, label = find_splits(arguments.data, task), "class" if GLUE[task].classes else "number"
        train, dev = (
            list(read_texts(splits[name], ReadOptions(), label=label, pair=None, labelled=True))
            for name in ("train", "validation")
        )
        start = time.perf_counter()
        score = plain_loop(arguments.model, task, train, dev)
        ours = next(iter(results["metrics"].values()))
        print(f"{task} | {ours:.3f} | {score:.3f} | {our_seconds:.0f} | {time.perf_counter() - start:.0f}", flush=True)


if __name__ == "__main__":
    process.set_up()  # the command line's log and allocator
    main()
