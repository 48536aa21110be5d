"""A loaded model beside what its user would otherwise serve: scikit-learn, CRFsuite and the stock `pipeline`.

    python benchmarks/serving.py classes --model runs/banking77 --data few_labels/banking77
    python benchmarks/serving.py tags --model runs/conll2003 --data few_labels/conll2003
    python benchmarks/serving.py transformer --model runs/bert-base-sst2 --data SST-2/dev.tsv
    python benchmarks/serving.py memory --model runs/banking77 --data few_labels/banking77

Each time is from strings to results, with the model loaded. `classes` and `tags` take the best of three, and load ours
anew for each, so that it has met none of the words. `tags` needs `pip install python-crfsuite`.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from few_labels import crf_features, crf_tagger, split, texts_and_labels
from measuring import measure, parser_for, print_row, read_text
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from transformers import pipeline

import hf_pretrain
from hf_pretrain.data.readers.examples import ReadOptions
from hf_pretrain.data.readers.texts import read_texts

TEXTS, SINGLE_TEXTS = 30_000, 2000


def rate(load: Callable[[], Any], run: Callable[[Any], Any], rows: int, repeats: int = 3) -> float:
    seconds = []
    for _ in range(repeats):
        model, start = load(), time.perf_counter()
        run(model)
        seconds.append(time.perf_counter() - start)
    return rows / min(seconds)


def unlabelled_texts(folder: Path, count: int) -> list[str]:
    """They come round again if the file has fewer."""
    lines = read_text(split(folder, "unlabelled")).rstrip("\n").split("\n")
    return list(islice(cycle(json.loads(line)["text"] for line in lines), count))


def classes(arguments: argparse.Namespace) -> None:
    features = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    peer = make_pipeline(features, LogisticRegression(C=10)).fit(*texts_and_labels(arguments.data, "train"))
    texts, load = unlabelled_texts(arguments.data, TEXTS), partial(hf_pretrain.load, arguments.model)
    few = texts[:SINGLE_TEXTS]
    print_row("rows a second", "scikit-learn", "ours", "ratio")
    theirs = rate(lambda: peer, lambda model: model.predict_proba(texts), len(texts))
    ours = rate(load, lambda model: model(texts), len(texts))
    print_row(f"{len(texts):,} texts in one call", theirs, ours, ours / theirs)
    theirs = rate(lambda: peer, lambda model: [model.predict_proba([text]) for text in few], len(few))
    ours = rate(load, lambda model: [model(text) for text in few], len(few))
    print_row("one text a call", theirs, ours, ours / theirs)


def tags(arguments: argparse.Namespace) -> None:
    """The peer is spared the splitting of marks, and the entities' offsets and scores."""
    texts = read_text(split(arguments.data, "unlabelled")).splitlines()
    with crf_tagger(arguments.data) as peer:
        theirs = rate(lambda: peer, lambda model: [model.tag(crf_features(text.split())) for text in texts], len(texts))
    ours = rate(partial(hf_pretrain.load, arguments.model), lambda model: model(texts), len(texts))
    print_row("sentences a second", "CRFsuite", "ours", "ratio")
    print_row(f"{len(texts):,} sentences", theirs, ours, ours / theirs)


def transformer(arguments: argparse.Namespace) -> None:
    rows = list(read_texts(arguments.data, ReadOptions(), label="class", pair=False, labelled=True))
    texts, figures = [row.text for row in rows], {}
    peer = pipeline("text-classification", arguments.model, device="cpu")
    names = peer.model.config.id2label
    wanted = [names[int(str(row.label))] for row in rows]
    systems = {f"`pipeline`, batches of {size}": partial(peer, batch_size=size) for size in arguments.batch_sizes}
    systems |= {"ours": hf_pretrain.load(arguments.model), "ours, int8": hf_pretrain.load(arguments.model, int8=True)}
    for name, system in systems.items():
        system(texts[:8])  # a first call is slow
        start, results = time.perf_counter(), system(texts)
        speed = len(texts) / (time.perf_counter() - start)
        figures[name] = speed, fmean(result["label"] == label for result, label in zip(results, wanted, strict=True))
    best = max(speed for name, (speed, _) in figures.items() if "pipeline" in name)
    print_row("system", "rows a second", "ratio to the best `pipeline`", "accuracy")
    for name, (speed, accuracy) in figures.items():
        print_row(name, speed, speed / best, f"{accuracy:.4f}")


def memory(arguments: argparse.Namespace) -> None:
    """Of the whole command, at its peak."""
    suffixes = (".csv", ".parquet", ".xlsx")
    print_row("MB", *suffixes)
    with tempfile.TemporaryDirectory() as scratch:
        for count in (20_000, 200_000):
            data = Path(scratch, f"{count}.jsonl")
            texts = unlabelled_texts(arguments.data, count)
            data.write_text("".join(json.dumps({"id": i, "text": text}) + "\n" for i, text in enumerate(texts)))
            command = [sys.executable, "-m", "hf_pretrain", "predict", "--model", arguments.model, "--data", data]
            peaks = [measure([*command, "--output", data.with_suffix(suffix)]).megabytes for suffix in suffixes]
            print_row(f"{count:,} rows", *peaks)


def main() -> None:
    tables = {table.__name__: table for table in (classes, tags, transformer, memory)}
    parser = parser_for(__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[8, 32, 64], help="of `pipeline`")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    tables[arguments.table](arguments)


if __name__ == "__main__":
    main()
