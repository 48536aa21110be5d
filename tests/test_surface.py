"""A program that was written against a release works with this one.

`frozen/surface.txt` has a line for each public name, argument, command, flag, recipe, setting and choice. Lines are
added to it, and never changed or removed.
"""

import argparse
import dataclasses
import inspect
import typing
from enum import Enum
from pathlib import Path

import pytest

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

RELEASED = Path(__file__).parent / "frozen" / "surface.txt"
SETTINGS = [
    *((f"{name}: model", backbone.config_class, _DERIVED) for name, backbone in FAMILIES.items()),
    ("tokenizer", TokenizerSettings, ()),
    ("pretrain: data", CorpusSettings, ()),
    ("finetune: data", TaskSettings, ()),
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
        if each.default is not each.empty:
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
    assert not added, "\n".join([f"If these are meant to stay for good, add them to {RELEASED.name}:", *added])
