"""Import published BERT and GPT-2 weights, compare them with the stock classes, and export them again.

python benchmarks/published_weights.py [HUB_ID ...]
"""

import argparse
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForPreTraining, AutoTokenizer

from hf_pretrain.hub.exporting import export_model
from hf_pretrain.hub.importing import import_model
from hf_pretrain.training.checkpoint import quiet_transformers

PUBLISHED = ["google-bert/bert-base-uncased", "google-bert/bert-base-chinese", "openai-community/gpt2"]
TEXTS = ["The river ran past the old mill and on to the sea.", "巴黎是法国的首都。"]


@torch.no_grad()
def compare(name: str, folder: Path) -> str:
    imported = import_model(name, folder / "imported")
    exported = export_model(imported, "transformers", folder / "exported")
    stock, ours, again = (AutoModelForPreTraining.from_pretrained(place) for place in (name, imported, exported))
    tokenizers = [AutoTokenizer.from_pretrained(place) for place in (name, imported, exported)]
    assert all(tokenizer(TEXTS).input_ids == tokenizers[0](TEXTS).input_ids for tokenizer in tokenizers)

    batch = tokenizers[1](TEXTS, padding=True, return_tensors="pt")
    expected, found = (model(**batch)[0][batch.attention_mask.bool()] for model in (stock, ours))
    gap = (found - expected).abs().max()
    weights, weights_again = stock.state_dict(), again.state_dict()
    same_weights = weights.keys() == weights_again.keys() and all(weights[k].equal(weights_again[k]) for k in weights)
    same_text = "-"
    if stock.can_generate():
        prompt = tokenizers[0]("The river ran", return_tensors="pt")
        same_text = torch.equal(*(model.generate(**prompt, max_new_tokens=40) for model in (stock, ours)))
    return f"| {name} | {gap:.1e} | {expected.abs().max():.0f} | {same_text} | {same_weights} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=PUBLISHED, metavar="HUB_ID")
    arguments = parser.parse_args()
    print("| model | largest difference in logits | largest logit | same greedy text | same weights after export |")
    print("|---|---|---|---|---|")
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as folder, quiet_transformers():
            print(compare(name, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
