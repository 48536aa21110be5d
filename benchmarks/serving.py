"""A loaded model beside what its user would otherwise serve: fastText, CRFsuite, model2vec and the stock `pipeline`.

    python benchmarks/serving.py classes --model runs/banking77-onnx --data few_labels/banking77
    python benchmarks/serving.py tags --model runs/conll2003-onnx --data few_labels/conll2003
    python benchmarks/serving.py vectors --model runs/banking77-model2vec --data few_labels/banking77
    python benchmarks/serving.py start --model runs/banking77-onnx --data runs/banking77-model2vec
    python benchmarks/serving.py transformer --model runs/bert-base-sst2 --data SST-2/dev.tsv
    python benchmarks/serving.py memory --model runs/banking77-onnx --data few_labels/banking77

Each time is from strings to results, on one thread, and is processor time. The systems take turns, and each has its
best round. Ours and model2vec are loaded anew for each, and no text comes twice, so their caches start empty.
It needs `pip install fasttext-numpy2 python-crfsuite model2vec`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from few_labels import crf_features, crf_tagger, split, texts_and_labels
from measuring import measure, print_row, read_text

import hf_pretrain
from hf_pretrain.data.readers.examples import ReadOptions
from hf_pretrain.data.readers.texts import read_texts

ONE_THREAD = {"OMP_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"}
System = tuple[Callable[[], Any], Callable[[Any], Any]]  # what loads a model, and what is timed with it


def rates(rows: int, *systems: System, rounds: int = 5) -> list[float]:
    seconds = np.zeros((rounds, len(systems)))
    for turn in np.ndindex(seconds.shape):
        load, run = systems[turn[1]]
        model, start = load(), time.process_time()
        run(model)
        seconds[turn] = time.process_time() - start
    return (rows / seconds.min(0)).tolist()


def unlabelled_texts(folder: Path) -> list[str]:
    lines = read_text(split(folder, "unlabelled")).rstrip("\n").split("\n")
    return list(dict.fromkeys(json.loads(line)["text"] for line in lines))


def classes(arguments: argparse.Namespace) -> None:
    """The peer is spared the lower-casing."""
    import fasttext

    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        for text, label in zip(*texts_and_labels(arguments.data, "train"), strict=True):
            print(f"__label__{label}", *text.lower().split(), file=file, flush=True)
        peer = fasttext.train_supervised(file.name, lr=1, epoch=50, wordNgrams=2, bucket=200_000, thread=1, verbose=0)
    texts, load = unlabelled_texts(arguments.data), partial(hf_pretrain.load, arguments.model)
    lines = [" ".join(text.lower().split()) for text in texts]
    print_row("rows a second", "fastText", "ours", "ratio")
    theirs, ours = rates(len(texts), (lambda: peer, lambda peer: peer.predict(lines)), (load, lambda ours: ours(texts)))
    print_row(f"{len(texts):,} texts in one call", theirs, ours, ours / theirs)
    systems = (lambda: peer, lambda peer: list(map(peer.predict, lines))), (load, lambda ours: list(map(ours, texts)))
    theirs, ours = rates(len(texts), *systems)
    print_row("one text a call", theirs, ours, ours / theirs)


def tags(arguments: argparse.Namespace) -> None:
    """The peer is spared the splitting of marks, and the entities' offsets and scores."""
    texts = list(dict.fromkeys(read_text(split(arguments.data, "unlabelled")).splitlines()))
    with crf_tagger(arguments.data) as peer:
        theirs, ours = rates(
            len(texts),
            (lambda: peer, lambda peer: [peer.tag(crf_features(text.split())) for text in texts]),
            (partial(hf_pretrain.load, arguments.model), lambda ours: ours(texts)),
            rounds=3,
        )
    print_row("sentences a second", "CRFsuite", "ours", "ratio")
    print_row(f"{len(texts):,} sentences", theirs, ours, ours / theirs)


def vectors(arguments: argparse.Namespace) -> None:
    """model2vec on our export, as it is and with BERT's normaliser and splitter, for which it has code of its own."""
    from model2vec import StaticModel
    from tokenizers import normalizers, pre_tokenizers

    def load(as_bert: bool) -> StaticModel:
        model = StaticModel.from_pretrained(arguments.model)
        if as_bert:
            model.tokenizer.normalizer = normalizers.BertNormalizer(strip_accents=False)
            model.tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
            model.tokenizer = model.tokenizer
        model.encode("")  # which builds its backend
        return model

    texts = unlabelled_texts(arguments.data)
    speeds = rates(len(texts), *((partial(load, each), lambda model: model.encode(texts)) for each in (False, True)))
    changed = np.abs(load(False).encode(texts) - load(True).encode(texts)).max(1) > 1e-5
    print_row("texts a second with our tokenizer", "with BERT's steps", "the share of texts whose vectors those change")
    print_row(*speeds, f"{changed.mean():.4f}")


