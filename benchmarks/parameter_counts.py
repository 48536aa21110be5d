"""The published models' numbers of parameters: ours, the stock class's and the authors'. No weights are allocated.

    python benchmarks/parameter_counts.py --plot parameters.png

Each is the whole pre-training model, but for ELMo, whose authors count it without its softmax.
"""

import argparse
from collections.abc import Iterator
from typing import NamedTuple

import torch
from measuring import print_row
from transformers import AutoConfig, AutoModel, AutoModelForPreTraining

from hf_pretrain.drawing import COLOURS, drawing
from hf_pretrain.training.recipe import Recipe


class Published(NamedTuple):
    name: str
    recipe: str
    stock_type: str | None  # its default config is the size of the recipe
    millions: float | None  # as the authors give it
    layers_and_width: tuple[int, int] | None = None  # where they are not the recipe's


PUBLISHED = [
    Published("ELMo", "elmo-paper", None, 93.6),
    Published("BERT-base", "bert-paper", "bert", 110),
    Published("BERT-large", "bert-paper", "bert", 340, (24, 1024)),
    Published("GPT", "gpt-paper", "openai-gpt", None),
    Published("GPT-2 small", "gpt2-paper", "gpt2", 124),
    Published("GPT-2 medium", "gpt2-paper", "gpt2", 355, (24, 1024)),
    Published("GPT-2 large", "gpt2-paper", "gpt2", 774, (36, 1280)),
    Published("GPT-2 XL", "gpt2-paper", "gpt2", 1558, (48, 1600)),
]


def counts() -> Iterator[tuple[Published, int, int | None]]:
    """Each model with our count and stock's."""
    for model in PUBLISHED:
        sections = Recipe.load(model.recipe).sections
        fields, size, stock_size = sections["model"], {}, {}
        if model.layers_and_width:
            layers, width = model.layers_and_width
            size = {"num_hidden_layers": layers, "hidden_size": width}
            stock_size = size | {"num_attention_heads": width // 64, "intermediate_size": 4 * width}
        if model.stock_type is None:
            yield model, _count(AutoModel, **fields), None
        else:
            ours = _count(AutoModelForPreTraining, **fields | size, vocab_size=sections["tokenizer"]["vocab_size"])
            yield model, ours, _count(AutoModelForPreTraining, model_type=model.stock_type, **stock_size)


def _count(auto_class: type, **fields: object) -> int:
    with torch.device("meta"):
        return auto_class.from_config(AutoConfig.for_model(**fields)).num_parameters()


def draw(millions: dict[Published, float], path: str) -> None:
    recipes = list(dict.fromkeys(model.recipe for model in millions))
    with drawing(path, 6, 2.8) as figure:
        axes = figure.subplots()
        colours = [COLOURS[recipes.index(model.recipe)] for model in millions]
        bars = axes.barh([model.name for model in millions], list(millions.values()), color=colours)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.invert_yaxis()
        axes.set_xlabel("millions of parameters")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--plot")
    arguments, millions = parser.parse_args(), {}
    print_row("model", "ours", "stock", "the authors', in millions")
    for model, ours, stock in counts():
        print_row(model.name, ours, stock or "", model.millions or "")
        millions[model] = ours / 1e6
    if arguments.plot:
        draw(millions, arguments.plot)


if __name__ == "__main__":
    main()
