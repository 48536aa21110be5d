"""An hour of `bert` beside Google's BERT-Tiny, which read 3.3 billion words, each fine-tuned with the defaults.

    python benchmarks/long_shot.py --data train-* --valid valid.txt.gz --glue glue_data --sick sick --output runs

Each score is its task's first metric, on the dev split. A rerun goes on where it stopped.
"""

from pathlib import Path
from statistics import fmean

from measuring import parser_for, print_row

import hf_pretrain
from hf_pretrain.cli import process


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", nargs="+", required=True)
    parser.add_argument("--valid", required=True)
    parser.add_argument("--glue", required=True)
    parser.add_argument("--sick", required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--peer", default="google/bert_uncased_L-2_H-128_A-2")
    arguments = parser.parse_args()
    threads, ours = {"training.threads": arguments.threads}, arguments.output / "bert"
    budget = threads | {"training.max_minutes": arguments.minutes}
    hf_pretrain.pretrain("bert", arguments.data, ours, valid=arguments.valid, settings=budget)
    tasks = {task: (f"glue/{task}", arguments.glue) for task in ("sst2", "mrpc", "stsb", "qnli")}
    tasks["sick"] = "nli", arguments.sick
    print_row("backbone", *tasks, "average")
    for name, backbone in (("ours", ours), ("peer", arguments.peer)):
        tuned = [
            hf_pretrain.finetune(recipe, backbone, arguments.output / f"{name}-{task}", data=data, settings=threads)
            for task, (recipe, data) in tasks.items()
        ]
        scores = [next(iter(results["metrics"].values())) for results in tuned]
        print_row(name, *scores, fmean(scores))


if __name__ == "__main__":
    process.set_up()  # as the command line does
    main()
