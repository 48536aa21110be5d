"""How much unlabelled text a published model needs before adapting to it pays on a task.

    python benchmarks/adapting.py --data few_labels --output runs --runs scicite:0 scicite:200000

A run is a set and a number of words. The model reads the first so many of the set's unlabelled text, for as many epochs
as `finetune --corpus` gives them, and is then fine-tuned on the 1,000 labels. A rerun goes on where it stopped.
"""

import json
from itertools import accumulate
from pathlib import Path

from measuring import parser_for, print_row, read_text

import hf_pretrain
from hf_pretrain.cli import process

CHARACTERS, MOST_EPOCHS = 5_000_000, 10
SETS = {  # the recipe, the metric, and what keeps the fine-tuning short
    "imdb": ("classification", "accuracy", {"data.max_length": 128, "data.windows": False, "training.max_steps": 128}),
    "scicite": ("classification", "accuracy", {"training.max_steps": 160}),
    "bc5cdr": ("tagging", "f1", {"training.max_steps": 256}),
}


def first_words(folder: Path, words: int) -> list[str]:
    file = next(folder.glob("unlabelled.*"))
    texts = [
        json.loads(line)["text"] if ".jsonl" in file.name else line for line in read_text(file).split("\n") if line
    ]
    totals = accumulate(len(text.split()) for text in texts)
    return [text for text, total in zip(texts, totals, strict=True) if total <= words]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--runs", nargs="+", required=True, metavar="SET:WORDS")
    parser.add_argument("--seed", type=int, default=42, help="of the fine-tuning")
    arguments = parser.parse_args()
    machine = {"training.threads": arguments.threads}
    print_row("set", "words", "held-out loss before", "after", "dev score")
    for name, words in (run.split(":") for run in arguments.runs):
        folder, output, (recipe, metric, short) = (
            arguments.data / name,
            arguments.output / f"{name}-{words}",
            SETS[name],
        )
        model, losses = arguments.model, ["", ""]
        if texts := first_words(folder, int(words)):
            epochs = {"training.num_train_epochs": min(CHARACTERS / sum(map(len, texts)), MOST_EPOCHS)}
            documents, model = (f"{text}\n\n" for text in texts), output / "adapted"
            scores = hf_pretrain.pretrain(
                "bert", documents, model, start_from=arguments.model, settings=machine | epochs
            )
            losses = [scores["metrics"]["initial_loss"], scores["metrics"]["loss"]]
        rows = {"train": next(folder.glob("train.*")), "valid": next(folder.glob("dev.*"))}
        settings = machine | short | {"training.eval_strategy": "no", "training.seed": arguments.seed}
        results = hf_pretrain.finetune(recipe, model, output / f"seed-{arguments.seed}", **rows, settings=settings)
        print_row(name, sum(len(text.split()) for text in texts), *losses, results["metrics"][metric])


if __name__ == "__main__":
    process.set_up()
    main()
