"""word2vec's four variants and GloVe, each beside its peer: the same text, settings and threads, one after the other.

    python benchmarks/word_vectors.py --data train-*.txt.gz --analogies questions-words.txt --pairs wordsim353.tsv

Our time is the whole command with a cold data cache, from start-up to the saved model. gensim's is building its
vocabulary and training in `corpus_file` mode, on lower-cased runs of letters that are written for it beforehand.
GloVe's peer is Stanford's program if --glove-build names its `build` folder, and otherwise gensim's skip-gram.
"""

import argparse
import shlex
import sys
import tempfile
from pathlib import Path

from measuring import (
    Measured,
    exported_vectors,
    measure,
    parser_for,
    pretrain_cold,
    print_row,
    results_in,
    word_scores,
    write_words,
)

ROWS = {
    "skipgram": ("skipgram", "negative_sampling"),
    "glove": ("skipgram", "negative_sampling"),  # the stand-in's
    "cbow": ("cbow", "negative_sampling"),
    "cbow-tree": ("cbow", "hierarchical_softmax"),
    "skipgram-tree": ("skipgram", "hierarchical_softmax"),
}
GENSIM = """
import sys, time
from gensim.models import Word2Vec

words, vectors, architecture, objective, threads = sys.argv[1:]
skipgram, tree, start = architecture == "skipgram", objective == "hierarchical_softmax", time.perf_counter()
model = Word2Vec(corpus_file=words, sg=skipgram, hs=tree, negative=5 * (not tree), workers=int(threads))
print(time.perf_counter() - start)
model.wv.save_word2vec_format(vectors, binary=True)
"""
STANFORD = """set -e; cd {folder}
{build}/vocab_count -min-count 5 < words.txt > vocab.txt
{build}/cooccur -vocab-file vocab.txt -window-size 10 < words.txt > counts.bin
{build}/shuffle < counts.bin > shuffled.bin
{build}/glove -input-file shuffled.bin -vocab-file vocab.txt -save-file stanford -write-header 1 -vector-size 100 \
    -x-max 10 -iter 15 -threads {threads}
"""


def peer(variant: tuple[str, str] | None, arguments: argparse.Namespace, folder: Path) -> tuple[Measured, list[float]]:
    """gensim's `variant`, or for None the C program."""
    if variant is None:
        places = {"folder": folder, "build": arguments.glove_build.resolve()}
        script = STANFORD.format(threads=arguments.threads, **{k: shlex.quote(str(v)) for k, v in places.items()})
        return measure(["sh", "-c", script]), word_scores(folder / "stanford.txt", arguments)
    run = measure(
        [sys.executable, "-c", GENSIM, folder / "words.txt", folder / "peer.bin", *variant, arguments.threads]
    )
    return run._replace(seconds=float(run.output)), word_scores(folder / "peer.bin", arguments)


def compile_kernels(folder: Path) -> None:
    (text := folder / "tiny.txt").write_text("one two three\n" * 50)
    for number, (recipe, *settings) in enumerate([["word2vec"], ["word2vec", "model.architecture=cbow"], ["glove"]]):
        pretrain_cold(recipe, [text], folder / f"tiny-{number}", "training.max_steps=1", *settings)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--analogies", required=True)
    parser.add_argument("--pairs", nargs="+", required=True)
    parser.add_argument("--rows", nargs="+", default=list(ROWS), choices=ROWS)
    parser.add_argument("--glove-build", type=Path)
    arguments = parser.parse_args()
    print_row(
        "row", "system", "seconds", "peer / ours", "peak MB", "analogies", *(Path(p).stem for p in arguments.pairs)
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder, peers = Path(scratch), {}
        write_words(arguments.data, folder)
        compile_kernels(folder)
        for row in arguments.rows:
            recipe, settings = "word2vec", ["model.architecture=" + ROWS[row][0], "model.objective=" + ROWS[row][1]]
            settings.append("training.num_train_epochs=5")  # as gensim, whatever the size of the corpus
            if row == "glove":
                recipe, settings = "glove", ["model.window=10", "training.num_train_epochs=15"]
            ours = pretrain_cold(
                recipe, arguments.data, folder / row, *settings, f"training.threads={arguments.threads}"
            )
            variant = None if row == "glove" and arguments.glove_build else ROWS[row]
            if variant not in peers:
                peers[variant] = theirs, scores = peer(variant, arguments, folder)
                print_row(row, "gensim" if variant else "Stanford", theirs.seconds, "", theirs.megabytes, *scores)
            seconds = f"{ours.seconds:.0f} ({results_in(folder / row)['seconds']:.0f} training)"
            scores = word_scores(exported_vectors(folder / row), arguments)
            print_row(row, "ours", seconds, peers[variant][0].seconds / ours.seconds, ours.megabytes, *scores)


if __name__ == "__main__":
    main()
