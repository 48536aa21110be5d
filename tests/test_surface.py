"""A program that follows the user docs keeps working, and nothing that they do not show is public.

`frozen/surface.txt` has a line for each public name, argument, command, flag, recipe, setting and choice. A line goes
only with a row in CHANGELOG.md.
"""

import argparse
import dataclasses
import inspect
import re
import typing
from enum import Enum
from pathlib import Path

import pytest
from transformers import TrainingArguments

import hf_pretrain
from hf_pretrain.cli.main import _parser
from hf_pretrain.hub import importing
from hf_pretrain.hub.exporting import FORMATS
from hf_pretrain.inference.evaluation import BenchmarkSettings
from hf_pretrain.models import CLASSES, FAMILIES
from hf_pretrain.pretraining.settings import CorpusSettings
from hf_pretrain.tasks.settings import TaskSettings
from hf_pretrain.text.tokenizer import TokenizerSettings
from hf_pretrain.training.arguments import _NOT_OFFERED, RunArguments
from hf_pretrain.training.checkpoint import _DERIVED
from hf_pretrain.training.recipe import built_in_recipes

ROOT = Path(__file__).parents[1]
RELEASED = ROOT / "tests" / "frozen" / "surface.txt"
FOR_DEVELOPERS = ("architecture.md", "contributing.md")
SETTINGS = [
    *((f"{name}: model", backbone.config_class, _DERIVED) for name, backbone in FAMILIES.items()),
    ("tokenizer", TokenizerSettings, ()),
    ("pretrain: data", CorpusSettings, ()),
    ("finetune: data", TaskSettings, ("trained_columns",)),
    ("evaluate: data", BenchmarkSettings, ()),
    ("import: data", importing._Decoding, ()),
    ("import: model", importing._VectorModel, ()),
    ("import: tokenizer", importing._VectorTokenizer, ()),
    ("import: tokenizer", importing._ElmoTokenizer, ()),
    ("training", RunArguments, _NOT_OFFERED),
]


def calls(name, function):
    """The shortest call, and then each argument that may be added."""
    parameters = list(inspect.signature(function).parameters.values())
    named = [each for each in parameters if each.kind is not each.VAR_KEYWORD and each.name != "self"]
    yield f"{name}({', '.join(each.name for each in named if each.default is each.empty)})"
    if named and named[0].default is None:  # an argument that was needed may have become optional
        yield f"{name}({named[0].name})"
    for place, each in enumerate(named):
        if each.default is not each.empty and each.kind is not each.POSITIONAL_ONLY:
            yield f"{name}({each.name}=)" + f" at {place}" * (each.kind is not each.KEYWORD_ONLY)


def commands(parser):
    """Likewise for each command."""
    needed = [parser.prog]
    for action in parser._actions:
        spelling = " ".join([*action.option_strings[-1:], str(action.nargs or "")]).strip() or action.metavar
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from commands(command)
        elif action.required:
            needed.append(spelling)
        else:
            yield f"{parser.prog} [{spelling}]"
    yield " ".join(needed)


def choices(kind):
    if typing.get_origin(kind) is typing.Literal:
        return typing.get_args(kind)
    if isinstance(kind, type) and issubclass(kind, Enum):
        return []  # transformers' own
    return [choice for option in typing.get_args(kind) for choice in choices(option)]


def surface():
    yield "UserError"
    for name in CLASSES:
        if counter := getattr(getattr(hf_pretrain, name), "set_token_counts", None):
            yield from calls(f"{name}.set_token_counts", counter)
    for name in set(hf_pretrain.__all__) - {"UserError"}:
        yield from calls(name, getattr(hf_pretrain, name))
    for name in CLASSES:
        member = getattr(hf_pretrain, name)
        yield from calls(f"{name}.forward", member.forward) if hasattr(member, "forward") else [name]
    loaded = hf_pretrain.load(RELEASED.with_name("format-2") / "word2vec")
    yield from calls("load()", loaded.__call__)
    for name in (name for name in dir(loaded) if not name.startswith("_")):
        member = getattr(loaded, name)
        yield from calls(f"load().{name}", member) if callable(member) else [f"load().{name}"]
    yield from commands(_parser())
    yield from (f"hf-pretrain export --format {name}" for name in FORMATS)
    yield from (f"recipe {name}" for name in built_in_recipes())
    for section, schema, withheld in SETTINGS:
        for field in dataclasses.fields(schema):
            if field.init and field.name not in withheld:
                yield f"{section}.{field.name}"
                yield from (f"{section}.{field.name}={choice}" for choice in choices(field.type))


@pytest.fixture(scope="module")
def released():
    return set(RELEASED.read_text().splitlines())


def test_all_that_was_released_is_still_there(released):
    assert sorted(released - set(surface())) == []


def test_nothing_becomes_public_by_accident(released):
    added = sorted(set(surface()) - released)
    assert not added, "\n".join([f"If the docs are to show these, add them to {RELEASED.name}:", *added])


def test_the_user_docs_show_all_that_is_public(released):
    """They show the classes by a pattern, and leave the fields of `TrainingArguments` to transformers' docs."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("model_cards/*.md")]
    text = " ".join(page.read_text("utf-8") for page in pages if page.name not in FOR_DEVELOPERS).lower()
    shown = {*re.findall(r"\w+", text), *re.findall(r"--[\w-]+", text), "--help", "--version"}
    shown |= {word.replace("-", "") for word in re.findall(r"\w+-\w+", text)}  # STS-B, for glue/stsb
    shown |= {field.name for field in dataclasses.fields(TrainingArguments)}
    # Of each line: its names, flags and optional arguments, but not a call's positional arguments or a choice.
    names = (re.sub(r"\([\w, ]+\)|=.*| [A-Z_ ]+\b", "", line) for line in released if not line.startswith("Hfp"))
    assert sorted({word for name in names for word in re.findall(r"--[\w-]+|\w+", name.lower())} - shown) == []
