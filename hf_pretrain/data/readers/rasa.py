"""Rasa's training data, as a table of each example's text, intent and entities."""

import json
import re
from collections.abc import Collection, Iterator

import yaml

from hf_pretrain.data.decoding import MOST_CHARACTERS, TextFile
from hf_pretrain.data.readers.reading import Report
from hf_pretrain.data.tables import Row, Table
from hf_pretrain.messages import UserError, log

_COLUMNS = ["text", "intent", "entities"]
_NLU = re.compile(r"\s*(version:.*\s+)?nlu:\s+- ")
_ANY_SECTION = re.compile(r"^(nlu|stories|rules|responses) *:", re.MULTILINE)  # the others lie in the same folder
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_HEADING = re.compile(r"##\s*(intent|synonym|regex|lookup)\s*:(.*)")
# [text](entity), [text](entity:synonym), [text]{"entity": ...} or [text][{"entity": ...}, ...]
_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\(([^:)]+)(?::[^)]*)?\)|(\{[^}]+\}|\[\s*\{.*?\}\s*\]))")


def from_text(file: TextFile, asked: Collection[str], labelled: bool, report: Report) -> Table | None:
    """Read the YAML of Rasa 2 and later, or the Markdown of Rasa 1."""
    head = file.head(1 << 16)
    if _ANY_SECTION.search(head) if file.file.suffix in (".yml", ".yaml") else _NLU.match(head):
        examples = _in_yaml(file)
    elif _HEADING.match(_COMMENT.sub("", head).lstrip()):
        examples = _in_markdown(file)
    else:
        return None
    rows = [_row(number, intent.strip(), marked.strip(), file.name) for number, intent, marked in examples]
    return Table(file.name, _COLUMNS, lambda: iter(rows), annotated=(1, 2))


def from_json(table: Table, asked: Collection[str], labelled: bool, report: Report) -> Table | None:
    """Read `common_examples`, in which an example with no entities may lack their key."""
    if not labelled or not {*_COLUMNS} <= {*table.columns} or table.unit != "record":
        return None
    return table.derived([(row, cells | {"entities": cells["entities"] or []}) for row, cells in table.named_rows()])


def _in_yaml(file: TextFile) -> Iterator[tuple[int, str, str]]:
    """Yield each example's line, intent and text. Nodes know their lines, and keep an intent such as `yes` as spelt."""
    try:
        document = yaml.compose(file.head(MOST_CHARACTERS), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        where = f"{file.name}, line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else file.name
        raise UserError(f"{where}: not valid YAML ({getattr(error, 'problem', str(error)[:60])}). Mend it.") from None
    for block in map(_fields, _items(_fields(document).get("nlu"))):
        intent, examples = block.get("intent"), block.get("examples")
        if not isinstance(intent, yaml.ScalarNode):  # a synonym, a regex or a lookup table
            continue
        if isinstance(examples, yaml.ScalarNode):
            for number, line in enumerate(map(str.strip, examples.value.split("\n")), examples.start_mark.line + 2):
                if line.startswith("-"):
                    yield number, intent.value, line[1:]
                elif line and not line.startswith("#"):  # Rasa passes over it too
                    log.warning(f"{file.name}, line {number}: skipped, since an example starts with a dash.")
        for item in _items(examples):  # each with its own metadata
            if isinstance(text := _fields(item).get("text", item), yaml.ScalarNode):
                yield text.start_mark.line + 1, intent.value, text.value


def _fields(node: yaml.Node | None) -> dict[str, yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return {key.value: value for key, value in pairs if isinstance(key, yaml.ScalarNode)}


def _items(node: yaml.Node | None) -> list[yaml.Node]:
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _in_markdown(file: TextFile) -> Iterator[tuple[int, str, str]]:
    text = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), file.head(MOST_CHARACTERS))
    intent = None
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.startswith("##"):
            heading = _HEADING.match(line)
            intent = heading[2] if heading and heading[1] == "intent" else None
        elif intent and line.startswith(("-", "*", "+")):
            yield number, intent, line[1:]


def _row(number: int, intent: str, marked: str, name: str) -> Row:
    text, entities, end = "", [], 0
    for match in _ENTITY.finditer(marked):
        text, end = text + marked[end : match.start()], match.end()
        try:
            given = {"entity": match[2]} if match[2] else json.loads(match[3])
            labels = [each["entity"] for each in (given if isinstance(given, list) else [given])]
        except (ValueError, KeyError, TypeError):
            raise UserError(f'{name}, line {number}: write the entity as [{match[1]}]{{"entity": "NAME"}}.') from None
        entities += [[len(text), len(text) + len(match[1]), label, match[1]] for label in labels]
        text += match[1]
    return Row(number, [text + marked[end:], intent, entities])
