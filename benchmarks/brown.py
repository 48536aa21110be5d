"""NNLM on the Brown corpus, as in Table 1 of Bengio et al. (2003), beside a Kneser-Ney 5-gram on the same text.

    python benchmarks/brown.py --data brown.txt.gz --output runs --test

The words are split in order into 800,000, 200,000 and the rest. Those seen at most three times in the whole corpus are
one token. Every token is scored, given the four before it. A rerun goes on where it stopped.
"""

import math
from pathlib import Path
from statistics import fmean

import torch
from kneser_ney import KneserNey
from measuring import parser_for, print_row, read_text
from transformers import AutoModelForCausalLM

import hf_pretrain
from hf_pretrain.cli import process

ORDER = 5
TRAIN, VALID, TEST = slice(0, 800_000), slice(800_000, 1_000_000), slice(1_000_000, None)
VOCABULARY = {"kind": "closed", "min_count": 4, "lowercase": False, "split_punctuation": False}
TRAINING = {
    "data.max_length": 256,
    "model.unigram_bias": True,
    "model.sampled_softmax": 1024,
    "training.per_device_train_batch_size": 4,
    "training.num_train_epochs": 6,
    "training.optim": "adamw_torch_fused",
    "training.learning_rate": 0.005,
    "training.embedding_learning_rate": 0.03,
    "training.lr_scheduler_type": "linear",
    "training.weight_decay": 0.2,
}
MODELS = {"MLP9": {}, "MLP9 with direct connections": {"model.direct_connections": True}}


@torch.no_grad()
def perplexity(checkpoint: Path, grams: torch.Tensor) -> float:
    """Of the last column of `grams` [tokens, ORDER], each of whose rows goes on from the one above."""
    model, nats = AutoModelForCausalLM.from_pretrained(checkpoint), 0.0
    for part in grams.split(1024):
        text = torch.cat([part[0, :-1], part[:-1, -1]])
        logits = model(text[None]).logits[0, -len(part) :]
        nats += torch.nn.functional.cross_entropy(logits, part[:, -1], reduction="sum").item()
    return math.exp(nats / len(grams))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--test", action="store_true", help="score the test split too")
    arguments = parser.parse_args()
    words, vocabulary = read_text(arguments.data).split(), arguments.output / "tokenizer"
    rule = {f"tokenizer.{name}": value for name, value in VOCABULARY.items()}
    tokenizer = hf_pretrain.train_tokenizer(iter([" ".join(words)]), vocabulary, settings=rule)
    tokens = tokenizer.convert_tokens_to_ids(words)
    grams = torch.tensor([0] * (ORDER - 1) + tokens).unfold(0, ORDER, 1)  # each token after those before it
    scored = {"valid": grams[VALID]} | ({"test": grams[TEST]} if arguments.test else {})
    print_row(f"model, of {len(set(tokens)):,} words", *scored, "seconds")

    counted = KneserNey(tokens[TRAIN], ORDER, len(set(tokens)))
    chances = [[counted.probability(tuple(gram)) for gram in split.tolist()] for split in scored.values()]
    print_row("Kneser-Ney", *(math.exp(-fmean(map(math.log, split))) for split in chances), "")

    for name, changes in MODELS.items():
        folder = arguments.output / name.replace(" ", "-")
        train, valid = (iter([" ".join(words[split])]) for split in (TRAIN, VALID))
        settings = TRAINING | changes | {"training.threads": arguments.threads}
        run = hf_pretrain.pretrain("nnlm-paper", train, folder, valid=valid, tokenizer=vocabulary, settings=settings)
        print_row(name, *(perplexity(folder, split) for split in scored.values()), run["seconds"])


if __name__ == "__main__":
    process.set_up()  # the command line's log and allocator
    main()
