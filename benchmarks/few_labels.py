"""What the defaults learn from 200 and from 1,000 labels, beside scikit-learn, CRFsuite and a frozen sentence encoder.

    python benchmarks/few_labels.py --data few_labels --output runs classes --families word2vec
    python benchmarks/few_labels.py --data few_labels --output runs embedding
    python benchmarks/few_labels.py --data few_labels --output runs encoder
    python benchmarks/few_labels.py --data few_labels --output runs tags --model runs/wikipedia-word2vec
    python benchmarks/few_labels.py --data few_labels --output runs speed --model runs/wikipedia-word2vec

`--data` has a folder for each set, with `train`, `dev` and `unlabelled` files. Each score is the task's first metric
on `dev`, after the last epoch. A rerun goes on where it stopped. `tags` needs `pip install python-crfsuite`.
"""

import argparse
import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from measuring import parser_for, print_row
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

import hf_pretrain
from hf_pretrain.cli import process
from hf_pretrain.encoding.network import open_network
from hf_pretrain.models import FAMILIES
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.tasks.tagging import Tagging
from hf_pretrain.text.corpus import Corpus
from hf_pretrain.text.texts import whole_texts

CLASS_SETS = ["banking77", "goemotions", "scicite", "imdb", "20news", "thucnews"]
SHORT_ENGLISH_SETS = ["banking77", "goemotions", "scicite"]
TAG_SETS = ["conll2003", "bc5cdr"]
CHINESE_SETS = ["thucnews"]


def split(folder: Path, name: str) -> Path:
    return next(folder.glob(f"{name}.*"))


def texts_and_labels(folder: Path, name: str) -> tuple[list[str], list[str]]:
    rows = [json.loads(line) for line in split(folder, name).read_bytes().splitlines()]
    return [row["text"] for row in rows], [row["label"] for row in rows]


def finetuned(recipe: str, model: Any, folder: Path, output: Path, settings: dict[str, Any]) -> float:
    sources = {"train": split(folder, "train"), "valid": split(folder, "dev")}
    results = hf_pretrain.finetune(
        recipe, model, output, **sources, settings=settings | {"training.eval_strategy": "no"}
    )
    return next(iter(results["metrics"].values()))


def scikit_learn_model(folder: Path, labels: int | None = None) -> Any:
    """Sublinear TF-IDF of words and of character n-grams, under a linear SVM."""
    if folder.name in CHINESE_SETS:
        features = TfidfVectorizer(analyzer="char", ngram_range=(1, 2), sublinear_tf=True)
    else:
        characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
        features = make_union(TfidfVectorizer(sublinear_tf=True), characters)
    return make_pipeline(features, LinearSVC(C=0.5)).fit(
        *(column[:labels] for column in texts_and_labels(folder, "train"))
    )


def classes(arguments: argparse.Namespace, settings: dict[str, Any]) -> None:
    """Each family goes from the first so many labels and the set's unlabelled text to a model, in one command."""
    folders = [arguments.data / name for name in arguments.sets or CLASS_SETS]
    for labels in arguments.labels:
        print_row(f"accuracy from {labels:,} labels", *(folder.name for folder in folders), "mean")
        if arguments.peers:
            scores = [scikit_learn_model(each, labels).score(*texts_and_labels(each, "dev")) for each in folders]
            print_row("scikit-learn", *scores, fmean(scores))
        for family in arguments.families:
            runs = []
            for folder in folders:
                train = arguments.output / f"{folder.name}-{labels}.jsonl"
                train.parent.mkdir(parents=True, exist_ok=True)
                train.write_bytes(b"".join(split(folder, "train").read_bytes().splitlines(keepends=True)[:labels]))
                sources = {"train": train, "valid": split(folder, "dev"), "corpus": split(folder, "unlabelled")}
                output, last_epoch = f"{train.with_suffix('')}-{family}", {"training.eval_strategy": "no"}
                runs.append(
                    hf_pretrain.finetune("classification", family, output, **sources, settings=settings | last_epoch)
                )
            if arguments.peers and family == arguments.families[0]:
                scores = [run["tfidf"]["accuracy"] for run in runs]
                print_row("our TF-IDF", *scores, fmean(scores))
            scores = [run["metrics"]["accuracy"] for run in runs]
            print_row(f"`{family}`", *scores, fmean(scores))


def embedding(arguments: argparse.Namespace, settings: dict[str, Any]) -> None:
    """Of a dev text's ten nearest dev texts, the share that are of its class. Both learn from the unlabelled text."""
    print_row("neighbours of the same class", "TF-IDF", "`embedding`")
    for name in arguments.sets or CLASS_SETS:
        folder, output = arguments.data / name, arguments.output / f"{name}-embedding"
        unlabelled = split(folder, "unlabelled")
        texts, labels = texts_and_labels(folder, "dev")
        terms = {"analyzer": "char", "ngram_range": (1, 2)} if name in CHINESE_SETS else {}
        tfidf = TfidfVectorizer(sublinear_tf=True, **terms).fit(whole_texts(Corpus(unlabelled)))
        hf_pretrain.pretrain("embedding", unlabelled, output, settings=settings)
        ours = [line["embedding"] for line in hf_pretrain.predict(output, iter(texts), settings=settings)]
        classes, shares = np.array(labels), []
        for vectors in (tfidf.transform(texts), np.array(ours)):
            nearest = NearestNeighbors(n_neighbors=10, metric="cosine").fit(vectors).kneighbors(return_distance=False)
            shares.append(float((classes[nearest] == classes[:, None]).mean()))
        print_row(name, *shares)


