"""GPT-2's perplexity: `evaluate` on the imported weights, beside a plain loop over the stock class.

    python benchmarks/wikitext.py --data wiki.test.tokens.gz

The loop follows the rule of `evaluate` but shares no code with it: lines are stripped, blank ones end a document, and
each window opens with <|endoftext|> and sees nothing of the one before.
"""

import math
import re
import tempfile
from pathlib import Path

import torch
from measuring import parser_for, print_row, read_text
from transformers import AutoModelForCausalLM, AutoTokenizer

import hf_pretrain
from hf_pretrain.cli import process


@torch.no_grad()
def stock_loss(name: str, text: str) -> tuple[int, float]:
    """The number of tokens, and their mean loss."""
    model, tokenizer = AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    tokens = []
    for document in re.split(r"\n\s*\n", text.strip()):
        for line in tokenizer([f"{line.strip()}\n" for line in document.split("\n")]).input_ids:
            tokens += line
        tokens.append(tokenizer.eos_token_id)
    nats = 0.0
    for window in torch.tensor(tokens).split(model.config.n_positions - 1):
        inputs = torch.cat([torch.tensor([tokenizer.bos_token_id]), window])[None]
        nats += model(inputs, labels=inputs, use_cache=False).loss.item() * len(window)
    return len(tokens), nats / len(tokens)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default="openai-community/gpt2")
    arguments = parser.parse_args()
    print_row("system", "tokens", "loss", "perplexity a token", "a word")
    with tempfile.TemporaryDirectory() as scratch:
        imported = hf_pretrain.import_model(arguments.model, Path(scratch) / "model")
        ours = hf_pretrain.evaluate(imported, arguments.data, settings={"training.threads": arguments.threads})
    print_row("ours", ours["tokens"], *(ours["metrics"][name] for name in ("loss", "perplexity", "word_perplexity")))
    text = read_text(arguments.data)
    tokens, loss = stock_loss(arguments.model, text)
    print_row("stock", tokens, loss, math.exp(loss), math.exp(loss * tokens / len(text.split())))


if __name__ == "__main__":
    process.set_up()  # the command line's log and allocator
    main()
