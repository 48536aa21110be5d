"""The views of `explore`: their arguments, and how each is printed."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import hf_pretrain
from hf_pretrain.cli.examples import with_example
from hf_pretrain.cli.printing import print_json, print_table
from hf_pretrain.messages import log

if TYPE_CHECKING:
    from hf_pretrain.exploration.context import SensesResult
    from hf_pretrain.exploration.words import Neighbor
    from hf_pretrain.exploration.writing import Filler

_LOOKED_AT = 3  # tokens that are listed for each token


def add_views(parser: argparse.ArgumentParser) -> None:
    views = parser.add_subparsers(required=True, metavar="VIEW")

    def view(
        name: str, show: Callable[[Any], None], summary: str, models: bool = False, plot: bool = True
    ) -> Callable[..., object]:
        # An option that is left out is not passed on, so each default stands once, in the function.
        sub = views.add_parser(
            name,
            help=summary,
            description=summary,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
            **with_example(name),
        )
        sub.set_defaults(run=partial(_run, name, show))
        about = "a folder or a Hub id"
        if models:
            about += "; repeat it to see several side by side"
        sub.add_argument(
            "--model", required=True, action="append" if models else "store", metavar="CHECKPOINT", help=about
        )
        if plot:
            sub.add_argument("--plot", metavar="FILE", help="draw it too, as .png, .svg or .pdf")
        sub.add_argument("--json", action="store_true", default=False, help="print JSON")
        return sub.add_argument

    add = view("neighbors", _print_words, "The words nearest to a word.")
    add("word", metavar="WORD")
    add("--top", type=int, help="how many (default: 10)")

    add = view("analogy", _print_words, "A is to B as C is to what? For example: man king woman.")
    for name in "abc":
        add(name, metavar=name.upper())
    add("--top", type=int, help="how many (default: 10)")

    add = view("senses", _print_senses, "One word's vectors in several sentences, in groups.", models=True)
    add("word", metavar="WORD")
    add("sentences", nargs="*", metavar="SENTENCE", help="each in quotes, straight after WORD (built in for bank)")
    add("--data", nargs="+", metavar="TEXT", help="take the sentences from this text")
    add("--layer", type=int, help="from 0, the token layer (default: the last)")

    add = view("attention", _print_attention, "Where each token of a text looks.", models=True)
    add("text", metavar="TEXT")
    add("--layer", type=int, help="from 1 (default: the mean of all)")
    add("--head", type=int, help="from 1 (default: the mean of all)")

    add = view("fill", _print_masks, "The likeliest tokens for each [MASK] in a text.", plot=False)
    add("text", metavar="TEXT")
    add("--top", type=int, help="how many (default: 5)")

    add = view("generate", print, "Continue a text.", plot=False)
    add("prompt", nargs="?", metavar="PROMPT")
    add("--tokens", type=int, help="at most this many new ones (default: 50)")
    add("--temperature", type=float, help="0 always takes the likeliest token (default: 0.8)")
    add("--seed", type=int, help="another gives another text (default: 0)")


def _run(name: str, show: Callable[[Any], None], arguments: argparse.Namespace) -> None:
    options = {key: value for key, value in vars(arguments).items() if key not in ("run", "json")}
    (print_json if arguments.json else show)(getattr(hf_pretrain, name)(**options))
    if "plot" in options:
        log.info(f"The picture is {options['plot']}.")


def _print_words(found: list["Neighbor"]) -> None:
    print_table(("word", "cosine"), [(each["word"], each["cosine"]) for each in found])


def _print_senses(found: "SensesResult") -> None:
    models = found["models"]
    rows = zip(*(model["groups"] for model in models), found["sentences"], strict=True)
    header = (*(model["name"] for model in models), "sentence")
    print_table(header, rows, left=len(header))
    print("\nThe numbers are groups. Their separation is near 0 where there is only one sense, and at most 1.")
    for model in models:
        lowest = min(map(min, model["cosines"]))
        spread = f"the farthest two have a cosine of {lowest:.2f}"
        if model["separation"] is not None:
            spread += f"; separation {model['separation']:.2f}"
        print(f"{model['name']}: {'the same vector in every sentence' if lowest > 0.99999 else spread}.")


def _print_attention(found: dict[str, Any]) -> None:
    for number, model in enumerate(found["models"]):
        rows = []
        for token, weights in zip(model["tokens"], model["weights"], strict=True):
            ranked = sorted(zip(weights, model["tokens"], strict=True), reverse=True)[:_LOOKED_AT]
            rows.append((token, "   ".join(f"{weight:.2f} {other}" for weight, other in ranked if weight)))
        if number > 0:
            print()
        print_table((model["name"], "looks most at"), rows, left=2)


def _print_masks(masks: list[list["Filler"]]) -> None:
    rows = [(number, each["token"], each["score"]) for number, mask in enumerate(masks, 1) for each in mask]
    print_table(("mask", "token", "probability"), rows, left=2)
