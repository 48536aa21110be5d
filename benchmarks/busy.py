"""How fast `gpt` trains beside other work, by how long its idle threads spin before they sleep.

    python benchmarks/busy.py --data train-00.txt.gz

The other work is processes that only count. 300000 is the default of GNU OpenMP, which torch uses on Linux.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import measure, parser_for, print_row, results_in


def tokens_a_second(data: list[str], threads: int, spins: str, others: int, minutes: float) -> float:
    work = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(others)]
    try:
        with tempfile.TemporaryDirectory() as scratch:
            command = [sys.executable, "-m", "hf_pretrain", "pretrain", "gpt", "--data", *data]
            command += ["--output", Path(scratch, "model"), "--set", "training.initial_vectors=null"]
            command += [f"training.threads={threads}", f"training.max_minutes={minutes}"]
            measure(command, {"GOMP_SPINCOUNT": spins})
            results = results_in(Path(scratch))
    finally:
        for process in work:
            process.kill()
    return results["tokens"] / results["seconds"]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--spins", nargs="+", default=["300000", "3000", "1000"])
    parser.add_argument("--others", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, default=0.1)
    arguments = parser.parse_args()
    print_row("spins", *(f"beside {others}" for others in arguments.others))
    for spins in arguments.spins:
        speeds = [
            tokens_a_second(arguments.data, arguments.threads, spins, n, arguments.minutes) for n in arguments.others
        ]
        print_row(spins, *speeds)


if __name__ == "__main__":
    main()
