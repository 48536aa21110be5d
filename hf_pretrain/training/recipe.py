"""Recipes: YAML in four sections, each checked against the dataclass that it fills."""

import dataclasses
import os
import re
import types
import typing
from collections.abc import Collection, Hashable, Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import Any, Literal, Self

import yaml

from hf_pretrain import storage
from hf_pretrain.messages import UserError, suggest

SECTIONS = ("model", "tokenizer", "data", "training")
EMBEDDING = "embedding"  # the `data.task` of a recipe for a sentence encoder, which `pretrain` and `distill` take
_MOST_BYTES = 1 << 18
_DEEPEST = 20
# What people type for a setting, gensim's users above all, where the nearest spelling would lead them astray.
_OTHER_NAMES = {
    "model.hidden_size": ("vector_size", "size", "dim"),
    "model.architecture": ("sg",),
    "model.objective": ("hs",),
    "model.context_pooling": ("cbow_mean",),
    "model.negative_power": ("ns_exponent",),
    "tokenizer.min_count": ("min_count",),
    "tokenizer.vocab_size": ("max_final_vocab", "max_vocab_size"),
    "data.max_length": ("max_length", "max_seq_length", "block_size"),
    "training.learning_rate": ("learning_rate", "alpha", "lr"),
    "training.num_train_epochs": ("epochs", "iter"),
    "training.threads": ("workers",),
}

Settings = Mapping[str, Any]  # {"section.key": value}, as `--set` gives them
Section = dict[str, Any]  # {key: value}: one of a recipe's sections


class _Loader(yaml.SafeLoader):
    """YAML 1.2's scalars. PyYAML follows 1.1, where `1e-3` is text and `no` is false."""

    depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        """Refuse aliases of lists, which can unfold to gigabytes, and deep nesting, which overflows the stack."""
        event = self.peek_event()
        mark: Any = event.start_mark
        if isinstance(event, yaml.AliasEvent) and isinstance(self.anchors.get(event.anchor), yaml.CollectionNode):
            raise yaml.MarkedYAMLError(problem="an alias may stand for one value only", problem_mark=mark)
        if self.depth > _DEEPEST:
            raise yaml.MarkedYAMLError(problem=f"nested more than {_DEEPEST} deep", problem_mark=mark)
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, object]:
        """Refuse a repeated key. PyYAML would keep the last, and with it drop a whole earlier section."""
        if not isinstance(node, yaml.MappingNode):  # a tag such as !!map on something else, which the parent refuses
            return super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} stands twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if not tag.endswith((":bool", ":timestamp"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("(?i)^(true|false)$"), list("tTfF"))
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+0123456789.")
)


def _parse(text: str | bytes) -> object:
    try:
        return yaml.load(text, _Loader)
    except (ValueError, LookupError, AttributeError) as error:  # from a value that does not suit its tag: `!!int x`
        raise yaml.MarkedYAMLError(problem=f"a value cannot be read: {str(error)[:60]}") from None


def built_in_recipes() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    folder = package / "recipes" if (package / "recipes").is_dir() else package.parent / "recipes"  # wheel, checkout
    paths = {path.relative_to(folder).with_suffix("").as_posix(): path for path in folder.rglob("*.yaml")}
    return dict(sorted(paths.items()))


def find_recipe(name: str | os.PathLike[str]) -> Path:
    recipes = built_in_recipes()
    if not isinstance(name, str | os.PathLike):
        raise UserError(f"A recipe is a name or a YAML file, not {type(name).__name__}. Give changes to `settings`.")
    if str(name) in recipes:
        return recipes[str(name)]
    if (path := Path(os.path.expanduser(name))).is_file():  # noqa: PTH111 (Path.expanduser raises for an unknown user)
        return path
    raise UserError(f"There is no recipe or file named {name}. {suggest(str(name), recipes)}")


def checked_settings(settings: object) -> dict[str, Any]:
    """Check and copy what a caller passed as `settings`."""
    if settings is None:
        return {}
    if not (isinstance(settings, Mapping) and all(isinstance(key, str) for key in settings)):
        raise UserError('settings must be a dictionary, such as {"data.max_length": 128}.')
    return dict(settings)


