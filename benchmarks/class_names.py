"""What class names and unlabelled text add to a sentence encoder, from no labels up.

    python benchmarks/class_names.py --data few_labels --output runs

`--data` is as in few_labels.py. The peer is the frozen encoder's nearest name where there are no labels, and
scikit-learn's logistic regression on its vectors where there are. A rerun goes on where it stopped.
"""

from pathlib import Path

import numpy as np
from datasets import Dataset
from few_labels import split, texts_and_labels
from measuring import parser_for, print_row
from sklearn.linear_model import LogisticRegression

import hf_pretrain
from hf_pretrain.cli import process
from hf_pretrain.encoding.vector_cache import cached_vectors
from hf_pretrain.finetuning.class_evidence import name_as_text


def peer(model: str, folder: Path, names: list[str], labels: int) -> float:
    (train, train_labels), (dev, dev_labels) = (texts_and_labels(folder, name) for name in ("train", "dev"))
    vectors = cached_vectors(model, dev)
    if labels:
        regression = LogisticRegression(C=100, max_iter=500)
        return regression.fit(cached_vectors(model, train[:labels]), train_labels[:labels]).score(vectors, dev_labels)
    nearest = (vectors @ cached_vectors(model, list(map(name_as_text, names))).T).argmax(1)
    return float(np.mean(np.array(names)[nearest] == dev_labels))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=["banking77", "hwu64", "goemotions"])
    parser.add_argument("--labels", nargs="+", type=int, default=[0, 200, 1000])
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    arguments = parser.parse_args()
    print_row("accuracy", "labels", "peer", "ours")
    for name in arguments.sets:
        folder = arguments.data / name
        texts, classes = texts_and_labels(folder, "train")
        names = sorted(set(classes))
        for labels in arguments.labels:
            results = hf_pretrain.finetune(
                "classification",
                arguments.model,
                arguments.output / f"{name}-{labels}-names",
                train=Dataset.from_dict({"text": texts[:labels], "label": classes[:labels]}) if labels else None,
                valid=split(folder, "dev"),
                corpus=split(folder, "unlabelled"),
                classes=names,
                settings={"training.threads": arguments.threads, "training.eval_strategy": "no"},
            )
            print_row(name, labels, peer(arguments.model, folder, names, labels), results["metrics"]["accuracy"])


if __name__ == "__main__":
    process.set_up()  # the command line's log and allocator
    main()
