"""What the benchmarks share: a command's time and peak memory, a table, and scores for word vectors."""

import argparse
import gzip
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

ANALOGY_VOCABULARY = 30_000


class Measured(NamedTuple):
    seconds: float
    megabytes: float  # the peak of private memory, all its processes together; mapped files do not count
    output: str


def measure(command: Sequence[Any], environment: dict[str, str] | None = None) -> Measured:
    start, peak, printed = time.perf_counter(), 0, ""
    process = psutil.Popen(
        list(map(str, command)), env=os.environ | (environment or {}), stdout=subprocess.PIPE, text=True
    )
    while process.returncode is None:
        with suppress(psutil.NoSuchProcess):
            uses = [each.memory_info() for each in (process, *process.children(recursive=True))]
            peak = max(peak, sum(use.rss - getattr(use, "shared", 0) for use in uses))
        with suppress(subprocess.TimeoutExpired):
            printed = process.communicate(timeout=0.25)[0]
    if process.returncode:
        sys.exit(f"Failed: {' '.join(map(str, command))}")
    return Measured(time.perf_counter() - start, peak / 2**20, printed)


def pretrain_cold(recipe: str, data: Sequence[Any], folder: Path, *settings: str, processes: int = 1) -> Measured:
    """The whole command, with a data cache of its own in `folder`. The model is `folder / "model"`."""
    launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={processes}"]
    command = [sys.executable, *launcher * (processes > 1), "-m", "hf_pretrain", "pretrain", recipe, "--data", *data]
    return measure(
        [*command, "--output", folder / "model", "--set", *settings], {"HF_PRETRAIN_CACHE": str(folder / "cache")}
    )


def read_text(path: Path) -> str:
    return (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).decode()


def write_words(data: Sequence[Any], folder: Path) -> Path:
    """The text as its peers' users prepare it: lower-cased runs of letters."""
    from hf_pretrain.text.corpus import Corpus

    with (folder / "words.txt").open("w", encoding="utf-8") as file:
        for passage in Corpus(data):
            print(*re.findall(r"[^\W\d_]+", passage.text.lower()), file=file)
    return folder / "words.txt"


def results_in(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "model" / "results.json").read_text())


def exported_vectors(folder: Path) -> Path:
    command = [
        sys.executable,
        "-m",
        "hf_pretrain",
        "export",
        "--model",
        folder / "model",
        "--format",
        "word2vec-binary",
    ]
    measure([*command, "--output", folder / "vectors.bin"])
    return folder / "vectors.bin"


def word_scores(vectors: Path, arguments: argparse.Namespace) -> list[float]:
    """By gensim: the accuracy on `arguments.analogies`, and Spearman's correlation on each of `arguments.pairs`."""
    from gensim.models import KeyedVectors

    loaded = KeyedVectors.load_word2vec_format(vectors, binary=vectors.suffix == ".bin")
    analogies = loaded.evaluate_word_analogies(arguments.analogies, restrict_vocab=ANALOGY_VOCABULARY)[0]
    return [analogies, *(float(loaded.evaluate_word_pairs(pairs)[1].statistic) for pairs in arguments.pairs)]


def parser_for(documentation: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=documentation, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=2)
    return parser


def print_row(*cells: Any) -> None:
    """A row of a Markdown table, at once, so that an interrupted benchmark keeps what it has."""
    print("|", " | ".join(map(_shown, cells)), "|", flush=True)


def _shown(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:,.{3 if abs(cell) < 10 else 1 if abs(cell) < 100 else 0}f}"
    return f"{cell:,}" if isinstance(cell, int) else cell