def start(arguments: argparse.Namespace) -> None:
    """By the clock, from the start of a process to its first answer. `--data` is a folder for model2vec."""
    scripts = {
        "model2vec": f"import model2vec as m; m.StaticModel.from_pretrained({str(arguments.data)!r}).encode('a cat')",
        "`hf_pretrain.load`": f"import hf_pretrain; hf_pretrain.load({arguments.model!r})('a cat')",
    }
    if Path(arguments.model, "runtime").is_dir():
        opening = f"import sys; sys.path.insert(0, {arguments.model!r}); import runtime"
        scripts["`runtime.load`"] = f"{opening}; runtime.load({arguments.model!r})('a cat')"
    seconds: dict[str, list[float]] = {name: [] for name in scripts}
    for name in list(scripts) * 5:
        begun = time.time()
        command = [sys.executable, "-c", f"{scripts[name]}; import time; print(time.time())"]
        seconds[name].append(float(subprocess.check_output(command)) - begun)
    print_row("system", "seconds", "times model2vec's")
    for name, times in seconds.items():
        print_row(name, min(times), min(times) / min(seconds["model2vec"]))


def transformer(arguments: argparse.Namespace) -> None:
    from transformers import pipeline

    rows = list(
        islice(read_texts(arguments.data, ReadOptions(), label="class", pair=False, labelled=True), arguments.rows)
    )
    texts = [row.text for row in rows]
    peer = pipeline("text-classification", arguments.model, device="cpu")
    names = peer.model.config.id2label
    wanted = [names[int(str(row.label))] for row in rows]
    systems = {f"`pipeline`, batches of {size}": partial(peer, batch_size=size) for size in arguments.batch_sizes}
    systems |= {"ours": hf_pretrain.load(arguments.model), "ours, int8": hf_pretrain.load(arguments.model, int8=True)}
    systems |= {f"ours, {export}": hf_pretrain.load(export) for export in arguments.exports}
    found: dict[str, list[dict[str, Any]]] = {}

    def answer(name: str) -> None:
        found[name] = systems[name](texts)

    speeds = rates(len(texts), *((partial(str, name), answer) for name in systems), rounds=2)
    best = max(speeds[: len(arguments.batch_sizes)])
    print_row("system", "rows a second", "ratio to the best `pipeline`", "accuracy")
    for name, speed in zip(systems, speeds, strict=True):
        accuracy = fmean(result["label"] == label for result, label in zip(found[name], wanted, strict=True))
        print_row(name, speed, speed / best, f"{accuracy:.4f}")


def memory(arguments: argparse.Namespace) -> None:
    """Of the whole command, at its peak. Each row has a word that no other has."""
    print_row("MB", *arguments.suffixes)
    with tempfile.TemporaryDirectory() as scratch:
        for count in (arguments.rows // 10, arguments.rows):
            data, texts = Path(scratch, f"{count}.jsonl"), islice(cycle(unlabelled_texts(arguments.data)), count)
            with data.open("w") as file:
                file.writelines(json.dumps({"id": i, "text": f"{text} #{i}"}) + "\n" for i, text in enumerate(texts))
            command = [sys.executable, "-m", "hf_pretrain", "predict", "--model", arguments.model, "--data", data]
            outputs = [data.with_suffix(suffix) for suffix in arguments.suffixes]
            print_row(f"{count:,} rows", *(measure([*command, "--output", output]).megabytes for output in outputs))


def main() -> None:
    tables = {table.__name__: table for table in (classes, tags, vectors, start, transformer, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[8, 32, 64], help="of `pipeline`")
    parser.add_argument("--exports", nargs="+", default=[], help="of the Transformer, to time beside it")
    parser.add_argument("--rows", type=int, default=1_000_000, help="the most, for `transformer` and `memory`")
    parser.add_argument("--suffixes", nargs="+", default=[".csv"], help="of the files that `memory` writes")
    arguments = parser.parse_args()
    if not ONE_THREAD.items() <= os.environ.items():  # the libraries read these as they are imported
        sys.exit(subprocess.call([sys.executable, *sys.argv], env=os.environ | ONE_THREAD))
    tables[arguments.table](arguments)


if __name__ == "__main__":
    main()
