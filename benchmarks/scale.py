"""More text, less memory, more processes.

    python benchmarks/scale.py corpus --data train-*.txt.gz
    python benchmarks/scale.py counts --data train-*.txt.gz
    python benchmarks/scale.py processes --data train-*.txt.gz --analogies questions-words.txt --pairs wordsim353.tsv

`corpus` prepares the text and makes one word2vec epoch, and then does so with ten copies and ten times the `min_count`.
`counts` makes one GloVe epoch with the counts held to each of some sizes, and compares the counts with the first's.
`processes` trains word2vec and GloVe in one process and in two under torchrun. Every run has a cold data cache.
"""

import argparse
import filecmp
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import exported_vectors, parser_for, pretrain_cold, print_row, results_in, word_scores


def corpus(arguments: argparse.Namespace, folder: Path) -> None:
    print_row("copies", "tokens", "parameters", "seconds", "peak MB")
    for copies in (1, 10):
        (texts := folder / f"text-{copies}").mkdir()
        for number, path in enumerate(arguments.data * copies):
            shutil.copyfile(path, texts / f"{number:04}-{Path(path).name}")
        settings = f"tokenizer.min_count={5 * copies}", "training.num_train_epochs=1"
        run = pretrain_cold(
            "word2vec", [texts], folder / str(copies), *settings, f"training.threads={arguments.threads}"
        )
        results = results_in(folder / str(copies))
        print_row(copies, results["tokens"], results["parameters"], run.seconds, run.megabytes)


def counts(arguments: argparse.Namespace, folder: Path) -> None:
    print_row("`data.counts_megabytes`", "cells", "seconds", "peak MB", "the same bytes as the first's")
    first: list[Path] = []
    for megabytes in arguments.megabytes:
        settings = f"data.counts_megabytes={megabytes}", "training.num_train_epochs=1", "model.window=10"
        place = folder / str(megabytes)
        run = pretrain_cold("glove", arguments.data, place, *settings, f"training.threads={arguments.threads}")
        files = sorted(place.glob("cache/cooccurrences-*/*"))
        first = first or files
        same = all(filecmp.cmp(one, other, shallow=False) for one, other in zip(first, files, strict=True))
        print_row(megabytes, results_in(place)["tokens"], run.seconds, run.megabytes, f"{same}, in {len(files)} files")


def processes(arguments: argparse.Namespace, folder: Path) -> None:
    print_row("recipe", "processes", "seconds", "analogies", *(Path(pairs).stem for pairs in arguments.pairs))
    for recipe in arguments.recipes:
        for count in (1, 2):
            place, threads = folder / f"{recipe}-{count}", f"training.threads={max(1, arguments.threads // count)}"
            epochs = f"training.num_train_epochs={15 if recipe == 'glove' else 5}"
            run = pretrain_cold(recipe, arguments.data, place, threads, epochs, processes=count)
            print_row(recipe, count, run.seconds, *word_scores(exported_vectors(place), arguments))


def main() -> None:
    parser, rows = parser_for(__doc__), {row.__name__: row for row in (corpus, counts, processes)}
    parser.add_argument("row", choices=rows)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--megabytes", nargs="+", type=int, default=[1_000_000, 256, 16])
    parser.add_argument("--recipes", nargs="+", default=["word2vec", "glove"])
    parser.add_argument("--analogies")
    parser.add_argument("--pairs", nargs="+")
    arguments = parser.parse_args()
    if arguments.row == "processes" and not (arguments.analogies and arguments.pairs):
        parser.error("processes needs --analogies and --pairs")
    with TemporaryDirectory() as scratch:
        rows[arguments.row](arguments, Path(scratch))


if __name__ == "__main__":
    main()
