"""Rare Words (Luong et al. 2013), the pairs with an unknown word included: our skip-gram beside fastText's.

    python benchmarks/rare_words.py --data train-0[0-4]* --pairs EN-RW-STANFORD.txt

Both are 100 wide, with a window of 5, 5 epochs and a `min_count` of 5. fastText is its authors' program, which must be
on the path. It reads lower-cased runs of letters, and has its default n-grams of 3 to 6 characters.
"""

import logging
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from measuring import measure, parser_for, pretrain_cold, print_row, write_words
from scipy.stats import spearmanr

import hf_pretrain


def fasttext_vectors(text: Path, words: list[str], threads: int) -> tuple[float, dict[str, np.ndarray]]:
    model = text.with_name("fasttext")
    run = measure(["fasttext", "skipgram", "-input", text, "-output", model, "-thread", threads, "-verbose", 0])
    command = ["fasttext", "print-word-vectors", f"{model}.bin"]
    lines = subprocess.run(command, input="\n".join(words), capture_output=True, text=True, check=True).stdout
    return run.seconds, {word: np.array(numbers, float) for word, *numbers in map(str.split, lines.splitlines())}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--pairs", type=Path, required=True)
    arguments = parser.parse_args()
    logging.getLogger("hf_pretrain").setLevel(logging.ERROR)
    pairs = [line.split() for line in arguments.pairs.read_text().splitlines()]
    words = sorted({word for pair in pairs for word in pair[:2]})
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        settings = "training.num_train_epochs=5", f"training.threads={arguments.threads}"
        seconds = pretrain_cold("word2vec", arguments.data, folder, *settings).seconds
        ours = hf_pretrain.load(folder / "model")
        systems = {
            "ours": (seconds, {word: ours[word] for word in words}),
            "fastText": fasttext_vectors(write_words(arguments.data, folder), words, arguments.threads),
        }
    judged = np.array([pair[2] for pair in pairs], float)
    known = np.array([first in ours and second in ours for first, second, _ in pairs])
    print_row("system", "seconds", f"all {len(pairs):,} pairs", f"the {known.sum():,} that ours knows", "the others")
    for name, (seconds, vectors) in systems.items():
        unit = {word: vector / np.linalg.norm(vector) for word, vector in vectors.items()}
        cosines = np.array([unit[first] @ unit[second] for first, second, _ in pairs])
        scores = [float(spearmanr(cosines[part], judged[part]).statistic) for part in (slice(None), known, ~known)]
        print_row(name, seconds, *scores)


if __name__ == "__main__":
    main()