def frozen_under_regression(model: str, folder: Path) -> float:
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer(model, device="cpu")
    (train, train_labels), (dev, dev_labels) = (texts_and_labels(folder, name) for name in ("train", "dev"))
    regression = LogisticRegressionCV(Cs=[1, 3, 10, 30, 100, 300], cv=3, max_iter=500)
    return regression.fit(encoder.encode(train), train_labels).score(encoder.encode(dev), dev_labels)


def encoder(arguments: argparse.Namespace, settings: dict[str, Any]) -> None:
    model = arguments.model or "sentence-transformers/all-MiniLM-L6-v2"
    print_row("accuracy", "frozen, under scikit-learn's regression", "ours, frozen", "ours, tuned")
    for name in arguments.sets or ["goemotions", "scicite"]:  # where the encoder is tuned by default
        folder, output = arguments.data / name, arguments.output / f"{name}-encoder"
        freezing = settings | {"training.freeze_backbone": True}
        frozen = finetuned("classification", model, folder, Path(f"{output}-frozen"), freezing)
        tuned = finetuned("classification", model, folder, Path(f"{output}-tuned"), settings)
        print_row(name, frozen_under_regression(model, folder), frozen, tuned)


def crf_features(words: list[str]) -> list[list[str]]:
    """Affixes, and the words and shapes two to each side."""
    shapes = [
        re.sub(r"(.)\1+", r"\1", re.sub(r"\d", "9", re.sub("[a-z]", "a", re.sub("[A-Z]", "A", word)))) for word in words
    ]
    sentence = []
    for i, word in enumerate(map(str.lower, words)):
        features = ["bias", *(f"{n}<{word[:n]}" for n in range(1, 5)), *(f"{n}>{word[-n:]}" for n in range(1, 5))]
        for j in range(max(i - 2, 0), min(i + 3, len(words))):
            features += [f"{j - i} word {words[j].lower()}", f"{j - i} shape {shapes[j]}"]
        sentence.append(features)
    return sentence


@contextmanager
def crf_tagger(folder: Path) -> Iterator[Any]:
    import pycrfsuite

    trainer = pycrfsuite.Trainer(params={"c1": 0.02, "c2": 0.05, "max_iterations": 150}, verbose=False)
    for row in Tagging.read(split(folder, "train"), TaskSettings()):
        trainer.append(crf_features(row.words), row.tags)
    tagger = pycrfsuite.Tagger()
    with tempfile.TemporaryDirectory() as scratch:
        trainer.train(f"{scratch}/crf")
        with tagger.open(f"{scratch}/crf"):
            yield tagger


def crfsuite(folder: Path) -> float:
    dev = list(Tagging.read(split(folder, "dev"), TaskSettings()))
    with crf_tagger(folder) as tagger:
        guesses = [tagger.tag(crf_features(row.words)) for row in dev]
    return hf_pretrain.load_metric("tagging").compute(predictions=guesses, references=[row.tags for row in dev])["f1"]


def tags(arguments: argparse.Namespace, settings: dict[str, Any]) -> None:
    print_row("F1", "CRFsuite", "ours")
    for name in arguments.sets or TAG_SETS:
        folder, output = arguments.data / name, arguments.output / f"{name}-{Path(arguments.model).name}-tuned"
        print_row(name, crfsuite(folder), finetuned("tagging", arguments.model, folder, output, settings))


def rows_a_second(checkpoint: Path, data: Path) -> float:
    """Tokenising included, and loading not."""
    network = open_network(checkpoint, {"data.encoding": "utf-8"})
    return network.rows_per_second(list(network.task.read(data, network.task.settings))[:1000])


def speed(arguments: argparse.Namespace, settings: dict[str, Any]) -> None:
    """The default heads beside those of `model.paper_heads`. A step of training is enough to give them their size."""
    cases = [("classification", split(arguments.data / name, "train")) for name in ("banking77", "imdb", "snli")]
    cases.append(("tagging", split(arguments.data / "conll2003", "train")))
    if arguments.squad:
        cases.append(("qa", arguments.squad))
    brief = settings | {"training.max_steps": 1, "data.max_train_rows": 1000, "data.max_valid_rows": 10}
    print_row("rows a second", "paper heads", "default heads", "ratio")
    for recipe, data in cases:
        rates = []
        for paper_heads in (True, False):
            with tempfile.TemporaryDirectory() as output:
                changes = brief | {"model.paper_heads": paper_heads}
                hf_pretrain.finetune(recipe, arguments.model, output, train=data, settings=changes)
                rates.append(rows_a_second(Path(output), data))
        print_row(data.parent.name, *rates, rates[1] / rates[0])


def main() -> None:
    tables = {table.__name__: table for table in (classes, embedding, encoder, tags, speed)}
    parser = parser_for(__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", help="only these")
    parser.add_argument("--families", nargs="+", default=list(FAMILIES), help="for `classes`")
    parser.add_argument("--labels", nargs="+", type=int, default=[200, 1000], help="for `classes`")
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="for `classes`")
    parser.add_argument("--model", help="the backbone of the other tables")
    parser.add_argument("--squad", type=Path, help="questions, for `speed`")
    arguments = parser.parse_args()
    if arguments.table in ("tags", "speed") and not arguments.model:
        parser.error(f"{arguments.table} needs --model")
    tables[arguments.table](arguments, {"training.threads": arguments.threads})


if __name__ == "__main__":
    process.set_up()  # the command line's log and allocator
    main()
