"""The held-out loss of some recipes after some minutes, each a whole run with its own schedule.

    python benchmarks/loss_in_time.py --data train-* --valid valid.txt --runs bert:1 bert-stock:1
    python benchmarks/loss_in_time.py --data train-* --valid valid.txt --runs bert:3 bert:1.7 --first-from ../release

All have the first run's tokenizer, and so the same held-out tokens and masks. `--first-from` names another checkout of
this project, for the first run. The seconds are those of training, the table's start included.
"""

import sys
import tempfile
from pathlib import Path

from measuring import measure, parser_for, print_row, results_in


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--valid", required=True)
    parser.add_argument("--runs", nargs="+", required=True, metavar="RECIPE:MINUTES")
    parser.add_argument("--first-from", type=Path)
    arguments = parser.parse_args()
    print_row("recipe", "seconds", "steps", "held-out loss")
    with tempfile.TemporaryDirectory() as scratch:
        for number, run in enumerate(arguments.runs):
            recipe, minutes = run.split(":")
            folder = Path(scratch, str(number))
            command = [sys.executable, "-P", "-m", "hf_pretrain", "pretrain", recipe, "--data", *arguments.data]
            command += ["--valid", arguments.valid, "--output", folder / "model"]
            command += ["--set", f"training.max_minutes={minutes}", f"training.threads={arguments.threads}"]
            environment = {}
            if number:
                command += ["--tokenizer", Path(scratch, "0", "model")]
            elif arguments.first_from:
                environment["PYTHONPATH"] = str(arguments.first_from.resolve())
            measure(command, environment)
            results = results_in(folder)
            name = f"{recipe}, from {arguments.first_from.name}" if environment else recipe
            print_row(name, results["seconds"], results["steps"], results["metrics"]["loss"])


if __name__ == "__main__":
    main()
