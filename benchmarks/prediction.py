"""`predict` with an imported BERT beside the stock text-classification `pipeline`, at each of some batch sizes.

    python benchmarks/prediction.py --data SST-2/dev.tsv --model google-bert/bert-base-uncased

Each time is a whole command on the CPU, from start-up to the last result. A model with no classifier is given a random
one, the same on both sides, and the quality is the largest difference between their scores.
"""

import json
import sys
import tempfile
from pathlib import Path

from measuring import measure, parser_for, print_row
from transformers import AutoModelForSequenceClassification, AutoTokenizer, set_seed

import hf_pretrain
from hf_pretrain.tasks.readers import ReadOptions, read_texts

PIPELINE = """
import json, sys
from transformers import pipeline

classify = pipeline("text-classification", sys.argv[1], device="cpu")
for result in classify([json.loads(line)["text"] for line in open(sys.argv[2])], batch_size=int(sys.argv[3])):
    print(json.dumps(result))
"""


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", default="google-bert/bert-base-uncased")
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[1, 4, 8, 16, 32, 64])
    arguments = parser.parse_args()
    threads = {"OMP_NUM_THREADS": str(arguments.threads)}
    with tempfile.TemporaryDirectory() as scratch:
        stock, imported, texts = (Path(scratch) / name for name in ("stock", "imported", "texts.jsonl"))
        set_seed(0)
        AutoModelForSequenceClassification.from_pretrained(arguments.model).save_pretrained(stock)
        AutoTokenizer.from_pretrained(arguments.model).save_pretrained(stock)
        hf_pretrain.import_model(stock, imported)
        rows = read_texts(arguments.data, ReadOptions(), label="class", pair=False, labelled=False)
        texts.write_text("".join(json.dumps({"text": row.text}) + "\n" for row in rows))

        command = [sys.executable, "-m", "hf_pretrain", "predict", "--model", imported, "--data", texts]
        ours = measure([*command, "--set", "training.use_cpu=true"], threads)
        print_row("system", "seconds", "this / ours", "peak MB", "largest difference in score")
        print_row("`predict`", ours.seconds, "", ours.megabytes, "")
        for size in arguments.batch_sizes:
            theirs = measure([sys.executable, "-c", PIPELINE, stock, texts, size], threads)
            lines = zip(ours.output.splitlines(), theirs.output.splitlines(), strict=True)
            gap = max(abs(json.loads(first)["score"] - json.loads(second)["score"]) for first, second in lines)
            print_row(
                f"batches of {size}", theirs.seconds, theirs.seconds / ours.seconds, theirs.megabytes, f"{gap:.0e}"
            )


if __name__ == "__main__":
    main()
