"""word2vec or GloVe beside gensim's skip-gram or CBOW: the same text, settings and threads, one after the other.

    python benchmarks/word_vectors.py --data train-*.txt.gz --analogies questions-words.txt --pairs wordsim353.tsv

Our time is the whole command with a cold data cache, from start-up to the saved model. gensim's is building its
vocabulary and training in `corpus_file` mode, on lower-cased runs of letters that are written for it beforehand.
gensim scores both sets of vectors.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gensim.models import KeyedVectors, Word2Vec

import hf_pretrain
from hf_pretrain.text.corpus import Corpus

ANALOGY_VOCABULARY = 30_000


def ours(arguments: argparse.Namespace, recipe: str, folder: Path) -> tuple[float, float, KeyedVectors]:
    output = folder / recipe
    command = [sys.executable, "-m", "hf_pretrain", "pretrain", recipe, "--data", *arguments.data, "--output", output]
    command += ["--set", f"training.threads={arguments.threads}"]
    if recipe == "word2vec":
        command += [f"model.architecture={arguments.architecture}", f"model.objective={arguments.objective}"]
    start = time.perf_counter()
    environment = os.environ | {"HF_PRETRAIN_CACHE": str(folder / f"{recipe}-cache")}
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - start
    vectors = hf_pretrain.export_model(output, "word2vec-binary", folder / f"{recipe}.bin")
    training = json.loads((output / "results.json").read_text())["seconds"]
    return seconds, training, KeyedVectors.load_word2vec_format(vectors, binary=True)


def gensim(arguments: argparse.Namespace, folder: Path) -> tuple[float, float, KeyedVectors]:
    words = folder / "words.txt"
    with words.open("w", encoding="utf-8") as file:
        for passage in Corpus(arguments.data):
            print(*re.findall(r"[^\W\d_]+", passage.text.lower()), file=file)
    tree = arguments.objective == "hierarchical_softmax"
    model = Word2Vec(
        sg=arguments.architecture == "skipgram", hs=tree, negative=5 * (not tree), workers=arguments.threads
    )
    start = time.perf_counter()
    model.build_vocab(corpus_file=str(words))
    counted = time.perf_counter()
    model.train(corpus_file=str(words), total_words=model.corpus_total_words, epochs=model.epochs)
    return time.perf_counter() - start, time.perf_counter() - counted, model.wv


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--analogies", required=True)
    parser.add_argument("--pairs", nargs="+", required=True)
    parser.add_argument("--recipes", nargs="+", default=["word2vec", "glove"], choices=["word2vec", "glove"])
    parser.add_argument("--architecture", default="skipgram")
    parser.add_argument("--objective", default="negative_sampling")
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        runs = {recipe: ours(arguments, recipe, Path(scratch)) for recipe in arguments.recipes}
        runs["gensim"] = gensim(arguments, Path(scratch))
    print(
        "system",
        "seconds",
        "of which training",
        "gensim's time / this",
        "analogy",
        *(Path(p).stem for p in arguments.pairs),
        sep=" | ",
    )
    for name, (seconds, training, vectors) in runs.items():
        scores = [vectors.evaluate_word_analogies(arguments.analogies, restrict_vocab=ANALOGY_VOCABULARY)[0]]
        scores += [vectors.evaluate_word_pairs(pairs)[1].statistic for pairs in arguments.pairs]
        times = f"{seconds:.1f}", f"{training:.1f}", f"{runs['gensim'][0] / seconds:.2f}"
        print(name, *times, *(f"{score:.3f}" for score in scores), sep=" | ")


if __name__ == "__main__":
    main()
