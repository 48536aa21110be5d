"""How well a classifier that has learned half of the classes tells their texts from those of the other half.

    python benchmarks/abstention.py --data few_labels --output runs

`--data` has a folder for each set, with `train.jsonl` and `dev.jsonl`. The known half is the first by name, which
keeps most kindred classes on one side, or else a random one, which parts them. A rerun goes on where it stopped.
"""

import json
import random
from pathlib import Path

from datasets import Dataset
from measuring import parser_for, print_row
from sklearn.metrics import roc_auc_score

import hf_pretrain


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--sets", nargs="+", default=["banking77", "hwu64"])
    parser.add_argument("--halves", nargs="+", choices=["first", "random"], default=["first", "random"])
    parser.add_argument("--frozen", action="store_true", help="train only the head")
    options = parser.parse_args()
    threads = {"training.threads": options.threads}
    settings = threads | ({"training.freeze_backbone": True} if options.frozen else {})

    print_row("set", "known half", "AUROC", "top probability", "caught at 0.05", "lost at 0.05")
    for name in options.sets:
        train, dev = (
            [json.loads(line) for line in (options.data / name / f"{split}.jsonl").read_bytes().splitlines()]
            for split in ("train", "dev")
        )
        for half in options.halves:
            classes = sorted({row["label"] for row in train})
            if half == "random":
                random.Random(0).shuffle(classes)
            known = classes[: len(classes) // 2]
            folder = options.output / f"{Path(options.model).name}-{name}-{half}{'-frozen' * options.frozen}"
            learned = Dataset.from_list([row for row in train if row["label"] in known])
            hf_pretrain.finetune("classification", options.model, folder, train=learned, settings=settings)
            model = hf_pretrain.load(folder, settings=threads)
            metrics = hf_pretrain.evaluate(model, Dataset.from_list(dev), abstain=0.05)["metrics"]
            probabilities = [answer["score"] for answer in model([row["text"] for row in dev])]
            by_probability = roc_auc_score([row["label"] in known for row in dev], probabilities)
            print_row(name, half, metrics["auroc"], by_probability, metrics["caught"], metrics["lost"])


if __name__ == "__main__":
    main()