@dataclasses.dataclass(frozen=True)
class Recipe:
    name: str
    sections: dict[str, Section]

    @classmethod
    def load(cls, name: str | os.PathLike[str], settings: Settings | None = None) -> Self:
        """Read a built-in recipe or a YAML file, with `settings` laid over it."""
        path = find_recipe(name)
        if path.stat().st_size > _MOST_BYTES:
            raise UserError(f"{path} is over {_MOST_BYTES >> 10} KiB, so it is no recipe. Give text to --data.")
        try:
            content = _parse(path.read_bytes())
        except yaml.YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            where = f"{path}, line {mark.line + 1}" if mark else path
            raise UserError(f"{where}: not valid YAML ({getattr(error, 'problem', 'save it as UTF-8')}).") from None
        if isinstance(content, dict):
            storage.require_readable(content.pop("format_version", 1), path)
        if not isinstance(content, dict) or not all(isinstance(part, dict | None) for part in content.values()):
            raise UserError(f"{path}: a recipe has the sections {', '.join(SECTIONS)}, each of `key: value` lines.")
        written = {f"{name}.{key}": value for name, part in content.items() for key, value in (part or {}).items()}
        shown_name = str(name) if str(name) in built_in_recipes() else path.name
        return cls.of(shown_name, written).overridden(settings)

    @classmethod
    def of(cls, name: str, settings: Settings) -> Self:
        sections: dict[str, Section] = {section: {} for section in SECTIONS}
        for setting, value in settings.items():
            section, dot, key = setting.partition(".")
            if not dot:
                raise UserError(f"{setting} needs its section before it: one of {', '.join(SECTIONS)}, and a dot.")
            if section not in sections:
                raise UserError(f"{setting}: there is no section {section}. {suggest(section, SECTIONS)}")
            is_numpy = type(value).__module__ == "numpy"  # as a search over settings makes them
            sections[section][key] = value.tolist() if is_numpy else value
        return cls(name, sections)

    def overridden(self, settings: Settings | None) -> Self:
        changes = self.of(self.name, checked_settings(settings)).sections
        return dataclasses.replace(self, sections={name: part | changes[name] for name, part in self.sections.items()})

    def setting(self, setting: str, value: object) -> Self:
        """Return a copy in which `section.key` has this value."""
        section, _, key = setting.partition(".")
        return dataclasses.replace(self, sections=self.sections | {section: self.sections[section] | {key: value}})

    def without(self, setting: str) -> Self:
        """Return a copy that lacks `section.key`."""
        section, _, key = setting.partition(".")
        rest = {name: value for name, value in self.sections[section].items() if name != key}
        return dataclasses.replace(self, sections=self.sections | {section: rest})

    def read(self, section: str, schema: type, without: Collection[str] = ()) -> Section:
        """Return a section's values in the types of the dataclass `schema`, whose fields `without` are not on offer."""
        kinds = {field.name: field.type for field in dataclasses.fields(schema) if field.init}
        values = {}
        for key, value in self.sections[section].items():
            if key in without:
                raise UserError(f"{section}.{key} cannot be set: the run decides it, or does without it.")
            if key not in kinds:
                raise unknown_setting(f"{section}.{key}", [name for name in kinds if name not in without])
            values[key] = _typed(f"{section}.{key}", value, kinds[key])
        return values

    def refuse(self, *sections: str, because: str, but: Collection[str] = ()) -> None:
        for section in sections:
            for key in self.sections[section]:
                if f"{section}.{key}" not in but:
                    raise UserError(f"{section}.{key} does not apply here: {because}.")


def unknown_setting(setting: str, offered: Collection[str]) -> UserError:
    """Return the error for an unknown `section.key`, given the keys that its section has on offer."""
    section, _, key = setting.partition(".")
    meant = [name for name, others in _OTHER_NAMES.items() if key in others and name != setting]
    remedy = f"Did you mean {meant[0]}?" if meant else suggest(key, offered, f"{section}.")
    return UserError(f"Unknown setting {setting}. {remedy}")


def _typed(setting: str, value: object, kind: object) -> object:
    options = typing.get_args(kind) if typing.get_origin(kind) in (types.UnionType, typing.Union) else (kind,)
    choices = [choice for option in options for choice in _choices(option)]
    classes = [typing.get_origin(option) or option for option in options if not _choices(option)]
    if isinstance(value, str) and value not in choices:  # from the command line, everything is text
        value = _from_text(value, classes)
    if choices and value is not None and not isinstance(value, dict):
        if value in choices:
            return value
        raise UserError(f"{setting} cannot be {value}. {suggest(str(value), map(str, choices))}")
    if type(value) in classes or Any in classes or isinstance(kind, str):
        return value
    if type(value) is int and (float in classes or str in classes):
        return float(value) if float in classes else str(value)
    if type(value) is float and int in classes and value.is_integer():
        return int(value)
    names = {int: "a whole number", float: "a number", bool: "true or false", str: "text", list: "a list"}
    raise UserError(f"{setting} must be {names.get(classes[0], 'a mapping') if classes else 'set'}, not {value!r}.")


def _from_text(text: str, classes: Sequence[object]) -> object:
    """Parse a value. Where text is allowed it stays as typed, unless it spells a value of another allowed class.

    To YAML, "|" and "#1 String" are an empty block and a comment.
    """
    try:
        parsed = _parse(text)
    except yaml.YAMLError:
        return text
    if str not in classes:
        return parsed
    is_of_another_class = type(parsed) in classes and not isinstance(parsed, str)
    return parsed if is_of_another_class and (parsed is not None or text == "null") else text


def _choices(kind: object) -> list[object]:
    if typing.get_origin(kind) is Literal:
        return list(typing.get_args(kind))
    return [member.value for member in kind] if isinstance(kind, type) and issubclass(kind, Enum) else []
